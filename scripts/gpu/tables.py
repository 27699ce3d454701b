"""A record as a page of Markdown."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial

import peers
import schedules
import torch_speed
from harness import tables
from on_gpu.suites import SUITES

from .machine import SIMULATED_NAME
from .record import UNFINISHED, Fields, Status, describe_card, failures_of, summary

APPROXIMATION = re.compile(r"^(?:\[ RUN +\] \S+/(\w+)|(\w+): (\d+) misses, worst (\S+) ulp)", re.M)


def text(given: str) -> str:
    """Keeps a name or a message from being read as Markdown."""
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", " ".join(given.split()))


def reports(record: Fields, prefix: str) -> Iterator[tuple[str, Fields]]:
    """Of the steps whose names start so, each with the rest of its name."""
    for name, entry in record["steps"].items():
        if name.startswith(prefix) and "report" in entry:
            yield name.removeprefix(prefix).strip(" ()"), entry["report"]


def print_table(columns: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        tables.print_heading(columns)
    for row in rows:
        tables.print_row(row)


def print_failures(lines: list[str]) -> None:
    for line in lines:
        print(f"- Failed: {text(line)[:300]}")


def print_checks(record: Fields) -> None:
    print(f"Of {len(record['steps'])} steps: {summary(record['steps'].values())}.\n")
    print_table(
        ("step", "status", "failures"),
        [
            (text(name), entry["status"], text(", ".join(failures_of(entry))))
            for name, entry in record["steps"].items()
            if entry["status"] != Status.PASSED
        ],
    )


def print_long_sums(record: Fields) -> None:
    print_table(
        ("kernel", "worst error over the allowance of `--check`"),
        [
            (name, f"{float(check['ratio']):.2f}")
            for name, report in reports(record, "long sum")
            for check in report["checks"]
        ],
    )


def print_approximations(record: Fields) -> None:
    rows: list[tuple[object, ...]] = []
    case = ""
    output = record["steps"].get("approximations", {}).get("output", "")
    for started, *figures in APPROXIMATION.findall(output):
        case = started or case
        if not started:
            rows.append((case, *figures))
    print_table(("type", "op", "inputs that miss the nearest value", "worst error, ulp"), rows)


def print_launches(record: Fields) -> None:
    print_table(
        ("mode", "µs for each launch", "µs on the host for each"),
        [
            (mode, *(f"{report[key] / count:.2f}" for key in ("median_us", "host_us")))
            for mode, report in reports(record, "launches")
            for count in [len(report["launches"])]
        ],
    )


def print_copies(record: Fields) -> None:
    print_table(
        ("input", "µs", "estimate, µs", "GB/s, read and written"),
        [
            (size, f"{us:.2f}", f"{estimate:.2f}", f"{int(report['floor_bytes']) / us / 1000:.0f}")
            for size, report in reports(record, "copy")
            for us, estimate in [(report["median_us"], report["launches"][0]["estimated_us"])]
        ],
    )


def of_benchmark(record: Fields, script: str) -> list[Fields]:
    return [results for name, results in record["benchmarks"].items() if name.startswith(script)]


def print_peers(suite: str, record: Fields) -> None:
    runs = of_benchmark(record, "peers")
    results = {k: r for run in runs for k, r in run["results"].get(suite, {}).items()}
    if finished := peers.finished(results, SUITES[suite]):
        peers.print_results(SUITES[suite], finished)
        if lacking := len(SUITES[suite].cases) - len(finished):
            print(f"- {lacking} of its {len(SUITES[suite].cases)} cases have no result yet.")
        print_failures(peers.list_failures({suite: finished}))


def print_schedules(suite: str, record: Fields) -> None:
    results = {k: r for run in of_benchmark(record, "schedules") for k, r in run.items()}
    # time_schedules takes the simulator if it finds no card.
    own = {
        case.label: result
        for case in SUITES[suite].cases
        if (result := results.get(case.label))
        and result.get("device") in (None, record["card"]["name"])
    }
    if own:
        schedules.print_results(own, SUITES[suite].cases)
        print()
        print_failures(schedules.list_failures(own))


def print_torch_speed(record: Fields) -> None:
    for results in of_benchmark(record, "torch_speed"):
        results.pop("device", None)
        torch_speed.print_record(results, "cuda")
        print()
        print_failures(torch_speed.differences(results, "cuda"))


SECTIONS: dict[str, Callable[[Fields], None]] = {
    "A float16 matmul with a k of 8,192": print_long_sums,
    "Functions on every 16-bit input": print_approximations,
    "The cost of a launch": print_launches,
    "Copy bandwidth": print_copies,
    **{f"Beside the peers: {name}": partial(print_peers, name) for name in SUITES},
    **{f"Schedules: {name}": partial(print_schedules, name) for name in SUITES},
    "The torch.compile backend": print_torch_speed,
}


def print_page(record: Fields) -> None:
    """A rehearsal's tables are made too, which tests this code, but none of their figures shows."""
    is_real = record["rehearsal"] is False and record["card"]["name"] != SIMULATED_NAME
    card = text(describe_card(record["card"]))
    print(f"# Results on the {card}\n" if is_real else "# A rehearsal on the simulated GPU\n")
    entries = record["steps"].values()
    revisions = dict.fromkeys(entry["revision"] for entry in entries if "revision" in entry)
    dates = dict.fromkeys(call["date"] for call in record["calls"])
    print(f"`scripts/gpu_check` ran revision {', '.join(revisions)} on {', '.join(dates)}.")
    if (packages := record["steps"].get("packages", {})).get("status") == Status.PASSED:
        versions = re.findall(r"^\w+ \d\S*$", packages["output"], re.MULTILINE)
        print(f"It had {', '.join(versions)}.")
    if not is_real:
        print("No card took part, so it measured nothing.")
    elif any(entry["status"] in UNFINISHED for entry in entries):
        print("The record is not complete.")
    print("\n## Checks\n")
    print_checks(record)
    for title, print_section in SECTIONS.items():
        with redirect_stdout(io.StringIO()) as printed:
            print_section(record)
        if body := printed.getvalue().strip():
            rows = body.count("\n| ") + body.startswith("| ") - body.count("\n|---")
            print(f"\n## {title}\n\n{body if is_real else f'Rows rehearsed: {rows}.'}")
