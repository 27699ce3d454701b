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

import numpy as np
import pretrained
import torch
import torch._inductor.config
from catalog import Arrays
from harness.comparison import COPY
from harness.workers import Result
from spellings import pytorch, pytorch_cpu
from spellings.pytorch import Spelling, Tensors
from torch import Tensor

from on_cpu import suites
from on_cpu.suites import Case, Run, Variant

# Each is faster than the default: fused multiply-adds, tanh by way of exp, and no check of strides.
INDUCTOR = {
    "cpp.enable_floating_point_contract_flag": "fast",
    "cpp.use_decompose_tanh": True,
    "size_asserts": False,
}


def start(threads: int, root: Path) -> str:
    torch.set_num_threads(threads)
    # The spellings round to float16 where the examples do, and here those are in float32. It takes
    # a change to their text, because Dynamo ignores a replacement for the method.
    source = inspect.getsource(pytorch).replace(".half()", ".float()")
    exec(compile(source, pytorch.__file__, "exec"), vars(pytorch))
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
    repository = suites.REPOSITORIES[name]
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


def write_expected(case: Case) -> Result:
    """Also exports or fetches a model's ONNX file."""
    with torch.inference_mode(False):
        if case.is_model and not case.model.exists():
            case.model.parent.mkdir(exist_ok=True)
            if (source := pretrained.CASES[case.workload](case.model.parent).model) != case.model:
                shutil.copyfile(source, case.model)
        if not case.files("expected"):
            spelling = pytorch.SPELLED_OUT.get(case.workload) or load_model(case.workload)
            outputs = spelling(*map(torch.tensor, case.load("inputs").values()))
            case.save("expected", {str(number): y.numpy() for number, y in enumerate(outputs)})
    return {}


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

    yield COPY, "PyTorch", lambda: by_pytorch
    yield COPY, "memcpy", lambda: by_memcpy


def variants(case: Case, arrays: Arrays) -> Iterator[Variant]:
    torch.compiler.reset()
    inference_mode()
    inputs = [torch.from_numpy(x) for x in arrays.values()]
    if case.is_model:
        with torch.inference_mode(False):
            model = load_model(case.workload)
        yield "eager", "library", partial(eager, model, inputs)
        # Dynamo takes weights for constants by this setting, which holds until the next variant.
        with torch._inductor.config.patch(freezing=True):
            yield "Inductor", "frozen", partial(compiled, model, inputs, freezing=True)
        return
    shared = {"spelled out": pytorch.SPELLED_OUT, "built in": pytorch.BUILT_IN}
    shared["rewritten"] = pytorch_cpu.REWRITTEN
    for label, spellings in (shared | {"in place": pytorch_cpu.IN_PLACE}).items():
        if case.workload in spellings:
            yield "eager", label, partial(eager, spellings[case.workload], inputs)
            if label in shared:
                yield "Inductor", label, partial(compiled, spellings[case.workload], inputs)
    yield from copies(suites.bytes_moved(case))
