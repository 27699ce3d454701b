"""Each supported ONNX op against onnx.reference."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_same, make_model
from onnx_quantised_test import CASES as QUANTISED_CASES
from onnx_structure_models import MODELS, RANDOM_OPS

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)

INPUTS = {
    "x": RANDOM.normal(0, 2, (2, 3, 4)).astype(np.float32),
    "row": RANDOM.normal(0, 2, 4).astype(np.float32),
    "positive": RANDOM.uniform(0.5, 3, (3, 4)).astype(np.float32),
    "square": RANDOM.normal(0, 1, (4, 4)).astype(np.float32),
    "half": RANDOM.normal(0, 1, (3, 4)).astype(np.float16),
    "odd": np.float32([np.nan, -0.0, np.inf, -np.inf, 0.5, 1.5, 2.5, -2.5]),
    "ints": np.int64([[7, -7, 7, -7], [3, 0, 3, 0], [-1, 9, 9, -1]]),
    "divisors": np.int64([2, 2, -3, -3]),
    "indices": np.int32([[0, -1, 1], [2, 2, -3]]),
    "p": np.array([[True], [False], [True]]),
    "q": np.array([True, False, False, True]),
    "thin": RANDOM.normal(0, 1, (1, 3, 1)).astype(np.float32),
    "image": RANDOM.normal(0, 1, (2, 4, 6, 5)).astype(np.float32),
    "filters": RANDOM.normal(0, 1, (4, 4, 3, 2)).astype(np.float32),
    "pairs": RANDOM.normal(0, 1, (4, 2, 2, 2)).astype(np.float32),
    "taps": RANDOM.normal(0, 1, (8, 1, 3, 3)).astype(np.float32),
    "variance": RANDOM.uniform(0.5, 3, 4).astype(np.float32),
    "points": np.int64([[[1, -1], [0, 2]], [[-2, 0], [1, 1]]]),
    "bytes": np.uint8([[1, 2, 130, 255], [7, 0, 64, 3]]),
    "shifts": np.uint8([0, 1, 3, 7]),
    "labels": np.int64([3, 1, 0]),
    "lengths": np.int64([1, 2]),
    "keys": RANDOM.normal(0, 1, (2, 2, 4, 5)).astype(np.float32),
    "angles": RANDOM.normal(0, 1, (2, 6, 2)).astype(np.float32),
    "update": RANDOM.normal(0, 1, (2, 4, 2, 5)).astype(np.float32),
    "changes": RANDOM.normal(0, 1, (2, 3)).astype(np.float32),
    "slabs": RANDOM.normal(0, 1, (2, 2, 4)).astype(np.float32),
    "cubes": RANDOM.normal(0, 1, (2, 3, 4, 4)).astype(np.float32),
    "unit": RANDOM.uniform(-0.9, 0.9, 5).astype(np.float32),
    "empty": np.zeros((2, 0), np.float32),
}

LAST = 2**63 - 1

# Calls in ONNX's text syntax, with a semicolon or a new line between them. `{1, 2}` is an int64
# list, `{1.0, 2.5}` a float32 list, and `{1.5}` or `{3;}` a scalar.
# A call that starts with "2:" has two outputs.
EVERY_OPSET = """
    Abs(x); Neg(ints); Exp(x); Log(positive); Sqrt(positive); Reciprocal(x); Sin(x); Cos(x); Erf(x)
    Tanh(x); Sigmoid(x); Relu(x); Floor(odd); Ceil(odd); Sign(x); Sign(ints); IsNaN(odd); Not(p)
    Add(x, row); Sub(row, x); Mul(half, half); Div(x, positive); Pow(positive, row); Identity(p)
    Max(x, row, positive); Min(x, row); Sum(x, row, positive); Sum(x); Where(q, x, positive)
    And(p, q); Or(p, q); Xor(p, q); Equal(ints, divisors); Less(x, row); Greater(x, row)
    Cast<to=10>(x); Cast<to=6>(x); Cast<to=9>(ints); Cast<to=11>(q); Cast<to=2>(ints)
    ArgMax(x); ArgMin<axis=2, keepdims=0>(x); ArgMax<axis=1>(ints)
    ReduceSum(x); ReduceMean<keepdims=0>(x); ReduceMax(ints); ReduceMin(x); ReduceProd(positive)
    ReduceSumSquare(x); Softmax(positive); LogSoftmax(positive)
    MatMul(x, square); MatMul(x, row); MatMul(row, square); MatMul(row, row)
    Gemm(positive, square, row); Gemm<transB=1, alpha=0.5, beta=-2.0>(positive, square, row)
    Gemm<transA=1, beta=0.0>(positive, positive, square)
    Concat<axis=1>(x, x, x); Transpose(x); Transpose<perm=[1, 2, 0]>(x); Expand(thin, {2, 1, 5})
    Expand(x, {1}); Flatten(x); Flatten<axis=0>(x); Flatten<axis=3>(x); Squeeze(thin)
    Reshape(x, {0, -1}); Reshape(x, {-1, 2, 2}); Gather(positive, indices); Gather<axis=2>(x, {1;})
    2: Split<axis=2>(x)
    Shape(x); ConstantOfShape({2, 3}); ConstantOfShape<value=int32[1] {7}>({0, 2})
    Constant<value=float[2] {1.5, -2}>()
    Conv(image, filters); Conv<strides=[2, 1], pads=[1, 0, 2, 1]>(image, filters, row)
    Conv<group=2, dilations=[2, 1]>(image, pairs, row)
    Conv<group=4, pads=[1, 1, 1, 1]>(image, taps)
    ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]>(image, filters, row)
    MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0]>(image); GlobalMaxPool(image)
    AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(image); GlobalAveragePool(image)
    2: MaxPool<kernel_shape=[2, 2], strides=[2, 2], storage_order=1>(image)
    Tan(unit); Asin(unit); Acos(unit); Atan(x); Sinh(x); Cosh(x); Asinh(x); Atanh(unit)
    Acosh(variance); Elu<alpha=2.0>(x); Selu(x); HardSigmoid(x); LeakyRelu<alpha=0.2>(x)
    PRelu(x, row); Shrink<bias=0.25>(x); Softplus(x); Softsign(x); Mean(x, row, positive)
    Dropout(x)
    ReduceL1(x); ReduceL2(x); ReduceLogSum(positive); ReduceLogSumExp(x); Hardmax(positive)
    InstanceNormalization(image, row, variance); LpNormalization<axis=1>(x); Size(x)
    Tile(positive, {2, 3}); EyeLike<k=1>(positive); LpPool<kernel_shape=[2, 3], p=3>(image)
    SpaceToDepth<blocksize=2>(cubes); DepthToSpace<blocksize=2>(image); OneHot(labels, {5;}, {2, 7})
