#!/usr/bin/env python3
"""Times many schedules for each launch of peers.py's cases, to correct the cost model against.

It runs `time_schedules` on several cases at once, and tabulates how far each planned schedule is
from the fastest. Without a GPU it runs in the simulator, which needs --small and whose times mean
nothing. The exit status is 1 if a case failed, or if two schedules' results differ.
"""

import argparse
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import groupby
from pathlib import Path
from typing import Any

import catalog
import suites
from suites import Case

FIELDS = ("launch", "measured_us", "estimated_us", "registers", "spilled_bytes", "error")
COLUMNS = ("case", "launch", "planned, us", "its estimate", "fastest, us", "fastest schedule")
# Each of two right results may be a whole allowance from the truth.
MOST_ERROR = 2

Row = dict[str, Any]


def parse(output: str) -> list[Row]:
    lines = [line.split("\t") for line in output.splitlines() if not line.startswith("#")]
    return [
        {"schedule": cells[-1], **dict(zip(FIELDS, map(float, cells[:-1]), strict=True))}
        for cells in lines
    ]


def sweep(args: argparse.Namespace, case: Case, scratch: Path) -> dict[str, Any]:
    dims = case.small_dims if args.small else case.dims
    words = [args.binary.with_name("time_schedules"), scratch / "card.lock", str(args.most)]
    words += [catalog.model_path(case.workload), catalog.dims_flag(dims)]
    if case.workload in catalog.NEED_INPUT_FILES:
        inputs = catalog.make_inputs(case.workload, dims)
        words.append(catalog.save_inputs(inputs, scratch / f"{case.label}.npz"))
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=args.limit, check=True)
    except subprocess.SubprocessError as failure:
        return {"failure": f"{failure} {getattr(failure, 'stderr', '')}", "rows": []}
    result = {"device": done.stdout.splitlines()[0].removeprefix("# "), "rows": parse(done.stdout)}
    wrong = [row["schedule"] for row in parse(done.stdout) if not row["error"] <= MOST_ERROR]
    return result | ({"failure": f"other results from {'; '.join(wrong)}"} if wrong else {})


def print_results(results: dict[str, dict[str, Any]], cases: list[Case]) -> None:
    catalog.print_heading(COLUMNS)
    for case in cases:
        timed = results.get(case.label, {}).get("rows", [])
        for launch, group in groupby(timed, lambda row: int(row["launch"])):
            rows = list(group)
            right = [row for row in rows if row["error"] <= MOST_ERROR]
            best = min(right or rows, key=lambda row: row["measured_us"])
            times = rows[0]["measured_us"], rows[0]["estimated_us"], best["measured_us"]
            catalog.print_row([case.label, launch, *times, best["schedule"]])


def list_failures(results: dict[str, dict[str, Any]]) -> list[str]:
    return [f"{label}: {r['failure']}" for label, r in results.items() if "failure" in r]


def main() -> int:
    names = [name for name in suites.SUITES if name != "models"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("schedules.json"))
    add("--resume", action="store_true", help="leave out the cases that --output has")
    add("--suite", action="append", choices=names, help="default: all")
    add("--most", type=int, default=20, help="schedules for each launch")
    add("--small", action="store_true", help="use sizes that suit the simulator")
    add("--limit", type=float, default=90, metavar="SECONDS", help="for each case")
    args = suites.parse_arguments(parser, names)

    results = json.loads(args.output.read_text()) if args.resume and args.output.is_file() else {}
    workers = max(1, len(os.sched_getaffinity(0)) - 2)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
        # A case that failed does not run again, since a race might then pass.
        left = [case for case in args.cases if case.label not in results]
        catalog.announce_failures(list_failures(results))
        started = {pool.submit(sweep, args, case, Path(scratch)): case for case in left}
        for swept in as_completed(started):
            results[started[swept].label] = swept.result()
            catalog.announce_failures(list_failures(results))
            catalog.write_json(args.output, results)
    print_results(results, args.cases)
    print("\nRan on:", *{result["device"] for result in results.values() if "device" in result})
    failures = list_failures(results)
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
