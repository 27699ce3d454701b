"""Small graphs of the kinds that other fusion compilers got wrong, with their right answers.

Each docstring names a kind of fault: guard against the kind, not the one case.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from numpy import inf, nan
from onnx import helper, numpy_helper

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    body: str  # nodes in ONNX's text syntax; `$name` is a constant
    inputs: Tensors
    expected: Tensors
    constants: Tensors | None = None
    opset: int = 18

    def model(self) -> onnx.ModelProto:
        def declare(tensors: Tensors) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
                for n, t in tensors.items()
            ]

        nodes = onnx.parser.parse_graph(f"g () => () {{ {self.body.replace('$', '')} }}").node
        weights = [numpy_helper.from_array(t, n) for n, t in (self.constants or {}).items()]
        graph = helper.make_graph(nodes, "g", declare(self.inputs), declare(self.expected), weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8
        )


CASES: dict[str, Callable[[], Case]] = {}


def case(function: Callable[[], Case]) -> Callable[[], Case]:
    CASES[function.__name__] = function
    return function


def f32(values: object) -> np.ndarray:
    return np.asarray(values, np.float32)


def i64(values: object) -> np.ndarray:
    return np.asarray(values, np.int64)


def iota(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@case
def nan_through_max() -> Case:
    """A target's max instruction drops NaN where the op keeps it."""
    x, y = f32([nan, -1, 3, 1]), f32([0, 0, nan, 2])
    return Case(
        "a = Max(x, y) b = Min(y, x)",
        {"x": x, "y": y},
        {"a": np.maximum(x, y), "b": np.minimum(x, y)},
    )


@case
def argmax_after_transpose() -> Case:
    """Storage order leaks into a returned position; ties must go to the first."""
    x = np.zeros((50, 100), np.float32)
    x[3, 70] = x[40, 70] = x[1, 90] = 9
    body = "t = Transpose(x) f = Reshape(t, $flat) y = ArgMax<keepdims=0>(f)"
    return Case(body, {"x": x}, {"y": i64(x.T.argmax())}, {"flat": i64([-1])})


@case
def mostly_masked_softmax() -> Case:
    """A thread that sees only -inf computes -inf minus -inf."""
    x = np.full((2, 4096), -inf, np.float32)
    x[0, -1], x[1] = 0, -1e9
    y = np.zeros_like(x)
    y[0, -1], y[1] = 1, 1 / 4096
    return Case("y = Softmax(x)", {"x": x}, {"y": y})


@case
def scaled_softmax() -> Case:
    """One value, two roundings: a product contracted into one reader but not another."""
    return Case(
        "s = Mul(x, $k) y = Softmax(s)",
        {"x": f32([[0.9, 0.1], [0.7, 0.1]])},
        {"y": f32([[1, 0], [1, 0]])},
        {"k": f32(1e14)},
    )


@case
def non_finite_constants() -> Case:
    """Constants printed as text, or compared by value instead of by bits."""
    return Case(
        "a = Add(x, $n) b = Mul(x, $i) c = Div(x, $zero) d = Div(x, $minus_zero)",
        {"x": f32([1])},
        {"a": f32([nan]), "b": f32([-inf]), "c": f32([inf]), "d": f32([-inf])},
        {"n": f32(nan), "i": f32(-inf), "zero": f32(0.0), "minus_zero": f32(-0.0)},
    )


@case
def variance_far_from_zero() -> Case:
    """Mean of squares minus squared mean cancels."""
    body = """m = ReduceMean(x, $last) c = Sub(x, m) q = Mul(c, c) v = ReduceMean(q, $last)
              e = Add(v, $eps) s = Sqrt(e) y = Div(c, s)"""
    return Case(
        body,
        {"x": 50000 + iota(1, 4)},
        {"y": (iota(1, 4) - 1.5) / f32(np.sqrt(1.25 + 1e-5))},
        {"last": i64([-1]), "eps": f32(1e-5)},
    )


@case
def narrowing_cast_is_kept() -> Case:
    """A cast down and up again is taken for nothing."""
    x = f32([1 + 2**-12, 70000, 1 + 3 * 2**-11])
    return Case("h = Cast<to=10>(x) y = Cast<to=1>(h)", {"x": x}, {"y": f32([1, inf, 1 + 2**-9])})


@case
def integer_signs() -> Case:
    """Truncating and flooring division confused."""
    return Case(
        "q = Div(a, b) floored = Mod(a, b) truncated = Mod<fmod=1>(a, b)",
        {"a": i64([7, -7, 7, -7]), "b": i64([2, 2, -2, -2])},
        {
            "q": i64([3, -3, -3, 3]),
            "floored": i64([1, 1, -1, -1]),
            "truncated": i64([1, -1, 1, -1]),
        },
    )


