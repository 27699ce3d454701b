#!/usr/bin/env python3
"""Times many schedules for each launch of peers.py's cases, to correct the cost model against.

It runs `time_schedules` on several cases at once, and tabulates how far each planned schedule is
from the fastest. Without a GPU it runs in the simulator, which needs --small and whose times mean
nothing. The exit status is 1 if a case failed, if two schedules' results differ, or if the budget
ran out.
"""

import argparse
import math
import os
import subprocess
import tempfile
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import catalog
from harness import cases, records, tables, workers
from harness.cases import Case
from on_gpu.suites import SUITES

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
    words += catalog.input_flags(case.workload, dims, scratch / f"{case.label}.npz")
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=args.limit, check=True)
    except subprocess.SubprocessError as failure:
        return {"failure": f"{failure} {getattr(failure, 'stderr', '')}"}
    result = {"device": done.stdout.splitlines()[0].removeprefix("# "), "rows": parse(done.stdout)}
    wrong = [row["schedule"] for row in parse(done.stdout) if not row["error"] <= MOST_ERROR]
    return result | ({"failure": f"other results from {'; '.join(wrong)}"} if wrong else {})


def print_results(results: dict[str, dict[str, Any]], listed: Iterable[Case]) -> None:
    tables.print_heading(COLUMNS)
    for case in listed:
        timed = results.get(case.label, {}).get("rows", [])
        for launch, group in groupby(timed, lambda row: int(row["launch"])):
            rows = list(group)
            right = [row for row in rows if row["error"] <= MOST_ERROR]
            best = min(right or rows, key=lambda row: row["measured_us"])
            times = rows[0]["measured_us"], rows[0]["estimated_us"], best["measured_us"]
            tables.print_row([case.label, launch, *times, best["schedule"]])


def list_failures(results: dict[str, dict[str, Any]]) -> list[str]:
    return [f"{label}: {r['failure']}" for label, r in results.items() if "failure" in r]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    records.add_arguments(parser, "schedules.json", budget=math.inf)
    add = parser.add_argument
    add("--most", type=int, default=20, help="schedules for each launch")
    add("--small", action="store_true", help="use sizes that suit the simulator")
    add("--limit", type=float, default=90, metavar="SECONDS", help="for each case")
    args = cases.parse_suites(parser, [s for s in SUITES.values() if s.name != "models"])

    results = records.resumed(args, {})
    chosen = [case for _, case in args.cases]
    records.announce(list_failures(results))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # A case that failed does not run again, since a race might then pass.
        left = [case for case in chosen if case.label not in results]
        jobs = [workers.Job(c.label, "schedules:sweep", (args, c, Path(scratch))) for c in left]
        places = [()] * max(1, len(os.sched_getaffinity(0)) - 2)
        for label, result in workers.run([(places, jobs)], args.deadline):
            results[label] = result
            records.announce(list_failures(results))
            records.write(args.output, results)
    print_results(results, chosen)
    print("\nRan on:", *{result["device"] for result in results.values() if "device" in result})
    unfinished = [case.label for case in chosen if case.label not in results]
    return tables.exit_status(list_failures(results) + records.out_of_time(unfinished))


if __name__ == "__main__":
    raise SystemExit(main())
