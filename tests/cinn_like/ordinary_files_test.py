"""Files as people's editors and tools save them give the same result, or a clear message."""

import zipfile
from unittest import mock

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

GRAPH = """# Scales each row. © Zoë
version: 1
dim { name: "längd" }
input { name: "größe" type: "float32[längd, 4]" }  # The data.
node { name: "gain" op: "constant" type: "float32[4]" value: "1, -2, 3, 0.5" }

node { name: "层" op: "mul" args: ["größe", "gain"] }
output { name: "y" from: "层" }
"""
ASCII_NAMES = GRAPH.replace("längd", "n").replace("größe", "x").replace("层", "z")
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
GAIN = np.float32([1, -2, 3, 0.5])
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 9\n"


@pytest.fixture
def folder(cinn_like):
    """Its name has what a shell, a list of inputs or a format string would trip on."""
    path = cinn_like.folder / "my models, v=2 (100%s) é"
    path.mkdir()
    return path


def check(cinn_like, model, inputs, *flags):
    outputs = cinn_like.folder / "my results.NPZ"
    done = cinn_like("run", model, f"--inputs={inputs}", f"--outputs={outputs}", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    np.testing.assert_equal(dict(np.load(outputs)), {"y": X * GAIN})


def check_values(cinn_like, model, inputs):
    check(cinn_like, model, inputs, "--device=reference")


TEXTS = {
    "plain": GRAPH.encode(),
    "CRLF": GRAPH.replace("\n", "\r\n").encode(),
    "CR": GRAPH.replace("\n", "\r").encode(),
    "byte-order mark": GRAPH.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs and no last line feed": GRAPH.replace("{ ", "{\t").rstrip().encode(),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_graphs(cinn_like, folder, form):
    (folder / "g.pbtxt").write_bytes(TEXTS[form])
    np.savez(folder / "in.npz", größe=X)
    check_values(cinn_like, folder / "g.pbtxt", folder / "in.npz")


def test_latin_1_in_a_comment_or_a_nodes_name_does_no_harm(cinn_like, folder):
    (folder / "g.pbtxt").write_text(ASCII_NAMES.replace('"z"', '"é"'), "latin-1")
    np.savez(folder / "in.npz", x=X)
    check_values(cinn_like, folder / "g.pbtxt", folder / "in.npz")


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        *(
            (name, "is in UTF-16 or UTF-32")
            for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
        ("latin-1", r"line 3: dim 'l\xe4ngd': the name 'l\xe4ngd' is not UTF-8"),
    ],
)
def test_other_encodings_are_named(cinn_like, folder, encoding, cause):
    (folder / "g.pbtxt").write_text(GRAPH.replace("层", "z"), encoding)
    assert cause in cinn_like.error(folder / "g.pbtxt")


def save_zip64(path, **arrays):
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 1):
        np.savez(path, **arrays)


TENSOR_FILES = {
    "fortran.npy": lambda file: np.save(file, np.asfortranarray(X)),
    "big endian.npy": lambda file: np.save(file, X.astype(">f4")),
    "BOTH.NPY": lambda file: np.save(file, np.asfortranarray(X.astype(">f4"))),
    "compressed.npz": lambda file: np.savez_compressed(file, x=np.asfortranarray(X)),
    "ZIP64.NPZ": lambda file: save_zip64(file, x=X.astype(">f4")),
    "X.SafeTensors": lambda file: file.write(safetensors.numpy.save({"x": X}, {"a": '"[' * 99})),
}


@pytest.mark.parametrize("name", TENSOR_FILES)
def test_tensor_files(cinn_like, folder, name):
    (folder / "g.pbtxt").write_text(ASCII_NAMES)
    with (folder / name).open("wb") as file:
        TENSOR_FILES[name](file)
    prefix = "x=" if name.lower().endswith(".npy") else ""
    check_values(cinn_like, folder / "g.pbtxt", f"{prefix}{folder / name}")


def scale_model(rows=3):
    nodes = [helper.make_node("Mul", ["x", "gain"], ["z"]), helper.make_node("Identity", "z", "y")]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 4]) for name in "xy")
    gain = numpy_helper.from_array(GAIN, "gain")
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y], [gain]))


@pytest.mark.parametrize("rows", [None, -1, "?", "batch size"])
def test_onnx_unsorted_with_an_initializer_as_an_input_and_any_dimension(cinn_like, folder, rows):
    model = scale_model(rows)
    model.graph.node.reverse()
    model.graph.input.insert(0, helper.make_tensor_value_info("gain", TensorProto.FLOAT, [4]))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "in.npz", x=X)
    check_values(cinn_like, folder / "m.onnx", folder / "in.npz")


def test_extensions_in_upper_case(cinn_like, folder, kernel_device):
    np.savez(folder / "in.npz", x=X)
    (folder / "G.PBTXT").write_text(ASCII_NAMES)
    (folder / "M.ONNX").write_bytes(scale_model(None).SerializeToString())
    check_values(cinn_like, folder / "G.PBTXT", folder / "in.npz")
    target = "cpu" if kernel_device == "cpu" else "sm_90"
    done = cinn_like(
        "compile", folder / "M.ONNX", f"--target={target}", f"--output={folder}/M.CINN"
    )
    assert done.returncode == 0, done.stderr
    check(cinn_like, folder / "M.CINN", folder / "in.npz", f"--device={kernel_device}")


@pytest.mark.parametrize("extension", ["onnx", "pb", "pbtxt", "cinn"])
def test_a_git_lfs_pointer_for_a_model(cinn_like, folder, extension):
    (folder / f"m.{extension}").write_text(LFS_POINTER)
    assert "is a Git LFS pointer" in cinn_like.error(folder / f"m.{extension}")


@pytest.mark.parametrize("source", ["in.npz", "in.safetensors", "x=in.npy"])
def test_a_git_lfs_pointer_for_inputs(cinn_like, source):
    (cinn_like.folder / source.removeprefix("x=")).write_text(LFS_POINTER)
    assert "is a Git LFS pointer" in cinn_like.error(scale_model(), f"--inputs={source}")


def test_a_git_lfs_pointer_for_external_data(cinn_like, folder):
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "m.bin"}
    onnx.save(scale_model(), folder / "m.onnx", **options)
    (folder / "m.bin").write_text(LFS_POINTER)
    assert "'m.bin': is a Git LFS pointer" in cinn_like.error(folder / "m.onnx")
