#!/usr/bin/env python3
"""Times whole `cinn_like compile` processes, with an empty kernel cache and with a full one.

By default it takes the seven pointwise and row workloads, and its exit status is 1 if one of those
misses a target. Run it on an idle machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import catalog

COLD_TARGET_MS = 500
WARM_TARGET_MS = 50


def compile_ms(binary: Path, name: str, cache: str) -> float:
    command = [str(binary), "compile", str(catalog.model_path(name)), f"--cache_dir={cache}"]
    start = time.perf_counter()
    status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if status != 0:
        raise SystemExit(f"{name} did not compile: exit status {status}")
    return 1000 * (time.perf_counter() - start)


def cold_and_warm_ms(binary: Path, name: str, repeats: int) -> tuple[float, float]:
    cold, warm = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(compile_ms(binary, name, cache))
            warm.append(compile_ms(binary, name, cache))
    return statistics.median(cold), statistics.median(warm)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="take every workload")
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many")
    args = catalog.parse_arguments(parser, catalog.SMALL_DIMS)
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    catalog.print_heading(("workload", "cold cache, ms", "warm cache, ms"))
    slow = []
    for name in args.names or (catalog.SMALL_DIMS if args.all else catalog.POINTWISE_AND_ROWS):
        cold, warm = cold_and_warm_ms(args.binary, name, args.repeats)
        catalog.print_row((name, f"{cold:.0f}", f"{warm:.0f}"))
        if name in catalog.POINTWISE_AND_ROWS and (cold > COLD_TARGET_MS or warm > WARM_TARGET_MS):
            slow.append(name)
    if slow:
        targets = f"{COLD_TARGET_MS} ms cold or {WARM_TARGET_MS} ms warm"
        print(f"Over {targets}: {', '.join(slow)}", file=sys.stderr)
    return 1 if slow else 0


if __name__ == "__main__":
    raise SystemExit(main())
