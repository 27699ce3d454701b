"""The tables and the plot of a record that cpu_peers.py wrote."""

import importlib
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import catalog

Record = dict[str, Any]
Result = dict[str, Any]

OURS = "cinn_like"
PEERS = ("eager", "Inductor", "ONNX Runtime", "XLA")
TITLES = {"memory": "Beyond the cache", "cache": "Inside the cache", "models": "Pretrained models"}
# Of the speed-up over the best peer: its geometric mean, and the least.
GOALS = {"memory": (1.25, 0.95), "cache": (1.25, 0.95), "models": (None, 1.0)}
# More page faults than this for each millisecond of a run would show in its time.
MOST_FAULTS_PER_MS = 20
# Of a turn, summed over the threads. Waiting longer for a core means that other work had it.
MOST_QUEUED = 0.1
MARKERS = {
    "eager": ("o", "#e69f00"),
    "Inductor": ("s", "#d55e00"),
    "ONNX Runtime": ("^", "#0072b2"),
    "XLA": ("v", "#009e73"),
    OURS: ("D", "black"),
}


def median_us(result: Result, who: str) -> float | None:
    """The median over the rounds of each round's median."""
    rounds = result["contenders"].get(who, {}).get("rounds_us")
    return statistics.median(rounds) if rounds else None


def is_disturbed(result: Result) -> bool:
    """By the median turn, since a framework with more threads than cores also waits for itself."""
    shares = [x for outcome in result["contenders"].values() for x in outcome.get("queued", [])]
    return bool(shares) and statistics.median(shares) > MOST_QUEUED


def peers_us(result: Result) -> dict[str, float]:
    return {peer: us for peer in PEERS if (us := median_us(result, peer))}


def speedup(result: Result, overhead_us: dict[str, float] | None = None) -> float | None:
    ours, peers = median_us(result, OURS), peers_us(result)
    if not ours or not peers:
        return None
    return min(us - (overhead_us or {}).get(peer, 0) for peer, us in peers.items()) / ours


def copy_gb_per_s(results: dict[str, Result]) -> float | None:
    rates = [r["bytes"] / us / 1000 for r in results.values() if (us := median_us(r, "copy"))]
    return statistics.median(rates) if rates else None


def print_setting(record: Record) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    print(f"{record['processor']}, {record['threads']} threads, float32. {versions}.")
    overhead = ", ".join(f"{who} {us:.0f}" for who, us in record["call_overhead_us"].items())
    print(f"The peers' times include a call from Python. In microseconds, it takes: {overhead}.")
    if "peers_from" in record:
        print(f"NOT ONE RUN: the peers' and the copy's times are from {record['peers_from']}.")


def print_heading(suite: str) -> None:
    print(f"\n{TITLES[suite]}, in {'microseconds' if suite == 'cache' else 'milliseconds'}:\n")
    first = ["model"] if suite == "models" else ["workload", "MB", "copy"]
    catalog.print_heading([*first, OURS, *PEERS, "speed-up"])


def print_result(suite: str, label: str, result: Result) -> None:
    def cell(who: str) -> str:
        if not (us := median_us(result, who)):
            return "-"
        return f"{us:.0f}" if suite == "cache" else f"{us / 1000:.1f}"

    label += " (DISTURBED)" if is_disturbed(result) else ""
    first = [label] if suite == "models" else [label, f"{result['bytes'] / 1e6:.0f}", cell("copy")]
    ratio = speedup(result)
    catalog.print_row([*first, *map(cell, (OURS, *PEERS)), f"{ratio:.2f}" if ratio else "-"])


