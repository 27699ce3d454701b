#!/usr/bin/env python3
"""Times one token of SmolLM2-135M on the CPU, beside ONNX Runtime, eager PyTorch and Inductor.

The contenders take turns with a read of as many bytes, since a shared machine's bandwidth drifts.
It needs torch, transformers, onnx and onnxruntime, and downloads the model. The exit status is 1
if `generate` gives other tokens through the backend than in eager float32.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-untyped-call, misc"

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import catalog
import harness.tree_package  # noqa: F401
import numpy as np
import onnxruntime
import torch
import transformers
from cinn_like.torch import backend as our_backend
from harness import mkl, tables, timing

sys.path.append(str(catalog.ROOT / "examples"))
import chat

Step = Callable[[], object]
LENGTHS = (32, 2048)
CAPACITY = 4096
READ = "read"
OURS = ("own program", "torch.compile")


def pretrained(precision: str) -> Any:
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(chat.MODEL, dtype=getattr(torch, precision)).eval().requires_grad_(False)


def generates_eagers_tokens() -> bool:
    network = pretrained("float32")
    prompt = transformers.AutoTokenizer.from_pretrained(chat.MODEL)(
        "Once upon a time", return_tensors="pt"
    )
    settings = {"max_new_tokens": 32, "do_sample": False, "cache_implementation": "static"}
    expected = network.generate(**prompt, **settings)
    network.forward = torch.compile(network.forward, backend=our_backend)
    return bool(torch.equal(network.generate(**prompt, **settings), expected))


def own_program(precision: str) -> Callable[[int], Step]:
    decoder = chat.load(precision, CAPACITY)
    decoder.read([1] * max(LENGTHS))

    def at(length: int) -> Step:
        decoder.position[:] = length
        return decoder.step

    return at


def in_pytorch(precision: str, backend: Any) -> Callable[[int], Step]:
    """Its caches are static. The peers read all of theirs, so those have no room to spare."""
    network = pretrained(precision)
    forward = network if backend is None else torch.compile(network, backend=backend, dynamic=False)
    token = torch.ones(1, 1, dtype=torch.int64)
    caches = {}
    for length in LENGTHS:
        room = CAPACITY if backend is our_backend else length + 1
        caches[length] = transformers.StaticCache(network.config, max_cache_len=room)
        network(token.repeat(1, length), past_key_values=caches[length], logits_to_keep=1)

    def at(length: int) -> Step:
        position = torch.tensor([[length]])
        counters = [layer.cumulative_length for layer in caches[length].layers]
        lengths = [torch.full_like(counter, length) for counter in counters]

        def step() -> None:
            torch._foreach_copy_(counters, lengths)
            forward(token, position_ids=position, past_key_values=caches[length])

        return step

    return at


class WithPast(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, token: Any, position: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for i, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], i)
            cache.layers[i].keys, cache.layers[i].values = keys, values
        logits = self.network(token, position_ids=position, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def in_onnx_runtime(folder: Path) -> Callable[[int], Step]:
    network = pretrained("float32")
    config = network.config
    names = ["token", "position", *(f"past{i}" for i in range(2 * config.num_hidden_layers))]

    def inputs(length: int) -> list[Any]:
        past = [
            torch.randn(1, config.num_key_value_heads, length, config.head_dim) for _ in names[2:]
        ]
        return [torch.tensor([[1]]), torch.tensor([[length]]), *past]

    path = str(folder / "model.onnx")
    axes = {name: {2: "past"} for name in names[2:]}
    torch.onnx.export(
        WithPast(network),
        tuple(inputs(5)),
        path,
        input_names=names,
        dynamic_axes=axes,
        dynamo=False,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)

    def at(length: int) -> Step:
        feed = {name: x.numpy() for name, x in zip(names, inputs(length), strict=True)}
        return lambda: session.run(None, feed)

    return at


def bytes_moved(precision: str, length: int) -> int:
    config, weights = chat.download(precision)
    width = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    cached = 2 * config["num_hidden_layers"] * width * (length + 1)
    return int(sum(w.nbytes for w in weights.values()) + cached * np.dtype(precision).itemsize)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if "LD_PRELOAD" not in os.environ:
        with tempfile.TemporaryDirectory() as folder:
            variables = os.environ | mkl.environment(Path(folder))
            return subprocess.run(
                [sys.executable, *sys.argv], env=variables, check=False
            ).returncode
    torch.set_grad_enabled(False)
    same = generates_eagers_tokens()
    names = (*OURS, "ONNX Runtime", "eager", "Inductor")
    shares_of = (f"{name}'s share of it" for name in OURS)
    tables.print_heading(("type", "tokens before", "read GB/s", *shares_of, *names))
    for precision in ("float32", "bfloat16"):
        torch.compiler.reset()
        contenders = {"own program": own_program(precision)}
        for name, backend in {
            "torch.compile": our_backend,
            "eager": None,
            "Inductor": "inductor",
        }.items():
            contenders[name] = in_pytorch(precision, backend)
        # It has no bfloat16 matmul on a CPU.
        if precision == "float32":
            with tempfile.TemporaryDirectory() as folder:
                contenders["ONNX Runtime"] = in_onnx_runtime(Path(folder))
        for length in LENGTHS:
            # NumPy asks for huge pages, as a program does for its constants.
            memory = torch.from_numpy(np.ones(bytes_moved(precision, length) // 4, np.float32))
            steps = {READ: memory.sum} | {name: at(length) for name, at in contenders.items()}
            samples: dict[str, list[float]] = {name: [] for name in steps}
            for _ in range(rounds):
                for name, step in steps.items():
                    samples[name].append(timing.host_median_us(step, 0.25))
            times = {name: statistics.median(found) for name, found in samples.items()}
            bandwidth = f"{memory.nbytes / times[READ] / 1000:.0f}"
            shares = [f"{np.median(np.divide(samples[READ], samples[name])):.0%}" for name in OURS]
            cells = [tables.cell(times.get(name), 1, 1000) for name in names]
            tables.print_row((precision, length, bandwidth, *shares, *cells))
    return tables.exit_status([] if same else ["generate gave other tokens than eager"])


if __name__ == "__main__":
    raise SystemExit(main())
