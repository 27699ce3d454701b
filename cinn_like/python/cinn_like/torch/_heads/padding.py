"""Gives the logits' gradient aligned rows, so that a GPU's fastest matmul can read it."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, fx

from .._ops.literals import NARROW_FLOATS
from .._ops.products import MATMUL
from .._splice import splice
from .axes import CLASS_AXIS, value

aten = torch.ops.aten

# Tensor copies, and so `wgmma`, need rows that start at multiples of 16 bytes.
_ALIGNED_ELEMENTS = 8


def pad_odd_classes(graph: fx.Graph) -> None:
    """The kernel that computes the gradient writes the padding, so that it costs no copy."""
    for node in list(graph.nodes):
        if node.target not in (aten.mm.default, MATMUL):
            continue
        left, right = node.all_input_nodes[0], node.all_input_nodes[-1]
        for side, operand in enumerate((left, right)):
            axis = operand.meta.get(CLASS_AXIS)
            if axis is None or operand.op == "placeholder":
                continue
            x = value(operand)
            if x.dtype in NARROW_FLOATS and x.size(axis) % _ALIGNED_ELEMENTS:
                splice(node, partial(_padded_product, node.target, side, axis), node.args)
                break


def _padded_product(
    op: torch._ops.OpOverload, side: int, axis: int, left: Tensor, right: Tensor, *rest: torch.dtype
) -> Tensor:
    """The classes are on `axis` of the left operand, or for a `side` of 1 the right one."""
    operands = [left, right]
    classes = operands[side].size(axis)
    added = -classes % _ALIGNED_ELEMENTS
    # Both gradients read the same padded tensor, one of them transposed.
    rows = operands[side].transpose(axis, 1)
    operands[side] = aten.constant_pad_nd(rows, [0, added]).transpose(axis, 1)
    if axis == side:
        product: Tensor = op(*operands, *rest)
        return product.narrow(axis, 0, classes)
    widths = [0, 0, 0, added] if side == 0 else [0, added]
    operands[1 - side] = aten.constant_pad_nd(operands[1 - side], widths)
    return op(*operands, *rest)  # type: ignore[no-any-return]
