"""The example workloads and layers, inputs for them, and where the binary is."""

import math
import os
import re
import zlib
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It gives NumPy its float8.)
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
BUNDLED = ROOT / "bin/cinn_like"

Dims = dict[str, int]
Arrays = dict[str, NDArray[Any]]

# Each name comes with a small size that no vector or warp divides.
POINTWISE_AND_ROWS: dict[str, Dims] = {
    "bias_gelu": {"rows": 131, "columns": 1003},
    "swiglu": {"rows": 67, "columns": 689},
    "add_layer_norm": {"rows": 131, "columns": 771},
    "add_rms_norm": {"rows": 67, "columns": 1500},
    "masked_softmax": {"batch": 3, "heads": 5, "queries": 77, "keys": 93},
    "embedding_layer_norm": {"batch": 3, "length": 77, "vocabulary": 501, "columns": 200},
    "rms_norm_quantize": {"rows": 67, "columns": 1500},
}
MEMORY_BOUND: dict[str, Dims] = POINTWISE_AND_ROWS | {
    "long_softmax": {"rows": 3, "columns": 70001},
    "cross_entropy": {"rows": 37, "classes": 5003},
    "layer_norm_backward": {"rows": 131, "columns": 771},
    "gelu_backward_bias": {"rows": 131, "columns": 1003},
    "batch_norm_relu": {"batch": 6, "channels": 37, "height": 23, "width": 19},
    "batch_norm_relu_nhwc": {"batch": 6, "height": 23, "width": 19, "channels": 37},
    "group_norm_silu": {"batch": 3, "channels": 96, "height": 23, "width": 19},
    "qkv_norm_rope": {"batch": 3, "length": 37, "kv_heads": 3, "depth": 40},
    "transpose_add": {"rows": 301, "columns": 403},
    "adamw": {"rows": 7, "columns": 33},
    "clip_grad_norm": {"rows": 7, "columns": 33},
}
MATMUL: dict[str, Dims] = {
    "linear_gelu": {"m": 131, "n": 300, "k": 200},
    "linear_residual": {"m": 131, "n": 200, "k": 300},
    "swiglu_mlp": {"m": 67, "n": 344, "k": 120},
    "dequant_linear": {"m": 13, "n": 300, "k": 520},
    "attention": {"batch": 2, "heads": 3, "length": 149, "depth": 40},
}
SMALL_DIMS = MEMORY_BOUND | MATMUL
# The command line's own random inputs would make every index 0 or 1, and AdamW's results NaN.
NEED_INPUT_FILES = ("embedding_layer_norm", "cross_entropy", "adamw")

# As m, n and k: squares, the layers of BERT-base and Llama-2-7B, and few rows.
MATMUL_SIZES = [
    *((side, side, side) for side in (512, 1024, 2048, 4096, 8192)),
    (4096, 3072, 768),
    (4096, 768, 3072),
    (2048, 11008, 4096),
    (128, 4096, 4096),
    (16, 4096, 4096),
    (1, 4096, 4096),
]
# Each distinct one, with the side, channels and outputs of its input.
RESNET18_CONVOLUTIONS = [
    ("conv7x7_stride2", 224, 3, 64),
    *(("conv3x3_stride1", 56 >> level, 64 << level, 64 << level) for level in range(4)),
    *(
        (name, 56 >> level, 64 << level, 128 << level)
        for name in ("conv3x3_stride2", "conv1x1_stride2")
        for level in range(3)
    ),
]
# Each with a small size.
OTHER_CONVOLUTIONS: dict[str, Dims] = {
    **dict.fromkeys(("depthwise3x3", "depthwise7x7"), {"batch": 2, "side": 14}),
    **dict.fromkeys(
        ("conv_transpose4x4", "conv3x3_gradients"),
        {"batch": 2, "side": 7, "channels": 24, "outputs": 16},
    ),
    "conv3x3x3": {"batch": 1, "side": 7, "outputs": 16},
}

