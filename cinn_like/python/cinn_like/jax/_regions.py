"""Splits a function into regions that we compile and equations that stay with XLA."""

from __future__ import annotations

import functools
import hashlib
import logging
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._cancel import interruptibly
from .._compile import to_flags
from .._errors import InvalidArgumentError, UnsupportedError
from .._graph import Graph
from .._native import Program, library
from . import _indexing, _primitives  # noqa: F401
from ._equations import Equation, Function, Variable
from ._tensor import LOWERINGS, Tensor, Unsupported, constant, type_name

_TARGET = "cinn_like"
_log = logging.getLogger("cinn_like.jax")
# The programs that XLA can call, each named after all that went into it.
_registered: set[str] = set()


@dataclass(frozen=True)
class Options:
    device: str
    fallback: str
    flags: tuple[str, ...]

    @staticmethod
    def parse(device: str, fallback: str, flags: Mapping[str, Any]) -> Options:
        if device not in ("auto", "sim"):
            raise InvalidArgumentError(f"device is {device!r}: choose one of auto, sim")
        if fallback not in ("allow", "warn", "error"):
            raise InvalidArgumentError(
                f"fallback is {fallback!r}: choose one of allow, warn, error"
            )
        return Options(device, fallback, tuple(to_flags(flags)))

    def report(self, fallbacks: Sequence[str]) -> None:
        if not fallbacks:
            return
        text = "\n  ".join(["cinn_like leaves to XLA:", *dict.fromkeys(fallbacks)])
        if self.fallback == "error":
            raise UnsupportedError(text)
        _log.info("%s", text)
        if self.fallback == "warn":
            warnings.warn(text, stacklevel=1)


class _Region:
    """A variable that none of its equations gives becomes an input when it is read."""

    def __init__(self, equations: Sequence[Equation]) -> None:
        """Raises Unsupported."""
        self.graph = Graph()
        self.inputs: list[Variable] = []
        self.tensors: dict[Variable, Tensor] = {}
        for equation in equations:
            self._add(equation)

    def _add(self, equation: Equation) -> None:
        if equation.name not in LOWERINGS:
            raise Unsupported("we have no code for it")
        result = equation.results[0].aval
        for variable in equation.results:
            type_name(variable.aval.dtype)
        with self.graph.named(str(equation.source.source_info.name_stack.extend(equation.name))):
            operands = map(self._read, equation.operands)
            given = LOWERINGS[equation.name](
                self.graph, result, *operands, **equation.source.params
            )
            for variable, tensor in zip(
                equation.results, given if isinstance(given, list) else [given], strict=True
            ):
                self.tensors[variable] = tensor.to(variable.aval.dtype).broadcast(
                    variable.aval.shape
                )

    def _read(self, variable: Variable) -> Tensor:
        dtype, shape = type_name(variable.aval.dtype), variable.aval.shape
        if variable.is_number:
            return constant(self.graph, np.asarray(variable.constant).astype(variable.aval.dtype))
        if variable not in self.tensors:
            value = self.graph.input(f"input {len(self.inputs)}", dtype, shape)
            self.tensors[variable] = Tensor(self.graph, value, variable.aval.dtype, shape)
            self.inputs.append(variable)
        return self.tensors[variable]


def run(
    function: Function, options: Options, platforms: Sequence[str], *arguments: Any
) -> list[Any]:
    """Applies the function to JAX's tracers, with a custom call for each region."""
    values = dict(zip(function.inputs, arguments, strict=True))

    def read(variables: Sequence[Variable]) -> list[Any]:
        return [values[v] if v.constant is None else v.constant for v in variables]

    reasons = {e: why for e in function.equations if (why := _why_not(e, platforms))}
    options.report(
        [
            f"{equation.name}: {why}"
            for equation, why in reasons.items()
            if equation.name != "optimization_barrier"
        ]
    )
    stages = _stages(function.equations, reasons)
    for number, equations in enumerate(stages):
        if number % 2 == 0:
            for equation in equations:
                values |= dict(
                    zip(equation.results, _bind(equation, read(equation.operands)), strict=True)
                )
        elif equations:
            wanted = {v for later in stages[number + 1 :] for e in later for v in e.operands}.union(
                function.outputs
            )
            outputs = [v for equation in equations for v in equation.results if v in wanted]
            region = _Region(equations)
            results = _call(region, outputs, read(region.inputs), options, platforms[0])
            values |= dict(zip(outputs, results, strict=True))
    return read(function.outputs)


def _why_not(equation: Equation, platforms: Sequence[str]) -> str | None:
    if list(platforms) not in (["cpu"], ["cuda"]):
        return f"there is no target for {' and '.join(platforms)}"
    variables = [*equation.operands, *equation.results]
    if not all(
        isinstance(size, int) for v in variables for size in getattr(v.aval, "shape", [None])
    ):
        return "its shapes are not fixed"
    try:
        _Region([equation])
    except Unsupported as refusal:
        return str(refusal)
    return None


def _stages(equations: Sequence[Equation], left: Mapping[Equation, str]) -> list[list[Equation]]:
    """XLA's equations are in the even stages and ours in the odd ones, as few as there can be. Each
    runs just before its first reader, so that a broadcast is not stored for a later region."""
    earliest: dict[Variable, int] = {}
    for equation in equations:
        stage = max((earliest.get(v, 0) for v in equation.operands), default=0)
        earliest |= dict.fromkeys(equation.results, stage + (stage + (equation not in left)) % 2)
    stages: list[list[Equation]] = [[] for _ in range(max(earliest.values(), default=0) + 1)]
    first_reads: dict[Variable, int] = defaultdict(lambda: len(stages))
    for equation in reversed(equations):
        stage = min(first_reads[v] for v in equation.results)
        stage = (
            earliest[equation.results[0]]
            if stage == len(stages)
            else stage - (stage + (equation not in left)) % 2
        )
        stages[stage].append(equation)
        for variable in equation.operands:
            first_reads[variable] = min(first_reads[variable], stage)
    return [stage[::-1] for stage in stages]


def _bind(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
    primitive = equation.source.primitive
    with equation.source.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.source.params))
    return list(results) if primitive.multiple_results else [results]


def _call(
    region: _Region,
    outputs: Sequence[Variable],
    operands: Sequence[Any],
    options: Options,
    platform: str,
) -> Any:
    for number, variable in enumerate(outputs):
        region.graph.output(f"output {number}", region.tensors[variable].value)
    device = "cuda" if platform == "cuda" else "sim" if options.device == "sim" else "cpu"
    flags = [f"--device={device}", *options.flags]
    name = hashlib.sha256("\0".join([region.graph.text(), *flags]).encode()).hexdigest()
    if name not in _registered:
        _register_handler(platform)
        program = interruptibly(Program.from_graph, region.graph, flags)
        program.register_with_xla(name, [] if platform == "cuda" else flags[:1])
        _registered.add(name)
    shapes = [variable.aval.strip_weak_type() for variable in outputs]
    return jax.ffi.ffi_call(_TARGET, shapes)(*operands, program=name)


@functools.cache
def _register_handler(platform: str) -> None:
    on_gpu = platform == "cuda"
    handler = library.cinn_like_xla_call_on_gpu if on_gpu else library.cinn_like_xla_call_on_host
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), "CUDA" if on_gpu else "cpu")
