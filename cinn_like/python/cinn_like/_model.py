"""A compiled model as a Python function."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._arguments import Given, Tensors, in_order, numpy_type
from ._array_call import ArrayCall, signature_of
from ._callbacks import as_function, checked_call, returning_status
from ._cancel import interruptibly
from ._cuda import Event
from ._defaults import Overrides
from ._dlpack import DEFAULT_STREAM, Array, describe
from ._errors import InvalidArgumentError
from ._native import Allocator, Program, Session, Spec, Tensor, check, library


class Model:
    """What `compile` and `load` return. Threads may share one; its runs take turns."""

    def __init__(
        self,
        program: Program,
        session_flags: Sequence[str],
        overrides: Overrides | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self._overrides, self._functions = overrides, dict(functions or {})
        self._program, self._session_flags = program, session_flags
        self._input_names = [spec.name for spec in program.inputs]
        self._sessions: list[Session] = []
        self._last_call: ArrayCall | None = None

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self._program.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return self._program.outputs

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<cinn_like.Model ({inputs}) -> ({outputs})>"

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Returns the output, or a tuple if there is not exactly one."""
        given: Given = inputs
        if named and len(inputs) <= len(self.inputs):
            first = dict(zip(self._input_names, inputs, strict=False))
            if twice := first.keys() & named.keys():
                raise InvalidArgumentError(f"input {min(twice)!r} is given twice")
            given = first | named
        results = self.run(given)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, inputs: Given, *, out: Given | None = None, stream: int | None = None
    ) -> list[Any]:
        """Returns the outputs, in order: those in `out`, or else new ones.

        With a CUDA stream's handle, a run on GPU tensors is only queued there.
        """
        if isinstance(inputs, Mapping) and (names := self._program.default_inputs & inputs.keys()):
            if self._overrides is None:
                raise InvalidArgumentError(
                    f"input {min(names)!r} is compiled in with its default value; to give it, "
                    "compile the model with that name in as_inputs"
                )
            model = self._overrides.model_with(frozenset(names))
            return model.run(inputs, out=out, stream=stream)
        inputs = in_order("input", self._input_names, inputs)
        is_plain = out is None and stream is None and not self._program.has_computed_shapes
        signature, last = signature_of(inputs) if is_plain else None, self._last_call
        if last is not None and signature == last.inputs:
            results, tensors = last.prepare(inputs)
            check(library.cinn_like_poll(self._session.handle))
            self._call(library.cinn_like_run, self._session.handle, *tensors, DEFAULT_STREAM)
            return results
        results = self._run_on_any_tensors(inputs, out, stream)
        if signature is not None:
            self._last_call = ArrayCall(signature, results)
        return results

    def bind(self, inputs: Given, out: Given) -> Callable[[], None]:
        """Returns a function that runs the model on the memory of these tensors, and waits.

        They are described only once, which matters to a short run with many tensors.
        """
        session = self._session
        sources, targets = Tensors(DEFAULT_STREAM, copies=False), Tensors(DEFAULT_STREAM)
        self._add_inputs(inputs, sources)
        self._add_outputs(out, targets)
        arguments = (session.handle, *sources.packed(), *targets.packed(), DEFAULT_STREAM)

        def run() -> None:
            self._call(library.cinn_like_run, *arguments)
            if sources.gpu is not None or targets.gpu is not None:
                session.wait()

        return run

    def wait(self) -> None:
        """Waits for the queued runs, and raises a fault of theirs, such as a bad index."""
        self._session.wait()
        for model in list(self._overrides.models.values()) if self._overrides else []:
            model.wait()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .cinn file, for `load`, the command line and the C API."""
        self._program.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle opens a session of its own."""
        return vars(self) | {"_sessions": [], "_last_call": None}

    # A model may be compiled and saved for a device that this machine lacks. This takes no lock, as
    # functools.cached_property would, since the child of a fork could find that one held.
    @property
    def _session(self) -> Session:
        if not self._sessions:
            session = Session(self._program, self._session_flags)
            for name, function in self._functions.items():
                session.define(name, as_function(name, function))
            self._sessions.append(session)
            del self._sessions[1:]  # Of threads that race, the first wins.
        return self._sessions[0]

    def _run_on_any_tensors(
        self, inputs: Given, out: Given | None, stream: int | None
    ) -> list[Any]:
        session = self._session
        queue = DEFAULT_STREAM if stream is None else operator.index(stream) or DEFAULT_STREAM
        sources, targets = Tensors(queue), Tensors(queue)
        self._add_inputs(inputs, sources)
        packed = sources.packed()
        check(library.cinn_like_poll(session.handle))
        if out is None and self._program.has_computed_shapes:
            results = self._run_allocating(sources, targets, queue)
        else:
            if out is None:
                shapes = zip(self.outputs, self._output_shapes(packed), strict=True)
                results = [_allocate(spec, shape, sources, targets) for spec, shape in shapes]
            else:
                results = self._add_outputs(out, targets)
            self._call(library.cinn_like_run, session.handle, *packed, *targets.packed(), queue)
        if stream is None and (sources.gpu is not None or targets.gpu is not None):
            session.wait()
        elif out is None and sources.gpu is not None:
            written = Event(sources.gpu, queue)
            for result in results:
                result._written = written
        return results

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        if self._program.has_loops:
            interruptibly(checked_call, function, *arguments)
        else:
            checked_call(function, *arguments)

    def _run_allocating(self, sources: Tensors, targets: Tensors, queue: int) -> list[Any]:
        results: list[Any] = [None] * len(self.outputs)

        def allocate(index: int, wanted: Any) -> None:
            shape = tuple(wanted[0].shape[: wanted[0].ndim])
            results[index] = _allocate(self.outputs[index], shape, sources, targets)
            wanted[0] = targets.last

        arguments = (*sources.packed(), Allocator(returning_status(allocate)), None, queue)
        self._call(library.cinn_like_run_allocating, self._session.handle, *arguments)
        return results

    def _add_inputs(self, inputs: Given, sources: Tensors) -> None:
        listed = in_order("input", self._input_names, inputs)
        for spec, given in zip(self.inputs, listed, strict=True):
            sources.add_input(spec, given)

    def _add_outputs(self, out: Given, targets: Tensors) -> list[Any]:
        results = list(in_order("output", [spec.name for spec in self.outputs], out))
        for spec, given in zip(self.outputs, results, strict=True):
            targets.add_output(spec, given)
        return results

    def _output_shapes(self, inputs: tuple[ctypes.Array[Tensor], int]) -> list[tuple[int, ...]]:
        rooms = [describe(0, spec.dtype, (0,) * len(spec.shape)) for spec in self.outputs]
        outputs = (Tensor * len(rooms))(*rooms)
        check(library.cinn_like_output_shapes(self._session.handle, *inputs, outputs, len(rooms)))
        return [tuple(room.shape[: room.ndim]) for room in rooms]


def _allocate(spec: Spec, shape: tuple[int, ...], sources: Tensors, targets: Tensors) -> Any:
    if sources.has_foreign:
        result = Array(spec.dtype, shape, sources.gpu)
        targets.add(result._tensor, result)
        return result
    array = np.empty(shape, numpy_type(spec.dtype))
    targets.add_output(spec, array)
    return array
