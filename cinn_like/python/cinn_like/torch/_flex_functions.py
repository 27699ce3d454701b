"""Applies the score and mask functions of `flex_attention` to all scores at once.

PyTorch traces each as a graph on scalars. Here a scalar that differs from score to score is a
tensor that broadcasts to [batch, head, query, key]. `torch.vmap` would do the same, but it reshapes
its operands, and may fix sizes that are symbolic.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_leaves, tree_map

from ._names import op_name
from ._op_kinds import is_elementwise
from ._ops import Unsupported
from ._ops.sizes import same, same_shape

aten = torch.ops.aten

_AXES = range(4)

# These give a scalar back as it is, if their result is a scalar too.
_UNCHANGING = frozenset("alias detach view _unsafe_view expand squeeze permute t".split())
# These take only a type and a device from their tensor.
_FACTORIES = frozenset("new_ones new_zeros new_full new_empty".split())


@dataclass(frozen=True)
class _Each:
    """A scalar for each score."""

    values: Tensor


@dataclass(frozen=True)
class _Row:
    """A captured tensor with its first axes indexed, as `table[b]` is in `table[b][i]`."""

    table: Tensor
    indices: tuple[Tensor, ...]


@dataclass(frozen=True)
class _Total:
    """A captured tensor's gradient, already summed over all scores."""

    values: Tensor


