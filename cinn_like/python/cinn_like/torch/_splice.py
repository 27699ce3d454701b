"""Replaces a node of a traced graph by the ATen ops that a Python function runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx

from ._decompositions import DECOMPOSITIONS
from ._ops.sizes import same_shape, typical

aten = torch.ops.aten

# Where a node came from, and the pass that it belongs to.
_ORIGIN = ("stack_trace", "nn_module_stack", "fwd_nn_module_stack", "partitioner_tag")
# What an activation checkpoint asks of a tensor.
_CHECKPOINT = ("recompute", "ac_graph_id")


def splice(node: fx.Node, function: Callable[..., Any], args: Sequence[Any]) -> list[fx.Node]:
    """Returns the new nodes. If `function` raises, the graph is left as it was.

    `function` is called with `args`, in which each node has become its fake value. Its results are
    nested as the node's are, and are given the types and strides of those.
    """
    sources: dict[fx.Node, None] = {}
    fx.node.map_arg(tuple(args), sources.setdefault)
    parts = dict(_parts(node, ()))

    def run(*values: Any) -> list[Tensor]:
        given = dict(zip(sources, values, strict=True))
        results = function(*fx.node.map_arg(tuple(args), given.__getitem__))
        return [_laid_out(_at(results, path), part.meta["val"]) for part, path in parts.items()]

    values = [source.meta["val"] for source in sources]
    mode = detect_fake_mode(node.meta["val"])
    assert mode is not None
    with mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        # The tracer tells tensors apart by their identity, and two nodes may share a fake one.
        values = [x.detach() if isinstance(x, Tensor) else x for x in values]
        traced = make_fx(run, DECOMPOSITIONS)(*values).graph
    traced.eliminate_dead_code()

    copies = dict(zip(traced.find_nodes(op="placeholder"), sources, strict=True))
    with node.graph.inserting_before(node):
        results: Any = node.graph.graph_copy(traced, copies)
    added = [copy for copy in copies.values() if copy not in sources]
    for copy in added:
        keys = _ORIGIN + (_CHECKPOINT if isinstance(copy.meta.get("val"), Tensor) else ())
        copy.meta |= {key: node.meta[key] for key in keys if key in node.meta}
    for part, result in zip(parts, results, strict=True):
        part.replace_all_uses_with(result)
    _erase(node)
    return added


def _parts(node: fx.Node, path: tuple[Any, ...]) -> Iterator[tuple[fx.Node, tuple[Any, ...]]]:
    """Each tensor among the node's results that is read, with the subscripts that lead to it."""
    if isinstance(node.meta.get("val"), Tensor) and node.users:
        yield node, path
    for user in node.users:
        if user.target is operator.getitem:
            yield from _parts(user, (*path, user.args[1]))


def _at(results: Any, path: tuple[Any, ...]) -> Any:
    return _at(results[path[0]], path[1:]) if path else results


def _laid_out(x: Tensor, like: Tensor) -> Tensor:
    """Later views, and the caller, rely on the strides that were traced."""
    x = x.to(like.dtype)
    if same_shape(x.stride(), like.stride()):
        return x
    order = sorted(range(x.ndim), key=lambda axis: -typical(like.stride(axis)))
    if order == sorted(order):
        return x.clone(memory_format=torch.contiguous_format)
    empty = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
    copy: Tensor = aten.copy(empty, x)
    return copy


def _erase(node: fx.Node) -> None:
    for user in list(node.users):
        _erase(user)
    node.graph.erase_node(node)
