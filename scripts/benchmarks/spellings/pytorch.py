"""The workloads in PyTorch."""

# mypy: disable-error-code="no-untyped-call"

import math
from collections.abc import Callable
from functools import partial

import catalog
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

EPS = 1e-5
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

Tensors = tuple[Tensor, ...]
Spelling = Callable[..., Tensors]


# Spelled out as in examples/workloads/.


def standardize(x: Tensor, *axes: int) -> Tensors:
    mean = x.float().mean(axes, keepdim=True)
    centered = x.float() - mean
    variance = centered.square().mean(axes, keepdim=True)
    return centered * torch.rsqrt(variance + EPS), mean.flatten(), variance.flatten()


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return (standardize(x, -1)[0] * gamma + beta).half()


def unit_rms(x: Tensor) -> Tensor:
    return x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + EPS)


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return gamma * unit_rms(x).half()


def gelu_tanh(h: Tensor) -> Tensor:
    return torch.tanh(GELU_SCALE * (h + GELU_CUBIC * h * h * h))


def bias_gelu(x: Tensor, bias: Tensor) -> Tensors:
    h = x + bias
    return (0.5 * h * (1 + gelu_tanh(h)),)


def swiglu(x: Tensor) -> Tensors:
    gate, value = x.chunk(2, -1)
    return (F.silu(gate) * value,)


def add_norm(norm: Callable[..., Tensor], x: Tensor, residual: Tensor, *affine: Tensor) -> Tensors:
    total = x + residual
    return total, norm(total, *affine)


def masked_softmax(scores: Tensor, keep: Tensor) -> Tensors:
    return (torch.where(keep, scores * 0.125, -math.inf).softmax(-1),)


def embedding_norm(norm: Callable[..., Tensor], *inputs: Tensor) -> Tensors:
    word_ids, position_ids, type_ids, words, positions, types, gamma, beta = inputs
    x = F.embedding(word_ids, words) + F.embedding(type_ids, types)
    return (norm(x + F.embedding(position_ids, positions), gamma, beta),)


def rms_norm_quantize(x: Tensor, gamma: Tensor) -> Tensors:
    h = unit_rms(x) * gamma
    scales = h.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (h / scales).round().clamp(-127, 127).to(torch.int8), scales


def cross_entropy(logits: Tensor, target: Tensor) -> Tensors:
    return (-logits.float().log_softmax(-1).gather(1, target[:, None]).mean(),)


def layer_norm_backward(
    dy: Tensor, x: Tensor, gamma: Tensor, mean: Tensor, rstd: Tensor
) -> Tensors:
    grad, xhat = dy.float(), (x.float() - mean) * rstd
    g = grad * gamma
    dx = rstd * (g - g.mean(-1, keepdim=True) - xhat * (g * xhat).mean(-1, keepdim=True))
    return dx.half(), (grad * xhat).sum(0).half(), grad.sum(0).half()


def gelu_backward_bias(dy: Tensor, x: Tensor, bias: Tensor) -> Tensors:
    h = x.float() + bias
    t = gelu_tanh(h)
    dx = dy * 0.5 * (1 + t + h * (1 - t * t) * GELU_SCALE * (1 + 3 * GELU_CUBIC * h * h))
    return dx.half(), dx.sum(0).half()


