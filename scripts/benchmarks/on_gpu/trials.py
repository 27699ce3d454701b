"""One measurement of peers.py: a case, in one spelling of one contender. Each runs in a worker."""

import importlib
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
import numpy as np
from harness import accuracy, command, timing
from harness.cases import Case
from harness.comparison import OURS
from harness.workers import Result

from on_gpu.suites import MODEL_BATCHES

# Of each output, for comparing the results.
MOST_SAMPLED = 100_000


@dataclass(frozen=True)
class Trial:
    suite: str
    case: Case
    who: str
    spelling: str


@dataclass(frozen=True)
class Bench:
    binary: Path
    # For the models' ONNX exports.
    folder: Path
    # Nothing for a comparison at small sizes, in which the peers run on the CPU.
    l2_bytes: int | None
    # Where our kernels run.
    device: str


def load(name: str) -> Any:
    """The frameworks take seconds to import, and a worker needs only one."""
    return importlib.import_module(name)


def trials_of(suite: str, case: Case, without: Collection[str]) -> list[Trial]:
    """Ours is the first."""
    names = [(OURS, "graph"), *load("on_gpu.pytorch").variants(case.workload)]
    names += [] if "jax" in without else load("on_gpu.xla").variants(case.workload)
    return [Trial(suite, case, who, spelling) for who, spelling in names if who not in without]


def measure_ours(bench: Bench, case: Case, dims: catalog.Dims, *arguments: Any) -> Any:
    path = catalog.model_path(case.workload)
    if case.workload in MODEL_BATCHES:
        with timing.locked(bench.folder / f"{case.workload}.lock"):
            path = load("models").export(case.workload, bench.folder, narrow=not bench.l2_bytes)
    flags = [catalog.dims_flag(dims), *case.flags]
    command.use_package_of(bench.binary)
    with closing(load("on_gpu.ours").Session(path, bench.device, flags)) as session:
        return load("on_gpu.pytorch").measure(session, None, *arguments)


def inputs_of(case: Case, small: bool) -> tuple[catalog.Arrays, catalog.Dims]:
    """And the dimensions that they have."""
    dims = case.small_dims if small else case.dims
    if case.workload not in MODEL_BATCHES:
        return catalog.make_inputs(case.workload, dims), dims
    models = load("models")
    x = models.example_input(case.workload, dims["batch"], dims.get("sequence"), small).numpy()
    return {"x": x}, {"batch": len(x)} | ({"sequence": x.shape[1]} if x.ndim == 2 else {})


def floor_bytes(bench: Bench, case: Case, dims: catalog.Dims) -> int:
    """Every input and output once."""
    report, _ = command.invoke(
        bench.binary, "explain", case.workload, catalog.dims_flag(dims), *case.flags
    )
    return int(report["floor_bytes"])


def sampled(output: Any) -> tuple[str, Any]:
    """Its type, and the same random elements whoever computed it."""
    places = np.random.default_rng(0).integers(output.size, size=MOST_SAMPLED)
    values = output if output.size <= MOST_SAMPLED else output.flat[places]
    return accuracy.type_of(output), values.ravel()


def attempt(bench: Bench, trial: Trial) -> Result:
    case = trial.case
    inputs, dims = inputs_of(case, small=not bench.l2_bytes)
    result: Result = {}
    # A model's weights and activations do not rotate, on either side.
    batch = timing.Batch(1, timing.FEWEST_RUNS_PER_SAMPLE) if bench.l2_bytes else None
    if case.workload not in MODEL_BATCHES:
        result["bytes"] = floor_bytes(bench, case, dims)
        if bench.l2_bytes:
            batch = timing.Batch.outgrowing(bench.l2_bytes, result["bytes"])

    if trial.who == OURS:
        outputs, median_us = measure_ours(bench, case, dims, inputs, batch)
    else:
        variants = load("on_gpu.xla" if trial.who == "jax" else "on_gpu.pytorch").variants
        outputs, median_us = variants(case.workload)[trial.who, trial.spelling](inputs, batch)
    return result | {"median_us": median_us, "samples": [sampled(output) for output in outputs]}
