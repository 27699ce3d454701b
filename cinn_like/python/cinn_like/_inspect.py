"""`explain`, `check` and `bench`. They run the command line that the package carries, so a kernel
that crashes takes only that process with it."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ._compile import OnnxModel, to_flags
from ._errors import Error, InvalidArgumentError
from ._graph import Graph
from ._model import Model
from ._native import EXTENDED_DTYPES, library

Source = str | os.PathLike[str] | Graph | OnnxModel | bytes
Inputs = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True, repr=False)
class Report:
    """What the command printed, and its --report as parsed JSON."""

    text: str
    data: dict[str, Any]

    def __repr__(self) -> str:
        return self.text


class MismatchError(Error):
    """An output differs from the reference evaluator's. The report says where that starts."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def explain(model: Source | Model, /, **options: Any) -> Report:
    """Says what is fused. The options are flags of `cinn_like explain`, such as `why`."""
    return run_command(["explain", *to_flags(options)], model, None)


def check(model: Source, inputs: Inputs = None, /, **options: Any) -> Report:
    """Runs the model against the reference evaluator, and raises MismatchError if they differ.

    `inputs` has an array for each input's name, or is a file of them; without it they are random.
    The options are flags of `cinn_like run`.
    """
    return run_command(["run", "--check", *to_flags(options)], model, inputs)


def bench(model: Source | Model, inputs: Inputs = None, /, **options: Any) -> Report:
    """Times a run and each of its launches. The options are flags of `cinn_like bench`."""
    return run_command(["bench", *to_flags(options)], model, inputs)


def run_command(
    words: Sequence[str], model: Source | Model, inputs: Inputs, name: str = "model"
) -> Report:
    """`name` is for a model that has no file yet."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        flags = [f"--report={report}"]
        if isinstance(inputs, Mapping):
            inputs = _save_inputs(inputs, Path(folder, "inputs.npz"))
        if inputs is not None:
            flags.append(f"--inputs={os.fspath(inputs)}")
        program = Path(library._name).resolve().parents[1] / "bin/cinn_like"
        file = _as_file(model, Path(folder, name)).absolute()
        done = subprocess.run([program, *words, *flags, file], capture_output=True, check=False)
        text, message = (s.decode(errors="replace").rstrip() for s in (done.stdout, done.stderr))
        data = json.loads(report.read_bytes()) if report.exists() else {"checks": []}
    if not all(output["ok"] for output in data["checks"]):
        raise MismatchError(Report(text, data))
    if done.returncode < 0:
        raise Error(f"cinn_like {words[0]} was ended by signal {-done.returncode}\n{message}")
    if done.returncode != 0:
        raise Error(message.removeprefix("cinn_like: ").replace(folder + "/", ""))
    return Report(text, data)


def _as_file(model: Source | Model, stem: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if isinstance(model, Model):
        model.save(path := stem.with_suffix(".cinn"))
    elif isinstance(model, Graph):
        (path := stem.with_suffix(".pbtxt")).write_bytes(model.text().encode())
    elif isinstance(model, bytes):
        (path := stem.with_suffix(".onnx")).write_bytes(model)
    elif hasattr(model, "SerializeToString"):
        (path := stem.with_suffix(".onnx")).write_bytes(model.SerializeToString())
    else:
        kind = type(model).__name__
        raise InvalidArgumentError(f"expected a path, a Graph or a model, not a {kind}")
    return path


def _save_inputs(inputs: Mapping[str, Any], path: Path) -> Path:
    """As numpy.savez would, if it took every name."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, given in inputs.items():
            array = np.asarray(given)
            # The format lacks these types, and the command converts wider ones back to them.
            if (name_of_type := array.dtype.name) in EXTENDED_DTYPES:
                array = array.astype(
                    {"int4": "int8", "uint4": "uint8"}.get(name_of_type, "float32")
                )
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return path
