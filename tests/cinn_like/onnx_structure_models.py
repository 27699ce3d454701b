"""ONNX models with branches, loops, recurrent layers and sizes that depend on data.

Each is "(inputs) => (outputs) { nodes }" with open dimensions. An input named like `w_3x4` is a
random constant of that shape.
"""

import itertools
import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "five": np.int64(5),
    "endless": np.int64(2**63 - 1),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "many": np.int64([1000]),
    "three": np.int64([3]),
    "rest": np.int64([-1]),
    "yes": np.array(True),
    "nought": np.float32(0),
    "half": np.float32(0.5),
    "ten": np.float32(10),
    "overlap": np.float32([0.2]),
    "least": np.float32([-0.3]),
    "blocks": np.int64([2, 3]),
}

BRANCHES_AND_LOOPS = {
    "branches of different shapes": """(float[n, 4] x) => (y, z) {
        s = ReduceSum<keepdims=0>(x)  c = Greater(s, nought)  t = Tanh(x)
        y, z = If<then_branch = a () => (p, q) { p = MatMul(t, w_4x3)  q = Exp(s) },
                  else_branch = b () => (p, q) { p = Concat<axis=0>(x, t)  q = Neg(s) }>(c) }""",
    "a branch on a size, within another": """(float[n, m] x) => (y) {
        k = Size(x)  c = Greater(k, five)
        y = If<then_branch = a () => (p) {
                   s = ReduceSum<keepdims=0>(x)  d = Less(s, nought)
                   p = If<then_branch = a () => (r) { r = Neg(x) },
                          else_branch = b () => (r) { r = Mul(x, s) }>(d) },
               else_branch = b () => (p) { p = Transpose(x) }>(c) }""",
    "a counted loop that slices by its trip": """(float[n, 4] x) => (y, z) {
        d = Shape(x)  count = Gather(d, zero)  start = ReduceSum(x, first)
        y, z = Loop<body = b (int64 i, bool c, float[1, 4] v) => (bool e, float[1, 4] u, o) {
            a = Unsqueeze(i, first)  b = Add(a, second)  row = Slice(x, a, b, first)
            p = MatMul(v, w_4x4)  q = Add(p, row)  u = Tanh(q)  o = Neg(u)  e = Identity(c)
        }>(count, yes, start) }""",
    "a loop whose value grows until a condition": """(float[n, 2] x) => (y, z) {
        y, z = Loop<body = b (int64 i, bool c, float[?, 2] v) => (bool e, float[?, 2] u, float s) {
            u = Concat<axis=0>(v, x)  s = ReduceL1<keepdims=0>(u)  e = Less(s, ten)
        }>(endless, yes, x) }""",
    "a scan in both directions": """(float[n, m] x, float[m, n] v) => (y, z) {
        start = ReduceMax<keepdims=0>(x, first)
        y, z = Scan<num_scan_inputs=2, scan_input_axes=[0, 1], scan_input_directions=[0, 1],
                    scan_output_axes=[1], scan_output_directions=[1],
                    body = b (float[m] s, float[m] p, float[m] q) => (float[m] t, float[m] o) {
            r = Mul(p, q)  t = Add(s, r)  o = Sub(t, p) }>(start, x, v) }""",
    "items appended by each of any number of trips": """(float[n, m] x) => (y, z, k) {
        rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)  p = Gather(x, zero)
        start = SequenceConstruct(p)
        all, y = Loop<body = b (int64 i, bool c, seq(float[?]) s, float[?] v)
                               => (bool e, seq(float[?]) t, float[?] u) {
            q = SequenceAt(rows, i)  u = Add(v, q)  t = SequenceInsert(s, u)  e = Identity(c)
        }>(count, yes, start, p)
        z = ConcatFromSequence<axis=0>(all)  k = SequenceLength(all) }""",
    "a loop over items of different shapes": """(float[n, 2] x, float[m, 3] v) => (y) {
        maps = SequenceConstruct(x, v, x)  count = SequenceLength(maps)
        y = Loop<body = b (int64 i, bool c, float s) => (bool e, float t) {
            q = SequenceAt(maps, i)  r = ReduceSum<keepdims=0>(q)  t = Add(s, r)  e = Identity(c)
        }>(count, yes, nought) }""",
    "sequences": """(float[n, 5] x) => (y, z, k) {
        parts = SplitToSequence<axis=1>(x, two)  fewer = SequenceErase(parts, one)
        none = SequenceEmpty()
        all = Loop<body = b (int64 i, bool c, seq(float[?, ?]) s) => (bool e, seq(float[?, ?]) t) {
            p = SequenceAt(fewer, i)  q = Neg(p)  t = SequenceInsert(s, q, zero)  e = Identity(c)
        }>(two, yes, none)
        y = ConcatFromSequence<axis=1>(all)  k = SequenceLength(parts)
        pair = SequenceConstruct(x, x)
        mapped = SequenceMap<body = b (float[?, ?] p) => (float[?, ?] q) { q = Exp(p) }>(pair)
        z = ConcatFromSequence<axis=-1, new_axis=1>(mapped) }""",
}

