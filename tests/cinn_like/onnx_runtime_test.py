"""ONNX ops against ONNX Runtime and PyTorch, since onnx.reference may share our mistakes."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import assert_same, make_model, onnx_runtime
from onnx_ops_test import INPUTS, calls_of, model_of_calls

SCALES = [1 / 3, 0.2, 0.8, 0.3, 0.7, 2 / 3, 1.05, 1.2, 1.3, 7 / 3]
ALIGNMENTS = [
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]

# It needs a Split to say how many outputs it has, and a mask to have two axes.
NOT_IN_ONNX_RUNTIME = ["2: Split<axis=2>(x)", "Attention(image, keys, keys, q)"]


def check_against_onnx_runtime(cinn_like, model, inputs, device="reference", labels=None) -> None:
    actual = cinn_like.run(model, inputs, device=device)
    expected = onnx_runtime(model).run(None, inputs)
    for output, value in zip(model.graph.output, expected, strict=True):
        assert_same(actual[output.name], value, (labels or {}).get(output.name, output.name))


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18, 20, 23])
def test_every_call_of_the_table_of_ops(cinn_like, opset: int) -> None:
    calls = [call for call in calls_of(opset) if call not in NOT_IN_ONNX_RUNTIME]
    model, sources = model_of_calls(calls, opset)
    check_against_onnx_runtime(cinn_like, model, INPUTS, labels=sources)


def resizes(lengths, targets, methods, opset=19) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Resizes rows whose elements are their positions. A target is a scale, or else a size."""
    inputs = {f"x{n}": np.arange(2 * n, dtype=np.float32).reshape(1, 1, 2, n) for n in lengths}
    constants = [
        numpy_helper.from_array(
            np.float32([1, 1, 1, to]) if isinstance(to, float) else np.int64([1, 1, 2, to]), str(to)
        )
        for to in targets
    ]
    nodes = []
    for x, to, method in itertools.product(inputs, targets, methods):
        skipped = 0 if opset < 11 else 1 if isinstance(to, float) else 2
        name = f"{x} to {to} by {list(method.values())}"
        op = "Upsample" if opset < 10 else "Resize"
        nodes.append(helper.make_node(op, [x, *[""] * skipped, str(to)], [name], **method))
    return make_model(nodes, inputs, [n.output[0] for n in nodes], constants, opset), inputs


def nearest(alignments, roundings) -> list[dict[str, str]]:
    return [
        {"coordinate_transformation_mode": alignment, "nearest_mode": rounding}
        for alignment, rounding in itertools.product(alignments, roundings)
    ]


def test_nearest_pixels_in_every_mode(cinn_like) -> None:
    methods = nearest(ALIGNMENTS, ROUNDINGS)
    check_against_onnx_runtime(cinn_like, *resizes([10, 42, 90], [*SCALES, 1, 14, 82], methods))


def test_nearest_pixels_in_kernels(cinn_like, kernel_device: str) -> None:
    """These rows are too long for their coordinates to be folded into constants."""
    methods = nearest(["asymmetric"], ["floor"]) + nearest(["half_pixel"], ["round_prefer_ceil"])
    model, inputs = resizes([3000], [0.8, 2100], methods)
    check_against_onnx_runtime(cinn_like, model, inputs, kernel_device)


@pytest.mark.parametrize("opset", [9, 10])
def test_nearest_pixels_in_old_opsets(cinn_like, opset: int) -> None:
    scales = [scale for scale in SCALES if scale > 1 or opset == 10]
    check_against_onnx_runtime(cinn_like, *resizes([10, 42], scales, [{}], opset))


def test_blends_lie_where_onnx_runtime_puts_them(cinn_like) -> None:
    methods = [
        {"mode": mode, "coordinate_transformation_mode": alignment}
        for mode, alignment in itertools.product(["linear", "cubic"], ALIGNMENTS)
    ]
    check_against_onnx_runtime(cinn_like, *resizes([10, 21], [*SCALES, 1, 14], methods))


def test_nearest_pixels_are_those_of_pytorch(cinn_like) -> None:
    torch = pytest.importorskip("torch")
    scales = [1 / 3, 0.2, 0.8, 1.5]
    model, inputs = resizes([12, 20, 75], scales, nearest(["asymmetric"], ["floor"]))
    actual = cinn_like.run(model, inputs)
    for (x, scale), output in zip(
        itertools.product(inputs.values(), scales), model.graph.output, strict=True
    ):
        expected = torch.nn.functional.interpolate(torch.tensor(x), scale_factor=(1, scale))
        assert_same(actual[output.name], expected.numpy(), output.name)
