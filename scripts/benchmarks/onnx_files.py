#!/usr/bin/env python3
"""Compiles ONNX files with their dimensions open, and runs them on the CPU beside ONNX Runtime.

    onnx_files.py FOLDER... [--threads=1]

Each folder has a model.onnx, and its inputs by name in 0.npz. A compile starts from an empty cache.
The two take turns, and a time is the median of the rounds, with the call from Python. The error is
the largest among the outputs, relative to ONNX Runtime's in the 2-norm.
"""

import argparse
import math
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from harness import accuracy, timing, tree_package  # noqa: F401


def row(folder: Path, threads: int, rounds: int) -> tuple[str, float]:
    """A line of a Markdown table, and our speed-up."""
    import cinn_like

    start = time.perf_counter()
    ours = cinn_like.compile(folder / "model.onnx", device="cpu", threads=threads, cache_dir="")
    seconds = time.perf_counter() - start
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(folder / "model.onnx", options)
    with np.load(folder / "0.npz") as file:
        inputs = {spec.name: file[spec.name] for spec in ours.inputs}
    runs = (lambda: ours.run(inputs), lambda: peer.run(None, inputs))
    pairs = zip(*(run() for run in runs), strict=True)
    error = max(accuracy.by_norm(a, b) if a.shape == b.shape else math.inf for a, b in pairs)
    samples = [[timing.host_median_us(run, 0.2, 1) for run in runs] for _ in range(rounds)]
    own, other = np.median(samples, axis=0) / 1000
    cells = f"{error:.0e} | {seconds:.1f} | {own:.3g} | {other:.3g} | {other / own:.2f}"
    return f"| {folder.name} | {cells} |", other / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| model | error | compile, s | ours, ms | ONNX Runtime, ms | speed-up |")
    speed_ups = []
    for folder in args.folders:
        line, speed_up = row(folder, args.threads, args.rounds)
        speed_ups.append(speed_up)
        print(line, flush=True)
    print(f"geometric mean {statistics.geometric_mean(speed_ups):.2f}")


if __name__ == "__main__":
    main()