COMPUTED_SIZES = {
    "a mask's elements, read and written back": """(float[n, m] x) => (at, y, z) {
        c = Greater(x, half)  at = NonZero(c)  t = Transpose(at)  y = GatherND(x, t)
        e = Exp(y)  z = ScatterND(x, t, e) }""",
    "compress": """(float[n, m] x, bool[m] c) => (y, z) {
        y = Compress<axis=1>(x, c)  z = Compress(x, c) }""",
    "unique": """(int64[n, m] x) => (a, b, c, d, e, f, g, h) {
        a, b, c, d = Unique(x)  e, f, g, h = Unique<axis=0, sorted=0>(x) }""",
    "ranges and shapes from values": """(int64[n] x, float[n, 6] v) => (a, b, c, d, e) {
        top = ReduceMax<keepdims=0>(x)  a = Range(one, top, two)
        real = Cast<to=1>(top)  b = Range(half, real, half)
        k = Unsqueeze(top, first)  p = Add(k, second)  s = Concat<axis=0>(p, three)
        c = ConstantOfShape(s)  d = Slice(v, k, many, second)
        r = Min(s, second)  q = Mod(r, three)  u = Mul(q, blocks)  t = Concat<axis=0>(u, rest)
        opaque = Max(t, rest)  e = Reshape(v, opaque) }""",
    "values beyond any size": """(int64[n] x, float[n, 6] v) => (a, b, c) {
        top = ReduceMax<keepdims=0>(x)  late = Sub(endless, five)  start = Add(late, top)
        end = Add(start, two)  a = Range(start, end, one)
        ends = Unsqueeze(start, first)  b = Slice(v, first, ends, first)
        k = Unsqueeze(top, first)  missing = Min(k, rest)  s = Concat<axis=0>(missing, three)
        c = Reshape(v, s) }""",
    "suppression": """(float[2, n, 4] boxes, float[2, 3, n] scores) => (a, b, c) {
        sizes = Abs(boxes)
        a = NonMaxSuppression(boxes, scores, many, overlap, least)
        b = NonMaxSuppression<center_point_box=1>(sizes, scores, three, overlap)
        c = NonMaxSuppression(boxes, scores, many, overlap, ten) }""",
}

SAMPLES = {
    "regions": """(float[2, 3, m, 7] x, float[n, 4] r, int64[n] b) => (y, z, v) {
        p = Abs(r)  c = CumSum(p, one)  i = Mod(b, two)
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=2.5>(x, c, i)
        z = RoiAlign<output_height=3, sampling_ratio=2, mode="max">(x, c, i)
        v = RoiAlign<output_width=2, coordinate_transformation_mode="output_half_pixel">(x, c, i)
    }""",
    "an affine grid": """(float[n, 2, 3] t, float[n, 2, m, 4] x) => (y) {
        s = Shape(x)  y = AffineGrid(t, s) }""",
    "windows put back": """(float[2, 2, n, m] small) => (y, z) {
        x = Pad(small, pads)  s = Shape(x)  image = Shape<start=2>(x)
        p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)
        y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i, s)
        c = Conv<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]>(x, w_12x2x2x3)
        flat = Reshape(c, planes)
        z = Col2Im<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]>(flat, image, blocks) }""",
    "a spectrogram": """(float[n, m, 1] short) => (y) {
        x = Tile(short, longer)  z = STFT(x, five, w_20)  bands = Transpose<perm=[0, 1, 3, 2]>(z)
        mel = MelWeightMatrix(five, twenty, rate, ten, highest)  y = MatMul(bands, mel) }""",
    "transforms of open lengths": """(float[2, n, m, 2] x) => (y, z) {
        y = DFT(x)  z = DFT<inverse=1>(x, five, one) }""",
} | {
    f"{mode} samples with {padding}": f"""(float[2, 3, n, m] x, float[2, m, 5, 2] g) => (y, z) {{
        y = GridSample<mode="{mode}", padding_mode="{padding}">(x, g)
        z = GridSample<mode="{mode}", padding_mode="{padding}", align_corners=1>(x, g) }}"""
    for mode, padding in itertools.product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    )
}
CONSTANTS |= {
    "pads": np.int64([0, 0, 2, 2, 0, 0, 1, 3]),
    "planes": np.int64([2, 12, -1]),
    "longer": np.int64([1, 23, 1]),
    "twenty": np.int64(20),
    "rate": np.int64(8000),
    "highest": np.float32(4000),
}


