"""The ops on scaled integers, and those of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_same, make_model, onnx_runtime

RANDOM = np.random.default_rng(0)
F = np.float32


class Weight:
    """An operand that is part of the model."""

    def __init__(self, array, code=None):
        self.array, self.code = np.asarray(array), code

    def proto(self, name):
        if self.code is None:
            return numpy_helper.from_array(self.array, name)
        return helper.make_tensor(name, self.code, self.array.shape, self.array.ravel().tolist())


def floats(*shape):
    return RANDOM.standard_normal(shape, F)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.03, shape).astype(F)


def whole(dtype, *shape, low=None, high=None):
    ends = np.iinfo(dtype)
    low, high = ends.min if low is None else low, ends.max if high is None else high
    return RANDOM.integers(low, high, shape, dtype, endpoint=True)


def u8(*shape):
    return whole(np.uint8, *shape)


def i8(*shape):
    """ONNX Runtime's AVX2 kernels saturate on larger weights."""
    return whole(np.int8, *shape, low=-63, high=63)


def int4(*shape):
    return Weight(whole(np.int8, *shape, low=-8, high=7), TensorProto.INT4)


def uint4(*shape):
    return Weight(whole(np.uint8, *shape, high=15), TensorProto.UINT4)


def quantised(x, scale=0.02):
    return x, Weight(F(scale)), Weight(x.dtype.type(100 if x.dtype == np.uint8 else 3))


def result(scale):
    return Weight(F(scale)), Weight(np.uint8(120))


