"""Branches, loops and computed sizes from the graph builder, and seeded random nests of them."""

import os
import random
import signal
import threading

import numpy as np
import pytest

import cinn_like as api

SEEDS = range(int(os.environ.get("CINN_LIKE_FLOW_SEEDS", "12")))


class WithNumpy:
    """The steps of a random program, on int32 matrices of four columns whose arithmetic wraps."""

    def mix(self, a, b):
        return a * 3 + b.sum(0, dtype=np.int32)

    def square(self, a):
        return a @ (a.T @ a)

    def join(self, a, b):
        return np.concatenate([a, b])[:9]

    def number(self, a):
        return int(a.sum(dtype=np.int32)) % 5

    def head(self, a, b):
        return a[: self.number(b)]

    def branch(self, a, when_true, when_false):
        return when_true() if self.number(a) < 2 else when_false()

    def count(self, a, b, trip):
        stack = []
        for number in range(self.number(a)):
            b = trip(b + number)
            stack.append(b.sum(0, dtype=np.int32))
        return self.join(b, np.int32(stack).reshape(-1, 4))

    def repeat(self, a, trip):
        for _ in range(3):
            if self.number(a) == 0:
                break
            a = trip(a)
        return a


class WithGraph:
    def __init__(self, g):
        self.g, self.op = g, g.op

    def mix(self, a, b):
        return self.op("add", self.op("mul", a, 3), self.op("sum", b, axes=[0]))

    def square(self, a):
        return self.op("matmul", a, self.op("matmul", self.op("transpose", a), a))

    def first_rows(self, a, most):
        return self.op("slice", a, axis=0, end=f"min({self.g.size(a, axis=0)}, {most})")

    def join(self, a, b):
        return self.first_rows(self.op("concat", a, b, axis=0), 9)

    def number(self, a):
        return self.op("mod", self.op("sum", a), 5)

    def head(self, a, b):
        return self.first_rows(a, self.g.size(self.number(b)))

    def branch(self, a, when_true, when_false):
        condition = self.op("less", self.number(a), 2)
        return self.g.branch(condition, lambda: [when_true()], lambda: [when_false()])[0]

    def count(self, a, b, trip):
        def body(number, b):
            b = trip(self.op("add", b, self.op("cast", number, to="int32")))
            return [b, self.op("sum", b, axes=[0])]

        return self.join(*self.g.loop(body, b, count=self.g.size(self.number(a))))

    def repeat(self, a, trip):
        def with_condition(a):
            return [self.op("not_equal", self.number(a), 0), a]

        def body(number, condition, a):
            return with_condition(trip(a))

        return self.g.loop(body, *with_condition(a), count=3, has_condition=True)[1]


def random_block(do, seed, values, depth=0):
    """The seed alone decides the steps. Each may read any earlier value, also of outer blocks."""
    draw, values = random.Random(seed), list(values)
    for _ in range(draw.randint(1, 3) + 2 * (depth == 0)):
        a, b = draw.choice(values[-2:]), draw.choice(values)
        seeds = draw.random(), draw.random()

        def inner(*carried, seed=seeds[0]):
            return random_block(do, seed, [*values, *carried], depth + 1)

        def other(seed=seeds[1]):
            return inner(seed=seed)

        steps = [
            (do.mix, a, b),
            (do.square, a),
            (do.join, a, b),
            (do.head, a, b),
            (do.branch, a, inner, other),
            (do.count, b, a, inner),
            (do.repeat, a, inner),
        ]
        step, *arguments = draw.choice(steps if depth < 2 else steps[:4])
        values.append(step(*arguments))
    return do.mix(values[-1], draw.choice(values))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_nests_match_numpy(seed, cinn_like):
    g = api.Graph()
    given = [g.input("x", "int32", [g.dim("n"), 4]), g.input("y", "int32", [3, 4])]
    g.output("z", random_block(WithGraph(g), seed, given))
    compiled = api.compile(g, device=("cpu", "cpu", "sim")[seed % 3])
    numbers = np.random.default_rng(seed)
    for rows in (5, 0, 1, 8, 5):
        x, y = (numbers.integers(-9, 9, (n, 4), np.int32) for n in (rows, 3))
        expected = random_block(WithNumpy(), seed, [x, y])
        np.testing.assert_array_equal(compiled(x, y), expected, strict=True)
    (path := cinn_like.folder / "nest.pbtxt").write_text(g.text())
    np.testing.assert_array_equal(cinn_like.run(path, {"x": x, "y": y})["z"], expected, strict=True)


