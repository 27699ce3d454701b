#!/usr/bin/env python3
"""Measures the torch.compile backend beside Inductor: cold compiles, steps and their memory.

Each model and compiler has a process, cores of its own and empty caches. On a GPU they compile side
by side and take turns to time. The small calls share one process, and with --warm so do the
compilers of any case. With --resume, the cases that you name run again. The exit status is 1 if a
result differs from eager PyTorch's, if anything failed to run, or if the budget ran out.
"""

import argparse
import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import cases, mkl, records, tables, timing, workers
from harness.comparison import OURS
from harness.workers import Result

# The slowest to compile come first.
MODELS = ("resnet18", "bert", "gpt2", "llama", "vit")
CASES = ("calls", *MODELS, "head", "attention", "adamw")
COMPILERS = ("inductor", OURS)
# In the 2-norm over all results. A GPU's models are in bfloat16, which eager rounds after every op,
# so there we may also be as far from it as twice Inductor is.
TOLERANCE = {"cpu": 1e-2, "cuda": 4e-2}
COMPILE_GOAL = 0.2
# Of a training step over Inductor's, on a CPU and on a GPU.
SPEED_GOAL = {"cpu": 1.3, "cuda": 1.0}

# By row and compiler.
Record = dict[str, dict[str, Result]]


