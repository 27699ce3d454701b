"""Products in which each group of rows has a matrix of its own, as in a mixture of experts.

Only the data says how large a group is. So each group is cut into tiles of one height, whose number
has a bound that the sizes give, and one batched matmul takes all the tiles.
"""

from __future__ import annotations

import torch

from .indexing import required
from .interface import Unsupported
from .sizes import Size, is_empty, known, smaller, typical
from .table import Call, lowers
from .term import Term, iota

# Each group wastes up to a tile, so large groups are cut into tiles of this height.
_TILE_HEIGHT = 128
# With so few rows in a mean group, it costs less to read a matrix for each row.
_MOST_ROWS_UNTILED = 4


class _Tiles:
    def __init__(self, call: Call, offsets: Term, rows: Size, height: int | None) -> None:
        """`offsets` has the end of each group. The default height is that of a mean group."""
        (groups,) = offsets.shape
        self.height = height or (rows + groups - 1) // groups
        most = (rows + groups * (height - 1)) // height if height else 2 * groups - 1
        self.count = smaller(rows, most)
        self._rows, ends = rows, offsets.to(torch.int64)
        self._starts = ends.pad(0, 1, -1)
        is_sound = (self._starts <= ends) & (ends <= ends.size(rows))
        fault = "the offsets must rise from 0 to at most the number of rows"
        self._ends = required(call, is_sound, fault, ends)
        step = ends.size(self.height).map("max", 1)
        # Of each group, how many tiles it has and which is its first.
        self.lengths = (self._ends - self._starts + step - 1) / step
        limits = self.lengths.emit("scan", axis=0, combiner="sum")
        self.firsts = limits - self.lengths
        # Of each tile. Those that are left over go to the last group, and lie past its end.
        self.owners = _owners(limits, self.count)

    def cut(self, x: Term) -> Term:
        """The rows of a matrix as [tiles, height, columns], with zeros past each group's end."""
        tiles = iota(x.context, self.count) - self.firsts.take_clamped(0, self.owners)
        tops = self._starts.take_clamped(0, self.owners) + tiles * x.size(self.height)
        rows = tops.unsqueeze(1) + iota(x.context, self.height)
        is_inside = rows < self._ends.take_clamped(0, self.owners).unsqueeze(1)
        return is_inside.unsqueeze(2).where(x.take_clamped(0, rows), 0)

    def joined(self, tiled: Term) -> Term:
        """The inverse of `cut`. Rows after the last group are zeros."""
        rows = iota(tiled.context, self._rows)
        shifts = self.firsts * rows.size(self.height) - self._starts
        places = rows + shifts.take_clamped(0, _owners(self._ends, self._rows))
        flat = tiled.reshape([self.count * self.height, tiled.shape[2]])
        return self.or_zeros(flat.take_clamped(0, places))

    def of_rows(self) -> Term:
        return _owners(self._ends, self._rows)

    def or_zeros(self, y: Term) -> Term:
        end = self._ends.slice(0, self._ends.shape[0] - 1, 1)
        return (y.positions(0) < end).where(y, 0)


def _owners(ends: Term, count: Size) -> Term:
    """For each of `count` positions, how many of the groups have ended before it."""
    return (ends <= iota(ends.context, count).unsqueeze(1)).to(torch.int64).sum([1])


def _by_rows(call: Call, a: Term, b: Term, offsets: Term) -> Term:
    rows, groups = a.shape[0], b.shape[0]
    are_large = typical(rows) > typical(groups) * _TILE_HEIGHT
    tiles = _Tiles(call, offsets, rows, _TILE_HEIGHT if are_large else None)
    if known(rows <= groups * _MOST_ROWS_UNTILED):
        products = a.wide().unsqueeze(2) * b.take_clamped(0, tiles.of_rows()).wide()
        return tiles.or_zeros(products.sum([1]))
    return tiles.joined(tiles.cut(a) @ b.take_clamped(0, tiles.owners))


def _by_depth(call: Call, a: Term, b: Term, offsets: Term) -> Term:
    """The groups divide the axis that is summed, as in the gradient of the matrices."""
    tiles = _Tiles(call, offsets, b.shape[0], None)
    parts = tiles.cut(a.swap(0, 1)).swap(1, 2).unrounded_product(tiles.cut(b)).wide()
    shape = (*offsets.shape, a.shape[0], b.shape[1])
    parts = parts.reshape([tiles.count, a.shape[0] * b.shape[1]])
    return parts.reduce_runs("sum", tiles.firsts, tiles.lengths).reshape(shape)


# PyTorch traces its own op only in bfloat16, so transformers has one for the other types.
@lowers("_grouped_mm transformers::grouped_mm_fallback", cheap=False)
def grouped_matmul(
    call: Call, a: Term, b: Term, offsets: Term | None, bias: Term | None = None
) -> Term:
    if bias:
        raise Unsupported("it has a bias")
    if is_empty(a.shape) or is_empty(b.shape):
        return call.term(0)
    if offsets is None:
        return a @ b
    if b.rank == 3:
        return _by_rows(call, a, b, offsets)
    if a.rank == 3:
        return _by_rows(call, b.swap(0, 1), a.swap(1, 2), offsets).swap(0, 1)
    return _by_depth(call, a, b, offsets)


@lowers("transformers::grouped_mm_fallback_backward", cheap=False)
def gradients(call: Call, a: Term, b: Term, offsets: Term, grad: Term) -> list[Term]:
    return [
        grouped_matmul(call, grad, b.swap(1, 2), offsets),
        grouped_matmul(call, a.swap(0, 1), grad, offsets),
    ]
