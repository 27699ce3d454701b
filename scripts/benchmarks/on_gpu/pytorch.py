"""Times a PyTorch function on a GPU, in eager and compiled modes."""

# mypy: disable-error-code="method-assign, no-untyped-call"

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import catalog
import torch
from harness.timing import Batch, quiet_card
from spellings.pytorch import BUILT_IN, LIBRARY_CALLS, SPELLED_OUT, Spelling
from torch import Tensor
from torch._inductor.runtime.benchmarking import benchmarker

from on_gpu.suites import MODEL_BATCHES

VERSION = torch.__version__
# Inductor packs independent kernels into one launch only when asked.
INDEPENDENT_PARTS = ("qkv_norm_rope", "adamw", "clip_grad_norm")
# What mode="max-autotune" sets, less its own CUDA graphs.
MAX_AUTOTUNE = {"max_autotune": True, "coordinate_descent_tuning": True}
MODES = {"eager": None, "compile": {}, "max-autotune": MAX_AUTOTUNE}


def card() -> tuple[str, int] | None:
    """The GPU's name and the size of its L2."""
    if not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(0)
    return properties.name, properties.L2_cache_size


@quiet_card()
def replayed_us(function: Spelling, inputs: list[Tensor], batch: Batch) -> float:
    copies = [[tensor.clone() for tensor in inputs] for _ in range(batch.copies)]
    # Holding on to the results makes the outputs rotate too.
    results = [function(*copy) for copy in copies]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for run in range(batch.runs):
            results[run % batch.copies] = function(*copies[run % batch.copies])
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def sample_us() -> float:
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(1000 * start.elapsed_time(stop))

    return batch.median_us(sample_us)


def copy_gb_per_s() -> float:
    """Counts the bytes read and the bytes written."""
    source = torch.randn(1 << 28, device="cuda")
    return float(2e-3 * source.nbytes / replayed_us(lambda x: (x.clone(),), [source], Batch(1, 10)))


def as_tensor(array: Any) -> Tensor:
    """PyTorch takes the types of ml_dtypes only as bits."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def measure(
    spelling: Spelling, options: dict[str, bool] | None, arrays: catalog.Arrays, batch: Batch | None
) -> tuple[list[Any], float | None]:
    """Without a batch there is no GPU: the spelling is only traced and run."""
    torch.compiler.reset()
    torch.cuda.empty_cache()
    torch.backends.cudnn.benchmark = True
    if "benchmark_gpu" not in vars(benchmarker):  # All of Inductor's tuning goes through this.
        benchmarker.benchmark_gpu = quiet_card()(benchmarker.benchmark_gpu)
    function = spelling
    if options is not None:
        how = {"options": options} if batch else {"backend": "aot_eager"}
        function = torch.compile(spelling, fullgraph=True, dynamic=False, **how)
    inputs = [as_tensor(a).to("cuda" if batch else "cpu") for a in arrays.values()]
    # cuDNN tunes in its first call.
    with quiet_card() if options is None else nullcontext():
        results = function(*inputs)
    outputs = [output.cpu().numpy() for output in results]
    return outputs, replayed_us(function, inputs, batch) if batch else None


def measure_model(name: str, mode: str, inputs: catalog.Arrays, batch: Batch | None) -> Any:
    network = importlib.import_module("models").build(name, narrow=not batch)
    # cuDNN is fastest with channels last.
    network.to("cuda" if batch else "cpu", memory_format=torch.channels_last)
    measure_with = partial(measure, lambda x: (network(x),))
    if mode != "eager" and inputs["x"].ndim == 4:
        measure_with(None, inputs, batch)  # cuDNN tunes now, while the card is quiet.
    return measure_with(MODES[mode], inputs, batch)


def variants(name: str) -> dict[tuple[str, str], Callable[..., Any]]:
    """By peer and spelling, a function of the inputs and the batch that measures it."""
    if name in MODEL_BATCHES:
        return {(mode, "transformers"): partial(measure_model, name, mode) for mode in MODES}
    found: dict[tuple[str, str], Callable[..., Any]] = {}
    for label, spellings in (("spelled out", SPELLED_OUT), ("built in", BUILT_IN)):
        for peer, options in MODES.items() if name in spellings else ():
            if options is not None and name in INDEPENDENT_PARTS:
                options = options | {"combo_kernels": True}
            found[peer, label] = partial(measure, spellings[name], options)
    for label, spelling in LIBRARY_CALLS.get(name, {}).items():
        found["eager", label] = partial(measure, spelling, None)
    return found