@case
def reversed_repeat() -> Case:
    """Index algebra that holds for floored modulo, printed with C's remainder."""
    body = """t = Transpose(x) c = Reshape(t, $column) e = Expand(c, $wide) f = Reshape(e, $flat)
              y = Slice(f, $flat, $end, $axis, $flat)"""
    x = iota(5, 3)
    return Case(
        body,
        {"x": x},
        {"y": np.repeat(x.T.ravel(), 2)[::-1].copy()},
        {
            "column": i64([15, 1]),
            "wide": i64([15, 2]),
            "flat": i64([-1]),
            "end": i64([-(2**62)]),
            "axis": i64([0]),
        },
    )


@case
def wide_values_narrow_index() -> Case:
    """64-bit data computed in the 32-bit index type."""
    return Case(
        "r = Range($zero, $four, $one) y = Mul(r, k)",
        {"k": i64(2_000_000_000)},
        {"y": np.arange(4) * 2_000_000_000},
        {"zero": i64(0), "four": i64(4), "one": i64(1)},
    )


@case
def empty_tensors() -> Case:
    """An extent of zero: nothing to launch for one output, zeros to write for the other."""
    body = "a = ReduceSum<keepdims=0>(x, $first) b = ReduceSum<keepdims=0>(x, $second)"
    x = iota(3, 0, 5)
    return Case(
        body, {"x": x}, {"a": x.sum(0), "b": x.sum(1)}, {"first": i64([0]), "second": i64([1])}
    )


@case
def row_and_column_of_square() -> Case:
    """Equal shapes taken as proof of equal axes."""
    body = """r = ReduceSum<keepdims=0>(x, $last) c = ReduceSum<keepdims=0>(x, $first)
              k = ReduceMax(x, $last) t = Transpose(k) y = Sub(x, t)"""
    x = iota(96, 96) % 13 + iota(96, 1)
    return Case(
        body,
        {"x": x},
        {"r": x.sum(-1), "c": x.sum(0), "y": x - x.max(-1)},
        {"last": i64([-1]), "first": i64([0])},
    )


@case
def one_unaligned_slice() -> Case:
    """Alignment proved for a tensor instead of for each access."""
    x = iota(4104)
    return Case(
        "a = Slice(x, $s0, $e0) b = Slice(x, $s1, $e1) y = Add(a, b)",
        {"x": x},
        {"y": x[4:4100] + x[1:4097]},
        {"s0": i64([4]), "e0": i64([4100]), "s1": i64([1]), "e1": i64([4097])},
    )


@case
def reshape_between_reductions() -> Case:
    """A reshape moves the reduced axis."""
    body = "m = ReduceMax(x, $last) c = Sub(x, m) r = Reshape(c, $shape) y = ReduceSum(r, $last)"
    x = iota(40, 6)
    return Case(
        body,
        {"x": x},
        {"y": (x - x.max(-1, keepdims=True)).reshape(60, 4).sum(-1, keepdims=True)},
        {"last": i64([-1]), "shape": i64([60, 4])},
    )


@case
def pad_after_reduction() -> Case:
    """A mask that lived on a load is lost when the load becomes a register."""
    return Case(
        "s = ReduceSum<keepdims=0>(x, $last) e = Sqrt(s) y = Pad(e, $pads, $fill)",
        {"x": np.ones((1, 40000), np.float32)},
        {"y": f32([-1, 200, -1, -1])},
        {"last": i64([-1]), "pads": i64([1, 2]), "fill": f32(-1)},
    )


@case
def negative_gather() -> Case:
    """Indices count from the end."""
    return Case(
        "a = Gather(x, i) b = Gather(x, $j)",
        {"x": f32([10, 20, 30, 40]), "i": i64([-1, -4, 1])},
        {"a": f32([40, 10, 20]), "b": f32([30])},
        {"j": i64([-2])},
    )


@case
def outputs_that_need_no_work() -> Case:
    """An output that is an input, a constant or another output still gets its own buffer."""
    x = f32([1, 2])
    return Case(
        "a = Identity(x) b = Add(x, $k) c = Add(x, $k) d = Identity($k)",
        {"x": x},
        {"a": x, "b": x + 3, "c": x + 3, "d": f32(3)},
        {"k": f32(3)},
    )


@case
def many_inputs() -> Case:
    """More pointers than a kernel's parameter space holds."""
    inputs = {f"x{k}": np.full(8, k, np.float32) for k in range(4200)}
    return Case(f"y = Sum({', '.join(inputs)})", inputs, {"y": np.full(8, 8817900, np.float32)})


