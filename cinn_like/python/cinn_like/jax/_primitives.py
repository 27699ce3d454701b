"""Lowers JAX's arithmetic, reductions and products, and the primitives that move whole tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._graph import Graph
from ._tensor import Tensor, Unsupported, lowers, others, positions, type_name

_SAME_NAMES = """abs acos acosh add and asin asinh atan atanh ceil cos cosh erf exp expm1 floor log
    log1p max min mul neg not or rsqrt sign sin sinh sqrt sub tan tanh xor""".split()
_MAPS = {name: name for name in _SAME_NAMES} | {"add_any": "add", "logistic": "sigmoid"}
_TESTS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_REDUCTIONS = {"sum": "sum", "prod": "product", "max": "max", "min": "min"}


def _simple(names: str, function: Callable[..., Tensor]) -> None:
    """For a primitive whose parameters, such as `accuracy`, make no difference to us."""
    lowers(names)(lambda graph, result, *operands, **_: function(*operands))


def _map(op: str, graph: Graph, result: Any, *operands: Tensor, **_: Any) -> Tensor:
    first, *rest = (x.to(result.dtype) for x in operands)
    return first.map(op, *rest)


def _test(op: str, a: Tensor, b: Tensor) -> Tensor:
    return a.test(op, b)


def _reduce(
    combiner: str, graph: Graph, result: Any, x: Tensor, *, axes: Sequence[int], **_: Any
) -> Tensor:
    dtype = np.int64 if combiner.startswith("arg") else x.dtype
    return x.op("reduce", result.shape, dtype=dtype, combiner=combiner, axes=sorted(axes))


def _reduce_bools(combiner: str, graph: Graph, result: Any, x: Tensor, **given: Any) -> Tensor:
    if x.dtype != bool:
        raise Unsupported("it combines the bits of integers")
    return _reduce(combiner, graph, result, x, **given)


def _scan(
    combiner: str, graph: Graph, result: Any, x: Tensor, *, axis: int, reverse: bool
) -> Tensor:
    turned = [axis] if reverse else []
    scanned = _reversed(x, turned).op("scan", x.shape, combiner=combiner, axis=axis)
    return _reversed(scanned, turned)


for _name, _op in _MAPS.items():
    lowers(_name)(functools.partial(_map, _op))
for _name, _op in _TESTS.items():
    _simple(_name, functools.partial(_test, _op))
for _name, _op in _REDUCTIONS.items():
    lowers(f"reduce_{_name}")(functools.partial(_reduce, _op))
    lowers(f"cum{_name}")(functools.partial(_scan, _op))
lowers("reduce_or")(functools.partial(_reduce_bools, "max"))
lowers("reduce_and")(functools.partial(_reduce_bools, "min"))
for _name in ("argmax", "argmin"):
    lowers(_name)(functools.partial(_reduce, _name))

_simple("convert_element_type copy name stop_gradient", lambda x: x)
_simple("square", lambda x: x.map("mul", x))
_simple("exp2", lambda x: x.number(2).map("pow", x))
_simple("pow", lambda x, y: x.map("pow", y.to(x.dtype)))
_simple("clamp", lambda low, x, high: x.map("max", low).map("min", high))
_simple("is_finite", lambda x: x.map("abs").test("less", math.inf))
_simple("shift_left", lambda x, y: x.map("shift_left", y))
# By zero, XLA's integer quotient has all bits set, and its remainder is the dividend.
_simple("div", lambda x, y: _unless_by_zero(x.map("div", y), y, lambda: x.number(-1)))
_simple("rem", lambda x, y: _unless_by_zero(x.map("rem", y), y, lambda: x))


def _unless_by_zero(result: Tensor, divisor: Tensor, instead: Callable[[], Tensor]) -> Tensor:
    return result if result.is_float else divisor.test("equal", 0).where(instead(), result)


@lowers("erfc")
def erfc(graph: Graph, result: Any, x: Tensor) -> Tensor:
    """JAX's exact GELU is written with it. 1 - erf would lose the tail, so this is a fit of Press
    et al. (Numerical Recipes), whose relative error is below 1.2e-7."""
    if x.dtype == np.float64:
        raise Unsupported("we have it only to float32's precision")
    x = x.to(np.float32)
    t = x.number(1).map("div", x.map("abs").map("mul", 0.5).map("add", 1))
    exponent = t.number(0.17087277)
    for term in (
        -0.82215223,
        1.48851587,
        -1.13520398,
        0.27886807,
        -0.18628806,
        0.09678418,
        0.37409196,
        1.00002368,
        -1.26551223,
    ):
        exponent = exponent.map("fma", t, term)
    tail = t.map("mul", x.map("neg").map("fma", x, exponent).map("exp"))
    return x.test("less", 0).where(x.number(2).map("sub", tail), tail)


@lowers("round")
def round_(graph: Graph, result: Any, x: Tensor, *, rounding_method: Any) -> Tensor:
    even = x.map("round")
    if rounding_method.name == "TO_NEAREST_EVEN":
        return even
    is_tie = x.map("sub", even).map("abs").test("equal", 0.5)
    return is_tie.where(x.map("add", x.map("sign").map("mul", 0.5)), even)


@lowers("integer_pow")
def integer_pow(graph: Graph, result: Any, x: Tensor, *, y: int) -> Tensor:
    power = x.number(1) if y == 0 else x
    for bit in f"{abs(y):b}"[1:]:
        power = power.map("mul", power)
        power = power.map("mul", x) if bit == "1" else power
    return x.number(1).map("div", power) if y < 0 else power


@lowers("select_n")
def select_n(graph: Graph, result: Any, which: Tensor, chosen: Tensor, *cases: Tensor) -> Tensor:
    for number, case in enumerate(cases, 1):
        chosen = (which if which.dtype == bool else which.test("greater_equal", number)).where(
            case, chosen
        )
    return chosen


@lowers("bitcast_convert_type")
def bit_cast(graph: Graph, result: Any, x: Tensor, **_: Any) -> Tensor:
    if x.dtype.itemsize != result.dtype.itemsize:
        raise Unsupported("its types differ in size")
    return x.op("bit_cast", x.shape, dtype=result.dtype, to=type_name(result.dtype))


@lowers("iota")
def iota(graph: Graph, result: Any, *, dimension: int, **_: Any) -> Tensor:
    return positions(graph, result.shape[dimension], dimension, result.ndim)


@lowers("broadcast_in_dim")
def broadcast_in_dim(
    graph: Graph, result: Any, x: Tensor, *, broadcast_dimensions: Sequence[int], **_: Any
) -> Tensor:
    order = np.argsort(broadcast_dimensions).tolist()
    return x.transpose(order).spread(sorted(broadcast_dimensions), result.ndim)


@lowers("reshape")
def reshape(
    graph: Graph, result: Any, x: Tensor, *, dimensions: Sequence[int] | None, **_: Any
) -> Tensor:
    return x.transpose(dimensions or ()).reshape(result.shape)


@lowers("squeeze")
def squeeze(graph: Graph, result: Any, x: Tensor, **_: Any) -> Tensor:
    return x.reshape(result.shape)


@lowers("transpose")
def transpose(graph: Graph, result: Any, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return x.transpose(permutation)


def _reversed(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.slice(axis, max(x.shape[axis] - 1, 0), x.shape[axis], -1)
    return x


@lowers("rev")
def rev(graph: Graph, result: Any, x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    return _reversed(x, dimensions)


@lowers("slice")
def slice_(
    graph: Graph,
    result: Any,
    x: Tensor,
    *,
    start_indices: Sequence[int],
    strides: Sequence[int] | None,
    **_: Any,
) -> Tensor:
    for axis, (start, count) in enumerate(zip(start_indices, result.shape, strict=True)):
        x = x.slice(axis, start, count, strides[axis] if strides else 1)
    return x


@lowers("split")
def split(graph: Graph, result: Any, x: Tensor, *, sizes: Sequence[int], axis: int) -> list[Tensor]:
    return [x.slice(axis, int(sum(sizes[:i])), int(size)) for i, size in enumerate(sizes)]


@lowers("unstack")
def unstack(graph: Graph, result: Any, x: Tensor, *, axis: int) -> list[Tensor]:
    return [x.slice(axis, i, 1).reshape(result.shape) for i in range(x.shape[axis])]


@lowers("concatenate")
def concatenate(graph: Graph, result: Any, first: Tensor, *rest: Tensor, dimension: int) -> Tensor:
    return first.op("concat", result.shape, *rest, axis=dimension)


@lowers("stack")
def stack(graph: Graph, result: Any, *parts: Tensor, axis: int) -> Tensor:
    places = others(result.ndim, [axis])
    return concatenate(
        graph, result, *(x.spread(places, result.ndim) for x in parts), dimension=axis
    )


@lowers("tile")
def tile(graph: Graph, result: Any, x: Tensor, *, reps: Sequence[int]) -> Tensor:
    pairs = [size for pair in zip(reps, x.shape, strict=True) for size in pair]
    return x.spread(range(1, len(pairs), 2), len(pairs)).broadcast(pairs).reshape(result.shape)


def _padded(x: Tensor, fill: Tensor, axis: int, before: int, after: int) -> Tensor:
    # The other end may remove more than x has, so padding comes first.
    for counts in ((max(before, 0), max(after, 0)), (min(before, 0), min(after, 0))):
        shape = [size + sum(counts) * (a == axis) for a, size in enumerate(x.shape)]
        x = (
            x.op("pad", shape, fill, axis=axis, before=counts[0], after=counts[1])
            if any(counts)
            else x
        )
    return x


@lowers("pad")
def pad(
    graph: Graph, result: Any, x: Tensor, fill: Tensor, *, padding_config: Sequence[Sequence[int]]
) -> Tensor:
    for axis, (before, after, between) in enumerate(padding_config):
        if between and x.shape[axis]:
            shape, rank = list(x.shape), len(x.shape) + 1
            shape[axis] *= between + 1
            x = _padded(
                x.spread(others(rank, [axis + 1]), rank), fill, axis + 1, 0, between
            ).reshape(shape)
            after -= between
        x = _padded(x, fill, axis, before, after)
    return x


@lowers("dot_general")
def dot_general(
    graph: Graph,
    result: Any,
    a: Tensor,
    b: Tensor,
    *,
    dimension_numbers: Any,
    precision: Any,
    **_: Any,
) -> Tensor:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    if precision is not None and not isinstance(precision, tuple):
        raise Unsupported(f"it asks for the algorithm {precision}")
    if result.dtype == bool:
        raise Unsupported("it multiplies bools")
    is_wide = (
        a.is_float and a.dtype == b.dtype and (a.dtype.itemsize, result.dtype) == (2, np.float32)
    )
    if not is_wide:
        dtype = max(
            a.dtype,
            b.dtype,
            result.dtype,
            key=lambda t: ("float" in t.name, t.itemsize, t == result.dtype),
        )
        a, b = a.to(dtype), b.to(dtype)

    def matrices(x: Tensor, batch: Sequence[int], *groups: Sequence[int]) -> Tensor:
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([*batch, *groups[0], *groups[1]]).reshape(
            [*(x.shape[axis] for axis in batch), *sizes]
        )

    a = matrices(a, a_batch, others(len(a.shape), a_batch, a_summed), a_summed)
    b = matrices(b, b_batch, b_summed, others(len(b.shape), b_batch, b_summed))
    fields = {"dtype": result.dtype, "sum": "wide"} if is_wide else {}
    return a.op("dot", [*a.shape[:-1], b.shape[-1]], b, **fields).reshape(result.shape)


@lowers("conv_general_dilated")
def convolution(graph: Graph, result: Any, x: Tensor, weights: Tensor, **given: Any) -> Tensor:
    if given["batch_group_count"] != 1 or set(given["lhs_dilation"]) != {1}:
        raise Unsupported("it dilates its input, or has groups in its batch")
    if not x.is_float:
        raise Unsupported("it convolves integers")
    of_x, of_weights, of_result = given["dimension_numbers"]
    x, weights = x.to(result.dtype).transpose(of_x), weights.to(result.dtype).transpose(of_weights)
    befores, afters = zip(*given["padding"], strict=True)
    for axis, (before, after) in enumerate(given["padding"], 2):
        x = _padded(x, x.number(0), axis, min(before, 0), min(after, 0))
    y = x.op(
        "conv",
        [result.shape[axis] for axis in of_result],
        weights,
        strides=given["window_strides"],
        dilations=given["rhs_dilation"],
        pads=[max(count, 0) for count in (*befores, *afters)],
        groups=given["feature_group_count"],
    )
    return y.transpose(np.argsort(of_result).tolist())
