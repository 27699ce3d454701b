"""Layers of real models, from ONNX to their launches and values."""

import json

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_models import make_model

node = helper.make_node


def draw(seed, dtype, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.normal(0, 0.3, shape).astype(dtype) for name, shape in shapes.items()}


def constants(tensors):
    return [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()]


def checked_launches(cinn_like, model, inputs, *flags):
    """Runs generated kernels against the evaluator, which sees the model as it was written.

    The count is of a GPU's launches.
    """
    cinn_like.run(model, inputs, "--check", *flags, device="cpu")
    flags = ("--check", "--libraries=false", "--report=report.json", *flags)
    cinn_like.run(model, inputs, *flags, device="sim")
    return len(json.loads((cinn_like.folder / "report.json").read_text())["launches"])


@pytest.mark.parametrize(
    ("dtype", "mask", "attributes"),
    [
        (np.float16, None, {"is_causal": 1}),
        (np.float16, np.bool_, {"softcap": 20.0}),
        (np.float32, np.float32, {"is_causal": 1}),
    ],
)
def test_the_attention_op_is_one_launch(cinn_like, dtype, mask, attributes):
    inputs = draw(0, dtype, q=(2, 4, 40, 16), k=(2, 2, 40, 16), v=(2, 2, 40, 16))
    if mask:
        seen = np.random.default_rng(1).random((2, 1, 40, 40)) < 0.7
        seen[1, 0, 5] = False
        inputs["mask"] = seen if mask is np.bool_ else np.where(seen, 0, -np.inf).astype(mask)
    model = make_model([node("Attention", inputs, ["y"], **attributes)], inputs, ["y"], opset=23)
    assert checked_launches(cinn_like, model, inputs) == 1


def test_projections_and_their_attention_are_two_launches(cinn_like):
    inputs = draw(0, np.float16, x=(2, 40, 64))
    weights = draw(1, np.float16, wq=(64, 64), wk=(64, 32), wv=(64, 32), bq=64, bk=32, bv=32)
    nodes = []
    for name in "qkv":
        nodes.append(node("MatMul", ["x", f"w{name}"], [f"x{name}"]))
        nodes.append(node("Add", [f"x{name}", f"b{name}"], [name]))
    nodes.append(node("Attention", ["q", "k", "v"], ["y"], q_num_heads=4, kv_num_heads=2))
    model = make_model(nodes, inputs, ["y"], constants(weights), opset=23)
    assert checked_launches(cinn_like, model, inputs) == 2


@pytest.mark.parametrize("batch", [1, 3])
def test_batch_norms_and_transposes_add_no_launch_to_convolutions(cinn_like, batch):
    inputs = draw(0, np.float16, x=(batch, 3, 20, 20))
    weights = draw(1, np.float16, w0=(16, 3, 5, 5), w1=(16, 16, 3, 3), gain=16, shift=16, mean=16)
    weights["variance"] = np.linspace(0.5, 2, 16).astype(np.float16)
    statistics = ["gain", "shift", "mean", "variance"]
    nodes = [
        node("Conv", ["x", "w0"], ["c0"], pads=[2] * 4, strides=[2, 2]),
        node("BatchNormalization", ["c0", *statistics], ["n0"]),
        node("Relu", ["n0"], ["r0"]),
        node("Conv", ["r0", "w1"], ["c1"], pads=[1] * 4),
        node("BatchNormalization", ["c1", *statistics], ["n1"]),
        node("Add", ["n1", "r0"], ["y"]),
    ]
    model = make_model(nodes, inputs, ["y"], constants(weights))
    # The input's channels-last copy may be a launch of its own.
    assert checked_launches(cinn_like, model, inputs) <= 3
