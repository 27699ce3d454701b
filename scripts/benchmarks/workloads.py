#!/usr/bin/env python3
"""Checks the memory-bound workloads at full size in the simulator, and tabulates their kernels.

The figures are counts for an H100, not timings. The exit status is 1 if a result is wrong, or if a
kernel spills, has a bank conflict or wastes the sectors that it fetches.
"""

import argparse
import math
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
from harness import cases, command, tables

LARGE_BYTES = 1 << 20
LEAST_SECTOR_USE = 0.90
# These must also move their large tensors in 16-byte accesses alone.
LEAST_SECTOR_USE_OF_ROWS = 0.95
COLUMNS = (
    "workload",
    "launches",
    "bytes / floor",
    "registers",
    "occupancy",
    "instructions per element",
    "in 16-byte accesses",
    "worst sector use",
    "bank conflicts",
    "check",
)


@dataclass(frozen=True)
class Counts:
    launches: int
    over_floor: float
    # These two are of the launch that moves the most.
    registers: int
    occupancy: float
    instructions: float
    # These two are of the large tensors.
    vector_share: float
    sector_use: float
    bank_conflicts: int
    spill_bytes: int


def can_be_sampled(report: dict[str, Any]) -> bool:
    """A sample has no last block, and may miss the small groups of a packed launch."""
    launches = report["launches"]
    return len(launches) == 1 and not re.search("last block|side by side", launches[0]["schedule"])


def total(records: list[dict[str, Any]], field: str) -> int:
    return sum(int(record[field]) for record in records)


def count(report: dict[str, Any]) -> Counts:
    launches = report["launches"]
    instructions = 0.0
    buffers = []
    for launch in launches:
        simulated = launch["simulated"]
        scale = math.prod(map(int, launch["grid"])) / int(simulated["blocks_run"])
        instructions += scale * int(simulated["thread_instructions"])
        buffers += [buffer for buffer in simulated["buffers"] if int(buffer["sectors"])]
    threshold = min(LARGE_BYTES, max(int(buffer["size_bytes"]) for buffer in buffers))
    large = [buffer for buffer in buffers if int(buffer["size_bytes"]) >= threshold]
    main = max(launches, key=lambda launch: int(launch["bytes_moved"]))
    return Counts(
        launches=len(launches),
        over_floor=total(launches, "bytes_moved") / int(report["floor_bytes"]),
        registers=main["registers"],
        occupancy=main["occupancy"],
        instructions=instructions,
        vector_share=total(large, "vector_bytes") / total(large, "accessed_bytes"),
        sector_use=min(int(b["sector_bytes_used"]) / (32 * int(b["sectors"])) for b in large),
        bank_conflicts=total([launch["simulated"] for launch in launches], "bank_conflicts"),
        spill_bytes=total(launches, "spill_bytes"),
    )


def shortfalls(name: str, counts: Counts) -> list[str]:
    rows = name in catalog.POINTWISE_AND_ROWS
    least = LEAST_SECTOR_USE_OF_ROWS if rows else LEAST_SECTOR_USE
    found = {
        f"sector use is under {least:.0%}": counts.sector_use < least,
        "some accesses are narrower than 16 bytes": rows and counts.vector_share < 1,
        f"{counts.bank_conflicts} bank conflicts": counts.bank_conflicts > 0,
        f"{counts.spill_bytes} bytes are spilled": counts.spill_bytes > 0,
    }
    return [shortfall for shortfall, holds in found.items() if holds]


def main_elements(inputs: catalog.Arrays, listing: str) -> int:
    """The size of the largest input or output. A numbered list of tensors counts as one."""
    sizes = {tensor: array.size for tensor, array in inputs.items()}
    for tensor, shape in re.findall(r"^  (\w+) +\w+\[([\d, ]*)\]", listing, re.MULTILINE):
        sizes[tensor] = math.prod(map(int, re.findall(r"\d+", shape)))
    families: Counter[str] = Counter()
    for tensor, size in sizes.items():
        families[catalog.family(tensor)] += size
    return max(families.values())


def measure(args: argparse.Namespace, name: str) -> list[str]:
    """Prints the workload's row, and returns its shortfalls."""
    plan, _ = command.invoke(args.binary, "compile", name)
    blocks = args.sample_blocks if can_be_sampled(plan) else 0
    inputs = catalog.make_inputs(name)
    with tempfile.TemporaryDirectory() as folder:
        file = catalog.save_inputs(inputs, Path(folder, "inputs.npz"))
        flags = ("--device=sim", "--check", f"--sample_blocks={blocks}", file)
        report, listing = command.invoke(args.binary, "run", name, *flags)
    counts = count(report)
    first = report["launches"][0]
    ran, grid = int(first["simulated"]["blocks_run"]), math.prod(map(int, first["grid"]))
    tables.print_row(
        (
            name,
            counts.launches,
            f"{counts.over_floor:.2f}",
            counts.registers,
            f"{counts.occupancy:.0%}",
            f"{counts.instructions / main_elements(inputs, listing):.1f}",
            f"{counts.vector_share:.1%}",
            f"{counts.sector_use:.1%}",
            counts.bank_conflicts,
            "passed" if ran == grid else f"passed on {ran} of {grid} blocks",
        )
    )
    return shortfalls(name, counts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample_blocks", type=int, default=256, help="0 runs every block")
    args = cases.parse_names(parser, catalog.MEMORY_BOUND)
    tables.print_heading(COLUMNS)
    failures = []
    for name in args.names or catalog.MEMORY_BOUND:
        try:
            failures += [f"{name}: {shortfall}" for shortfall in measure(args, name)]
        except command.Failed as failure:
            tables.print_row((name, *[""] * (len(COLUMNS) - 2), "FAILED"))
            failures.append(f"{name}: {failure}")
    return tables.exit_status(failures)


if __name__ == "__main__":
    raise SystemExit(main())
