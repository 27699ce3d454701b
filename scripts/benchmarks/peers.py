#!/usr/bin/env python3
"""Times suites of workloads in cinn_like, PyTorch and JAX on this machine's GPU.

Workers compile side by side, and take turns to time and to tune. Each peer's column is its fastest
spelling whose results agree with ours. Without a GPU, it compares the results at small sizes and
times nothing. The exit status is 1 if a result differs, if anything failed to run, or if the budget
ran out.
"""

import argparse
import importlib.metadata
import os
import tempfile
from pathlib import Path

from harness import accuracy, cases, comparison, records, tables, timing, workers
from harness.cases import Suite
from harness.comparison import OURS, Results
from harness.workers import Result
from on_gpu import trials
from on_gpu.suites import FEWER_BYTES, FEWER_BYTES_GOAL, MODEL_BATCHES, SUITES
from on_gpu.trials import Trial

PEERS = ("eager", "compile", "max-autotune", "jax")
# In the 2-norm. It is loose, since eager PyTorch rounds to float16 after every op.
TOLERANCE = 1e-2
# JAX gives none of the GPU's memory back.
JAX_WORKERS = 2
WORKER_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def judge(trial: Trial, outcome: Result, ours: Result) -> Result:
    names = {"who": trial.who, "spelling": trial.spelling}
    if "failure" in outcome:
        return names | outcome
    try:
        error = accuracy.check(accuracy.by_norm, TOLERANCE, outcome["samples"], ours["samples"])
    except ValueError as failure:
        return names | {"failure": str(failure)}
    return names | {"median_us": outcome["median_us"], "error": error}


class Tally:
    """The results by suite and label. A peer's outcome waits for ours, to be compared with it."""

    def __init__(self, earlier: dict[str, Results]) -> None:
        self.results = earlier
        self.ours: dict[str, Result] = {}
        self.waiting: dict[str, list[tuple[Trial, Result]]] = {}

    def result_of(self, suite: str, label: str) -> Result:
        return self.results.setdefault(suite, {}).setdefault(label, {"entries": []})

    def is_settled(self, trial: Trial) -> bool:
        """A failure settles it too, since a race might pass on a second run."""
        return any(
            (entry["who"], entry["spelling"]) == (trial.who, trial.spelling)
            or (entry["who"] == OURS and "failure" in entry)
            for entry in self.result_of(trial.suite, trial.case.label)["entries"]
        )

    def add(self, trial: Trial, outcome: Result) -> None:
        label = trial.case.label
        result = self.result_of(trial.suite, label)
        self.waiting.setdefault(label, []).append((trial, outcome))
        if trial.who == OURS:
            self.ours[label] = outcome
            result["bytes"] = outcome.get("bytes", 0)
            result["entries"] = [entry for entry in result["entries"] if entry["who"] != OURS]
        for ended, theirs in self.waiting.pop(label) if label in self.ours else ():
            if ended.who == OURS or "failure" not in self.ours[label]:
                result["entries"].append(judge(ended, theirs, self.ours[label]))


def finished(results: Results, suite: Suite) -> Results:
    """A comparison with only some of the peers that were asked for would flatter us."""
    return {c.label: results[c.label] for c in suite.cases if "without" in results.get(c.label, {})}


def print_results(suite: Suite, results: Results) -> None:
    comparison.print_heading(suite, PEERS)
    for label, result in results.items():
        comparison.print_row(suite, PEERS, label, result)
    lines, ratios = comparison.summarize(suite, results), comparison.speedups(results)
    if fewer := {label: ratios[label] for label in FEWER_BYTES if label in ratios}:
        among = f"the {len(FEWER_BYTES)} where the peers move more bytes"
        lines.append(comparison.describe_mean(fewer, among, FEWER_BYTES_GOAL))
    if lacking := [peer for peer in PEERS if any(peer in r["without"] for r in results.values())]:
        lines.append(f"The best peer may be among those that were left out: {', '.join(lacking)}.")
    comparison.print_summary(lines)


