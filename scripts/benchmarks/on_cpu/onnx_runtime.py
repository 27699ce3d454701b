"""ONNX Runtime for cpu_peers.py, with every graph optimisation, and bound inputs and outputs."""

# mypy: disable-error-code="import-not-found, import-untyped"

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from catalog import Arrays, Dims
from spellings import onnx_graphs

from on_cpu import suites
from on_cpu.suites import Case, Run, Variant

NAME = "ONNX Runtime"
# As its optimiser for transformers wants them: the kind, the heads and the width.
TRANSFORMERS = {"minilm": ("bert", 12, 384), "distilgpt2": ("gpt2", 12, 768)}
ERRORS_ONLY = 3


def start(threads: int, root: Path) -> str:
    onnxruntime.set_default_logger_severity(ERRORS_ONLY)
    return str(onnxruntime.__version__)


def bind(model: bytes | Path, inputs: Arrays, like: Arrays, dims: Dims) -> Run:
    """The outputs go to arrays of the shapes and types in `like`."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    for name, size in dims.items():
        for alias in (name, f"{name}_size", f"{name}_length"):
            options.add_free_dimension_override_by_name(alias, size)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for wanted in session.get_inputs():
        binding.bind_cpu_input(wanted.name, inputs[wanted.name])
    outputs = [suites.aligned_copy(np.zeros_like(x)) for x in like.values()]
    for output, y in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(output.name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run() -> list[Any]:
        session.run_with_iobinding(binding)
        return outputs

    return run


def empty_calls() -> dict[str, Run]:
    inputs = {"x": np.ones(1, np.float32)}
    model = onnx_graphs.build(lambda x: [onnx_graphs.op("Neg", x)], inputs)
    return {NAME: bind(model, inputs, inputs, {})}


def with_fused_layers(case: Case) -> Path:
    """The model after the offline optimiser, which fuses more than a session does."""
    path = case.model.with_suffix(".fused.onnx")
    if not path.exists():
        from onnxruntime.transformers.optimizer import optimize_model

        fused = optimize_model(str(case.model), *TRANSFORMERS[case.workload], opt_level=0)
        fused.save_model_to_file(str(unfinished := path.with_suffix(".unfinished")))
        unfinished.rename(path)
    return path


def variants(case: Case, inputs: Arrays) -> Iterator[Variant]:
    load = partial(bind, inputs=inputs, like=case.load("expected"), dims=case.dims)
    if case.is_model:
        yield NAME, "as exported", partial(load, case.model)
    if case.workload in TRANSFORMERS:
        yield NAME, "fused offline", lambda: load(with_fused_layers(case))
    for label, spelling in onnx_graphs.SPELLINGS.get(case.workload, {}).items():
        yield NAME, label, partial(load, onnx_graphs.build(spelling, inputs))
