"""One process of torch_speed.py: one case under one compiler, from empty caches.

    python torch_trial.py CASE COMPILER DEVICE FOLDER

It prints a line of JSON for each measurement, as that ends.
"""

# mypy: disable-error-code="import-not-found"

import copy
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import timing
import torch
import trials
from torch import Tensor
from torch._dynamo.utils import compilation_time_metrics
from torch._inductor.runtime.benchmarking import benchmarker

from cinn_like.torch import backend
from cinn_like.torch._report import recording

# A CPU gets smaller batches, and a quarter of Llama's widths.
CPU_BATCH, CPU_IMAGES, CPU_SEQUENCE = 2, 4, 128
CPU_LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 32000,
}
SECONDS_PER_TIMING = 1.0
CALLS_PER_HOST_SAMPLE = 100

Step = Callable[[], list[Tensor]]


def norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float32))


@dataclass(frozen=True)
class Trial:
    compiler: str
    device: str
    folder: str

    def compile(self, function: Any) -> Any:
        if self.compiler == "inductor":
            return torch.compile(function, dynamic=False)
        options = {"cache_dir": f"{self.folder}/cinn_like"}
        return torch.compile(function, backend=backend, dynamic=False, options=options)

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def first_call(self, step: Step) -> tuple[list[Tensor], trials.Result]:
        """A compiler's own time starts where AOTAutograd hands it a graph."""
        compilation_time_metrics.clear()
        start = time.perf_counter()
        with recording() as reports:
            results = step()
        self.wait()
        own = [report.seconds for report in reports] + compilation_time_metrics.get("compile_fx_inner", [])
        found = {"own_s": sum(own), "first_call_s": time.perf_counter() - start}
        return results, found | {"fallbacks": sorted({f.op for r in reports for f in r.fallbacks})}

    @timing.quiet_card()
    def times_us(self, step: Step, calls: int) -> tuple[float, float]:
        """The medians of the time for which a call keeps its thread, and of the time to its end."""
        samples = []
        deadline = time.perf_counter() + SECONDS_PER_TIMING
        while len(samples) < 2 * timing.WARM_UP_SAMPLES + 2 or time.perf_counter() < deadline:
            self.wait()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            queued = time.perf_counter()
            self.wait()
            samples.append((queued - start, time.perf_counter() - start))
        host, whole = zip(*samples[timing.WARM_UP_SAMPLES :], strict=True)
        return 1e6 * statistics.median(host) / calls, 1e6 * statistics.median(whole) / calls

    def measure(self, compiled: Step, eager: Step, calls: int = 1) -> trials.Result:
        results, found = self.first_call(compiled)
        norms = [(norm(a - e), norm(e)) for a, e in zip(results, eager(), strict=True)]
        found["error"] = math.hypot(*(a for a, _ in norms)) / math.hypot(*(e for _, e in norms))
        del results
        found["host_us"], found["us"] = self.times_us(compiled, calls)
        found["eager_host_us"], found["eager_us"] = self.times_us(eager, calls)
        return found


def model_and_batch(name: str, device: str) -> tuple[Any, Tensor, Tensor]:
    models = trials.load("models")
    model = models.MODELS[name]
    on_gpu = device == "cuda"
    torch.manual_seed(0)
    with torch.device(device):
        network = model.build(**CPU_LLAMA if name == "llama" and not on_gpu else {})
        network = models.Classifier(network).to(torch.bfloat16 if on_gpu else torch.float32)
        models.remove_dropout(network)
        if model.sequence is None:
            x = torch.randn(model.batch if on_gpu else CPU_IMAGES, *models.IMAGE)
            x = x.to(next(network.parameters()).dtype, memory_format=torch.channels_last)
            return network.to(memory_format=torch.channels_last), torch.randint(1000, x.shape[:1]), x
        # The workers share the GPU's memory.
        batch = 1 if name == "llama" else model.batch
        shape = (batch, model.sequence) if on_gpu else (CPU_BATCH, CPU_SEQUENCE)
        return network, torch.randint(30000, shape), torch.randint(30000, shape)


def time_model(trial: Trial, name: str) -> Iterator[tuple[str, trials.Result]]:
    network, labels, x = model_and_batch(name, trial.device)
    weights, with_loss = list(network.parameters()), trials.load("models").with_loss

    def infer(function: Any) -> list[Tensor]:
        with torch.no_grad():
            return [function(x)]

    def loss() -> Any:
        return with_loss(network, labels, x)[0]

    def train(function: Any) -> list[Tensor]:
        return list(torch.autograd.grad(function(), weights))

    network.eval()
    yield "inference", trial.measure(partial(infer, trial.compile(network)), partial(infer, network))
    network.train()
    yield "training", trial.measure(partial(train, trial.compile(loss)), partial(train, loss))


def time_adamw(trial: Trial) -> Iterator[tuple[str, trials.Result]]:
    """On BERT's weights in float32. Eager PyTorch has its fused kernel."""
    weights = [w.detach().float() for w in model_and_batch("bert", trial.device)[0].parameters()]
    twins = copy.deepcopy(weights)
    for weight, twin in zip(weights, twins, strict=True):
        weight.grad = twin.grad = torch.randn_like(weight)
    steps = (
        trial.compile(torch.optim.AdamW(weights, foreach=True).step),
        torch.optim.AdamW(twins, fused=True).step,
    )
    yield "step", trial.measure(lambda: steps[0]() or weights, lambda: steps[1]() or twins)


def time_calls(trial: Trial) -> Iterator[tuple[str, trials.Result]]:
    """The tensors are so small that the host's time is all there is."""
    x, w, *many = (torch.randn(8, 8, device=trial.device) for _ in range(18))
    leaf = w.clone().requires_grad_()

    def layers(x: Tensor, w: Tensor) -> list[Tensor]:
        for _ in range(4):
            x = (x @ w).softmax(-1)
        return [x]

    functions: dict[str, tuple[Any, list[Tensor]]] = {
        "one kernel": (lambda x, w: [(x * w).relu()], [x, w]),
        "16 inputs and outputs": (lambda *xs: [x * 2 for x in xs], many),
        "four layers": (layers, [x, w]),
    }
    for label, (function, inputs) in functions.items():
        steps = (partial(f, *inputs) for f in (trial.compile(function), function))
        yield label, trial.measure(next(steps), next(steps), CALLS_PER_HOST_SAMPLE)

    def train(function: Any) -> list[Tensor]:
        return list(torch.autograd.grad(function(x, leaf), leaf, w))

    steps = (partial(train, f) for f in (trial.compile(layers), layers))
    yield "four layers and backward", trial.measure(next(steps), next(steps), CALLS_PER_HOST_SAMPLE)


def main() -> None:
    case, *settings = sys.argv[1:]
    trial = Trial(*settings)
    benchmarker.benchmark_gpu = timing.quiet_card()(benchmarker.benchmark_gpu)
    # What a compiler does once for a whole cache, such as probing the C++ compiler, is timed apart.
    x = torch.ones(64, device=trial.device)
    set_up = trial.first_call(partial(trial.compile(lambda x: [x + 1]), x))[1]["own_s"]
    timers = {"calls": time_calls, "adamw": time_adamw}
    for label, result in timers.get(case, partial(time_model, name=case))(trial):
        print(json.dumps({"label": label, "set_up_s": set_up, **result}), flush=True)


if __name__ == "__main__":
    main()
