"""What an ATen op is, where PyTorch's own tags do not say."""

from __future__ import annotations

import torch
from torch import fx

aten = torch.ops.aten

_UNTAGGED_ELEMENTWISE = frozenset(
    """_to_copy floor_divide masked_fill where rsub full_like ones_like zeros_like __and__ __or__
    __xor__ __lshift__ __rshift__ hardswish leaky_relu leaky_relu_backward hardtanh_backward
    softplus_backward elu_backward log_sigmoid_forward log_sigmoid_backward""".split()
)


def is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def keeps_layout(node: fx.Node) -> bool:
    """Whether its result has its first operand's strides and offset, in a copy of the storage."""
    name = str(getattr(node.target, "overloadpacket", ""))
    return name == "aten.copy" or (name.startswith("aten.") and name.endswith("_scatter"))


def starts_its_storage(node: fx.Node) -> bool:
    """No guard says where an input lies in its storage, and so where its views and updates do."""
    if keeps_layout(node):
        return starts_its_storage(node.all_input_nodes[0])
    return getattr(node.target, "namespace", None) == "aten" and not is_view(node)


def is_read_at_an_offset(node: fx.Node) -> bool:
    """By `as_strided` or its scatter, which count from the storage's start."""
    places: dict[object, int] = {aten.as_strided.default: 3, aten.as_strided_scatter.default: 4}
    for user in node.users:
        if user.args and user.args[0] is node and (is_view(user) or keeps_layout(user)):
            place = places.get(user.target)
            has_offset = place is not None and any(x is not None for x in user.args[place:])
            if has_offset or is_read_at_an_offset(user):
                return True
    return False


def is_elementwise(op: torch._ops.OpOverload) -> bool:
    return torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in _UNTAGGED_ELEMENTWISE
