"""Writes the text of docs/graph_format.md. Types are left for the compiler to check."""

from __future__ import annotations

import contextlib
import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import InvalidArgumentError

Extent = int | str

# The fields that the format stores as the text of one extent, and of a list of them.
_EXTENT_FIELDS = frozenset({"start", "end", "before", "after", "count"})
_SHAPE_FIELDS = frozenset({"shape", "starts"})
# A name spelled like a number would be taken for it.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf|nan)")
_ESCAPES = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in range(256)]


@dataclass(frozen=True, eq=False)
class Value:
    """An input of a graph, or the result of one of its ops."""

    _graph: Graph
    _index: int

    def __repr__(self) -> str:
        return f"<cinn_like.Value {self._graph._entries[self._index].name!r}>"


@dataclass(frozen=True)
class _Body:
    inputs: Sequence[Value]
    nodes: Sequence[Value]
    outputs: Sequence[Value]


@dataclass(frozen=True)
class _Entry:
    # "input", "node", or "name" for a body's input or one of a node's `results`.
    kind: str
    name: str
    # A number is its text.
    args: Sequence[Value | str] = ()
    fields: str = ""
    bodies: Sequence[_Body] = ()
    results: Sequence[Value] = ()
    # An input or a size, whose name others spell.
    keeps_name: bool = False


