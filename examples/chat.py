#!/usr/bin/env python3
"""Chats with SmolLM2-135M-Instruct on the CPU, and prints the tokens a second.

    pip install "$(scripts/wheel)" huggingface_hub tokenizers safetensors ml_dtypes
    examples/chat.py "What is the capital of France?" "And of Spain?"

Without questions it reads them from standard input. One compiled program takes both the prompts and
the single tokens, and writes its keys and values into caches that stay where they are.
"""

# mypy: disable-error-code="import-not-found"

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It gives NumPy its bfloat16.)
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

import cinn_like
from cinn_like import Value

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
QUANTISED = ("int8", "int4")

Arrays = Mapping[str, NDArray[Any]]


class LlamaGraph:
    """A step of a Llama model: some tokens at a position, and the most likely one after them."""

    def __init__(self, config: Mapping[str, Any], weights: Arrays, capacity: int) -> None:
        self.graph = g = cinn_like.Graph()
        self.config, self.capacity = config, capacity
        self.weights = {name: g.input(name, w.dtype.name, w.shape) for name, w in weights.items()}
        self.dtype = weights["model.embed_tokens.weight"].dtype.name
        self.groups = config["num_key_value_heads"]
        self.depth = config["hidden_size"] // config["num_attention_heads"]
        self.caches: list[str] = []
        tokens = g.input("tokens", "int64", [g.dim("n", min=1, max=capacity)])
        self.position = g.input("position", "int64", [1])

        places = g.op(
            "reshape", g.op("add", g.op("iota", shape=["n"]), self.position), shape=["n", 1]
        )
        self.unseen = g.op("less", places, g.op("iota", shape=[capacity]))
        rates = config["rope_theta"] ** -(np.arange(0, self.depth, 2) / self.depth)
        table = g.constant(np.tile(rates, 2).astype(np.float32))
        angles = g.op("mul", g.op("cast", places, to="float32"), table)
        self.cos, self.sin = (g.op("cast", g.op(f, angles), to=self.dtype) for f in ("cos", "sin"))

        x = g.op("gather", self.weights["model.embed_tokens.weight"], tokens)
        for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
            with g.named(name := f"{layer}.self_attn"):
                normed = self.norm(x, f"{layer}.input_layernorm")
                x = g.op("add", x, self.attend(normed, name))
            with g.named(name := f"{layer}.mlp"):
                normed = self.norm(x, f"{layer}.post_attention_layernorm")
                x = g.op("add", x, self.feed_forward(normed, name))
        last = self.norm(g.op("slice", x, axis=0, start="n - 1"), "model.norm")
        head = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
        g.output("logits", self.linear(last, head))

    def norm(self, x: Value, name: str) -> Value:
        scale = self.weights[f"{name}.weight"]
        return self.graph.op("rms_norm", x, scale, epsilon=self.config["rms_norm_eps"])

    def linear(self, x: Value, name: str) -> Value:
        g = self.graph
        return g.op("matmul", x, g.op("transpose", self.weights[f"{name}.weight"]))

    def feed_forward(self, x: Value, name: str) -> Value:
        g = self.graph
        gate = g.op("silu", self.linear(x, f"{name}.gate_proj"))
        gated = g.op("mul", gate, self.linear(x, f"{name}.up_proj"))
        return self.linear(gated, f"{name}.down_proj")

    def heads(self, x: Value, name: str, each: int) -> Value:
        """As [groups, heads in each, tokens, depth]."""
        g = self.graph
        split = g.op("reshape", self.linear(x, name), shape=["n", self.groups, each, self.depth])
        return g.op("transpose", split, axes=[1, 2, 0, 3])

    def rotate(self, x: Value) -> Value:
        g, half = self.graph, self.depth // 2
        low, high = g.op("slice", x, axis=3, end=half), g.op("slice", x, axis=3, start=half)
        turned = g.op("concat", g.op("neg", high), low, axis=3)
        return g.op("add", g.op("mul", x, self.cos), g.op("mul", turned, self.sin))

    def remember(self, new: Value, name: str) -> Value:
        g = self.graph
        cache = g.input(name, self.dtype, [self.groups, 1, self.capacity, self.depth])
        updated = g.op(
            "update_cache", cache, new, g.op("broadcast", self.position, shape=[self.groups])
        )
        g.output(f"new.{name}", updated)
        self.caches.append(name)
        return updated

    def attend(self, x: Value, name: str) -> Value:
        g = self.graph
        each = self.config["num_attention_heads"] // self.groups
        queries = self.rotate(self.heads(x, f"{name}.q_proj", each))
        keys = self.remember(self.rotate(self.heads(x, f"{name}.k_proj", 1)), f"{name}.keys")
        values = self.remember(self.heads(x, f"{name}.v_proj", 1), f"{name}.values")
        products = g.op("matmul", queries, g.op("transpose", keys, axes=[0, 1, 3, 2]))
        scores = g.op("select", self.unseen, -np.inf, g.op("mul", products, self.depth**-0.5))
        mixed = g.op("matmul", g.op("softmax", scores), values)
        joined = g.op("transpose", mixed, axes=[2, 0, 1, 3])
        rows = g.op("reshape", joined, shape=["n", self.config["hidden_size"]])
        return self.linear(rows, f"{name}.o_proj")


