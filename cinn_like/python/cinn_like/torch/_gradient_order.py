"""Puts a layer's weight gradient before its input gradient, the reverse of autograd's order.

The first is the last reader of the layer's saved input, whose memory the second can then have.
"""

from __future__ import annotations

import itertools

import torch
from torch import fx

from ._op_kinds import is_view

aten = torch.ops.aten


def put_weight_gradients_first(backward: fx.Graph) -> None:
    products = backward.find_nodes(op="call_function", target=aten.mm.default)
    for first, second in itertools.pairwise(products):
        shared = {*map(_base, first.all_input_nodes)} & {*map(_base, second.all_input_nodes)}
        if shared and _is_only_returned(second) and not _is_only_returned(first):
            _move_behind(first, second)


def _base(node: fx.Node) -> fx.Node:
    return _base(node.all_input_nodes[0]) if is_view(node) else node


def _is_only_returned(node: fx.Node) -> bool:
    """Perhaps after a cast, as under autocast."""
    return all(
        _is_only_returned(user)
        if is_view(user) or user.target is aten._to_copy.default
        else user.op == "output"
        for user in node.users
    )


def _move_behind(first: fx.Node, second: fx.Node) -> None:
    """Unless more than views of `first` would have to move, or something between has an effect."""
    moved, node = [first], first
    while node is not second:
        node = node.next
        is_reader = any(source in moved for source in node.all_input_nodes)
        if node.is_impure() or (is_reader and not is_view(node)):
            return
        moved += [node] * is_reader
    for node in reversed(moved):
        second.append(node)
