"""The JSON file with all that is known of one card. docs/development.md lists its fields."""

import json
import threading
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

from harness import records

FORMAT = 1

Fields = dict[str, Any]


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    # The machine lacks what an optional step needs.
    UNAVAILABLE = "unavailable"
    OUT_OF_TIME = "out of time"
    NOT_RUN = "not run"


UNFINISHED = (Status.OUT_OF_TIME, Status.NOT_RUN)


class BadRecord(Exception):
    pass


def read(path: Path) -> Fields:
    try:
        fields = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise BadRecord(f"cannot read the record {path}: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise BadRecord(f"{path} is not a record of gpu_check in format {FORMAT}")
    if lacking := empty({}, False).keys() - fields.keys():
        raise BadRecord(f"the record {path} lacks {', '.join(sorted(lacking))}")
    return fields


def empty(card: Fields, rehearsal: bool) -> Fields:
    identity = {"format": FORMAT, "rehearsal": rehearsal, "card": card}
    return identity | {"calls": [], "steps": {}, "benchmarks": {}}


def describe_card(card: Fields) -> str:
    major, minor = divmod(card["driver_cuda_version"] // 10, 100)
    return f"{card['name']} ({card['arch']}, {card['sms']} SMs, CUDA {major}.{minor})"


def failures_of(entry: Fields) -> list[str]:
    """A program's failed tests, or what a benchmark has reported."""
    tests = [name for name, outcome in entry.get("tests", {}).items() if outcome == "failed"]
    return [*tests, *entry.get("failures", [])]


def has_failed(entry: Fields) -> bool:
    """A step that has yet to finish may have too."""
    return entry["status"] == Status.FAILED or bool(failures_of(entry))


def summary(steps: Iterable[Fields]) -> str:
    counts = Counter(step["status"] for step in steps)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


class Record:
    """Every change is in the file before it returns. Any thread may make one."""

    def __init__(self, path: Path, fields: Fields) -> None:
        self._path, self._fields = path, fields
        self._lock = threading.Lock()
        self.is_rehearsal: bool = fields["rehearsal"]

    def step(self, name: str) -> Fields:
        return dict(self._fields["steps"][name])

    def benchmark(self, name: str) -> Fields | None:
        found: Fields | None = self._fields["benchmarks"].get(name)
        return found

    def set_step(self, name: str, entry: Fields) -> None:
        self._set("steps", name, entry)

    def set_benchmark(self, name: str, results: Fields) -> None:
        self._set("benchmarks", name, results)

    def _set(self, part: str, name: str, value: Fields) -> None:
        with self._lock:
            self._fields[part][name] = value
            self.save()

    def save(self) -> None:
        records.write(self._path, self._fields)
