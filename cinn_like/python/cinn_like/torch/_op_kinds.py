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


def is_elementwise(op: torch._ops.OpOverload) -> bool:
    return torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in _UNTAGGED_ELEMENTWISE
