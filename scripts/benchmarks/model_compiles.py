#!/usr/bin/env python3
"""Compiles the exports of models.py for sm_90: counts launches, and measures 12-layer BERT-base.

The exit status is 1 if a figure misses its target. Run it on an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

import catalog
from harness import cases, command, tables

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


def flags_for(name: str) -> list[str]:
    return ["--target=sm_90", catalog.dims_flag(TARGETS[name][0])]


def count_launches(binary: Path, model: Path, libraries: bool) -> int:
    flags = [*flags_for(model.stem), f"--libraries={str(libraries).lower()}"]
    try:
        return len(command.invoke(binary, "compile", model, *flags)[0]["launches"])
    except command.Failed as failure:
        raise SystemExit(f"{model} did not compile: {failure}") from None


def measure_deep_model(binary: Path, model: Path, repeats: int) -> bool:
    """Times whole processes, which write the .cinn file. Returns whether all targets are met."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [*flags_for("bert"), f"--output={folder}/model.cinn"]
        cost = command.compile_cost(binary, model, repeats, *flags)
    weights = Path(f"{model}.data").stat().st_size
    rows = (
        ("cold cache, s", cost.cold_s, COLD_TARGET_S),
        ("warm cache, s", cost.warm_s, WARM_TARGET_S),
        ("peak memory over weights", cost.peak_bytes / weights, MEMORY_TARGET),
    )
    tables.print_heading((f"{DEEP}, {weights / 1e6:.0f} MB of weights", "measured", "under"))
    for what, measured, target in rows:
        tables.print_row((what, f"{measured:.2f}", target))
    return all(measured < target for _, measured, target in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where models.py exported to")
    parser.add_argument("--repeats", type=cases.positive, default=3, help="the median of this many")
    args = cases.parse_names(parser, [*TARGETS, DEEP])
    models = {name: args.folder / f"{name}.onnx" for name in args.names or [*TARGETS, DEEP]}
    for path in models.values():
        if not path.is_file():
            parser.error(f"{path} is missing: export it with models.py")

    met = True
    deep = models.pop(DEEP, None)
    if models:
        tables.print_heading(("model", "launches", "with --libraries=false", "at most"))
    for name, path in models.items():
        counts = [count_launches(args.binary, path, libraries) for libraries in (True, False)]
        tables.print_row((name, *counts, TARGETS[name][1]))
        met &= max(counts) <= TARGETS[name][1]
    if deep:
        print()
        met &= measure_deep_model(args.binary, deep, args.repeats)
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
