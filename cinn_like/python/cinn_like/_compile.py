"""`compile` and `load`. Their options are the flags of the C API, as keywords."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

from ._cancel import interruptibly
from ._defaults import Overrides
from ._errors import InvalidArgumentError
from ._graph import Graph
from ._model import Model
from ._native import Program

if TYPE_CHECKING:
    import torch

    TorchModel = torch.nn.Module | torch.export.ExportedProgram


class OnnxModel(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


Function = Callable[..., Any]
Definition = Function | Graph | str | os.PathLike[str]


def compile(
    model: str | os.PathLike[str] | Graph | OnnxModel | bytes | TorchModel,
    /,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    device: str = "auto",
    threads: int | None = None,
    reserved_sms: int | None = None,
    target: str | Sequence[str] | None = None,
    ops: Mapping[str, Definition] | None = None,
    **options: Any,
) -> Model:
    """Compiles an .onnx, .pbtxt or .pb file, a Graph, an ONNX model or its bytes, a `torch.export`
    program, or a PyTorch module with `example_inputs` and any `dynamic_shapes` for `torch.export`.

    `device` is "auto", "cuda", "cuda:N", "cpu" or "sim". The code is for that device, unless
    `target` names others. `ops` defines ONNX ops by domain and name, each as a function of arrays
    or as a graph, and gives a graph's calls their functions. The other options are flags of
    `cinn_like compile`, such as `dims={"batch": 8}` and `precision="float16"`.
    """
    options["reserved_sms"] = reserved_sms
    if _is_of_pytorch(model):
        from .torch._exported_model import compile_export

        chosen = {"device": device, "threads": threads, "target": target, "ops": ops, **options}
        return compile_export(model, example_inputs, dynamic_shapes, partial(compile, **chosen))
    if example_inputs is not None or dynamic_shapes is not None:
        raise InvalidArgumentError("only a PyTorch module takes example_inputs and dynamic_shapes")
    flags = to_flags(options | ({"device": device} if target is None else {"target": target}))
    source: Any = model
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    with contextlib.ExitStack() as files:
        if ops:
            flags += to_flags({"ops": {name: _path_of(op, files) for name, op in ops.items()}})
        program = _compile(source, flags)
    session = {"device": device, "threads": threads, "reserved_sms": reserved_sms}
    for warning in program.warnings:
        warnings.warn(warning, stacklevel=2)
    overrides = None
    if program.default_inputs and not isinstance(source, Graph):
        options |= session | {"target": target, "ops": ops}
        overrides = Overrides(
            compile, source if isinstance(source, bytes) else Path(source), options
        )
    functions = {name: op for name, op in (ops or {}).items() if callable(op)}
    compiled = Model(program, to_flags(session), overrides, functions)
    if target is None:
        compiled.wait()  # Opens the device, so that its failures come from here.
    return compiled


def _is_of_pytorch(model: object) -> TypeGuard[TorchModel]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def _compile(model: object, flags: Sequence[str]) -> Program:
    if isinstance(model, str | os.PathLike):
        return interruptibly(Program.from_file, model, flags)
    if isinstance(model, Graph):
        return interruptibly(Program.from_graph, model, flags)
    if isinstance(model, bytes):
        return interruptibly(Program.from_bytes, "model.onnx", model, flags)
    kind = type(model).__name__
    raise InvalidArgumentError(f"expected a path, a Graph or an ONNX model, not a {kind}")


def _path_of(op: Definition, files: contextlib.ExitStack) -> str:
    if callable(op):
        return ""
    if not isinstance(op, Graph):
        return os.fspath(op)
    file = files.enter_context(tempfile.NamedTemporaryFile(suffix=".pbtxt"))  # noqa: SIM115
    file.write(op.text().encode())
    file.flush()
    return file.name


def load(
    path: str | os.PathLike[str],
    /,
    *,
    device: str = "auto",
    threads: int | None = None,
    reserved_sms: int | None = None,
    dims: Mapping[str, int] | None = None,
    ops: Mapping[str, Function] | None = None,
) -> Model:
    """Loads a .cinn file. It holds machine code: load one only if you trust its author."""
    session = {"device": device, "threads": threads, "reserved_sms": reserved_sms, "dims": dims}
    loaded = Model(Program.load(path), to_flags(session), functions=ops)
    loaded.wait()
    return loaded


def to_flags(options: Mapping[str, Any]) -> list[str]:
    return [
        f"--{name}={_text(name, value)}" for name, value in options.items() if value is not None
    ]


def _text(option: str, value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Mapping) and option == "schedule":
        return ";".join(f"{node}:{_text('parameters', given)}" for node, given in value.items())
    if isinstance(value, Mapping):
        value = [f"{key}={_text(option, item)}" for key, item in value.items()]
    if not isinstance(value, list | tuple | set | frozenset):
        return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)
    items = [str(item) for item in value]
    for item in items:
        if "," in item:
            raise InvalidArgumentError(f"{option}: {item!r} cannot be given, since it has a comma")
    return ",".join(items)
