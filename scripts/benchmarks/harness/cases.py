"""Cases, suites of them, and the command-line arguments that choose among them."""

import argparse
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from catalog import Dims

from harness import command

Item = TypeVar("Item")


@dataclass(frozen=True)
class Case:
    # Unique in its suite.
    label: str
    # The name of an example graph or of a model.
    workload: str
    dims: Dims = field(default_factory=dict)
    # For a run in the simulator.
    small_dims: Dims = field(default_factory=dict)
    # The least speed-up over the best peer, if it has to reach one.
    goal: float | None = None
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    cases: Sequence[Case]
    # For the geometric mean of the speed-ups.
    goal: float | None = None
    unit: str = "µs"


def sample(items: Sequence[Item], count: int) -> list[Item]:
    """So many of them, evenly spaced from the first. 0 gives all."""
    if not 0 < count < len(items):
        return list(items)
    return [items[i * len(items) // count] for i in range(count)]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_names(
    parser: argparse.ArgumentParser, known: Collection[str], binary: bool = True
) -> argparse.Namespace:
    """Parses a script's arguments, with `names` of workloads and, unless declined, `--binary`."""
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known)}")
    if binary:
        command.add_argument(parser)
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no workload '{unknown[0]}'; choose from {', '.join(known)}")
    return args


def parse_suites(
    parser: argparse.ArgumentParser, suites: Iterable[Suite], default: Sequence[str] = ()
) -> argparse.Namespace:
    """As parse_names, and sets `cases` to each chosen suite and case. The default is all suites."""
    named = {suite.name: suite for suite in suites}
    usual = f"may be repeated; default: {', '.join(default) or 'all'}"
    parser.add_argument("--suite", action="append", choices=named, help=usual)
    parser.add_argument("--sample", type=int, default=0, help="only so many cases of each suite")
    known = dict.fromkeys(case.workload for suite in named.values() for case in suite.cases)
    args = parse_names(parser, known)
    args.cases = []
    for suite in map(named.__getitem__, dict.fromkeys(args.suite or default or named)):
        wanted = [case for case in suite.cases if case.workload in (args.names or known)]
        args.cases += [(suite, case) for case in sample(wanted, args.sample)]
    chosen = {case.workload for suite, _ in args.cases for case in suite.cases}
    if absent := [name for name in args.names if name not in chosen]:
        parser.error(f"'{absent[0]}' is in none of the chosen suites")
    return args
