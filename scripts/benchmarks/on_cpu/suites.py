"""What cpu_peers.py times, the files that a case keeps, and the rule for a right result."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
import numpy as np
from catalog import Arrays, Dims
from harness import accuracy, cases
from harness.cases import Suite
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

# Of the accuracy rule. It leaves the peers room for their sums in float32.
TOLERANCE = 1e-4
CACHE_LINE = 64

# One run, which returns its outputs once they are complete.
Run = Callable[[], Sequence[Any]]
# A contender, the name of one of its spellings, and what compiles that.
Variant = tuple[str, str, Callable[[], Run]]


@dataclass(frozen=True)
class Case(cases.Case):
    # Holds what lasts from one run of the benchmark to the next.
    root: Path = Path()

    @property
    def is_model(self) -> bool:
        return self.workload in MODELS

    @property
    def folder(self) -> Path:
        """A change to the graph or the sizes gives another."""
        text = "" if self.is_model else catalog.model_path(self.workload).read_text()
        checksum = zlib.crc32(f"{self.dims}{text}".encode())
        return self.root / f"cases/{self.workload}-{checksum:08x}"

    @property
    def model(self) -> Path:
        if self.is_model:
            return self.root / f"models/{self.workload}.onnx"
        return self.folder / f"{self.workload}.pbtxt"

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


def workloads(size: int) -> list[Case]:
    return [Case(name, name, sizes[size], goal=0.95) for name, sizes in WORKLOADS.items()]


def models() -> list[Case]:
    listed = ((name, dims) for name in MODELS for dims in MODELS[name])
    return [Case(f"{name}, batch {dims['batch']}", name, dims, goal=1) for name, dims in listed]


SUITES = (
    Suite("memory", "Beyond the cache", workloads(0), goal=1.25, unit="ms"),
    Suite("cache", "Inside the cache", workloads(1), goal=1.25),
    Suite("models", "Pretrained models", models(), unit="ms"),
)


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
        case.save("inputs", model_inputs(case.workload, case.dims))
        return
    case.folder.mkdir(parents=True, exist_ok=True)
    case.model.write_text(
        catalog.model_path(case.workload).read_text().replace("float16", "float32")
    )
    inputs = catalog.make_inputs(case.workload, case.dims)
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


def check(case: Case, outputs: Sequence[Any]) -> float:
    """Compares every element with eager PyTorch's. Returns the error, or raises ValueError."""
    actual, expected = (
        [(accuracy.type_of(x), x) for x in map(np.asarray, arrays)]
        for arrays in (outputs, case.load("expected").values())
    )
    return accuracy.check(accuracy.by_rule, TOLERANCE, actual, expected)
