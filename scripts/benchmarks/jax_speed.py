#!/usr/bin/env python3
"""Times the 18 memory-bound workloads, written in JAX, under cinn_like.jax.jit and under jax.jit.

Both run in this process on the CPU, in float32, and take turns. Each gets its fastest spelling, and
a time includes the call from Python. Our results must match XLA's by the accuracy rule.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import accuracy, timing, tree_package  # noqa: F401
from on_cpu import framework, suites
from on_cpu.suites import Case


def race(case: Case, rounds: int) -> dict[str, float]:
    """Each contender's time in microseconds."""
    import cinn_like.jax
    import jax
    from spellings import xla

    def run(function: Callable[..., Any]) -> Any:
        return jax.block_until_ready(function(*inputs))

    suites.write_inputs(case)
    inputs = [jax.device_put(np.array(x)) for x in case.load("inputs").values()]
    runs = []
    for spellings in (xla.SPELLED_OUT, xla.FEWER_PASSES):
        if spelling := spellings.get(case.workload):
            ours, theirs = cinn_like.jax.jit(spelling, fallback="error"), jax.jit(spelling)
            for got, want in zip(run(ours), run(theirs), strict=True):
                if (
                    not (error := accuracy.by_rule(np.asarray(got), np.asarray(want)))
                    <= suites.TOLERANCE
                ):
                    raise SystemExit(f"{case.label}: our result is off by {error:.2g}")
            runs += [("ours", partial(run, ours)), ("XLA", partial(run, theirs))]
    samples = [[timing.host_median_us(call, 0.15) for _, call in runs] for _ in range(rounds)]
    medians = list(zip((who for who, _ in runs), np.median(samples, axis=0), strict=True))
    return {name: min(time for who, time in medians if who == name) for name in ("ours", "XLA")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # With this allocator, neither pays a page fault for each new output.
        tunables = framework.environment(len(os.sched_getaffinity(0)), Path(folder))[
            "GLIBC_TUNABLES"
        ]
    if os.environ.get("GLIBC_TUNABLES") != tunables:
        os.execve(
            sys.executable,
            [sys.executable, *sys.argv],
            os.environ | {"GLIBC_TUNABLES": tunables, "JAX_PLATFORMS": "cpu"},
        )

    import jax
    from spellings import xla

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    xla.f16 = jax.numpy.float32
    for suite in suites.SUITES[:2]:
        print(f"{suite.title:24}{'ours, us':>12}{'XLA, us':>12}{'ratio':>8}")
        ratios = []
        for name, sizes in suites.WORKLOADS.items():
            with tempfile.TemporaryDirectory() as folder:
                case = Case(name, name, sizes[suite.name == "cache"], root=Path(folder))
                times = race(case, args.rounds)
            ratios.append(times["XLA"] / times["ours"])
            print(
                f"{name:24}{times['ours']:12.0f}{times['XLA']:12.0f}{ratios[-1]:8.2f}", flush=True
            )
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}\n")


if __name__ == "__main__":
    main()
