"""Each limit of docs/limits.md is a refusal that names it, within a cap on memory and CPU time."""

import functools
import io
import json
import resource
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from plan_models import graph

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 20


def capped(cinn_like, *arguments):
    def set_caps():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    return subprocess.run(
        [cinn_like.binary, *arguments, "--cache_dir="],
        cwd=cinn_like.folder,
        preexec_fn=set_caps,
        capture_output=True,
        text=True,
        check=False,
    )


def refusal(cinn_like, *arguments):
    done = capped(cinn_like, "run", "--device=reference", *arguments)
    assert done.returncode == 1, done.stderr
    assert len(done.stderr) < 20_000
    return done.stderr


def model(nodes, shapes=(), functions=(), **constants):
    """Its inputs are `x` and those of `shapes`, and its output is the last node's."""
    shapes = {"x": [4], **dict(shapes)}
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    tensors = [
        value if isinstance(value, TensorProto) else numpy_helper.from_array(np.array(value), name)
        for name, value in constants.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
    return helper.make_model(
        helper.make_graph(nodes, "g", inputs, outputs, tensors),
        opset_imports=[helper.make_opsetid("", 18)],
        functions=functions,
    ).SerializeToString()


def chain(op, first, count, *others, **attributes):
    """Each node reads the one before it, as its first input and wherever `others` has None."""
    names = [first, *(f"{first}{i}" for i in range(count))]
    return [
        make_node(op, [x, *(other or x for other in others)], [y], **attributes)
        for x, y in zip(names, names[1:], strict=False)
    ]


def field(number, payload):
    """A Protobuf field of bytes. Messages merge when their encodings are joined."""
    length, size = b"", len(payload)
    while size >= 128:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


RELU = [make_node("Relu", ["x"], ["y"])]


def functions(levels, calls, innermost):
    """`f0` calls `f1` so many times, and so on."""
    bodies = [chain(f"f{level + 1}", "x", calls, domain="my") for level in range(levels)]
    defined = [
        helper.make_function("my", f"f{level}", ["x"], body[-1].output, body, [])
        for level, body in enumerate([*bodies, [innermost]])
    ]
    return model([make_node("f0", ["x"], ["y"], domain="my")], functions=defined)


def nested_subgraphs(depth):
    wrap = lambda inner, _: field(1, field(5, field(6, inner)))  # noqa: E731
    return model(RELU) + field(7, functools.reduce(wrap, range(depth), b""))


def as_shape(nodes, **rest):
    """The last node's result must be worked out while the model is read."""
    return model([*nodes, make_node("ConstantOfShape", nodes[-1].output, ["y"])], **rest)


def heavy_arithmetic(size):
    return [
        make_node("Expand", ["one", "square"], ["m"]),
        make_node("MatMul", ["m", "m"], ["product"]),
        make_node("ReduceMin", ["product", "last"], ["rows"], keepdims=0),
        make_node("ReduceMin", ["rows"], ["count"]),
    ], {"one": 1, "square": [size, size], "last": [-1]}


def long_shape_arithmetic():
    nodes, constants = heavy_arithmetic(1024)
    return as_shape(nodes, **constants)


def many_readings():
    """Each Squeeze needs the size that a MatMul has shown, after work that each reading repeats."""
    nodes, constants = heavy_arithmetic(300)
    nodes.append(make_node("ConstantOfShape", ["count"], ["unused"]))
    nodes.append(make_node("Cast", ["square"], ["pair"], to=TensorProto.FLOAT))
    for i in range(1000):
        nodes.append(make_node("MatMul", [f"in{i}", "pair"], [f"product{i}"]))
        nodes.append(make_node("Squeeze", [f"in{i}"], [f"squeezed{i}"]))
    shapes = {f"in{i}": [f"n{i}"] for i in range(1000)}
    return model(nodes, shapes, **constants)


def slices_of_slices():
    nodes = [make_node("Shape", ["x"], ["end"]), *chain("Slice", "z", 200, "one", "end")]
    return model(nodes, {"x": ["n"], "z": ["m"]}, one=[1])


def filters_of_many_taps():
    resize = {"mode": "cubic", "antialias": 1, "exclude_outside": 1}
    nodes = [make_node("Resize", ["x", "", "", "one"], [f"y{i}"], **resize) for i in range(100)]
    return model(nodes, {"x": [256]}, one=[1])


def overlapping_weights():
    weights = {}
    for i in range(5000):
        weights[f"w{i}"] = TensorProto(name=f"w{i}", data_type=TensorProto.UINT8, dims=[1 << 20])
        weights[f"w{i}"].data_location = TensorProto.EXTERNAL
        for key, value in {"location": "weights.bin", "offset": str(i)}.items():
            weights[f"w{i}"].external_data.add(key=key, value=value)
    return model([make_node("Max", list(weights), ["y"])], **weights)


ONNX_MODELS = {
    "nodes": (lambda: model(RELU) + field(7, field(1, b"") * 10**6), "limit of 1000000 ops"),
    "primitives": (filters_of_many_taps, "limit of 1000000 ops"),
    "rank": (lambda: model(RELU, {"x": [1] * 33}), "rank 33 is above the limit of 32"),
    "elements": (lambda: model(RELU, {"x": [2**20, 2**20, 2]}), "limit of 2^40 elements"),
    "dimensions": (
        lambda: model(RELU, {f"in{i}": [None] * 32 for i in range(129)}),
        "limit of 4096 symbolic dimensions",
    ),
    "name": (lambda: model(RELU, {"x": ["n" * 4097]}), "4097 bytes passes the limit of 4096"),
    "long shape": (
        lambda: model([make_node("Reshape", ["x", "s"], ["y"])], s=[2] * 100_000),
        "above the limit of 32",
    ),
    "deep calls": (lambda: functions(64, 1, RELU[0]), "more than 64 deep"),
    "many calls": (lambda: functions(40, 2, RELU[0]), "more than 262144 nodes"),
    "large calls": (
        lambda: functions(15, 2, make_node("Transpose", ["x"], ["y"], perm=[0] * 100_000)),
        "more than 256 MiB",
    ),
    "subgraphs": (lambda: nested_subgraphs(5000), "nested over 100 deep"),
    "einsum": (
        lambda: model([make_node("Einsum", ["x"] * 257, ["y"], equation=",".join("i" * 257))]),
        "limit of 256 operands",
    ),
    "large shape arithmetic": (
        lambda: as_shape([make_node("Expand", ["one", "n"], ["s"])], one=1, n=[2**20 + 1]),
        "not a list of at most 64 integers",
    ),
    "long shape arithmetic": (long_shape_arithmetic, "limit of 2^25 steps"),
    "powers of a dimension": (
        lambda: as_shape(
            [make_node("Shape", ["x"], ["n"]), *chain("Mul", "n", 60, None)], shapes={"x": ["n"]}
        ),
        "give it one with --dims",
    ),
    "nested extents": (slices_of_slices, "limit of 4096 operations or of 64 levels"),
    "readings": (many_readings, "limit of 10000000 ops"),
    "external data": (overlapping_weights, "limit of 4 times its size"),
}


@pytest.mark.parametrize("case", ONNX_MODELS)
def test_onnx_models(cinn_like, case):
    make, cause = ONNX_MODELS[case]
    (cinn_like.folder / "weights.bin").write_bytes(bytes(2 << 20))
    (cinn_like.folder / "m.onnx").write_bytes(make())
    assert cause in refusal(cinn_like, "m.onnx")


def with_dims(count, text):
    return text + "".join(f'dim {{ name: "n{i}" }}\n' for i in range(count))


def of_shape(extents):
    return with_dims(64, graph({"x": f"float32[{', '.join(extents)}]"}, [], ["x"]))


def squares():
    """Each step squares the extent of a vector."""
    nodes = []
    for i in range(40):
        nodes += [
            (f"column{i}", "reshape", [f"x{i}"], 'shape: "[-1, 1]"'),
            (f"outer{i}", "mul", [f"column{i}", f"x{i}"]),
            (f"x{i + 1}", "reshape", [f"outer{i}"], 'shape: "[-1]"'),
        ]
    return with_dims(3, graph({"x0": "float32[n0 + n1 + n2]"}, nodes, ["x40"]))


GRAPHS = {
    "rank": (lambda: of_shape(["n0"] * 100_000), "limit of 32"),
    "elements": (lambda: of_shape(["1099511627777"]), "limit of 2^40"),
    "dimensions": (lambda: with_dims(4097, "version: 1\n"), "limit of 4096 symbolic dimensions"),
    "parentheses": (lambda: of_shape(["(" * 100_000]), "the expression is too long"),
    "product of sums": (
        lambda: of_shape(f"n{i} + n{i + 32}" for i in range(32)),
        "limit of 512 terms",
    ),
    "squares": (squares, "limit of 512 terms"),
    "braces": (lambda: "version: 1\n" + "node { a { " * 100_000, "line 2"),
    "unknown operands": (
        lambda: graph(
            {f"in{i}": "bool" for i in range(20_000)},
            [("y", "concat", [f"ni{i}" for i in range(20_000)], "axis: 0")],
            ["y"],
        ),
        "no input or earlier node is named 'ni0'",
    ),
}


@pytest.mark.parametrize("case", GRAPHS)
def test_text_graphs(cinn_like, case):
    make, cause = GRAPHS[case]
    (cinn_like.folder / "m.pbtxt").write_text(make())
    assert cause in refusal(cinn_like, "m.pbtxt")


def test_the_ops_of_a_binary_graph(cinn_like):
    (cinn_like.folder / "m.pb").write_bytes(field(3, b"") * (10**6 + 1) + b"\x78\x01")
    assert "limit of 1000000 ops" in refusal(cinn_like, "m.pb")


def test_a_file_too_large_for_protobuf(cinn_like):
    with (cinn_like.folder / "m.onnx").open("wb") as file:
        file.truncate(2**31)
    assert "more than the 2 GiB" in refusal(cinn_like, "m.onnx")


def test_a_long_chain_of_folds_is_left_to_the_kernels(cinn_like):
    """Folded to its end, it would hold 1.5 GB of constants."""
    w = np.random.default_rng(0).permutation(1 << 19).astype(np.float64)
    nodes = chain("Add", "w", 384, "one")
    (cinn_like.folder / "m.onnx").write_bytes(model(nodes, w=w, one=1.0))
    done = capped(cinn_like, "run", "m.onnx", "--device=cpu", "--threads=1", "--outputs=y.npz")
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(cinn_like.folder / "y.npz")["w383"], w + 384)


