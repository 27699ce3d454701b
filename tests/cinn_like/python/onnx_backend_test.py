import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
import torch

import cinn_like
from cinn_like import onnx_backend

X = np.float32([[1, -2, 3], [-4, 5, -6]])
DEVICES = ["CPU", "CUDA:0"] if torch.cuda.is_available() else ["CPU"]


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')


SCALED = """g (float[n, 3] x, float[3] w) => (float[n, 3] y, float[n, 3] z)
    <float[3] w = {1, 2, 3}> { y = Mul(x, w) z = Relu(y) }"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_prepared_model_takes_a_list_a_dict_or_one_array(device):
    prepared = onnx_backend.prepare(parsed(SCALED), device, numerics="strict")
    for inputs in ([X], {"x": X}, X):
        outputs = prepared.run(inputs)
        np.testing.assert_equal(outputs[0], X * [1, 2, 3])
        np.testing.assert_equal(outputs["z"], np.maximum(X * [1, 2, 3], 0))


def test_an_input_with_a_default_can_be_given():
    prepared = onnx_backend.prepare(parsed(SCALED))
    for w in np.float32([[2, 2, 2], [0, 1, 0]]):
        np.testing.assert_equal(prepared.run({"x": X, "w": w}).y, X * w)
    np.testing.assert_equal(prepared.run({"x": X}).y, X * [1, 2, 3])


def test_a_compiled_model_takes_such_an_input_too(tmp_path):
    onnx.save(parsed(SCALED), tmp_path / "m.onnx")
    for source in (parsed(SCALED), tmp_path / "m.onnx"):
        model = cinn_like.compile(source, device="cpu")
        assert [spec.name for spec in model.inputs] == ["x"]
        np.testing.assert_equal(model(X, w=[0, 1, 2])[0], X * [0, 1, 2])
        np.testing.assert_equal(model(X)[0], X * [1, 2, 3])
    model.save(tmp_path / "m.cinn")
    with pytest.raises(ValueError, match="'w' is compiled in with its default value"):
        cinn_like.load(tmp_path / "m.cinn", device="cpu")(X, w=[0, 1, 2])
    model = cinn_like.compile(tmp_path / "m.onnx", device="cpu")
    (tmp_path / "m.onnx").unlink()
    with pytest.raises(ValueError, match="file, which has changed"):
        model(X, w=[0, 1, 2])


def test_a_pickle_leaves_out_what_was_compiled_for_such_an_input():
    model = cinn_like.compile(parsed(SCALED), device="cpu")
    size = len(pickle.dumps(model))
    model(X, w=[0, 1, 2])
    assert len(pickle.dumps(model)) == size
    np.testing.assert_equal(pickle.loads(pickle.dumps(model))(X, w=[0, 1, 2])[0], X * [0, 1, 2])


def test_a_stale_shape_is_a_warning():
    with pytest.warns(UserWarning, match=r"'y' is declared with the shape \[1, 3\]"):
        model = cinn_like.compile(parsed("g (float[2, 3] x) => (float[1, 3] y) { y = Neg(x) }"))
    np.testing.assert_equal(model(X), -X)


def test_an_input_that_decides_a_shape_may_change():
    model = parsed("g (float[n, 3] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    prepared, shape = onnx_backend.prepare(model), np.int64([0, 0])
    for x, shape[:] in [(X, [3, -1]), (-X, [3, -1]), (X[:1], [3, -1]), (X[:1], [1, 3])]:
        np.testing.assert_array_equal(prepared.run([x, shape]).y, x.reshape(shape), strict=True)


def test_one_node_runs():
    node = onnx.helper.make_node("Clip", ["x", "", "max"], ["y"])
    np.testing.assert_equal(onnx_backend.run_node(node, [X, np.float32(2)]).y, np.minimum(X, 2))


def test_it_says_what_it_supports():
    assert onnx_backend.supports_device("CPU")
    assert onnx_backend.supports_device("CUDA") == torch.cuda.is_available()
    assert not onnx_backend.supports_device("TPU")
    assert onnx_backend.is_compatible(parsed(SCALED))
    unknown = parsed("g (float[2] x) => (float y) { y = Det(x) }")
    assert not onnx_backend.is_compatible(unknown)
    with pytest.raises(cinn_like.InvalidArgumentError, match="Det"):
        onnx_backend.prepare(unknown)


def test_only_a_model_in_a_file_has_external_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parsed(SCALED)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    np.testing.assert_equal(cinn_like.compile("m.onnx")(X)[0], X * [1, 2, 3])
    with pytest.raises(ValueError, match="w.data.*not in a file"):
        cinn_like.compile(onnx.load("m.onnx", load_external_data=False))
