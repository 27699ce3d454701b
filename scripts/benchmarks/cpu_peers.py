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
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import catalog
import cpu_cases
import cpu_report
import numpy as np
from cpu_cases import Case
from cpu_report import OURS, Record, Result
from cpu_worker import Worker

FRAMEWORKS = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "JAX": "jax"}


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


def invoke_ours(args: argparse.Namespace, case: Case, command: str, *more: str) -> dict[str, Any]:
    inputs = ",".join(f"{name}={path}" for name, path in case.files("inputs").items())
    flags = ["--device=cpu", f"--threads={args.threads}", f"--inputs={inputs}"]
    flags += [] if case.is_model else [catalog.dims_flag(case.dims)]
    return catalog.invoke(args.binary, command, case.model, *flags, *more)[0]


def prepare_ours(args: argparse.Namespace, case: Case) -> dict[str, Any]:
    """In the form of a peer's outcome, with the one spelling."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "outputs.npz")
        try:
            report = invoke_ours(args, case, "run", f"--outputs={file}")
            with np.load(file) as archive:
                error = cpu_cases.check(case, list(archive.values()))
        except (catalog.CommandFailed, ValueError) as failure:
            return {"spellings": {"graph": {"failure": str(failure)[:1000]}}}
    schedules = [launch["schedule"] for launch in report["launches"]]
    return {"spellings": {"graph": {"error": error}}, "spelling": "graph", "schedules": schedules}


def time_ours(args: argparse.Namespace, case: Case, outcome: dict[str, Any]) -> None:
    try:
        outcome.setdefault("rounds_us", []).append(invoke_ours(args, case, "bench")["median_us"])
    except catalog.CommandFailed as failure:
        outcome.clear()
        outcome["spellings"] = {"graph": {"failure": str(failure)[:1000]}}


def time_peer(worker: Worker, who: str, seconds: float, outcome: dict[str, Any]) -> None:
    for figure, value in worker.ask("time_round", who, seconds).items():
        outcome.setdefault(figure, []).append(value)


def run_case(args: argparse.Namespace, case: Case, workers: dict[str, Worker]) -> Result:
    cpu_cases.write_inputs(case)
    if not (case.files("expected") and case.model.exists()):
        if not workers:
            raise SystemExit(f"{args.folder} has no results for {case.label}: run the peers first")
        workers["PyTorch"].ask("write_expected", case)
    contenders = {OURS: prepare_ours(args, case)}
    turns: dict[str, Callable[[dict[str, Any]], None]] = {OURS: partial(time_ours, args, case)}
    for worker in workers.values():
        outcomes = worker.ask("prepare", case, args.rounds > 0)
        contenders |= outcomes
        turns |= {who: partial(time_peer, worker, who, args.seconds) for who in outcomes}
    for _ in range(args.rounds):
        for who, turn in turns.items():
            if "spelling" in contenders[who]:
                turn(contenders[who])
    return {"dims": case.dims, "bytes": cpu_cases.bytes_moved(case), "contenders": contenders}


def read_earlier(path: Path, setting: Record) -> Record:
    try:
        earlier: Record = json.loads(path.read_text())
        if differing := [key for key, value in setting.items() if earlier[key] != value]:
            raise SystemExit(f"{path} is from a run that differs in its {differing[0]}")
    except (OSError, ValueError, KeyError, TypeError) as failure:
        raise SystemExit(f"{path} is not a record of this benchmark: {failure}") from None
    return earlier


def earlier_peers(args: argparse.Namespace, earlier: Record, case: Case) -> dict[str, Any]:
    result = earlier["results"].get(case.suite, {}).get(case.label)
    if not result or result["dims"] != case.dims:
        raise SystemExit(f"{args.only_ours} lacks {case.label} in the suite '{case.suite}'")
    return {who: outcome for who, outcome in result["contenders"].items() if who != OURS}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    cores = usable_cores()
    add("--folder", type=Path, required=True, help="keeps 6 GB of data and compiled peers")
    add("--output", type=Path, default=Path("cpu_peers.json"), help="and a .png by it")
    add("--suite", action="append", choices=cpu_cases.SUITES, help="may be repeated; default: all")
    add("--threads", type=int, default=len(cores), help="default: %(default)s, one for each core")
    add("--rounds", type=int, default=3, help="default: %(default)s; 0 only compiles and checks")
    add("--seconds", type=float, default=0.15, help="of a peer's turn; default: %(default)s")
    add("--only-ours", type=Path, metavar="JSON", help="take the peers' times from this record")
    add("--budget", type=float, default=math.inf, metavar="SECONDS", help="start no case after it")
    add("--resume", action="store_true", help="keep the undisturbed cases in --output")
    args = catalog.parse_arguments(parser, cpu_cases.WORKLOADS | cpu_cases.MODELS)
    args.folder, args.cores = args.folder.resolve(), cores[: args.threads]
    args.cases = [
        case
        for case in cpu_cases.all_cases(args.folder)
        if case.suite in (args.suite or [case.suite]) and case.name in (args.names or [case.name])
    ]
    if not args.cases:
        parser.error("none of those workloads is in those suites")
    if not 1 <= args.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}, the number of cores")
    if args.rounds < 0 or not 0 < args.seconds < math.inf:
        parser.error("--rounds must not be negative, and --seconds must be positive")
    if "," in str(args.folder):
        parser.error("--folder cannot have a comma in its path")
    if not args.output.parent.is_dir():
        parser.error(f"{args.output.parent} is not a folder")
    if args.only_ours and args.only_ours.resolve() == args.output.resolve():
        parser.error("--output would replace the record that --only-ours reads")
    return args


def start_record(args: argparse.Namespace, workers: dict[str, Worker]) -> tuple[Record, Record]:
    """The record to fill, and the one that --only-ours takes the peers from."""
    setting: Record = {"processor": describe_processor(), "threads": args.threads}
    earlier = read_earlier(args.only_ours, setting) if args.only_ours else {}
    ours = subprocess.run([args.binary, "--version"], capture_output=True, text=True, check=False)
    versions = {name: w.ask("start", args.threads, args.folder) for name, w in workers.items()}
    versions[OURS] = ours.stdout.strip().removeprefix(OURS).strip()
    setting |= {"versions": earlier.get("versions", {}) | versions, "rounds": args.rounds}
    if earlier:
        setting["peers_from"] = earlier.get("peers_from", earlier["date"])
    if args.resume and args.output.exists():
        return read_earlier(args.output, setting), earlier
    overhead_us = dict(earlier.get("call_overhead_us", {}))
    for worker in workers.values():
        overhead_us |= worker.ask("call_overhead_us")
    date = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    return setting | {"date": date, "call_overhead_us": overhead_us, "results": {}}, earlier


def run_suites(args: argparse.Namespace, workers: dict[str, Worker]) -> tuple[Record, int]:
    """The record, and how many cases there was no time for."""
    deadline = time.monotonic() + args.budget
    record, earlier = start_record(args, workers)
    cpu_report.print_setting(record)
    left = 0
    for suite in dict.fromkeys(case.suite for case in args.cases):
        results = record["results"].setdefault(suite, {})
        cpu_report.print_heading(suite)
        for case in (case for case in args.cases if case.suite == suite):
            done = case.label in results and not cpu_report.is_disturbed(results[case.label])
            if not done and time.monotonic() < deadline:
                peers = earlier_peers(args, earlier, case) if earlier else {}
                results[case.label] = run_case(args, case, workers)
                results[case.label]["contenders"] |= peers
                unfinished = args.output.with_name(f"{args.output.name}.unfinished")
                unfinished.write_text(json.dumps(record, indent=1) + "\n")
                unfinished.replace(args.output)
            if case.label in results:
                cpu_report.print_result(suite, case.label, results[case.label])
            left += case.label not in results
        print("", *cpu_report.summarize(suite, results, record["call_overhead_us"]), sep="\n")
    return record, left


def main() -> int:
    args = parse_arguments()
    frameworks = {} if args.only_ours else FRAMEWORKS
    if missing := [name for name in frameworks.values() if not importlib.util.find_spec(name)]:
        raise SystemExit(f"This needs the Python packages {', '.join(missing)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    # Every contender inherits these cores.
    os.sched_setaffinity(0, args.cores)
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(contextlib.closing(Worker(module, args.threads, args.folder)))
            for name, module in frameworks.items()
        }
        record, left = run_suites(args, workers)
    failures = cpu_report.list_failures(record)
    if left:
        failures.append(f"Out of time for {left} cases. Run again with --resume.")
    sys.stdout.flush()
    for line in cpu_report.list_warnings(record) + failures:
        print(line, file=sys.stderr)
    if args.rounds and any(record["results"].values()) and importlib.util.find_spec("matplotlib"):
        cpu_report.plot(record, args.output.with_suffix(".png"))
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
