#!/usr/bin/env python3
"""Times cinn_like, eager PyTorch, Inductor, ONNX Runtime and XLA on this machine's processor.

The suites are the 18 memory-bound workloads moving about 200 MB (memory) and about 6 MB (cache),
and three pretrained models (models). All run on the same cores and the same float32 inputs.

A peer's column is its fastest spelling. Every element of every result, ours too, must be within
1e-4 of eager PyTorch's by the accuracy rule. A case's contenders take turns, in several rounds,
beside a copy of as many bytes; a figure is the median over the rounds of each one's median sample.
Each framework has a process, which is idle during the others' turns, and whose allocator keeps
freed memory in huge pages. A case is marked as disturbed if the peers had to wait for a core.

What differs: our time is that of `cinn_like bench`, which calls from C++. The peers' includes a
call from Python, and for PyTorch and XLA the allocation of outputs. The cost of a call with one
tiny tensor is measured and printed; one with many tensors, as adamw's, costs more.

It needs Linux, torch, transformers, timm, jax, onnx, onnxruntime and what pretrained.py needs, and
Matplotlib for the plot. The exit status is 1 if a contender has no right result, or time ran out.
A case that has started is finished whatever the budget, and --resume also retimes disturbed cases.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import math
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import catalog
from harness import cases, command, comparison, records, tables
from harness.cases import Suite
from harness.comparison import COPY, OURS, Results
from harness.records import Record
from harness.workers import Result, Worker, failure_of
from on_cpu import framework, suites
from on_cpu.suites import SUITES, Case

# By its module in on_cpu/, each framework's name and package.
FRAMEWORKS = {
    "pytorch": ("PyTorch", "torch"),
    "onnx_runtime": ("ONNX Runtime", "onnxruntime"),
    "xla": ("JAX", "jax"),
}
PEERS = ("eager", "Inductor", "ONNX Runtime", "XLA")
# More page faults than this for each millisecond of a run would show in its time.
MOST_FAULTS_PER_MS = 20
# Of a turn, summed over the threads. Waiting longer for a core means that other work had it.
MOST_QUEUED = 0.1


def describe_processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    facts = {key.strip(): text.strip() for key, _, text in (x.partition(":") for x in lines)}
    flags = facts.get("flags", "").split()
    details = [f"{key.split()[-1]} {facts[key]}" for key in ("cpu family", "model") if key in facts]
    details += ["AVX-512"] if "avx512f" in flags else ["AVX2"] if "avx2" in flags else []
    caches = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    details += [f"{int(x.read_text().strip()[:-1]) / 1024:g} MiB cache" for x in caches[-1:]]
    return f"{facts.get('model name', platform.machine())} ({', '.join(details)})"


def usable_cores() -> list[int]:
    """One hardware thread of each core that this process may run on."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def our_flags(args: argparse.Namespace, case: Case) -> list[str]:
    inputs = ",".join(f"{name}={path}" for name, path in case.files("inputs").items())
    flags = ["--device=cpu", f"--threads={args.threads}", f"--inputs={inputs}"]
    return flags if case.is_model else [*flags, catalog.dims_flag(case.dims)]


def prepare_ours(args: argparse.Namespace, case: Case) -> Result:
    try:
        report, outputs = command.run(args.binary, case.model, *our_flags(args, case))
        schedules = [launch["schedule"] for launch in report["launches"]]
        return {"error": suites.check(case, outputs), "chosen": True, "schedules": schedules}
    except (command.Failed, ValueError) as failure:
        return failure_of(failure)


def time_ours(args: argparse.Namespace, case: Case) -> Result:
    report, _ = command.invoke(args.binary, "bench", case.model, *our_flags(args, case))
    return {"rounds_us": report["median_us"]}


