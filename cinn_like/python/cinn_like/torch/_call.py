"""Runs a compiled region on PyTorch's tensors. Every microsecond here is paid on every call."""

from __future__ import annotations

import ctypes
import operator
from array import array
from collections.abc import Callable
from itertools import starmap

import torch
from torch import Tensor
from torch._C._dynamo import guards

from .. import _native
from ._layouts import Layout, copied
from ._ops import DTYPES
from ._partition import Region
from ._sizes import evaluate

_TENSOR_BYTES = ctypes.sizeof(_native.Tensor)
_TENSOR_WORDS = _TENSOR_BYTES // 8
_ALIGNMENT = 16
_KEPT_FRAMES = 64

_library = _native.library
_address = Tensor.data_ptr
_dtype = operator.attrgetter("dtype")
_assert_layout = guards.assert_size_stride


class _Frame:
    """All that calls with the same sizes share."""

    def __init__(self, region: Region, overwritten: dict[int, int], sizes: tuple[int, ...]) -> None:
        values = {symbol.name: size for symbol, size in zip(region.symbols, sizes, strict=True)}
        inputs, outputs = region.lowering.inputs.values(), region.lowering.outputs.values()
        self.shapes = [evaluate(layout.shape, values) for layout in inputs]
        self.strides = [evaluate(layout.strides, values) for layout in inputs]
        self.allocations = [
            (evaluate(layout.shape, values), evaluate(layout.strides, values), layout.dtype)
            for index, layout in enumerate(outputs)
            if index not in overwritten
        ]
        layouts = [*outputs, *inputs, *(Layout(torch.int8, (), (), s) for s in region.size_inputs)]
        kind = _native.CUDA if region.device.type == "cuda" else _native.CPU
        self._tensors = (_native.Tensor * len(layouts))()
        for tensor, layout in zip(self._tensors, layouts, strict=True):
            tensor.device_type, tensor.device_id = kind, region.device.index or 0
            tensor.code, tensor.bits = _native.DTYPES[DTYPES[layout.dtype]]
            tensor.lanes, tensor.ndim = 1, len(layout.declared)
            tensor.shape = (ctypes.c_int64 * tensor.ndim)(*evaluate(layout.declared, values))
        # The outputs and then the inputs, without their addresses. A call fills in a copy, since
        # another thread may be in the same call.
        self.words = array("Q", bytes(self._tensors))


class Call:
    """A compiled region, as a function of its symbols' values and its inputs."""

    def __init__(self, region: Region, program: _native.Program, session: _native.Session) -> None:
        # By an output's index, that of the input whose memory it takes.
        self.overwritten = {
            index: spec.in_place_of
            for index, spec in enumerate(program.outputs)
            if spec.in_place_of is not None
        }
        self._region, self._session, self._gpu = region, session, region.device.index
        self._dtypes = [layout.dtype for layout in region.lowering.inputs.values()]
        self._input_count, self._output_count = len(program.inputs), len(program.outputs)
        tensor_count = self._output_count + len(self._dtypes)
        self._addresses = slice(0, tensor_count * _TENSOR_WORDS, _TENSOR_WORDS)
        self._frames: dict[tuple[int, ...], _Frame] = {}

    def on_host(self, sizes: tuple[int, ...], *given: Tensor) -> list[Tensor]:
        frame = self._frames.get(sizes) or self._add_frame(sizes)
        inputs = self._as_traced(frame, given)
        outputs = self._outputs(guards._empty_strided_cpu, frame, inputs)
        if status := self._run(frame, [*map(_address, outputs), *map(_address, inputs)], None):
            _native.check(status)
        if inputs is not given:
            self._write_back(given, inputs)
        return outputs

    def on_gpu(self, sizes: tuple[int, ...], *given: Tensor) -> list[Tensor]:
        if torch._C._cuda_getDevice() != self._gpu:
            with torch.cuda.device(self._gpu):
                return self.on_gpu(sizes, *given)
        # Like one of PyTorch's own, a kernel's fault surfaces in a later call.
        if status := _library.cinn_like_poll(self._session.handle):
            _native.check(status)
        frame = self._frames.get(sizes) or self._add_frame(sizes)
        inputs = self._as_traced(frame, given)
        stream = torch._C._cuda_getCurrentRawStream(self._gpu)
        outputs = self._outputs(guards._empty_strided_cuda, frame, inputs)
        if self._run(frame, [*map(_address, outputs), *map(_address, inputs)], stream):
            # A run checks its tensors before it starts. Copies cure a bad alignment or an overlap.
            taken = set(self.overwritten.values())
            inputs = tuple(
                copied(x, strides, x.dtype) if index in taken or x.data_ptr() % _ALIGNMENT else x
                for index, (x, strides) in enumerate(zip(inputs, frame.strides, strict=True))
            )
            outputs = self._outputs(guards._empty_strided_cuda, frame, inputs)
            _native.check(self._run(frame, [*map(_address, (*outputs, *inputs))], stream))
        if inputs is not given:
            self._write_back(given, inputs)
        return outputs

    def _add_frame(self, sizes: tuple[int, ...]) -> _Frame:
        if len(self._frames) >= _KEPT_FRAMES:
            self._frames.clear()
        frame = self._frames[sizes] = _Frame(self._region, self.overwritten, sizes)
        return frame

    def _as_traced(self, frame: _Frame, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """An op of PyTorch's, or a hook, may give other strides or another type than it traced."""
        try:
            list(map(_assert_layout, inputs, frame.shapes, frame.strides))
            if list(map(_dtype, inputs)) == self._dtypes:
                return inputs
        except AssertionError:
            pass
        return tuple(map(_conformed, inputs, frame.shapes, frame.strides, self._dtypes))

    def _outputs(
        self, allocate: Callable[..., Tensor], frame: _Frame, inputs: tuple[Tensor, ...]
    ) -> list[Tensor]:
        outputs = list(starmap(allocate, frame.allocations))
        for output, taken in self.overwritten.items():
            outputs.insert(output, inputs[taken])
        return outputs

    def _write_back(self, given: tuple[Tensor, ...], inputs: tuple[Tensor, ...]) -> None:
        for index in self.overwritten.values():
            if inputs[index] is not given[index]:
                given[index].copy_(inputs[index])

    def _run(self, frame: _Frame, addresses: list[int], stream: int | None) -> int:
        words = frame.words[:]
        words[self._addresses] = array("Q", addresses)
        outputs, count = words.buffer_info()[0], self._output_count
        inputs = outputs + count * _TENSOR_BYTES
        status: int = _library.cinn_like_run(
            self._session.handle, inputs, self._input_count, outputs, count, stream
        )
        return status


def _conformed(
    tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    if tensor.shape != shape:
        raise RuntimeError(f"a tensor has the shape {list(tensor.shape)}, but traced {list(shape)}")
    steps = zip(shape, strides, tensor.stride(), strict=True)
    if tensor.dtype == dtype and all(size <= 1 or want == have for size, want, have in steps):
        return tensor
    return copied(tensor, strides, dtype)
