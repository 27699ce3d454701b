"""`compile` and `load`. Their options are the flags of the C API, as keywords."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ._cancel import interruptibly
from ._defaults import Overrides
from ._errors import InvalidArgumentError
from ._graph import Graph
from ._model import Model
from ._native import Program


class OnnxModel(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


def compile(
    model: str | os.PathLike[str] | Graph | OnnxModel | bytes,
    /,
    *,
    device: str = "auto",
    threads: int | None = None,
    reserved_sms: int | None = None,
    target: str | Sequence[str] | None = None,
    **options: Any,
) -> Model:
    """Compiles an .onnx, .pbtxt or .pb file, a Graph, or an ONNX model or its bytes.

    `device` is "auto", "cuda", "cuda:N", "cpu" or "sim". The code is for that device, unless
    `target` names others. The other options are flags of `cinn_like compile`, such as
    `dims={"batch": 8}` and `precision="float16"`.
    """
    options["reserved_sms"] = reserved_sms
    flags = to_flags(options | ({"device": device} if target is None else {"target": target}))
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    if isinstance(model, str | os.PathLike):
        program = interruptibly(Program.from_file, model, flags)
    elif isinstance(model, Graph):
        program = interruptibly(Program.from_graph, model, flags)
    elif isinstance(model, bytes):
        program = interruptibly(Program.from_bytes, "model.onnx", model, flags)
    else:
        kind = type(model).__name__
        raise InvalidArgumentError(f"expected a path, a Graph or an ONNX model, not a {kind}")
    session = {"device": device, "threads": threads, "reserved_sms": reserved_sms}
    for warning in program.warnings:
        warnings.warn(warning, stacklevel=2)
    overrides = None
    if program.default_inputs and not isinstance(model, Graph):
        options |= session | {"target": target}
        overrides = Overrides(compile, model if isinstance(model, bytes) else Path(model), options)
    compiled = Model(program, to_flags(session), overrides)
    if target is None:
        compiled.wait()  # Opens the device, so that its failures come from here.
    return compiled


def load(
    path: str | os.PathLike[str],
    /,
    *,
    device: str = "auto",
    threads: int | None = None,
    reserved_sms: int | None = None,
    dims: Mapping[str, int] | None = None,
) -> Model:
    """Loads a .cinn file. It holds machine code: load one only if you trust its author."""
    session = {"device": device, "threads": threads, "reserved_sms": reserved_sms, "dims": dims}
    loaded = Model(Program.load(path), to_flags(session))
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
