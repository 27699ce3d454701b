#!/usr/bin/env python3
"""Times the models of models.py in cinn_like and PyTorch, at batch 1 and at a large batch.

Without a GPU, it compares the results of a short input and times nothing. The exit status is 1 if
a result differs or anything failed to run.
"""

# mypy: disable-error-code="import-not-found"

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import catalog
import models
import numpy as np
import peers
import peers_torch
from timing import Batch

NAMES = [name for name in models.MODELS if name != "bert12"]
SHORT_SEQUENCE = 8


def run_model(
    args: argparse.Namespace, name: str, batch: int, l2_bytes: int | None
) -> peers.Result:
    inputs = {"x": models.example_input(name, batch, None if l2_bytes else SHORT_SEQUENCE).numpy()}
    path = models.export(name, args.folder)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "outputs.npz")
        flags = [
            f"--device={'cuda' if l2_bytes else 'sim'}",
            catalog.save_inputs(inputs, Path(folder, "inputs.npz")),
            *["--tune"] * args.tune,
        ]
        try:
            report, _ = catalog.invoke(args.binary, "run", path, *flags, f"--outputs={file}")
            if l2_bytes:
                report, _ = catalog.invoke(args.binary, "bench", path, *flags)
        except catalog.CommandFailed as failure:
            return {"failure": str(failure), "peers": []}
        with np.load(file) as archive:
            ours = list(archive.values())

    network = models.build(name).to("cuda" if l2_bytes else "cpu")
    floor_bytes = int(report["floor_bytes"])
    runs = Batch.outgrowing(l2_bytes, floor_bytes) if l2_bytes else None
    outcomes = []
    for peer, options in peers_torch.MODES.items():
        measure = partial(peers_torch.measure, lambda x: (network(x),), options, inputs, runs)
        outcomes.append({"peer": peer, "spelling": "transformers", **peers.try_peer(measure, ours)})
    median_us = report["median_us"] if l2_bytes else None
    return {"median_us": median_us, "floor_bytes": floor_bytes, "peers": outcomes, "report": report}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for the ONNX exports")
    parser.add_argument("--output", type=Path, default=Path("peers_models.json"))
    parser.add_argument("--tune", action="store_true", help="pass --tune to cinn_like")
    args = catalog.parse_arguments(parser, NAMES)
    device, l2_bytes = peers_torch.card() or ("none", None)
    results: dict[str, peers.Result] = {}
    record = {"device": device, "torch": peers_torch.VERSION, "tune": args.tune, "results": results}

    print(f"Microseconds on the {device}.\n" if l2_bytes else "There is no GPU to time.\n")
    catalog.print_heading(peers.COLUMNS)
    for name in args.names or NAMES:
        for batch in (1, models.MODELS[name].batch) if l2_bytes else (1,):
            label = f"{name}, batch {batch}"
            results[label] = run_model(args, name, batch, l2_bytes)
            args.output.write_text(json.dumps(record, indent=1) + "\n")
            peers.print_result(label, results[label])
    failures = peers.list_failures(results)
    for line in failures:
        print(line, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
