#!/usr/bin/env python3
"""Times suites of workloads in cinn_like, PyTorch and JAX on this machine's GPU.

Workers compile side by side, and take turns to time and to tune. Each peer's column is its fastest
spelling whose results agree with ours. Without a GPU, it compares the results at small sizes and
times nothing. The exit status is 1 if a result differs, if anything failed to run, or if the budget
ran out.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import catalog
import numpy as np
import suites
import timing
import trials
import workers
from suites import FEWER_BYTES, MODEL_BATCHES, SUITES, Case
from trials import OURS, Result, Trial

PEERS = ("eager", "compile", "max-autotune", "jax")
COLUMNS = ("workload", "ours", "GB/s", *PEERS, "best peer / ours", "peers agreeing")
# In the 2-norm. It is loose, since eager PyTorch rounds to float16 after every op.
TOLERANCE = 1e-2
# JAX gives none of the GPU's memory back.
JAX_WORKERS = 2
WORKER_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def relative_error(actual: Iterable[Any], expected: Iterable[Any]) -> float:
    """The worst over the outputs' samples. Their shapes and types must agree."""
    errors = []
    for (got_type, got), (wanted_type, want) in zip(actual, expected, strict=True):
        if got_type != wanted_type:
            raise ValueError(f"got {got_type}, expected {wanted_type}")
        got, want = got.astype(np.float64), want.astype(np.float64)
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    return float(np.max(errors))


def judge(outcome: Result, ours: Result) -> Result:
    if "failure" in outcome:
        return outcome
    try:
        error = relative_error(outcome["samples"], ours["samples"])
    except ValueError as failure:
        return {"failure": str(failure)}
    if not error <= TOLERANCE:
        return {"failure": f"its results differ from ours by {error:.3g}"}
    return {"median_us": outcome["median_us"], "error": error}


def run_trials(
    bench: trials.Bench, wanted: list[Trial], count: int, deadline: float
) -> Iterator[tuple[Trial, Result]]:
    """As they end, until the deadline."""
    pools = [
        (count, [trial for trial in wanted if trial.peer != "jax"]),
        (min(count, JAX_WORKERS), [trial for trial in wanted if trial.peer == "jax"]),
    ]
    return workers.run(partial(trials.run, bench), pools, deadline)


class Tally:
    """The results by label. A peer's outcome waits for ours, to be compared with it."""

    def __init__(self, earlier: dict[str, Result]) -> None:
        self.results = earlier
        self.ours: dict[str, Result] = {}
        self.waiting: list[tuple[Trial, Result]] = []

    def is_settled(self, trial: Trial) -> bool:
        """A failure settles it too, since a race might pass on a second run."""
        if (result := self.results.get(trial.case.label)) is None:
            return False
        tried = [(OURS, ""), *((p["peer"], p["spelling"]) for p in result["peers"])]
        return "failure" in result or (trial.peer, trial.spelling) in tried

    def add(self, trial: Trial, outcome: Result) -> None:
        label = trial.case.label
        if trial.peer == OURS:
            self.ours[label] = outcome
            own = {key: value for key, value in outcome.items() if key != "samples"}
            earlier = self.results.get(label, {"peers": []})
            self.results[label] = own | {
                k: earlier[k] for k in ("peers", "without") if k in earlier
            }
        else:
            self.waiting.append((trial, outcome))
        if label not in self.ours:
            return
        ready = [entry for entry in self.waiting if entry[0].case.label == label]
        self.waiting = [entry for entry in self.waiting if entry[0].case.label != label]
        for peer, theirs in ready if "failure" not in self.ours[label] else ():
            names = {"peer": peer.peer, "spelling": peer.spelling}
            self.results[label]["peers"].append(names | judge(theirs, self.ours[label]))

    def finish(self, label: str, without: list[str]) -> None:
        """Notes that all peers but those have had their turn, in this run or an earlier one."""
        result = self.results[label]
        result["without"] = [peer for peer in result.get("without", PEERS) if peer in without]


def best_us(result: Result, peers: Iterable[str] = PEERS) -> float | None:
    times = [p["median_us"] for p in result["peers"] if p["peer"] in peers and p.get("median_us")]
    return min(times, default=None)


def speedup(result: Result) -> float | None:
    best = best_us(result)
    return best / result["median_us"] if best and result.get("median_us") else None


def print_result(label: str, result: Result) -> None:
    ours = result.get("median_us")
    figures = [ours, ours and result.get("floor_bytes", 0) / ours / 1000]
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
    if lacking := [peer for peer in PEERS if any(peer in r["without"] for r in results.values())]:
        lines.append(
            f"The best peer may be missing, since these were left out: {', '.join(lacking)}"
        )
    return lines


def finished(results: dict[str, Result], cases: list[Case]) -> dict[str, Result]:
    """A comparison with only some of the peers that were asked for would flatter us."""
    return {c.label: results[c.label] for c in cases if "without" in results.get(c.label, {})}


def print_results(results: dict[str, Result], cases: list[Case]) -> None:
    catalog.print_heading(COLUMNS)
    for label, result in results.items():
        print_result(label, result)
    print("", *(f"- {line}" for line in summarize(results, cases)), sep="\n", flush=True)


def list_failures(results: dict[str, Result]) -> list[str]:
    lines = [f"{label}: {r['failure']}" for label, r in results.items() if "failure" in r]
    for label, result in results.items():
        for peer in result["peers"]:
            if "failure" in peer:
                lines.append(f"{label}, {peer['peer']}, {peer['spelling']}: {peer['failure']}")
    return lines


