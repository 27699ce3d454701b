"""ONNX models that are compiled once with open sizes, against ONNX Runtime at many sizes."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, model_from_text, onnx_runtime
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

DOWN = "MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>"
SKIP = f"""(float[1, 2, n] x) => (y) {{
    p = {DOWN}(x) d = {DOWN}(p) u = Resize(d, "", twice) y = Add(p, u)
}}"""
BROADCAST = "(float[a, 4] x, float[b, 4] z) => (y) { y = Add(x, z) }"
PAIRS = [{"a": a, "b": b} for a, b in itertools.product((0, 1, 2, 3), repeat=2)]


def lengths(*sizes: int) -> list[dict[str, int]]:
    return [{"n": n} for n in sizes]


MODELS = {
    "skip connections": (
        f"""(float[1, 2, n] x) => (y, joined) {{
            p = {DOWN}(x) d = {DOWN}(p) u = Resize(d, "", twice) y = Add(p, u)
            v = Resize(y, "", twice) joined = Concat<axis=1>(v, v)
        }}""",
        lengths(1, 2, 3, 5, 6, 7, 16, 41),
    ),
    "concat after a stride": (
        f"""(float[1, 2, n] x) => (y) {{
            p = {DOWN}(x) d = {DOWN}(p) u = Resize(d, "", twice) y = Concat<axis=1>(u, p)
        }}""",
        lengths(1, 4, 5, 7),
    ),
    "last column": (
        f"""(float[2, 1, n] x) => (y) {{
            p = {DOWN}(x) c = Slice(p, last, end, last) y = Div(p, c)
        }}""",
        lengths(1, 2, 7),
    ),
    "windows": (
        """(float[n] x) => (y) {
            n = Shape(x) r = Mod(n, four) m = Sub(four, r) more = Mod(m, four)
            pads = Concat<axis=0>(zero, more) p = Pad(x, pads)
            a = Slice(p, one, end) b = Slice(p, zero, one) rolled = Concat<axis=0>(a, b)
            w = Reshape(rolled, rows_of_four) s = Softmax(w) f = Reshape(s, last)
            cut = Slice(f, zero, n) y = Add(cut, x)
        }""",
        lengths(1, 4, 5, 11),
    ),
    "merged pairs": (
        """(float[n] x) => (y) {
            n = Shape(x) odd = Mod(n, two) pads = Concat<axis=0>(zero, odd) p = Pad(x, pads)
            a = Slice(p, zero, end, zero, two) b = Slice(p, one, end, zero, two) s = Sub(a, b)
            m = Add(n, one) half = Div(m, two) y = Reshape(s, half)
        }""",
        lengths(1, 2, 7),
    ),
    "short windows": (
        """(float[1, 1, n] x) => (y) {
            p = AveragePool<kernel_shape=[4], strides=[2]>(x)
            q = MaxPool<kernel_shape=[4], pads=[2, 2]>(p) c = Slice(q, zero, last, last)
            y = Add(p, c)
        }""",
        lengths(4, 5, 19),
    ),
    "either may be 1": (BROADCAST, PAIRS),
    "masked product": (
        """(float[a, n] x, float[b, m] mask) => (y) {
            s = Mul(x, mask) t = Transpose(x) y = MatMul(s, t)
        }""",
        [
            dict(zip("anbm", sizes, strict=True))
            for sizes in [(2, 5, 2, 5), (2, 5, 1, 1), (1, 5, 3, 5), (2, 5, 2, 4), (2, 1, 2, 5)]
        ],
    ),
    "batches and expansion": (
        """(float[a, 2, 3] x, float[b, 3, 2] z) => (y, e) {
            y = MatMul(x, z) s = Shape(z) t = Transpose<perm=[0, 2, 1]>(x) e = Expand(t, s)
        }""",
        [{"a": a, "b": b} for a, b in [(1, 3), (3, 1), (2, 2), (2, 3)]],
    ),
    "same elements": (
        "(float[a, b] x, float[n, 2] z) => (y) { s = Shape(z) y = Reshape(x, s) }",
        [{"a": 3, "b": 4, "n": n} for n in (5, 6)],
    ),
    "reshaped broadcast": (
        """(float[a, 4] x, float[b, 4] z) => (y) {
            t = Add(x, z) a = Shape<end=1>(x) s = Concat<axis=0>(a, last) y = Reshape(t, s)
        }""",
        [{"a": a, "b": b} for a, b in [(1, 3), (3, 1), (2, 2), (2, 3)]],
    ),
    "broadcast reshaped by a product": (
        """(float[a, n] x, float[b, m] z) => (y) {
            t = Add(x, z) a = Shape<end=1>(x) s = Shape(z) mn = Shape<start=1>(t)
            b = Slice(s, zero, one) wide = Mul(mn, b) to = Concat<axis=0>(a, wide)
            y = Reshape(t, to)
        }""",
        [dict(zip("anbm", sizes, strict=True)) for sizes in [(1, 2, 3, 2), (3, 1, 1, 2)]],
    ),
    "long signal": (
        '(float[1, 1, n] x) => (y) { y = Resize(x, "", nearly_all) }',
        lengths(100, 400_001),
    ),
    "scales": (
        """(float[1, 1, n] x) => (y, z, w) {
            y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(
                x, "", third)
            z = Resize(x, "", awkward)
            s = Shape(x) f = Cast<to=1>(s) g = Mul(f, awkward) h = Floor(g) sizes = Cast<to=7>(h)
            w = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(
                x, "", "", sizes)
        }""",
        lengths(3, 10, 12, 30, 90, 101),
    ),
}

CONSTANTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "four": np.int64([4]),
    "last": np.int64([-1]),
    "end": np.int64([2**63 - 1]),
    "rows_of_four": np.int64([-1, 4]),
    "twice": np.float32([1, 1, 2]),
    "third": np.float32([1, 1, 1 / 3]),
    "awkward": np.float32([1, 1, 1.3]),
    "nearly_all": np.float32([1, 1, 0.99]),
    "weights": np.ones((8, 2), np.float32),
    "table": np.ones((16, 4), np.float32),
}


def inputs_at(model: onnx.ModelProto, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        value.name: random.uniform(
            1, 2, [sizes.get(d.dim_param, d.dim_value) for d in value.type.tensor_type.shape.dim]
        ).astype(np.float32)
        for value in model.graph.input
    }


def compiled(cinn_like, model: onnx.ModelProto, device: str, *flags: str) -> Path:
    target = "cpu" if device == "cpu" else "sm_90"
    done = cinn_like(
        "compile", cinn_like.save(model), f"--target={target}", "--output=m.cinn", *flags
    )
    assert done.returncode == 0, done.stderr
    return cinn_like.folder / "m.cinn"


def refusal(cinn_like, program: Path, inputs: dict[str, np.ndarray], device: str) -> str:
    np.savez(cinn_like.folder / "misfit.npz", **inputs)
    done = cinn_like("run", program, f"--device={device}", "--inputs=misfit.npz")
    assert done.returncode == 1, done.stdout
    return done.stderr


@pytest.mark.parametrize("name", MODELS)
def test_one_program_takes_the_sizes_that_onnx_runtime_takes(cinn_like, kernel_device, name):
    text, all_sizes = MODELS[name]
    model = model_from_text(text, CONSTANTS)
    program, peer = compiled(cinn_like, model, kernel_device), onnx_runtime(model)
    for sizes in all_sizes:
        inputs = inputs_at(model, sizes)
        try:
            expected = peer.run(None, inputs)
        except (peer_errors.Fail, peer_errors.RuntimeException, peer_errors.InvalidArgument):
            assert re.search(
                "node '.*input '|input '.*node '",
                refusal(cinn_like, program, inputs, kernel_device),
            )
            continue
        actual = cinn_like.run(program, inputs, device=kernel_device)
        for output, value in zip(model.graph.output, expected, strict=True):
            assert_same(actual[output.name], value, f"{output.name} at {sizes}")


@pytest.mark.parametrize(
    ("text", "sizes", "message"),
    [
        (
            SKIP,
            {"n": 102},
            "node 'y' does not fit size 102 on axis 2 of input 'x'; "
            "the nearest sizes that fit are 99 to 100 and 103 to 104",
        ),
        (
            BROADCAST,
            {"a": 5000, "b": 2},
            "node 'y' does not fit size 5000 on axis 0 of input 'x' with size 2 on axis 0 of input "
            "'z'; the nearest sizes that fit are 1 to 2 on axis 0 of input 'x', or else 1 and 5000 "
            "on axis 0 of input 'z'",
        ),
        (
            "(float[a, 4] x, float[b, 4] z) => (y) { y = Concat<axis=1>(x, z) }",
            {"a": 3, "b": 2},
            "input 'z' is float32[2, 4], but node 'y' needs size 3 on its axis 0; "
            "a is 3 by axis 0 of input 'x'",
        ),
        (
            "(float[n, 4] x) => (y) {s = Shape<end=1>(x) t = Slice(table, zero, s) y = Add(x, t)}",
            {"n": 17},
            "n is 17 by axis 0 of input 'x', but must be from 0 to 16 for node 'y'",
        ),
        (
            "(float[n, 6] x) => (y) { y = Reshape(x, rows_of_four) }",
            {"n": 3},
            "n is 3 by axis 0 of input 'x', but must be a multiple of 2 for node 'y'",
        ),
        (
            MODELS["short windows"][0],
            {"n": 3},
            "n is 3 by axis 2 of input 'x', but must be at least 4 for node 'p'",
        ),
        (
            '(float[a, 1, n] x) => (y) { y = Resize(x, "", third) }',
            {"a": 0, "n": 2**23},
            "n is 8388608 by axis 2 of input 'x', but must be from 0 to 8388607 for node 'y'",
        ),
    ],
    ids=["skip", "broadcast", "concat", "table", "multiple", "window", "scale"],
)
def test_a_refusal_names_the_node_the_input_and_the_sizes_that_fit(cinn_like, text, sizes, message):
    model = model_from_text(text, CONSTANTS)
    program = compiled(cinn_like, model, "cpu")
    assert refusal(cinn_like, program, inputs_at(model, sizes), "cpu").endswith(f": {message}\n")


def test_checks_outlast_ranges_and_a_change_of_precision(cinn_like):
    model = model_from_text(SKIP, CONSTANTS)
    program = compiled(cinn_like, model, "cpu", "--dims=n=4..64:6", "--precision=float16")
    assert "node 'y' does not fit size 6" in refusal(
        cinn_like, program, inputs_at(model, {"n": 6}), "cpu"
    )
    # Without inputs, a run takes the nearest size to the typical one that fits.
    assert "float32[1, 2, 4]" in cinn_like("run", program, "--device=cpu").stdout


def test_equal_extents_have_a_kernel_that_does_not_divide(cinn_like, tmp_path):
    model = model_from_text("(float[a, n] x, float[b, m] z) => (y) { y = Add(x, z) }", {})
    compiled(cinn_like, model, "cpu", "--dump_dir=kernels")
    sources = [path.read_text() for path in sorted((tmp_path / "kernels").glob("*.cc"))]
    assert [bool(re.search(r"residue\(.*size\d", source)) for source in sources] == [False, True]


def test_made_up_inputs_follow_the_sizes_that_are_given(cinn_like):
    model = model_from_text(BROADCAST, CONSTANTS)
    for path in (compiled(cinn_like, model, "cpu"), cinn_like.save(model)):
        done = cinn_like("run", path, "--device=cpu", "--dims=a=7")
        assert "float32[7, 4]" in done.stdout, done.stderr


def test_a_range_may_hold_the_one_size_that_fits(cinn_like):
    model = model_from_text("(float[n, k] x) => (y) { y = MatMul(x, weights) }", CONSTANTS)
    program = compiled(cinn_like, model, "cpu", "--dims=k=1..16")
    inputs = inputs_at(model, {"n": 3, "k": 8})
    actual = cinn_like.run(program, inputs, device="cpu")["y"]
    assert_same(actual, inputs["x"] @ CONSTANTS["weights"], "y")
    done = cinn_like("compile", "model.onnx", "--target=cpu", "--output=m.cinn", "--dims=k=1..4")
    assert "no size for 'k', which node 'y' needs to be 8" in done.stderr


@pytest.mark.parametrize(("axes", "typical"), [("n", "187"), ("h, w", "7, 7")])
def test_windows_raise_the_typical_size_of_an_image_only_a_little(cinn_like, axes, typical):
    one, stride, window = (", ".join([n] * len(axes.split())) for n in ("1", "32", "7"))
    text = f"""(float[1, 1, {axes}] x) => (y) {{
        p = MaxPool<kernel_shape=[{one}], strides=[{stride}]>(x)
        y = AveragePool<kernel_shape=[{window}]>(p)
    }}"""
    program = compiled(cinn_like, model_from_text(text, {}), "cpu")
    assert f"float32[1, 1, {typical}]" in cinn_like("run", program, "--device=cpu").stdout
