"""ONNX's standard backend interface. The module itself serves as the backend."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
from numpy.typing import NDArray

from ._arguments import in_order
from ._compile import compile
from ._errors import InvalidArgumentError, UnavailableError, UnsupportedError
from ._graph import Graph
from ._model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_REFUSALS = (InvalidArgumentError, UnavailableError, UnsupportedError)


class _Prepared(onnx.backend.base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        weights = {weight.name for weight in model.graph.initializer}
        self._inputs = [i.name for i in model.graph.input if i.name not in weights]
        self._defaults = {i.name for i in model.graph.input} & weights
        names = [output.name for output in model.graph.output]
        self._outputs = onnx.backend.base.namedtupledict("Outputs", names)
        self._source, self._options = model.SerializeToString(), options
        self._general: Model | None = None
        # For a model whose inputs' values decide its shapes: the last ones, and their code.
        self._special: tuple[dict[str, NDArray[Any]], Model] | None = None
        try:
            self._general = compile(self._source, **options)
            self._source = self._source if self._defaults else b""
        except InvalidArgumentError as error:
            if "with --inputs" not in str(error):
                raise

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        given = inputs if isinstance(inputs, Mapping | Sequence) else [inputs]
        overridden = sorted(self._defaults & given.keys()) if isinstance(given, Mapping) else []
        names = self._inputs + overridden
        named = dict(zip(names, in_order("input", names, given), strict=True))
        model = None if overridden else self._general
        model = model or self._specialised({k: np.asarray(x) for k, x in named.items()})
        return self._outputs(*model.run([named[spec.name] for spec in model.inputs]))

    def _specialised(self, arrays: dict[str, NDArray[Any]]) -> Model:
        if last := self._special:
            constants, model = last
            if (
                arrays.keys() == constants.keys() | {spec.name for spec in model.inputs}
                and all(arrays[spec.name].shape == spec.shape for spec in model.inputs)
                and all(np.array_equal(arrays[name], value) for name, value in constants.items())
            ):
                return model
        with tempfile.TemporaryDirectory() as folder:
            for index, name in enumerate(arrays):
                tensor = onnx.numpy_helper.from_array(arrays[name], name)
                Path(folder, f"input_{index}.pb").write_bytes(tensor.SerializeToString())
            model = compile(self._source, inputs=folder, **self._options)
        still_inputs = {spec.name for spec in model.inputs}
        constants = {name: x.copy() for name, x in arrays.items() if name not in still_inputs}
        self._special = constants, model
        return model


def prepare(
    model: onnx.ModelProto, device: str = "CPU", **options: Any
) -> onnx.backend.base.BackendRep:
    """`device` is "CPU", "CUDA" or "CUDA:N". The options are those of `cinn_like.compile`."""
    # ONNX's test runner passes on the tolerances that it was given.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(model, options | {"device": device.lower()})


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node, on a dict of arrays or a list with one for each of its inputs."""
    names = [name for name in node.input if name]
    ordered = zip(names, in_order("input", names, inputs), strict=True)
    arrays = {name: np.asarray(x) for name, x in ordered}
    make = onnx.helper
    declared = [
        make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [make.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = make.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = make.make_model(
        make.make_graph([node], "node", declared, outputs), opset_imports=[opset]
    )
    return run_model(model, arrays, device, **options)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether `prepare` takes the model. It compiles it, and the cache keeps the kernels."""
    try:
        prepare(model, device, **options)
    except _REFUSALS:
        return False
    return True


def supports_device(device: str) -> bool:
    graph = Graph()
    graph.output("y", graph.input("x", "float32", [0]))
    try:
        compile(graph, device=device.lower())
    except _REFUSALS:
        return False
    return True
