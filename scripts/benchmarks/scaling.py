#!/usr/bin/env python3
"""Times scatters, scans, sorts, concats and splits on the CPU, at a usual size and at ten times it.

Each should take time in proportion to its updates, its length or its bytes. For a GPU it gives the
estimates, which are no timings.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import tables, timing, tree_package  # noqa: F401

import cinn_like

Case = tuple[cinn_like.Graph, list[Any]]
RANDOM = np.random.default_rng(0)


def graph_of(build: Callable[..., Any], *arrays: Any) -> Case:
    g = cinn_like.Graph()
    results = build(g, *(g.input(f"x{i}", x.dtype.name, x.shape) for i, x in enumerate(arrays)))
    for i, result in enumerate(results if isinstance(results, list) else [results]):
        g.output(f"y{i}", result)
    return g, list(arrays)


def floats(*shape: int) -> Any:
    return RANDOM.random(shape, np.float32)


def scatter(scale: int, hot: bool = False) -> Case:
    count = 50_000 * scale
    indices = RANDOM.integers(0, 10_000, count) * (RANDOM.random(count) > (0.9 if hot else -1))
    return graph_of(
        lambda g, *x: g.op("scatter", *x, combiner="sum"),
        floats(10_000, 64),
        indices,
        floats(count, 64),
    )


def scan(scale: int) -> Case:
    return graph_of(lambda g, x: g.op("scan", x, combiner="sum"), floats(scale << 22))


def sort(scale: int, count: int | None = None) -> Case:
    return graph_of(lambda g, x: g.op("argsort", x, count=count), floats(4, 50_000 * scale))


def concat(scale: int) -> Case:
    """4 MB, from 32 pieces or from 320."""
    pieces = [floats(205, 160 // scale) for _ in range(32 * scale)]
    return graph_of(lambda g, *x: g.op("concat", *x, axis=1), *pieces)


def split(scale: int) -> Case:
    """4 MB, into 32 pieces or into 320."""
    width = 160 // scale

    def pieces(g: cinn_like.Graph, x: cinn_like.Value) -> list[cinn_like.Value]:
        return [g.op("slice", x, axis=1, start=i, end=i + width) for i in range(0, 5120, width)]

    return graph_of(pieces, floats(205, 5120))


CASES: dict[str, Callable[[int], Case]] = {
    "scatter of 50,000 rows": scatter,
    "the same, 90% to one row": lambda scale: scatter(scale, hot=True),
    "scan of 4 million": scan,
    "sort of 4 rows of 50,000": sort,
    "top 50 of the same": lambda scale: sort(scale, 50),
    "concat of 32 pieces, 4 MB": concat,
    "split into 32 pieces, 4 MB": split,
}


def measure(case: Case, seconds: float) -> tuple[float, float, float]:
    """Microseconds on the CPU, the seconds to compile for it, and an H100's estimate."""
    graph, inputs = case
    began = time.perf_counter()
    model = cinn_like.compile(graph, device="cpu", cache_dir="")
    compiling = time.perf_counter() - began
    launches = cinn_like.explain(graph, target="sm_90").data["launches"]
    run = model.bind(inputs, model.run(inputs))
    estimate = sum(launch["estimated_us"] for launch in launches)
    return timing.host_median_us(run, seconds), compiling, estimate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    seconds = parser.parse_args().seconds
    tables.print_heading(
        ("case", "µs", "at ten times", "ratio", "compile s at ten times", "GPU estimate's ratio")
    )
    for name, make in CASES.items():
        usual, large = measure(make(1), seconds), measure(make(10), seconds)
        ratios = [f"{large[i] / usual[i]:.1f}" for i in (0, 2)]
        tables.print_row(
            (name, f"{usual[0]:.0f}", f"{large[0]:.0f}", ratios[0], f"{large[1]:.1f}", ratios[1])
        )


if __name__ == "__main__":
    main()
