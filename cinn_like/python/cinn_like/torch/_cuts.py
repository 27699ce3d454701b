"""Chooses where to cut a backward graph into regions, so that it frees saved tensors as it goes.

A region holds its inputs, and has allocated its outputs, for as long as it runs. Between regions
each tensor is dropped after its last reader, and PyTorch frees it unless someone else holds it, as
`retain_graph` does. A cut may come before any matmul, whose operands are in memory anyway. Those
places divide the graph into stretches. Of the sets of cuts with the lowest peak, the cheapest wins.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import fx

from ._ops import Unsupported, is_cheap
from ._ops.sizes import elements, typical
from ._survey import Role, Survey
from ._tied_embeddings import ADD_EMBEDDING_BACKWARD

aten = torch.ops.aten

_CUT_BEFORE = (
    *(aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution_backward.default),
    # Their results are large, and come when all other gradients exist.
    *(aten.embedding_dense_backward.default, ADD_EMBEDDING_BACKWARD),
)
# A lower peak is not worth more calls unless it saves this much.
_FEWEST_BYTES_SAVED = 1 << 20
# What a call costs, as bytes that are stored and read again.
_CALL_BYTES = 1 << 20
# The compiler orders the work of several stretches in its own way, which may take more memory.
_WORKSPACE_MARGIN = 3
_BEFORE_ALL = -1


@dataclass(frozen=True)
class _Lifetime:
    """Of a tensor, from the stretch that computes it to the last that reads it."""

    first: int
    last: int
    size: int
    # Only elementwise ops read it, so it is in memory only if it crosses a cut.
    fuses: bool


def cuts_to_free_saved_tensors(found: Survey) -> set[fx.Node]:
    """The nodes that begin a region. The sizes are those of the traced call."""
    starts, forced = _stretches(found)
    model = _Model(list(_lifetimes(found, starts)), len(starts), forced)
    peak = model.lowest_peak()
    ends = [*sorted(forced), len(starts)]
    uncut = max(dict(model.regions_from(a))[b] for a, b in itertools.pairwise(ends))
    if uncut - peak < _FEWEST_BYTES_SAVED:
        return set()
    return {starts[stretch] for stretch in model.cheapest_cuts(peak) - forced}


def _stretches(found: Survey) -> tuple[list[fx.Node], set[int]]:
    """The first node of each, and those that begin a step whatever we choose."""
    starts: list[fx.Node] = []
    forced: set[int] = set()
    follows_barrier = True
    for node, finding in found.findings.items():
        is_barrier = finding.role is Role.BARRIER
        if is_barrier or finding.role is Role.COMPUTED:
            if is_barrier or follows_barrier:
                forced.add(len(starts))
            if is_barrier or follows_barrier or node.target in _CUT_BEFORE:
                starts.append(node)
            follows_barrier = is_barrier
    return starts, forced


def _lifetimes(found: Survey, starts: list[fx.Node]) -> Iterator[_Lifetime]:
    numbers = {node: number for number, node in enumerate(starts)}
    stretch = _BEFORE_ALL
    first: dict[fx.Node, int] = {}
    last: dict[fx.Node, int] = {}
    stored: set[fx.Node] = set()
    for node, finding in found.findings.items():
        first[node] = stretch = numbers.get(node, stretch)
        for source in node.all_input_nodes if finding.role not in (Role.VIEW, Role.SIZE) else ():
            while found.findings[source].role is Role.VIEW:
                source = source.all_input_nodes[0]
            last[source] = stretch
            if not is_cheap(node.target):
                stored.add(source)
    for node, end in last.items():
        # AOTAutograd names these after the model's inputs and the gradients that it is given.
        is_held = node.op == "placeholder" and node.name.startswith(("primals_", "tangents_"))
        if not is_held and found.findings[node].role is not Role.SOURCELESS:
            yield _Lifetime(first[node], end, _bytes(node), node not in stored)


def _bytes(node: fx.Node) -> int:
    if isinstance(value := node.meta.get("val"), torch.Tensor):
        with contextlib.suppress(Unsupported):
            steps = zip(value.shape, value.stride(), strict=True)
            return typical(elements(n for n, step in steps if typical(step))) * value.itemsize
    return 0


class _Model:
    """The memory of each possible region, which is a range of stretches."""

    def __init__(self, lifetimes: list[_Lifetime], count: int, forced: set[int]) -> None:
        self._count, self._forced = count, forced
        self._born = [0] * count
        self._ending: list[list[_Lifetime]] = [[] for _ in range(count)]
        alive, unfused = [0] * (count + 1), [0] * (count + 1)
        for each in lifetimes:
            if each.first != _BEFORE_ALL:
                self._born[each.first] += each.size
                self._ending[each.last].append(each)
            for changes in (alive, unfused) if each.fuses and each.first >= 0 else (alive,):
                changes[each.first + 1] += each.size
                changes[each.last + 1] -= each.size
        # Before each stretch: the bytes that exist if there is a cut, and those only because of it.
        self._alive = [*itertools.accumulate(alive)]
        self._unfused = [*itertools.accumulate(unfused)]

    def regions_from(self, start: int) -> Iterator[tuple[int, int]]:
        """The end of each, and the most bytes that exist while it runs."""
        outputs = workspace = 0
        temporaries = [0] * self._count
        for stretch in range(start, self._count):
            if stretch > start and stretch in self._forced:
                return
            outputs += self._born[stretch]
            for each in (each for each in self._ending[stretch] if each.first >= start):
                outputs -= each.size
                for during in () if each.fuses else range(each.first, stretch + 1):
                    temporaries[during] += each.size
                    workspace = max(workspace, temporaries[during])
            margin = _WORKSPACE_MARGIN if stretch > start else 1
            yield stretch + 1, self._alive[start] + outputs + margin * workspace

    def lowest_peak(self) -> int:
        peaks = {0: 0}
        for start in range(self._count):
            for end, peak in self.regions_from(start):
                so_far = max(peaks[start], peak)
                peaks[end] = min(peaks.get(end, so_far), so_far)
        return peaks[self._count]

    def cheapest_cuts(self, most_bytes: int) -> set[int]:
        # By the end of a region: the least cost up to there, and that region's start.
        best = {0: (0, 0)}
        for start in filter(best.__contains__, range(self._count)):
            cost = best[start][0] + self._unfused[start] + _CALL_BYTES
            for end, peak in self.regions_from(start):
                if peak <= most_bytes:
                    best[end] = min(best.get(end, (cost, start)), (cost, start))
        cuts, end = set(), self._count
        while end:
            cuts.add(end := best[end][1])
        return cuts
