"""Keeps attention whole on the CPU when it has dropout, or a mask that needs a gradient.

PyTorch's fused kernel has neither, so it would trace matmuls and a softmax, and save their scores.
It chooses that above autograd, where no decomposition can reach.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ._attention_dropout import attend, can_attend
from ._ops.sizes import known

_OP = torch.ops.aten.scaled_dot_product_attention.default
_KEY = torch._C.DispatchKey.CompositeImplicitAutograd


@contextlib.contextmanager
def attention_kept_whole() -> Iterator[None]:
    """Only tracing sees this, and Dynamo traces one graph at a time."""
    with mock.patch.dict(_OP.py_kernels, {_KEY: _attention}):
        _OP._dispatch_cache.clear()
        try:
            yield
        finally:
            _OP._dispatch_cache.clear()


def _attention(*args: Any, **kwargs: Any) -> Any:
    defaults: dict[str, Any] = {
        argument.name: argument.default_value for argument in _OP._schema.arguments
    }
    given = defaults | dict(zip(defaults, args, strict=False)) | kwargs
    q, k, v, mask, chance, causal, scale, _ = given.values()
    is_fused = not chance and not (mask is not None and mask.requires_grad)
    if is_fused or not can_attend(q, k, v, chance, scale) or not _is_plain(q, k, v, mask):
        return _OP._op_dk(_KEY, *args, **kwargs)
    return attend(q, k, v, mask, chance, causal, scale)[0]


def _is_plain(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    """Nothing is broadcast, wrapped or transformed, and the user has not asked for the math."""
    tensors = [x for x in (q, k, v, mask) if x is not None]
    return (
        all(type(x) is FunctionalTensor and x.is_cpu and x.ndim <= 4 for x in tensors)
        and torch._C._functorch.peek_interpreter_stack() is None
        and torch.backends.cuda.flash_sdp_enabled()  # type: ignore[no-untyped-call]
        and all(known(a == b) for a, b in zip(k.shape[:3], v.shape[:3], strict=True))
        and known(q.size(0) == k.size(0))
        and known(q.size(1) % k.size(1) == 0)
    )
