"""Rewrites as real ops the complex products that end in `view_as_real`, as a rotary embedding's."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor, fx

from ._splice import splice

aten = torch.ops.aten

Parts = tuple[Tensor, Tensor]

# What these do to a complex tensor, they do to each of its parts.
_MOVES = {
    op: op
    for op in (
        *(aten.alias.default, aten.clone.default, aten.detach.default, aten.expand.default),
        *(aten.index.Tensor, aten.index_select.default, aten.permute.default, aten.select.int),
        *(aten.slice.Tensor, aten.squeeze.dim, aten.transpose.int, aten.unsqueeze.default),
    )
} | dict.fromkeys((aten.view.default, aten._unsafe_view.default), aten.reshape.default)
_OTHERS = (aten.view_as_complex.default, aten.polar.default, aten._conj.default, aten.mul.Tensor)


def split_complex_numbers(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.view_as_real.default):
        steps: dict[fx.Node, None] = {}
        leaves: dict[fx.Node, None] = {}
        _collect(node.all_input_nodes[0], steps, leaves)
        # Without a product it may be a view, and what it aliases is then the user's to see.
        if any(step.target is aten.mul.Tensor for step in steps):
            splice(
                node,
                lambda *values, s=steps, names=leaves: _evaluate(
                    s, dict(zip(names, values, strict=True))
                ),
                list(leaves),
            )
            for step in reversed(steps):
                with contextlib.suppress(RuntimeError):  # It has other readers.
                    graph.erase_node(step)


def _is_complex(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_complex()


def _collect(node: fx.Node, steps: dict[fx.Node, None], leaves: dict[fx.Node, None]) -> None:
    """Each step comes after those that it reads."""
    is_known = node.target in _MOVES or node.target in _OTHERS
    has_number = (
        node.target is aten.mul.Tensor and len([x for x in node.args if isinstance(x, fx.Node)]) < 2
    )
    if not (_is_complex(node.meta.get("val")) and is_known) or has_number:
        leaves[node] = None
    elif node not in steps:
        for source in node.all_input_nodes:
            _collect(source, steps, leaves)
        steps[node] = None


def _parts_of(x: Tensor) -> Parts:
    if not x.is_conj():
        real, imaginary = torch.view_as_real(x).unbind(-1)
        return real, imaginary
    real, imaginary = _parts_of(x.conj())
    return real, -imaginary


def _product(a: Any, b: Any) -> Parts:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
    (real, imaginary), factor = (a, b) if isinstance(a, tuple) else (b, a)
    return real * factor, imaginary * factor


def _evaluate(steps: dict[fx.Node, None], given: dict[fx.Node, Any]) -> Tensor:
    values = {node: _parts_of(x) if _is_complex(x) else x for node, x in given.items()}
    for step in steps:
        first, *rest = fx.node.map_arg(step.args, values.__getitem__)
        x: Any = first
        if step.target in _MOVES:
            values[step] = tuple(_MOVES[step.target](part, *rest) for part in x)
        elif step.target is aten.view_as_complex.default:
            values[step] = tuple(x.unbind(-1))
        elif step.target is aten.polar.default:
            angle: Any = rest[0]
            values[step] = x * angle.cos(), x * angle.sin()
        elif step.target is aten._conj.default:
            values[step] = x[0], -x[1]
        else:
            values[step] = _product(x, rest[0])
    return torch.stack(values[next(reversed(steps))], -1)