"""

BY_OPSET = {
    range(9, 10): """
        Slice<starts=[1, -3], ends=[1000, -1], axes=[0, 2]>(x); Slice<starts=[1], ends=[2]>(x)
    """,
    range(9, 11): """
        Clip<min=-1.0, max=0.5>(x); Clip<max=0.0>(x); Pad<pads=[1, 0, 0, 2], value=3.0>(positive)
        Pad<pads=[1, 2, 2, 0], mode="reflect">(positive)
    """,
    range(9, 13): """
        ReduceSum<axes=[0, 2]>(x); Squeeze<axes=[2]>(thin); Unsqueeze<axes=[0, 3]>(positive)
        2: Split<axis=1, split=[1, 2]>(x)
    """,
    range(9, 18): """
        ReduceMax<axes=[1]>(x); ReduceMin<axes=[0, 1], keepdims=0>(x); ReduceMean<axes=[2]>(x)
        ReduceProd<axes=[1]>(x); ReduceSumSquare<axes=[0]>(x)
    """,
    range(10, 99): f"""
        Mod(ints, divisors); Mod<fmod=1>(ints, divisors); Mod<fmod=1>(x, row)
        Slice(x, {{0, 1}}, {{1, {LAST}}}); Slice(x, {{-1}}, {{{-LAST - 1}}}, {{2}}, {{-1}})
        Slice(x, {{3}}, {{1}}, {{2}}); Slice(x, {{99, 0}}, {{0, 4}}, {{1, 2}}, {{-2, 3}})
        Slice(x, {{1}}, {{{LAST}}}, {{2}}, {{{LAST}}})
    """,
    range(11, 99): """
        IsInf(odd); IsInf<detect_positive=0>(odd); ThresholdedRelu(x)
        3: DynamicQuantizeLinear(x)
        BitShift<direction="LEFT">(bytes, shifts); BitShift<direction="RIGHT">(bytes, shifts)
        ReverseSequence<batch_axis=0, time_axis=1>(x, lengths); OneHot<axis=0>(ints, {8;}, {0, 1})
        DepthToSpace<blocksize=2, mode="CRD">(image)
        Round(odd); Clip(x, {-1.0}, {0.5}); Clip(x, "", {0.0}); Clip(x); Clip(x, {2.0}, {1.0})
        Pad(positive, {1, 0, 0, 2}); Pad(positive, {0, 1, 2, 0}, {1.5}); Gemm(positive, square)
        Pad<mode="edge">(positive, {2, 1, 0, 3}); Pad<mode="reflect">(positive, {2, 0, 1, 3})
        GatherElements(positive, indices); GatherElements<axis=-1>(positive, indices)
        Range({1;}, {8;}, {3;}); Range({5;}, {-4;}, {-2;}); Range({3;}, {3;}, {1;})
        Range({-2;}, {2;}, {1;}); Range({0.5}, {2.0}, {0.4}); Concat<axis=-1>(x, x)
        Flatten<axis=-1>(x)
    """,
    range(12, 99): """
        LessOrEqual(ints, {3;}); GreaterOrEqual(ints, {3;}); Pow(positive, divisors)
        Pow(ints, {2.0}); Pow(ints, {3;}); Pow(half, {2.0})
        ArgMax<axis=1, select_last_index=1>(ints); ArgMin<axis=-1, select_last_index=1>(ints)
        Constant<value_int=3>(); Constant<value_ints=[1, 2]>(); Constant<value_float=0.5>()
        Constant<value_floats=[0.5, 2.0]>()
    """,
    range(13, 99): """
        Celu<alpha=0.5>(x); Hardmax<axis=1>(x); MeanVarianceNormalization(image)
        Einsum<equation="bij,jk">(x, square); Einsum<equation="...i,i,ij->j...">(x, row, square)
        Einsum<equation="abii->ia">(cubes); Einsum<equation="i, j -> ji">(row, unit)
        NegativeLogLikelihoodLoss<ignore_index=1>(positive, labels, variance)
        2: SoftmaxCrossEntropyLoss<reduction="none">(positive, labels)
        Softmax(x); Softmax<axis=0>(x); LogSoftmax<axis=1>(x); Softmax(half); ReduceSum(x, {-1, 0})
        ReduceSum<noop_with_empty_axes=1>(x); ReduceSum(empty, {1}); Squeeze(thin, {-1})
        Unsqueeze(positive, {-1, 0})
        3: Split<axis=-1>(x, {1, 0, 3})
    """,
    range(15, 99): """
        BatchNormalization(image, row, row, row, variance)
        GatherND(x, points); GatherND<batch_dims=1>(x, points)
        Reshape<allowzero=1>(empty, {0, 5}); CastLike(x, half); Shape<start=-2>(x)
        Shape<start=1, end=9>(x); Shape<start=2, end=1>(x)
    """,
    range(18, 99): """
        HardSwish(x); Mish(x); Trilu(x); Trilu<upper=0>(x, {-1;}); CenterCropPad(positive, {6, 1})
        BitwiseAnd(ints, divisors); BitwiseOr(ints, divisors); BitwiseXor(bytes, shifts)
        BitwiseNot(ints); HannWindow({7;}); HammingWindow<periodic=0>({7;}); BlackmanWindow({7;})
        Resize(image, "", {1.0, 1.0, 2.0, 1.5}); Resize<mode="linear", axes=[2]>(x, "", "", {7})
        LayerNormalization(x, row); LayerNormalization<axis=1, epsilon=0.5>(x, positive, row)
        3: LayerNormalization(x, row, row)
        ReduceMax(x, {1}); ReduceMin<keepdims=0>(x, {0, 1}); ReduceMean(x, {-1}); ReduceProd(x, {1})
        ReduceSumSquare(half, {0}); ReduceMean<noop_with_empty_axes=1>(x); ReduceMax(empty, {1})
        Pad(x, {1, 2}, {4.0}, {-1})
        2: Split<axis=1, num_outputs=2>(x)
    """,
    range(20, 99): """
        Gelu(x); Gelu<approximate="tanh">(x); ReduceMax(p, {0})
        Pad<mode="wrap">(positive, {1, 5, 4, 0})
    """,
    range(23, 99): """
        GroupNormalization<num_groups=2>(image, row, variance); QuantizeLinear(x, {0.02})
        QuantizeLinear<axis=2, output_dtype=3>(x, variance)
        DequantizeLinear(bytes, variance, shifts)
        Attention(image, keys, keys, q); Attention<is_causal=1, softcap=2.0>(image, keys, keys)
        3: Attention<is_causal=1, scale=0.5>(image, keys, keys, "", keys, keys)
        RotaryEmbedding<rotary_embedding_dim=4, interleaved=1>(image, angles, angles)
        RMSNormalization(x, row); RMSNormalization<axis=1, epsilon=0.5>(x, positive)
    """,
    range(29, 99): """
        Swish<alpha=2.0>(x); SwiGLU(x, x); GeGLU(x, x); Expm1(x); Log1p(positive); BitCast<to=6>(x)
        TensorScatter(image, update, lengths); Attention(image, keys, keys, "", "", "", lengths)
        Gemm(x, square, row); Gemm<transA=1>(row, square); Gemm<transA=1>(x, positive)
    """,
}

SCANS_AND_SCATTERS = """
    2: TopK(x, {2}); 2: TopK<axis=0, largest=0>(ints, {1})
    CumSum(x, {1;}); CumSum<exclusive=1, reverse=1>(ints, {-1;}); CumProd<exclusive=1>(x, {0;})
    ScatterElements(positive, indices, changes); ScatterND(x, points, slabs)
    ScatterElements<axis=1, reduction="add">(positive, indices, changes)
    ScatterND<reduction="max">(x, points, slabs); ScatterND<reduction="mean">(x, points, slabs)
