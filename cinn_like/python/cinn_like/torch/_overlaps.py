"""Notices a call in which an input that the graph changes shares memory with another.

A graph is traced for the way in which the first call's inputs overlap, and Dynamo has no guard on
that. Its ops read the inputs as they were before the call, which is wrong for any other overlap.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch._functorch._aot_autograd.descriptors import (
    PlainAOTInput,
    SyntheticBaseAOTInput,
    ViewBaseAOTInput,
)

from ._changes import changed_inputs
from ._sizes import shape_of, symbols_in

# The steps that NumPy may spend on one pair of tensors. Slices of one tensor need a few.
_MOST_WORK = 10_000

_address = Tensor.data_ptr


class Overlap(Exception):
    """The graph does not hold for these inputs. None of it has run."""


def guarded(function: Callable[[list[Any]], Any], graph: fx.Graph) -> Callable[[list[Any]], Any]:
    """The graph's function, which raises Overlap if a changed input is not apart from the rest."""
    inputs = graph.find_nodes(op="placeholder")
    places = [i for i, node in enumerate(inputs) if _has_memory(node.meta.get("val"))]
    changed = set(changed_inputs(graph))
    if not changed or len(places) < 2:
        return function
    is_changed = [inputs[i] in changed for i in places]
    traced = [inputs[i].meta["val"] for i in places]
    symbolic = [i for i, x in enumerate(traced) if symbols_in(shape_of((*x.shape, *x.stride())))]
    tensors_of = operator.itemgetter(*places)
    fixed_spans: list[int] = []
    # The addresses and layouts of the last call that passed.
    passed: Any = None

    def run(arguments: list[Any]) -> Any:
        nonlocal passed, fixed_spans
        tensors = tensors_of(arguments)
        starts = [*map(_address, tensors)]
        layouts = [(tensors[i].shape, tensors[i].stride()) for i in symbolic] if symbolic else None
        if passed != (starts, layouts):
            spans = fixed_spans = fixed_spans or [*map(_span, tensors)]
            if symbolic:
                spans = spans.copy()
                for i in symbolic:
                    spans[i] = _span(tensors[i])
            ends = [*map(operator.add, starts, spans)]
            are_apart = all(map(operator.le, sorted(ends), sorted(starts)[1:]))
            if not are_apart and _changes_another(tensors, starts, ends, is_changed):
                raise Overlap
            passed = starts, layouts
        # The function frees each input after its last use.
        del tensors
        return function(arguments)

    boxed = functools.partial(run)
    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _has_memory(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta


def _span(tensor: Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * step for size, step in steps)) * tensor.itemsize


def _changes_another(
    tensors: Sequence[Tensor], starts: list[int], ends: list[int], is_changed: list[bool]
) -> bool:
    reaching: list[int] = []
    for i in sorted(range(len(tensors)), key=starts.__getitem__):
        reaching = [j for j in reaching if ends[j] > starts[i]]
        for j in reaching if ends[i] > starts[i] else ():
            if (is_changed[i] or is_changed[j]) and _share_an_element(tensors[i], tensors[j]):
                return True
        reaching.append(i)
    return False


def _share_an_element(one: Tensor, other: Tensor) -> bool:
    """Columns of one matrix, for example, interleave and share none."""
    try:
        arrays = _outline(one), _outline(other)
        return np.shares_memory(*arrays, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _outline(tensor: Tensor) -> Any:
    """An array at the tensor's addresses, which may be a GPU's. Nothing reads its elements."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{tensor.itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(step * tensor.itemsize for step in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def changed_if_merged(graph: fx.Graph, input_count: int) -> set[int]:
    """If inputs overlapped when it was traced, it takes their base instead of them. This then gives
    the caller's indices of the changed inputs, with one input standing for each base."""
    inputs = (node.meta.get("desc") for node in graph.find_nodes(op="placeholder"))
    bases = [d for d in inputs if isinstance(d, SyntheticBaseAOTInput | ViewBaseAOTInput)]
    if not bases:
        return set()
    changed = [*bases, *(node.meta.get("desc") for node in changed_inputs(graph))]
    origins = [getattr(description, "base_of", description) for description in changed]
    indices = [origin.idx for origin in origins if isinstance(origin, PlainAOTInput)]
    return set(indices if len(indices) == len(origins) else range(input_count))


def sharing(inputs: Sequence[Any], changed: set[int]) -> list[list[Any]]:
    """For each storage that a changed input shares, where its inputs and their bases lie in it. A
    graph with merged inputs holds only while this stays the same."""
    groups: dict[int, list[Any]] = {}
    for index, x in enumerate(inputs):
        if _has_memory(x):
            views = (x,) if x._base is None else (x, x._base)
            place = [(view.storage_offset(), view.shape, view.stride()) for view in views]
            groups.setdefault(x.untyped_storage()._cdata, []).append((index, place))
    return [g for g in groups.values() if len(g) > 1 and any(index in changed for index, _ in g)]