class Grid:
    """The positions of the scores of one attention."""

    def __init__(self, scores: Tensor) -> None:
        self._shape = scores.shape
        self._device = scores.device
        self._positions = [
            torch.arange(size, device=scores.device)[(..., *[None] * (3 - axis))][(None,) * axis]
            for axis, size in enumerate(scores.shape)
        ]

    def mask(self, function: fx.GraphModule, captured: Sequence[Any]) -> Tensor:
        return _values(self._run(function, self._positions, captured))

    def scores(self, function: fx.GraphModule, scores: Tensor, captured: Sequence[Any]) -> Tensor:
        found = _values(self._run(function, [scores, *self._positions], captured))
        return found.to(scores.dtype).expand(self._shape)

    def gradients(
        self, joint: fx.GraphModule, scores: Tensor, grad: Tensor, captured: Sequence[Any]
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Those of the scores and of the captured values, from that of the score function."""
        of_scores, *others = self._run(joint, [scores, *self._positions, grad], captured)
        of_captured = [
            self._summed(found, x) if isinstance(x, Tensor) else None
            for found, x in zip(others[len(_AXES) :], captured, strict=True)
        ]
        return torch.zeros_like(scores) if of_scores is None else _values(of_scores), of_captured

    def _summed(self, grad: Any, captured: Tensor) -> Tensor:
        if grad is None:
            return torch.zeros_like(captured)
        if isinstance(grad, _Total):
            return grad.values
        return _values(grad).expand(self._shape).sum()

    def _run(self, function: fx.GraphModule, each: list[Tensor], captured: Sequence[Any]) -> Any:
        inputs = function.graph.find_nodes(op="placeholder")
        values = dict(zip(inputs, [*map(_Each, each), *captured], strict=True))
        for node in function.graph.nodes:
            if node.op == "get_attr":
                values[node] = _literal(operator.attrgetter(node.target)(function))
            elif node.op == "call_function":
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = self._apply(node, args, dict(kwargs))
        return fx.node.map_arg(function.graph.output_node().args[0], values.__getitem__)

    def _apply(self, node: fx.Node, args: Any, kwargs: dict[str, Any]) -> Any:
        op: Any = node.target
        name, tags = op_name(node), getattr(op, "tags", ())
        operands = tree_leaves((args, kwargs))
        kinds = {type(x) for x in operands} & {_Each, _Row, _Total}
        if isinstance(op, torch._ops.HigherOrderOperator):
            raise Unsupported(f"its score or mask function has the higher-order op {name}")
        if torch.Tag.nondeterministic_seeded in tags:
            raise Unsupported("its score or mask function draws random numbers")
        if isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable:
            raise Unsupported("its score or mask function changes a tensor in place")
        if not kinds or op is operator.getitem:
            return op(*args, **kwargs)
        if kinds == {_Total}:
            # The rest of a gradient is linear, so it may follow the sum.
            args, kwargs = tree_map(_unwrapped, (args, kwargs))
            return tree_map(_Total, op(*args, **kwargs))
        if name == "flex_lib.zeros_and_scatter" and kinds == {_Each} and _is_scalar(args[2]):
            return _Total(self._scattered(*args))
        if name == "index" and not isinstance(args[0], _Each) and all(map(_is_scalar, args[1])):
            return _indexed(args[0], [*map(_values, args[1])])
        if name == "select" and isinstance(args[0], _Row) and args[1] == 0:
            return _indexed(args[0], [torch.full((), args[2], device=self._device)])
        if kinds == {_Each}:
            if name in _FACTORIES:
                return op(args[0].values, *args[1:], **kwargs)
            if name in _UNCHANGING and node.meta["val"].ndim == 0:
                return args[0]
            if is_elementwise(op) and not any(isinstance(x, Tensor) and x.ndim for x in operands):
                args, kwargs = tree_map(self._promoting_alike, (args, kwargs))
                return tree_map(_Each, op(*args, **kwargs))
        raise Unsupported(f"its score or mask function uses {name} other than on scalars")

    def _promoting_alike(self, x: Any) -> Any:
        """A 0-d tensor would count for less than the others in type promotion."""
        if isinstance(x, Tensor) and x.device == self._device:
            return x[None, None, None, None]
        return _unwrapped(x)

    def _scattered(self, shape: Sequence[Any], subscripts: Sequence[Any], grad: Any) -> Tensor:
        """The gradient of a tensor of `shape`, from that of its elements at `subscripts`."""
        if len(subscripts) != len(shape) or not all(map(_is_scalar, subscripts)):
            raise Unsupported("its score function needs the gradient of a partly indexed tensor")
        indices, total = [*map(_values, subscripts)], _values(grad).expand(self._shape)
        unused = [a for a in _AXES if all(not i.ndim or same(i.size(a), 1) for i in indices)]
        total = total.sum(unused, keepdim=True) if unused else total
        # Positions that are used as they are, as in `bias[h, i, j]`, need no scatter.
        axes = [axis for i in indices for axis in _AXES if i is self._positions[axis]]
        if len(set(axes)) == len(indices) and same_shape([total.size(a) for a in axes], shape):
            rest = [axis for axis in _AXES if axis not in axes]
            return total.permute(*rest, *axes)[(0,) * len(rest)]
        found: Tensor = aten.index_put(total.new_zeros(shape), indices, total, True)
        return found


def _unwrapped(x: Any) -> Any:
    return x.values if isinstance(x, _Each | _Total) else x


def _is_scalar(x: Any) -> bool:
    return isinstance(x, _Each) or (isinstance(x, Tensor) and x.ndim == 0)


def _values(scalar: Any) -> Tensor:
    if not _is_scalar(scalar):
        raise Unsupported("its score or mask function does not give one scalar")
    values: Tensor = _unwrapped(scalar)
    return values


def _indexed(table: Tensor | _Row, indices: list[Tensor]) -> _Each | _Row:
    if any(index.dtype in (torch.bool, torch.uint8) for index in indices):
        raise Unsupported("its score or mask function indexes with a mask")
    if isinstance(table, _Row):
        indices = [*table.indices, *indices]
        table = table.table
    if len(indices) < table.ndim:
        return _Row(table, tuple(indices))
    return _Each(aten.index(table, indices))


def _literal(constant: Any) -> Tensor:
    """A tensor that the function spells out, such as `torch.tensor(0.5)`."""
    if not isinstance(constant, Tensor) or constant.ndim:
        raise Unsupported("its score or mask function has a constant that is not a scalar")
    with unset_fake_temporarily():
        number = constant.item()
    return torch.full((), number, dtype=constant.dtype, device=constant.device)
