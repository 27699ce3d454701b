#!/usr/bin/env python3
"""Rewrites the last section of docs/torch_ops.md from the tables of ops."""

from __future__ import annotations

from pathlib import Path

from cinn_like.torch._decompositions import DECOMPOSITIONS
from cinn_like.torch._ops.table import LOWERINGS

PAGE = Path(__file__).parents[1] / "docs/torch_ops.md"
HEADING = "## The ops\n"


def section() -> str:
    families: dict[str, set[str]] = {}
    for overload, lowering in LOWERINGS.items():
        family = f"`{lowering.__module__.rpartition('.')[2]}.py`"
        families.setdefault(family, set()).add(overload.split(".")[1])
    families = dict(sorted(families.items()))
    families["Decomposed"] = {str(overload).split(".")[1] for overload in DECOMPOSITIONS}
    rows = "".join(
        f"| {family} | {' '.join(f'`{op}`' for op in sorted(ops))} |\n"
        for family, ops in families.items()
    )
    return (
        f"{HEADING}\n`scripts/list_torch_ops.py` writes this list, of {len(LOWERINGS)} lowered "
        f"overloads and the decompositions.\n\n| file | ops |\n|---|---|\n{rows}"
    )


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + section())
