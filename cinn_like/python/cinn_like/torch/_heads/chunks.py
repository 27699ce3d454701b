"""Replaces the work on a head's logits by loops over chunks of its classes.

A loop gives the *ends* of the marked values: the nodes that read them, and are themselves small.
An end either keeps the classes, as the weights' gradient does, and each chunk writes its own part;
or it folds them, as a row's maximum or the input's gradient does, and is carried in float32 from
one chunk to the next. So every result is rounded once. With chunks of rows, the weights' gradient
would have to be carried instead, which may be larger than the logits.

An end that needs another one, as an entropy needs the log-sum-exp, gets a later loop.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .._ops import is_cheap
from .._ops.sizes import elements, typical
from .._sizes import Source, Symbol, find_sources
from .axes import CLASS_AXIS, PRODUCTS, Fold, axis_after, fold_of, maximum_in, operand_axes, value
from .body import Body, End
from .loop import Compiler, Loop
from .marks import marked_behind

aten = torch.ops.aten

# By the type of device: the bytes of logits in a chunk, and its fewest classes. A narrower chunk
# would spend more time on the sums that it carries than on its matmuls.
_CHUNKS = {"cpu": (8 << 20, 1024), "cuda": (128 << 20, 8192)}
_CLASS_STEP = 256


def loop_over_classes(graph: fx.Graph, compiler: Compiler) -> None:
    marked = [n for n in graph.nodes if CLASS_AXIS in n.meta]
    if not marked or any(map(_changes_memory, graph.nodes)):
        return
    ends: dict[fx.Node, End] = {}
    escaping = [node for node in marked if node.op == "placeholder"]
    for node in marked:
        for user in node.users:
            if end := _end(user, node):
                ends.setdefault(user, end)
            elif not _follows(user, node) and user.target is not aten.sym_size.int:
                escaping.append(node)
    inside = set(marked) - marked_behind(escaping)
    ends = {node: end for node, end in ends.items() if end.source in inside}
    looped: set[fx.Node] = set()
    for group in _groups(graph, ends):
        if (width := _chunk_width(group, inside)) is not None:
            looped |= _replace(graph, group, inside, width, compiler)
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    first_change = min([*copies, graph.output_node()])
    for node in sorted(looped | inside if looped else (), reverse=True):
        # What is still computed outside would be stored if a loop came before its reader.
        if not node.users:
            graph.erase_node(node)
        elif (reader := min(node.users)) < first_change:
            reader.prepend(node)


def _changes_memory(node: fx.Node) -> bool:
    """Before the end of the graph, where inputs get their new values."""
    schema = getattr(node.target, "_schema", None)
    return bool(schema and schema.is_mutable and node.target is not aten.copy_.default)


def _follows(user: fx.Node, source: fx.Node) -> bool:
    axes = operand_axes(user, user.meta[CLASS_AXIS]) if CLASS_AXIS in user.meta else None
    return axes is not None and axes.get(source) == source.meta[CLASS_AXIS]


def _end(user: fx.Node, source: fx.Node) -> End | None:
    if CLASS_AXIS in user.meta:
        return None
    axis = source.meta[CLASS_AXIS]
    how: Fold | int | None = fold_of(user, source, axis)
    if how is None:
        how = axis_after(user, source, axis)
    return None if how is None else End(user, source, how)


def _groups(graph: fx.Graph, ends: dict[fx.Node, End]) -> list[list[End]]:
    """The ends of a group have the same classes, and none of them needs another."""
    # By node: how many loops must run, one after another, before it is known.
    depths: dict[fx.Node, int] = {}
    groups: dict[tuple[Any, ...], list[End]] = {}
    for node in graph.nodes:
        depths[node] = max(map(depths.__getitem__, node.all_input_nodes), default=0)
        if end := ends.get(node):
            most = maximum_in(node) if end.how is Fold.EXP_SUM else None
            depths[node] = depths[most] if most in ends else depths[node] + 1
            key = depths[node], end.classes, value(node).device
            groups.setdefault(key, []).append(end)
    return [groups[key] for key in sorted(groups, key=operator.itemgetter(0))]


def _chunk_width(group: Sequence[End], inside: set[fx.Node]) -> int | None:
    """None if a loop would not pay. Without a matmul, the work fuses and stores nothing."""
    nodes = marked_behind([end.source for end in group]) & inside
    if not any(node.target in PRODUCTS for node in (*nodes, *(end.node for end in group))):
        return None
    logits = [value(node) for node in nodes]
    if logits[0].device.type not in _CHUNKS:
        return None
    chunk_bytes, narrowest = _CHUNKS[logits[0].device.type]
    classes = group[0].classes
    rows = max(typical(elements(x.shape)) for x in logits) // classes
    itemsize = min((x.itemsize for x in logits if x.is_floating_point()), default=1)
    width = chunk_bytes // max(rows * itemsize, 1)
    width = max(width // _CLASS_STEP * _CLASS_STEP, narrowest)
    return width if classes > 2 * width else None


def _replace(
    graph: fx.Graph, group: Sequence[End], inside: set[fx.Node], width: int, compiler: Compiler
) -> set[fx.Node]:
    """Returns the nodes that the loop computes on its way to the ends."""

    def is_inside(node: fx.Node) -> bool:
        """Cheap ops join the loop too, such as a cast of the weights."""
        return node in inside if CLASS_AXIS in node.meta else is_cheap(node.target)

    place = _gather(sorted(end.node for end in group))
    sources = _symbols_of(graph)
    sizes = [source.size for source in sources]
    loop = Loop(group, width, lambda n: Body(group, is_inside, n, sizes), sizes, compiler)

    def over_classes(*arguments: Any) -> list[torch.Tensor]:
        return loop.run(*arguments)

    with graph.inserting_before(place):
        add = _adder(graph, group[0].node)
        symbols = [_size_node(source, add) for source in sources]
        call = add(over_classes, (symbols, loop.operands), loop.results)
        for index, (end, result) in enumerate(zip(group, loop.results, strict=True)):
            found = add(operator.getitem, (call, index), result)
            if result.dtype != value(end.node).dtype:
                found = add(aten._to_copy.default, (found,), value(end.node))
                found.kwargs = {"dtype": value(end.node).dtype}
            end.node.replace_all_uses_with(found)
    for end in group:
        graph.erase_node(end.node)
    return loop.computed


def _adder(graph: fx.Graph, origin: fx.Node) -> Callable[[Any, tuple[Any, ...], Any], fx.Node]:
    def add(target: Any, args: tuple[Any, ...], result: Any) -> fx.Node:
        node = graph.call_function(target, args)
        node.meta = {key: x for key, x in origin.meta.items() if "stack" in key} | {"val": result}
        return node

    return add


def _gather(ends: Sequence[fx.Node]) -> fx.Node:
    """Moves what needs an end behind the last one, and returns the first node that is there."""
    place, late, node = ends[-1].next, set(ends), ends[0]
    moved = []
    while node is not place:
        if node not in late and not late.isdisjoint(node.all_input_nodes):
            late.add(node)
            moved.append(node)
        node = node.next
    for node in moved:
        place.prepend(node)
    return moved[0] if moved else place


def _symbols_of(graph: fx.Graph) -> list[Source]:
    """A size such as `batch * length` has no meaning in a loop's body without its symbols."""
    sources: dict[Symbol, Source] = {}
    for node in graph.find_nodes(op="placeholder"):
        find_sources(node, sources)
    return list(sources.values())


def _size_node(source: Source, add: Callable[[Any, tuple[Any, ...], Any], fx.Node]) -> fx.Node:
    if source.method is None:
        return source.node
    query = aten.sym_size.int if source.method == "size" else aten.sym_stride.int
    return add(query, (source.node, source.axis), source.size)
