#!/usr/bin/env python3
"""Times whole `cinn_like compile` processes, with an empty kernel cache and with a full one.

By default it takes the seven pointwise and row workloads, and its exit status is 1 if one of those
misses a target. Run it on an idle machine.
"""

import argparse

import catalog
from harness import cases, command, tables

COLD_TARGET_MS = 500
WARM_TARGET_MS = 50


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="take every workload")
    parser.add_argument("--repeats", type=cases.positive, default=5, help="the median of this many")
    args = cases.parse_names(parser, catalog.SMALL_DIMS)

    tables.print_heading(("workload", "cold cache, ms", "warm cache, ms"))
    slow = []
    for name in args.names or (catalog.SMALL_DIMS if args.all else catalog.POINTWISE_AND_ROWS):
        cost = command.compile_cost(args.binary, catalog.model_path(name), args.repeats)
        cold, warm = 1000 * cost.cold_s, 1000 * cost.warm_s
        tables.print_row((name, f"{cold:.0f}", f"{warm:.0f}"))
        if name in catalog.POINTWISE_AND_ROWS and (cold > COLD_TARGET_MS or warm > WARM_TARGET_MS):
            slow.append(f"{name}: over {COLD_TARGET_MS} ms cold or {WARM_TARGET_MS} ms warm")
    return tables.exit_status(slow)


if __name__ == "__main__":
    raise SystemExit(main())
