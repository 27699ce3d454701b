"""The options that look into each region: `explain`, `bench`, `check` and `dump_ir`."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._inspect import run_command
from .._model import Model
from .._native import Program, Session
from ._call import Call
from ._layouts import copied
from ._ops.literals import FLOAT8S
from ._options import Options
from ._partition import Region
from ._sizes import evaluate

_numbers = itertools.count(1)


class Inspection:
    """Of one region, whose files are named after its phase and its number."""

    def __init__(self, phase: str, options: Options, flags: Sequence[str]) -> None:
        self._options, self._flags = options, flags
        self.is_training = phase != "inference"
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = f"_rank{torch.distributed.get_rank()}" if distributed else ""
        self._name = f"{phase}_{next(_numbers)}{rank}"
        self._is_timed = options.bench is None

    def compile_flags(self) -> list[str]:
        folder = self._options.dump_ir
        return [*self._flags, *([f"--dump_ir={Path(folder, self._name)}"] if folder else [])]

    def open(self, region: Region, program: Program, session: Session) -> Call:
        """A call that is not looked into pays nothing for this."""
        if self._options.check or self._options.bench is not None:
            return _InspectedCall(self, region, program, session)
        return Call(region, program, session, self.is_training)

    def explain(self, program: Program) -> None:
        if (folder := self._options.explain) is None:
            return
        model, page = Model(program, []), self._file(folder, "html")
        table = run_command(["explain", f"--html={page}"], model, None, self._name)
        texts = [table.text]
        if table.data["launches"]:
            texts.append(run_command(["explain", "--why=*"], model, None, self._name).text)
        self._file(folder, "txt").write_text("\n\n".join(texts) + "\n", encoding="utf-8")

    def before_call(
        self, region: Region, program: Program, inputs: Sequence[Tensor], sizes: Sequence[int]
    ) -> None:
        if self._is_timed and not self._options.check:
            return
        arrays = _as_declared(region, inputs, sizes)
        named = {spec.name: array for spec, array in zip(program.inputs, arrays, strict=True)}
        threads = f"--threads={torch.get_num_threads()}"
        if self._options.check:
            # Only the tensors' owner can have them overwritten.
            flags = [flag for flag in self._flags if not flag.startswith("--in_place")]
            words = ["run", "--check", threads, *flags]
            report = run_command(words, region.lowering.graph, named, self._name)
            if "fault" in report.data:
                fault = report.data["fault"]
                warnings.warn(
                    f"{self._name}: {fault['description']}\n{fault['command']}", stacklevel=1
                )
        if not self._is_timed and (folder := self._options.bench) is not None:
            self._is_timed = True
            files = [
                f"--html={self._file(folder, 'bench.html')}",
                f"--trace={self._file(folder, 'trace.json')}",
            ]
            words = ["bench", threads, *self._options.session_flags(region.device), *files]
            report = run_command(words, Model(program, []), named, self._name)
            self._file(folder, "bench.txt").write_text(report.text + "\n", encoding="utf-8")

    def _file(self, folder: str | os.PathLike[str], extension: str) -> Path:
        Path(folder).mkdir(parents=True, exist_ok=True)
        return Path(folder, f"{self._name}.{extension}")


class _InspectedCall(Call):
    def __init__(
        self, inspection: Inspection, region: Region, program: Program, session: Session
    ) -> None:
        super().__init__(region, program, session, inspection.is_training)
        self._inspection, self._inspected = inspection, (region, program)

    def on_host(self, sizes: tuple[int, ...], *given: Tensor) -> list[Tensor]:
        self._inspection.before_call(*self._inspected, given, sizes)
        return super().on_host(sizes, *given)

    def on_gpu(self, sizes: tuple[int, ...], *given: Tensor) -> list[Tensor]:
        self._inspection.before_call(*self._inspected, given, sizes)
        with torch.cuda.device(self._inspected[0].device):
            return super().on_gpu(sizes, *given)


def _as_declared(region: Region, inputs: Sequence[Tensor], sizes: Sequence[int]) -> list[Any]:
    """The memory of each input, as the array that the region's graph takes."""
    values = {symbol.name: size for symbol, size in zip(region.symbols, sizes, strict=True)}
    tensors = []
    for tensor, layout in zip(inputs, region.lowering.inputs.values(), strict=True):
        shape, strides = evaluate(layout.declared, values), evaluate(layout.strides, values)
        if tensor.stride() != strides or tensor.dtype != layout.dtype:
            tensor = copied(tensor, strides, layout.dtype)
        dense = torch.empty(shape, device="meta").stride()
        tensors.append(tensor.detach().as_strided(shape, dense).cpu())
    tensors += [torch.empty(evaluate(s, values), dtype=torch.int8) for s in region.size_inputs]
    return [(x.float() if x.dtype in (torch.bfloat16, *FLOAT8S) else x).numpy() for x in tensors]
