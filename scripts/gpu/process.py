"""Runs a command until it ends, its time is up, or it stops making progress."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from . import ROOT

POLL_S = 0.5


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    OUT_OF_TIME = auto()


@dataclass(frozen=True)
class Deadline:
    # On the monotonic clock.
    at: float
    # A signal brings every deadline forward to now.
    interrupted: threading.Event

    @property
    def seconds_left(self) -> float:
        return 0 if self.interrupted.is_set() else max(self.at - time.monotonic(), 0)

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.at, time.monotonic() + seconds), self.interrupted)


def kill_session(leader: int) -> None:
    """A step's children may have process groups of their own, but stay in its session."""
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def execute(
    words: list[str],
    environment: dict[str, str],
    deadline: Deadline,
    stall_s: float,
    has_progressed: Callable[[], bool] = lambda: False,
) -> tuple[Ending, str]:
    """Returns how it ended, and its output. Nothing that it started is left running.

    It fails if for `stall_s` it neither prints nor makes other progress, as a deadlocked kernel.
    """
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words,
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            return Ending.FAILED, str(error)
        printed, active = 0, time.monotonic()
        ending, remark = None, ""
        try:
            while ending is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(min(POLL_S, deadline.seconds_left))
                size = os.fstat(log.fileno()).st_size
                if has_progressed() or size > printed:
                    printed, active = size, time.monotonic()
                if process.returncode == 0:
                    ending = Ending.SUCCEEDED
                elif process.returncode is not None:
                    ending, remark = Ending.FAILED, f"\nIt ended with status {process.returncode}."
                elif time.monotonic() - active > stall_s:
                    ending, remark = Ending.FAILED, f"\nIt made no progress for {stall_s:g} s."
                elif not deadline.seconds_left:
                    ending = Ending.OUT_OF_TIME
        finally:
            # A process that is stuck in the driver may take long to die, so we don't wait for it.
            kill_session(process.pid)
        log.seek(0)
        return ending, log.read().decode(errors="replace") + remark