@case
def long_batch_transpose() -> Case:
    """More tiles than grid y or z allows."""
    x = iota(70000, 3, 5)
    return Case("y = Transpose<perm=[0,2,1]>(x)", {"x": x}, {"y": x.transpose(0, 2, 1).copy()})


@case
def two_reductions_one_scratch() -> Case:
    """Shared memory reused without a barrier."""
    body = "s = ReduceSum(x, $last) q = ReduceSumSquare(x, $last) t = Add(s, q) y = Add(x, t)"
    x = np.repeat(iota(9, 1) % 7, 20000, 1)
    return Case(body, {"x": x}, {"y": 20001 * x + 20000 * x * x}, {"last": i64([-1])})


@case
def merges_that_form_a_cycle() -> Case:
    """Two merges, each legal alone."""
    body = """p = Exp(x) q = Abs(y) pm = MatMul(p, w) qm = MatMul(q, w)
              r = Add(p, qm) s = Add(q, pm)"""
    x, y, w = np.zeros((8, 8), np.float32), -iota(8, 8), np.eye(8, dtype=np.float32)
    return Case(body, {"x": x, "y": y, "w": w}, {"r": 1 - y, "s": 1 - y})


@case
def stacked_differences() -> Case:
    """A graph walked as a tree: compile time doubles with each round."""
    body = " ".join(
        f"a{k} = Slice(x{k}, $one, $end) b{k} = Slice(x{k}, $zero, $last) "
        f"x{k + 1} = Sub(a{k}, b{k})"
        for k in range(30)
    )
    x = f32([1, -1] * 32)
    return Case(
        body,
        {"x0": x},
        {"x30": np.diff(x, 30)},
        {"zero": i64([0]), "one": i64([1]), "last": i64([-1]), "end": i64([2**62])},
    )


@case
def softmax_before_opset_13() -> Case:
    """An op whose meaning changed between opsets."""
    x = np.zeros((2, 3, 4), np.float32)
    return Case("y = Softmax(x)", {"x": x}, {"y": x + f32(1 / 12)}, opset=11)


@case
def awkward_names() -> Case:
    """Users' names pasted into generated code."""
    names = ["a:0", "a_0", "a.0", "7", "float", "threadIdx", "naïve #1"]
    quoted = ", ".join(f'"{name}"' for name in names)
    return Case(
        f"y = Sum({quoted})", {n: f32([2**k]) for k, n in enumerate(names)}, {"y": f32([127])}
    )


def halves(value: float, *shape: int) -> np.ndarray:
    return np.full(shape, value, np.float16)


@case
def half_sums_past_their_range() -> Case:
    """Each sum is 81,920. One op scales it, or adds its bias, before it rounds."""
    body = """scaled = Gemm<alpha=0.5>(x, w) p = Softmax(scaled) biased = Gemm(row, w, bias)
              c = Conv(image, taps, bias) pooled = ReduceMax<keepdims=0>(c)"""
    inputs = {"x": halves(32, 16, 64), "row": halves(32, 1, 64), "w": halves(40, 64, 16)}
    inputs |= {"image": halves(32, 1, 64, 8), "taps": halves(40, 16, 64, 1)}
    expected = {"p": halves(1 / 16, 16, 16), "biased": halves(40960, 1, 16)}
    return Case(body, inputs | {"bias": halves(-40960, 16)}, expected | {"pooled": halves(40960)})


@case
def half_attention_that_returns_its_weights() -> Case:
    """No kernel streams it, so its scores are stored. Unscaled, they are 81,920."""
    inputs = {name: halves(x, 1, 1, 16, 64) for name, x in {"q": 32, "k": 40, "v": 3}.items()}
    body = 'y, "", "", p = Attention<qk_matmul_output_mode=3>(q, k, v)'
    return Case(body, inputs, {"y": inputs["v"], "p": halves(1 / 16, 1, 1, 16, 16)}, opset=23)


def assert_accurate(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    """A float may be off by 1e-5 of its own size plus its tensor's root mean square.

    That holds small outputs, such as probabilities, to their own scale. Integers, NaN and
    infinities must match exactly.
    """
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    finite = expected[np.isfinite(expected)].astype(np.float64)
    scale = np.sqrt(np.mean(finite**2)) if finite.size else 0
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * scale, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_hazard(cinn_like, name: str, device: str) -> None:
    hazard = CASES[name]()
    outputs = cinn_like.run(hazard.model(), hazard.inputs, device=device)
    assert outputs.keys() == hazard.expected.keys()
    for output, expected in hazard.expected.items():
        assert_accurate(output, outputs[output], expected)