"""

# Calls that onnx.reference lacks or gets wrong, by opset. It ignores the old meaning of Softmax's
# axis, and refuses negative pads.
x, positive, image = INPUTS["x"], INPUTS["positive"], INPUTS["image"]
SPREAD = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
PADDED_SQUARES = np.pad(image**2, ((0, 0), (0, 1), (0, 0), (0, 0)))
SCATTERED = positive.copy()
np.put_along_axis(SCATTERED[:2], np.int64([[0, 3, 1], [2, 2, 1]]), INPUTS["changes"], axis=1)
BY_NUMPY = {
    9: {
        "Upsample(positive, {2.0, 1.5})": positive.repeat(2, 0)[:, [0, 0, 1, 2, 2, 3]],
        "Scatter<axis=1>(positive, indices, changes)": SCATTERED,
    },
    12: {
        "Softmax(x)": SPREAD,
        "LogSoftmax<axis=-2>(x)": np.log(SPREAD),
        "Pad(positive, {-1, 1, 0, -2})": np.pad(positive[1:, :2], ((0, 0), (1, 0))),
        "Pad(row, {-5, 2}, {7.0})": np.float32([7]),
        'Pad<mode="edge">(positive, {0, -1, 0, 2})': positive[:, [1, 2, 3, 3, 3]],
        "GlobalLpPool<p=1>(image)": np.abs(image).sum((2, 3), keepdims=True),
        "LRN<size=2, alpha=2.0, beta=1.0>(image)": image
        / (1 + PADDED_SQUARES[:, :-1] + PADDED_SQUARES[:, 1:]),
    },
}


def split_calls(text: str) -> list[str]:
    return [call.strip() for call in re.split(r"(?<=\));|\n", text) if call.strip()]


def model_of_calls(calls: list[str], opset: int) -> tuple[onnx.ModelProto, dict[str, str]]:
    """One model with a node for each call, and the call behind each of its outputs."""
    constants, nodes, sources = [], [], {}

    def add_constant(match: re.Match[str]) -> str:
        text = match[1]
        if "." in text:
            value = np.float32(text.split(",") if "," in text else text)
        else:
            value = np.int64(text[:-1] if text.endswith(";") else text.split(","))
        constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(constants)}"))
        return constants[-1].name

    for call in calls:
        count, op, arguments = re.fullmatch(r"(?:(\d): )?(.*)\((.*)\)", call).groups()
        outputs = [f"y{len(sources) + i}" for i in range(int(count or 1))]
        arguments = re.sub(r"\{(.*?)\}", add_constant, arguments)
        nodes.append(onnx.parser.parse_node(f"{', '.join(outputs)} = {op}({arguments})"))
        sources |= dict.fromkeys(outputs, call)
    return make_model(nodes, INPUTS, sources, constants, opset), sources


def calls_of(opset: int) -> list[str]:
    texts = [EVERY_OPSET, *(text for opsets, text in BY_OPSET.items() if opset in opsets)]
    return split_calls("\n".join(texts))


def check_calls(cinn_like, calls: list[str], opset: int, device: str = "reference") -> None:
    model, sources = model_of_calls(calls, opset)
    with np.errstate(invalid="ignore"):
        expected = ReferenceEvaluator(model).run(None, INPUTS)
    actual = cinn_like.run(model, INPUTS, device=device)
    for (name, call), value in zip(sources.items(), expected, strict=True):
        assert_same(actual[name], np.asarray(value), call)


@pytest.mark.parametrize("opset", [9, 10, 11, 12, 13, 17, 18, 20, 23])
def test_ops_follow_their_opset(cinn_like, opset: int) -> None:
    check_calls(cinn_like, calls_of(opset), opset)


def test_ops_of_a_recent_opset(cinn_like, device: str) -> None:
    check_calls(cinn_like, calls_of(29), 29, device)


def test_scans_and_scatters(cinn_like, device: str) -> None:
    check_calls(cinn_like, split_calls(SCANS_AND_SCATTERS), 29, device)


def test_a_sample_of_the_node_tests_of_onnx(cinn_like) -> None:
    script = ROOT / "scripts/onnx_conformance.py"
    command = [sys.executable, script, cinn_like.binary, "--device=reference", "--every=7"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 200


def test_every_supported_op_is_tested() -> None:
    sources = "".join(path.read_text() for path in ROOT.glob("hlir/readers/onnx/*_ops.cc"))
    supported = set(re.findall(r'^ +\{"([A-Z]\w+)", [\w:]+, [A-Z]', sources, re.MULTILINE))
    texts = [
        EVERY_OPSET,
        SCANS_AND_SCATTERS,
        *BY_OPSET.values(),
        *itertools.chain(*BY_NUMPY.values()),
    ]
    tested = {model.graph.node[0].op_type for model, _ in QUANTISED_CASES.values()}
    tested |= set(re.findall(r"\b([A-Z]\w+)[<(]", " ".join([*texts, *MODELS.values(), RANDOM_OPS])))
    assert supported <= tested


@pytest.mark.parametrize("opset", BY_NUMPY)
def test_what_the_onnx_reference_lacks(cinn_like, opset: int) -> None:
    model, sources = model_of_calls(list(BY_NUMPY[opset]), opset)
    actual = cinn_like.run(model, INPUTS)
    for name, call in sources.items():
        assert_same(actual[name], BY_NUMPY[opset][call], call)


def test_resizing_in_every_way(cinn_like) -> None:
    methods = [f'nearest_mode="{way}"' for way in ("round_prefer_floor", "round_prefer_ceil")]
    methods += ['nearest_mode="floor"', 'nearest_mode="ceil"', 'mode="linear"', 'mode="cubic"']
    methods += ['mode="linear", antialias=1', 'mode="cubic", exclude_outside=1']
    alignments = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    targets = ("{2.0, 3.0}", "{0.625, 1.75}", '"", {1, 10}', '"", {6, 4}')
    calls = [
        f'Resize<axes=[2, 3], {method}, coordinate_transformation_mode="{alignment}">'
        f'(image, "", {target})'
        for method, alignment, target in itertools.product(methods, alignments.split(), targets)
    ]
    check_calls(cinn_like, calls, 19)


def test_windows_of_every_kind(cinn_like) -> None:
    slides = [
        f"strides={strides}, dilations={dilations}, {padding}"
        for strides in ([1, 1], [2, 2])
        for dilations in ([1, 1], [2, 1])
        for padding in ("pads=[0, 1, 1, 0]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"')
    ]
    calls = []
    for slide in slides:
        calls += [
            f"Conv<{slide}, group=2>(image, pairs, row)",
            f"Conv<{slide}, group=4>(image, taps)",
        ]
        calls.append(f"ConvTranspose<{slide}>(image, filters, row)")
        if "pads" in slide and "strides=[2" in slide:  # The reference misreads pads otherwise.
            calls.append(f"2: MaxPool<{slide}, kernel_shape=[2, 2], ceil_mode=1>(image)")
    check_calls(cinn_like, calls, 22)


def test_grouped_transposed_convolution_is_the_adjoint_of_convolution(cinn_like) -> None:
    slide = "<group=2, dilations=[2, 1], pads=[2, 0, 0, 1]>(image, pairs)"
    model, _ = model_of_calls([f"Conv{slide}", f"ConvTranspose{slide}"], 22)
    forward, backward = cinn_like.run(model, INPUTS).values()
    assert not np.allclose(forward, backward)
    assert (forward * image).sum() == pytest.approx((image * backward).sum(), abs=1e-3)


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_bit_casts_are_exact(cinn_like, name: str, device: str) -> None:
    info = np.finfo(name)
    integer = np.dtype(f"uint{info.bits}")
    edges = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max, np.inf], name)
    edges = np.concatenate([edges, -edges])
    # Those after the infinities are signalling NaNs.
    following = (edges.view(integer) + integer.type(1)).view(name)
    random = np.frombuffer(np.random.default_rng(1).bytes(4096), name)
    reals = np.concatenate([edges, following, random, np.array([np.nan, -np.nan], name)])
    inputs = {"reals": reals, "bits": reals.view(integer)}
    nodes = [
        onnx.helper.make_node("BitCast", [given], [f"as_{other}"], to=code)
        for given, other in itertools.permutations(inputs)
        for code in [onnx.helper.np_dtype_to_tensor_dtype(inputs[other].dtype)]
    ]
    model = make_model(nodes, inputs, ["as_bits", "as_reals"], opset=26)
    actual = cinn_like.run(model, inputs, device=device)
    assert_same(actual["as_bits"], inputs["bits"], "as_bits")
    assert actual["as_reals"].tobytes() == reals.tobytes()


def test_slices_match_python(cinn_like) -> None:
    bounds, steps = (-4, -2, -1, 0, 1, 4, 9), (-3, -1, 1, 2)
    slices = list(itertools.product(bounds, (-9, *bounds), steps))
    calls = [
        f"Slice(row, {{{start}}}, {{{end}}}, {{0}}, {{{step}}})" for start, end, step in slices
    ]
    model, sources = model_of_calls(calls, opset=18)
    actual = cinn_like.run(model, INPUTS)
    for (name, call), bounds in zip(sources.items(), slices, strict=True):
        assert_same(actual[name], INPUTS["row"][slice(*bounds)], call)