def summarize(suite: str, results: dict[str, Result], overhead_us: dict[str, float]) -> list[str]:
    lines = []
    if disturbed := sum(map(is_disturbed, results.values())):
        lines.append(f"Other work DISTURBED {disturbed} of these. --resume times them again.")
    if rate := copy_gb_per_s(results):
        lines.append(f"A copy moves {rate:.1f} GB/s, counting what it reads and what it writes.")
    ratios = {label: ratio for label, result in results.items() if (ratio := speedup(result))}
    if not ratios:
        return lines
    mean_goal, least_goal = GOALS[suite]
    worst = min(ratios, key=lambda label: ratios[label])
    lines.append(
        f"Speed-up over the best peer, on {len(ratios)} of {len(results)}: geometric mean "
        f"{statistics.geometric_mean(ratios.values()):.2f}"
        + (f" (goal: {mean_goal})" if mean_goal else "")
        + f", least {ratios[worst]:.2f}, on {worst} (goal: {least_goal})."
    )
    net = [ratio for label in ratios if (ratio := speedup(results[label], overhead_us))]
    if suite == "cache" and min(net) > 0:
        mean = statistics.geometric_mean(net)
        lines.append(f"Without the peers' call overhead: {mean:.2f}, and {min(net):.2f}.")
    if short := [label for label, ratio in ratios.items() if ratio < least_goal]:
        lines.append(f"Under {least_goal}: {'; '.join(short)}.")
    return lines


def outcomes(record: Record) -> Iterator[tuple[str, dict[str, Any]]]:
    for suite, results in record["results"].items():
        for label, result in results.items():
            for who, outcome in result["contenders"].items():
                yield f"{suite}, {label}, {who}", outcome


def list_failures(record: Record) -> list[str]:
    """Those that leave a contender without a right result."""
    return [
        f"{where}, {name}: {spelling['failure']}"
        for where, outcome in outcomes(record)
        for name, spelling in outcome["spellings"].items()
        if "spelling" not in outcome
    ]


def list_warnings(record: Record) -> list[str]:
    lines = []
    for where, outcome in outcomes(record):
        for name, spelling in outcome["spellings"].items():
            if "failure" in spelling and "spelling" in outcome:
                lines.append(f"{where}: left out '{name}': {spelling['failure']}")
        if (rate := statistics.median(outcome.get("faults_per_ms", [0]))) > MOST_FAULTS_PER_MS:
            lines.append(f"{where}: slowed by {rate:.0f} page faults a millisecond")
    return lines


def plot(record: Record, path: Path) -> None:
    """For each suite, everybody's speed as a multiple of the best peer's."""
    suites = {suite: record["results"][suite] for suite in TITLES if record["results"].get(suite)}
    size = (max(7, 4 * len(suites)), 4.8)
    figure = importlib.import_module("matplotlib.figure").Figure(size, layout="constrained")
    panels = figure.subplots(1, len(suites), squeeze=False)[0]
    for axes, (suite, results) in zip(panels, suites.items(), strict=True):
        timed = {label: result for label, result in results.items() if peers_us(result)}
        for who, (marker, color) in MARKERS.items():
            speeds = [
                min(peers_us(result).values()) / (median_us(result, who) or float("nan"))
                for result in timed.values()
            ]
            axes.plot(speeds, list(timed), marker, color=color, markersize=5, label=who)
        rate = copy_gb_per_s(results)
        axes.set_title(TITLES[suite] + (f"\n(copy: {rate:.0f} GB/s)" if rate else ""), fontsize=10)
        axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
        axes.set(xlim=(0, None), ylim=(len(timed) - 0.5, -0.5))
        axes.set_xlabel("speed, where the best peer's is 1", fontsize=9)
        axes.grid(axis="y", color="0.92")
        axes.tick_params(labelsize=8)
    title = f"{record['processor']}, {record['threads']} threads, float32"
    if any(is_disturbed(result) for results in suites.values() for result in results.values()):
        title += "; DISTURBED"
    figure.suptitle(
        title + ("; peers from an earlier run" if "peers_from" in record else ""), fontsize=9
    )
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False, fontsize=8)
    figure.savefig(path, dpi=90)
