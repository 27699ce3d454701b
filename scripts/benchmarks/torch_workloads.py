#!/usr/bin/env python3
"""Plans the 23 workloads for an H100 from their PyTorch spellings, and from their graph files.

It only compiles, so it needs no GPU. The exit status is 1 if a spelling has
a fallback, or takes more launches or bytes than the file does.
"""

# mypy: disable-error-code="import-not-found"

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

import catalog
import harness.tree_package  # noqa: F401
import torch
from cinn_like.torch import backend
from cinn_like.torch._report import recording
from harness import cases, command, tables
from spellings import pytorch


def attention(q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


SPELLINGS: dict[str, dict[str, Any]] = {
    "spelled out": pytorch.SPELLED_OUT,
    "built in": pytorch.BUILT_IN | {"attention": attention},
}
# Tables of positions and the like may be read in one form and computed in the other.
SAME_BYTES = 1.001
COLUMNS = ("workload", "spelling", "launches", "the file's", "MB", "the file's")


def launches_and_bytes(binary: Path, path: Path) -> tuple[int, int]:
    launches = command.invoke(binary, "explain", path)[0]["launches"]
    return len(launches), sum(int(launch["bytes_moved"]) for launch in launches)


def plan_spelling(binary: Path, name: str, spelling: Any) -> tuple[int, int, list[str]]:
    """The launches, the bytes and the fallbacks."""
    types = catalog.input_types(name).values()
    inputs = [torch.empty(shape, dtype=getattr(torch, dtype)) for dtype, shape in types]
    torch.compiler.reset()
    with recording() as reports, tempfile.TemporaryDirectory() as folder:
        compile_only(spelling, inputs, {"device": "sim", "dump_dir": folder})
        plans = [launches_and_bytes(binary, path) for path in Path(folder).glob("*.pbtxt")]
    fallbacks = [str(fallback) for report in reports for fallback in report.fallbacks]
    return sum(plan[0] for plan in plans), sum(plan[1] for plan in plans), fallbacks


def compile_only(function: Any, inputs: list[Any], options: dict[str, Any]) -> None:
    class Compiled(Exception):
        pass

    def stop(*_: Any) -> None:
        raise Compiled

    def compile_and_stop(module: Any, examples: Any) -> Any:
        backend(module, examples, options=options)
        return stop

    with contextlib.suppress(Compiled):
        torch.compile(function, backend=compile_and_stop, fullgraph=True, dynamic=False)(*inputs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnx", type=Path, help="compare with NAME.full.onnx in this folder")
    args = cases.parse_names(parser, catalog.SMALL_DIMS)
    tables.print_heading(COLUMNS)
    failures = []
    for name in args.names or catalog.SMALL_DIMS:
        file = args.onnx / f"{name}.full.onnx" if args.onnx else catalog.model_path(name)
        most_launches, most_bytes = launches_and_bytes(args.binary, file)
        for label, spellings in SPELLINGS.items():
            if name not in spellings:
                continue
            launches, moved, fallbacks = plan_spelling(args.binary, name, spellings[name])
            megabytes = (f"{count / 1e6:.1f}" for count in (moved, most_bytes))
            tables.print_row((name, label, launches, most_launches, *megabytes))
            failures += [f"{name}, {label}: {fallback}" for fallback in fallbacks]
            if launches > most_launches or moved > SAME_BYTES * most_bytes:
                failures.append(f"{name}, {label}: its plan is worse than the file's")
    return tables.exit_status(failures)


if __name__ == "__main__":
    raise SystemExit(main())
