#!/usr/bin/env python3
"""Sets each launch's estimate beside a least time that follows from the simulator's counts.

The least time is that of an H100's busiest unit: its DRAM, its L1 caches, its instruction issue or
its tensor cores. It owes nothing to the cost model, and knows no latency but a launch's. Neither
figure is a timing. The launches whose two are more than 1.5 times apart are listed at the end, and
make the exit status 1.
"""

import argparse
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
from harness import cases, command, tables

MOST_APART = 1.5

# An H100 SXM. Times are in microseconds, and rates are for a microsecond.
SMS = 132
CYCLES = 1755
LEAST_KERNEL = 2.1
DRAM_BYTES = 3.0e6
# In a cycle of one SM.
L1_SECTORS = 4
THREAD_INSTRUCTIONS = 128
TENSOR_MULTIPLY_ADDS = 2048


@dataclass(frozen=True)
class Opinion:
    launch: str
    estimate: float
    # The time that each unit is busy.
    units: dict[str, float]

    @property
    def busiest(self) -> str:
        return max(self.units, key=self.units.__getitem__)

    @property
    def least(self) -> float:
        return LEAST_KERNEL + self.units[self.busiest]

    @property
    def ratio(self) -> float:
        return self.estimate / self.least


def busy_times(launch: dict[str, Any]) -> dict[str, float]:
    """The counts are those of a sample of the blocks, which stands for the whole grid."""
    counts, blocks = launch["simulated"], math.prod(map(int, launch["grid"]))
    scale = blocks / int(counts["blocks_run"])
    # Blocks may share a buffer's bytes, which then come from DRAM once.
    dram = sum(
        min(int(b["size_bytes"]), scale * int(b["distinct_bytes"])) for b in counts["buffers"]
    )
    cycles = {
        "L1": sum(int(buffer["sectors"]) for buffer in counts["buffers"]) / L1_SECTORS,
        "issue": int(counts["thread_instructions"]) / THREAD_INSTRUCTIONS,
        "tensor cores": int(counts["tensor_multiply_adds"]) / TENSOR_MULTIPLY_ADDS,
    }
    on_each_sm = scale / min(blocks, SMS) / CYCLES
    return {"DRAM": dram / DRAM_BYTES} | {
        unit: count * on_each_sm for unit, count in cycles.items()
    }


def opinions(name: str, report: dict[str, Any]) -> list[Opinion]:
    launches = report["launches"]
    return [
        Opinion(
            f"{name} {number}" if len(launches) > 1 else name,
            each["estimated_us"],
            busy_times(each),
        )
        for number, each in enumerate(launches, 1)
        if "simulated" in each
    ]


def simulate(model: str | Path, args: argparse.Namespace) -> dict[str, Any]:
    # The simulator would run a library call's generated kernel, which has another estimate.
    flags = ["--device=sim", "--libraries=false", f"--sample_blocks={args.sample_blocks}"]
    with tempfile.TemporaryDirectory() as folder:
        flags += catalog.input_flags(str(model), None, Path(folder, "inputs.npz"))
        return command.invoke(args.binary, "run", model, *flags)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, nargs="+", default=[], metavar="FILE", help="graphs of fixed sizes"
    )
    parser.add_argument("--sample_blocks", type=int, default=32, help="0 runs every block")
    args = cases.parse_names(parser, catalog.SMALL_DIMS)

    tables.print_heading(
        ("launch", "estimate, µs", "least, µs", "busiest unit", "estimate / least")
    )
    findings = []
    for model in [*args.names, *args.models] or catalog.SMALL_DIMS:
        name = Path(model).stem
        try:
            found = opinions(name, simulate(model, args))
        except command.Failed as failure:
            findings.append(f"{name}: {failure}")
            continue
        if not found:
            findings.append(f"{name}: it runs no launch")
        for each in found:
            times = f"{each.estimate:.1f}", f"{each.least:.1f}"
            tables.print_row((each.launch, *times, each.busiest, f"{each.ratio:.2f}"))
            if not 1 / MOST_APART <= each.ratio <= MOST_APART:
                findings.append(
                    f"{each.launch}: the estimate is {each.ratio:.2f} of the least time"
                )
    return tables.exit_status(findings)


if __name__ == "__main__":
    raise SystemExit(main())
