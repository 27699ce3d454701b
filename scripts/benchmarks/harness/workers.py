"""Worker processes, each with an environment and cores of its own.

A request names its function as "module:function", so that only the worker imports a framework. The
function returns a result, or yields several as it goes. A failed request's has the key "failure".
"""

import contextlib
import os
import pkgutil
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

Result = dict[str, Any]
# Without any, a worker may use every core that its parent may.
Cores = Sequence[int]

KEPT_CHARACTERS = 2000
LONGEST_WAIT_S = 3600
START = "import sys; sys.path[:] = sys.argv[2:]; from harness import workers; workers.serve()"


def failure_of(error: Exception) -> Result:
    return {"failure": f"{type(error).__name__}: {error}"[:KEPT_CHARACTERS]}


def answer(function: str, arguments: Sequence[Any]) -> Iterator[tuple[Result, bool]]:
    """Each result, and whether it is the last. After a generator's, the last is empty."""
    try:
        results = pkgutil.resolve_name(function)(*arguments)
        if isinstance(results, Iterator):
            yield from ((result, False) for result in results)
            results = {}
    except Exception as error:  # A peer's compiler may raise anything.
        traceback.print_exc()
        results = failure_of(error)
    yield results, True


def serve() -> None:
    pipe: Connection[Any, Any] = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            for message in answer(*pipe.recv()):
                pipe.send(message)


class Worker:
    """The process ends with `close`, or when its parent has ended and it is idle."""

    def __init__(self, environment: dict[str, str], cores: Cores = ()) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", START, str(theirs.fileno()), *sys.path],
                env=os.environ | environment,
                pass_fds=[theirs.fileno()],
                # File descriptor 2, since standard output is for the tables.
                stdout=2,
                preexec_fn=(lambda: os.sched_setaffinity(0, cores)) if cores else None,
            )

    def send(self, function: str, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self.pipe.send((function, arguments))

    def receive(self) -> tuple[Result, bool]:
        try:
            result, is_last = self.pipe.recv()
        except (EOFError, ConnectionError):
            return {"failure": f"its process ended with status {self._process.wait()}"}, True
        return result, is_last

    def ask(self, function: str, *arguments: Any) -> Result:
        """Waits for the one result. A failure ends the benchmark."""
        self.send(function, *arguments)
        if "failure" in (result := self.receive()[0]):
            raise SystemExit(f"{function} failed: {result['failure']}")
        return result

    def close(self) -> None:
        """Does not wait, since a process that is stuck in a GPU's driver may take long to die."""
        self._process.kill()
        self.pipe.close()


@dataclass(frozen=True)
class Job:
    # What `run` yields with its results.
    key: Any
    function: str
    arguments: Sequence[Any]
    environment: dict[str, str] = field(default_factory=dict)


def run(
    pools: Iterable[tuple[Sequence[Cores], Iterable[Job]]], deadline: float
) -> Iterator[tuple[Any, Result]]:
    """Yields each result as it comes, with its job's key, until the deadline.

    A pool is the cores of each of its workers, and the jobs that they share. A worker is replaced
    when a job needs another environment, and after a failure: an illegal access ends CUDA for the
    whole process, so every later job there would fail too.
    """
    busy: dict[Worker, tuple[Job, Cores, deque[Job]]] = {}

    def start(cores: Cores, jobs: deque[Job], worker: Worker | None = None) -> None:
        if jobs:
            job = jobs.popleft()
            worker = worker or Worker(job.environment, cores)
            busy[worker] = job, cores, jobs
            worker.send(job.function, *job.arguments)

    try:
        for places, listed in pools:
            jobs = deque(listed)
            for cores in places:
                start(cores, jobs)
        while busy and (left := deadline - time.monotonic()) > 0:
            ready = wait([worker.pipe for worker in busy], min(left, LONGEST_WAIT_S))
            for worker in [worker for worker in busy if worker.pipe in ready]:
                job, cores, jobs = busy[worker]
                result, is_last = worker.receive()
                if is_last:
                    del busy[worker]
                    if jobs and "failure" not in result and jobs[0].environment == job.environment:
                        start(cores, jobs, worker)
                    else:
                        worker.close()
                        start(cores, jobs)
                yield job.key, result
    finally:
        for worker in busy:
            worker.close()
