"""Runs jobs in worker processes, and replaces a worker after a failure.

An illegal access ends CUDA for the whole process, so every later job there would fail too.
multiprocessing.Pool would reuse such a worker, and would wait for ever for one that has crashed.
"""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

# A failed job's has the key "failure".
Result = dict[str, Any]


def serve(function: Callable[[Any], Result], pipe: Connection) -> None:
    while True:
        pipe.send(function(pipe.recv()))


class Worker:
    def __init__(self, function: Callable[[Any], Result], jobs: deque[Any]) -> None:
        """Starts on the first of `jobs`, which it shares with others."""
        self.jobs = jobs
        spawn = multiprocessing.get_context("spawn")
        self.pipe, theirs = spawn.Pipe()
        self.process = spawn.Process(target=serve, args=(function, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.take_job()

    def take_job(self) -> None:
        self.job = self.jobs.popleft()
        self.pipe.send(self.job)

    def result(self) -> Result:
        try:
            return dict(self.pipe.recv())
        except (EOFError, ConnectionError):
            self.process.join()
            return {"failure": f"its process ended with status {self.process.exitcode}"}

    def stop(self) -> None:
        self.process.kill()
        self.pipe.close()


def run(
    function: Callable[[Any], Result], pools: Iterable[tuple[int, Iterable[Any]]], deadline: float
) -> Iterator[tuple[Any, Result]]:
    """Yields each job and its result as it ends, until the deadline.

    A pool is a number of workers, and the jobs that they share.
    """
    busy: list[Worker] = []
    try:
        for count, listed in pools:
            jobs = deque(listed)
            busy += [Worker(function, jobs) for _ in range(min(count, len(jobs)))]
        while busy and (left := deadline - time.monotonic()) > 0:
            ready = wait([worker.pipe for worker in busy], left)
            for worker in [worker for worker in busy if worker.pipe in ready]:
                job, result = worker.job, worker.result()
                if worker.jobs and "failure" not in result:
                    worker.take_job()
                else:
                    worker.stop()
                    busy.remove(worker)
                    if worker.jobs:
                        busy.append(Worker(function, worker.jobs))
                yield job, result
    finally:
        for worker in busy:
            worker.stop()
