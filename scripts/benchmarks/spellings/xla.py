"""The memory-bound workloads in JAX. Indices are 32-bit, as JAX has them."""

# mypy: disable-error-code="import-not-found"

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

EPS = 1e-5
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
f16, f32 = jnp.float16, jnp.float32

Arrays = tuple[Array, ...]
Spelling = Callable[..., Arrays]


def two_pass(x: Array, *axes: int) -> Arrays:
    mean = f32(x).mean(axes, keepdims=True)
    variance = jnp.square(x - mean).mean(axes, keepdims=True)
    return (x - mean) * jax.lax.rsqrt(variance + EPS), mean.ravel(), variance.ravel()


def one_pass(x: Array, *axes: int) -> Arrays:
    """Flax's default, which is faster and less stable."""
    mean = f32(x).mean(axes, keepdims=True)
    variance = jnp.maximum(jnp.square(f32(x)).mean(axes, keepdims=True) - mean * mean, 0)
    return (x - mean) * jax.lax.rsqrt(variance + EPS), mean.ravel(), variance.ravel()


def unit_rms(x: Array) -> Array:
    return f32(x) * jax.lax.rsqrt(jnp.square(f32(x)).mean(-1, keepdims=True) + EPS)


def softmax(x: Array) -> Arrays:
    return (f16(jax.nn.softmax(f32(x))),)


def swiglu(x: Array) -> Arrays:
    gate, value = jnp.split(x, 2, -1)
    return (jax.nn.silu(gate) * value,)


def add_layer_norm(norm: Spelling, x: Array, residual: Array, gamma: Array, beta: Array) -> Arrays:
    return x + residual, f16(norm(x + residual, -1)[0] * gamma + beta)


def embedding_layer_norm(norm: Spelling, *inputs: Array) -> Arrays:
    word_ids, position_ids, type_ids, words, positions, types, gamma, beta = inputs
    x = words[word_ids] + types[type_ids] + positions[position_ids]
    return (f16(norm(x, -1)[0] * gamma + beta),)


def rms_norm_quantize(x: Array, gamma: Array) -> Arrays:
    h = unit_rms(x) * gamma
    scales = jnp.maximum(abs(h).max(-1, keepdims=True), 1e-8) / 127
    return jnp.int8((h / scales).round().clip(-127, 127)), scales


def cross_entropy(logits: Array, target: Array) -> Arrays:
    return (-jnp.take_along_axis(jax.nn.log_softmax(f32(logits)), target[:, None], 1).mean(),)


def cross_entropy_by_logsumexp(logits: Array, target: Array) -> Arrays:
    chosen = logits[jnp.arange(len(target)), target]
    return ((jax.nn.logsumexp(f32(logits), -1) - chosen).mean(),)


def layer_norm_backward(dy: Array, x: Array, gamma: Array, mean: Array, rstd: Array) -> Arrays:
    xhat, g = (x - mean) * rstd, f32(dy) * gamma
    dx = rstd * (g - g.mean(-1, keepdims=True) - xhat * (g * xhat).mean(-1, keepdims=True))
    return f16(dx), f16((dy * xhat).sum(0)), f16(f32(dy).sum(0))


def gelu_backward_bias(dy: Array, x: Array, bias: Array) -> Arrays:
    h = f32(x) + bias
    t = jnp.tanh(GELU_SCALE * (h + GELU_CUBIC * h * h * h))
    dx = dy * 0.5 * (1 + t + h * (1 - t * t) * GELU_SCALE * (1 + 3 * GELU_CUBIC * h * h))
    return f16(dx), f16(dx.sum(0))


def batch_norm_relu(norm: Spelling, x: Array, gamma: Array, beta: Array) -> Arrays:
    h, *statistics = norm(x, 0, 2, 3)
    return f16(jax.nn.relu(h * gamma[:, None, None] + beta[:, None, None])), *statistics


def batch_norm_relu_nhwc(norm: Spelling, x: Array, gamma: Array, beta: Array) -> Arrays:
    h, *statistics = norm(x, 0, 1, 2)
    return f16(jax.nn.relu(h * gamma + beta)), *statistics


def group_norm_silu(norm: Spelling, x: Array, gamma: Array, beta: Array) -> Arrays:
    h = norm(x.reshape(len(x), 32, -1), -1)[0].reshape(x.shape)
    return (f16(jax.nn.silu(h * gamma[:, None, None] + beta[:, None, None])),)


def qkv_norm_rope(qkv: Array, q_gamma: Array, k_gamma: Array, cos: Array, sin: Array) -> Arrays:
    def norm_and_rope(x: Array, gamma: Array) -> Array:
        x = gamma * f16(unit_rms(x))
        low, high = jnp.split(x, 2, -1)
        return x * cos + jnp.concatenate((-high, low), -1) * sin

    heads = qkv.reshape(*qkv.shape[:2], -1, len(q_gamma)).swapaxes(1, 2)
    q, k, v = jnp.split(heads, [share * heads.shape[1] // 6 for share in (4, 5)], 1)
    return norm_and_rope(q, q_gamma), norm_and_rope(k, k_gamma), v


def adamw(lr: Array, step: Array, *tensors: Array) -> Arrays:
    step_size, correction, shrink = lr / (1 - 0.9**step), jnp.sqrt(1 - 0.95**step), 1 - 0.1 * lr
    count = len(tensors) // 4
    new_p, new_m, new_v = [], [], []
    for p, g, m, v in (tensors[i::count] for i in range(count)):
        new_m.append(0.9 * m + 0.1 * g)
        new_v.append(0.95 * v + 0.05 * g * g)
        new_p.append(p * shrink - step_size * new_m[-1] / (jnp.sqrt(new_v[-1]) / correction + 1e-8))
    return *new_p, *new_m, *new_v


def clip_grad_norm(*grads: Array) -> Arrays:
    norm = jnp.sqrt(jnp.stack([jnp.square(g).sum() for g in grads]).sum())
    scale = jnp.minimum(1 / (norm + 1e-6), 1)
    return *(g * scale for g in grads), norm


WITH_VARIANCE: dict[str, Spelling] = {
    "add_layer_norm": add_layer_norm,
    "embedding_layer_norm": embedding_layer_norm,
    "batch_norm_relu": batch_norm_relu,
    "batch_norm_relu_nhwc": batch_norm_relu_nhwc,
    "group_norm_silu": group_norm_silu,
}
SPELLED_OUT: dict[str, Spelling] = {
    "bias_gelu": lambda x, bias: (jax.nn.gelu(x + bias, approximate=True),),
    "swiglu": swiglu,
    "add_rms_norm": lambda x, residual, gamma: (x + residual, gamma * f16(unit_rms(x + residual))),
    "masked_softmax": lambda scores, keep: softmax(jnp.where(keep, scores * 0.125, -jnp.inf)),
    "rms_norm_quantize": rms_norm_quantize,
    "long_softmax": softmax,
    "cross_entropy": cross_entropy,
    "layer_norm_backward": layer_norm_backward,
    "gelu_backward_bias": gelu_backward_bias,
    "qkv_norm_rope": qkv_norm_rope,
    "transpose_add": lambda a, b: (a.T + b,),
    "adamw": adamw,
    "clip_grad_norm": clip_grad_norm,
    **{name: partial(spelling, two_pass) for name, spelling in WITH_VARIANCE.items()},
}
FEWER_PASSES: dict[str, Spelling] = {
    "cross_entropy": cross_entropy_by_logsumexp,
    **{name: partial(spelling, one_pass) for name, spelling in WITH_VARIANCE.items()},
}
