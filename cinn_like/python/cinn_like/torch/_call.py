"""Runs a compiled region on PyTorch's tensors. Every microsecond here is paid on every call."""

from __future__ import annotations

import ctypes
import functools
import operator
from array import array
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import torch
from torch._C._dynamo import guards

from .. import _native
from ._layouts import Layout, copied
from ._ops import DTYPES
from ._sizes import Shape, evaluate

_TENSOR_BYTES = ctypes.sizeof(_native.Tensor)
_TENSOR_WORDS = _TENSOR_BYTES // 8
_ALIGNMENT = 16
_KEPT_FRAMES = 64

_address = torch.Tensor.data_ptr
_dtype = operator.attrgetter("dtype")
_assert_layout = guards.assert_size_stride


class _Frame:
    """All that calls with the same sizes share."""

    def __init__(self, call: Call, values: dict[str, int]) -> None:
        self.shapes = [evaluate(layout.shape, values) for layout in call.inputs]
        self.strides = [evaluate(layout.strides, values) for layout in call.inputs]
        self.outputs = [
            (evaluate(layout.shape, values), evaluate(layout.strides, values), layout.dtype)
            for layout in call.outputs
        ]
        layouts = [*call.outputs, *call.inputs]
        layouts += [Layout(torch.int8, (), (), shape) for shape in call.size_inputs]
        kind = _native.CUDA if call.device.type == "cuda" else _native.CPU
        self._tensors = (_native.Tensor * len(layouts))()
        for tensor, layout in zip(self._tensors, layouts, strict=True):
            tensor.device_type, tensor.device_id = kind, call.device.index or 0
            tensor.code, tensor.bits = _native.DTYPES[DTYPES[layout.dtype]]
            tensor.lanes, tensor.ndim = 1, len(layout.declared)
            tensor.shape = (ctypes.c_int64 * tensor.ndim)(*evaluate(layout.declared, values))
        # The outputs and then the inputs, without their addresses. A call fills in a copy, since
        # another thread may be in the same call.
        self.words = array("Q", bytes(self._tensors))


class Call:
    """A session, as a function of its symbols' values and its inputs."""

    def __init__(
        self,
        session: _native.Session,
        device: torch.device,
        symbols: Sequence[str],
        inputs: Sequence[Layout],
        size_inputs: Sequence[Shape],
        outputs: Sequence[Layout],
    ) -> None:
        self.device, self.inputs, self.outputs = device, inputs, outputs
        self.size_inputs = size_inputs
        self._session = session
        self._symbols = symbols
        self._dtypes = [layout.dtype for layout in inputs]
        self._input_count = len(inputs) + len(size_inputs)
        self._addresses = slice(0, (len(outputs) + len(inputs)) * _TENSOR_WORDS, _TENSOR_WORDS)
        self._frames: dict[tuple[int, ...], _Frame] = {}

    def on_host(self, sizes: tuple[int, ...], *inputs: torch.Tensor) -> list[torch.Tensor]:
        frame = self._frames.get(sizes) or self._add_frame(sizes)
        inputs = self._as_traced(frame, inputs)
        outputs = list(starmap(guards._empty_strided_cpu, frame.outputs))
        self._run(frame, array("Q", [*map(_address, outputs), *map(_address, inputs)]), None)
        return outputs

    def on_gpu(self, sizes: tuple[int, ...], *inputs: torch.Tensor) -> list[torch.Tensor]:
        index = self.device.index
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return self.on_gpu(sizes, *inputs)
        frame = self._frames.get(sizes) or self._add_frame(sizes)
        inputs = self._as_traced(frame, inputs)
        outputs = list(starmap(guards._empty_strided_cuda, frame.outputs))
        addresses = array("Q", [*map(_address, outputs), *map(_address, inputs)])
        if functools.reduce(operator.or_, addresses) % _ALIGNMENT:
            inputs = tuple(
                copied(x, strides, x.dtype) if x.data_ptr() % _ALIGNMENT else x
                for x, strides in zip(inputs, frame.strides, strict=True)
            )
            addresses[len(outputs) :] = array("Q", map(_address, inputs))
        self._run(frame, addresses, torch._C._cuda_getCurrentRawStream(index))
        return outputs

    def _add_frame(self, sizes: tuple[int, ...]) -> _Frame:
        if len(self._frames) >= _KEPT_FRAMES:
            self._frames.clear()
        frame = self._frames[sizes] = _Frame(self, dict(zip(self._symbols, sizes, strict=True)))
        return frame

    def _as_traced(self, frame: _Frame, inputs: tuple[torch.Tensor, ...]) -> tuple[Any, ...]:
        """An op of PyTorch's, or a hook, may give other strides or another type than it traced."""
        try:
            list(map(_assert_layout, inputs, frame.shapes, frame.strides))
            if list(map(_dtype, inputs)) == self._dtypes:
                return inputs
        except AssertionError:
            pass
        return tuple(map(_conformed, inputs, frame.shapes, frame.strides, self._dtypes))

    def _run(self, frame: _Frame, addresses: array[int], stream: int | None) -> None:
        words = frame.words[:]
        words[self._addresses] = addresses
        outputs, count = words.buffer_info()[0], len(self.outputs)
        inputs = outputs + count * _TENSOR_BYTES
        if status := _native.library.cinn_like_run(
            self._session.handle, inputs, self._input_count, outputs, count, stream
        ):
            _native.check(status)


def _conformed(
    tensor: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    if tensor.shape != shape:
        raise RuntimeError(f"a tensor has the shape {list(tensor.shape)}, but traced {list(shape)}")
    steps = zip(shape, strides, tensor.stride(), strict=True)
    if tensor.dtype == dtype and all(size <= 1 or want == have for size, want, have in steps):
        return tensor
    return copied(tensor, strides, dtype)