class Graph:
    """A model under construction, for `cinn_like.compile`."""

    def __init__(self) -> None:
        self._dims: list[str] = []
        self._entries: list[_Entry] = []
        # The lines of the graph, and then those of each body under construction.
        self._blocks: list[list[Value]] = [[]]
        self._outputs: list[tuple[str, Value]] = []
        self._name: str | None = None

    def dim(
        self,
        name: str,
        *,
        size: int | None = None,
        min: int | None = None,
        max: int | None = None,
        divisor: int | None = None,
        hint: int | None = None,
    ) -> str:
        """Declares an open dimension, and returns it as an extent."""
        fields = _fields({"size": size, "min": min, "max": max, "divisor": divisor, "hint": hint})
        self._dims.append(f"dim {{ name: {_quoted(name)}{fields} }}")
        return name if name.isidentifier() else "`" + name.replace("`", "``") + "`"

    def require(self, name: str, extent: Extent) -> None:
        """Has a run refused at the sizes where the extent is negative."""
        self._dims.append(f"require {{{_fields({'name': name, 'value': str(extent)})} }}")

    def input(self, name: str, dtype: str, shape: Sequence[Extent] = ()) -> Value:
        """Declares the next input. An extent is a size, or an expression such as "2*n + 1"."""
        if _NUMBER.fullmatch(name):
            raise InvalidArgumentError(f"an input cannot be named {name!r}, which is a number")
        return self._add(
            _Entry("input", name, (), _fields({"type": _type(dtype, shape)}), keeps_name=True)
        )

    def op(self, op: str, /, *args: Value | float, name: str | None = None, **fields: Any) -> Value:
        """Adds an op of the graph format. A field that is None is left out."""
        operands = [self._own(a) if isinstance(a, Value) else _number(a) for a in args]
        written = _fields({"op": op, **fields})
        return self._add(_Entry("node", name or self._name or op, operands, written))

    def constant(self, array: np.typing.ArrayLike, *, name: str | None = None) -> Value:
        """Adds a copy of the array, with its own type and shape."""
        array = np.asarray(array)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return self.op("constant", name=name, type=_type(array.dtype.name, array.shape), data=data)

    def branch(
        self,
        condition: Value,
        when_true: Callable[[], Sequence[Value]],
        when_false: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """The values that one of the two functions returns. Each adds the ops of its branch."""
        bodies = [self._body(when_true, 0), self._body(when_false, 0)]
        return self._step([condition], {"op": "if"}, len(bodies[0].outputs), bodies)

    def loop(
        self,
        trip: Callable[..., Sequence[Value]],
        *carried: Value,
        count: Extent | None = None,
        has_condition: bool = False,
    ) -> list[Value]:
        """Repeats `trip(number, *carried)`, which returns the next carried values and any to stack.

        It ends after `count` trips, or with `has_condition` once the first carried value is false.
        Returns the last carried values and the stacks.
        """
        body = self._body(trip, 1 + len(carried))
        fields = {"op": "loop", "count": count, "has_condition": has_condition or None}
        return self._step(carried, fields, len(body.outputs), [body])

    def size(self, value: Value, axis: int | None = None) -> str:
        """As an extent: the integer that a run computes for `value`, or the length of its axis."""
        name = f"size#{len(self._entries)}"
        fields = _fields({"op": "size", "axis": axis})
        self._add(_Entry("node", name, [self._own(value)], fields, keeps_name=True))
        return f"`{name}`"

    def call(
        self, function: str, *args: Value, results: Sequence[tuple[str, Sequence[Extent]]]
    ) -> list[Value]:
        """Calls a function that `ops` gives the model. `results` are its types and shapes."""
        types = [_type(dtype, shape) for dtype, shape in results]
        return self._step(args, {"op": "call", "function": function, "types": types}, len(types))

    def output(self, name: str, value: Value) -> None:
        """Declares the next output."""
        self._outputs.append((name, self._own(value)))

    @contextlib.contextmanager
    def named(self, name: str) -> Iterator[None]:
        """Gives this name to the ops added inside, for messages and reports."""
        outer, self._name = self._name, name
        try:
            yield
        finally:
            self._name = outer

    def text(self) -> str:
        """The contents of a .pbtxt file."""
        names = [_quoted(name) for name in self._unique_names()]
        lines = ["version: 1", *self._dims, *self._lines(self._blocks[0], names)]
        for name, value in self._outputs:
            lines.append(f"output {{ name: {_quoted(name)} from: {names[value._index]} }}")
        return "\n".join(lines) + "\n"

    def _lines(self, block: Sequence[Value], names: Sequence[str]) -> Iterator[str]:
        def field(key: str, values: Sequence[Value | str]) -> str:
            listed = ", ".join(f'"{v}"' if isinstance(v, str) else names[v._index] for v in values)
            return f" {key}: [{listed}]" if values else ""

        for value in block:
            entry = self._entries[value._index]
            head = f"{entry.kind} {{ name: {names[value._index]}{entry.fields}"
            head += field("args", entry.args) + field("results", entry.results)
            yield head if entry.bodies else head + " }"
            for body in entry.bodies:
                yield "  body {" + field("inputs", body.inputs) + field("outputs", body.outputs)
                yield from ("    " + line for line in self._lines(body.nodes, names))
                yield "  } }" if body is entry.bodies[-1] else "  }"

    def _add(self, entry: _Entry) -> Value:
        self._entries.append(entry)
        value = Value(self, len(self._entries) - 1)
        if entry.kind != "name":
            self._blocks[0 if entry.kind == "input" else -1].append(value)
        return value

    def _body(self, build: Callable[..., Sequence[Value]], count: int) -> _Body:
        inputs = [self._add(_Entry("name", "carried" if i else "trip")) for i in range(count)]
        self._blocks.append([])
        try:
            outputs = build(*inputs)
        finally:
            nodes = self._blocks.pop()
        if not isinstance(outputs, Sequence):
            raise InvalidArgumentError("a body returns a list of values")
        return _Body(inputs, nodes, [self._own(value) for value in outputs])

    def _step(
        self,
        args: Sequence[Value],
        fields: dict[str, Any],
        count: int,
        bodies: Sequence[_Body] = (),
    ) -> list[Value]:
        results = [self._add(_Entry("name", "result")) for _ in range(count)]
        operands = [self._own(value) for value in args]
        self._add(
            _Entry("node", self._name or fields["op"], operands, _fields(fields), bodies, results)
        )
        return results

    def _own(self, value: Value) -> Value:
        if not isinstance(value, Value) or value._graph is not self:
            raise InvalidArgumentError(f"{value!r} is not a value of this graph")
        return value

    def _op_names(self) -> set[str]:
        """Of the ops that compute anything, as reports give them."""
        return {entry.name for entry in self._entries if entry.args}

    def _unique_names(self) -> Iterator[str]:
        """Inputs keep their names, and ops that share one are numbered."""
        taken = {entry.name for entry in self._entries if entry.keeps_name}
        counts: dict[str, int] = {}
        for entry in self._entries:
            name = entry.name
            while not entry.keeps_name and (name in taken or _NUMBER.fullmatch(name)):
                counts[entry.name] = counts.get(entry.name, 1) + 1
                name = f"{entry.name}#{counts[entry.name]}"
            taken.add(name)
            yield name


def _quoted(text: str | bytes) -> str:
    if isinstance(text, str):
        if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
            return f'"{text}"'
        text = text.encode(errors="backslashreplace")
    return '"' + "".join(map(_ESCAPES.__getitem__, text)) + '"'


def _number(number: object) -> str:
    if isinstance(number, int | numbers.Integral | np.bool_):
        return str(int(number))
    if isinstance(number, float | numbers.Real):
        return repr(float(number))
    raise InvalidArgumentError(f"expected a Value or a number, not {type(number).__name__}")


def _listed(items: Any) -> str:
    """Extents or numbers, alone or in nested lists. Text stays as it is."""
    if isinstance(items, str):
        return items
    if isinstance(items, Sequence) or np.ndim(items) > 0:
        return "[" + ", ".join(map(_listed, items)) + "]"
    return _number(items)


def _type(dtype: str, shape: Sequence[Extent]) -> str:
    return f"{dtype}{_listed(shape)}"


def _fields(fields: dict[str, Any]) -> str:
    written = ""
    for key, value in fields.items():
        if value is None:
            continue
        if not key.isidentifier():
            raise InvalidArgumentError(f"{key!r} is not the name of a field")
        if isinstance(value, str | bytes):
            text = _quoted(value)
        elif key in _EXTENT_FIELDS or key in _SHAPE_FIELDS or key == "value":
            text = _quoted(_listed(value))
        elif isinstance(value, bool):
            text = "true" if value else "false"
        elif isinstance(value, Sequence) or np.ndim(value) > 0:
            text = "[" + ", ".join(map(_quoted if key == "types" else _number, value)) + "]"
        else:
            text = _number(value)
        written += f" {key}: {text}"
    return written
