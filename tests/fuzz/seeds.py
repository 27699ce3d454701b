"""Makes the inputs that each fuzzer starts from, out of the other tests' fixtures and tables.

seeds.py READER FOLDER
"""

import re
import struct
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/cinn_like"))
import onnx_ops_test as ops  # noqa: E402
import onnx_structure_models as structures  # noqa: E402

HERE = Path(__file__).parent
FIXTURES = ROOT / "tests/runtime/fixtures"
SIMULATOR = ROOT / "tests/runtime/sim"


def files(folder: Path, pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.glob(pattern))]


def graph() -> Iterator[bytes]:
    yield from files(ROOT / "examples", "**/*.pbtxt")
    yield from files(ROOT / "tests/hlir/readers/fixtures", "*")
    yield from files(HERE / "seeds", "steps.pbtxt")
    # Each node of these alone with what it reads, since a mutation of a long graph seldom passes.
    for source in (ROOT / "tests/hlir/readers/fixtures/version_1.pbtxt", HERE / "seeds/open.pbtxt"):
        text = source.read_text()
        head = re.findall(r"^(?:version|dim|input).*\n", text, re.MULTILINE)
        nodes = {m[1]: m[0] for m in re.finditer(r'node \{ name: "(\w+)"[^}]*\}\n', text)}
        for last in nodes:
            needed = {last}
            for name in reversed(nodes):
                if name in needed and (args := re.search(r'args: (\[.*?\]|".*?")', nodes[name])):
                    needed |= set(re.findall(r"\w+", args[1]))
            body = [node for name, node in nodes.items() if name in needed]
            yield "".join([*head, *body, f'output {{ name: "{last}" }}']).encode()


def typed(array, name: str) -> onnx.TensorProto:
    """With a field for each element, which mutates better than raw data."""
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor(name, code, array.shape, array.ravel().tolist())


def forms_of_call(call: str, opset: int) -> Iterator[onnx.ModelProto]:
    """On inputs of fixed sizes, then of open ones, then on constants that must be evaluated."""
    model, _ = ops.model_of_calls([call], opset)
    body = model.graph
    for constant in body.initializer:
        constant.CopyFrom(typed(numpy_helper.to_array(constant), constant.name))
    inputs = [each for each in body.input if each.name in body.node[0].input]
    del body.input[:]
    body.input.extend(inputs)
    yield model
    if not inputs:
        return
    for extent in body.input[0].type.tensor_type.shape.dim:
        extent.dim_param = f"n{extent.dim_value}"
    yield model
    body.initializer.extend(numpy_helper.from_array(ops.INPUTS[x.name], x.name) for x in inputs)
    del body.input[:]
    tail = ("a = Cast<to=7>(y0)", "b = ReduceMax<keepdims=0>(a)", "c = HannWindow(b)")
    body.node.extend(map(onnx.parser.parse_node, tail))
    yield model


def onnx_models() -> Iterator[bytes]:
    opsets = {call: opset for opset in (9, 10, 12, 17, 29) for call in ops.calls_of(opset)}
    opsets |= {call: opset for opset, calls in ops.BY_NUMPY.items() for call in calls}
    opsets |= dict.fromkeys(ops.split_calls(ops.SCANS_AND_SCATTERS + MORE_CALLS), 29)
    for call, opset in opsets.items():
        yield from (model.SerializeToString() for model in forms_of_call(call, opset))
    for text in [*structures.MODELS.values(), structures.RANDOM_OPS % 1.0]:
        yield structures.parse(text).SerializeToString()
    for text in files(HERE / "seeds", "*.onnxtxt"):
        yield onnx.parser.parse_model(text.decode()).SerializeToString()


# Attributes that the table of ops leaves to other tests.
MORE_CALLS = """
    Resize<mode="cubic", antialias=1, exclude_outside=1, axes=[3]>(image, "", "", {3})
    Resize<keep_aspect_ratio_policy="not_larger", axes=[2, 3]>(image, "", "", {3, 4})
    Resize<coordinate_transformation_mode="tf_crop_and_resize", axes=[0]>(row, {0.1, 0.9}, "", {3})
    Resize<coordinate_transformation_mode="align_corners", nearest_mode="ceil">(row, "", "", {7})
    AveragePool<kernel_shape=[2, 2], ceil_mode=1, count_include_pad=1, strides=[2, 2]>(image)
    Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(image, filters)
    ConvTranspose<output_shape=[9, 7], group=2>(image, pairs)
    3: BatchNormalization<training_mode=1, momentum=0.5>(image, row, row, row, variance)
    DequantizeLinear<block_size=1, axis=0>(shifts, variance)
    4: Attention<left_window_size=1, right_window_size=1, qk_matmul_output_mode=3>(keys, keys, keys)
    Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)
    TensorScatter<mode="circular">(image, update, lengths); Dropout(x, {0.0}, {1;})
"""


def npy() -> Iterator[bytes]:
    yield from files(FIXTURES, "*.npy")
    for name in ("stored.npz", "layouts.npz"):
        with zipfile.ZipFile(FIXTURES / name) as archive:
            yield from map(archive.read, archive.namelist())


def cinn() -> Iterator[bytes]:
    for file in files(FIXTURES, "*.cinn"):
        yield file
        offset, size = struct.unpack_from("<2Q", file, 48)
        yield file[offset : offset + size]
    yield from files(HERE / "seeds", "*.txtpb")


def ptx() -> Iterator[bytes]:
    yield from files(SIMULATOR / "fixtures", "*.cubin")
    modules = files(SIMULATOR / "fixtures", "*.ptx")
    yield from (module for module in modules if len(module) < 8000)
    # A kernel for each spelling of an instruction, with whatever registers it names.
    tests = b"\n".join(files(SIMULATOR, "*_test.cc")).replace(b'"', b";")
    pattern = rb"\b([a-z0-9]+\.[\w.:]+)\s+[%\[{\d][^;]*"
    lines = {m[1]: m[0] for text in (*modules, tests) for m in re.finditer(pattern, text)}
    for line in lines.values():
        families = sorted(set(re.findall(rb"(%[a-z]+)\d+", line)))
        types = {b"%p": b"pred", b"%rd": b"b64", b"%fd": b"b64", b"%d": b"b64"}
        registers = b"".join(b".reg .%s %s<9999>;" % (types.get(f, b"b32"), f) for f in families)
        yield b".entry k(.param .u64 out) { %s\n%s; }" % (registers, line)
    yield from files(HERE / "seeds", "*.ptx")


SEEDS = {
    "graph": graph,
    "onnx": onnx_models,
    "npy": npy,
    "npz": lambda: files(FIXTURES, "*.npz"),
    "safetensors": lambda: files(FIXTURES, "*.safetensors"),
    "cinn": cinn,
    "ptx": ptx,
}


def write_seeds(reader: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, seed in enumerate(SEEDS[reader]()):
        paths.append(folder / f"seed-{number}")
        paths[-1].write_bytes(seed)
    return paths


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
