"""Tells the user how a traced graph was compiled, and what fell back to PyTorch."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._errors import UnsupportedError
from .._graph import Graph
from ._options import Options

_log = logging.getLogger("cinn_like.torch")
_numbers = itertools.count()
# Of every thread, since autograd compiles a backward graph on one of its own.
_recordings: list[list[Report]] = []
# The ops that the user has been told are costly.
_warned: set[str] = set()


@dataclass(frozen=True)
class Fallback:
    # Its op alone, and with its module and its line.
    op: str
    node: str
    reason: str
    # The op table has it, but the compiler turned it down.
    is_refusal: bool
    # Its tensors are a large share of the graph's.
    is_costly: bool

    def __str__(self) -> str:
        return f"{self.node}: {self.reason}"


@dataclass(frozen=True)
class CompiledRegion:
    graph: Graph
    flags: list[str]


@dataclass(frozen=True)
class Report:
    """Of one traced graph."""

    # "inference", "forward" or "backward".
    phase: str
    regions: list[CompiledRegion]
    fallbacks: list[Fallback]
    seconds: float

    def __str__(self) -> str:
        head = f"{self.phase}: {len(self.regions)} regions, {len(self.fallbacks)} fallbacks"
        return "\n  ".join([head, *map(str, self.fallbacks)])


@contextlib.contextmanager
def recording() -> Iterator[list[Report]]:
    """Collects the reports of all that is compiled meanwhile."""
    reports: list[Report] = []
    _recordings.append(reports)
    try:
        yield reports
    finally:
        _recordings[:] = [other for other in _recordings if other is not reports]


def _listed(phase: str, fallbacks: list[Fallback]) -> str:
    lines = "".join(f"\n  {fallback}" for fallback in fallbacks)
    return f"cinn_like leaves these ops of the {phase} graph to PyTorch:{lines}"


def forbid(phase: str, fallbacks: list[Fallback], options: Options) -> None:
    """Raises if the user allows no fallback and there is one."""
    if fallbacks and options.fallback == "error":
        raise UnsupportedError(_listed(phase, fallbacks))


def report_overlap(options: Options) -> None:
    """Of a call that is about to run in PyTorch as a whole."""
    text = (
        "cinn_like leaves this call to PyTorch: it changes an input, and its inputs do not share "
        "memory in the way that they did when it was traced"
    )
    if options.fallback == "error":
        raise UnsupportedError(text)
    _log.info("%s", text)
    if options.fallback == "warn":
        warnings.warn(text, stacklevel=1)


def publish(report: Report, options: Options) -> None:
    for reports in _recordings:
        reports.append(report)
    regions, seconds = len(report.regions), report.seconds
    _log.info("compiled the %s graph into %d regions in %.2f s", report.phase, regions, seconds)
    if report.fallbacks:
        _log.info("%s", _listed(report.phase, report.fallbacks))
    costly = {f.op: f for f in report.fallbacks if f.is_costly and f.op not in _warned}
    _warned.update(costly)
    always = options.fallback == "warn"
    if loud := [f for f in report.fallbacks if always or f.is_refusal or costly.get(f.op) is f]:
        warnings.warn(_listed(report.phase, loud), stacklevel=1)
    if options.dump_dir is not None:
        _dump(report, Path(options.dump_dir))


def _dump(report: Report, folder: Path) -> None:
    """The process's id keeps ranks apart."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{os.getpid()}_{next(_numbers)}_{report.phase}"
    for number, region in enumerate(report.regions):
        (folder / f"{stem}_{number}.pbtxt").write_text(region.graph.text())
    if report.fallbacks:
        lines = "".join(f"{fallback}\n" for fallback in report.fallbacks)
        (folder / f"{stem}_fallbacks.txt").write_text(lines, encoding="utf-8")
