"""ONNX's control flow, recurrent ops and computed sizes, each from one program for all sizes."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import assert_same, onnx_runtime
from onnx_structure_models import COMPUTED_SIZES, MODELS, RANDOM_OPS, inputs_for, parse

import cinn_like as api

SIZES = [{"n": 7, "m": 3}, {"n": 1, "m": 2}, {"n": 12, "m": 5}]


def compare(actual, model, inputs):
    expected = onnx_runtime(model).run(None, inputs)
    for output, got, want in zip(model.graph.output, actual, expected, strict=True):
        assert_same(got, want, output.name)


@pytest.mark.parametrize("name", MODELS)
def test_one_program_matches_onnx_runtime_at_each_size(name, kernel_device):
    model = parse(MODELS[name])
    compiled = api.compile(model, device=kernel_device)
    for seed, sizes in enumerate(SIZES):
        inputs = inputs_for(model, seed, **sizes)
        compare(compiled.run(inputs), model, inputs)


@pytest.mark.parametrize("name", MODELS)
def test_the_evaluator_matches_onnx_runtime(cinn_like, name):
    model = parse(MODELS[name])
    inputs = inputs_for(model, 3, **SIZES[0])
    compare(cinn_like.run(model, inputs).values(), model, inputs)


def test_nothing_may_be_selected(kernel_device):
    model = parse(COMPUTED_SIZES["a mask's elements, read and written back"])
    x = np.zeros((3, 2), np.float32)
    at, y, z = api.compile(model, device=kernel_device)(x)
    assert (at.shape, y.shape) == ((2, 0), (0,))
    assert_same(z, x, "z")


@pytest.mark.parametrize("length", [1, 2, 64, 67, 400, 512, 134, 4800])
def test_transforms_of_fixed_lengths(length):
    model = parse(f"""(float[n, {length}, 1] x) => (y, z) {{
        y = DFT<onesided=1>(x)  n = Constant<value_int={length}>()
        z = DFT<onesided=1, inverse=1>(y, n) }}""")
    x = inputs_for(model, 0, n=3)["x"]
    y, z = api.compile(model, device="cpu")(x)
    expected = np.fft.rfft(x[..., 0].astype(np.float64))
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=1e-5 * length**0.5)
    assert_same(z, x, "the inverse")


def test_an_exported_phase_is_that_of_atan2():
    model = parse('(float[1, n, 1] x) => (y) { y = STFT(x, five, "", twenty) }')
    compiled = api.compile(model, device="cpu")
    real, imaginary = np.moveaxis(compiled(np.full((1, 30, 1), -1, np.float32)), -1, 0)
    assert np.isfinite(np.arctan(imaginary / np.where(real == 0, 1e-30, real))).all()
    assert (imaginary != 0).all()
    assert (imaginary[..., 0] > 0).all()
    assert not compiled(np.zeros((1, 30, 1), np.float32)).any()


def test_a_batch_may_come_first():
    text = """(float[n, m, 3] x) => (y, h) {{
        y, h = GRU<hidden_size=5, layout={}>(x, w_1x15x3, w_1x15x5) }}"""
    x = inputs_for(parse(text.format(0)), 0, n=4, m=2)["x"]
    y, h = onnx_runtime(parse(text.format(0))).run(None, {"x": x})
    got = api.compile(parse(text.format(1)), device="cpu")(x.transpose(1, 0, 2))
    assert_same(got[0], y.transpose(2, 0, 1, 3), "y")
    assert_same(got[1], h.transpose(1, 0, 2), "h")


def test_a_quantised_lstm(kernel_device):
    model = parse("""(float[n, m, 8] x) => (y, h) {
        y, h = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(
            x, w, r, w_2x32, "", "", "", "", each, zeros, both, both_zeros) }""")
    random = np.random.default_rng(0)
    constants = {
        "w": random.integers(-60, 60, (2, 8, 16), np.int8),
        "r": random.integers(-60, 60, (2, 4, 16), np.int8),
        "each": random.uniform(0.005, 0.01, (2, 16)).astype(np.float32),
        "zeros": np.zeros((2, 16), np.int8),
        "both": np.float32([0.01, 0.02]),
        "both_zeros": np.int8([0, 0]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    inputs = inputs_for(model, 0, n=5, m=3)
    compare(api.compile(model, device=kernel_device).run(inputs), model, inputs)


def test_a_recurrent_layer_projects_its_inputs_before_its_loop(cinn_like):
    plan = cinn_like("explain", cinn_like.save(parse(MODELS["a plain RNN"]))).stdout
    before, within = plan.split("In each trip of")[:2]
    assert "contraction" in before
    assert within.split("Then:")[0].count("contraction") == 1


def test_work_before_a_loop_stays_there(cinn_like):
    model = parse("""(float[n, 64] x) => (y) {
        d = Shape<end=1>(x)  rows = Slice(w_512x64, first, d)  keys = MatMul(rows, w_64x64)
        y = Loop<body = b (int64 i, bool c, float[?, 64] v) => (bool e, float[?, 64] u) {
            u = Mul(v, keys)  e = Identity(c) }>(five, yes, x) }""")
    before, within = cinn_like("explain", cinn_like.save(model)).stdout.split("In each trip of")[:2]
    assert ("contraction" in before, "contraction" in within) == (True, False)


def test_a_loop_without_trips_runs_nothing_of_its_body(kernel_device):
    model = parse("""(float[n, 2] x, float[2] start) => (y) {
        d = Shape(x)  count = Gather(d, zero)
        y = Loop<body = b (int64 i, bool c, float[2] v) => (bool e, float[2] u) {
            p = Gather(x, zero)  u = Add(v, p)  e = Identity(c) }>(count, yes, start) }""")
    compiled = api.compile(model, device=kernel_device)
    assert [compiled(np.ones((n, 2), np.float32), [1, 2]).tolist() for n in (0, 3)] == [
        [1, 2],
        [4, 5],
    ]


def test_a_squeeze_keeps_an_axis_of_a_computed_size():
    compiled = api.compile(
        parse("(float[n] x) => (y) { p = NonZero(x)  y = Squeeze(p) }"), device="cpu"
    )
    assert [compiled(x).tolist() for x in ([1, 0, 2], [0])] == [[0, 2], []]
    with pytest.raises(api.InvalidArgumentError, match="node 'y'"):
        compiled([0, 1])


SQUEEZE = """(float[n, m] x) => (y) {
    s = Shape<start=1>(x)  c = Equal(s, second)
    v = If<then_branch = a () => (p) { p = Squeeze(x, second) },
           else_branch = b () => (p) { p = Identity(x) }>(c)
    y = %s }"""


def test_a_squeeze_of_an_open_axis_is_for_the_sizes_that_fit():
    keeps = api.compile(parse(SQUEEZE % "Neg(v)"), device="cpu")
    assert keeps([[1, 2]]).tolist() == [[-1, -2]]
    with pytest.raises(api.InvalidArgumentError):
        keeps([[1], [2]])
    drops = api.compile(parse(SQUEEZE % "Concat<axis=0>(v, overlap)"), device="cpu")
    assert drops([[1], [2]]).tolist() == pytest.approx([1, 2, 0.2])


def test_a_branch_that_cannot_fit_fails_only_the_runs_that_take_it():
    model = parse("""(float[2, 3] x, bool c) => (y) {
        y = If<then_branch = a () => (p) { p = MatMul(x, w_4x4) },
               else_branch = b () => (p) { p = Neg(x) }>(c) }""")
    with pytest.warns(UserWarning, match=r"a run fails if it comes to node 'p' \(MatMul\)"):
        compiled = api.compile(model, device="cpu")
    x = np.ones((2, 3), np.float32)
    with pytest.raises(api.InvalidArgumentError, match="MatMul"):
        compiled(x, True)
    assert_same(compiled(x, False), -x, "y")


def test_a_function_may_hold_a_branch_and_be_called_in_one():
    model = parse("""(float[n] x, bool c) => (y) {
        y = If<then_branch = a () => (p) { q = my.Pick<by=2.0>(x, c)  p = my.Pick<by=3.0>(q, c) },
               else_branch = b () => (p) { p = my.Pick<by=5.0>(x, c) }>(c) }
        <domain: "my", opset_import: ["" : 20]> Pick<by>(q, x) => (y) {
            y = If<then_branch = a () => (p) { k = Constant<value_float: float = @by>()
                                               p = Mul(q, k) },
                   else_branch = b () => (p) { p = Neg(q) }>(x) }""")
    compiled = api.compile(model, device="cpu")
    assert [compiled([1], c).tolist() for c in (True, False)] == [[6], [-1]]


def nested_branches(depth):
    nodes = "y0 = Neg(x)"
    for level in range(1, depth + 1):
        nodes = f"""y{level} = If<then_branch = a () => (y{level - 1}) {{ {nodes} }},
            else_branch = b () => (z) {{ z = Identity(x) }}>(c)"""
    return parse(f"(float[2] x, bool c) => (y{depth}) {{ {nodes} }}")


def test_nesting_has_a_limit():
    assert api.compile(nested_branches(16), device="cpu")([1, 2], True).tolist() == [-1, -2]
    with pytest.raises(api.InvalidArgumentError, match="nested more than 16 deep"):
        api.compile(nested_branches(17), device="cpu")


def test_a_computed_size_is_held_to_the_limits():
    compiled = api.compile(parse("(int64[2] s) => (y) { y = ConstantOfShape(s) }"), device="cpu")
    for sizes, message in [
        ([-1, 2], "size -1"),
        ([2**41, 1], "size 2199"),
        ([2**30] * 2, "2\\^40"),
    ]:
        with pytest.raises(api.InvalidArgumentError, match=message):
            compiled(sizes)
    assert compiled([2, 3]).shape == (2, 3)


def test_random_ops_draw_from_their_distributions(kernel_device):
    weights = np.float32([[1, 2, 5], [4, 4, 0.001]])
    inputs = [np.full(20000, 0.25, np.float32), np.log(weights)]
    compiled = api.compile(parse(RANDOM_OPS % 1.0), device=kernel_device)
    a, b, c, d, e, f, g = first = compiled.run(inputs)
    assert (a.min() >= 2, a.max() <= 4, c.max() < 1, set(g)) == (True, True, True, {0, 0.5})
    moments = [(v.astype(float).mean(), v.astype(float).std()) for v in (a, b, c, d, e, g)]
    expected = [(3, 3**-0.5), (1, 3), (0.5, 12**-0.5), (0, 1), (0.25, 0.433), (0.25, 0.25)]
    np.testing.assert_allclose(moments, expected, rtol=0.06, atol=0.02)
    shares = [np.bincount(row, minlength=3) / 20000 for row in f]
    np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=0.015)
    assert abs(np.corrcoef(b, d)[0, 1]) < 0.03
    assert not any(map(np.array_equal, first, compiled.run(inputs)))
    for seed, same in ((1.0, True), (2.0, False)):
        again = api.compile(parse(RANDOM_OPS % seed), device="cpu").run(inputs)
        assert np.allclose(again[3], d, atol=1e-4) == same


# The user's own ops -------------------------------------------------------------------------------

CUSTOM = parse("""(float[n, 3] x, bool c) => (y) {
    y = If<then_branch = a () => (p) { q = Exp(x)  p = my.Scale<by=2.5>(q) },
           else_branch = b () => (p) { p = my.Other(x) }>(c) }""")


def scale_graph():
    g = api.Graph()
    x = g.input("x", "float32", [g.dim("rows"), g.dim("columns")])
    g.output("y", g.op("mul", x, g.input("by", "float32")))
    return g


def test_the_message_lists_ops_in_branches_and_the_way_past_them(cinn_like):
    message = cinn_like.error(CUSTOM)
    assert all(part in message for part in ("my.Other at 'p'", "my.Scale at 'p'", "--ops"))


@pytest.mark.parametrize("scale", [scale_graph(), lambda x, by: x * by], ids=["graph", "function"])
def test_the_user_defines_an_op(scale, kernel_device, tmp_path):
    functions = {"my.Other": np.fliplr, "my.Unused": abs} | (
        {"my.Scale": scale} if callable(scale) else {}
    )
    compiled = api.compile(CUSTOM, device=kernel_device, ops=functions | {"my.Scale": scale})
    compiled.save(tmp_path / "saved.cinn")
    loaded = api.load(tmp_path / "saved.cinn", device=kernel_device, ops=functions)
    x = inputs_for(CUSTOM, 0, n=4)["x"]
    for model in (compiled, loaded):
        assert_same(model(x, True), np.exp(x) * np.float32(2.5), "scaled")
        assert_same(model(x, False), x[:, ::-1], "flipped")
    with pytest.raises(api.InvalidArgumentError, match=r"no function 'my\.Other'"):
        api.load(tmp_path / "saved.cinn", device=kernel_device)(x, False)


def test_a_graph_must_fit_the_op_that_it_defines(cinn_like):
    (cinn_like.folder / "scale.pbtxt").write_text(scale_graph().text())
    for node, message in [
        ("my.Scale(x)", "no input or attribute for its graph's input 'by'"),
        ("my.Scale<by=1.0, mode=2>(x)", "no input for the attribute 'mode'"),
        ("my.Scale<by=1>(x)", "input 'by' is float32[], but is given int64[]"),
    ]:
        model = parse(f"(float[2, 3] x) => (y) {{ y = {node} }}")
        assert message in cinn_like.error(model, "--ops=my.Scale=scale.pbtxt")


def test_what_a_function_gets_wrong_reaches_the_caller():
    def divide(x):
        return 1 // 0

    x = np.ones((2, 3), np.float32)
    ops = {"my.Scale": lambda x, by: x[:1], "my.Other": divide}
    compiled = api.compile(CUSTOM, device="cpu", ops=ops)
    with pytest.raises(ZeroDivisionError):
        compiled(x, False)
    with pytest.raises(api.InvalidArgumentError, match=r"float32\[1, 3\], but the model needs"):
        compiled(x, True)