class Decoder:
    """The compiled model, and all that it has read."""

    def __init__(
        self, config: Mapping[str, Any], weights: Arrays, capacity: int, **options: Any
    ) -> None:
        llama = LlamaGraph(config, weights, capacity)
        in_place = {f"new.{name}": name for name in llama.caches}
        # As constants, the weights are laid out for the kernels, and can be quantised.
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
            save_file(dict(weights), file.name)
            self.model = cinn_like.compile(
                llama.graph, weights=file.name, in_place=in_place, **options
            )
        shape = (llama.groups, 1, capacity, llama.depth)
        caches = {name: np.zeros(shape, llama.dtype) for name in llama.caches}
        self.position = np.zeros(1, np.int64)
        self.logits = np.empty((1, config["vocab_size"]), llama.dtype)
        self.inputs = caches | {"position": self.position}
        self.outputs = {"logits": self.logits} | {new: caches[old] for new, old in in_place.items()}
        self.token = np.zeros(1, np.int64)
        self.step: Callable[[], None] = self.model.bind(
            self.inputs | {"tokens": self.token}, self.outputs
        )

    def read(self, tokens: Sequence[int]) -> int:
        """Returns the most likely token after these."""
        if len(tokens) == 1:
            self.token[:] = tokens
            self.step()
        else:
            self.model.run(self.inputs | {"tokens": np.array(tokens)}, out=self.outputs)
        self.position += len(tokens)
        return int(self.logits.astype(np.float32).argmax())


def download(dtype: str) -> tuple[dict[str, Any], Arrays]:
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    return config, {name: w.astype(dtype, copy=False) for name, w in stored.items()}


def load(precision: str, capacity: int) -> Decoder:
    if precision in QUANTISED:
        return Decoder(*download("float32"), capacity, device="cpu", precision=precision)
    return Decoder(*download(precision), capacity, device="cpu")


def questions(given: Sequence[str]) -> Iterator[str]:
    yield from given or filter(None, map(str.strip, sys.stdin))


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("questions", nargs="*")
    parser.add_argument(
        "--precision", choices=("bfloat16", "float32", *QUANTISED), default="bfloat16"
    )
    parser.add_argument("--capacity", type=int, default=2048, help="of the whole chat, in tokens")
    parser.add_argument("--longest", type=int, default=256, help="the most tokens in an answer")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    # A question that spells a marker stays text.
    tokenizer.encode_special_tokens = True
    start, end = (tokenizer.get_vocab()[f"<|im_{mark}|>"] for mark in ("start", "end"))

    def text(words: str) -> list[int]:
        return list(tokenizer.encode(words).ids)

    decoder = load(args.precision, args.capacity)
    before = [start, *text(f"system\n{SYSTEM}")]
    for question in questions(args.questions):
        prompt = [*before, end, *text("\n"), start, *text(f"user\n{question}"), end, *text("\n")]
        prompt += [start, *text("assistant\n")]
        room = args.capacity - int(decoder.position[0]) - len(prompt)
        if room <= 0:
            sys.exit(f"The chat has outgrown --capacity={args.capacity}.")
        token, count, stream = decoder.read(prompt), 0, DecodeStream(skip_special_tokens=True)
        began = time.perf_counter()
        while token != end and count < min(args.longest, room):
            print(stream.step(tokenizer, token) or "", end="", flush=True)
            token, count = decoder.read([token]), count + 1
        print(f"\n[{count} tokens, {count / (time.perf_counter() - began):.0f} a second]")
        before = []


if __name__ == "__main__":
    main()
