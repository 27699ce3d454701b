"""Each supported ONNX op against onnx.reference, and the ways in which ONNX files are stored."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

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
    "empty": np.zeros((2, 0), np.float32),
}

LAST = 2**63 - 1

# Calls in ONNX's text syntax, with a semicolon or a new line between them. `{1, 2}` is an int64
# list, and `{1.5}` or `{3;}` a scalar. A call that starts with "2:" has two outputs.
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
    Conv<group=2, dilations=[2, 1]>(image, pairs, row); Conv<group=4, pads=[1, 1, 1, 1]>(image, taps)
    ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]>(image, filters, row)
    MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0]>(image); GlobalMaxPool(image)
    AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(image); GlobalAveragePool(image)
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
        RMSNormalization(x, row); RMSNormalization<axis=1, epsilon=0.5>(x, positive)
    """,
    range(29, 99): """
        Gemm(x, square, row); Gemm<transA=1>(row, square); Gemm<transA=1>(x, positive)
    """,
}


def split_calls(text: str) -> list[str]:
    return [call.strip() for call in re.split(r"(?<=\));|\n", text) if call.strip()]


def make_model(nodes, inputs, outputs, constants=(), opset=18) -> onnx.ModelProto:
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
        for name, t in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "g", declared, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def model_of_calls(calls: list[str], opset: int) -> tuple[onnx.ModelProto, dict[str, str]]:
    """One model with a node for each call, and the call behind each of its outputs."""
    constants, nodes, sources = [], [], {}

    def add_constant(match: re.Match[str]) -> str:
        text = match[1]
        if "." in text:
            value = np.float32(text)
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


def assert_same(actual: np.ndarray, expected: np.ndarray, what: str) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    tolerance = 4e-3 if expected.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=what)


def check_calls(cinn_like, opset: int, device: str) -> None:
    texts = [EVERY_OPSET, *(text for opsets, text in BY_OPSET.items() if opset in opsets)]
    model, sources = model_of_calls(split_calls("\n".join(texts)), opset)
    expected = ReferenceEvaluator(model).run(None, INPUTS)
    actual = cinn_like.run(model, INPUTS, device=device)
    for (name, call), value in zip(sources.items(), expected, strict=True):
        assert_same(actual[name], np.asarray(value), call)


@pytest.mark.parametrize("opset", [9, 10, 11, 12, 13, 17, 18, 20, 23])
def test_ops_follow_their_opset(cinn_like, opset: int) -> None:
    check_calls(cinn_like, opset, "reference")


def test_ops_of_a_recent_opset(cinn_like, device: str) -> None:
    check_calls(cinn_like, 29, device)


def test_every_supported_op_is_tested_and_documented() -> None:
    sources = "".join(path.read_text() for path in ROOT.glob("hlir/readers/onnx_*_ops.cc"))
    supported = set(re.findall(r'^ +\{"(\w+)", ', sources, re.MULTILINE))
    tested = set(re.findall(r"\b([A-Z]\w+)[<(]", EVERY_OPSET + "".join(BY_OPSET.values())))
    assert supported == tested
    assert supported <= set(re.findall(r"\w+", (ROOT / "docs/onnx.md").read_text()))


def test_what_the_onnx_reference_lacks(cinn_like) -> None:
    """It ignores the old meaning of Softmax's axis, and refuses negative pads."""
    x, positive = INPUTS["x"], INPUTS["positive"]
    weights = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    expected = {
        "Softmax(x)": weights,
        "LogSoftmax<axis=-2>(x)": np.log(weights),
        "Pad(positive, {-1, 1, 0, -2})": np.pad(positive[1:, :2], ((0, 0), (1, 0))),
        "Pad(row, {-5, 2}, {7.0})": np.float32([7]),
        'Pad<mode="edge">(positive, {0, -1, 0, 2})': positive[:, [1, 2, 3, 3, 3]],
    }
    model, sources = model_of_calls(list(expected), opset=12)
    actual = cinn_like.run(model, INPUTS)
    for name, call in sources.items():
        assert_same(actual[name], expected[call], call)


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


# Files

X = {"x": np.float32([1, 2, 3])}
SUM = np.float32([11, 22, 33])


def add_weights() -> onnx.ModelProto:
    weights = numpy_helper.from_array(np.float32([10, 20, 30]), "w")
    return make_model([helper.make_node("Add", ["x", "w"], ["y"])], X, ["y"], [weights])


