"""The ops that are rewritten as others while a model is traced.

Common ops have lowerings instead, which cost less time and reach better plans. PyTorch's table as a
whole will not do: it takes the CPU's attention apart but keeps its backward kernel, which then
reads the wrong statistics. So each entry is taken by name, and `scripts/opinfo.py` checks it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from . import _attention_backward, _attention_dropout

_FROM_PYTORCH = """
    celu elu_backward glu glu_backward hardshrink hardsigmoid_backward hardswish_backward
    log_sigmoid_forward log_sigmoid_backward logit logit_backward mish mish_backward
    _prelu_kernel _prelu_kernel_backward softplus_backward softshrink

    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    huber_loss huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss
    smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward

    heaviside logaddexp logaddexp2 sinc xlogy special_xlog1py special_entr
    addr count_nonzero linalg_cross nansum trace

    channel_shuffle diag_embed diagonal_backward im2col pixel_shuffle pixel_unshuffle roll rot90
    col2im unfold_backward grid_sampler_2d

    cudnn_batch_norm cudnn_batch_norm_backward
""".split()

_GPU_FORMS = ("flash_attention", "efficient_attention", "cudnn_attention")


def _attention(form: str, is_backward: bool) -> tuple[Any, Callable[..., Any]]:
    op = getattr(torch.ops.aten, f"_scaled_dot_product_{form}{'_backward' * is_backward}").default
    names = [argument.name for argument in op._schema.arguments]

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        if not is_backward:
            return _attention_dropout.forward(form, given)
        if given["dropout_p"] == 0:
            found = _attention_backward.gradients(form, given)
        else:
            found = _attention_dropout.backward(given)
        return found if found is NotImplemented else found[: len(op._schema.returns)]

    return op, decomposition


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **get_decompositions([getattr(torch.ops.aten, name) for name in _FROM_PYTORCH]),
    **dict(_attention(form, False) for form in _GPU_FORMS),
    **dict(_attention(form, True) for form in (*_GPU_FORMS, "flash_attention_for_cpu")),
}
