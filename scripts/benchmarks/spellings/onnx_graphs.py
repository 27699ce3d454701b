"""The memory-bound workloads as ONNX graphs, in the forms that ONNX Runtime has kernels for.

An export from PyTorch would reach few of those: most are operators of the com.microsoft domain.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from catalog import Arrays
from onnx import TensorProto, helper, numpy_helper

EPS = 1e-5
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
OPSETS = {"": 23, "com.microsoft": 1}
IR_VERSION = 11


@dataclass(frozen=True)
class Value:
    graph: onnx.GraphProto
    name: str
    # Known for the graph's inputs only.
    shape: tuple[int, ...] = ()

    def __add__(self, other: Any) -> "Value":
        return op("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return op("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return op("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return op("Div", self, other)


Values = Sequence[Value]
Spelling = Callable[..., Values]


def node(kind: str, wanted: Sequence[int], *operands: Any, **attributes: Any) -> Values:
    """Returns the outputs at the `wanted` positions. A plain number or list is a constant."""
    graph = next(x.graph for x in operands if isinstance(x, Value))

    def name_of(operand: Any) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        graph.initializer.append(numpy_helper.from_array(array, f"c{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    domain, _, kind = kind.rpartition(".")
    names = [f"n{len(graph.node)}_{i}" if i in wanted else "" for i in range(1 + max(wanted))]
    inputs = [name_of(operand) for operand in operands]
    graph.node.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
    return [Value(graph, names[i]) for i in wanted]


def op(kind: str, *operands: Any, **attributes: Any) -> Value:
    return node(kind, [0], *operands, **attributes)[0]


def total(x: Value, *axes: int) -> Value:
    return op("ReduceSum", x, axes, keepdims=0)


def mean(x: Value, *axes: int) -> Value:
    return op("ReduceMean", x, axes)


def rsqrt(x: Value) -> Value:
    return op("Reciprocal", op("Sqrt", x))


def layer_norm(x: Value, gamma: Value, beta: Value) -> Value:
    return op("LayerNormalization", x, gamma, beta, epsilon=EPS)


def rms_norm(x: Value, gamma: Value) -> Value:
    return op("RMSNormalization", x, gamma, epsilon=EPS)


def silu(x: Value) -> Value:
    return x * op("Sigmoid", x)


def swiglu(x: Value) -> Values:
    gate, value = node("Split", [0, 1], x, axis=-1, num_outputs=2)
    return [silu(gate) * value]


def add_norm(norm: Callable[..., Value], x: Value, residual: Value, *affine: Value) -> Values:
    return [h := x + residual, norm(h, *affine)]


def skip_norm(kind: str, *inputs: Value) -> Values:
    return node(f"com.microsoft.{kind}", [3, 0], *inputs, epsilon=EPS)


def embedding_layer_norm(*inputs: Value) -> Values:
    word_ids, position_ids, type_ids, words, positions, types, gamma, beta = inputs
    x = op("Gather", words, word_ids) + op("Gather", types, type_ids)
    return [layer_norm(x + op("Gather", positions, position_ids), gamma, beta)]


def fused_embedding_layer_norm(*inputs: Value) -> Values:
    words, positions, types = (op("Cast", ids, to=TensorProto.INT32) for ids in inputs[:3])
    operands = (words, types, *inputs[3:], None, positions)
    return node("com.microsoft.EmbedLayerNormalization", [0, 1], *operands, epsilon=EPS)[:1]


def rms_norm_quantize(x: Value, gamma: Value) -> Values:
    """No value exceeds 127 steps, so saturating at -128 is as good as the clamp."""
    h = rms_norm(x, gamma)
    largest = op("Max", op("ReduceMax", h, [-1]), op("Neg", op("ReduceMin", h, [-1])), 1e-8)
    scales = largest / 127.0
    zeros = np.zeros(x.shape[0], np.int8)
    return [op("QuantizeLinear", h, op("Reshape", scales, [-1]), zeros, axis=0), scales]


def cross_entropy(log: bool, logits: Value, target: Value) -> Values:
    rows = op("LogSoftmax" if log else "Softmax", logits)
    chosen = op("GatherElements", rows, op("Unsqueeze", target, [1]), axis=1)
    return [op("Neg", op("ReduceMean", chosen if log else op("Log", chosen), keepdims=0))]


def layer_norm_backward(dy: Value, x: Value, gamma: Value, center: Value, rstd: Value) -> Values:
    xhat, g = (x - center) * rstd, dy * gamma
    dx = (g - mean(g, -1) - xhat * mean(g * xhat, -1)) * rstd
    return dx, total(dy * xhat, 0), total(dy, 0)


def gelu_backward_bias(dy: Value, x: Value, bias: Value) -> Values:
    """With a sigmoid for (1 + tanh) / 2, which takes fewer passes."""
    h = x + bias
    linear, cubic = h * (2 * GELU_SCALE), h * h * h * (2 * GELU_SCALE * GELU_CUBIC)
    s = op("Sigmoid", linear + cubic)
    dx = dy * (s + (s - s * s) * (linear + cubic * 3.0))
    return dx, total(dx, 0)


def batch_norm_relu(channels: int, x: Value, gamma: Value, beta: Value) -> Values:
    if channels == 1:
        rows, shape = op("Reshape", x, [*x.shape[:2], -1]), [-1, 1, 1]
    else:
        rows, shape = op("Reshape", x, [-1, x.shape[-1]]), [-1]

    def average(h: Value) -> Value:
        return op("Reshape", mean(mean(h, 2) if channels == 1 else h, 0), [-1])

    center = average(rows)
    variance = average(rows * rows) - center * center
    scale = gamma * rsqrt(variance + EPS)
    y = x * op("Reshape", scale, shape) + op("Reshape", beta - center * scale, shape)
    return op("Relu", y), center, variance


def fused_batch_norm_relu(x: Value, gamma: Value, beta: Value) -> Values:
    """With no momentum, the running statistics are the batch's."""
    zeros = np.zeros(gamma.shape, np.float32)
    settings = {"epsilon": EPS, "momentum": 0.0, "training_mode": 1}
    y, *statistics = node("BatchNormalization", range(3), x, gamma, beta, zeros, zeros, **settings)
    return op("Relu", y), *statistics


