"""The table, the summary and the plot of a comparison with peers, on a GPU or a CPU.

A case's result has the `bytes` that it must move, and `entries`. An entry has `who` ran, in which
`spelling`, and either a `failure` or its `error` and, if it was timed, its `median_us`.
"""

import importlib
import importlib.util
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness import tables
from harness.cases import Suite
from harness.workers import Result

OURS = "cinn_like"
# A contender that only moves as many bytes, and so is no peer.
COPY = "copy"
UNITS = {"µs": 1, "ms": 1000}
PEER_MARKERS = (("o", "#e69f00"), ("s", "#d55e00"), ("^", "#0072b2"), ("v", "#009e73"))

# By a case's label.
Results = dict[str, Result]


def best_us(result: Result) -> dict[str, float]:
    """The time of each contender's fastest spelling."""
    times: dict[str, float] = {}
    for entry in result["entries"]:
        if us := entry.get("median_us"):
            times[entry["who"]] = min(us, times.get(entry["who"], us))
    return times


def speedup(
    result: Result, overhead_us: Mapping[str, float] | None = None, who: str = OURS
) -> float | None:
    """Over the best peer, once any overhead is taken off the peers' times."""
    times = best_us(result)
    peers = [us - (overhead_us or {}).get(p, 0) for p, us in times.items() if p not in (OURS, COPY)]
    return min(peers) / times[who] if peers and who in times else None


def speedups(results: Results, overhead_us: Mapping[str, float] | None = None) -> dict[str, float]:
    return {label: x for label, result in results.items() if (x := speedup(result, overhead_us))}


def print_heading(suite: Suite, others: Sequence[str]) -> None:
    print(f"\n{suite.title}, in {suite.unit}:\n")
    tables.print_heading(("case", "MB", "our GB/s", OURS, *others, "speed-up", "right spellings"))


def print_row(suite: Suite, others: Sequence[str], label: str, result: Result) -> None:
    times, moved = best_us(result), result.get("bytes", 0)
    cells = [tables.cell(moved, 0, 1e6), tables.cell(moved / times.get(OURS, math.inf), 1, 1000)]
    cells += [tables.cell(times.get(who), 1, UNITS[suite.unit]) for who in (OURS, *others)]
    right = ["failure" not in entry for entry in result["entries"] if entry["who"] != COPY]
    tables.print_row(
        (label, *cells, tables.cell(speedup(result), 2), f"{sum(right)} of {len(right)}")
    )


def describe_mean(ratios: Mapping[str, float], of: str, goal: float | None = None) -> str:
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    return (
        f"Speed-up over the best peer, on {len(ratios)} of {of}: geometric mean {mean:.2f}"
        + (f" (goal: {goal})" if goal else "")
        + f", least {ratios[worst]:.2f}, on {worst}."
    )


def summarize(suite: Suite, results: Results) -> list[str]:
    ratios = speedups(results)
    lines = [describe_mean(ratios, f"{len(suite.cases)} cases", suite.goal)] if ratios else []
    return lines + [
        f"Short of its goal of {case.goal}: {case.label}."
        for case in suite.cases
        if case.goal and ratios.get(case.label, math.inf) < case.goal
    ]


def print_summary(lines: Sequence[str]) -> None:
    print("", *(f"- {line}" for line in lines), sep="\n", flush=True)


def entries_of(by_suite: Mapping[str, Results]) -> Iterator[tuple[str, Result, Result]]:
    """Each entry, after words that locate it and its case's result."""
    for suite, results in by_suite.items():
        for label, result in results.items():
            for entry in result["entries"]:
                yield f"{suite}, {label}, {entry['who']}, {entry['spelling']}", result, entry


def plot(title: str, peers: Sequence[str], panels: Mapping[str, Results], path: Path) -> None:
    """Draws everybody's speed as a multiple of the best peer's, if Matplotlib is installed."""
    panels = {name: results for name, results in panels.items() if speedups(results)}
    if not panels or not importlib.util.find_spec("matplotlib"):
        return
    size = (max(7, 4 * len(panels)), 4.8)
    figure = importlib.import_module("matplotlib.figure").Figure(size, layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    markers = dict(zip(peers, PEER_MARKERS, strict=True)) | {OURS: ("D", "black")}
    for axes, (name, results) in zip(all_axes, panels.items(), strict=True):
        labels = list(speedups(results))
        for who, (marker, color) in markers.items():
            speeds = [speedup(results[label], who=who) or math.nan for label in labels]
            axes.plot(speeds, labels, marker, color=color, markersize=5, label=who)
        axes.set_title(name, fontsize=10)
        axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
        axes.set(xlim=(0, None), ylim=(len(labels) - 0.5, -0.5))
        axes.set_xlabel("speed, where the best peer's is 1", fontsize=9)
        axes.grid(axis="y", color="0.92")
        axes.tick_params(labelsize=8)
    figure.suptitle(title, fontsize=9)
    legend = all_axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False, fontsize=8)
    figure.savefig(path, dpi=90)
