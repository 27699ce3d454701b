"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from .interface import Unsupported
from .table import Argument, Call, is_number, lowers
from .term import Term


def _unary(names: str, op: str) -> None:
    lowers(names)(lambda call, x: call.term(x).map(op))


def _binary(names: str, op: str) -> None:
    lowers(names)(lambda call, a, b: _apply(op, call.operands(a, b)))


def _apply(op: str, operands: list[Term]) -> Term:
    if operands[0].dtype == torch.bool:
        op = {"add": "or", "mul": "and"}.get(op, op)
    return operands[0].map(op, *operands[1:])


def _formula(names: str, function: Callable[..., Term]) -> None:
    lowers(names)(lambda call, *xs: function(*call.wide(*xs)))


# Functions of one tensor

for _op in "neg sqrt rsqrt reciprocal exp expm1 log log1p erf sigmoid".split():
    _unary(_op, _op)
for _op in "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split():
    _unary(_op, _op)
_unary("bitwise_not", "not")
_formula("exp2", lambda x: x.constant(2).map("pow", x))
_formula("deg2rad", lambda x: x * (math.pi / 180))
_formula("rad2deg", lambda x: x * (180 / math.pi))
_formula("frac", lambda x: x - truncated(x))


@lowers("abs")
def absolute(call: Call, x: Term) -> Term:
    return x if x.dtype == torch.bool else abs(x)


@lowers("sign sgn")
def sign(call: Call, x: Term) -> Term:
    if x.dtype == torch.bool:
        return x
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _logarithm(names: str, base: int) -> None:
    # With twice the digits, a power of the base gives a whole number, which a floor would show.
    @lowers(names)
    def logarithm(call: Call, x: Term) -> Term:
        if call.dtype == torch.float64:
            raise Unsupported("in float64 ours would not be exact for powers of the base")
        wider = torch.float64 if call.dtype == torch.float32 else torch.float32
        return call.term(x).to(wider).map("log") * (1 / math.log(base))


_logarithm("log2", 2)
_logarithm("log10", 10)


def truncated(x: Term) -> Term:
    return (x < 0).where(x.map("ceil"), x.map("floor"))


def _step(names: str, function: Callable[[Term], Term]) -> None:
    lowers(names)(lambda call, x: function(x.rounded()) if x.dtype.is_floating_point else x)


_step("floor", lambda x: x.map("floor"))
_step("ceil", lambda x: x.map("ceil"))
_step("round", lambda x: x.map("round"))
_step("trunc", truncated)


@lowers("isnan")
def is_nan(call: Call, x: Term) -> Term:
    return x.map("is_nan") if x.dtype.is_floating_point else call.term(False)


def _infinity_test(names: str, test: Callable[[Term], Term]) -> None:
    lowers(names)(
        lambda call, x: test(x.rounded()) if x.dtype.is_floating_point else call.term(False)
    )


_infinity_test("isinf", Term.is_infinite)
_infinity_test("isposinf", lambda x: x.equals(math.inf))
_infinity_test("isneginf", lambda x: x.equals(-math.inf))


@lowers("nan_to_num")
def nan_to_num(call: Call, x: Term, nan: Argument, high: Argument, low: Argument) -> Term:
    if not x.dtype.is_floating_point:
        return x
    x, most = x.rounded(), torch.finfo(x.dtype).max
    y = x.equals(math.inf).where(call.term(most if high is None else high), x)
    y = x.equals(-math.inf).where(call.term(-most if low is None else low), y)
    return x.map("is_nan").where(call.term(0 if nan is None else nan), y)


lowers("_to_copy prims::convert_element_type")(lambda call, x: call.term(x))
lowers("copy")(lambda call, destination, source: call.term(source))


# Arithmetic

_binary("mul.Tensor mul.Scalar", "mul")
_binary("div.Tensor div.Scalar true_divide.Tensor", "div")
_binary("maximum", "max")
_binary("minimum", "min")
for _op in ("and", "or", "xor"):
    _binary(f"bitwise_{_op}.Tensor bitwise_{_op}.Scalar bitwise_{_op}.Scalar_Tensor", _op)
for _op, _name in (("shift_left", "bitwise_left_shift"), ("shift_right", "bitwise_right_shift")):
    _binary(f"{_name}.Tensor {_name}.Tensor_Scalar {_name}.Scalar_Tensor", _op)
_binary("__lshift__.Tensor __lshift__.Scalar", "shift_left")
_binary("__rshift__.Tensor __rshift__.Scalar", "shift_right")
_formula("addcmul", lambda x, a, b, value: x + value * a * b)
_formula("addcdiv", lambda x, a, b, value: x + value * (a / b))


def _scaled_sum(op: str, call: Call, a: Argument, b: Argument, alpha: Argument) -> Term:
    if is_number(alpha, 1):
        return _apply(op, call.operands(a, b))
    a, b, alpha = call.wide(a, b, alpha)
    return _apply(op, [a, _apply("mul", [b, alpha])])


@lowers("add.Tensor add.Scalar")
def add(call: Call, a: Argument, b: Argument, alpha: Argument = 1) -> Term:
    return _scaled_sum("add", call, a, b, alpha)


