"""The ways in which ONNX models are stored: weights, functions and inputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_same, make_model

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


def test_an_initializer_that_is_listed_as_an_input_is_its_default(cinn_like, tmp_path) -> None:
    model = add_weights()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    given = X | {"w": np.float32([5, 5, 5])}
    assert_same(cinn_like.run(model, X)["y"], SUM, "y")
    assert_same(cinn_like.run(model, given)["y"], X["x"] + 5, "y")

    command = ("compile", cinn_like.save(model), "--target=cpu", "--output=m.cinn")
    assert cinn_like(*command).returncode == 0
    done = cinn_like("run", "m.cinn", "--inputs=inputs.npz")
    assert "input 'w' is compiled in with its default value" in done.stderr
    assert "names 'v', but the model lists no" in cinn_like(*command, "--as_inputs=v").stderr
    assert cinn_like(*command, "--as_inputs=w").returncode == 0
    assert_same(cinn_like.run(tmp_path / "m.cinn", given, device="cpu")["y"], X["x"] + 5, "y")


def test_a_default_that_decides_a_shape_can_be_given(cinn_like) -> None:
    inputs = X | {"shape": np.int64([3, 1])}
    default = numpy_helper.from_array(np.int64([1, 3]), "shape")
    model = make_model([helper.make_node("Reshape", list(inputs), ["y"])], inputs, ["y"], [default])
    assert cinn_like.run(model, X)["y"].shape == (1, 3)
    assert cinn_like.run(model, inputs)["y"].shape == (3, 1)


def test_a_stale_shape_of_an_output_is_a_warning(cinn_like) -> None:
    model = add_weights()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, "n"]))
    assert_same(cinn_like.run(model, X)["y"], SUM, "y")
    assert cinn_like("run", "model.onnx", "--device=reference").stderr == (
        "cinn_like: warning: model.onnx: output 'y' is declared with the shape [1, ?], "
        "but is computed as float32[3]\n"
    )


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


def cached_snapshot(cache: Path, model_blob: str, data_blob: str, repository="models--a--b"):
    """A repository in Hugging Face's cache, whose two blobs are or lead to files at these paths."""
    snapshot = cache / repository / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    for name, blob, file in (("m.onnx", "1a2b", model_blob), ("w.bin", "3c4d", data_blob)):
        own = cache / repository / "blobs" / blob
        for path in (own, cache / file):
            path.parent.mkdir(parents=True, exist_ok=True)
        if own != cache / file:
            own.symlink_to(f"../../{file}")
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    with_external_weights(cache / model_blob, location="w.bin")
    (cache / data_blob).write_bytes(np.float32([10, 20, 30]).tobytes())
    return snapshot / "m.onnx"


@pytest.mark.parametrize("model_blob", ["models--a--b/blobs/1a2b", "blobs/0f/0f12"])
@pytest.mark.parametrize("data_blob", ["models--a--b/blobs/3c4d", "blobs/c3/c345"])
def test_blobs_may_be_shared_between_repositories(cinn_like, tmp_path, model_blob, data_blob):
    model = cached_snapshot(tmp_path / "hub", model_blob, data_blob)
    assert_same(cinn_like.run(model, X)["y"], SUM, "y")


@pytest.mark.parametrize(
    "file",
    [
        "notes",
        "blobs/own/c345",
        "blobs/c3/c3.key",
        "blobs/c3/d456",
        "models--c--d/blobs/3c4d",
        "../elsewhere/blobs/c3/c345",
    ],
)
def test_a_blob_may_not_lead_out_of_its_cache(cinn_like, tmp_path: Path, file: str) -> None:
    model = cached_snapshot(tmp_path / "hub", "blobs/0f/0f12", file)
    assert "is outside the model's folder" in cinn_like.error(model)


def test_another_folder_is_no_repository_of_a_cache(cinn_like, tmp_path: Path) -> None:
    model = cached_snapshot(tmp_path, "unpacked/blobs/1a2b", "blobs/c3/c345", "unpacked")
    assert "is outside the model's folder" in cinn_like.error(model)


def test_external_data_may_not_leave_the_folder(cinn_like, tmp_path: Path) -> None:
    (tmp_path / "other.bin").write_bytes(bytes(12))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/link.bin").symlink_to("../other.bin")
    for location in ("../other.bin", tmp_path / "other.bin", "link.bin"):
        model = with_external_weights(tmp_path / "models/m.onnx", location=location)
        assert "is outside the model's folder" in cinn_like.error(model)


def test_a_link_to_a_folder_does_not_lead_out_either(cinn_like, tmp_path: Path) -> None:
    (tmp_path / "other.bin").write_bytes(bytes(12))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/up").symlink_to("..")
    for location in ("up/other.bin", "a/../../other.bin"):
        model = with_external_weights(tmp_path / "models/m.onnx", location=location)
        assert "is outside the model's folder" in cinn_like.error(model)


