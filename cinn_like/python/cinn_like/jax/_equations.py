"""A jaxpr as one list of equations, without its calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

# The primitives that only call a jaxpr, and the parameter that holds it.
_CALLS = {
    "cinn_like": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}


@dataclass(frozen=True, eq=False)
class Variable:
    """Unlike one of JAX's, it is not shared between two calls of one jaxpr."""

    aval: Any
    # The array, if it is a constant.
    constant: Any = None

    @property
    def is_number(self) -> bool:
        return (
            self.constant is not None
            and self.aval.shape == ()
            and isinstance(self.aval.dtype, np.dtype)
        )


@dataclass(frozen=True, eq=False)
class Equation:
    source: JaxprEqn
    operands: list[Variable]
    results: list[Variable]

    @property
    def name(self) -> str:
        return str(self.source.primitive.name)


@dataclass(frozen=True)
class Function:
    inputs: list[Variable]
    equations: list[Equation]
    outputs: list[Variable]

    def outputs_that_read_inputs(self) -> list[bool]:
        reached = set(self.inputs)
        for equation in self.equations:
            if not reached.isdisjoint(equation.operands):
                reached.update(equation.results)
        return [v in reached and v.aval.dtype != jax.dtypes.float0 for v in self.outputs]


def flatten(closed: ClosedJaxpr) -> Function:
    """Leaves out what the outputs do not need."""
    inputs = [Variable(aval) for aval in closed.in_avals]
    equations: list[Equation] = []
    outputs = _inline(closed, inputs, equations)
    needed, kept = set(outputs), []
    for equation in reversed(equations):
        if not needed.isdisjoint(equation.results):
            needed.update(equation.operands)
            kept.append(equation)
    return Function(inputs, kept[::-1], outputs)


def _inline(
    called: Any, arguments: Sequence[Variable], equations: list[Equation]
) -> list[Variable]:
    jaxpr, consts = (
        (called.jaxpr, called.consts) if isinstance(called, ClosedJaxpr) else (called, [])
    )
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known |= {v: Variable(v.aval, x) for v, x in zip(jaxpr.constvars, consts, strict=True)}

    def read(atoms: Sequence[Any]) -> list[Variable]:
        return [Variable(x.aval, x.val) if isinstance(x, Literal) else known[x] for x in atoms]

    for source in jaxpr.eqns:
        if parameter := _CALLS.get(source.primitive.name):
            operands = read(source.invars)
            if source.params.get("differentiated") and source.params.get("prevent_cse"):
                # A checkpoint's work must not be merged with the forward pass that it repeats.
                barrier = jax.make_jaxpr(jax.lax.optimization_barrier)([v.aval for v in operands])
                operands = _inline(barrier, operands, equations)
            results = _inline(source.params[parameter], operands, equations)
        else:
            results = [Variable(v.aval) for v in source.outvars]
            equations.append(Equation(source, read(source.invars), results))
        known |= dict(zip(source.outvars, results, strict=True))
    return read(jaxpr.outvars)
