"""XLA for cpu_peers.py, through JAX, with the three pretrained models written in it."""

# mypy: disable-error-code="import-not-found"

import functools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from catalog import Arrays
from jax import Array
from spellings import xla

from on_cpu import suites
from on_cpu.suites import Case, Run, Variant

NAME = "XLA"
LAYERS, HEADS = 6, 12

Weights = dict[str, Array]


def start(threads: int, root: Path) -> str:
    # Handing a call to another thread only adds to its time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_compilation_cache_dir", str(root / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # The spellings round to float16 where the examples do, and here those are in float32.
    xla.f16 = jnp.float32
    return str(jax.__version__)


def dense(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def layer_norm(w: Weights, name: str, x: Array, epsilon: float) -> Array:
    return jax.nn.standardize(x, epsilon=epsilon) * w[f"{name}.weight"] + w[f"{name}.bias"]


def attend(q: Array, k: Array, v: Array, keep: Array) -> Array:
    shape = q.shape
    q, k, v = (x.reshape(*shape[:2], HEADS, -1).swapaxes(1, 2) for x in (q, k, v))
    scores = jnp.where(keep, q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5, -jnp.inf)
    return (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(shape)


def minilm(w: Weights, ids: Array, mask: Array, types: Array) -> tuple[Array]:
    norm = partial(layer_norm, w, epsilon=1e-12)
    x = w["embeddings.word_embeddings.weight"][ids]
    x += w["embeddings.token_type_embeddings.weight"][types]
    x += w["embeddings.position_embeddings.weight"][: ids.shape[1]]
    x = norm("embeddings.LayerNorm", x)
    for at in (f"encoder.layer.{layer}" for layer in range(LAYERS)):
        q, k, v = (dense(w, f"{at}.attention.self.{part}", x) for part in ("query", "key", "value"))
        x += dense(w, f"{at}.attention.output.dense", attend(q, k, v, mask[:, None, None] > 0))
        x = norm(f"{at}.attention.output.LayerNorm", x)
        h = dense(w, f"{at}.intermediate.dense", x)
        h = 0.5 * h * (1 + jax.lax.erf(h * 0.5**0.5))
        x = norm(f"{at}.output.LayerNorm", x + dense(w, f"{at}.output.dense", h))
    return (x,)


def distilgpt2(w: Weights, ids: Array) -> tuple[Array]:
    norm = partial(layer_norm, w, epsilon=1e-5)
    x = w["wte.weight"][ids] + w["wpe.weight"][: ids.shape[1]]
    for at in (f"h.{layer}" for layer in range(LAYERS)):
        q, k, v = jnp.split(dense(w, f"{at}.attn.c_attn", norm(f"{at}.ln_1", x)), 3, -1)
        x += dense(w, f"{at}.attn.c_proj", attend(q, k, v, jnp.tri(ids.shape[1], dtype=bool)))
        h = jax.nn.gelu(dense(w, f"{at}.mlp.c_fc", norm(f"{at}.ln_2", x)))
        x += dense(w, f"{at}.mlp.c_proj", h)
    return (norm("ln_f", x) @ w["lm_head.weight"],)


def resnet18(w: Weights, image: Array) -> tuple[Array]:
    def convolve(name: str, x: Array, stride: int = 1) -> Array:
        kernel = w[f"{name}.weight"]
        padding, layouts = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, kernel, [stride] * 2, padding, None, None, layouts)
        return y + w[f"{name}.bias"]

    x = jax.nn.relu(convolve("conv1", image.transpose(0, 2, 3, 1), 2))
    window, strides, padding = (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, strides, padding)
    for at in (f"layer{layer}.{block}" for layer in (1, 2, 3, 4) for block in (0, 1)):
        stride = 2 if f"{at}.downsample.0.weight" in w else 1
        h = convolve(f"{at}.conv2", jax.nn.relu(convolve(f"{at}.conv1", x, stride)))
        x = jax.nn.relu(h + (convolve(f"{at}.downsample.0", x, 2) if stride == 2 else x))
    return (dense(w, "fc", x.mean((1, 2))),)


MODELS: dict[str, xla.Spelling] = {
    "minilm": minilm,
    "distilgpt2": distilgpt2,
    "resnet18": resnet18,
}


@functools.lru_cache(maxsize=1)
def load_weights(name: str) -> Weights:
    """In Flax's layouts, and with batch norm folded into the convolutions."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download(suites.REPOSITORIES[name], "model.safetensors"))
    w = {key.removeprefix("transformer."): x for key, x in stored.items()}
    if name == "distilgpt2":
        w["lm_head.weight"] = w["wte.weight"].T
    else:
        w |= {key: x.T for key, x in w.items() if x.ndim == 2 and "embeddings" not in key}
    for norm in [key.removesuffix(".running_var") for key in w if key.endswith(".running_var")]:
        conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        scale = w[f"{norm}.weight"] / (w[f"{norm}.running_var"] + 1e-5) ** 0.5
        w[f"{conv}.weight"] = w[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
        w[f"{conv}.bias"] = w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * scale
    return {key: jnp.asarray(x) for key, x in w.items()}


def compiled(spelling: xla.Spelling, inputs: list[Any]) -> Run:
    function = jax.jit(spelling)

    def run() -> xla.Arrays:
        outputs: xla.Arrays = function(*inputs)
        # The outputs of one program are ready together.
        outputs[-1].block_until_ready()
        return outputs

    return run


def empty_calls() -> dict[str, Run]:
    return {NAME: compiled(lambda x: (-x,), [jnp.ones(1)])}


def variants(case: Case, arrays: Arrays) -> Iterator[Variant]:
    inputs = [jax.device_put(x) for x in arrays.values()]
    if case.is_model:
        yield (
            NAME,
            "spelled out",
            partial(compiled, MODELS[case.workload], [load_weights(case.workload), *inputs]),
        )
    shared = {"spelled out": xla.SPELLED_OUT, "fewer passes": xla.FEWER_PASSES}
    for label, spellings in shared.items():
        if case.workload in spellings:
            yield NAME, label, partial(compiled, spellings[case.workload], inputs)
