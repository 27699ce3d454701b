"""Builds small ONNX models and compares their results."""

import re

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def make_model(nodes, inputs, outputs, constants=(), opset=18) -> onnx.ModelProto:
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
        for name, t in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "g", declared, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def model_from_text(graph: str, constants: dict[str, np.ndarray]) -> onnx.ModelProto:
    """Parses "(inputs) => (outputs) { nodes }", and adds the constants that it names."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 19]> g {graph}')
    for name in sorted(constants.keys() & re.findall(r"\w+", graph)):
        model.graph.initializer.append(numpy_helper.from_array(constants[name], name))
    return model


def onnx_runtime(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # It refuses a version of the format that is newer than itself. Later fields win.
    older = model.SerializeToString() + onnx.ModelProto(ir_version=10).SerializeToString()
    return onnxruntime.InferenceSession(older, options)


def assert_same(actual: np.ndarray, expected: np.ndarray, what: str) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    tolerance = 4e-3 if expected.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=what)
