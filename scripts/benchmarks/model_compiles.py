#!/usr/bin/env python3
"""Compiles the exports of models.py for sm_90: counts launches, and measures 12-layer BERT-base.

The exit status is 1 if a figure misses its target. Run it on an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import catalog

IMAGES = {"batch": 64}
# The sizes of each model, and its most launches.
TARGETS = {
    "bert": ({"batch": 8, "sequence": 512}, 19),
    "gpt2": ({"batch": 8, "sequence": 1024}, 17),
    "llama": ({"batch": 4, "sequence": 2048}, 22),
    "vit": (IMAGES, 19),
    "resnet18": (IMAGES, 25),
}
DEEP = "bert12"
COLD_TARGET_S = 10
WARM_TARGET_S = 1.5
MEMORY_TARGET = 2.5


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def compile_model(binary: Path, model: Path, dims: catalog.Dims, *flags: str) -> Usage:
    command = [str(binary), "compile", str(model), "--target=sm_90", catalog.dims_flag(dims)]
    start = time.perf_counter()
    with subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{model} did not compile")
    return Usage(time.perf_counter() - start, usage.ru_maxrss * 1024)


def count_launches(binary: Path, model: Path, libraries: bool) -> int:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        flags = f"--report={report}", f"--libraries={str(libraries).lower()}"
        compile_model(binary, model, TARGETS[model.stem][0], *flags)
        return len(json.loads(report.read_text())["launches"])


def measure_deep_model(binary: Path, model: Path, repeats: int) -> bool:
    """Times whole processes, which write the .cinn file. Returns whether all targets are met."""
    runs: list[Usage] = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            flags = f"--cache_dir={folder}/cache", f"--output={folder}/model.cinn"
            runs += [compile_model(binary, model, TARGETS["bert"][0], *flags) for _ in range(2)]
    weights = Path(f"{model}.data").stat().st_size
    rows = (
        ("cold cache, s", statistics.median(run.seconds for run in runs[::2]), COLD_TARGET_S),
        ("warm cache, s", statistics.median(run.seconds for run in runs[1::2]), WARM_TARGET_S),
        ("peak memory over weights", max(run.peak_bytes for run in runs) / weights, MEMORY_TARGET),
    )
    catalog.print_heading((f"{DEEP}, {weights / 1e6:.0f} MB of weights", "measured", "under"))
    for what, measured, target in rows:
        catalog.print_row((what, f"{measured:.2f}", target))
    return all(measured < target for _, measured, target in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where models.py exported to")
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many")
    args = catalog.parse_arguments(parser, [*TARGETS, DEEP])
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    models = {name: args.folder / f"{name}.onnx" for name in args.names or [*TARGETS, DEEP]}
    for path in models.values():
        if not path.is_file():
            parser.error(f"{path} is missing: export it with models.py")

    met = True
    deep = models.pop(DEEP, None)
    if models:
        catalog.print_heading(("model", "launches", "with --libraries=false", "at most"))
    for name, path in models.items():
        counts = [count_launches(args.binary, path, libraries) for libraries in (True, False)]
        catalog.print_row((name, *counts, TARGETS[name][1]))
        met &= max(counts) <= TARGETS[name][1]
    if deep:
        print()
        met &= measure_deep_model(args.binary, deep, args.repeats)
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
