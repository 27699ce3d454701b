#!/usr/bin/env python3
"""Times all-MiniLM-L6-v2 on one core, in float32 and quantised, beside ONNX Runtime.

It needs onnx, onnx_ir, onnxruntime and huggingface_hub, and downloads the model. The exit status is
1 if a file is less accurate here than in ONNX Runtime.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import logging
import statistics
import tempfile
from functools import partial
from pathlib import Path

import harness.tree_package  # noqa: F401
import numpy as np
import onnxruntime
from harness import tables, timing
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import cinn_like

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH, LENGTH = 4, 32


def files(folder: Path) -> dict[str, Path]:
    """The first is the measure of the others' errors."""
    found = {
        "float32": Path(hf_hub_download(MODEL, "onnx/model.onnx")),
        "int8, as published": Path(hf_hub_download(MODEL, "onnx/model_quantized.onnx")),
    }
    for name, level in {"4-bit weights": 0, "those, by 8-bit activations": 4}.items():
        quantiser = MatMulNBitsQuantizer(
            str(found["float32"]), block_size=32, is_symmetric=True, accuracy_level=level
        )
        quantiser.process()
        found[name] = folder / f"{level}.onnx"
        quantiser.model.save_model_to_file(str(found[name]))
    return found


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    ids = np.random.default_rng(0).integers(1000, 20000, (BATCH, LENGTH))
    inputs = {"input_ids": ids, "attention_mask": ids**0, "token_type_ids": 0 * ids}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tables.print_heading(("file", "ours, ms", "ONNX Runtime", "our error", "its error"))
    exact, failures = None, []
    for name, path in files(folder).items():
        runs = (
            partial(cinn_like.compile(path, device="cpu", threads=1).run, inputs),
            partial(onnxruntime.InferenceSession(path, options).run, None, inputs),
        )
        results = [run()[0] for run in runs]
        exact = results[1] if exact is None else exact
        errors = [np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in results]
        if errors[0] > 1.1 * errors[1] + 1e-5:
            failures.append(f"{name} is less accurate than in ONNX Runtime")
        turns = [[timing.host_median_us(run, 0.25) for run in runs] for _ in range(rounds)]
        times = [tables.cell(statistics.median(each), 1, 1000) for each in zip(*turns, strict=True)]
        tables.print_row((name, *times, *(f"{error:.1%}" for error in errors)))
    return tables.exit_status(failures)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(main(Path(scratch)))