@lowers("sub.Tensor sub.Scalar")
def subtract(call: Call, a: Argument, b: Argument, alpha: Argument = 1) -> Term:
    return _scaled_sum("sub", call, a, b, alpha)


@lowers("rsub.Tensor rsub.Scalar")
def subtract_from(call: Call, a: Argument, b: Argument, alpha: Argument) -> Term:
    return _scaled_sum("sub", call, b, a, alpha)


def _remainder(names: str, op: str) -> None:
    # Unlike a factor, a scalar modulus is rounded to the tensor's type.
    lowers(names)(lambda call, a, b: call.term(a).rounded().map(op, call.term(b).rounded()))


_remainder("fmod.Tensor fmod.Scalar", "rem")
_remainder("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", "mod")


@lowers("floor_divide floor_divide.Scalar")
def floor_divide(call: Call, dividend: Argument, divisor: Argument) -> Term:
    a, b = (x.rounded().wide() for x in call.operands(dividend, divisor))
    left = a.map("rem", b)
    overshoots = (left.map("not_equal", 0) & ((left < 0) ^ (b < 0))).to(a.dtype)
    if not a.dtype.is_floating_point:
        return a / b - overshoots
    # The floor of a rounded quotient may be one too high, so the remainder comes off first.
    return b.equals(0).where(a / b, ((a - left) / b).map("round") - overshoots)


@lowers("div.Tensor_mode div.Scalar_mode")
def divide(call: Call, a: Argument, b: Argument, rounding: str | None) -> Term:
    if rounding == "floor":
        return floor_divide(call, a, b)
    quotient = _apply("div", call.operands(a, b))
    if rounding is None or not call.dtype.is_floating_point:
        return quotient
    return truncated(quotient.to(call.dtype).rounded())


_POWERS: dict[float, Callable[[Term], Term]] = {
    3: lambda x: x * x * x,
    0.5: lambda x: x.map("sqrt"),
    -0.5: lambda x: x.map("rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(call: Call, base: Argument, exponent: Argument) -> Term:
    if call.dtype == torch.bool:
        return call.term(base) | ~call.term(exponent)
    if call.dtype.is_floating_point and isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](call.term(base))
    return _apply("pow", call.operands(base, exponent))


@lowers("lerp.Scalar lerp.Tensor")
def lerp(call: Call, start: Term, end: Term, share: Argument) -> Term:
    """From the nearer end, so that both ends are exact."""
    start, end, weight = call.wide(start, end, share)
    span = end - start
    return (abs(weight) < 0.5).where(start + weight * span, end - span * (1 - weight))


@lowers("prims::fma")
def fma(call: Call, *operands: Argument) -> Term:
    a, b, c = call.wide(*operands)
    return a * b + c


def _is_negative(x: Term) -> Term:
    """-0.0 too."""
    return (x < 0) | (1 / x < 0)


@lowers("atan2")
def atan2(call: Call, y: Term, x: Term) -> Term:
    y, x = call.wide(y, x)
    rise, run = abs(y), abs(x)
    # 0 / 0 and inf / inf have angles too.
    slope = rise.equals(run).where((rise > 0).to(x.dtype), rise / run)
    angle = slope.map("atan")
    angle = _is_negative(x).where(math.pi - angle, angle)
    return _is_negative(y).where(-angle, angle)


def _extreme_number(names: str, op: str) -> None:
    @lowers(names)
    def extreme(call: Call, a: Term, b: Term) -> Term:
        a, b = call.term(a), call.term(b)
        if not a.dtype.is_floating_point:
            return a.map(op, b)
        return a.map("is_nan").where(b, b.map("is_nan").where(a, a.map(op, b)))


_extreme_number("fmax", "max")
_extreme_number("fmin", "min")


@lowers("clamp clamp.Tensor hardtanh")
def clamp(call: Call, x: Argument, low: Argument, high: Argument) -> Term:
    y = call.term(x)
    if low is not None:
        y = y.map("max", call.term(low))
    return y if high is None else y.map("min", call.term(high))


lowers("clamp_min clamp_min.Tensor")(lambda call, x, low: clamp(call, x, low, None))
lowers("clamp_max clamp_max.Tensor")(lambda call, x, high: clamp(call, x, None, high))


# Comparisons and logic


def _comparison(name: str, op: str) -> None:
    lowers(f"{name}.Tensor {name}.Scalar")(lambda call, a, b: _apply(op, call.compared(a, b)))


_comparison("eq", "equal")
_comparison("ne", "not_equal")
_comparison("lt", "less")
_comparison("le", "less_equal")
_comparison("gt", "greater")
_comparison("ge", "greater_equal")


def truth(x: Term) -> Term:
    return x.to(torch.bool)


lowers("logical_not")(lambda call, x: ~truth(x))
lowers("logical_and")(lambda call, a, b: truth(a) & truth(b))
lowers("logical_or")(lambda call, a, b: truth(a) | truth(b))
lowers("logical_xor")(lambda call, a, b: truth(a) ^ truth(b))


@lowers("where.self")
def where(call: Call, condition: Term, a: Argument, b: Argument) -> Term:
    return truth(condition).where(call.term(a), call.term(b))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(call: Call, x: Term, mask: Term, value: Argument) -> Term:
    return where(call, mask, value, x)
