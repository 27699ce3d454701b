"""Compiles and times the steps of one case under some compilers."""

# mypy: disable-error-code="import-not-found"

import contextlib
import copy
import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import FunctionType
from typing import Any

import harness.tree_package  # noqa: F401
import torch
import torch.nn.functional as F
from cinn_like.torch import backend
from cinn_like.torch._report import recording
from harness import memory, timing
from harness.workers import Result
from torch import Tensor
from torch._dynamo.utils import compilation_time_metrics
from torch._inductor.runtime.benchmarking import benchmarker
from torch.nn.attention import SDPBackend, sdpa_kernel

# A CPU gets smaller batches, and a quarter of Llama's widths.
CPU_BATCH, CPU_IMAGES, CPU_SEQUENCE = 2, 4, 128
CPU_LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 32000,
}
# A head's rows and classes, and by device the features of a row.
HEAD_ROWS, HEAD_CLASSES, HEAD_FEATURES = 4096, 128256, {"cpu": 256, "cuda": 4096}
# The batch, the heads, the tokens and a head's width.
ATTENTION = {"cpu": (2, 8, 1024, 64), "cuda": (4, 32, 4096, 128)}
FUSED_ATTENTIONS = (
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
)
SECONDS_PER_TIMING = 1.0
FEWEST_ROUNDS = 8
CALLS_PER_HOST_SAMPLE = 100

Step = Callable[[], list[Tensor]]


def norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float32))


@dataclass(frozen=True)
class Trial:
    compilers: Sequence[str]
    device: str
    folder: str
    with_inference: bool

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.device == "cuda" else torch.float32

    def compile(self, function: Any, compiler: str) -> Any:
        if compiler == "inductor":
            return torch.compile(function, dynamic=False)
        options: dict[str, Any] = {"cache_dir": f"{self.folder}/cinn_like"}
        return torch.compile(function, backend=backend, dynamic=False, options=options)

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def first_call(self, step: Step) -> tuple[list[Tensor], Result]:
        """A compiler's own time starts where AOTAutograd hands it a graph."""
        compilation_time_metrics.clear()
        start = time.perf_counter()
        with recording() as reports:
            results = step()
        self.wait()
        inductors = compilation_time_metrics.get("compile_fx_inner", [])
        return results, {
            "first_call_s": time.perf_counter() - start,
            "own_s": sum(inductors) + sum(report.seconds for report in reports),
            "fallbacks": sorted({f.op for report in reports for f in report.fallbacks}),
        }

    def sample_us(self, step: Step, calls: int) -> tuple[float, float]:
        """The time for which a call keeps its thread, and the time to its end."""
        self.wait()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        queued = time.perf_counter()
        self.wait()
        return 1e6 * (queued - start) / calls, 1e6 * (time.perf_counter() - start) / calls

    @timing.quiet_card()
    def times_us(
        self, steps: list[Step], calls: int, fewest: int = FEWEST_ROUNDS
    ) -> list[list[float]]:
        """The medians for each step. They take turns, so that all meet the same noise."""

        def one_round() -> list[tuple[float, float]]:
            return [self.sample_us(step, calls) for step in steps]

        rounds = timing.take(one_round, fewest, SECONDS_PER_TIMING)
        by_step = zip(*rounds[timing.WARM_UP_SAMPLES :] or rounds, strict=True)
        return [list(map(statistics.median, zip(*samples, strict=True))) for samples in by_step]

    def measure(
        self,
        label: str,
        run: Callable[[Any], list[Tensor]],
        function: Any,
        eager: Step | None = None,
        calls: int = 1,
        fewest_rounds: int = FEWEST_ROUNDS,
    ) -> Iterator[Result]:
        """`run` makes one step with the function, compiled or not."""
        eager = eager or partial(run, function)
        steps = [partial(run, self.compile(own_code(function), name)) for name in self.compilers]
        records: list[Result] = []
        for name, step in zip(self.compilers, steps, strict=True):
            results, found = self.first_call(step)
            norms = [(norm(a - e), norm(e)) for a, e in zip(results, eager(), strict=True)]
            error = math.hypot(*(a for a, _ in norms)) / math.hypot(*(e for _, e in norms))
            records.append({"label": label, "compiler": name, "error": error} | found)
            records[-1]["results_bytes"] = sum(x.nbytes for x in results)
            del results
        if label == "training":
            eager_peak = memory.peak_bytes(eager, self.device)
            for record, step in zip(records, steps, strict=True):
                peak = memory.peak_bytes(step, self.device)
                record |= {"peak_bytes": peak, "eager_peak_bytes": eager_peak}
        *times, (eager_host, eager_whole) = self.times_us([*steps, eager], calls, fewest_rounds)
        for record, (host, whole) in zip(records, times, strict=True):
            yield record | {
                "host_us": host,
                "us": whole,
                "eager_host_us": eager_host,
                "eager_us": eager_whole,
            }


def own_code(function: Any) -> Any:
    """Dynamo would try each compiler's guards in turn on code that they shared."""
    if not isinstance(function, FunctionType):
        return function
    return FunctionType(
        function.__code__.replace(), function.__globals__, closure=function.__closure__
    )


