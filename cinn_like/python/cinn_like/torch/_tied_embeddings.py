"""Adds an embedding's gradient straight onto that of a head which shares its weights.

Otherwise a third tensor of the weights' size would be cleared, written and read again.
"""

from __future__ import annotations

import torch
from torch import Tensor, fx

from ._ops.sizes import same_shape
from ._splice import splice

aten = torch.ops.aten

_NAME = "cinn_like::add_embedding_backward"
torch.library.define(_NAME, "(Tensor x, Tensor grad, Tensor indices, SymInt padding) -> Tensor")
ADD_EMBEDDING_BACKWARD = torch.ops.cinn_like.add_embedding_backward.default


def _run(x: Tensor, grad: Tensor, indices: Tensor, padding: int) -> Tensor:
    found: Tensor = aten.embedding_dense_backward(grad, indices, x.size(0), padding, False)
    return found.add_(x)


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, lambda x, *rest: x.new_empty(x.shape))


def join_tied_gradients(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.embedding_dense_backward.default):
        grad, indices, _, padding, by_frequency = node.args
        total, like = next(iter(node.users), node), node.meta["val"]
        if len(node.users) != 1 or by_frequency:
            continue
        others = [x for x in total.all_input_nodes if x is not node]
        if total.target is not aten.add.Tensor or total.kwargs or len(others) != 1:
            continue
        x = others[0].meta["val"]
        if isinstance(x, Tensor) and x.dtype == like.dtype and same_shape(x.shape, like.shape):
            splice(total, ADD_EMBEDDING_BACKWARD, [others[0], grad, indices, padding])
            graph.erase_node(node)
