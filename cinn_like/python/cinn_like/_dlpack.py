"""Reads other libraries' tensors through DLPack, and lends them ours."""

from __future__ import annotations

import ctypes
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _cuda
from ._native import CPU, CUDA, DTYPES, Tensor

# DLPack's name for CUDA's legacy default stream, which CUDA knows by this number too.
DEFAULT_STREAM = 1
_NO_STREAM = -1
# Pinned memory is the host's to us, and managed memory the GPU's.
_PLAIN_DEVICES = {3: CPU, 13: CUDA}
_VERSION = (1, 0)
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_READ_ONLY = 1
_IS_COPIED = 2


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: object) -> tuple[Tensor, bool]:
    """The capsule's own tensor, and whether writing it reaches its source."""
    if _name_of(capsule) == b"dltensor_versioned":
        managed = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
        if managed.version[0] != _VERSION[0]:
            raise BufferError(f"it is of DLPack {managed.version[0]}, whose layout is unknown")
        return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPIED)
    return Tensor.from_address(_pointer_in(capsule, b"dltensor")), True


def borrow(source: Any, stream: int) -> tuple[Tensor, bool, object]:
    """The tensor, ready on `stream`; whether it may be written; and what keeps it valid."""
    # PyTorch would export such a view's memory, which has the other sign.
    if hasattr(source, "is_neg") and source.is_neg():
        raise BufferError("it is a negated view: call resolve_neg() on it")
    device, _ = source.__dlpack_device__()
    ordered = {"stream": stream} if _PLAIN_DEVICES.get(device, device) == CUDA else {}
    try:
        capsule = source.__dlpack__(max_version=_VERSION, **ordered)
    except TypeError:
        capsule = source.__dlpack__(**ordered)
    contents, writable = _contents(capsule)
    tensor = Tensor.from_buffer_copy(contents)
    tensor.device_type = _PLAIN_DEVICES.get(tensor.device_type, tensor.device_type)
    return tensor, writable, capsule


def as_bits(tensor: Tensor, owner: object) -> NDArray[Any]:
    """The tensor's memory as unsigned integers, in an array that keeps `owner` alive."""
    width, rank = tensor.bits // 8, tensor.ndim
    interface = {
        "version": 3,
        "data": ((tensor.data or 0) + tensor.byte_offset, False),
        "typestr": f"<u{width}",
        "shape": tuple(tensor.shape[:rank]),
        "strides": tuple(s * width for s in tensor.strides[:rank]) if tensor.strides else None,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


class Array:
    """A result, on the host or on a GPU. Any library's `from_dlpack` takes it without a copy."""

    def __init__(self, dtype: str, shape: tuple[int, ...], gpu: int | None) -> None:
        self.dtype, self.shape = dtype, shape
        self._gpu = gpu
        # The end of the run that fills it, if that was only queued.
        self._written: _cuda.Event | None = None
        size = math.prod(shape) * DTYPES[dtype][1] // 8
        self._memory: object
        if gpu is None:
            self._memory = on_host = np.empty(max(size, 1), np.uint8)
            address = on_host.ctypes.data
        else:
            self._memory = on_gpu = _cuda.Memory(gpu, size)
            address = on_gpu.address
        self._tensor = describe(address, dtype, shape, self.__dlpack_device__())

    def __repr__(self) -> str:
        place = "cpu" if self._gpu is None else f"cuda:{self._gpu}"
        return f"<cinn_like.Array {self.dtype}{list(self.shape)} on {place}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return (CPU, 0) if self._gpu is None else (CUDA, self._gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a cinn_like.Array is only lent where it is: copy it afterwards")
        if self._written is not None and stream != _NO_STREAM:
            self._written.precede(stream or DEFAULT_STREAM)
        # NumPy never looks at the data, and its deleter, unlike one in Python, is safe to call from
        # any thread and at exit.
        versioned = {"max_version": max_version} if _NUMPY_HAS_VERSIONS else {}
        bits: Any = as_bits(self._tensor, self._memory)
        capsule = bits.__dlpack__(**versioned)
        lent, _ = _contents(capsule)
        lent.code = self._tensor.code
        lent.device_type, lent.device_id = self.__dlpack_device__()
        return capsule


def describe(
    address: int, dtype: str, shape: tuple[int, ...], device: tuple[int, int] = (CPU, 0)
) -> Tensor:
    """A dense tensor, which keeps its shape alive."""
    extents = (ctypes.c_int64 * len(shape))(*shape)
    return Tensor(address, *device, len(shape), *DTYPES[dtype], 1, extents)
