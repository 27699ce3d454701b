"""The scratch memory of regions on the CPU: kept for inference, and borrowed for training."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os
import threading
import time
import weakref

import torch
from torch._C._dynamo import guards

from .._errors import OutOfMemoryError

# Dynamo keeps compiled code long after its function is deleted, and tells nobody of that. So a
# workspace above this size also goes back once it is idle, and at a full garbage collection.
_MOST_SMALL_BYTES = 64 << 20
_IDLE_SECONDS = 5.0
_OLDEST_GENERATION = 2


class Pages:
    """Memory straight from the system, which gets it back when this is dropped."""

    def __init__(self, size: int) -> None:
        try:
            self._mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except OSError as error:
            raise OutOfMemoryError(f"out of host memory for {size} bytes of workspace") from error
        with contextlib.suppress(OSError):
            self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self.size = size
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))


class Borrowed:
    """Memory from PyTorch's allocator. Between two regions of a training step, saved tensors and
    gradients can have it."""

    def __init__(self, size: int) -> None:
        self._tensor = guards._empty_strided_cpu((size,), (1,), torch.uint8)  # type: ignore[attr-defined]
        self.address = self._tensor.data_ptr()


class HostWorkspace:
    """One thread's regions share it, since fresh memory costs a page fault for each page. It lasts
    only as long as one of them holds it."""

    _threads = threading.local()

    def __init__(self) -> None:
        self._small: Pages | None = None
        self._large_taken_at = 0.0

    @classmethod
    def of_this_thread(cls) -> HostWorkspace:
        workspace: HostWorkspace | None = getattr(cls._threads, "find", lambda: None)()
        if workspace is None:
            workspace = cls()
            cls._threads.find = weakref.ref(workspace)
        return workspace

    def take(self, size: int) -> Pages:
        """The caller holds the result until its run has ended."""
        if size > _MOST_SMALL_BYTES:
            return self._take_large(size)
        if self._small is None or self._small.size < size:
            self._small = Pages(size)
        return self._small

    def _take_large(self, size: int) -> Pages:
        self._large_taken_at = time.monotonic()
        pages = _large.get(self)
        if pages is not None and pages.size >= size:
            return pages
        # The old pages go first, so that both never count against a limit.
        del pages
        _large.pop(self, None)
        pages = _large[self] = Pages(size)
        if _give_back_at_a_full_collection not in gc.callbacks:
            gc.callbacks.append(_give_back_at_a_full_collection)
        watched = weakref.ref(self), weakref.ref(pages)
        try:
            threading.Thread(target=self._give_back_when_idle, args=watched, daemon=True).start()
        except RuntimeError:
            # The process is ending, or may have no more threads.
            _large.pop(self, None)
        return pages

    @staticmethod
    def _give_back_when_idle(owner: weakref.ref[HostWorkspace], pages: weakref.ref[Pages]) -> None:
        while pages() is not None and (workspace := owner()) is not None:
            left = workspace._large_taken_at + _IDLE_SECONDS - time.monotonic()
            if left <= 0:
                _large.pop(workspace, None)
                return
            del workspace
            time.sleep(left)


# Any thread may drop an entry at any time, since a run holds its own pages.
_large: weakref.WeakKeyDictionary[HostWorkspace, Pages] = weakref.WeakKeyDictionary()
# A child has none of the threads that would give them back.
os.register_at_fork(after_in_child=_large.clear)


def _give_back_at_a_full_collection(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"] == _OLDEST_GENERATION:
        _large.clear()
