"""What cpu_peers.py times, the files that a case keeps, and the rule for a right result."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
import numpy as np
from catalog import Arrays, Dims
from numpy.typing import NDArray

# The sizes that move about 200 MB, and about 6 MB. Rows keep the examples' lengths, except that
# 32 of group_norm_silu's would not fit in 6 MB.
WORKLOADS: dict[str, tuple[Dims, Dims]] = {
    "bias_gelu": ({"rows": 6144}, {"rows": 192}),
    "swiglu": ({"rows": 1536}, {"rows": 48}),
    "add_layer_norm": ({"rows": 12288}, {"rows": 384}),
    "add_rms_norm": ({"rows": 3072}, {"rows": 96}),
    "masked_softmax": ({"batch": 6}, {"batch": 2, "heads": 4, "queries": 192}),
    "embedding_layer_norm": ({"batch": 48}, {"batch": 2, "vocabulary": 512}),
    "rms_norm_quantize": ({"rows": 10240}, {"rows": 320}),
    "long_softmax": ({"rows": 192}, {"rows": 6}),
    "cross_entropy": ({"rows": 1024}, {"rows": 32}),
    "layer_norm_backward": ({"rows": 16384}, {"rows": 512}),
    "gelu_backward_bias": ({"rows": 4096}, {"rows": 128}),
    "batch_norm_relu": ({"batch": 32}, {"batch": 4, "channels": 64}),
    "batch_norm_relu_nhwc": ({"batch": 32}, {"batch": 1}),
    "group_norm_silu": ({"batch": 12}, {"batch": 1, "channels": 192}),
    "qkv_norm_rope": ({"batch": 2}, {"batch": 1, "length": 128}),
    "transpose_add": ({"rows": 2048}, {"rows": 64}),
    "adamw": ({"rows": 48}, {"rows": 2}),
    "clip_grad_norm": ({"rows": 180}, {"rows": 6}),
}
MODELS: dict[str, list[Dims]] = {
    "minilm": [{"batch": batch, "sequence": 128} for batch in (1, 8)],
    "distilgpt2": [{"batch": batch, "sequence": 64} for batch in (1, 4)],
    "resnet18": [{"batch": batch} for batch in (1, 8)],
}
# On Hugging Face, with the weights of the ONNX files that pretrained.py makes or fetches.
REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "resnet18": "timm/resnet18.a1_in1k",
}
SUITES = ("memory", "cache", "models")

# Of the accuracy rule. It leaves the peers room for their sums in float32.
TOLERANCE = 1e-4
# The share of quantised values that may round the other way at a tie.
TIES = 1e-3
CACHE_LINE = 64

# One run, which returns its outputs once they are complete.
Run = Callable[[], Sequence[Any]]
# A contender, the name of one of its spellings, and what compiles that.
Variant = tuple[str, str, Callable[[], Run]]


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    dims: Dims
    # Holds what lasts from one run of the benchmark to the next.
    root: Path

    @property
    def is_model(self) -> bool:
        return self.name in MODELS

    @property
    def label(self) -> str:
        return f"{self.name}, batch {self.dims['batch']}" if self.is_model else self.name

    @property
    def folder(self) -> Path:
        """A change to the graph or the sizes gives another."""
        text = "" if self.is_model else catalog.model_path(self.name).read_text()
        return self.root / f"cases/{self.name}-{zlib.crc32(f'{self.dims}{text}'.encode()):08x}"

    @property
    def model(self) -> Path:
        if self.is_model:
            return self.root / f"models/{self.name}.onnx"
        return self.folder / f"{self.name}.pbtxt"

    def files(self, kind: str) -> dict[str, Path]:
        """The "inputs" or the "expected" outputs, by name and in order."""
        return {path.stem[4:]: path for path in sorted((self.folder / kind).glob("*.npy"))}

    def load(self, kind: str) -> Arrays:
        return {name: np.load(path, mmap_mode="r") for name, path in self.files(kind).items()}

    def save(self, kind: str, arrays: Arrays) -> None:
        """All or nothing, so that an interrupted run leaves no half of a set."""
        unfinished = self.folder / f"{kind}.unfinished"
        unfinished.mkdir(parents=True, exist_ok=True)
        for number, (name, array) in enumerate(arrays.items()):
            np.save(unfinished / f"{number:03}_{name}.npy", array)
        unfinished.rename(self.folder / kind)


def all_cases(root: Path) -> list[Case]:
    cases = [
        Case(suite, name, sizes[size], root)
        for size, suite in enumerate(("memory", "cache"))
        for name, sizes in WORKLOADS.items()
    ]
    return cases + [Case("models", name, dims, root) for name in MODELS for dims in MODELS[name]]


def model_inputs(name: str, dims: Dims) -> Arrays:
    random = np.random.default_rng(0)
    if name == "resnet18":
        return {"image": random.standard_normal((dims["batch"], 3, 224, 224), np.float32)}
    ids = random.integers(1000, 30000, (dims["batch"], dims["sequence"]))
    if name == "distilgpt2":
        return {"input_ids": ids}
    # With some padding, or PyTorch alone would drop the mask.
    lengths = dims["sequence"] - random.integers(1, 16, (dims["batch"], 1))
    mask = (np.arange(dims["sequence"]) < lengths).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * ids}


def write_inputs(case: Case) -> None:
    """Also writes a workload's graph, in float32."""
    if case.files("inputs"):
        return
    if case.is_model:
        case.save("inputs", model_inputs(case.name, case.dims))
        return
    case.folder.mkdir(parents=True, exist_ok=True)
    case.model.write_text(catalog.model_path(case.name).read_text().replace("float16", "float32"))
    inputs = catalog.make_inputs(case.name, case.dims)
    wide = {name: x.astype(np.float32) for name, x in inputs.items() if x.dtype == np.float16}
    case.save("inputs", inputs | wide)


def bytes_moved(case: Case) -> int:
    """Each input and output once, and of a table of words only the rows that are looked up."""
    inputs = case.load("inputs")
    if "words" in inputs:
        inputs["words"] = inputs["words"][: len(np.unique(inputs["word_ids"]))]
    return sum(x.nbytes for x in (*inputs.values(), *case.load("expected").values()))


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy aligns to 16 bytes only, which would split a vector load in every cache line."""
    room = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def tensor_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The least tolerance at which the accuracy rule passes. A NaN gives NaN."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        wanted = f"{expected.dtype}{list(expected.shape)}"
        raise ValueError(f"an output is {actual.dtype}{list(actual.shape)}, not {wanted}")
    if expected.dtype == np.int8:
        steps = np.abs(actual.astype(np.int16) - expected)
        ties_only = steps.max() <= 1 and np.count_nonzero(steps) <= TIES * steps.size
        return 0.0 if ties_only else float(steps.max())
    # In pieces that stay in the cache, which is several times as fast.
    count = 1 + expected.size // (1 << 15)
    got, want = (np.array_split(np.ravel(x), count) for x in (actual, expected))
    rms = (sum(float(np.square(w).sum()) for w in want) / expected.size) ** 0.5
    errors = [np.max(np.abs(g - w) / (np.abs(w) + rms)) for g, w in zip(got, want, strict=True)]
    return float(np.max(errors))


def check(case: Case, outputs: Sequence[Any]) -> float:
    """Compares every element with eager PyTorch's. Returns the error, or raises ValueError."""
    pairs = zip(outputs, case.load("expected").values(), strict=True)
    error = float(np.max([tensor_error(np.asarray(got), want) for got, want in pairs]))
    if not error <= TOLERANCE:
        raise ValueError(f"its results differ from eager PyTorch's by {error:.2g}")
    return error
