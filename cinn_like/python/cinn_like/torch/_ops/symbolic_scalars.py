"""Scalars that are formulas of sizes, such as 1 / sqrt(n), computed in the graph."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx.experimental.sym_node import SymNode

from .interface import SCALAR_DTYPES, Context, Unsupported
from .term import Term, constant, extent

# By the name of sympy's class, or of PyTorch's.
_FOLDS = {
    **{"Add": "add", "Mul": "mul", "Max": "max", "Min": "min", "Pow": "pow", "FloatPow": "pow"},
    **{"IntTrueDiv": "div", "FloatTrueDiv": "div", "PowByNatural": "pow", "And": "and", "Or": "or"},
    **{"Equality": "equal", "Unequality": "not_equal", "StrictLessThan": "less"},
    **{"LessThan": "less_equal", "StrictGreaterThan": "greater", "GreaterThan": "greater_equal"},
}
_FUNCTIONS = {
    **{"ToFloat": "copy", "Abs": "abs", "Not": "not"},
    **{f"OpaqueUnaryFn_{op}": op for op in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")},
}


def symbolic_scalar(context: Context, scalar: Any) -> Term:
    """A SymInt, SymFloat or SymBool as an int64, float64 or bool scalar."""
    try:
        return _from_sizes(context, scalar)
    except Unsupported:
        return Term(context, context.scalar(scalar), SCALAR_DTYPES[type(scalar)], ())


def _from_sizes(context: Context, scalar: Any) -> Term:
    if isinstance(scalar, torch.SymInt):
        return extent(context, scalar)

    def build(formula: Any) -> Term:
        kind = type(formula).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return constant(context, bool(formula), torch.bool)
        if getattr(formula, "is_number", False):
            return constant(context, float(formula), torch.float64)
        if getattr(formula, "is_integer", False):
            size = torch.SymInt(SymNode(formula, scalar.node.shape_env, int, None))
            return extent(context, size).to(torch.float64)
        if kind in _FOLDS:
            return functools.reduce(lambda a, b: a.map(_FOLDS[kind], b), map(build, formula.args))
        if kind in _FUNCTIONS:
            return build(formula.args[0]).map(_FUNCTIONS[kind])
        raise Unsupported(f"the scalar {formula} is not a formula of sizes that we can compute")

    return build(scalar.node.expr)
