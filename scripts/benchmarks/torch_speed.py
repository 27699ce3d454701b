#!/usr/bin/env python3
"""Times the torch.compile backend beside Inductor: cold compiles, the host's time, and steps.

Each model and compiler has a process, cores of its own and empty caches. On a GPU they compile side
by side and take turns to time. The small calls share one process. The exit status is 1 if a
result differs from eager PyTorch's, if anything failed to run, or if the budget ran out.
"""

import argparse
import json
import math
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import catalog
import timing
from trials import KEPT_CHARACTERS, OURS, Result

# The slowest to compile come first.
MODELS = ("resnet18", "bert", "gpt2", "llama", "vit")
CASES = ("calls", *MODELS, "adamw")
COMPILERS = ("inductor", OURS)
# In the 2-norm over all results. A GPU's models are in bfloat16, which eager rounds after every op,
# so there we may also be as far from it as twice Inductor is.
TOLERANCE = {"cpu": 1e-2, "cuda": 4e-2}
COMPILE_GOAL = 0.2


class Run:
    """The record has a result for each row and compiler, and is written as they come."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.deadline = time.monotonic() + args.budget
        self.failures: list[str] = []
        self.record: dict[str, dict[str, Result]] = {}
        if args.resume and args.output.is_file():
            self.record = json.loads(args.output.read_text())
        self.writing = threading.Lock()
        cores = sorted(os.sched_getaffinity(0))
        each = min(args.cores or len(cores), len(cores))
        self.free_cores: queue.Queue[list[int]] = queue.Queue()
        for start in range(0, len(cores) - each + 1, each):
            self.free_cores.put(cores[start : start + each])

    def trial(self, case: str, compiler: str) -> None:
        cores = self.free_cores.get()
        try:
            if failure := self.failure_of(case, compiler, cores):
                self.failures.append(f"{case}, {compiler}: {failure}")
                catalog.announce_failures(self.failures)
        finally:
            self.free_cores.put(cores)

    def failure_of(self, case: str, compiler: str, cores: list[int]) -> str | None:
        if (left := self.deadline - time.monotonic()) <= 0:
            return "out of time"
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        cold = {
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            "TRITON_CACHE_DIR": f"{folder}/triton",
            # Inductor keeps its precompiled headers there, whatever its cache is.
            "TMPDIR": str(folder),
        }
        environment = (
            os.environ
            | ({} if case == "calls" else cold)
            | {
                "OMP_NUM_THREADS": str(len(cores)),
                timing.LOCK_VARIABLE: f"{self.scratch}/card.lock",
            }
        )
        script = Path(__file__).with_name("torch_trial.py")
        command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, str(script)]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(
                [*command, case, compiler, self.args.device, str(folder)],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
            ) as worker,
        ):
            timer = threading.Timer(left, end_group, [worker.pid])
            timer.start()
            for line in worker.stdout or ():
                if line.startswith(b'{"label"'):
                    self.add(case, json.loads(line))
            timer.cancel()
        if worker.returncode != 0 and time.monotonic() >= self.deadline:
            return "out of time"
        log_end = (folder / "log").read_text(errors="replace")[-KEPT_CHARACTERS:]
        if worker.returncode != 0:
            return f"status {worker.returncode}\n{log_end}"
        with self.writing:
            for result in self.results_of(case, compiler):
                result["finished"] = True
            catalog.write_json(self.args.output, self.record)
        return None

    def results_of(self, case: str, compilers: str) -> list[Result]:
        rows = (row for label, row in self.record.items() if label.startswith(f"{case}, "))
        return [row[name] for row in rows for name in compilers.split(",") if name in row]

    def has_finished(self, case: str, compilers: str) -> bool:
        return all(
            any("finished" in result for result in self.results_of(case, name))
            for name in compilers.split(",")
        )

    def add(self, case: str, result: Result) -> None:
        with self.writing:
            row = self.record.setdefault(f"{case}, {result.pop('label')}", {})
            compiler = result.pop("compiler")
            # Running again what was cut short must not erase a wrong result.
            if (earlier := row.get(compiler)) and "finished" not in earlier:
                errors = earlier["error"], result["error"]
                result["error"] = math.nan if any(map(math.isnan, errors)) else max(errors)
            row[compiler] = result
            # Ours is judged by Inductor's error too.
            whole = {k: r for k, r in self.record.items() if self.args.only or "inductor" in r}
            catalog.announce_failures(differences(whole, self.args.device))
            catalog.write_json(self.args.output, self.record)


def end_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def print_table(title: str, record: dict[str, dict[str, Result]], field: str, unit: float) -> None:
    print(f"\n{title}\n")
    catalog.print_heading(("case", "ours", "Inductor", "ours / Inductor", "eager"))
    for label, row in sorted(record.items()):
        ours, theirs = (row.get(compiler, {}).get(field) for compiler in (OURS, "inductor"))
        eager = min(result.get(f"eager_{field}", 0) for result in row.values())
        times = [f"{value / unit:.2f}" if value else "-" for value in (ours, theirs, eager)]
        ratio = f"{ours / theirs:.2f}" if ours and theirs else "-"
        catalog.print_row((label, *times[:2], ratio, times[2]))


def print_record(record: dict[str, dict[str, Result]], device: str) -> None:
    calls = {label: row for label, row in record.items() if label.startswith("calls")}
    steps = {label: row for label, row in record.items() if label not in calls}
    cold: dict[str, dict[str, Result]] = {}
    for name in MODELS:
        for compiler, training in record.get(f"{name}, training", {}).items():
            seconds = training["set_up_s"] + record[f"{name}, inference"][compiler]["own_s"]
            cold.setdefault(name, {})[compiler] = {"s": seconds + training["own_s"]}
    title = f"Own compile time from empty caches, in seconds (goal: {COMPILE_GOAL} of Inductor's)"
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


def differences(record: dict[str, dict[str, Result]], device: str) -> list[str]:
    return [
        f"{label}: our results differ from eager's by {row[OURS]['error']:.2g}"
        for label, row in record.items()
        for theirs in [row.get("inductor", {}).get("error", 0) if device == "cuda" else 0]
        if OURS in row and not row[OURS]["error"] <= max(TOLERANCE[device], 2 * theirs)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", help=f"by default, all of {', '.join(CASES)}")
    add("--device", choices=TOLERANCE, default="cpu")
    add("--only", choices=COMPILERS, help="run one compiler alone")
    add("--output", type=Path, default=Path("torch_speed.json"))
    add(
        "--resume", action="store_true", help="keep --output, and run the named or unfinished cases"
    )
    add("--cores", type=int, help="for each process; default: 2 on a GPU, else all")
    add("--budget", type=float, default=1800, metavar="SECONDS", help="stop after this")
    args = parser.parse_args()
    if unknown := sorted(set(args.cases) - set(CASES)):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not args.output.parent.is_dir():
        parser.error(f"{args.output.parent} is not a folder")
    args.cores = args.cores or (2 if args.device == "cuda" else None)

    with tempfile.TemporaryDirectory() as scratch:
        run = Run(args, Path(scratch))
        # A model's two trials run near each other, so a budget that runs out leaves whole rows.
        compilers = [args.only] if args.only else COMPILERS
        wanted = [
            (case, who)
            for case in args.cases or CASES
            for who in ([",".join(compilers)] if case == "calls" else compilers)
            if args.cases or not run.has_finished(case, who)
        ]
        with ThreadPoolExecutor(run.free_cores.qsize()) as pool:
            for started in [pool.submit(run.trial, *trial) for trial in wanted]:
                started.result()
    print_record(run.record, args.device)
    failures = run.failures + differences(run.record, args.device)
    for line in failures:
        print(line, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