def group_norm_silu(by_instance: bool, x: Value, gamma: Value, beta: Value) -> Values:
    groups = op("Reshape", x, [x.shape[0], 32, -1])
    ones = np.ones(32 if by_instance else math.prod(x.shape[1:]) // 32, np.float32)
    kind = "InstanceNormalization" if by_instance else "LayerNormalization"
    h = op("Reshape", op(kind, groups, ones, 0 * ones, epsilon=EPS), x.shape)
    return [silu(h * op("Reshape", gamma, [-1, 1, 1]) + op("Reshape", beta, [-1, 1, 1]))]


def qkv_norm_rope(qkv: Value, q_gamma: Value, k_gamma: Value, cos: Value, sin: Value) -> Values:
    """RotaryEmbedding would need both halves of `cos` and `sin` to be the same."""

    def rope(x: Value) -> Value:
        low, high = node("Split", [0, 1], x, axis=-1, num_outputs=2)
        return x * cos + op("Concat", high, low, axis=-1) * (sin * signs)

    (depth,) = q_gamma.shape
    signs = np.repeat(np.array([-1, 1], np.float32), depth // 2)
    heads = op("Transpose", op("Reshape", qkv, [0, 0, -1, depth]), perm=[0, 2, 1, 3])
    shares = [share * qkv.shape[-1] // depth // 6 for share in (4, 1, 1)]
    q, k, v = node("Split", range(3), heads, shares, axis=1)
    return rope(rms_norm(q, q_gamma)), rope(rms_norm(k, k_gamma)), v


def adamw(lr: Value, step: Value, *tensors: Value) -> Values:
    correction = op("Sqrt", op("Sub", 1.0, op("Pow", 0.95, step)))
    step_size = lr * correction / op("Sub", 1.0, op("Pow", 0.9, step))
    shrink, floor = op("Sub", 1.0, lr * 0.1), correction * 1e-8
    count = len(tensors) // 4
    new_p, new_m, new_v = [], [], []
    for p, g, m, v in (tensors[i::count] for i in range(count)):
        new_m.append(m * 0.9 + g * 0.1)
        new_v.append(v * 0.95 + g * g * 0.05)
        new_p.append(p * shrink - new_m[-1] * step_size / (op("Sqrt", new_v[-1]) + floor))
    return *new_p, *new_m, *new_v


def clip_grad_norm(by_rows: bool, *grads: Value) -> Values:
    squares = [op("ReduceSumSquare", g, [-1] if by_rows else None) for g in grads]
    norm = op("Sqrt", op("Sum", *(op("ReduceSum", s, keepdims=0) for s in squares)))
    scale = op("Min", op("Reciprocal", norm + 1e-6), 1.0)
    return *(g * scale for g in grads), norm


SPELLINGS: dict[str, dict[str, Spelling]] = {
    "bias_gelu": {
        "FastGelu": lambda x, bias: [op("com.microsoft.FastGelu", x, bias)],
        "Gelu": lambda x, bias: [op("Gelu", x + bias, approximate="tanh")],
    },
    "swiglu": {"standard": swiglu},
    "add_layer_norm": {
        "standard": partial(add_norm, layer_norm),
        "fused": partial(skip_norm, "SkipLayerNormalization"),
    },
    "add_rms_norm": {
        "standard": partial(add_norm, rms_norm),
        "fused": partial(skip_norm, "SkipSimplifiedLayerNormalization"),
    },
    "masked_softmax": {
        "standard": lambda x, keep: [op("Softmax", x * 0.125 + op("Where", keep, 0.0, -math.inf))]
    },
    "embedding_layer_norm": {"standard": embedding_layer_norm, "fused": fused_embedding_layer_norm},
    "rms_norm_quantize": {"standard": rms_norm_quantize},
    "long_softmax": {"standard": lambda x: [op("Softmax", x)]},
    "cross_entropy": {
        "LogSoftmax": partial(cross_entropy, True),
        "Softmax": partial(cross_entropy, False),
    },
    "layer_norm_backward": {"standard": layer_norm_backward},
    "gelu_backward_bias": {"standard": gelu_backward_bias},
    "batch_norm_relu": {"standard": partial(batch_norm_relu, 1), "fused": fused_batch_norm_relu},
    "batch_norm_relu_nhwc": {"standard": partial(batch_norm_relu, 3)},
    "group_norm_silu": {
        "InstanceNormalization": partial(group_norm_silu, True),
        "LayerNormalization": partial(group_norm_silu, False),
    },
    "qkv_norm_rope": {"standard": qkv_norm_rope},
    "transpose_add": {"standard": lambda a, b: [op("Transpose", a) + b]},
    "adamw": {"standard": adamw},
    "clip_grad_norm": {
        "whole": partial(clip_grad_norm, False),
        "by rows": partial(clip_grad_norm, True),
    },
}


def build(spelling: Spelling, inputs: Arrays) -> bytes:
    """The serialised model, for inputs of just these shapes."""
    graph = onnx.GraphProto(name="workload")
    for name, x in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, x.shape))
    outputs = spelling(*(Value(graph, name, x.shape) for name, x in inputs.items()))
    graph.output.extend(helper.make_empty_tensor_value_info(y.name) for y in outputs)
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())
