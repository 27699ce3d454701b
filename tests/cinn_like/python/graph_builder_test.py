import ml_dtypes
import numpy as np
import pytest

import cinn_like


def compiled(graph):
    return cinn_like.compile(graph, device="cpu")


def test_fields_take_python_values():
    g = cinn_like.Graph()
    n = g.dim("batch size", min=1, hint=4)
    x = g.input("x", "float32", [n, 6])
    part = g.op("slice", g.op("mul", x, 0.5), axis=1, start=np.int64(2), end=None)
    cube = g.op("reshape", part, shape=[n, 2, -1])
    weights = g.op("constant", type="float32[2]", value=[1.5, -2])
    g.output("y", g.op("sum", g.op("mul", cube, weights), axes=(1,), keep_dims=True))
    model = compiled(g)
    assert model.outputs == (cinn_like.Spec("y", "float32", ("batch size", 1, 2)),)
    x = np.arange(18, dtype=np.float32).reshape(3, 6)
    expected = ((x * 0.5)[:, 2:].reshape(3, 2, 2) * [1.5, -2]).sum(1, keepdims=True)
    np.testing.assert_equal(model(x), expected)


def test_constants_keep_their_bits():
    arrays = [
        np.arange(256, dtype=np.uint8),
        np.array([[1, 2], [3, -4]], ">i4").T,
        np.array([-0.0, np.nan, np.inf], ml_dtypes.bfloat16),
        np.bool_(True),
        np.zeros((0, 2)),
    ]
    g = cinn_like.Graph()
    for index, array in enumerate(arrays):
        g.output(f"c{index}", g.constant(array))
    for got, array in zip(compiled(g)(), arrays, strict=True):
        assert (got.dtype.name, got.shape) == (array.dtype.name, array.shape)
        assert got.tobytes() == array.astype(got.dtype).tobytes()


def test_names_stay_text_and_never_hide_a_number_or_each_other():
    odd = 'a" } \\ \n é'
    g = cinn_like.Graph()
    with g.named("1"):
        y = g.op("add", g.op("neg", g.input(odd, "int32", [1])), 1)
    y = g.op("add", g.op("add", y, True), g.input("add", "int32"))
    g.output(odd + "2", y)
    model = compiled(g)
    assert model.outputs[0].name == odd + "2"
    assert model(**{odd: [5], "add": 100}) == [97]


def test_a_mistake_names_its_op():
    g = cinn_like.Graph()
    with g.named("layer 3"):
        g.output("y", g.op("add", g.input("x", "float32", [2]), g.input("i", "int32", [2])))
    with pytest.raises(cinn_like.InvalidArgumentError, match="'layer 3'.*int32"):
        compiled(g)


def test_the_builder_refuses_what_it_cannot_write():
    g = cinn_like.Graph()
    with pytest.raises(ValueError, match="not a value of this graph"):
        g.op("neg", cinn_like.Graph().input("x", "float32"))
    with pytest.raises(ValueError, match="a Value or a number, not str"):
        g.op("neg", "x")
    with pytest.raises(ValueError, match="is a number"):
        g.input("2", "float32")


def test_a_convolution_may_take_tf32():
    graph = cinn_like.Graph()
    x = graph.input("x", "float32", [2, 16, 8, 8])
    weights = graph.constant(np.eye(16, dtype=np.float32).reshape(16, 16, 1, 1))
    graph.output("y", graph.op("conv", x, weights, tf32=True))
    given = np.full((2, 16, 8, 8), 1 + 2**-15, np.float32)
    assert (cinn_like.compile(graph, device="sim")(given) == 1).all()