def op(name, *operands, outputs=1, **attributes):
    """A model of one node and its inputs. `outputs` may list those that it has."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    given = {n: x for n, x in zip(names, operands, strict=True) if n}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    domain, _, kind = name.replace("ms.", "com.microsoft.").rpartition(".")
    node = helper.make_node(kind, names, results, name="it", domain=domain, **attributes)
    inputs = {n: x for n, x in given.items() if not isinstance(x, Weight)}
    weights = [x.proto(n) for n, x in given.items() if isinstance(x, Weight)]
    model = make_model([node], inputs, filter(None, results), weights, opset=21)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def n_bits(*rest, m=3, k=96, n=50, bits=4, block=32, **attributes):
    blocks = -(-k // block)
    weights = Weight(u8(n, blocks, block * bits // 8)), Weight(scales(n, blocks))
    sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
    return op("ms.MatMulNBits", floats(2, m, k), *weights, *rest, **sizes, **attributes)


def grouped(tokens, past, total, *rest, packed=False, **attributes):
    """Four heads of 16 that share two. The past has room to spare if it is as long as the total."""
    heads = [floats(1, tokens, width) for width in ((128,) if packed else (64, 32, 32))]
    caches = [floats(1, 2, past, 16) if past else None for _ in range(2)]
    lengths = np.int32([total - 1]), Weight(np.int32(total))
    operands = *heads, *[None] * (3 - len(heads)), *caches, *lengths, *rest
    outputs = 1 if past >= total else 3
    model, inputs = op(
        "ms.GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )
    del model.graph.output[outputs:]
    return model, inputs


TABLES = Weight(floats(20, 8)), Weight(floats(20, 8))
MASK = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
STEPS = (np.int32([[3, 1, 4, 1, 5], [0, 2, 6, 5, 3]]), np.int32(MASK))
CASES = {
    "integers": op("MatMulInteger", u8(2, 5, 70), Weight(i8(70, 19)), u8(), Weight(i8(19))),
    "unsigned weights": op("MatMulInteger", u8(5, 64), u8(64, 70), Weight(u8()), u8()),
    "signed rows": op("MatMulInteger", i8(1, 33), i8(33, 9)),
    "convolution": op(
        "ConvInteger", u8(2, 8, 7, 6), Weight(u8(16, 8, 3, 3)), u8(), Weight(u8()), pads=[1] * 4
    ),
    "linear product": op(
        "QLinearMatMul",
        *quantised(u8(5, 40)),
        Weight(i8(40, 12)),
        Weight(scales(12)),
        Weight(np.zeros(12, np.int8)),
        *result(0.2),
    ),
    "linear convolution": op(
        "QLinearConv",
        *quantised(u8(1, 3, 9, 9)),
        Weight(i8(10, 3, 3, 3)),
        Weight(scales(10)),
        Weight(np.zeros(10, np.int8)),
        *result(0.2),
        Weight(whole(np.int32, 10, low=-999, high=999)),
        strides=[2, 1],
        pads=[1, 0, 2, 1],
    ),
    "depthwise": op(
        "QLinearConv",
        *quantised(u8(1, 6, 5, 5)),
        *quantised(i8(6, 1, 3, 3)),
        *result(0.1),
        group=6,
        auto_pad="SAME_UPPER",
    ),
    "blocks of int4": op(
        "DequantizeLinear", int4(7, 5), scales(3, 5), int4(3, 5), axis=0, block_size=3
    ),
    "from float8": op(
        "DequantizeLinear", Weight(floats(3, 5), TensorProto.FLOAT8E4M3FN), scales(5)
    ),
    "uint4": op("DequantizeLinear", uint4(3, 3), scales(3), uint4(3)),
    "4 bits": n_bits(n=100),
    "packed zero points": n_bits(Weight(u8(50, 2)), None, Weight(floats(50))),
    "float zero points": n_bits(Weight(floats(50, 3) + 8)),
    "a last short block": n_bits(k=70, block=16),
    "8 bits": n_bits(Weight(u8(50, 3)), bits=8),
    "rounded rows": n_bits(Weight(u8(50, 2)), accuracy_level=4),
    "rounded rows, 8 bits": n_bits(bits=8, k=128, n=32, block=64, accuracy_level=4),
    "gathered bytes": op(
        "ms.GatherBlockQuantized",
        Weight(u8(9, 32)),
        np.int64([[8, -1], [0, 3]]),
        Weight(scales(9, 2)),
        block_size=32,
    ),
    "gathered int4": op(
        "ms.GatherBlockQuantized",
        int4(9, 40),
        np.int64([8, 2]),
        Weight(scales(9, 3)),
        int4(9, 3),
        block_size=16,
    ),
    "to float": op(
        "ms.MatMulIntegerToFloat",
        u8(4, 32),
        Weight(i8(32, 9)),
        scales(1),
        scales(9),
        u8(1),
        None,
        floats(9),
    ),
    "dynamic": op(
        "ms.DynamicQuantizeMatMul", floats(2, 4, 32), Weight(i8(32, 9)), scales(9), None, floats(9)
    ),
    "gemm": op(
        "ms.QGemm",
        *quantised(u8(4, 20)),
        *quantised(i8(9, 20)),
        Weight(np.arange(9, dtype=np.int32)),
        *result(0.1),
        transB=1,
        alpha=0.5,
    ),
    "gemm to float": op("ms.QGemm", *quantised(u8(20, 4)), *quantised(i8(20, 9)), transA=1),
    "add": op("ms.QLinearAdd", *quantised(u8(4, 9)), *quantised(u8(9), 0.013), *result(0.027)),
    "mul": op("ms.QLinearMul", *quantised(u8(4, 9)), *quantised(u8(4, 1)), *result(0.043)),
    "sigmoid": op("ms.QLinearSigmoid", *quantised(u8(40)), *result(0.01)),
    "leaky": op("ms.QLinearLeakyRelu", *quantised(u8(40)), *result(0.023), alpha=0.2),
    "softmax": op(
        "ms.QLinearSoftmax",
        *quantised(u8(3, 9)),
        Weight(F(1 / 256)),
        Weight(np.uint8(0)),
        opset=13,
        axis=-1,
    ),
    "concat": op(
        "ms.QLinearConcat", *result(0.027), *quantised(u8(2, 3)), *quantised(u8(2, 4), 0.01), axis=1
    ),
    "where": op(
        "ms.QLinearWhere", u8(9) > 99, *quantised(u8(9)), *quantised(u8(9), 0.01), *result(0.027)
    ),
    "pool": op(
        "ms.QLinearAveragePool",
        *quantised(u8(1, 5, 6, 3)),
        *result(0.021),
        kernel_shape=[3, 3],
        channels_last=1,
    ),
    "global pool": op("ms.QLinearGlobalAveragePool", *quantised(u8(2, 3, 5, 5)), *result(0.011)),
    "simplified norm": op("SimplifiedLayerNormalization", floats(2, 3, 8), floats(8), epsilon=0.1),
    "skip norm": op(
        "ms.SkipLayerNormalization",
        floats(2, 3, 8),
        floats(3, 8),
        floats(8),
        floats(8),
        floats(8),
        outputs=[0, 3],
    ),
    "simplified skip norm": op(
        "ms.SkipSimplifiedLayerNormalization",
        floats(2, 3, 8),
        floats(2, 3, 8),
        floats(8),
        outputs=[0, 3],
    ),
    "embedding": op(
        "ms.EmbedLayerNormalization",
        *STEPS,
        floats(7, 8),
        floats(6, 8),
        floats(2, 8),
        floats(8),
        floats(8),
        MASK,
        outputs=3,
    ),
    "bias gelu": op("ms.BiasGelu", floats(3, 8), floats(8)),
    "fast gelu": op("ms.FastGelu", floats(3, 8), floats(8)),
    "gelu": op("ms.Gelu", floats(3, 8)),
    "quick gelu": op("ms.QuickGelu", floats(3, 8)),
    "fused product": op(
        "ms.FusedMatMul", floats(5, 2, 3), floats(2, 4, 3), alpha=0.5, transB=1, transBatchA=1
    ),
    "attention": op(
        "ms.Attention", floats(2, 5, 8), floats(8, 24), floats(24), np.int32([3, 5]), num_heads=2
    ),
    "attention with a past": op(
        "ms.Attention",
        floats(2, 2, 8),
        floats(8, 24),
        floats(24),
        MASK,
        floats(2, 2, 2, 3, 4),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    "narrow values": op(
        "ms.Attention",
        floats(1, 3, 8),
        floats(8, 20),
        floats(20),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
    ),
    "heads": op(
        "ms.MultiHeadAttention",
        floats(2, 3, 8),
        floats(2, 5, 8),
        floats(2, 5, 12),
        floats(28),
        MASK,
        floats(1, 2, 3, 5),
        num_heads=2,
    ),
    "heads with a past": op(
        "ms.MultiHeadAttention",
        *floats(3, 1, 2, 8),
        None,
        None,
        None,
        *floats(2, 1, 2, 3, 4),
        outputs=3,
        num_heads=2,
        unidirectional=1,
        scale=0.3,
    ),
    "causal heads with more keys": op(
        "ms.MultiHeadAttention", floats(2, 3, 8), *floats(2, 2, 5, 8), num_heads=2, unidirectional=1
    ),
    "one causal query": op(
        "ms.MultiHeadAttention", floats(2, 1, 8), *floats(2, 2, 5, 8), num_heads=2, unidirectional=1
    ),
    "rotary": op(
        "ms.RotaryEmbedding", floats(2, 3, 32), np.int64([[1, 2, 7], [0, 3, 19]]), *TABLES
    ),
    "part rotary": op(
        "ms.RotaryEmbedding",
        floats(1, 2, 3, 24),
        np.int64([4]),
        *TABLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    "a prompt": grouped(5, 0, 5, local_window_size=3),
    "a token": grouped(1, 6, 7, *TABLES, do_rotary=1, packed=True),
    "a token with room": grouped(1, 12, 7, softcap=2.0),
    "a later prompt": grouped(3, 4, 7, *TABLES, do_rotary=1, rotary_interleaved=1, scale=0.5),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_what_onnx_runtime_does(cinn_like, name, device):
    model, inputs = CASES[name]
    expected = onnx_runtime(model).run(None, inputs)
    actual = cinn_like.run(model, inputs, device=device)
    for output, value in zip(model.graph.output, expected, strict=True):
        assert_same(actual[output.name], value, output.name)


@pytest.mark.parametrize(("zero", "ends"), [(int4(1), [-8, 7]), (uint4(1), [0, 15])])
def test_4_bits_saturate_at_their_own_ends(cinn_like, zero, ends):
    nodes = [
        helper.make_node("Identity", ["given"], ["zero"]),
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("Cast", ["q"], ["y"], to=TensorProto.INT32),
    ]
    inputs = {"x": F([-99, 99]), "scale": F([1])}
    model = make_model(nodes, inputs, ["y"], [zero.proto("given")], opset=21)
    assert cinn_like.run(model, inputs)["y"].tolist() == ends
    model.graph.output.append(helper.make_empty_tensor_value_info("q"))
    assert cinn_like.run(model, inputs)["q"].tolist() == ends


@pytest.mark.parametrize(
    ("code", "saturate", "expected"),
    [
        (TensorProto.FLOAT8E4M3FN, 1, [-448, 0.3125, 448, 448]),
        (TensorProto.FLOAT8E4M3FN, 0, [np.nan, 0.3125, np.nan, np.nan]),
        (TensorProto.FLOAT8E5M2, 1, [-57344, 0.3125, 512, 57344]),
        (TensorProto.FLOAT8E5M2, 0, [-np.inf, 0.3125, 512, np.inf]),
    ],
)
def test_float8_saturates_unless_told_not_to(cinn_like, code, saturate, expected):
    nodes = [
        helper.make_node(
            "QuantizeLinear", ["x", "one"], ["q"], output_dtype=code, saturate=saturate
        ),
        helper.make_node("Cast", ["x"], ["cast"], to=code, saturate=saturate),
    ]
    inputs = {"x": F([-1e6, 0.3, 500, np.inf]), "one": F([1])}
    for result in cinn_like.run(
        make_model(nodes, inputs, ["q", "cast"], opset=21), inputs
    ).values():
        np.testing.assert_array_equal(result, F(expected))


def test_a_float_model_is_quantised_as_it_is_read(cinn_like, tmp_path):
    weights = {"x1": floats(128, 64)}
    model, inputs = op("MatMul", floats(5, 128), weights["x1"])
    np.savez(tmp_path / "weights.npz", **weights)
    exact, given = inputs["x0"] @ weights["x1"], {"x0": inputs["x0"]}
    for precision, least, most in [("int8", 0.002, 0.01), ("int4", 0.04, 0.1)]:
        flags = f"--precision={precision}", f"--weights={tmp_path}/weights.npz", "--check"
        y = cinn_like.run(model, given, *flags, device="cpu")["y0"]
        assert least < np.linalg.norm(y - exact) / np.linalg.norm(exact) < most


def test_a_present_has_its_declared_length(cinn_like):
    model, inputs = grouped(1, 6, 7)
    total = model.graph.initializer.pop()
    model.graph.input.append(helper.make_tensor_value_info(total.name, TensorProto.INT32, []))
    inputs = inputs | {total.name: np.array(7, np.int32)}
    model.graph.output[1].CopyFrom(
        helper.make_tensor_value_info("y1", TensorProto.FLOAT, [1, 2, 7, 16])
    )
    assert_same(cinn_like.run(model, inputs)["y0"], onnx_runtime(model).run(None, inputs)[0], "y0")


def with_attribute(case, **attributes):
    model = onnx.ModelProto.FromString(case[0].SerializeToString())
    node = model.graph.node[0]
    kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
    del node.attribute[:]
    node.attribute.extend(kept + [helper.make_attribute(*pair) for pair in attributes.items()])
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (with_attribute(CASES["4 bits"], block_size=24), "'block_size' is 24"),
        (with_attribute(CASES["4 bits"], block_size=16), "but its blocks need"),
        (with_attribute(CASES["4 bits"], bits=3), "'bits' is 3"),
        (n_bits(None, np.zeros(96, np.int32))[0], "'g_idx' is not supported"),
        (with_attribute(CASES["attention"], do_rotary=1), "'do_rotary' is 1"),
        (with_attribute(CASES["a token"], kv_num_heads=3), "cannot split"),
        (with_attribute(CASES["a token"], smooth_softmax=1), "'smooth_softmax'"),
        (op("MatMulInteger", u8(5, 7), u8(7, 3), u8(), u8(4))[0], "does not fit axis 1"),
        (
            op("ms.QLinearAdd", u8(4), scales(4), u8(), *quantised(u8(4)), *result(1))[0],
            "not one number",
        ),
    ],
)
def test_what_does_not_fit_is_refused_by_the_nodes_name(cinn_like, model, cause):
    message = cinn_like.error(model)
    assert "node 'it'" in message and cause in message