# By an input's name without its number. Any other float is standard normal.
MEAN_AND_DEVIATION = {
    **dict.fromkeys(("gamma", "q_gamma", "k_gamma"), (1, 0.2)),
    **dict.fromkeys(("w", "w_gate", "w_up", "w_down"), (0, 0.05)),
    **dict.fromkeys(("w_q", "w_k", "w_v", "w_o"), (0, 0.02)),
    "residual": (0.5, 1),
    "scores": (0, 8),
    "logits": (0, 3),
    "row_mean": (0, 0.03),
    "lr": (1e-3, 0),
    "step": (100, 0),
    "p": (0, 0.02),
    "g": (0, 0.1),
    "m": (0, 0.03),
}
# The upper bound is left out. An integer's may be the name of a dimension, from which a
# negative lower bound then counts back.
BOUNDS: dict[str, tuple[float, float | str]] = {
    "keep": (0, 5),
    "word_ids": (0, "vocabulary"),
    "position_ids": (0, "length"),
    "position": (-1, "length"),
    "type_ids": (0, 2),
    "target": (0, "classes"),
    "row_rstd": (0.9, 1.1),
    "cos": (-1, 1),
    "sin": (-1, 1),
    "v": (1e-4, 1e-2),
    "scale": (2e-4, 1e-3),
    "factor": (0.5, 2),
    "packed": (0, 256),
}
# Large tensors repeat this many values. It is prime, so no two rows or tiles line up.
PERIOD = 1_000_003


def model_path(name: str) -> Path:
    return ROOT / f"examples/{'workloads' if name in SMALL_DIMS else 'layers'}/{name}.pbtxt"


def dims_flag(dims: Dims) -> str:
    return "--dims=" + ",".join(f"{name}={size}" for name, size in dims.items())


def family(tensor: str) -> str:
    """What the numbered tensors of a list, such as g0 and g1, have in common."""
    return tensor.rstrip("0123456789")


def draw(tensor: str, dtype: str, count: int, dims: Dims) -> NDArray[Any]:
    random = np.random.default_rng(zlib.crc32(tensor.encode()))
    if dtype == "int8":
        return random.integers(-127, 128, count)
    if family(tensor) not in BOUNDS:
        return random.normal(*MEAN_AND_DEVIATION.get(family(tensor), (0, 1)), count)
    low, high = BOUNDS[family(tensor)]
    if isinstance(high, str):
        low, high = low % dims[high], dims[high]
    values = random.uniform(low, high, count)
    return values if dtype.startswith("float") else np.floor(values)


def sizes_of(name: str, dims: Dims | None) -> Dims:
    text = model_path(name).read_text()
    defaults = re.findall(r'^dim \{ name: "(\w+)" size: (\d+)', text, re.MULTILINE)
    return {dim: int(size) for dim, size in defaults} | (dims or {})


def input_types(name: str, dims: Dims | None = None) -> dict[str, tuple[str, list[int]]]:
    text, sizes = model_path(name).read_text(), sizes_of(name, dims)
    declared = r'^input \{ name: "(\w+)" type: "(\w+)(?:\[(.*)\])?"'
    types = {}
    for tensor, dtype, extents in re.findall(declared, text, re.MULTILINE):
        shape = [
            math.prod(int(sizes.get(factor, factor)) for factor in extent.split("*"))
            for extent in re.findall(r"[\w*]+", extents)
        ]
        types[tensor] = dtype, shape
    return types


def make_inputs(name: str, dims: Dims | None = None) -> Arrays:
    """Inputs as a model would see them: indices cover their table, and variances are positive."""
    sizes = sizes_of(name, dims)
    inputs = {}
    for tensor, (dtype, shape) in input_types(name, dims).items():
        values = draw(tensor, dtype, min(math.prod(shape), PERIOD), sizes)
        inputs[tensor] = np.resize(values.astype(dtype), shape)
    return inputs


def save_inputs(inputs: Arrays, path: Path) -> str:
    """Returns the flag that reads them."""
    np.savez(path, allow_pickle=False, **inputs)
    return f"--inputs={path}"


def input_flags(name: str, dims: Dims | None, path: Path) -> list[str]:
    """Saves a workload's inputs and returns the flag for them, unless random ones will do."""
    return [save_inputs(make_inputs(name, dims), path)] if name in NEED_INPUT_FILES else []


def default_binary() -> Path:
    built = Path(os.environ.get("BUILD_DIR", ROOT / "build"), "bin/cinn_like")
    return Path(os.environ.get("CINN_LIKE", BUNDLED if BUNDLED.is_file() else built))
