"""Markdown tables, and the end of a benchmark's output."""

import sys
from collections.abc import Iterable, Sequence


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(columns: Sequence[str]) -> None:
    print_row(columns)
    print("|" + "---|" * len(columns), flush=True)


def cell(figure: float | None, decimals: int, unit: float = 1) -> str:
    return f"{figure / unit:.{decimals}f}" if figure else "-"


def exit_status(failures: Sequence[str], warnings: Sequence[str] = ()) -> int:
    """Prints both to standard error."""
    sys.stdout.flush()
    for line in (*warnings, *failures):
        print(line, file=sys.stderr)
    return 1 if failures else 0
