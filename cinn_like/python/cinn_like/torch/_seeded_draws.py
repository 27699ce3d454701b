"""Lets an activation checkpoint draw its random numbers again, inside a region.

PyTorch would save and restore its generator around each random op, and run the op itself. Here the
forward pass draws one seed and saves it, and each op becomes a pure function of that seed.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import must_recompute
from torch.utils._pytree import tree_leaves

from ._ops import Unsupported
from ._ops.literals import wide_type
from ._ops.random import GAMMA, LAST_SHIFT, LEAST_HALF, MIXERS, digits_of
from ._splice import splice

aten = torch.ops.aten

# Odd, and with its bits well mixed, so that the streams of one seed are far apart.
_STREAM_STEP = 0x2545F4914F6CDD1D

# Gives numbers in [0, 1) of a shape and a type, and other ones at each call.
_Uniform = Callable[[Sequence[Any], torch.dtype], Tensor]


def _new_seed(device: torch.device) -> Tensor:
    return torch.empty((), dtype=torch.int64, device=device).random_()


def _seeded_rand(seed: Tensor, stream: int, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    """The very numbers of our kernels, since one pass may fall back when the other does not."""

    def signed(number: int) -> int:
        return number - (number >> 63 << 64)

    def top_bits(z: Tensor, count: int) -> Tensor:
        return (z >> (64 - count)) & ((1 << count) - 1)

    z = torch.arange(1, math.prod(size) + 1, device=seed.device) * signed(GAMMA) + (seed ^ stream)
    for shift, factor in MIXERS:
        z = (z ^ top_bits(z, 64 - shift)) * signed(factor)
    z = z ^ top_bits(z, 64 - LAST_SHIFT)
    digits = digits_of(dtype)
    return (top_bits(z, digits).to(wide_type(dtype)) * 2.0**-digits).to(dtype).view(size)


torch.library.define("cinn_like::new_seed", "(Device device) -> Tensor")
torch.library.impl("cinn_like::new_seed", "default", _new_seed)
torch.library.register_fake(
    "cinn_like::new_seed", lambda device: torch.empty((), dtype=torch.int64, device=device)
)
torch.library.define(
    "cinn_like::seeded_rand", "(Tensor seed, int stream, SymInt[] size, ScalarType dtype) -> Tensor"
)
torch.library.impl("cinn_like::seeded_rand", "default", _seeded_rand)
torch.library.register_fake(
    "cinn_like::seeded_rand", lambda seed, stream, size, dtype: seed.new_empty(size, dtype=dtype)
)
SEEDED_RAND = torch.ops.cinn_like.seeded_rand.default


def seed_checkpointed_draws(joint: fx.Graph) -> None:
    seeds: dict[torch.device, fx.Node] = {}
    streams = 0

    def uniform(seed: Tensor, size: Sequence[Any], dtype: torch.dtype) -> Tensor:
        nonlocal streams
        streams += 1
        found: Tensor = SEEDED_RAND(seed, streams * _STREAM_STEP % (1 << 63), size, dtype)
        return found

    def draw(op: Any, dtype: torch.dtype, seed: Tensor, *args: Any) -> Any:
        return _DRAWS[op](partial(uniform, seed), dtype, *args)

    for node in list(joint.nodes):
        if node.target in _DRAWS and must_recompute(node) and _is_plain(node):
            result = tree_leaves(node.meta["val"])[0]
            if result.device not in seeds:
                seeds[result.device] = _seed_before(node, result)
            function = partial(draw, node.target, result.dtype)
            # Strides that depend on the data cannot be reproduced, and PyTorch then draws.
            with contextlib.suppress(Unsupported):
                splice(node, function, [seeds[result.device], *node.args])


def _is_plain(node: fx.Node) -> bool:
    """Whether it draws real numbers, or 32-bit integers, from the device's generator."""
    result = tree_leaves(node.meta["val"])[0]
    if node.kwargs.get("generator") or node.kwargs.get("pin_memory") or "p" in node.kwargs:
        return False
    if node.target is aten.native_dropout.default:
        _, chance, training = node.args
        if training is False or not isinstance(chance, int | float):
            return False
    if node.target is aten.exponential.default:
        if not all(isinstance(rate, int | float) and rate > 0 for rate in node.args[1:]):
            return False
    if node.target is aten.randint.low:
        low, high = node.args[:2]
        return isinstance(low, int) and isinstance(high, int) and max(-low, high) <= 1 << 31
    is_choice = node.target in (aten.bernoulli.p, aten.bernoulli.Tensor)
    return bool(result.dtype.is_floating_point or is_choice)


def _seed_before(node: fx.Node, result: Any) -> fx.Node:
    op = torch.ops.cinn_like.new_seed.default
    with node.graph.inserting_before(node):
        seed = node.graph.call_function(op, (result.device,))
    with result.fake_mode:
        seed.meta["val"] = op(result.device)
    seed.meta["partitioner_tag"] = node.meta.get("partitioner_tag")
    return seed


def _shape(like: Tensor | Sequence[Any]) -> Sequence[Any]:
    return like.shape if isinstance(like, Tensor) else like


def _rand(uniform: _Uniform, dtype: torch.dtype, like: Any) -> Tensor:
    return uniform(_shape(like), dtype)


def _randn(uniform: _Uniform, dtype: torch.dtype, like: Any) -> Tensor:
    """By the transform of Box and Muller."""
    first, second = (uniform(_shape(like), wide_type(dtype)) for _ in range(2))
    return ((1 - first).log() * -2).sqrt() * (second * (2 * math.pi)).cos()


def _exponential(uniform: _Uniform, dtype: torch.dtype, like: Tensor, rate: float = 1) -> Tensor:
    y = -(-uniform(like.shape, torch.float64).clamp(min=2.0**-54)).log1p() / rate
    return y.clamp(min=LEAST_HALF) if dtype == torch.float16 else y


def _randint(uniform: _Uniform, dtype: torch.dtype, low: int, high: int, size: Any) -> Tensor:
    return (uniform(size, torch.float64) * (high - low)).long() + low


def _bernoulli(uniform: _Uniform, dtype: torch.dtype, like: Tensor, chance: Any = 0.5) -> Tensor:
    is_exact = isinstance(chance, Tensor) and chance.dtype == torch.float64
    chosen: Tensor = uniform(like.shape, torch.float64 if is_exact else torch.float32) < chance
    return chosen


def _dropout(
    uniform: _Uniform, dtype: torch.dtype, x: Tensor, chance: float, training: bool | None
) -> tuple[Tensor, Tensor]:
    kept = _bernoulli(uniform, dtype, x, 1 - chance)
    return aten.native_dropout_backward(x, kept, 1 / (1 - chance) if chance < 1 else 0.0), kept


_DRAWS: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.bernoulli.p: _bernoulli,
    aten.bernoulli.Tensor: _bernoulli,
    aten.bernoulli.default: lambda uniform, dtype, x: _bernoulli(uniform, dtype, x, x),
    aten.exponential.default: _exponential,
    aten.rand.default: _rand,
    aten.rand_like.default: _rand,
    aten.randint.low: _randint,
    aten.randn.default: _randn,
    aten.randn_like.default: _randn,
}