def list_failures(by_suite: dict[str, Results]) -> list[str]:
    entries = comparison.entries_of(by_suite)
    return [f"{where}: {entry['failure']}" for where, _, entry in entries if "failure" in entry]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    records.add_arguments(parser, "peers.json", budget=480)
    add = parser.add_argument
    add("--without", action="append", choices=PEERS, default=[], help="a peer to leave out")
    add("--small", action="store_true", help="act as without a GPU, but for --device")
    add("--device", choices=("auto", "cuda"), default="auto", help="cuda: never the simulator")
    add("--tune-models", action="store_true", help="also time max-autotune on the models")
    add("--folder", type=Path, help="keeps the models' ONNX exports")
    spare_cores = len(os.sched_getaffinity(0)) - 1 - JAX_WORKERS
    add("--workers", type=cases.positive, default=max(1, spare_cores))
    return cases.parse_suites(parser, SUITES.values(), ["memory"])


def list_trials(args: argparse.Namespace, tally: Tally) -> list[Trial]:
    """Those that have no result, and ours in their cases, to compare them with."""

    def is_wanted(trial: Trial) -> bool:
        is_slow = trial.who == "max-autotune" and trial.case.workload in MODEL_BATCHES
        return (args.tune_models or not is_slow) and not tally.is_settled(trial)

    listed: list[Trial] = []
    for suite, case in args.cases:
        ours, *peers = trials.trials_of(suite.name, case, args.without)
        if (peers := list(filter(is_wanted, peers))) or is_wanted(ours):
            listed += [ours, *peers]
    return listed


def run_trials(args: argparse.Namespace, record: records.Record, l2_bytes: int | None) -> list[str]:
    """Returns the labels of the cases that there was no time for."""
    tally = Tally(record["results"])
    left = list_trials(args, tally)

    def save() -> None:
        waiting = {trial.case.label for trial in left}
        for result in (
            tally.result_of(s.name, c.label) for s, c in args.cases if c.label not in waiting
        ):
            # All peers but these have had their turn, in this run or an earlier one.
            result["without"] = [p for p in result.get("without", PEERS) if p in args.without]
        records.announce(list_failures(tally.results))
        records.write(args.output, record)

    save()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        device = "cuda" if l2_bytes or args.device == "cuda" else "sim"
        bench = trials.Bench(args.binary, args.folder or Path(scratch), l2_bytes, device)
        bench.folder.mkdir(parents=True, exist_ok=True)
        variables = WORKER_ENVIRONMENT | {timing.LOCK_VARIABLE: f"{scratch}/card.lock"}
        jobs = [workers.Job(t, "on_gpu.trials:attempt", (bench, t), variables) for t in left]
        pools = [
            ([()] * args.workers, [job for job in jobs if job.key.who != "jax"]),
            ([()] * min(args.workers, JAX_WORKERS), [job for job in jobs if job.key.who == "jax"]),
        ]
        for trial, outcome in workers.run(pools, args.deadline):
            left.remove(trial)
            tally.add(trial, outcome)
            save()
    return [trial.case.label for trial in left]


def version_of(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def main() -> int:
    args = parse_arguments()
    try:
        torch = trials.load("on_gpu.pytorch")
        if "jax" not in args.without:
            trials.load("on_gpu.xla")
    except ModuleNotFoundError as missing:
        raise SystemExit(f"This needs PyTorch, and JAX or --without=jax: {missing}") from None
    device, l2_bytes = (not args.small and torch.card()) or ("none", None)
    if args.device == "cuda" and not (l2_bytes or args.small):
        raise SystemExit("PyTorch sees no GPU")
    setting = {"device": device, "torch": torch.VERSION, "jax": version_of("jax")}
    record = records.resumed(args, setting) or setting | {"results": {}}
    record["copy_gb_per_s"] = l2_bytes and torch.copy_gb_per_s()
    unfinished = run_trials(args, record, l2_bytes)

    title = "This compares results at small sizes, and times nothing."
    if l2_bytes:
        title = f"{device}, which copies {record['copy_gb_per_s']:.0f} GB/s"
    print(title)
    chosen = {case.label for _, case in args.cases} - set(unfinished)
    panels = {}
    for suite in SUITES.values():
        panels[suite.title] = results = finished(record["results"].get(suite.name, {}), suite)
        if shown := {label: result for label, result in results.items() if label in chosen}:
            print_results(suite, shown)
    comparison.plot(title, PEERS, panels, args.output.with_suffix(".png"))
    return tables.exit_status(list_failures(record["results"]) + records.out_of_time(unfinished))


if __name__ == "__main__":
    raise SystemExit(main())