def recurrent(op: str, gates: int, options: str, rest: str = "") -> str:
    """A layer of 3 inputs and 5 hidden units. `rest` follows its biases."""
    ways = 2 if "bidirectional" in options else 1
    outputs = "y, h, c" if op == "LSTM" else "y, h"
    weights = f"w_{ways}x{5 * gates}x3, w_{ways}x{5 * gates}x5, w_{ways}x{10 * gates}"
    return f"""(float[n, m, 3] x, int64[m] some, float[{ways}, m, 5] start) => ({outputs}) {{
        d = Shape<end=1>(x)  most = Add(d, second)  long = Mod(some, most)
        lengths = Cast<to=6>(long)  other = Neg(start)
        {outputs} = {op}<hidden_size=5, {options}>(x, {weights}{rest}) }}"""


BOTH = 'direction="bidirectional"'
RECURRENT = {
    "a plain RNN": recurrent("RNN", 1, 'direction="forward"'),
    "an RNN with other functions": recurrent(
        "RNN", 1, f'{BOTH}, activations=["Softsign", "Relu"], clip=0.7', ", lengths, start"
    ),
    "a reverse GRU": recurrent("GRU", 3, 'direction="reverse"', ", lengths, start"),
    "PyTorch's GRU": recurrent("GRU", 3, f"{BOTH}, linear_before_reset=1", ', "", start'),
    "an LSTM with peepholes": recurrent("LSTM", 4, BOTH, ", lengths, start, other, w_2x15"),
    "an LSTM with coupled gates": recurrent(
        "LSTM",
        4,
        'input_forget=1, clip=0.6, activations=["HardSigmoid", "ScaledTanh", "Affine"], '
        "activation_alpha=[0.3, 0.9, 1.5], activation_beta=[0.4, 0.8, 0.1]",
        ', "", start, other',
    ),
}

MODELS = BRANCHES_AND_LOOPS | COMPUTED_SIZES | SAMPLES | RECURRENT

# It takes a seed.
RANDOM_OPS = """(float[n] x, float[2, 3] logits) => (a, b, c, d, e, f, g) {
    a = RandomUniformLike<low=2.0, high=4.0>(x)  b = RandomNormalLike<mean=1.0, scale=3.0>(x)
    c = RandomUniform<shape=[20000], dtype=10>()  d = RandomNormal<shape=[20000], seed=%s>()
    e = Bernoulli(x)  f = Multinomial<sample_size=20000>(logits)  g = Dropout(x, half, yes) }"""


def parse(text: str) -> onnx.ModelProto:
    opsets = '["" : 20, "com.microsoft" : 1, "my" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> g {text}")
    random = np.random.default_rng(0)
    for name in sorted(set(re.findall(r"\w+", text))):
        value = CONSTANTS.get(name)
        if name.startswith("w_"):
            value = random.normal(0, 0.5, [int(n) for n in name[2:].split("x")]).astype(np.float32)
        if value is not None:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def inputs_for(model: onnx.ModelProto, seed: int, **sizes: int) -> dict[str, np.ndarray]:
    random, inputs = np.random.default_rng(seed), {}
    for declared in model.graph.input:
        kind = declared.type.tensor_type
        shape = [sizes.get(extent.dim_param, extent.dim_value) for extent in kind.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 4, shape)
        inputs[declared.name] = np.asarray(values).astype(dtype)
    return inputs