def halving():
    """Halves x until its sum is at most 1, and keeps each sum."""
    g = api.Graph()
    x = g.input("x", "float32", [g.dim("n", size=8)])

    def trip(number, condition, x):
        total = g.op("sum", x := g.op("mul", x, 0.5))
        return [g.op("greater", total, 1), x, total]

    with g.named("halve"):
        _, y, sums = g.loop(trip, g.constant(True), x, has_condition=True)
    g.output("y", y)
    g.output("sums", sums)
    return g


def test_an_output_whose_shape_is_computed(kernel_device):
    model = api.compile(halving(), device=kernel_device)
    assert [spec.has_computed_shape for spec in model.outputs] == [False, True]
    x = np.full(8, 2.0**40, np.float32)
    assert model(x)[1].tolist() == [2.0**n for n in range(42, -1, -1)]
    out = [np.empty(8, np.float32), np.empty(3, np.float32)]
    assert model.run([np.ones(8, np.float32)], out=out)[1].tolist() == [4, 2, 1]
    with pytest.raises(api.InvalidArgumentError, match="sums"):
        model.run([x], out=out)


def test_a_loop_that_never_ends_can_be_interrupted():
    model = api.compile(halving(), device="cpu")
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(np.full(8, np.inf, np.float32))
    assert model(np.ones(8, np.float32))[1].tolist() == [4, 2, 1]


def test_so_can_a_loop_whose_count_is_an_input():
    g = api.Graph()
    count = g.input("count", "int64")
    g.output("y", *g.loop(lambda i, x: [g.op("xor", x, i)], count, count=g.size(count)))
    model = api.compile(g, device="cpu")
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(2**40)


def test_a_call_gives_values_of_its_declared_types(kernel_device):
    g = api.Graph()
    x = g.input("x", "float32", [n := g.dim("n")])
    order, top = g.call("rank", g.op("neg", x), results=[("int64", [n]), ("float32", [])])
    g.output("y", g.op("add", g.op("gather", x, order), top))
    model = api.compile(g, device=kernel_device, ops={"rank": lambda x: (x.argsort(), x.max())})
    assert model([1, 3, 2]).tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    "command", ["run --check", "run --check --device=sim", "bench", "explain --html=page.html"]
)
def test_the_commands_show_a_loop(cinn_like, command):
    (cinn_like.folder / "halving.pbtxt").write_text(halving().text())
    done = cinn_like(*command.split(), "halving.pbtxt")
    assert done.returncode == 0, done.stderr
    assert "In each trip of 'halve':" in done.stdout
    assert ("Check passed" in done.stdout) == ("--check" in command)
    if "html" in command:
        assert "each trip of 'halve'" in (cinn_like.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('op: "if" args: "c" body { outputs: "x" }', "takes 2 bodies, but has 1"),
        (
            'op: "if" args: "x" body { outputs: "x" } body { outputs: "x" }',
            "cannot reshape|not a bool",
        ),
        ('op: "if" args: "c" body { outputs: "x" } body { outputs: "c" }', "and the other bool"),
        ('op: "loop" args: "x" body { inputs: ["i", "v"] outputs: "v" }', "neither a count"),
        ('op: "loop" args: "x" count: "2" body { inputs: "v" outputs: "v" }', "1 inputs, not 2"),
        (
            'op: "loop" args: "x" count: "2" body { inputs: ["i", "v"] outputs: "i" }',
            "becomes int64",
        ),
        (
            'op: "loop" count: "2" body { inputs: "i"\nnode { name: "z" op: "nope" } }',
            "line 4: node 'z'",
        ),
        ('op: "loop" count: "2" body { inputs: "i" outputs: ["i", "x"] }', "gives 2 values"),
    ],
)
def test_a_mistake_is_named(nodes, message, tmp_path):
    (path := tmp_path / "graph.pbtxt").write_text(f"""version: 1
        input {{ name: "x" type: "float32[2]" }} input {{ name: "c" type: "bool" }}
        node {{ name: "y" {nodes} }} output {{ name: "y" }}""")
    with pytest.raises(api.InvalidArgumentError, match=message):
        api.compile(path, device="cpu")
