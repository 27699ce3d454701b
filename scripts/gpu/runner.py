"""Takes the stages through a call's time, and enters each step in the record as it ends."""

import os
import shlex
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .plan import Stage
from .process import Deadline
from .record import UNFINISHED, Fields, Record, Status, failures_of
from .steps import Attempt, Step


@dataclass(frozen=True)
class Runner:
    record: Record
    environment: dict[str, str]
    revision: str
    stall_s: float

    def run(self, stages: list[Stage], deadline: Deadline) -> None:
        """First each new stage has its share of the time. What is left goes to them in order."""
        budget_s = deadline.seconds_left
        for stage in stages:
            if stage.share and all(self.status(step) == Status.NOT_RUN for step in stage.steps):
                self.run_stage(stage, deadline.within(stage.share * budget_s))
        for stage in stages:
            self.run_stage(stage, deadline)

    def status(self, step: Step) -> Status:
        return Status(self.record.step(step.name)["status"])

    def run_stage(self, stage: Stage, deadline: Deadline) -> None:
        left = [step for step in stage.steps if self.status(step) in UNFINISHED]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if stage.side_by_side else 1) as pool:
            list(pool.map(partial(self.run_step, deadline=deadline), left))

    def run_step(self, step: Step, deadline: Deadline) -> None:
        if not deadline.seconds_left:
            return
        start = time.monotonic()
        entry = self.attempt(step, deadline)
        seconds = self.record.step(step.name).get("seconds", 0) + time.monotonic() - start
        settings = [f"{name}={value}" for name, value in step.variables.items()]
        command = shlex.join(settings + step.words)
        entry |= {"seconds": round(seconds, 1), "revision": self.revision, "command": command}
        self.record.set_step(step.name, entry)
        lines = [f"{step.name:64} {entry['status']}", *failures_of(entry)]
        print("\n    ".join(lines) + "\n", end="", flush=True)

    def attempt(self, step: Step, deadline: Deadline) -> Fields:
        if lacking := step.lacking():
            return {"status": Status.UNAVAILABLE, "output": f"It needs {', '.join(lacking)}."}
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # A process that is killed leaves its temporary files behind.
            environment = self.environment | {"TMPDIR": scratch}
            try:
                return step.run(
                    Attempt(self.record, deadline, environment, Path(scratch), self.stall_s)
                )
            except (OSError, ValueError, KeyError) as error:
                return {"status": Status.FAILED, "output": f"Its files are unusable: {error!r}"}