def job_for(
    case: str, compilers: Sequence[str], args: argparse.Namespace, scratch: str
) -> workers.Job:
    folder = str(args.warm.resolve()) if args.warm else tempfile.mkdtemp(dir=scratch)
    Path(folder).mkdir(parents=True, exist_ok=True)
    variables = {"OMP_NUM_THREADS": str(args.cores), timing.LOCK_VARIABLE: f"{scratch}/card.lock"}
    variables |= mkl.environment(Path(scratch)) if args.device == "cpu" else {}
    if case != "calls":
        variables["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
        variables["TRITON_CACHE_DIR"] = f"{folder}/triton"
        # Inductor keeps its precompiled headers there, whatever its cache is.
        variables["TMPDIR"] = folder
    arguments = case, compilers, args.device, folder, not args.warm
    return workers.Job((case, compilers), "torch_backend.steps:run", arguments, variables)


def results_of(record: Record, case: str, compiler: str) -> list[Result]:
    rows = (row for label, row in record.items() if label.startswith(f"{case}, "))
    return [row[compiler] for row in rows if compiler in row]


def has_finished(record: Record, case: str, compiler: str) -> bool:
    return any("finished" in result for result in results_of(record, case, compiler))


def add(record: Record, case: str, result: Result) -> None:
    row = record.setdefault(f"{case}, {result.pop('label')}", {})
    compiler = result.pop("compiler")
    # Running again what was cut short must not erase a wrong result.
    if (earlier := row.get(compiler)) and "finished" not in earlier:
        errors = earlier["error"], result["error"]
        result["error"] = math.nan if any(map(math.isnan, errors)) else max(errors)
    row[compiler] = result


def print_table(title: str, record: Record, field: str, unit: float) -> None:
    if not record:
        return
    print(f"\n{title}\n")
    tables.print_heading(("case", "ours", "Inductor", "ours / Inductor", "eager"))
    for label, row in sorted(record.items()):
        ours, theirs = (row.get(compiler, {}).get(field) for compiler in (OURS, "inductor"))
        eager = min(result.get(f"eager_{field}", 0) for result in row.values())
        times = [tables.cell(value, 2, unit) for value in (ours, theirs, eager)]
        ratio = tables.cell(ours and theirs and ours / theirs, 2)
        tables.print_row((label, *times[:2], ratio, times[2]))


def print_training(record: Record, device: str) -> None:
    rows = {label: row for label, row in record.items() if "peak_bytes" in row.get(OURS, {})}
    if not rows:
        return
    print(f"\nTraining (goal: {SPEED_GOAL[device]} times Inductor's speed, in the least memory)\n")
    tables.print_heading(
        (
            "case",
            "ms: ours",
            "Inductor",
            "eager",
            "times Inductor's speed",
            "peak in MB: ours",
            "Inductor",
            "eager",
            "of which gradients",
            "left to PyTorch",
        )
    )
    for label, row in sorted(rows.items()):
        ours, theirs = row[OURS], row.get("inductor", {})
        times = ours["us"], theirs.get("us"), ours["eager_us"]
        sizes = ours["peak_bytes"], theirs.get("peak_bytes"), ours["eager_peak_bytes"]
        tables.print_row(
            (
                label.removesuffix(", training"),
                *(tables.cell(us, 1, 1000) for us in times),
                tables.cell(theirs.get("us"), 2, ours["us"]),
                *(tables.cell(size, 1, 1e6) for size in (*sizes, ours["results_bytes"])),
                ", ".join(ours["fallbacks"]) or "nothing",
            )
        )


def print_record(record: Record, device: str, is_cold: bool = True) -> None:
    calls = {label: row for label, row in record.items() if label.startswith("calls")}
    steps = {label: row for label, row in record.items() if label not in calls}
    cold: Record = {}
    for name in MODELS:
        for compiler, inference in record.get(f"{name}, inference", {}).items():
            if not (training := record.get(f"{name}, training", {}).get(compiler)):
                continue
            seconds = training["set_up_s"] + inference["own_s"]
            cold.setdefault(name, {})[compiler] = {"s": seconds + training["own_s"]}
    title = f"Own compile time from empty caches, in seconds (goal: {COMPILE_GOAL} of Inductor's)"
    if is_cold:
        print_table(title, cold, "s", 1)
        print_table("Its parts, without what is done once for a cache", steps, "own_s", 1)
        print_table("The whole first call, with PyTorch's tracing", steps, "first_call_s", 1)
    print_table("Host time of a call, in µs", record if device == "cuda" else calls, "host_us", 1)
    print_table("Time of a step, in ms", steps, "us", 1000)
    shares = {
        label: {compiler: {"share": r["us"] / r["eager_us"]} for compiler, r in row.items()}
        for label, row in steps.items()
    }
    print_table("The same over eager's time in the same process", shares, "share", 1)
    print_training(record, device)


def differences(record: Record, device: str) -> list[str]:
    return [
        f"{label}: our results differ from eager's by {row[OURS]['error']:.2g}"
        for label, row in record.items()
        for theirs in [row.get("inductor", {}).get("error", 0) if device == "cuda" else 0]
        if OURS in row and not row[OURS]["error"] <= max(TOLERANCE[device], 2 * theirs)
    ]


def run_cases(args: argparse.Namespace, record: Record, scratch: str) -> list[str]:
    """Returns what failed to run."""
    cores = sorted(os.sched_getaffinity(0))
    args.cores = min(args.cores or (2 if args.device == "cuda" else len(cores)), len(cores))
    places = [cores[i : i + args.cores] for i in range(0, len(cores) - args.cores + 1, args.cores)]
    # A model's two jobs run near each other, so a budget that runs out leaves whole rows.
    wanted = (args.only,) if args.only else COMPILERS
    left = [
        (case, compilers)
        for case in args.names or CASES
        for compilers in (
            [wanted] if case == "calls" or args.warm else [(name,) for name in wanted]
        )
        if args.names or not all(has_finished(record, case, name) for name in compilers)
    ]
    jobs = [job_for(*key, args, scratch) for key in left]
    failures = []
    for (case, compilers), result in workers.run([(places, jobs)], args.deadline):
        if "label" in result:
            add(record, case, result)
        else:
            left.remove((case, compilers))
            if "failure" in result:
                failures.append(f"{case}, {' and '.join(compilers)}: {result['failure']}")
            else:
                for ended in (r for name in compilers for r in results_of(record, case, name)):
                    ended["finished"] = True
        # Ours is judged by Inductor's error too.
        whole = {label: row for label, row in record.items() if args.only or "inductor" in row}
        records.announce(failures + differences(whole, args.device))
        records.write(args.output, {"device": args.device} | record)
    return failures + records.out_of_time([case for case, _ in left])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    records.add_arguments(parser, "torch_speed.json", budget=1800)
    parser.add_argument("--device", choices=TOLERANCE, default="cpu")
    parser.add_argument("--only", choices=COMPILERS, help="run one compiler alone")
    parser.add_argument(
        "--cores", type=cases.positive, help="for each; default: 2 on a GPU, or all"
    )
    parser.add_argument(
        "--warm",
        type=Path,
        metavar="FOLDER",
        help="keep the caches there, and skip compile times and inference",
    )
    args = cases.parse_names(parser, CASES, binary=False)

    record = records.resumed(args, {"device": args.device})
    record.pop("device", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        failures = run_cases(args, record, scratch)
    print_record(record, args.device, is_cold=not args.warm)
    return tables.exit_status(failures + differences(record, args.device))


if __name__ == "__main__":
    raise SystemExit(main())
