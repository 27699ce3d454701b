"""Attention's backward pass, as one op for all of PyTorch's kernels.

Their own backward ops also take seeds and lengths that only their forward kernels give. This one
takes the result and each row's log-sum-exp, which ours gives too. If it cannot be lowered, it runs
PyTorch's forward kernel again for the rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_NAME = "cinn_like::attention_backward"
torch.library.define(
    _NAME,
    "(str form, Tensor grad, Tensor q, Tensor k, Tensor v, Tensor y, Tensor log_sums, "
    "Tensor? mask, bool mask_needs_grad, bool causal, float? scale) -> Tensor[]",
)


def _run(
    form: str,
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    log_sums: Tensor,
    mask: Tensor | None,
    mask_needs_grad: bool,
    causal: bool,
    scale: float | None,
) -> list[Tensor]:
    forward, backward = (
        getattr(aten, f"_scaled_dot_product_{form}{end}") for end in ("", "_backward")
    )
    if form == "flash_attention_for_cpu":
        saved = forward(q, k, v, 0.0, causal, attn_mask=mask, scale=scale)
        found = backward(grad, q, k, v, *saved, 0.0, causal, attn_mask=mask, scale=scale)
    elif form == "flash_attention":
        saved = forward(q, k, v, 0.0, causal, scale=scale)
        found = backward(grad, q, k, v, *saved[:6], 0.0, causal, *saved[6:8], scale=scale)
    elif form == "efficient_attention":
        saved = forward(q, k, v, mask, True, 0.0, causal, scale=scale)
        wanted = [True, True, True, mask_needs_grad]
        found = backward(grad, q, k, v, mask, *saved, 0.0, wanted, causal, scale=scale)
    else:
        saved = forward(q, k, v, mask, True, 0.0, causal, scale=scale)
        found = backward(
            grad, q, k, v, *saved[:2], *saved[6:8], mask, *saved[2:6], 0.0, causal, scale=scale
        )
    return list(found[: 3 + mask_needs_grad])


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _run)


def gradients(form: str, given: Mapping[str, Any]) -> Any:
    """Those of the query, the key, the value and the mask, from the arguments of a backward op."""
    if isinstance(scale := given.get("scale"), torch.SymFloat):
        return NotImplemented
    mask = given.get("attn_mask", given.get("attn_bias"))
    mask_needs_grad = mask is not None and given.get("grad_input_mask", [False])[-1]
    found = torch.ops.cinn_like.attention_backward(
        form,
        *[*given.values()][:4],
        given["out"],
        given.get("logsumexp"),
        mask,
        mask_needs_grad,
        given.get("is_causal", False),
        scale,
    )
    return (*found, None)[:4]
