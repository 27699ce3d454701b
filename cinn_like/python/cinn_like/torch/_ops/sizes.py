"""Questions about sizes that may be symbolic. None of them adds a guard."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .interface import Unsupported

# An int or a torch.SymInt, whose arithmetic PyTorch leaves untyped.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]

known = statically_known_true
_min: Any = torch.sym_min
_max: Any = torch.sym_max


def plain(size: Size) -> Size:
    """An int wherever the size is fixed."""
    if isinstance(size, torch.SymInt) and size.node.expr.is_number:
        return int(size.node.expr)
    return size


def shape_of(sizes: Iterable[Size]) -> Shape:
    return tuple(map(plain, sizes))


def formula(size: Size) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def same(a: Size, b: Size) -> bool:
    """Whether the two are written alike, so that the compiler too sees them as equal."""
    return bool(formula(a) == formula(b))


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def fixed(size: Size, what: str) -> int:
    size = plain(size)
    if not isinstance(size, int):
        raise Unsupported(f"{what} is symbolic")
    return size


def typical(size: Size) -> int:
    """The size in the traced call."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    if hint is None:
        raise Unsupported("a size depends on the data")
    return int(hint)


def elements(shape: Iterable[Size]) -> Size:
    return math.prod(shape)


def is_empty(shape: Iterable[Size]) -> bool:
    return any(same(size, 0) for size in shape)


def smaller(a: Size, b: Size) -> Size:
    return a if known(a <= b) else b if known(b <= a) else _min(a, b)


def larger(a: Size, b: Size) -> Size:
    return a if known(a >= b) else b if known(b >= a) else _max(a, b)


def from_start(position: Size, extent: Size) -> Size:
    """A position that may count from the end. Tracing has guarded on its sign already."""
    return position if known(position >= 0) or typical(position) >= 0 else position + extent


def joint_shape(*shapes: Shape) -> Shape:
    """What the shapes broadcast to."""
    joint = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(joint) - len(shape)):
            if same(joint[axis], 1):
                joint[axis] = size
    return tuple(joint)


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
