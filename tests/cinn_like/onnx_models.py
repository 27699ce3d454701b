"""Builds small ONNX models and compares their results."""

import numpy as np
import onnx
from onnx import helper


def make_model(nodes, inputs, outputs, constants=(), opset=18) -> onnx.ModelProto:
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
        for name, t in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "g", declared, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def assert_same(actual: np.ndarray, expected: np.ndarray, what: str) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    tolerance = 4e-3 if expected.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=what)
