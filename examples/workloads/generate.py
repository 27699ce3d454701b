"""Writes adamw.pbtxt and clip_grad_norm.pbtxt, which repeat a few nodes for each of 32 tensors.

Run it without arguments after changing it. The other workloads are edited directly.
"""

import json
from collections.abc import Iterator
from pathlib import Path

TENSORS = range(32)

DIMS = """
# Sixteen matrices and sixteen vectors, of 1 to 16 times `rows` rows.
dim { name: "rows" size: 256 }
dim { name: "columns" size: 1024 }
"""


def tensor_inputs(prefix: str) -> Iterator[str]:
    for i in TENSORS:
        shape = f"{i // 2 + 1}*rows" + (", columns" if i % 2 == 0 else "")
        yield f'input {{ name: "{prefix}{i}" type: "float32[{shape}]" }}'
    yield ""


def tensor_outputs(prefix: str) -> Iterator[str]:
    return (f'output {{ name: "{prefix}{i}" }}' for i in TENSORS)


def node(name: str, op: str, *args: object, fields: str = "") -> str:
    listed = json.dumps([str(arg) for arg in args])
    return f'node {{ name: "{name}" op: "{op}" args: {listed}{fields} }}'


def adamw() -> Iterator[str]:
    """One step of AdamW on 32 tensors: betas 0.9 and 0.95, weight decay 0.1, epsilon 1e-8."""
    yield 'input { name: "lr" type: "float32" }'
    yield 'input { name: "step" type: "float32" }'
    yield ""
    for prefix in "pgmv":
        yield from tensor_inputs(prefix)
    yield node("beta1_power", "pow", 0.9, "step")
    yield node("m_correction", "sub", 1, "beta1_power")
    yield node("step_size", "div", "lr", "m_correction")
    yield node("beta2_power", "pow", 0.95, "step")
    yield node("v_correction", "sub", 1, "beta2_power")
    yield node("root_correction", "sqrt", "v_correction")
    yield node("decay", "mul", "lr", 0.1)
    yield node("shrink", "sub", 1, "decay")
    yield ""
    for i in TENSORS:
        yield node(f"m_kept{i}", "mul", f"m{i}", 0.9)
        yield node(f"m_added{i}", "mul", f"g{i}", 0.1)
        yield node(f"new_m{i}", "add", f"m_kept{i}", f"m_added{i}")
        yield node(f"v_kept{i}", "mul", f"v{i}", 0.95)
        yield node(f"g_scaled{i}", "mul", f"g{i}", 0.05)
        yield node(f"v_added{i}", "mul", f"g_scaled{i}", f"g{i}")
        yield node(f"new_v{i}", "add", f"v_kept{i}", f"v_added{i}")
        yield node(f"root{i}", "sqrt", f"new_v{i}")
        yield node(f"corrected{i}", "div", f"root{i}", "root_correction")
        yield node(f"divisor{i}", "add", f"corrected{i}", "1e-8")
        yield node(f"push{i}", "mul", "step_size", f"new_m{i}")
        yield node(f"update{i}", "div", f"push{i}", f"divisor{i}")
        yield node(f"shrunk{i}", "mul", f"p{i}", "shrink")
        yield node(f"new_p{i}", "sub", f"shrunk{i}", f"update{i}")
        yield ""
    for prefix in ("new_p", "new_m", "new_v"):
        yield from tensor_outputs(prefix)


def clip_grad_norm() -> Iterator[str]:
    """Scales 32 gradients so that their joint norm is at most 1."""
    yield from tensor_inputs("g")
    for i in TENSORS:
        yield node(f"squares{i}", "mul", f"g{i}", f"g{i}")
        yield node(f"sum{i}", "sum", f"squares{i}")
        yield node(f"part{i}", "reshape", f"sum{i}", fields=' shape: "[1]"')
    yield ""
    yield node("parts", "concat", *(f"part{i}" for i in TENSORS), fields=" axis: 0")
    yield node("total", "sum", "parts")
    yield node("norm", "sqrt", "total")
    yield node("nonzero", "add", "norm", "1e-6")
    yield node("inverse", "reciprocal", "nonzero")
    yield node("scale", "min", "inverse", 1)
    yield ""
    yield from (node(f"clipped{i}", "mul", f"g{i}", "scale") for i in TENSORS)
    yield ""
    yield from tensor_outputs("clipped")
    yield 'output { name: "norm" }'


def main() -> None:
    for workload in (adamw, clip_grad_norm):
        header = [f"# {workload.__doc__}", "# Written by generate.py.", "version: 1", DIMS]
        path = Path(__file__).with_name(f"{workload.__name__}.pbtxt")
        path.write_text("\n".join([*header, *workload(), ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
