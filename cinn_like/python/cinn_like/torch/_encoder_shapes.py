"""Tells PyTorch what an encoder layer's fast path returns, so that it can be traced.

PyTorch has no shape function for that op. With fixed sizes it runs the real kernel on zeros to
find out, and with symbolic ones it breaks the graph.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

_OP = torch.ops.aten._transformer_encoder_layer_fwd.default

_check: Any = torch._check


def _result(*args: Any, **kwargs: Any) -> Tensor:
    given = dict(zip((a.name for a in _OP._schema.arguments), args, strict=False)) | kwargs
    x: Tensor = given["src"]
    _check(x.ndim == 3, lambda: f"expected a 3-D input, but got {x.ndim} dimensions")
    _check(x.size(2) == given["embed_dim"], lambda: "the input's width is not embed_dim")
    if (mask := given.get("mask")) is not None:
        batch, length, _ = x.shape
        shapes = {1: (batch, length), 2: (batch, given["num_heads"], length, length)}
        # These checks also give equal sizes one symbol.
        for size, wanted in zip(mask.shape, shapes.get(given.get("mask_type", 0), ())):  # noqa: B905
            if not statically_known_true(size == 1):
                _check(size == wanted, lambda: "the mask's shape does not fit the input")
    return x.new_empty(x.shape)


def register_encoder_shapes() -> None:
    if not _OP.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
        torch.library.register_fake(_OP, _result)
