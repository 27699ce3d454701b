"""Random numbers, each a function of the op's seed and the element's position.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). Its state only counts, so any element can
be made alone, by three multiplications.
"""

from __future__ import annotations

import math

import torch

from .interface import Unsupported
from .literals import wide_type
from .sizes import Shape, elements
from .table import Argument, Call, is_number, lowers
from .term import Term, iota

# The state's step, and the shifts and factors that mix it.
GAMMA = 0x9E3779B97F4A7C15
MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31
# The least positive float16. An exponential number does not round to 0.
LEAST_HALF = 2.0**-24


@lowers("cinn_like::new_seed", cheap=False)
def new_seed(call: Call) -> Term:
    return Term(call.context, call.context.seed(), torch.int64, ())


def _bits(call: Call, seed: Term | None = None, shape: Shape | None = None) -> Term:
    """A uint64 for each element of `shape`, which by default is the result's."""
    seed, shape = (seed or new_seed(call)).to(torch.uint64), call.shape if shape is None else shape
    counter = iota(call.context, elements(shape), 1).reshape(shape).to(torch.uint64)
    z = counter * GAMMA + seed
    for shift, factor in MIXERS:
        z = (z ^ (z >> shift)) * factor
    return z ^ (z >> LAST_SHIFT)


def digits_of(dtype: torch.dtype) -> int:
    return 1 - int(math.log2(torch.finfo(dtype).eps))


def _fraction(bits: Term, dtype: torch.dtype) -> Term:
    """In [0, 1), from as many of the top bits as `dtype` holds, so that none rounds up to 1."""
    digits = digits_of(dtype)
    whole = (bits >> (64 - digits)).to(torch.int32 if digits < 32 else torch.int64)
    return whole.to(wide_type(dtype)) * 2.0**-digits


def uniform_of_shape(call: Call, shape: Shape, dtype: torch.dtype) -> Term:
    return _fraction(_bits(call, shape=shape), dtype)


def standard_exponential(call: Call, shape: Shape, dtype: torch.dtype) -> Term:
    """In float32 or float64, and never 0. A sampler divides by these, so the least ones matter
    most, and they get more bits than a fraction has."""
    digits, whole = (31, torch.int32) if dtype == torch.float32 else (63, torch.int64)
    steps = (_bits(call, shape=shape) >> (64 - digits)).to(whole).to(dtype) + 0.5
    below_one = (steps * 2.0**-digits).map("min", 1 - 2.0 ** -digits_of(dtype))
    return -(-below_one).map("log1p")


def _chance(call: Call, probability: Argument) -> Term:
    exact = isinstance(probability, Term) and probability.dtype == torch.float64
    dtype = torch.float64 if exact else torch.float32
    return _fraction(_bits(call), dtype) < call.term(probability, dtype)


def _require_float(call: Call) -> None:
    if not call.dtype.is_floating_point:
        raise Unsupported(f"it draws real numbers as {call.dtype}")


@lowers("rand rand_like", cheap=False)
def rand(call: Call, like: Argument) -> Term:
    _require_float(call)
    return _fraction(_bits(call), call.dtype)


@lowers("cinn_like::seeded_rand")
def seeded_rand(call: Call, seed: Term, stream: int, size: Argument) -> Term:
    return _fraction(_bits(call, seed ^ stream), call.dtype)


@lowers("uniform", cheap=False)
def uniform(call: Call, like: Term, low: Argument, high: Argument) -> Term:
    start, end = call.wide(low, high)
    y = (rand(call, like) * (end - start) + start).to(call.dtype)
    # Rounding may reach the upper end, which is not in the range.
    return y.equals(end.to(call.dtype)).where(start.to(call.dtype), y)


@lowers("randn randn_like", cheap=False)
def randn(call: Call, like: Argument) -> Term:
    """By the transform of Box and Muller."""
    _require_float(call)
    dtype, bits = wide_type(call.dtype), _bits(call)
    second = _bits(call) if dtype == torch.float64 else bits.map("shift_left", 32)
    radius = ((1 - _fraction(bits, dtype)).map("log") * -2).map("sqrt")
    return radius * (_fraction(second, dtype) * (2 * math.pi)).map("cos")


@lowers("normal_functional", cheap=False)
def normal(call: Call, like: Term, mean: Argument, deviation: Argument) -> Term:
    shift, scale = call.wide(mean, deviation)
    return randn(call, like) * scale + shift


@lowers("exponential", cheap=False)
def exponential(call: Call, like: Term, rate: Argument) -> Term:
    _require_float(call)
    if not (isinstance(rate, int | float) and rate > 0):
        raise Unsupported("its rate is symbolic, or is not positive")
    y = standard_exponential(call, call.shape, wide_type(call.dtype)) / rate
    return y.map("max", LEAST_HALF) if call.dtype == torch.float16 else y


@lowers("randint.low randint_like.low_dtype", cheap=False)
def randint(call: Call, *arguments: Argument) -> Term:
    low, high = (x for x in arguments if not isinstance(x, Term | list))
    if not (isinstance(low, int) and isinstance(high, int) and 0 < high - low <= 1 << 32):
        raise Unsupported("its range is symbolic, or too wide for a remainder to be uniform")
    return _bits(call).map("rem", high - low).to(torch.int64) + low


lowers("randint", cheap=False)(lambda call, high, size: randint(call, 0, high))
lowers("randint_like", cheap=False)(lambda call, like, high: randint(call, 0, high))
lowers("bernoulli.p bernoulli.Tensor", cheap=False)(lambda call, like, p: _chance(call, p))
lowers("bernoulli", cheap=False)(_chance)


@lowers("native_dropout", cheap=False)
def dropout(call: Call, x: Term, probability: Argument, training: bool | None) -> list[Term]:
    if training is False or is_number(probability, 0):
        return [x, x.constant(True, torch.bool)]
    _require_float(call)
    if not isinstance(probability, int | float):
        raise Unsupported("its probability is symbolic")
    kept = _chance(call, 1 - probability)
    return [dropout_backward(call, x, kept, 1 / (1 - probability) if probability < 1 else 0), kept]


@lowers("native_dropout_backward")
def dropout_backward(call: Call, x: Term, kept: Term, scale: Argument) -> Term:
    """A product rather than a choice: PyTorch keeps a NaN where it drops."""
    x, scale = call.operands(x, scale)
    return x * kept.to(torch.bool).where(scale, 0)