def run_case(args: argparse.Namespace, case: Case, workers: dict[str, Worker]) -> Result:
    suites.write_inputs(case)
    if not (case.files("expected") and case.model.exists()):
        if not workers:
            raise SystemExit(f"{args.folder} has no results for {case.label}: run the peers first")
        workers["pytorch"].ask("on_cpu.pytorch:write_expected", case)
    ours = {"who": OURS, "spelling": "graph"} | prepare_ours(args, case)
    turns: list[tuple[Result, Callable[[], Result]]] = [(ours, partial(time_ours, args, case))]
    for name, worker in workers.items():
        for entry in worker.ask("on_cpu.framework:prepare", name, case, args.rounds > 0)["entries"]:
            turn = partial(worker.ask, "on_cpu.framework:time_round", entry["who"], args.seconds)
            turns.append((entry, turn))
    for entry, take_turn in turns * args.rounds:
        try:
            for figure, value in take_turn().items() if entry.get("chosen") else ():
                entry.setdefault(figure, []).append(value)
                entry["median_us"] = statistics.median(entry["rounds_us"])
        except command.Failed as failure:
            entry |= failure_of(failure) | {"chosen": False, "median_us": None}
    # A model's inputs and outputs say nothing of its traffic.
    moved = 0 if case.is_model else suites.bytes_moved(case)
    return {"dims": case.dims, "bytes": moved, "entries": [entry for entry, _ in turns]}


def earlier_peers(
    args: argparse.Namespace, earlier: Record, suite: str, case: Case
) -> list[Result]:
    result = earlier["results"].get(suite, {}).get(case.label)
    if not result or result["dims"] != case.dims:
        raise SystemExit(f"{args.only_ours} lacks {case.label} in the suite '{suite}'")
    return [entry for entry in result["entries"] if entry["who"] != OURS]


def is_disturbed(result: Result) -> bool:
    """By the median turn, since a framework with more threads than cores also waits for itself."""
    shares = [share for entry in result["entries"] for share in entry.get("queued", [])]
    return bool(shares) and statistics.median(shares) > MOST_QUEUED


def summarize(suite: Suite, results: Results, overhead_us: dict[str, float]) -> list[str]:
    lines = comparison.summarize(suite, results)
    net = comparison.speedups(results, overhead_us)
    if suite.name == "cache" and net and min(net.values()) > 0:
        mean, least = statistics.geometric_mean(net.values()), min(net.values())
        lines.append(f"Without the peers' call overhead: {mean:.2f}, and {least:.2f}.")
    copies = [(r["bytes"], us) for r in results.values() if (us := comparison.best_us(r).get(COPY))]
    if copies:
        rate = statistics.median(moved / us / 1000 for moved, us in copies)
        lines.append(f"A copy moves {rate:.1f} GB/s, counting what it reads and what it writes.")
    if disturbed := sum(map(is_disturbed, results.values())):
        lines.append(f"Other work DISTURBED {disturbed} of these. --resume times them again.")
    return lines


def failures_and_warnings(record: Record) -> tuple[list[str], list[str]]:
    """A wrong spelling is only a warning if its contender has a right one."""
    failures: list[str] = []
    warnings: list[str] = []
    for where, result, entry in comparison.entries_of(record["results"]):
        if "failure" in entry:
            right = {other["who"] for other in result["entries"] if other.get("chosen")}
            (warnings if entry["who"] in right else failures).append(f"{where}: {entry['failure']}")
        if (rate := statistics.median(entry.get("faults_per_ms", [0]))) > MOST_FAULTS_PER_MS:
            warnings.append(f"{where}: slowed by {rate:.0f} page faults a millisecond")
    return failures, warnings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    records.add_arguments(parser, "cpu_peers.json", budget=math.inf)
    add = parser.add_argument
    cores = usable_cores()
    add("--folder", type=Path, required=True, help="keeps 6 GB of data and compiled peers")
    add("--threads", type=int, default=len(cores), help="default: %(default)s, one for each core")
    add("--rounds", type=int, default=3, help="default: %(default)s; 0 only compiles and checks")
    add("--seconds", type=float, default=0.15, help="of a peer's turn; default: %(default)s")
    add("--only-ours", type=Path, metavar="JSON", help="take the peers' times from this record")
    args = cases.parse_suites(parser, SUITES)
    args.folder, args.cores = args.folder.resolve(), cores[: args.threads]
    if not 1 <= args.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}, the number of cores")
    if args.rounds < 0 or not 0 < args.seconds < math.inf:
        parser.error("--rounds must not be negative, and --seconds must be positive")
    if "," in str(args.folder):
        parser.error("--folder cannot have a comma in its path")
    if args.only_ours and args.only_ours.resolve() == args.output.resolve():
        parser.error("--output would replace the record that --only-ours reads")
    return args


