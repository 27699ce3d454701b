"""Finds each head, marks the values that are as large as its logits, and says which to save."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from .._ops import Unsupported
from .._ops.sizes import elements, known, plain, same, same_shape, typical
from .._splice import splice
from .axes import (
    CLASS_AXIS,
    PRODUCTS,
    RESHAPES,
    axis_after,
    is_pick,
    keeps_rows,
    operand_axes,
    value,
)
from .losses import REWRITES

aten = torch.ops.aten

# With fewer, the logits are no larger than a model's other activations.
_FEWEST_CLASSES = 4096


def mark_heads(graph: fx.Graph, most_saved_bytes: int) -> None:
    """For a joint or an inference graph. Larger logits are computed again in the backward pass."""
    for head in dict.fromkeys(filter(None, map(_head_of, graph.nodes))):
        logits = value(head)
        for node in list(graph.nodes):
            if _is_part_of_a_loss(node, logits.size(1)):
                splice(node, REWRITES[node.target][0], node.args)
        for node in graph.find_nodes(op="call_function", target=aten.gather.default):
            if _classes_on(value(node.args[0]), logits.size(1)):
                _pick_early(node)
        marked = _mark_from(head)
        # What is returned is stored anyway, and a checkpoint has made its own choice.
        stored = marked_behind([n for n in graph.output_node().all_input_nodes if n in marked])
        if typical(logits.numel()) * logits.itemsize <= most_saved_bytes:
            stored.add(head)
        for node in marked:
            is_forward = "is_backward" not in node.meta.get("partitioner_tag", "is_backward")
            if is_forward and node not in stored:
                node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)


def _head_of(node: fx.Node) -> fx.Node | None:
    """The matmul whose columns the node normalises."""
    if node.target not in (aten._log_softmax.default, aten.logsumexp.default):
        return None
    args: Any = node.args
    source, dims = args[0], [args[1]] if isinstance(args[1], int) else args[1]
    logits = value(source)
    classes = plain(logits.size(dims[0])) if logits.ndim and len(dims) == 1 else 0
    if not (
        isinstance(classes, int) and classes >= _FEWEST_CLASSES and _classes_on(logits, classes)
    ):
        return None
    waiting, seen = [(source, dims[0] % logits.ndim)], set()
    while waiting:
        source, axis = waiting.pop()
        if source in seen or (axes := operand_axes(source, axis)) is None:
            continue
        seen.add(source)
        if source.target not in PRODUCTS:
            waiting += [(x, own) for x, own in reversed(axes.items()) if own is not None]
        elif axis == 1 and _has_typical_size(value(source)):
            head: fx.Node = source
            return head
    return None


def _has_typical_size(x: Tensor) -> bool:
    try:
        return typical(elements(x.shape)) > 0
    except Unsupported:
        return False


def _classes_on(x: Tensor, classes: int) -> list[int]:
    """The axes that may be the classes, if the tensor may be logits."""
    if x.ndim < 2 or not (x.is_floating_point() and known(x.numel() > 0) and _has_typical_size(x)):
        return []
    return [axis for axis in range(x.ndim) if same(x.size(axis), classes)]


def _is_part_of_a_loss(node: fx.Node, classes: int) -> bool:
    if node.target not in REWRITES or node.kwargs:
        return False
    args: Any = fx.node.map_arg(node.args, value)
    if not (axes := _classes_on(args[REWRITES[node.target][1]], classes)):
        return False
    if node.target is aten.scatter_add.default:
        return same_shape(args[2].shape, args[3].shape) and any(is_pick(node, i) for i in axes)
    return node.target is not aten.logsumexp.default or bool(args[1])


def _pick_early(pick: Any) -> None:
    """Takes each row's target from the logits, and subtracts the row's statistics from that alone.
    The pick then needs no second pass over the classes."""
    source, dim, index = pick.args[:3]
    axis = dim % max(value(source).ndim, 1)
    if not is_pick(pick, axis) or (axes := operand_axes(source, axis)) is None:
        return
    operand = source.args[0]
    if axes.get(operand) is None or any(axes[x] is not None for x in axes if x is not operand):
        return
    if source.target in RESHAPES:

        def picked(x: Tensor, index: Tensor) -> Tensor:
            shape = [1 if i == axes[operand] else size for i, size in enumerate(x.shape)]
            return x.gather(axes[operand] or 0, index.reshape(shape)).reshape(index.shape)

        added = splice(pick, picked, [operand, index])
    elif source.target in (aten.sub.Tensor, aten._to_copy.default):
        if not same_shape(value(operand).shape, value(source).shape):
            return

        def mapped(index: Tensor, x: Tensor, *others: Any) -> Any:
            return source.target(x.gather(axis, index), *others, **source.kwargs)

        added = splice(pick, mapped, [index, *source.args])
    else:
        return
    for node in added:
        if node.target is aten.gather.default:
            _pick_early(node)


def _mark_from(head: fx.Node) -> list[fx.Node]:
    head.meta.setdefault(CLASS_AXIS, 1)
    marked = {head: None}
    for node in head.graph.nodes:
        for source in node.all_input_nodes if keeps_rows(node) else ():
            axis = axis_after(node, source, source.meta[CLASS_AXIS]) if source in marked else None
            if axis is not None and _has_typical_size(value(node)):
                node.meta.setdefault(CLASS_AXIS, axis)
                marked[node] = None
    return list(marked)


def marked_behind(nodes: list[fx.Node]) -> set[fx.Node]:
    """These nodes, and the marked ones that they are computed from."""
    found: set[fx.Node] = set()
    while nodes:
        if (node := nodes.pop()) not in found:
            found.add(node)
            nodes += [source for source in node.all_input_nodes if CLASS_AXIS in source.meta]
    return found
