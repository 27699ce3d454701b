#!/usr/bin/env python3
"""Hunts for groups that a CPU runs far more slowly than it could.

For each launch of the example workloads, of seeded random graphs at real sizes, and of any models
that are named, it times the planned schedule and the others that were ranked, on one thread. It
lists the launches whose planned schedule is furthest from the fastest, and those furthest from
their estimates. The exit status is 1 if a graph failed, or if two schedules' results differ.
"""

import argparse
import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import catalog
import schedules
from harness import command, tables
from on_cpu import random_groups

# The model's cores, of which one is timed.
CORES = 4
# Below this many microseconds a launch is mostly the timer.
SHORTEST = 20


@dataclass(frozen=True)
class Launch:
    label: str
    planned: schedules.Row
    fastest: schedules.Row

    @property
    def regret(self) -> float:
        return float(self.planned["measured_us"] / self.fastest["measured_us"])

    @property
    def surprise(self) -> float:
        return float(self.planned["measured_us"] / (CORES * self.planned["estimated_us"]))


def models(args: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, list[str]]]:
    """Each with a label, and the words that name it to `time_schedules`."""
    for name in catalog.SMALL_DIMS if args.workloads else ():
        if name not in catalog.NEED_INPUT_FILES:
            yield name, [str(catalog.model_path(name))]
    for seed in args.seeds:
        label, graph = random_groups.sample(random.Random(seed))
        path = scratch / f"{seed}.pbtxt"
        path.write_text(graph.text(), encoding="utf-8")
        yield f"seed {seed}: {label}", [str(path)]
    for words in args.models:
        yield words, words.split()


def seeds(text: str) -> range:
    return range(*map(int, text.split(":")))


def print_worst(title: str, launches: list[Launch], count: int) -> None:
    print(f"\n{title}\n")
    tables.print_heading(("launch", "us", "estimate", "schedule", "fastest, us", "its schedule"))
    for launch in launches[:count]:
        planned, fastest = launch.planned, launch.fastest
        times = round(planned["measured_us"]), round(CORES * planned["estimated_us"])
        rival = round(fastest["measured_us"]), fastest["schedule"]
        tables.print_row([launch.label, *times, planned["schedule"], *rival])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    command.add_argument(parser)
    add = parser.add_argument
    add("models", nargs="*", metavar="'MODEL [FLAG...]'")
    add("--seeds", type=seeds, default=range(150), metavar="FIRST:END", help="default: 0:150")
    add("--workloads", action=argparse.BooleanOptionalAction, default=True)
    add("--top", type=int, default=12, help="launches in each list")
    args = parser.parse_args()

    launches, failures = list[Launch](), []
    with tempfile.TemporaryDirectory() as scratch:
        tool = [args.binary.with_name("time_schedules"), Path(scratch, "lock"), "6"]
        for label, words in models(args, Path(scratch)):
            done = subprocess.run(
                [*tool, *words, "--device=cpu"],
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode != 0:
                failures.append(f"{label}: {done.stderr.strip()}")
            for number, group in groupby(schedules.parse(done.stdout), lambda row: row["launch"]):
                rows = list(group)
                if not all(row["error"] <= schedules.MOST_ERROR for row in rows):
                    failures.append(f"{label}: the schedules of launch {number:.0f} disagree")
                fastest = min(rows, key=lambda row: row["measured_us"])
                if rows[0]["measured_us"] >= SHORTEST:
                    launches.append(Launch(f"{label}, launch {number:.0f}", rows[0], fastest))
    if not launches:
        return tables.exit_status([*failures, "nothing was timed"])

    print_worst("Furthest from the fastest:", sorted(launches, key=lambda x: -x.regret), args.top)
    print_worst(
        "Furthest from the estimate:", sorted(launches, key=lambda x: -x.surprise), args.top
    )
    near = statistics.mean(launch.regret <= 1.25 for launch in launches)
    usual = statistics.median(launch.surprise for launch in launches)
    expected = statistics.mean(usual / 2 <= launch.surprise <= usual * 2 for launch in launches)
    print(
        f"\nOf {len(launches)} launches, {near:.0%} are within 1.25 of the fastest, and the worst "
        f"takes {max(launch.regret for launch in launches):.2f} times as long. The median launch "
        f"takes {usual:.2f} times its estimate, and {expected:.0%} are within a factor of 2."
    )
    return tables.exit_status(failures)


if __name__ == "__main__":
    raise SystemExit(main())