def start_record(args: argparse.Namespace, workers: dict[str, Worker]) -> tuple[Record, Record]:
    """The record to fill, and the one that --only-ours takes the peers from."""
    setting: Record = {"processor": describe_processor(), "threads": args.threads}
    earlier = records.read(args.only_ours, setting) if args.only_ours else {}
    versions = dict(earlier.get("versions", {}))
    for name, worker in workers.items():
        started = worker.ask("on_cpu.framework:start", name, args.threads, args.folder)
        versions[FRAMEWORKS[name][0]] = started["version"]
    ours = subprocess.run([args.binary, "--version"], capture_output=True, text=True, check=False)
    versions[OURS] = ours.stdout.strip().removeprefix(OURS).strip()
    setting |= {"versions": versions, "rounds": args.rounds}
    if earlier:
        setting["peers_from"] = earlier.get("peers_from", earlier["date"])
    if record := records.resumed(args, setting):
        return record, earlier
    overhead_us = dict(earlier.get("call_overhead_us", {}))
    for name, worker in workers.items():
        overhead_us |= worker.ask("on_cpu.framework:call_overhead_us", name)
    date = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    return setting | {"date": date, "call_overhead_us": overhead_us, "results": {}}, earlier


def run_suites(args: argparse.Namespace, workers: dict[str, Worker]) -> int:
    record, earlier = start_record(args, workers)
    title = f"{record['processor']}, {record['threads']} threads, float32"
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    overhead = ", ".join(f"{who} {us:.0f}" for who, us in record["call_overhead_us"].items())
    print(f"{title}. {versions}.")
    print(f"The peers' times include a call from Python. In microseconds, it takes: {overhead}.")
    if earlier:
        print(f"NOT ONE RUN: the peers' and the copy's times are from {record['peers_from']}.")
        title += "; peers from an earlier run"

    unfinished = []
    for suite in SUITES:
        chosen = [dataclasses.replace(c, root=args.folder) for s, c in args.cases if s is suite]
        if not chosen:
            continue
        results = record["results"].setdefault(suite.name, {})
        comparison.print_heading(suite, (*PEERS, COPY))
        for case in chosen:
            done = case.label in results and not is_disturbed(results[case.label])
            if not done and time.monotonic() < args.deadline:
                peers = earlier_peers(args, earlier, suite.name, case) if earlier else []
                results[case.label] = run_case(args, case, workers)
                results[case.label]["entries"] += peers
                records.write(args.output, record)
            if result := results.get(case.label):
                label = case.label + " (DISTURBED)" * is_disturbed(result)
                comparison.print_row(suite, (*PEERS, COPY), label, result)
            else:
                unfinished.append(case.label)
        comparison.print_summary(summarize(suite, results, record["call_overhead_us"]))

    panels = {suite.title: record["results"].get(suite.name, {}) for suite in SUITES}
    if any(is_disturbed(result) for results in panels.values() for result in results.values()):
        title += "; DISTURBED"
    comparison.plot(title, PEERS, panels, args.output.with_suffix(".png"))
    failures, warnings = failures_and_warnings(record)
    return tables.exit_status(failures + records.out_of_time(unfinished), warnings)


def main() -> int:
    args = parse_arguments()
    wanted = {} if args.only_ours else FRAMEWORKS
    if missing := [name for _, name in wanted.values() if not importlib.util.find_spec(name)]:
        raise SystemExit(f"This needs the Python packages {', '.join(missing)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    # Every contender inherits these cores.
    os.sched_setaffinity(0, args.cores)
    variables = framework.environment(args.threads, args.folder)
    with contextlib.ExitStack() as stack:
        workers = {n: stack.enter_context(contextlib.closing(Worker(variables))) for n in wanted}
        return run_suites(args, workers)


if __name__ == "__main__":
    raise SystemExit(main())
