"""One measurement of peers.py: a case, in one spelling of one contender. Each runs in a worker."""

import importlib
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import catalog
import numpy as np
import timing
from suites import MODEL_BATCHES, Case

OURS = "cinn_like"
# Of each output, for comparing the results.
MOST_SAMPLED = 100_000
KEPT_CHARACTERS = 2000

Result = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    case: Case
    peer: str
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


def trials_of(case: Case, without: Collection[str]) -> list[Trial]:
    if case.workload in MODEL_BATCHES:
        peers = [Trial(case, mode, "transformers") for mode in load("peers_torch").MODES]
    else:
        frameworks = [load(f"peers_{name}") for name in ("torch", "jax") if name not in without]
        peers = [Trial(case, *v[:2]) for f in frameworks for v in f.variants(case.workload)]
    return [Trial(case, OURS, ""), *(trial for trial in peers if trial.peer not in without)]


def measure_ours(bench: Bench, case: Case, dims: catalog.Dims, *arguments: Any) -> Any:
    path = catalog.model_path(case.workload)
    if case.workload in MODEL_BATCHES:
        with timing.locked(bench.folder / f"{case.workload}.lock"):
            path = load("models").export(case.workload, bench.folder, narrow=not bench.l2_bytes)
    flags = [catalog.dims_flag(dims), *case.flags]
    catalog.use_package_of(bench.binary)
    with closing(load("peers_ours").Session(path, bench.device, flags)) as session:
        return load("peers_torch").measure(session, None, *arguments)


def measure_model(name: str, mode: str, inputs: catalog.Arrays, batch: timing.Batch | None) -> Any:
    torch, peers_torch = load("torch"), load("peers_torch")
    # cuDNN is fastest with channels last.
    network = load("models").build(name, narrow=not batch)
    network.to("cuda" if batch else "cpu", memory_format=torch.channels_last)
    measure = partial(peers_torch.measure, lambda x: (network(x),))
    if mode != "eager" and inputs["x"].ndim == 4:
        measure(None, inputs, batch)  # cuDNN tunes now, while the card is quiet.
    return measure(peers_torch.MODES[mode], inputs, batch)


def inputs_of(case: Case, small: bool) -> tuple[catalog.Arrays, catalog.Dims]:
    """And the dimensions that they have."""
    dims = case.small_dims if small else case.dims
    if case.workload not in MODEL_BATCHES:
        return catalog.make_inputs(case.workload, dims), dims
    x = (
        load("models")
        .example_input(case.workload, dims["batch"], dims.get("sequence"), small)
        .numpy()
    )
    return {"x": x}, {"batch": len(x)} | ({"sequence": x.shape[1]} if x.ndim == 2 else {})


def floor_bytes(bench: Bench, case: Case, dims: catalog.Dims) -> int:
    """Every input and output once."""
    report, _ = catalog.invoke(bench.binary, "explain", case.workload, catalog.dims_flag(dims))
    return int(report["floor_bytes"])


def sampled(output: Any) -> tuple[str, Any]:
    """Its type, and the same random elements whoever computed it."""
    places = np.random.default_rng(0).integers(output.size, size=MOST_SAMPLED)
    values = output if output.size <= MOST_SAMPLED else output.flat[places]
    return f"{output.dtype}{list(output.shape)}", values.ravel()


def attempt(bench: Bench, trial: Trial) -> Result:
    case = trial.case
    inputs, dims = inputs_of(case, small=not bench.l2_bytes)
    result: Result = {}
    # A model's weights and activations do not rotate, on either side.
    batch = timing.Batch(1, timing.FEWEST_RUNS_PER_SAMPLE) if bench.l2_bytes else None
    if case.workload not in MODEL_BATCHES:
        result["floor_bytes"] = floor_bytes(bench, case, dims)
        if bench.l2_bytes:
            batch = timing.Batch.outgrowing(bench.l2_bytes, result["floor_bytes"])

    measure: Callable[..., Any]
    if trial.peer == OURS:
        measure = partial(measure_ours, bench, case, dims)
    elif case.workload in MODEL_BATCHES:
        measure = partial(measure_model, case.workload, trial.peer)
    else:
        variants = load("peers_jax" if trial.peer == "jax" else "peers_torch").variants
        wanted = trial.peer, trial.spelling
        measure = next(v[2] for v in variants(case.workload) if v[:2] == wanted)
    outputs, median_us = measure(inputs, batch)
    return result | {"median_us": median_us, "samples": [sampled(output) for output in outputs]}


def run(bench: Bench, trial: Trial) -> Result:
    try:
        return attempt(bench, trial)
    except Exception as failure:  # A peer's compiler may raise anything.
        return {"failure": f"{type(failure).__name__}: {failure}"[:KEPT_CHARACTERS]}