def npy(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def npz_of_one_member_listed_often():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy((1 << 22,)) + bytes(16 << 20))
        archive.filelist *= 1000
    return file.getvalue()


def safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode()


def safetensors_of_the_same_bytes():
    entry = {"dtype": "U8", "shape": [1 << 20], "data_offsets": [0, 1 << 20]}
    return safetensors(json.dumps({f"x{i}": entry for i in range(5000)})) + bytes(1 << 20)


TENSOR_FILES = {
    "rank.npy": (lambda: npy((1,) * 33), "limit of 32"),
    "elements.npy": (lambda: npy((2**40, 2**40)), "limit of 2^40"),
    "no data.npy": (lambda: npy((2**32,)), "needs 17179869184 bytes of data, but has 0"),
    "header.npy": (lambda: npy((1,) * 400_000), "over 1 MiB"),
    "bomb.npz": (npz_of_one_member_listed_often, "over 1032 times the file's"),
    "deep.safetensors": (lambda: safetensors('{"x":' + "[" * 10**7), "limit of 16 levels"),
    "wide.safetensors": (lambda: safetensors('{"x":[' + "{}," * 10**7), "over 4194304 values"),
    "same.safetensors": (safetensors_of_the_same_bytes, "overlaps another"),
}


@pytest.mark.parametrize("name", TENSOR_FILES)
def test_tensor_files(cinn_like, name):
    make, cause = TENSOR_FILES[name]
    (cinn_like.folder / "m.onnx").write_bytes(model(RELU))
    (cinn_like.folder / name).write_bytes(make())
    source = f"x={name}" if name.endswith(".npy") else name
    assert cause in refusal(cinn_like, "m.onnx", f"--inputs={source}")


def test_a_tensor_within_the_limits_may_still_be_too_large(cinn_like):
    (cinn_like.folder / "m.onnx").write_bytes(model(RELU, {"x": [2**29]}))
    assert "memory" in refusal(cinn_like, "m.onnx")