def with_external_weights(path: Path, **entries: object) -> Path:
    model = add_weights()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_typed_data_fields(cinn_like) -> None:
    types = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
    expected = {name: np.array([-1, 0, 100]).astype(name) for name in types.split()}
    constants = [
        helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(value.dtype), [3], value)
        for name, value in expected.items()
    ]
    constants.append(helper.make_tensor("bfloat16", TensorProto.BFLOAT16, [3], [-1, 0, 100]))
    expected["bfloat16"] = expected["float32"]
    actual = cinn_like.run(make_model([], X, expected, constants), X)
    for name, value in expected.items():
        assert_same(actual[name], value, name)


def test_an_initializer_that_is_listed_as_an_input(cinn_like) -> None:
    model = add_weights()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    assert_same(cinn_like.run(model, X)["y"], SUM, "y")


def test_external_data_as_onnx_saves_it(cinn_like, tmp_path: Path) -> None:
    path = tmp_path / "my models/SUM.ONNX"
    path.parent.mkdir()
    onnx.save(add_weights(), path, "protobuf", save_as_external_data=True, size_threshold=0)
    assert_same(cinn_like.run(path, X)["y"], SUM, "y")


def test_external_data_at_an_offset_in_a_download_cache(cinn_like, tmp_path: Path) -> None:
    blob = with_external_weights(tmp_path / "blobs/1", location="w.bin", offset=4)
    (tmp_path / "blobs/2").write_bytes(np.float32([0, 10, 20, 30, 0]).tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to(blob)
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/2")
    assert_same(cinn_like.run(tmp_path / "snapshot/m.onnx", X)["y"], SUM, "y")


def test_external_data_may_not_leave_the_folder(cinn_like, tmp_path: Path) -> None:
    (tmp_path / "other.bin").write_bytes(bytes(12))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/link.bin").symlink_to("../other.bin")
    for location in ("../other.bin", tmp_path / "other.bin", "link.bin"):
        model = with_external_weights(tmp_path / "models/m.onnx", location=location)
        assert "is outside the model's folder" in cinn_like.error(model)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "lost.bin"}, "'lost.bin': cannot read: No such file"),
        ({"location": "w.bin", "offset": 8}, "has 16 bytes, too few for 12 at offset 8"),
        ({"location": "w.bin", "length": 2**60}, "needs 12 bytes of data"),
        ({"location": "w.bin", "offset": "four"}, "has the offset 'four'"),
        ({"location": "."}, "is a folder"),
        ({}, "is not a file name"),
    ],
)
def test_bad_external_data(cinn_like, tmp_path: Path, entries: dict, message: str) -> None:
    (tmp_path / "w.bin").write_bytes(bytes(16))
    error = cinn_like.error(with_external_weights(tmp_path / "m.onnx", **entries))
    assert "m.onnx: node 'y' (Add): initializer 'w'" in error
    assert message in error


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        pytest.param("m.onnx", LFS_POINTER, "is a Git LFS pointer", id="pointer"),
        pytest.param("m.onnx", b"", "is empty", id="empty"),
        pytest.param("m.onnx", b"<!DOCTYPE html>", "is not an ONNX model", id="web page"),
        pytest.param("m.onnx", add_weights().SerializeToString()[:50], "cut short", id="part"),
        pytest.param("m.pb", add_weights().SerializeToString(), "is an ONNX model", id="pb"),
        pytest.param("m.pt", b"PK", ".onnx", id="extension"),
    ],
)
def test_files_that_are_no_model(cinn_like, tmp_path, name, contents, message) -> None:
    (tmp_path / name).write_bytes(contents)
    error = cinn_like.error(tmp_path / name)
    assert name in error
    assert message in error


def test_a_folder_of_tensors_is_matched_by_name_or_position(cinn_like, tmp_path: Path) -> None:
    a, b = np.float32([5, 7]), np.float32([1, 2])
    model = make_model([helper.make_node("Sub", ["a", "b"], ["y"])], {"a": a, "b": b}, ["y"])
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = "n"
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    for tensors in ([(a, None), (b, None)], [(b, "b"), (a, "a")]):
        for i, (tensor, name) in enumerate(tensors):
            onnx.save_tensor(numpy_helper.from_array(tensor, name), folder / f"input_{i}.pb")
        assert_same(cinn_like.run(model, folder)["y"], a - b, "y")
