"""The C API's --in_place grants an output its input's memory only where that is safe."""

import numpy as np
import pytest
from cinn_like._native import Program

import cinn_like


def granted(build, flag="--in_place=y=x"):
    graph = cinn_like.Graph()
    w, x = (graph.input(name, "float32", [48, 48]) for name in "wx")
    for name, value in build(graph, x, w).items():
        graph.output(name, value)
    program = Program.from_graph(graph, ["--target=cpu", flag])
    return {spec.name: spec.in_place_of for spec in program.outputs}


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x, w: g.op("add", x, w), 1),
        (lambda g, x, w: g.op("softmax", x), 1),
        (lambda g, x, w: g.op("matmul", g.op("matmul", x, w), w), 1),
        (lambda g, x, w: g.op("matmul", x, w), None),
        (lambda g, x, w: g.op("add", x, g.op("transpose", x)), None),
        (lambda g, x, w: g.op("slice", x, axis=0, step=-1), None),
        (lambda g, x, w: g.op("cast", x, to="float16"), None),
    ],
    ids=["map", "row", "read earlier", "dot", "transposed", "reversed", "narrower"],
)
def test_each_element_must_be_read_before_it_is_written(build, expected):
    assert granted(lambda *args: {"y": build(*args)}) == {"y": expected}


def test_an_input_that_a_later_launch_reads_is_kept():
    def build(g, x, w):
        y = g.op("exp", x)
        return {"y": y, "z": g.op("matmul", g.op("matmul", y, w), x)}

    assert granted(build) == {"y": None, "z": None}


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("shift", [0, 16])
def test_a_failed_run_keeps_an_input_that_shares_memory_with_an_output(device, shift):
    g = cinn_like.Graph()
    x, at = g.input("x", "float32", [64]), g.input("at", "int64", [64])
    g.output("y", g.op("add", x, g.op("gather", x, at)))
    model = cinn_like.compile(g, device=device, in_place={"y": "x"})
    memory, backwards = np.arange(80, dtype=np.float32), np.arange(63, -1, -1)
    x, y = memory[:64], memory[shift:][:64]
    with pytest.raises(cinn_like.InvalidArgumentError, match="out of range"):
        model.run([x, backwards + 1], out=[y])
    assert memory.tolist() == list(range(80))
    model.run([x, backwards], out=[y])
    assert y.tolist() == [63] * 64


def test_one_input_goes_to_one_output():
    def build(g, x, w):
        return {"y": g.op("exp", x), "z": g.op("neg", x)}

    assert list(granted(build, "--in_place=y=x,z=x").values()).count(1) == 1


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("y", "not OUTPUT=INPUT"),
        ("y=x,y=w", "given twice"),
        ("q=x", "no output is named 'q'"),
        ("y=q", "no input is named 'q'"),
    ],
)
def test_a_bad_pair_is_refused(pairs, message):
    with pytest.raises(cinn_like.InvalidArgumentError, match=message):
        granted(lambda g, x, w: {"y": g.op("neg", x)}, f"--in_place={pairs}")
