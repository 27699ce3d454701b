"""Eager PyTorch and Inductor for cpu_peers.py, and the copy that measures the bandwidth."""

# mypy: disable-error-code="import-not-found, import-untyped, arg-type, call-arg, call-overload"

import functools
import inspect
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cpu_cases
import numpy as np
import peers_torch
import pretrained
import torch
import torch._inductor.config
import torch.nn.functional as F
from catalog import Arrays
from cpu_cases import Case, Run, Variant
from peers_torch import EPS, GELU_CUBIC, GELU_SCALE, Spelling, Tensors
from torch import Tensor

# Each is faster than the default: fused multiply-adds, tanh by way of exp, and no check of strides.
INDUCTOR = {
    "cpp.enable_floating_point_contract_flag": "fast",
    "cpp.use_decompose_tanh": True,
    "size_asserts": False,
}


def gelu_gate(h: Tensor) -> Tensor:
    """(1 + tanh(...)) / 2 as a sigmoid, which PyTorch computes several times as fast."""
    scale = torch.tensor(2 * GELU_SCALE)
    return torch.addcmul(scale, h, h, value=2 * GELU_SCALE * GELU_CUBIC).mul_(h).sigmoid_()


def bias_gelu(x: Tensor, bias: Tensor) -> Tensors:
    h = x + bias
    return (gelu_gate(h).mul_(h),)


def gelu_backward_bias(dy: Tensor, x: Tensor, bias: Tensor) -> Tensors:
    h = x + bias
    gate, scale = gelu_gate(h), torch.tensor(2 * GELU_SCALE)
    slope = torch.addcmul(scale, h, h, value=6 * GELU_SCALE * GELU_CUBIC).mul_(h)
    dx = slope.addcmul_(slope, gate, value=-1).add_(1).mul_(gate).mul_(dy)
    return dx, dx.sum(0)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensors:
    return ((logits.logsumexp(-1, keepdim=True) - logits.gather(1, target[:, None])).mean(),)


def swiglu(x: Tensor) -> Tensors:
    gate, value = x.chunk(2, -1)
    return (F.silu(gate).mul_(value),)


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    squares: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    return (x * squares.div_(len(gamma)).add_(EPS).rsqrt_()).mul_(gamma)


def rms_norm_quantize(x: Tensor, gamma: Tensor) -> Tensors:
    h = rms_norm(x, gamma)
    scales = torch.maximum(h.amax(-1, keepdim=True), -h.amin(-1, keepdim=True))
    scales.clamp_(min=1e-8).div_(127)
    return h.div_(scales).round_().clamp_(-127, 127).to(torch.int8), scales


def masked_softmax(scores: Tensor, keep: Tensor) -> Tensors:
    h = torch.add(torch.where(keep, 0, -torch.inf), scores, alpha=0.125)
    return (torch.softmax(h, -1, out=h),)


def embedding_layer_norm(*inputs: Tensor) -> Tensors:
    word_ids, position_ids, type_ids, words, positions, types, gamma, beta = inputs
    x = F.embedding(word_ids, words).add_(F.embedding(type_ids, types))
    x.add_(F.embedding(position_ids, positions))
    return (F.layer_norm(x, gamma.shape, gamma, beta, EPS),)


