#!/usr/bin/env python3
"""Times a suite of workloads in cinn_like, PyTorch and JAX on this machine's GPU.

Each peer's column is its fastest spelling whose results agree with ours. Without a GPU, it compares
the results at small sizes and times nothing. The exit status is 1 if a result differs, if anything
failed to run, or if the budget ran out.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import catalog
import numpy as np
from suites import FEWER_BYTES, SUITES, Case
from timing import Batch

PEERS = ("eager", "compile", "max-autotune", "jax")
COLUMNS = ("workload", "ours", "GB/s", *PEERS, "best peer / ours", "peers agreeing")
# In the 2-norm. It is loose, since eager PyTorch rounds to float16 after every op.
TOLERANCE = 1e-2

Result = dict[str, Any]


def relative_error(actual: Iterable[Any], expected: Iterable[Any]) -> float:
    """The worst over the outputs. Their shapes and types must agree."""
    errors = []
    for got, want in zip(actual, expected, strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            raise ValueError(f"got {got.dtype}{got.shape}, expected {want.dtype}{want.shape}")
        # A prime stride bounds the cost, and still reaches every row and column.
        stride = 1 if want.size < 1 << 22 else 13
        got, want = (array.ravel()[::stride].astype(np.float64) for array in (got, want))
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    return float(np.max(errors))


def try_peer(measure: Callable[[], Any], ours: list[Any]) -> Result:
    try:
        outputs, median_us = measure()
        error = relative_error(outputs, ours)
    except Exception as failure:  # A peer's compiler may raise anything.
        return {"failure": f"{type(failure).__name__}: {failure}"[:2000]}
    if not error <= TOLERANCE:
        return {"failure": f"its results differ from ours by {error:.3g}"}
    return {"median_us": median_us, "error": error}


def run_case(
    args: argparse.Namespace, case: Case, frameworks: list[ModuleType], l2_bytes: int | None
) -> Result | None:
    """Nothing if time ran out, since a comparison with only some of the peers would flatter us."""
    dims = case.dims if l2_bytes else case.small_dims
    inputs = catalog.make_inputs(case.workload, dims)
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            f"--device={'cuda' if l2_bytes else 'sim'}",
            catalog.dims_flag(dims),
            *case.flags,
            catalog.save_inputs(inputs, Path(folder, "inputs.npz")),
            *["--tune"] * args.tune,
        ]
        file = Path(folder, "outputs.npz")
        try:
            report, _ = catalog.invoke(
                args.binary, "run", case.workload, *flags, f"--outputs={file}"
            )
            if l2_bytes:
                report, _ = catalog.invoke(args.binary, "bench", case.workload, *flags)
        except catalog.CommandFailed as failure:
            return {"failure": str(failure), "peers": []}
        with np.load(file) as archive:
            ours = list(archive.values())
    floor_bytes = int(report["floor_bytes"])
    batch = Batch.outgrowing(l2_bytes, floor_bytes) if l2_bytes else None
    peers = []
    for peer, spelling, measure in (v for f in frameworks for v in f.variants(case.workload)):
        if time.monotonic() > args.deadline:
            return None
        outcome = try_peer(partial(measure, inputs, batch), ours)
        peers.append({"peer": peer, "spelling": spelling, **outcome})
    median_us = report["median_us"] if l2_bytes else None
    return {"median_us": median_us, "floor_bytes": floor_bytes, "peers": peers, "report": report}


def best_us(result: Result, peers: Iterable[str] = PEERS) -> float | None:
    times = [p["median_us"] for p in result["peers"] if p["peer"] in peers and p.get("median_us")]
    return min(times, default=None)


def speedup(result: Result) -> float | None:
    best = best_us(result)
    return best / result["median_us"] if best else None


def print_result(label: str, result: Result) -> None:
    ours = result.get("median_us")
    figures = [ours, ours and result["floor_bytes"] / ours / 1000]
    figures += [best_us(result, [peer]) for peer in PEERS]
    ratio = speedup(result)
    agreeing = sum("failure" not in peer for peer in result["peers"])
    catalog.print_row(
        [label, *(f"{figure:.1f}" if figure else "-" for figure in figures)]
        + [f"{ratio:.2f}" if ratio else "-", f"{agreeing} of {len(result['peers'])}"]
    )


def summarize(results: dict[str, Result], cases: list[Case]) -> list[str]:
    ratios = {label: ratio for label, result in results.items() if (ratio := speedup(result))}
    if not ratios:
        return []
    worst = min(ratios, key=lambda label: ratios[label])
    lines = [f"Least speed-up over the best peer: {ratios[worst]:.2f}, on {worst}"]
    for case in cases:
        if case.goal and ratios.get(case.label, math.inf) < case.goal:
            lines.append(f"Short of its goal of {case.goal}: {case.label}")
    for what, names, goal in (
        ("workloads", catalog.MEMORY_BOUND, 1.15),
        ("where the peers move more bytes", FEWER_BYTES, 1.3),
    ):
        if timed := [ratios[name] for name in names if name in ratios]:
            mean = statistics.geometric_mean(timed)
            over = f"{len(timed)} of the {len(names)} {what}"
            lines.append(f"Geometric mean over {over}: {mean:.2f} (goal: {goal})")
    return lines


def list_failures(results: dict[str, Result]) -> list[str]:
    lines = [f"{label}: {r['failure']}" for label, r in results.items() if "failure" in r]
    for label, result in results.items():
        for peer in result["peers"]:
            if "failure" in peer:
                lines.append(f"{label}, {peer['peer']}, {peer['spelling']}: {peer['failure']}")
    return lines


def plot(record: Result, path: Path) -> None:
    """Draws the bandwidth that each reaches, counting inputs and outputs once."""
    results = {label: r for label, r in record["results"].items() if r.get("median_us")}
    figure = importlib.import_module("matplotlib.figure").Figure((11, 6), layout="constrained")
    axes = figure.subplots()
    for who in ("cinn_like", *PEERS):
        rates = [
            r["floor_bytes"] / 1000 / (us or math.nan)
            for r in results.values()
            for us in [r["median_us"] if who == "cinn_like" else best_us(r, [who])]
        ]
        axes.plot(list(results), rates, "D" if who == "cinn_like" else "o", label=who)
    axes.axhline(record["copy_gb_per_s"], color="gray", linestyle="--", label="copy")
    axes.set(title=record["device"], ylabel="GB/s of inputs and outputs", ylim=(0, None))
    axes.tick_params("x", labelrotation=90)
    axes.legend()
    figure.savefig(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("peers.json"), help="and a .png by it")
    parser.add_argument("--resume", action="store_true", help="keep what --output has already")
    parser.add_argument("--suite", choices=SUITES, default="memory", help="default: %(default)s")
    parser.add_argument(
        "--sweep", action="store_const", dest="suite", const="rows", help="--suite=rows"
    )
    parser.add_argument("--tune", action="store_true", help="pass --tune to cinn_like")
    parser.add_argument(
        "--budget", type=float, default=480, metavar="SECONDS", help="start nothing after this"
    )
    suite = SUITES[parser.parse_known_args()[0].suite]
    args = catalog.parse_arguments(parser, dict.fromkeys(case.workload for case in suite))
    args.cases = [case for case in suite if not args.names or case.workload in args.names]
    if not args.output.parent.is_dir():
        parser.error(f"{args.output.parent} is not a folder")
    args.deadline = time.monotonic() + args.budget
    return args


def main() -> int:
    args = parse_arguments()
    # By default JAX would take most of the GPU's memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        torch, jax = (importlib.import_module(f"peers_{name}") for name in ("torch", "jax"))
    except ModuleNotFoundError as missing:
        raise SystemExit(f"This needs PyTorch and JAX: {missing}") from None
    device, l2_bytes = torch.card() or ("none", None)
    setting = {"device": device, "torch": torch.VERSION, "jax": jax.VERSION, "tune": args.tune}
    record = {**setting, "copy_gb_per_s": l2_bytes and torch.copy_gb_per_s(), "results": {}}
    if args.resume and args.output.is_file():
        earlier = json.loads(args.output.read_text())
        if any(earlier[key] != value for key, value in setting.items()):
            raise SystemExit(f"{args.output} is from another card, other versions or other flags")
        record["results"] = earlier["results"]
    results = record["results"]

    if l2_bytes:
        print(f"Microseconds on the {device}, which copies {record['copy_gb_per_s']:.0f} GB/s.\n")
    else:
        print("There is no GPU, so this compares results at small sizes and times nothing.\n")
    catalog.print_heading(COLUMNS)
    cases: list[Case] = args.cases
    for case in cases:
        if case.label not in results and time.monotonic() < args.deadline:
            if result := run_case(args, case, [torch, jax], l2_bytes):
                results[case.label] = result
                args.output.write_text(json.dumps(record, indent=1) + "\n")
        if case.label in results:
            print_result(case.label, results[case.label])
    print("", *summarize(results, cases), sep="\n", flush=True)

    failures = list_failures(results)
    if left := [case.label for case in cases if case.label not in results]:
        failures.append(f"Out of time for {', '.join(left)}. Run again with --resume.")
    for line in failures:
        print(line, file=sys.stderr)
    if l2_bytes and importlib.util.find_spec("matplotlib"):
        plot(record, args.output.with_suffix(".png"))
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
