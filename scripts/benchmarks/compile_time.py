#!/usr/bin/env python3
"""Times whole `cinn_like compile` processes, with an empty kernel cache and with a full one.

By default it takes the seven pointwise and row workloads, and its exit status is 1 if one of those
misses a target. With --layers it takes one deep model instead. Run it on an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

import catalog
from harness import cases, command, tables

COLD_TARGET_MS = 500
WARM_TARGET_MS = 50

# Ten ops, of which the norm and the softmax are several primitives each.
LAYER = """
input {{ name: "g{i}" type: "float16[256]" }}
input {{ name: "w{i}" type: "float16[256, 256]" }}
input {{ name: "b{i}" type: "float16[256]" }}
input {{ name: "u{i}" type: "float16[256, 256]" }}
node {{ name: "n{i}" op: "rms_norm" args: ["x{i}", "g{i}"] }}
node {{ name: "m{i}" op: "matmul" args: ["n{i}", "w{i}"] }}
node {{ name: "a{i}" op: "add" args: ["m{i}", "b{i}"] }}
node {{ name: "t{i}" op: "tanh" args: "a{i}" }}
node {{ name: "c{i}" op: "mul" args: ["t{i}", "3"] }}
node {{ name: "s{i}" op: "softmax" args: "c{i}" axis: -1 }}
node {{ name: "d{i}" op: "mul" args: ["s{i}", "t{i}"] }}
node {{ name: "p{i}" op: "matmul" args: ["d{i}", "u{i}"] }}
node {{ name: "h{i}" op: "mul" args: ["p{i}", "0.5"] }}
node {{ name: "x{next}" op: "add" args: ["x{i}", "h{i}"] }}"""


def time_deep_model(binary: Path, layers: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "deep.pbtxt"
        model.write_text(
            'version: 1 input { name: "x0" type: "float16[64, 256]" }'
            + "".join(LAYER.format(i=i, next=i + 1) for i in range(layers))
            + f' output {{ name: "x{layers}" }}'
        )
        cost = command.compile_cost(binary, model, repeats)
    tables.print_row(
        (f"{layers:,} layers", f"{1000 * cost.cold_s:.0f}", f"{1000 * cost.warm_s:.0f}")
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="take every workload")
    parser.add_argument("--repeats", type=cases.positive, default=5, help="the median of this many")
    parser.add_argument("--layers", type=cases.positive, help="take a model of so many layers")
    args = cases.parse_names(parser, catalog.SMALL_DIMS)

    tables.print_heading(("workload", "cold cache, ms", "warm cache, ms"))
    if args.layers:
        time_deep_model(args.binary, args.layers, args.repeats)
        return 0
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