def test_tied_weights_may_name_the_same_bytes(cinn_like, tmp_path: Path) -> None:
    path = with_external_weights(tmp_path / "m.onnx", location="w.bin")
    (tmp_path / "w.bin").write_bytes(np.float32([10, 20, 30]).tobytes())
    model = onnx.load(path, load_external_data=False)
    for i in range(10):
        twin = model.graph.initializer.add()
        twin.CopyFrom(model.graph.initializer[0])
        twin.name = model.graph.node[0].input[1] = f"twin{i}"
        twin.dims.insert(0, 1)
    path.write_bytes(model.SerializeToString())
    assert_same(cinn_like.run(path, X)["y"], SUM[None], "y")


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


def test_an_input_that_decides_a_shape_is_compiled_in(cinn_like, tmp_path: Path) -> None:
    inputs = {"x": np.float32([1, 2, 3, 4]), "shape": np.int64([2, -1])}
    model = make_model([helper.make_node("Reshape", ["x", "shape"], ["y"])], inputs, ["y"])
    expected = inputs["x"].reshape(2, 2)
    assert_same(cinn_like.run(model, inputs)["y"], expected, "y")

    command = ("compile", cinn_like.save(model), "--target=sm_90", "--output=m.cinn")
    assert cinn_like(*command).returncode == 0
    assert_same(cinn_like.run(tmp_path / "m.cinn", inputs, device="sim")["y"], expected, "y")
    np.savez(tmp_path / "shape.npz", shape=inputs["shape"])
    done = cinn_like(*command, "--inputs=shape.npz")
    assert done.returncode == 0, done.stderr
    assert_same(
        cinn_like.run(tmp_path / "m.cinn", {"x": inputs["x"]}, device="sim")["y"], expected, "y"
    )
    np.savez(tmp_path / "other.npz", x=inputs["x"], shape=np.int64([4, 1]))
    done = cinn_like("run", "m.cinn", "--device=sim", "--inputs=other.npz")
    assert done.returncode == 1
    assert "'shape'" in done.stderr


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_held_once(cinn_like, tmp_path: Path, external: bool) -> None:
    def peak_bytes(size: int) -> int:
        weights = [numpy_helper.from_array(np.ones(size, np.float32), f"w{i}") for i in range(8)]
        nodes = [helper.make_node("Shape", [w.name], [f"size_of_{w.name}"]) for w in weights]
        model = make_model(nodes, {}, [node.output[0] for node in nodes], weights)
        path = tmp_path / f"{size}.onnx"
        onnx.save(model, path, save_as_external_data=external, location=f"{size}.bin")
        # A child starts with its parent's peak, so a small process has to stand in between.
        measure = (
            "import resource, subprocess, sys;"
            "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [cinn_like.binary, "run", path, "--device=reference"]
        return 1024 * int(subprocess.check_output([sys.executable, "-c", measure, *command]))

    assert peak_bytes(2**21) - peak_bytes(1) < 1.5 * 8 * 4 * 2**21


FUNCTIONS = """
    <ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[3] x) => (float[3] a, float[3] b, float[3] c, float[3] d, float[1] e) {
        a = my.Scale<by=3.0>(x)
        b = my.Scale(a)
        c, d = my.Both<factor=-1.0>(x, x)
        e = my.Scale:total(x)
    }
    <domain: "my", opset_import: ["" : 18]>
    Scale<by: float = 10.0>(x, bound) => (y) {
        a = Constant<value_float: float = @by>()
        b = Mul(x, a)
        y = Clip(b, "", bound)
    }
    <domain: "my", opset_import: ["" : 18, "my" : 1]>
    Both<factor>(p, q) => (y, q) { y = my.Scale<by: float = @factor>(p) }
    <domain: "my", overload: "total", opset_import: ["" : 11]>
    Scale(x) => (y) { y = ReduceSum<axes=[0]>(x) }
"""


def test_functions_have_their_own_names_attributes_and_opsets(cinn_like) -> None:
    x = X["x"]
    actual = cinn_like.run(onnx.parser.parse_model(FUNCTIONS), X)
    expected = {"a": 3 * x, "b": 30 * x, "c": -x, "d": x, "e": x.sum(keepdims=True)}
    for name, value in expected.items():
        assert_same(actual[name], value, name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Mul(x, a)", "Det(x)", "Det at 'a/b', 'b/b', 'c/y/b'"),
        ("Mul(x, a)", "my.Scale(x)", "function 'my.Scale' calls itself"),
        ("my.Scale(a)", "my.Scale(a, a, a)", "more inputs or outputs than function 'my.Scale'"),
        ("Mul(x, a)", "Mul(x, c)", "node 'a/b' (Mul): nothing defines 'a/c'"),
    ],
)
def test_mistakes_in_functions(cinn_like, old: str, new: str, message: str) -> None:
    assert message in cinn_like.error(onnx.parser.parse_model(FUNCTIONS.replace(old, new)))
