"""The sets of cases that peers.py times, each with what it is to reach."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, field

import catalog

# Where the best peer's plan moves more bytes than ours.
FEWER_BYTES = (
    "long_softmax",
    "layer_norm_backward",
    "gelu_backward_bias",
    "batch_norm_relu",
    "batch_norm_relu_nhwc",
    "group_norm_silu",
)
SWEPT = ("long_softmax", "add_rms_norm")
SWEPT_LENGTHS = [2**power for power in range(6, 19)]
SWEPT_ELEMENTS = 1 << 26
# From this side on, a generated matmul is to come close to cuBLAS.
LARGE_SIDE = 4096
MODEL_BATCHES = {"llama": 4, "bert": 8, "gpt2": 8, "vit": 64, "resnet18": 64}


@dataclass(frozen=True)
class Case:
    label: str
    workload: str
    dims: catalog.Dims
    # For a run in the simulator.
    small_dims: catalog.Dims
    # The least speed-up over the best peer, if it has to reach one.
    goal: float | None = None
    flags: list[str] = field(default_factory=list)


def memory() -> list[Case]:
    return [Case(name, name, {}, small, 0.97) for name, small in catalog.MEMORY_BOUND.items()]


def rows() -> list[Case]:
    def case(name: str, length: int) -> Case:
        dims = {"rows": SWEPT_ELEMENTS // length, "columns": length}
        return Case(f"{name} {length}", name, dims, dims | {"rows": 2}, 0.97)

    return [case(name, length) for name in SWEPT for length in SWEPT_LENGTHS]


def fused() -> list[Case]:
    return [
        Case(name, name, {}, small, 0.9 if name == "attention" else 1)
        for name, small in catalog.MATMUL.items()
    ]


def matmul() -> list[Case]:
    def case(m: int, n: int, k: int) -> Case:
        dims = {"m": m, "n": n, "k": k}
        small = {name: 1 + size // 64 for name, size in dims.items()}
        goal = 0.9 if min(m, n, k) >= LARGE_SIDE else None
        return Case(f"{m}x{n}x{k}", "matmul", dims, small, goal, ["--libraries=false"])

    return [case(*size) for size in catalog.MATMUL_SIZES]


def convolution() -> list[Case]:
    def case(name: str, side: int, channels: int, outputs: int) -> Case:
        dims = {"side": side, "channels": channels, "outputs": outputs}
        small = {"batch": 1, "side": 7, "channels": min(channels, 16), "outputs": outputs // 8}
        return Case(f"{name} {side}x{side}x{channels}", name, dims, small, 0.8)

    return [case(*layer) for layer in catalog.RESNET18_CONVOLUTIONS]


def models() -> list[Case]:
    return [
        Case(f"{name}, batch {batch}", name, {"batch": batch}, {"batch": 1, "sequence": 8})
        for name, large in MODEL_BATCHES.items()
        for batch in (1, large)
    ]


SUITES = {suite.__name__: suite() for suite in (models, fused, memory, rows, matmul, convolution)}


def parse_arguments(parser: argparse.ArgumentParser, default: Iterable[str]) -> argparse.Namespace:
    """For a script that has `--suite`. Sets `cases` to those that the arguments choose."""
    parser.add_argument("--sample", type=int, default=0, help="only so many cases of each suite")
    chosen = [SUITES[name] for name in dict.fromkeys(parser.parse_known_args()[0].suite or default)]
    known = dict.fromkeys(case.workload for suite in chosen for case in suite)
    args = catalog.parse_arguments(parser, known)
    if not args.output.parent.is_dir():
        parser.error(f"{args.output.parent} is not a folder")
    named = ([case for case in suite if case.workload in (args.names or known)] for suite in chosen)
    args.cases = [case for suite in named for case in catalog.sample(suite, args.sample)]
    return args
