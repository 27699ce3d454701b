"""Runs a compiled region on PyTorch's tensors. Every microsecond here is paid on every call."""

from __future__ import annotations

import atexit
import ctypes
import logging
import os
import sys
import threading
from array import array
from collections.abc import Callable
from functools import partial
from itertools import starmap

import torch
from torch import Tensor
from torch._C._dynamo import guards
from torch.autograd import profiler

from .. import _native
from .._errors import InvalidArgumentError
from ._layouts import Layout, copied
from ._ops import DTYPES
from ._partition import Region
from ._profile import Profile
from ._sizes import evaluate
from ._workspace import Borrowed, HostWorkspace

_TENSOR_BYTES = ctypes.sizeof(_native.Tensor)
_TENSOR_WORDS = _TENSOR_BYTES // 8
_ALIGNMENT = 16
_INVALID_ARGUMENT = 1
_KEPT_FRAMES = 64

_address = Tensor.data_ptr
_empty_on_host = guards._empty_strided_cpu  # type: ignore[attr-defined]
_empty_on_gpu = guards._empty_strided_cuda  # type: ignore[attr-defined]
_poll = _native.library.cinn_like_poll
# Without declared types: its arguments are converted once, and not in each call.
_run = _native.library["cinn_like_run_with_workspace"]

# A user's CUDA graph may launch their kernels at any later time, and to free one would also break
# a capture that is under way. They hold little but code.
_gpu_sessions: list[_native.Session] = []
os.register_at_fork(after_in_child=_gpu_sessions.clear)


class BadIndexError(InvalidArgumentError, IndexError, RuntimeError):
    """Eager raises one or the other of the last two for an index out of range, by the op."""


def _raise_fault(status: int) -> None:
    try:
        _native.check(status)
    except InvalidArgumentError as error:
        raise BadIndexError(*error.args) from None


@atexit.register
def _explain_a_trap() -> None:
    """CUDA's own error names no cause, so a process that ends with an exception is told it."""
    for session in _gpu_sessions if hasattr(sys, "last_value") else ():
        try:
            _native.check(_poll(session.handle))
        except InvalidArgumentError as error:
            logging.getLogger("cinn_like.torch").error("cinn_like stopped the GPU: %s", error)