def batch_norm_relu(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    h, mean, variance = standardize(x, 0, 2, 3)
    return (h * gamma[:, None, None] + beta[:, None, None]).relu().half(), mean, variance


def batch_norm_relu_nhwc(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    h, mean, variance = standardize(x, 0, 1, 2)
    return (h * gamma + beta).relu().half(), mean, variance


def group_norm_silu(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    h = standardize(x.reshape(len(x), 32, -1), -1)[0].reshape(x.shape)
    return (F.silu(h * gamma[:, None, None] + beta[:, None, None]).half(),)


def qkv_norm_rope(norm: Callable[..., Tensor], *inputs: Tensor) -> Tensors:
    qkv, q_gamma, k_gamma, cos, sin = inputs

    def rope(x: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat((-high, low), -1) * sin

    heads = qkv.unflatten(-1, (-1, len(q_gamma))).transpose(1, 2)
    q, k, v = heads.split([share * heads.shape[1] // 6 for share in (4, 1, 1)], 1)
    return tuple(x.contiguous() for x in (rope(norm(q, q_gamma)), rope(norm(k, k_gamma)), v))


def quarters(tensors: Tensors) -> list[Tensors]:
    count = len(tensors) // 4
    return [tensors[i * count : (i + 1) * count] for i in range(4)]


def adamw(lr: Tensor, step: Tensor, *tensors: Tensor) -> Tensors:
    step_size, correction, shrink = lr / (1 - 0.9**step), (1 - 0.95**step).sqrt(), 1 - 0.1 * lr
    new_p, new_m, new_v = [], [], []
    for p, g, m, v in zip(*quarters(tensors), strict=True):
        new_m.append(0.9 * m + 0.1 * g)
        new_v.append(0.95 * v + 0.05 * g * g)
        new_p.append(p * shrink - step_size * new_m[-1] / (new_v[-1].sqrt() / correction + 1e-8))
    return *new_p, *new_m, *new_v


def clip_grad_norm(*grads: Tensor) -> Tensors:
    norm = torch.stack([g.square().sum() for g in grads]).sum().sqrt()
    scale = (1 / (norm + 1e-6)).clamp(max=1)
    return *(g * scale for g in grads), norm


def swiglu_mlp(x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensors:
    return (F.linear(F.silu(F.linear(x, w_gate)) * F.linear(x, w_up), w_down),)


def convolution(stride: int, x: Tensor, w: Tensor) -> Tensors:
    """Channels are last in memory, which is also what cuDNN is fastest with."""
    convolve, groups = F.conv2d if x.ndim == 4 else F.conv3d, x.shape[-1] // w.shape[-1]
    y = convolve(x.movedim(-1, 1), w.movedim(-1, 1), None, stride, w.shape[1] // 2, 1, groups)
    return (y.movedim(1, -1),)


def transposed_convolution(x: Tensor, w: Tensor) -> Tensors:
    return (F.conv_transpose2d(x.movedim(-1, 1), w.movedim(-1, 1), None, 2, 1).movedim(1, -1),)


def convolution_gradients(x: Tensor, w: Tensor, g: Tensor) -> Tensors:
    tensors, ones = (each.movedim(-1, 1) for each in (g, x, w)), [1, 1]
    dx, dw, _ = torch.ops.aten.convolution_backward(
        *tensors, None, ones, ones, ones, False, [0, 0], 1, [True, True, False]
    )
    return dx.movedim(1, -1), dw.movedim(1, -1)


# With PyTorch's built-in ops, which have their own kernels and their own decompositions.


def builtin_layer_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return F.layer_norm(x, gamma.shape, gamma, beta, EPS)


def builtin_rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return F.rms_norm(x, gamma.shape, gamma, EPS)


def builtin_layer_norm_backward(
    dy: Tensor, x: Tensor, gamma: Tensor, mean: Tensor, rstd: Tensor
) -> Tensors:
    backward = torch.ops.aten.native_layer_norm_backward
    if not x.is_cuda:  # The CPU's kernel wants parameters of the statistics' type.
        gamma = gamma.float()
    return tuple(
        d.half() for d in backward(dy, x, gamma.shape, mean, rstd, gamma, gamma, [True] * 3)
    )


def builtin_gelu_backward_bias(dy: Tensor, x: Tensor, bias: Tensor) -> Tensors:
    dx = torch.ops.aten.gelu_backward(dy, x + bias, approximate="tanh")
    return dx, dx.sum(0)


def builtin_batch_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    """The op behind F.batch_norm, which unlike it returns the batch's statistics."""
    y, mean, rstd = torch.native_batch_norm(
        x, gamma.float(), beta.float(), None, None, True, 0, EPS
    )
    return y.relu(), mean, rstd**-2 - EPS


def builtin_batch_norm_nhwc(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    y, *statistics = builtin_batch_norm(x.permute(0, 3, 1, 2), gamma, beta)
    return y.permute(0, 2, 3, 1), *statistics


def builtin_adamw(lr: Tensor, step: Tensor, *tensors: Tensor) -> Tensors:
    add, mul, div = torch._foreach_add, torch._foreach_mul, torch._foreach_div
    p, g, m, v = quarters(tensors)
    m = torch._foreach_lerp(m, g, 0.1)
    v = torch._foreach_addcmul(mul(v, 0.95), g, g, 0.05)
    divisors = add(div(torch._foreach_sqrt(v), (1 - 0.95**step).sqrt()), 1e-8)
    updates = mul(div(m, divisors), lr / (1 - 0.9**step))
    return *torch._foreach_sub(mul(p, 1 - 0.1 * lr), updates), *m, *v


def builtin_clip_grad_norm(*grads: Tensor) -> Tensors:
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    return *torch._foreach_mul(grads, (1 / (norm + 1e-6)).clamp(max=1)), norm


def builtin_attention(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensors:
    with sdpa_kernel(backend if q.is_cuda else SDPBackend.MATH):
        return (F.scaled_dot_product_attention(q, k, v, is_causal=True),)


def decode_layer(
    x: Tensor,
    position: Tensor,
    cos: Tensor,
    sin: Tensor,
    keys: Tensor,
    values: Tensor,
    *weights: Tensor,
) -> Tensors:
    gamma0, w_q, w_k, w_v, w_o, gamma1, w_gate, w_up, w_down = weights
    batch, kv_heads, _, length, depth = keys.shape

    def rotated(heads: Tensor) -> Tensor:
        low, high = heads.chunk(2, -1)
        return heads * cos + torch.cat((-high, low), -1) * sin

    normed = F.rms_norm(x, x.shape[-1:], gamma0, EPS)
    q, k, v = (F.linear(normed, w).view(batch, kv_heads, -1, 1, depth) for w in (w_q, w_k, w_v))
    keys.index_copy_(3, position, rotated(k))
    values.index_copy_(3, position, v)
    seen = (torch.arange(length, device=x.device) <= position)[None]
    # A group's heads are the queries of one head.
    mixed = F.scaled_dot_product_attention(
        rotated(q)[:, :, :, 0], keys[:, :, 0], values[:, :, 0], seen, scale=128**-0.5
    )
    x = x + F.linear(mixed.reshape(x.shape), w_o)
    normed = F.rms_norm(x, x.shape[-1:], gamma1, EPS)
    return (
        x + F.linear(F.silu(F.linear(normed, w_gate)) * F.linear(normed, w_up), w_down),
        keys,
        values,
    )


def int4_linear(x: Tensor, packed: Tensor, scale: Tensor) -> Tensors:
    steps = torch.cat([packed & 15, packed >> 4], 2).view(*scale.shape[:2], -1)
    return (F.linear(x, ((steps.half() - 8) * scale).flatten(1)),)


SPELLED_OUT: dict[str, Spelling] = {
    "bias_gelu": bias_gelu,
    "swiglu": swiglu,
    "add_layer_norm": partial(add_norm, layer_norm),
    "add_rms_norm": partial(add_norm, rms_norm),
    "masked_softmax": masked_softmax,
    "embedding_layer_norm": partial(embedding_norm, layer_norm),
    "rms_norm_quantize": rms_norm_quantize,
    "long_softmax": lambda x: (x.softmax(-1),),
    "cross_entropy": cross_entropy,
    "layer_norm_backward": layer_norm_backward,
    "gelu_backward_bias": gelu_backward_bias,
    "batch_norm_relu": batch_norm_relu,
    "batch_norm_relu_nhwc": batch_norm_relu_nhwc,
    "group_norm_silu": group_norm_silu,
    "qkv_norm_rope": partial(qkv_norm_rope, rms_norm),
    "transpose_add": lambda a, b: ((b + a.t()).contiguous(),),
    "adamw": adamw,
    "clip_grad_norm": clip_grad_norm,
    "linear_gelu": lambda x, w, bias: bias_gelu(x @ w.t(), bias),
    "linear_residual": lambda x, w, bias, residual: (x @ w.t() + bias + residual,),
    "swiglu_mlp": swiglu_mlp,
    "dequant_linear": lambda x, w, scale: (F.linear(x, w.half() * scale[:, None]),),
    "int4_linear": int4_linear,
}
BUILT_IN: dict[str, Spelling] = {
    "decode_layer": decode_layer,
    "int8_linear": lambda x, w, a, b: ((torch._int_mm(x, w.t()) * a * b).half(),),
    "float8_linear": lambda x, w, a, b: (torch._scaled_mm(x, w.t(), a, b, out_dtype=torch.half),),
    "bias_gelu": lambda x, bias: (F.gelu(x + bias, approximate="tanh"),),
    "add_layer_norm": partial(add_norm, builtin_layer_norm),
    "add_rms_norm": partial(add_norm, builtin_rms_norm),
    "embedding_layer_norm": partial(embedding_norm, builtin_layer_norm),
    "cross_entropy": lambda logits, target: (F.cross_entropy(logits.float(), target),),
    "layer_norm_backward": builtin_layer_norm_backward,
    "gelu_backward_bias": builtin_gelu_backward_bias,
    "batch_norm_relu": builtin_batch_norm,
    "batch_norm_relu_nhwc": builtin_batch_norm_nhwc,
    "group_norm_silu": lambda x, gamma, beta: (F.silu(F.group_norm(x, 32, gamma, beta, EPS)),),
    "qkv_norm_rope": partial(qkv_norm_rope, builtin_rms_norm),
    "adamw": builtin_adamw,
    "clip_grad_norm": builtin_clip_grad_norm,
    "linear_gelu": lambda x, w, bias: (F.gelu(F.linear(x, w, bias), approximate="tanh"),),
    "linear_residual": lambda x, w, bias, residual: (F.linear(x, w, bias) + residual,),
}
# These are one call of a library, to which compiling adds nothing.
LIBRARY_CALLS: dict[str, dict[str, Spelling]] = {
    "matmul": {"cuBLAS": lambda x, w: (F.linear(x, w),)},
    "attention": {
        "FlashAttention": partial(builtin_attention, SDPBackend.FLASH_ATTENTION),
        "cuDNN": partial(builtin_attention, SDPBackend.CUDNN_ATTENTION),
    },
    **{
        name: {"cuDNN": partial(convolution, int(name[-1]))}
        for name, *_ in catalog.RESNET18_CONVOLUTIONS
    },
    **{
        name: {"cuDNN": partial(convolution, 1)}
        for name in ("depthwise3x3", "depthwise7x7", "conv3x3x3")
    },
    "conv_transpose4x4": {"cuDNN": transposed_convolution},
    "conv3x3_gradients": {"cuDNN": convolution_gradients},
}
