"""Further spellings in PyTorch, which are faster on a CPU in float32."""

# mypy: disable-error-code="call-arg, call-overload"

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from spellings.pytorch import EPS, GELU_CUBIC, GELU_SCALE, Spelling, Tensors, add_norm


def gelu_gate(h: Tensor) -> Tensor:
    """(1 + tanh(...)) / 2 as a sigmoid, which PyTorch computes several times as fast."""
    scale = torch.tensor(2 * GELU_SCALE)
    return torch.addcmul(scale, h, h, value=2 * GELU_SCALE * GELU_CUBIC).mul_(h).sigmoid_()


def bias_gelu(x: Tensor, bias: Tensor) -> Tensors:
    h = x + bias
    return (gelu_gate(h).mul_(h),)


def gelu_backward_bias(dy: Tensor, x: Tensor, bias: Tensor) -> Tensors:
    h = x + bias
    gate, scale = gelu_gate(h), torch.tensor(2 * GELU_SCALE)
    slope = torch.addcmul(scale, h, h, value=6 * GELU_SCALE * GELU_CUBIC).mul_(h)
    dx = slope.addcmul_(slope, gate, value=-1).add_(1).mul_(gate).mul_(dy)
    return dx, dx.sum(0)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensors:
    return ((logits.logsumexp(-1, keepdim=True) - logits.gather(1, target[:, None])).mean(),)


def swiglu(x: Tensor) -> Tensors:
    gate, value = x.chunk(2, -1)
    return (F.silu(gate).mul_(value),)


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    squares: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    return (x * squares.div_(len(gamma)).add_(EPS).rsqrt_()).mul_(gamma)


def rms_norm_quantize(x: Tensor, gamma: Tensor) -> Tensors:
    h = rms_norm(x, gamma)
    scales = torch.maximum(h.amax(-1, keepdim=True), -h.amin(-1, keepdim=True))
    scales.clamp_(min=1e-8).div_(127)
    return h.div_(scales).round_().clamp_(-127, 127).to(torch.int8), scales


def masked_softmax(scores: Tensor, keep: Tensor) -> Tensors:
    h = torch.add(torch.where(keep, 0, -torch.inf), scores, alpha=0.125)
    return (torch.softmax(h, -1, out=h),)


def embedding_layer_norm(*inputs: Tensor) -> Tensors:
    word_ids, position_ids, type_ids, words, positions, types, gamma, beta = inputs
    x = F.embedding(word_ids, words).add_(F.embedding(type_ids, types))
    x.add_(F.embedding(position_ids, positions))
    return (F.layer_norm(x, gamma.shape, gamma, beta, EPS),)


def batch_norm_relu(channels: int, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    y, mean, rstd = torch.native_batch_norm(
        x.movedim(channels, 1), gamma, beta, None, None, True, 0, EPS
    )
    return y.relu_().movedim(1, channels), mean, rstd**-2 - EPS


def clip_grad_norm(*grads: Tensor) -> Tensors:
    norm = torch.stack([g.view(-1) @ g.view(-1) for g in grads]).sum().sqrt()
    return *torch._foreach_mul(grads, min(1, 1 / (norm.item() + 1e-6))), norm


REWRITTEN: dict[str, Spelling] = {
    "bias_gelu": bias_gelu,
    "cross_entropy": cross_entropy,
    "gelu_backward_bias": gelu_backward_bias,
}
# These save eager mode a temporary or a pass. Inductor does that for itself.
IN_PLACE: dict[str, Spelling] = {
    "swiglu": swiglu,
    "add_rms_norm": partial(add_norm, rms_norm),
    "masked_softmax": masked_softmax,
    "embedding_layer_norm": embedding_layer_norm,
    "rms_norm_quantize": rms_norm_quantize,
    "batch_norm_relu": partial(batch_norm_relu, 1),
    "batch_norm_relu_nhwc": partial(batch_norm_relu, 3),
    "group_norm_silu": lambda x, *affine: (F.silu(F.group_norm(x, 32, *affine, EPS), True),),
    "clip_grad_norm": clip_grad_norm,
}