class _Frame:
    """All that one thread's calls with the same sizes share."""

    def __init__(self, call: Call, sizes: tuple[int, ...]) -> None:
        region = call.region
        self._device = region.device
        values = {symbol.name: size for symbol, size in zip(region.symbols, sizes, strict=True)}
        inputs, outputs = region.lowering.inputs.values(), region.lowering.outputs.values()
        self.inputs = [_concrete(layout, values) for layout in inputs]
        self.allocations = [
            _concrete(layout, values)
            for index, layout in enumerate(outputs)
            if index not in call.overwritten
        ]
        # Whether inputs are like the last ones that were as traced.
        self.are_as_traced: Callable[..., bool] = lambda *inputs: False

        layouts = [*outputs, *inputs, *(Layout(torch.int8, (), (), s) for s in region.size_inputs)]
        kind = _native.CUDA if region.device.type == "cuda" else _native.CPU
        self._tensors = (_native.Tensor * len(layouts))()
        for tensor, layout in zip(self._tensors, layouts, strict=True):
            tensor.device_type, tensor.device_id = kind, region.device.index or 0
            tensor.code, tensor.bits = _native.DTYPES[DTYPES[layout.dtype]]
            tensor.lanes, tensor.ndim = 1, len(layout.declared)
            tensor.shape = (ctypes.c_int64 * tensor.ndim)(*evaluate(layout.declared, values))
        # The outputs and then the inputs. A call fills in the addresses.
        self.words = array("L", bytes(self._tensors))
        first_output = self.words.buffer_info()[0]
        handle = call.session.handle
        first_input = ctypes.c_void_p(first_output + len(outputs) * _TENSOR_BYTES)
        input_count = len(layouts) - len(outputs)

        needed = ctypes.c_int64()
        measure = _native.library.cinn_like_workspace_bytes
        _native.check(measure(handle, first_input, input_count, ctypes.byref(needed)))
        self.workspace_bytes = needed.value
        self.take_on_host = Borrowed if call.is_training else HostWorkspace.of_this_thread().take
        self.stream, self.workspace = ctypes.c_void_p(), ctypes.c_void_p()
        self.run = partial(
            _run,
            *(handle, first_input, input_count, ctypes.c_void_p(first_output), len(outputs)),
            *(self.stream, self.workspace, needed),
        )

    def conformed(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Autograd, a hook or an op of PyTorch's may give another form of tensor than it traced."""
        pairs = zip(inputs, self.inputs, strict=True)
        conformed = tuple(_conformed(x, self._device, *want) for x, want in pairs)
        self.are_as_traced = guards.TensorGuards(
            *conformed, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        return conformed


class _Frames(threading.local):
    def __init__(self) -> None:
        self.by_sizes: dict[tuple[int, ...], _Frame] = {}


class Call:
    """A compiled region, as a function of its symbols' values and its inputs."""

    def __init__(
        self,
        region: Region,
        program: _native.Program,
        session: _native.Session,
        is_training: bool = False,
    ) -> None:
        self.region, self.session, self.is_training = region, session, is_training
        # By an output's index, that of the input whose memory it takes.
        self.overwritten = {
            index: spec.in_place_of
            for index, spec in enumerate(program.outputs)
            if spec.in_place_of is not None
        }
        self._handle, self._gpu = session.handle, region.device.index
        tensor_count = len(program.outputs) + len(region.lowering.inputs)
        self._addresses = slice(0, tensor_count * _TENSOR_WORDS, _TENSOR_WORDS)
        self._frames = _Frames()
        self._profile = Profile(region, program)
        if region.device.type == "cuda":
            _gpu_sessions.append(session)

    def on_host(self, sizes: tuple[int, ...], *given: Tensor) -> list[Tensor]:
        frame = self._frames.by_sizes.get(sizes) or self._add_frame(sizes)
        inputs = given if frame.are_as_traced(*given) else frame.conformed(given)
        if frame.workspace_bytes:
            scratch = frame.take_on_host(frame.workspace_bytes)
            frame.workspace.value = scratch.address
        outputs = [*starmap(_empty_on_host, frame.allocations)]
        if status := self._launch(frame, outputs, inputs):
            _raise_fault(status)
        if inputs is not given:
            self._write_back(given, inputs)
        return outputs

    def on_gpu(self, sizes: tuple[int, ...], *given: Tensor) -> list[Tensor]:
        if torch._C._cuda_getDevice() != self._gpu:
            with torch.cuda.device(self._gpu):
                return self.on_gpu(sizes, *given)
        # After a trap every launch fails, and only this can say why.
        if status := _poll(self._handle):
            _raise_fault(status)
        frame = self._frames.by_sizes.get(sizes) or self._add_frame(sizes)
        inputs = given if frame.are_as_traced(*given) else frame.conformed(given)
        frame.stream.value = torch._C._cuda_getCurrentRawStream(self._gpu)
        if frame.workspace_bytes:
            # Once it is freed, the allocator gives it only to later work on the same stream.
            scratch = _empty_on_gpu((frame.workspace_bytes,), (1,), torch.uint8)
            frame.workspace.value = scratch.data_ptr()
        outputs = [*starmap(_empty_on_gpu, frame.allocations)]
        status = self._launch(frame, outputs, inputs)
        if status == _INVALID_ARGUMENT:
            # A run checks its tensors before it starts. Copies cure a bad alignment or an overlap.
            taken = set(self.overwritten.values())
            inputs = tuple(
                copied(x, x.stride(), x.dtype) if i in taken or x.data_ptr() % _ALIGNMENT else x
                for i, x in enumerate(inputs)
            )
            outputs = [x for i, x in enumerate(outputs) if i not in self.overwritten]
            status = self._launch(frame, outputs, inputs)
        if status:
            _native.check(status)
        if inputs is not given:
            self._write_back(given, inputs)
        return outputs

    def _add_frame(self, sizes: tuple[int, ...]) -> _Frame:
        frames = self._frames.by_sizes
        if len(frames) >= _KEPT_FRAMES:
            frames.clear()
        frame = frames[sizes] = _Frame(self, sizes)
        return frame

    def _launch(self, frame: _Frame, outputs: list[Tensor], inputs: tuple[Tensor, ...]) -> int:
        """`outputs` has the new ones, and gains the inputs that are overwritten."""
        if self.overwritten:
            for output, taken in self.overwritten.items():
                outputs.insert(output, inputs[taken])
        frame.words[self._addresses] = array("L", [*map(_address, (*outputs, *inputs))])
        status: int = self._profile.run(frame.run) if profiler._is_profiler_enabled else frame.run()
        return status

    def _write_back(self, given: tuple[Tensor, ...], inputs: tuple[Tensor, ...]) -> None:
        for index in self.overwritten.values():
            if inputs[index] is not given[index]:
                given[index].copy_(inputs[index])


def _concrete(
    layout: Layout, values: dict[str, int]
) -> tuple[tuple[int, ...], tuple[int, ...], torch.dtype]:
    return evaluate(layout.shape, values), evaluate(layout.strides, values), layout.dtype


def _conformed(
    tensor: Tensor,
    device: torch.device,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype,
) -> Tensor:
    if tensor.shape != shape:
        raise RuntimeError(f"a tensor has the shape {list(tensor.shape)}, but traced {list(shape)}")
    if tensor.device != device:
        raise RuntimeError(f"a tensor is on {tensor.device}, but was traced on {device}")
    # The memory of these does not hold their values. Autograd makes both.
    if tensor.is_neg() or tensor._is_zerotensor():
        return copied(tensor, strides, dtype)
    steps = zip(shape, strides, tensor.stride(), strict=True)
    if tensor.dtype == dtype and all(size <= 1 or want == have for size, want, have in steps):
        return tensor
    return copied(tensor, strides, dtype)
