"""Lets Ctrl-C stop a compilation or a loop. Python handles signals only on its main thread, and not
while that is in a C function, so the work goes to another thread and the main one waits for it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ._native import library

_Result = TypeVar("_Result")

# A signal that the system gives to another thread does not end a wait.
_POLL_SECONDS = 0.1
# NVRTC cannot be stopped within a kernel. If that takes longer, it ends in the background.
_GRACE_SECONDS = 1


class Cancellation:
    """Leaving its `with` stops the compilations that any thread is running under it."""

    def __init__(self) -> None:
        self._flag = ctypes.c_int32()

    def __enter__(self) -> Cancellation:
        return self

    def __exit__(self, *_: object) -> None:
        self._flag.value = 1

    def run(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        library.cinn_like_set_cancel_flag(ctypes.byref(self._flag))
        try:
            return function(*arguments)
        finally:
            library.cinn_like_set_cancel_flag(None)


def interruptibly(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Calls a function that compiles or loops. What a signal's handler raises stops it."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    outcome: Future[_Result] = Future()
    cancellation = Cancellation()

    def work() -> None:
        try:
            outcome.set_result(cancellation.run(function, *arguments))
        except BaseException as error:
            outcome.set_exception(error)

    # It is no daemon, so that the process does not take the library apart under it.
    worker = threading.Thread(target=work, name="cinn_like")
    try:
        with cancellation:
            try:
                worker.start()
            except RuntimeError:  # Python is shutting down, or the system has no thread to give.
                work()
            while not outcome.done():
                wait([outcome], _POLL_SECONDS)
    finally:
        wait([outcome], _GRACE_SECONDS)
    if worker.is_alive():
        worker.join()
    return outcome.result()
