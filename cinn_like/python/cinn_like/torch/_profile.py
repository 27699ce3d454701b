"""Shows a region and its kernels in `torch.profiler`, under the names of their modules."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
from collections.abc import Callable

from torch.profiler import record_function

from .._native import Program, library
from ._names import module_path
from ._partition import Region

_Observer = ctypes.CFUNCTYPE(None, ctypes.c_int32)
_MOST_NAMES = 3


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


class Profile:
    def __init__(self, region: Region, program: Program) -> None:
        paths = list(dict.fromkeys(filter(None, map(module_path, region.nodes))))
        shared = ".".join(os.path.commonprefix([path.split(".") for path in paths]))
        self._region = f"cinn_like region {shared or _listed(paths)}".rstrip()
        launches = itertools.takewhile(bool, map(program.nodes_of_launch, itertools.count()))
        self._kernels = {
            i: f"cinn_like kernel {_listed(nodes)}" for i, nodes in enumerate(launches)
        }

    def run(self, launch: Callable[[], int]) -> int:
        """A GPU's kernels are the profiler's own to see, within the region."""
        with record_function(self._region), contextlib.ExitStack() as current:

            def observe(number: int) -> None:
                current.close()
                if number >= 0:
                    current.enter_context(
                        record_function(self._kernels.get(number, "cinn_like kernel"))
                    )

            observer = _Observer(observe)
            library.cinn_like_set_launch_observer(observer)
            try:
                return launch()
            finally:
                library.cinn_like_set_launch_observer(None)
