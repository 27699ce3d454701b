"""The sets of cases that are timed on a GPU, each with what it is to reach."""

import catalog
from harness.cases import Case, Suite

# Where the best peer's plan moves more bytes than ours.
FEWER_BYTES = (
    "long_softmax",
    "layer_norm_backward",
    "gelu_backward_bias",
    "batch_norm_relu",
    "batch_norm_relu_nhwc",
    "group_norm_silu",
)
FEWER_BYTES_GOAL = 1.3
SWEPT = ("long_softmax", "add_rms_norm")
SWEPT_LENGTHS = [2**power for power in range(6, 19)]
SWEPT_ELEMENTS = 1 << 26
# From this side on, a generated matmul is to come close to cuBLAS.
LARGE_SIDE = 4096
MODEL_BATCHES = {"llama": 4, "bert": 8, "gpt2": 8, "vit": 64, "resnet18": 64}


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
        return Case(f"{m}x{n}x{k}", "matmul", dims, small, goal, ("--libraries=false",))

    return [case(*size) for size in catalog.MATMUL_SIZES]


def convolution() -> list[Case]:
    def case(name: str, side: int, channels: int, outputs: int) -> Case:
        dims = {"side": side, "channels": channels, "outputs": outputs}
        small = {"batch": 1, "side": 7, "channels": min(channels, 16), "outputs": outputs // 8}
        return Case(f"{name} {side}x{side}x{channels}", name, dims, small, 0.8)

    others = [
        Case(name, name, {}, small, 0.8) for name, small in catalog.OTHER_CONVOLUTIONS.items()
    ]
    return [case(*layer) for layer in catalog.RESNET18_CONVOLUTIONS] + others


def decode() -> list[Case]:
    small = {"kv_heads": 2, "depth": 16, "hidden": 152, "length": 37}
    in_place = ("--in_place=new_keys=keys,new_values=values",)
    return [
        Case(
            f"Llama-8B layer, batch {batch}",
            "decode_layer",
            {"batch": batch},
            small | {"batch": min(batch, 3)},
            1,
            in_place,
        )
        for batch in (1, 16)
    ]


def quantised() -> list[Case]:
    def case(name: str, m: int) -> Case:
        depth = {"blocks": 2} if name == "int4_linear" else {"k": 208}
        return Case(f"{name}, {m} rows", name, {"m": m}, {"m": min(m, 48), "n": 80} | depth, 1)

    rows = {"int8_linear": (32, 4096), "float8_linear": (16, 4096), "int4_linear": (1, 16, 1024)}
    return [case(name, m) for name, counts in rows.items() for m in counts]


def models() -> list[Case]:
    return [
        Case(f"{name}, batch {batch}", name, {"batch": batch}, {"batch": 1, "sequence": 8})
        for name, large in MODEL_BATCHES.items()
        for batch in (1, large)
    ]


SUITES = {
    suite.name: suite
    for suite in (
        Suite("models", "Whole models", models()),
        Suite("decode", "Decoding", decode()),
        Suite("quantised", "Quantised matmuls", quantised()),
        Suite("fused", "Fused matmuls and attention", fused()),
        Suite("memory", "Memory-bound workloads", memory(), goal=1.15),
        Suite("rows", "Rows of each length", rows()),
        Suite("matmul", "Generated matmuls", matmul()),
        Suite("convolution", "Convolutions", convolution()),
    )
}
