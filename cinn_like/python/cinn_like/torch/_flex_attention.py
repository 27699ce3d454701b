"""Rewrites `flex_attention` and its backward pass as ATen ops, in spellings that can be streamed.

That happens after the joint graph is split, so no score is saved. As in eager PyTorch, a block
mask's `mask_mod` alone says what is hidden, and its lists of blocks are not read.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from ._flex_functions import Grid
from ._ops import Unsupported
from ._ops.literals import wide_type
from ._ops.products import MATMUL
from ._ops.sizes import is_empty, same
from ._splice import splice

aten = torch.ops.aten

# The place of the block mask among each higher-order op's arguments.
_BLOCK_MASK = {"flex_attention": 4, "flex_attention_backward": 9}


def drop_block_lists(graph: fx.Graph) -> None:
    """Otherwise a forward pass would compute and save them, which takes a sort."""
    for node in _flex_nodes(graph):
        place = _BLOCK_MASK[node.target.__name__]  # type: ignore[union-attr]
        block_mask: Any = node.args[place]
        node.update_arg(place, tuple(None if _is_tensor(x) else x for x in block_mask))


def expand_flex_attention(module: fx.GraphModule) -> dict[fx.Node, str]:
    """Returns the nodes that stay as they are, with the reasons."""

    def with_functions(node: fx.Node) -> Any:
        is_function = node.op == "get_attr" and not _is_tensor(node)
        return operator.attrgetter(str(node.target))(module) if is_function else node

    refused = {}
    nodes = _flex_nodes(module.graph)
    for node in nodes:
        is_forward = node.target is torch.ops.higher_order.flex_attention
        try:
            args: Any = fx.node.map_arg(node.args, with_functions)
            splice(node, _forward if is_forward else _backward, args)
        except Unsupported as refusal:
            refused[node] = str(refusal)
        except Exception as error:
            # As for a lowering, our own fault must not stop a model that works.
            refused[node] = f"rewriting it failed with {error!r}"
    if nodes:
        module.graph.eliminate_dead_code()
    return refused


def _flex_nodes(graph: fx.Graph) -> list[fx.Node]:
    return [
        node
        for node in graph.nodes
        if isinstance(node.target, torch._ops.HigherOrderOperator)
        and node.target.__name__ in _BLOCK_MASK
    ]


def _is_tensor(x: Any) -> bool:
    return isinstance(x, fx.Node) and isinstance(x.meta.get("val"), Tensor)


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: Any,
    for_scores: Sequence[Any] = (),
    for_mask: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each row's log-sum-exp and maximum, which the op gives in base 2."""
    _check(q, k, v)
    products = _wide_product(q, _for_each_head(k, q).mT) * scale
    grid = Grid(products)
    seen = grid.mask(block_mask[-1], for_mask)
    scores = torch.where(seen, grid.scores(score_mod, products, for_scores), -math.inf)
    y = _product(aten._safe_softmax(scores, 3), _for_each_head(v, q))
    return y, scores.logsumexp(3) / math.log(2), scores.amax(3) / math.log(2)


def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    log2_sums: Tensor,
    grad: Tensor | None,
    of_log2_sums: Tensor | None,
    score_mod: fx.GraphModule,
    joint: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: Any,
    for_scores: Sequence[Any] = (),
    for_mask: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor, list[Tensor | None]]:
    """The gradients of the queries, the keys, the values and the captured tensors."""
    _check(q, k, v)
    grad = torch.zeros_like(y) if grad is None else grad
    keys = _for_each_head(k, q)
    products = _wide_product(q, keys.mT) * scale
    grid = Grid(products)
    seen = grid.mask(block_mask[-1], for_mask)
    scores = torch.where(seen, grid.scores(score_mod, products, for_scores), -math.inf)

    # The saved statistics are float32 whatever the scores are.
    is_exact = log2_sums.dtype == scores.dtype
    log_sums = log2_sums * math.log(2) if is_exact else scores.logsumexp(3)
    # A row that is wholly hidden gets weights of zero.
    log_sums = torch.where(log_sums == -math.inf, 0.0, log_sums)
    weights = (scores - log_sums.unsqueeze(3)).exp()

    offsets = (y.to(scores.dtype) * grad.to(scores.dtype)).sum(3)
    if of_log2_sums is not None:
        offsets = offsets - of_log2_sums.to(scores.dtype) / math.log(2)
    of_scores = weights * (_wide_product(grad, _for_each_head(v, q).mT) - offsets.unsqueeze(3))
    of_products, of_captured = grid.gradients(joint, products, of_scores, for_scores)
    # The score function's derivative need not be finite where the mask hides it.
    of_products = torch.where(seen, of_products * scale, 0.0).to(q.dtype)
    return (
        _product(of_products, keys),
        _summed_like(_product(of_products.mT, q), k),
        _summed_like(_product(weights.to(q.dtype).mT, grad), v),
        of_captured,
    )


def _check(q: Tensor, k: Tensor, v: Tensor) -> None:
    if any(is_empty(x.shape) for x in (q, k, v)):
        raise Unsupported("its queries, keys or values are empty")
    if not q.dtype == k.dtype == v.dtype:
        raise Unsupported("its queries, keys and values differ in type")


def _product(a: Tensor, b: Tensor) -> Tensor:
    found: Tensor = MATMUL(a.to(b.dtype), b, b.dtype)
    return found


def _wide_product(a: Tensor, b: Tensor) -> Tensor:
    found: Tensor = MATMUL(a, b, wide_type(a.dtype))
    return found


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, repeated for the heads and the batch of the queries."""
    if not same(x.size(1), q.size(1)):
        x = x.unsqueeze(2).expand(-1, -1, q.size(1) // x.size(1), -1, -1).flatten(1, 2)
    return x if same(x.size(0), q.size(0)) else x.expand(q.size(0), -1, -1, -1)


def _summed_like(grad: Tensor, x: Tensor) -> Tensor:
    """Over the heads and the batch that shared x."""
    if not same(grad.size(1), x.size(1)):
        grad = torch.unflatten(grad, 1, (x.size(1), -1)).sum(2)
    is_shared = same(x.size(0), 1) and not same(grad.size(0), 1)
    return grad.sum(0, keepdim=True) if is_shared else grad