def model_and_batch(name: str, device: str) -> tuple[Any, Tensor, Tensor]:
    models = importlib.import_module("models")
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
            return (
                network.to(memory_format=torch.channels_last),
                torch.randint(1000, x.shape[:1]),
                x,
            )
        # The workers share the GPU's memory.
        batch = 1 if name == "llama" else model.batch
        shape = (batch, model.sequence) if on_gpu else (CPU_BATCH, CPU_SEQUENCE)
        return network, torch.randint(30000, shape), torch.randint(30000, shape)


def time_model(trial: Trial, name: str) -> Iterator[Result]:
    network, labels, x = model_and_batch(name, trial.device)
    weights, with_loss = list(network.parameters()), importlib.import_module("models").with_loss

    def infer(function: Any) -> list[Tensor]:
        with torch.no_grad():
            return [function(x)]

    def train(function: Any) -> list[Tensor]:
        return list(torch.autograd.grad(function(), weights))

    if trial.with_inference:
        yield from trial.measure("inference", infer, network.eval())
    network.train()
    yield from trial.measure("training", train, lambda: with_loss(network, labels, x)[0])


def time_head(trial: Trial) -> Iterator[Result]:
    """A linear layer and its cross entropy. On a CPU a step takes seconds, and is timed once."""
    torch.manual_seed(0)
    features = HEAD_FEATURES[trial.device]
    with torch.device(trial.device):
        x = torch.randn(HEAD_ROWS, features, dtype=trial.dtype).div(features**0.5).requires_grad_()
        w = torch.randn(HEAD_CLASSES, features, dtype=trial.dtype, requires_grad=True)
        target = torch.randint(HEAD_CLASSES, (HEAD_ROWS,))
    yield from trial.measure(
        "training",
        lambda function: list(torch.autograd.grad(function(), (x, w))),
        lambda: F.cross_entropy(F.linear(x, w).float(), target),
        fewest_rounds=1 if trial.device == "cpu" else FEWEST_ROUNDS,
    )


def time_attention(trial: Trial) -> Iterator[Result]:
    """Its backward pass alone, with a causal mask. Eager PyTorch has its fastest kernel."""
    torch.manual_seed(0)
    shape = ATTENTION[trial.device]
    *heads, grad = (torch.randn(shape, dtype=trial.dtype, device=trial.device) for _ in range(4))
    q, k, v = (x.requires_grad_() for x in heads)
    forward = cache(lambda function: function())

    def attend() -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def backward(y: Tensor) -> list[Tensor]:
        return list(torch.autograd.grad(y, heads, grad, retain_graph=True))

    kernels: list[Step] = []
    for kernel in FUSED_ATTENTIONS:
        # PyTorch lacks some of them on each device.
        with contextlib.suppress(RuntimeError), sdpa_kernel(kernel):
            kernels.append(partial(backward, attend()))
    times = [whole for _, whole in trial.times_us(kernels, 1)]
    fastest = kernels[times.index(min(times))]
    yield from trial.measure("backward", lambda f: backward(forward(f)), attend, fastest)


def time_adamw(trial: Trial) -> Iterator[Result]:
    """On BERT's weights in float32. Eager PyTorch has its fused kernel."""
    weights = [w.detach().float() for w in model_and_batch("bert", trial.device)[0].parameters()]
    twins = copy.deepcopy(weights)
    for weight, twin in zip(weights, twins, strict=True):
        weight.grad = twin.grad = torch.randn_like(weight)
    optimizer, fused = (
        torch.optim.AdamW(weights, foreach=True),
        torch.optim.AdamW(twins, fused=True),
    )
    yield from trial.measure(
        "step", lambda step: step() or weights, optimizer.step, lambda: fused.step() or twins
    )


def time_calls(trial: Trial) -> Iterator[Result]:
    """The tensors are so small that the host's time is all there is."""
    x, w, *many = (torch.randn(8, 8, device=trial.device) for _ in range(18))
    leaf = w.clone().requires_grad_()
    measure = partial(trial.measure, calls=CALLS_PER_HOST_SAMPLE)

    def layers(x: Tensor, w: Tensor) -> list[Tensor]:
        for _ in range(4):
            x = (x @ w).softmax(-1)
        return [x]

    def train(function: Any) -> list[Tensor]:
        return list(torch.autograd.grad(function(x, leaf), leaf, w))

    yield from measure("one kernel", lambda f: f(x, w), lambda x, w: [(x * w).relu()])
    yield from measure("16 inputs and outputs", lambda f: f(*many), lambda *xs: [x * 2 for x in xs])
    yield from measure("four layers", lambda f: f(x, w), layers)
    yield from measure("four layers and backward", train, layers)


def run(
    case: str, compilers: Sequence[str], device: str, folder: str, with_inference: bool
) -> Iterator[Result]:
    """Yields each measurement as it ends."""
    trial = Trial(compilers, device, folder, with_inference)
    vars(benchmarker)["benchmark_gpu"] = timing.quiet_card()(benchmarker.benchmark_gpu)
    # What a compiler does once for a whole cache, such as probing the C++ compiler, is timed apart.
    x = torch.ones(64, device=device)
    set_up = {
        name: trial.first_call(partial(trial.compile(lambda x: [x + 1], name), x))[1]["own_s"]
        for name in trial.compilers
    }
    timers = {
        "calls": time_calls,
        "adamw": time_adamw,
        "head": time_head,
        "attention": time_attention,
    }
    for result in timers.get(case, partial(time_model, name=case))(trial):
        yield result | {"set_up_s": set_up[result["compiler"]]}
