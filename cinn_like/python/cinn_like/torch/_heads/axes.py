"""Follows the axis of the classes through ATen's ops."""

from __future__ import annotations

import enum
from typing import Any, cast

import torch
from torch import Tensor, fx

from .._op_kinds import is_elementwise
from .._ops.sizes import elements, known, same

aten = torch.ops.aten

# The key in a node's `meta`, if it is the logits or a value of their size that is made from them.
CLASS_AXIS = "cinn_like_class_axis"

PRODUCTS = (aten.mm.default, aten.addmm.default)
RESHAPES = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)
# Their second argument is the result's shape.
SHAPED = (
    aten.expand.default,
    aten.new_zeros.default,
    aten.slice_backward.default,
    aten.select_backward.default,
)
# These too take each element from the same place in their operands.
_KEEPING = (
    aten.alias.default,
    aten.clone.default,
    aten.detach.default,
    aten.expand.default,
    aten.native_dropout_backward.default,
)
_REDUCTIONS = (aten.sum.default, aten.sum.dim_IntList, aten.amax.default)

# For each tensor that a node reads, its axis that runs along one of the node's; or None if all of
# the tensor is read for each position on that axis.
OperandAxes = dict[fx.Node, int | None]


class Fold(enum.Enum):
    """How a node's result follows from those for chunks of the classes."""

    SUM = enum.auto()
    MAX = enum.auto()
    # A sum of exp(x - max(x)), which is rescaled when the maximum grows.
    EXP_SUM = enum.auto()
    # A gather of one class for each row.
    PICK = enum.auto()


def value(node: Any) -> Any:
    return node.meta.get("val")


def tensors_read_by(node: fx.Node) -> list[fx.Node]:
    return [source for source in node.all_input_nodes if isinstance(value(source), Tensor)]


def operand_axes(node: fx.Node, axis: int) -> OperandAxes | None:
    """None unless each position on the node's axis needs only that position of its operands."""
    result, operands, op = value(node), tensors_read_by(node), node.target
    if not isinstance(result, Tensor) or not isinstance(op, torch._ops.OpOverload):
        return None
    if not operands or any(value(x).ndim and value(x).device != result.device for x in operands):
        return None
    if op in PRODUCTS:
        *bias, left, right = operands
        if len(operands) != len(node.args):
            return None
        found: OperandAxes = {left: 0, right: None} if axis == 0 else {left: None, right: 1}
        return found | {x: _broadcast_axis(value(x), result, axis) for x in bias}
    if op is aten.new_zeros.default:
        return {operands[0]: None}
    if op in _KEEPING or (is_elementwise(op) and not op._schema.is_mutable):
        return {x: _broadcast_axis(value(x), result, axis) for x in operands}
    source = _source_axis(node, value(operands[0]), axis)
    return None if source is None else {operands[0]: source}


def _broadcast_axis(operand: Tensor, result: Tensor, axis: int) -> int | None:
    own = axis - result.ndim + operand.ndim
    return own if own >= 0 and not same(operand.size(own), 1) else None


def _source_axis(node: fx.Node, x: Tensor, axis: int) -> int | None:
    """For an op that moves the elements of `x`, or reduces it."""
    op, result = node.target, value(node)
    args: Any = node.args
    if op in RESHAPES:
        before = elements(result.shape[:axis])
        fitting = (i for i in range(x.ndim) if same(x.size(i), result.size(axis)))
        return next((i for i in fitting if known(elements(x.shape[:i]) == before)), None)
    if op is aten.t.default:
        return x.ndim - 1 - axis
    if op is aten.permute.default:
        return int(args[1][axis] % x.ndim)
    if op is aten.transpose.int:
        one, other = args[1] % x.ndim, args[2] % x.ndim
        return int({one: other, other: one}.get(axis, axis))
    if op is aten.slice.Tensor:
        return axis if len(args) > 1 and args[1] % x.ndim != axis else None
    if op is aten.slice_backward.default:
        return axis if args[2] % x.ndim != axis else None
    if op is aten.select.int:
        return int(axis + (axis >= args[1] % x.ndim))
    if op is aten.select_backward.default:
        added = args[2] % result.ndim
        return None if axis == added else int(axis - (axis > added))
    if op in _REDUCTIONS:
        kept = [i for i in range(x.ndim) if i not in reduced_axes(node)]
        if result.ndim < x.ndim:
            return kept[axis]
        return axis if axis in kept else None
    return None


def reduced_axes(node: fx.Node) -> list[int]:
    rank = value(node.args[0]).ndim
    given: Any = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    return sorted(axis % rank for axis in given) if given else list(range(rank))


def axis_after(user: fx.Node, source: fx.Node, axis: int) -> int | None:
    """The user's axis that runs along that of its operand."""
    result = value(user)
    for own in range(result.ndim) if isinstance(result, Tensor) else ():
        is_as_long = same(result.size(own), value(source).size(axis))
        if is_as_long and (operand_axes(user, own) or {}).get(source) == axis:
            return own
    return None


def keeps_rows(node: fx.Node) -> bool:
    """Whether an op that keeps the classes gives a tensor as large as the one that it reads."""
    return node.target not in (*PRODUCTS, *_REDUCTIONS)


def fold_of(user: fx.Node, source: fx.Node, axis: int) -> Fold | None:
    """Of a user that reduces this axis of its operand."""
    args: Any = user.args
    if user.target is aten.mm.default:
        is_summed = args[0] is not args[1] and args[1 - axis] is source
        return Fold.SUM if is_summed else None
    if user.target in _REDUCTIONS and axis in reduced_axes(user):
        if not value(user).dtype.is_floating_point:
            return None
        if user.target is aten.amax.default:
            return Fold.MAX
        return Fold.SUM if maximum_in(user) is None else Fold.EXP_SUM
    return Fold.PICK if is_pick(user, axis) and args[0] is source else None


def maximum_in(total: fx.Node) -> fx.Node | None:
    """The node of max(x), if this one is sum(exp(x - max(x)))."""
    power: Any = total.args[0]
    if power.target is not aten.exp.default or power.args[0].target is not aten.sub.Tensor:
        return None
    x, most = power.args[0].args
    if power.args[0].kwargs or getattr(most, "target", None) is not aten.amax.default:
        return None
    is_alike = value(total).ndim == value(most).ndim == value(x).ndim
    is_alike = is_alike and value(total).dtype == value(most).dtype
    is_alike = is_alike and most.args[0] is x and reduced_axes(most) == reduced_axes(total)
    return most if is_alike else None


def is_pick(node: fx.Node, axis: int) -> bool:
    """Whether a gather or a scatter has one index for each row, along this axis."""
    if node.target not in (aten.gather.default, aten.scatter_add.default):
        return False
    x, index, dim = value(node.args[0]), value(node.args[2]), cast(int, node.args[1])
    wanted = [1 if i == axis else size for i, size in enumerate(x.shape)]
    if not x.dtype.is_floating_point or index.ndim != x.ndim or dim % x.ndim != axis:
        return False
    return all(known(a == b) for a, b in zip(index.shape, wanted, strict=True))
