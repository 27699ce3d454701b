#!/usr/bin/env python3
"""Plants faults in lowering, one at a time, and shows that the random graphs find each.

It builds a tester with a faulty copy of one source file, and changes nothing in the checkout.
The exit status is 1 if a fault goes unnoticed.
"""

import argparse
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def target_of(source: Path) -> Path:
    return next(folder for folder in source.parents if (folder / "CMakeLists.txt").exists())


@dataclass(frozen=True)
class Fault:
    description: str
    device: str
    file: str
    right: str
    wrong: str

    def planted(self) -> str:
        source = (ROOT / "passes" / self.file).read_text()
        if source.count(self.right) != 1:
            raise LookupError(f"{self.file} does not have {self.right!r} exactly once")
        return source.replace(self.right, self.wrong)

    def unit(self) -> str:
        """The faulty file with the rest of its target, which the library binds to its own copy."""
        faulty = ROOT / "passes" / self.file
        return "".join(
            self.planted() if file == faulty else f'#include "{file.relative_to(ROOT)}"\n'
            for file in sorted(target_of(faulty).rglob("*.cc"))
            if target_of(file) == target_of(faulty)
        )


FAULTS = (
    Fault(
        "A block's reduction lacks its barrier",
        "sim",
        "cuda/rows/all_reduce.cc",
        "  builder.Do(Opcode::kBarrier);\n  // Four slots",
        "  // Four slots",
    ),
    Fault(
        "A dot's prologue is not zero past the end of the sum",
        "sim",
        "cuda/dots/shared_tile.cc",
        "point.On(operand_->summed).mask",
        "kNone",
    ),
    Fault(
        "A cast to 16 bits does not round",
        "sim",
        "kernel/point.cc",
        "b.Convert(b.Convert(operands[0], term.dtype), ComputeType(term.dtype))",
        "b.Convert(operands[0], IsNarrowFloat(term.dtype) ? kF32 : term.dtype)",
    ),
    Fault(
        "`argmax` and `argmin` pass over a NaN",
        "cpu",
        "kernel/accumulator.cc",
        "beats = f(kOr, beats, f(kAnd, b_is_nan, f(kNot, a_is_nan)));",
        "",
    ),
    Fault(
        "A column's reduction skips the first step after its unrolled ones",
        "cpu",
        "cpu/rows/across_rows.cc",
        "Max(first, limit / unroll * unroll)",
        "Max(first, limit / unroll * unroll + 1)",
    ),
)


def hunt(fault: Fault, first: int, graphs: int, flags: list[str]) -> int | None:
    """How many graphs it takes to find the fault."""
    build = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
    folder = build / "tests/cinn_like/random"
    (folder / "planted.cc").write_text(fault.unit())
    subprocess.run([ROOT / "scripts/setup", "planted_graphs"], check=True)
    seeds = f"--seeds={first}:{first + graphs}"
    command = [str(folder / "planted_graphs"), seeds, f"--devices={fault.device}", *flags]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    print(printed, file=sys.stderr)
    failed = re.search(r"^FAILED: --seeds=(\d+)", printed, re.MULTILINE)
    if not failed:
        return None
    # Without the fault, that graph must pass.
    sound = [str(build / "bin/random_graphs"), f"--seeds={failed[1]}", f"--devices={fault.device}"]
    subprocess.run(sound, stdout=subprocess.DEVNULL, check=True)
    return int(failed[1]) - first + 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--graphs", type=int, default=1000, help="the most to try on a fault")
    parser.add_argument("--folder", help="shrinks each failure, and writes it to this folder")
    arguments = parser.parse_args()
    flags = [f"--folder={arguments.folder}"] if arguments.folder else []
    subprocess.run([ROOT / "scripts/setup", "random_graphs"], check=True)
    counts = [hunt(fault, arguments.first, arguments.graphs, flags) for fault in FAULTS]
    print("| fault | on | found by graph |\n|---|---|--:|")
    for fault, count in zip(FAULTS, counts, strict=True):
        print(f"| {fault.description} | {fault.device} | {count or 'none'} |")
    return 1 if None in counts else 0


if __name__ == "__main__":
    sys.exit(main())
