"""A benchmark's JSON record, which is saved as results come and lets a later run resume."""

import argparse
import json
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

Record = dict[str, Any]

announced: set[str] = set()


def add_arguments(parser: argparse.ArgumentParser, output: str, budget: float) -> None:
    """They give `output`, `resume`, and a `deadline` on the monotonic clock."""

    def file(text: str) -> Path:
        if not Path(text).parent.is_dir():
            raise argparse.ArgumentTypeError(f"{Path(text).parent} is not a folder")
        return Path(text)

    def seconds(text: str) -> float:
        return time.monotonic() + float(text)

    add, usual = parser.add_argument, "default: %(default)s"
    add("--output", type=file, default=output, metavar="JSON", help=usual)
    add("--resume", action="store_true", help="keep --output, and run what it lacks")
    add(
        "--budget",
        type=seconds,
        default=str(budget),
        dest="deadline",
        metavar="SECONDS",
        help=usual,
    )


def read(path: Path, setting: Record) -> Record:
    """Refuses a record that differs in a field of `setting`, such as the device."""
    try:
        earlier: Record = json.loads(path.read_text())
        if differing := [key for key, value in setting.items() if earlier[key] != value]:
            raise SystemExit(f"{path} is from a run that differs in its {differing[0]}")
    except (OSError, ValueError, KeyError, TypeError) as failure:
        raise SystemExit(f"{path} is not a record of this benchmark: {failure}") from None
    return earlier


def resumed(args: argparse.Namespace, setting: Record) -> Record:
    """The record to go on with, or an empty one."""
    return read(args.output, setting) if args.resume and args.output.is_file() else {}


def write(path: Path, record: object) -> None:
    """Replaces the file at once, so that a kill leaves the old one whole."""
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(json.dumps(record, indent=1) + "\n")
    draft.replace(path)


def announce(failures: Iterable[str]) -> None:
    """Prints each once, as soon as it is known: gpu_check may end a benchmark at any moment."""
    for failure in failures:
        if failure not in announced:
            announced.add(failure)
            print(f"[ FAILED ] {failure}", flush=True)


def out_of_time(labels: Collection[str]) -> list[str]:
    listed = "; ".join(dict.fromkeys(labels))
    return [f"Out of time for {listed}. Run again with --resume."] if labels else []
