"""GPU memory and events for the results of a call, from the driver itself."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from ._errors import Error, OutOfMemoryError

_OUT_OF_MEMORY = 2
_EVENT_WITHOUT_TIMING = 2


@functools.cache
def _driver() -> ctypes.CDLL:
    """A session on the GPU has loaded and started it."""
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_driver(), name)(*arguments):
        meaning = c_char_p()
        _driver().cuGetErrorString(code, byref(meaning))
        kind = OutOfMemoryError if code == _OUT_OF_MEMORY else Error
        raise kind(f"{name} failed: {(meaning.value or b'unknown error').decode()}")


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    """It is never released, since results outlive their sessions."""
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def _on(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


class Memory:
    def __init__(self, gpu: int, size: int) -> None:
        address = c_uint64()
        with _on(gpu):
            _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        self.address = address.value
        weakref.finalize(self, _free, gpu, address).atexit = False


def _free(gpu: int, address: c_uint64) -> None:
    # A consumer lets go of a tensor while its own work on it may still be queued, on any stream.
    with _on(gpu):
        _call("cuCtxSynchronize")
        _call("cuMemFree_v2", address)


class Event:
    """Marks the work that a stream has been given so far."""

    def __init__(self, gpu: int, stream: int) -> None:
        self._gpu, self._event = gpu, c_void_p()
        with _on(gpu):
            _call("cuEventCreate", byref(self._event), _EVENT_WITHOUT_TIMING)
            weakref.finalize(self, _call, "cuEventDestroy_v2", self._event).atexit = False
            _call("cuEventRecord", self._event, c_void_p(stream))

    def precede(self, stream: int) -> None:
        with _on(self._gpu):
            _call("cuStreamWaitEvent", c_void_p(stream), self._event, 0)
