"""Small random graphs at the sizes of real models, each of which makes a few launches."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

from harness import tree_package  # noqa: F401

from cinn_like import Graph, Value

# Each builds its graph, and returns a description and the results.
Family = Callable[[Graph, Random], tuple[str, list[Value]]]

SIDES = (7, 14, 20, 28, 33, 56, 64, 112)
CHANNELS = (3, 8, 16, 24, 37, 64, 96, 144, 256, 672)
LENGTHS = (2, 3, 8, 21, 64, 100, 197, 512, 1024, 4096, 30522)
LEAST_ELEMENTS, MOST_ELEMENTS = 1 << 17, 1 << 22


def any_shape(random: Random, *choices: tuple[int, ...]) -> list[int]:
    while True:
        shape = [random.choice(each) for each in choices]
        if LEAST_ELEMENTS <= math.prod(shape) <= MOST_ELEMENTS:
            return shape


def image(g: Graph, random: Random) -> tuple[Value, list[int], bool]:
    """As [batch, channels, height, width], and whether its channels lie first."""
    batch, channels, side, _ = shape = any_shape(random, (1, 2, 8), CHANNELS, SIDES, SIDES)
    if is_first := random.random() < 0.5:
        return g.input("x", "float32", shape), shape, is_first
    x = g.input("x", "float32", [batch, side, shape[3], channels])
    return g.op("transpose", x, axes=[0, 3, 1, 2]), shape, is_first


def in_layout(g: Graph, y: Value, is_first: bool) -> Value:
    return y if is_first else g.op("transpose", y, axes=[0, 2, 3, 1])


def activated(g: Graph, random: Random, x: Value) -> Value:
    return g.op(random.choice(("relu", "tanh", "sigmoid", "abs")), x)


def transposes(g: Graph, random: Random) -> tuple[str, list[Value]]:
    shape = any_shape(random, *[LENGTHS] * random.choice((2, 2, 3, 4)))
    order = random.sample(range(len(shape)), len(shape))
    a = activated(g, random, g.input("x", "float32", shape))
    both = random.random() < 0.5
    results = [g.op("transpose", a, axes=order), *([a] if both else [])]
    return f"{shape} to axes {order}{', and as it is' if both else ''}", results


def reductions(g: Graph, random: Random) -> tuple[str, list[Value]]:
    shape = any_shape(random, *[LENGTHS] * random.choice((2, 3)))
    axes = sorted(random.sample(range(len(shape)), random.randrange(1, len(shape))))
    x = activated(g, random, g.input("x", "float32", shape))
    op = random.choice(("sum", "reduce_max", "softmax"))
    y = g.op(op, x, axis=axes[0]) if op == "softmax" else g.op(op, x, axes=axes)
    return f"{op} of {shape} over {axes[:1] if op == 'softmax' else axes}", [y]


def norms(g: Graph, random: Random) -> tuple[str, list[Value]]:
    x, shape, is_first = image(g, random)
    axes = random.choice(([0, 2, 3], [2, 3], [1], [1, 2, 3]))
    centred = g.op("sub", x, g.op("mean", x, axes=axes, keep_dims=True))
    variance = g.op("mean", g.op("mul", centred, centred), axes=axes, keep_dims=True)
    y = g.op("mul", centred, g.op("rsqrt", g.op("add", variance, 1e-5)))
    y = activated(g, random, g.op("mul", y, g.input("scale", "float32", [shape[1], 1, 1])))
    return f"norm of {shape} over {axes}, channels first {is_first}", [in_layout(g, y, is_first)]


def pools(g: Graph, random: Random) -> tuple[str, list[Value]]:
    x, shape, is_first = image(g, random)
    op, size = random.choice(("max_pool", "average_pool")), random.choice((2, 3, 5))
    stride = random.choice((1, 2))
    y = g.op(op, x, window=[size] * 2, strides=stride, pads=(size - 1) // 2)
    label = f"{op} {size} by {stride} of {shape}, channels first {is_first}"
    return label, [in_layout(g, y, is_first)]


def convolutions(g: Graph, random: Random) -> tuple[str, list[Value]]:
    x, shape, is_first = image(g, random)
    size, stride, channels = random.choice((1, 3, 3, 5)), random.choice((1, 1, 2)), shape[1]
    groups = channels if random.random() < 0.6 or channels * size > 300 else 1
    outputs = channels if groups > 1 else random.choice(CHANNELS[:7])
    fields: dict[str, Any] = {
        "strides": stride,
        "pads": size // 2,
        "groups": groups,
        "channels_first": is_first,
    }
    op = random.choice(("conv", "conv", "conv_transpose", "conv_weights_gradient"))
    label = f"{op} {size} by {stride} of {shape} to {outputs} in {groups}, first {is_first}"
    if op == "conv_weights_gradient":
        sides = [(side - 1) // stride + 1 for side in shape[2:]]
        extents = [outputs, *sides] if is_first else [*sides, outputs]
        gradient = g.input("gradient", "float32", [shape[0], *extents])
        if not is_first:
            gradient = g.op("transpose", gradient, axes=[0, 3, 1, 2])
        return label, [g.op(op, x, gradient, window=[size] * 2, **fields)]
    both = [outputs, channels // groups] if op == "conv" else [channels, outputs // groups]
    y = g.op(op, x, g.input("w", "float32", [*both, size, size]), **fields)
    y = g.op("mul", y, 1 / (size * size * channels // groups))
    return label, [in_layout(g, activated(g, random, y), is_first)]


FAMILIES: tuple[Family, ...] = (transposes, reductions, norms, pools, convolutions, convolutions)


def sample(random: Random) -> tuple[str, Graph]:
    g = Graph()
    label, results = random.choice(FAMILIES)(g, random)
    for i, result in enumerate(results):
        g.output(f"y{i}", result)
    return label, g
