"""Lowers ATen's ops to the graph format. Each family of ops has a file, which fills the table."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bags,
    convolutions,
    foreach,
    grouped_products,
    indexing,
    losses,
    movement,
    norms,
    pools,
    products,
    random,
    reductions,
    sampling,
    scatters,
    sorts,
    sources,
    transformer,
)
from .interface import DTYPES, Context, Operand, Unsupported
from .sizes import is_empty
from .table import CHEAP, LOWERINGS, Call
from .term import Term, type_name

__all__ = ["DTYPES", "Context", "Operand", "Unsupported", "is_cheap", "lower"]

# The result's fake tensor says all that these do.
_DESCRIBING = {"dtype", "out_dtype", "layout", "device", "memory_format", "non_blocking"}
# These ask for what only PyTorch can give.
_REFUSED = {"generator": "it has a generator of its own", "pin_memory": "it pins memory"}


def is_cheap(target: object) -> bool:
    """Whether an op costs less to compute again than to keep for the backward pass."""
    return str(target) in CHEAP


def lower(
    context: Context, node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Operand | Sequence[Operand | None]:
    """Adds the node to the context's graph, or raises Unsupported.

    In `args` and `kwargs`, tensors are Operands. Of several results, one without readers may be
    None.
    """
    lowering = LOWERINGS.get(str(node.target))
    if lowering is None:
        raise Unsupported("we have no code for this op")
    call = Call(context, node.meta["val"], _used_results(node), node)
    if isinstance(call.result, torch.Tensor) and is_empty(call.shape):
        return _as_operand(call.term(0), call.result)
    results = lowering(call, *(_as_terms(context, x) for x in _arguments(node, args, kwargs)))
    if isinstance(results, Term):
        return _as_operand(results, call.result)
    operands: list[Operand | None] = []
    for index, fake in enumerate(call.result):
        result = results[index] if index < len(results) else None
        if result is None and index in call.used and fake is not None:
            raise Unsupported(f"its result {index} is used, which only PyTorch can give")
        operands.append(None if result is None or fake is None else _as_operand(result, fake))
    return operands


def _used_results(node: fx.Node) -> frozenset[int]:
    if not isinstance(node.meta["val"], Sequence):
        return frozenset()
    if any(user.target is not operator.getitem for user in node.users):
        return frozenset(range(len(node.meta["val"])))
    return frozenset(i for user in node.users if user.users and isinstance(i := user.args[1], int))


def _arguments(node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    assert isinstance(node.target, torch._ops.OpOverload)
    listed = []
    for index, argument in enumerate(node.target._schema.arguments):
        name = argument.name
        value = args[index] if index < len(args) else kwargs.get(name, argument.default_value)
        if name in _REFUSED:
            if value:
                raise Unsupported(_REFUSED[name])
        elif name not in _DESCRIBING:
            listed.append(value)
    return listed


def _as_terms(context: Context, x: Any) -> Any:
    if isinstance(x, Operand):
        return Term(context, x.value, x.dtype, x.shape)
    return [_as_terms(context, item) for item in x] if isinstance(x, list | tuple) else x


def _as_operand(result: Term, fake: torch.Tensor) -> Operand:
    type_name(fake.dtype)
    if fake.layout != torch.strided:
        raise Unsupported(f"its result is {fake.layout}")
    result = result.to(fake.dtype).broadcast(fake.shape)
    return Operand(result.value, result.dtype, result.shape)