def plot(record: Result, path: Path) -> None:
    """Draws the bandwidth that each reaches on the memory-bound cases."""
    labels = [case.label for case in SUITES["memory"] + SUITES["rows"]]
    results = {k: r for k in labels if (r := record["results"].get(k, {})).get("median_us")}
    if not results:
        return
    figure = importlib.import_module("matplotlib.figure").Figure((10, 5), layout="constrained")
    axes = figure.subplots()
    for who, marker in zip((*PEERS, OURS), "o^vsD", strict=True):
        rates = [
            r["floor_bytes"] / 1000 / (us or math.nan)
            for r in results.values()
            for us in [r["median_us"] if who == OURS else best_us(r, [who])]
        ]
        colour = "black" if who == OURS else None
        axes.plot(list(results), rates, marker, color=colour, markersize=5, label=who)
    axes.axhline(record["copy_gb_per_s"], color="gray", linestyle="--", label="copy")
    axes.set(title=record["device"], ylabel="GB/s of inputs and outputs", ylim=(0, None))
    axes.tick_params("x", labelrotation=90, labelsize=8)
    axes.grid(axis="x", alpha=0.2)
    figure.legend(loc="outside right upper")
    figure.savefig(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("peers.json"), help="and a .png by it")
    add("--resume", action="store_true", help="run only what --output lacks")
    add("--suite", action="append", choices=SUITES, help="one or more; default: memory")
    add("--sweep", action="append_const", dest="suite", const="rows", help="--suite=rows")
    add("--without", action="append", choices=PEERS, default=[], help="a peer to leave out")
    add("--small", action="store_true", help="act as without a GPU, but for --device")
    add("--device", choices=("auto", "cuda"), default="auto", help="cuda: never the simulator")
    add("--tune-models", action="store_true", help="also time max-autotune on the models")
    add("--folder", type=Path, help="keeps the models' ONNX exports")
    add("--workers", type=int, default=max(1, len(os.sched_getaffinity(0)) - 1 - JAX_WORKERS))
    add("--budget", type=float, default=480, metavar="SECONDS", help="stop after this")
    args = suites.parse_arguments(parser, ["memory"])
    args.deadline = time.monotonic() + args.budget
    return args


def list_trials(args: argparse.Namespace, tally: Tally) -> list[Trial]:
    """Those that have no result, and ours in their cases, to compare them with."""

    def is_wanted(trial: Trial) -> bool:
        is_slow = trial.peer == "max-autotune" and trial.case.workload in MODEL_BATCHES
        return (args.tune_models or not is_slow) and not tally.is_settled(trial)

    listed: list[Trial] = []
    for case in args.cases:
        ours, *peers = trials.trials_of(case, args.without)
        if (peers := list(filter(is_wanted, peers))) or is_wanted(ours):
            listed += [ours, *peers]
    return listed


def version_of(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def main() -> int:
    args = parse_arguments()
    os.environ.update(WORKER_ENVIRONMENT)
    try:
        torch = trials.load("peers_torch")
        if "jax" not in args.without:
            trials.load("peers_jax")
    except ModuleNotFoundError as missing:
        raise SystemExit(f"This needs PyTorch, and JAX or --without=jax: {missing}") from None
    device, l2_bytes = (not args.small and torch.card()) or ("none", None)
    if args.device == "cuda" and not (l2_bytes or args.small):
        raise SystemExit("PyTorch sees no GPU")
    setting = {"device": device, "torch": torch.VERSION, "jax": version_of("jax")}
    record = {**setting, "copy_gb_per_s": l2_bytes and torch.copy_gb_per_s(), "results": {}}
    if args.resume and args.output.is_file():
        earlier = json.loads(args.output.read_text())
        if any(earlier[key] != value for key, value in setting.items()):
            raise SystemExit(f"{args.output} is from another card or other versions")
        record["results"] = earlier["results"]

    tally = Tally(record["results"])
    left = list_trials(args, tally)

    def save() -> None:
        waiting = {trial.case.label for trial in left}
        for case in args.cases:
            if case.label not in waiting:
                tally.finish(case.label, args.without)
        catalog.announce_failures(list_failures(tally.results))
        catalog.write_json(args.output, record)

    save()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[timing.LOCK_VARIABLE] = f"{scratch}/card.lock"
        ours = "cuda" if l2_bytes or args.device == "cuda" else "sim"
        bench = trials.Bench(args.binary, args.folder or Path(scratch), l2_bytes, ours)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for trial, outcome in run_trials(bench, list(left), args.workers, args.deadline):
            left.remove(trial)
            tally.add(trial, outcome)
            save()

    if l2_bytes:
        print(f"Microseconds on the {device}, which copies {record['copy_gb_per_s']:.0f} GB/s.\n")
    else:
        print("This compares results at small sizes, and times nothing.\n")
    unfinished = dict.fromkeys(trial.case.label for trial in left)
    results = finished(tally.results, [c for c in args.cases if c.label not in unfinished])
    print_results(results, args.cases)

    failures = list_failures(tally.results)
    if unfinished:
        failures.append(f"Out of time for {', '.join(unfinished)}. Run again with --resume.")
    for line in failures:
        print(line, file=sys.stderr)
    if l2_bytes and importlib.util.find_spec("matplotlib"):
        plot(record, args.output.with_suffix(".png"))
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