def batch_norm_relu(channels: int, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensors:
    y, mean, rstd = torch.native_batch_norm(
        x.movedim(channels, 1), gamma, beta, None, None, True, 0, EPS
    )
    return y.relu_().movedim(1, channels), mean, rstd**-2 - EPS


def clip_grad_norm(*grads: Tensor) -> Tensors:
    norm = torch.stack([g.view(-1) @ g.view(-1) for g in grads]).sum().sqrt()
    return *torch._foreach_mul(grads, min(1, 1 / (norm.item() + 1e-6))), norm


REWRITTEN: dict[str, Spelling] = {
    "bias_gelu": bias_gelu,
    "cross_entropy": cross_entropy,
    "gelu_backward_bias": gelu_backward_bias,
}
# These save eager mode a temporary or a pass. Inductor does that for itself.
IN_PLACE: dict[str, Spelling] = {
    "swiglu": swiglu,
    "add_rms_norm": partial(peers_torch.add_norm, rms_norm),
    "masked_softmax": masked_softmax,
    "embedding_layer_norm": embedding_layer_norm,
    "rms_norm_quantize": rms_norm_quantize,
    "batch_norm_relu": partial(batch_norm_relu, 1),
    "batch_norm_relu_nhwc": partial(batch_norm_relu, 3),
    "group_norm_silu": lambda x, *affine: (F.silu(F.group_norm(x, 32, *affine, EPS), True),),
    "clip_grad_norm": clip_grad_norm,
}


def start(threads: int, root: Path) -> str:
    torch.set_num_threads(threads)
    # The spellings round to float16 where the examples do, and here those are in float32. It takes
    # a change to their text, because Dynamo ignores a replacement for the method.
    source = inspect.getsource(peers_torch).replace(".half()", ".float()")
    exec(compile(source, peers_torch.__file__, "exec"), vars(peers_torch))
    return str(torch.__version__)


def eager(spelling: Spelling, inputs: list[Tensor]) -> Run:
    return partial(spelling, *inputs)


def compiled(spelling: Spelling, inputs: list[Tensor], **options: bool) -> Run:
    function = torch.compile(spelling, fullgraph=True, dynamic=False, options=INDUCTOR | options)
    return partial(function, *inputs)


@functools.cache
def inference_mode() -> Any:
    """Lasts from the first call on, so that no timed run pays to enter it."""
    mode = torch.inference_mode()
    mode.__enter__()
    return mode


def empty_calls() -> dict[str, Run]:
    inference_mode()
    inputs = [torch.ones(1)]
    return {"eager": eager(lambda x: (-x,), inputs), "Inductor": compiled(lambda x: (-x,), inputs)}


@functools.lru_cache(maxsize=1)
def load_model(name: str) -> Spelling:
    repository = cpu_cases.REPOSITORIES[name]
    if name == "resnet18":
        import timm

        resnet = timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
        from torch.fx.experimental.optimization import fuse

        # Batch norm is folded for eager mode too.
        resnet = fuse(resnet).requires_grad_(False).to(memory_format=torch.channels_last)
        return lambda image: (resnet(image.contiguous(memory_format=torch.channels_last)),)
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    if name == "distilgpt2":
        # PyTorch's one kernel for GELU, where the default spells it out.
        gpt2 = transformers.AutoModelForCausalLM.from_pretrained(
            repository, use_cache=False, activation_function="gelu_pytorch_tanh"
        )
        gpt2.eval().requires_grad_(False)
        return lambda ids: (gpt2(ids).logits,)
    bert = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False)
    bert.eval().requires_grad_(False)
    return lambda ids, mask, types: (bert(ids, mask, types).last_hidden_state,)


def write_expected(case: Case) -> None:
    """Also exports or fetches a model's ONNX file."""
    with torch.inference_mode(False):
        if case.is_model and not case.model.exists():
            case.model.parent.mkdir(exist_ok=True)
            if (source := pretrained.CASES[case.name](case.model.parent).model) != case.model:
                shutil.copyfile(source, case.model)
        if case.files("expected"):
            return
        spelling = load_model(case.name) if case.is_model else peers_torch.SPELLED_OUT[case.name]
        outputs = spelling(*map(torch.tensor, case.load("inputs").values()))
    case.save("expected", {str(number): y.numpy() for number, y in enumerate(outputs)})


def copies(size: int) -> Iterator[Variant]:
    """Each moves `size` bytes. The C library's bypasses the cache when they are many."""
    source, target = torch.ones(size // 8), torch.zeros(size // 8)
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    parts = [np.array_split(x.numpy(), threads) for x in (target, source)]

    def by_pytorch() -> Tensors:
        target.copy_(source)
        return ()

    def by_memcpy() -> Tensors:
        list(pool.map(np.copyto, *parts))
        return ()

    yield "copy", "PyTorch", lambda: by_pytorch
    yield "copy", "memcpy", lambda: by_memcpy


def variants(case: Case, arrays: Arrays) -> Iterator[Variant]:
    torch.compiler.reset()
    inference_mode()
    inputs = [torch.from_numpy(x) for x in arrays.values()]
    if case.is_model:
        with torch.inference_mode(False):
            model = load_model(case.name)
        yield "eager", "library", partial(eager, model, inputs)
        # Dynamo takes weights for constants by this setting, which holds until the next variant.
        with torch._inductor.config.patch(freezing=True):
            yield "Inductor", "frozen", partial(compiled, model, inputs, freezing=True)
        return
    shared = {"spelled out": peers_torch.SPELLED_OUT, "built in": peers_torch.BUILT_IN}
    shared["rewritten"] = REWRITTEN
    for label, spellings in (shared | {"in place": IN_PLACE}).items():
        if case.name in spellings:
            yield "eager", label, partial(eager, spellings[case.name], inputs)
            if label in shared:
                yield "Inductor", label, partial(compiled, spellings[case.name], inputs)
    yield from copies(cpu_cases.bytes_moved(case))
