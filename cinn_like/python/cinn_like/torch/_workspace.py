"""The scratch memory of regions on the CPU."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import threading
import weakref

from .._errors import OutOfMemoryError

# A larger workspace goes back to the system after each call, as PyTorch's large tensors do. Dynamo
# keeps compiled code long after its function is deleted, so that is no time to wait for.
_MOST_KEPT_BYTES = 64 << 20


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


class HostWorkspace:
    """One thread's regions share it, since fresh memory costs a page fault for each page. It lasts
    only as long as one of them holds it."""

    _threads = threading.local()

    def __init__(self) -> None:
        self._kept: Pages | None = None

    @classmethod
    def of_this_thread(cls) -> HostWorkspace:
        workspace: HostWorkspace | None = getattr(cls._threads, "find", lambda: None)()
        if workspace is None:
            workspace = cls()
            cls._threads.find = weakref.ref(workspace)
        return workspace

    def take(self, size: int) -> Pages:
        """The caller holds the result until its run has ended."""
        if size > _MOST_KEPT_BYTES:
            return Pages(size)
        if self._kept is None or self._kept.size < size:
            self._kept = Pages(size)
        return self._kept
