"""Takes samples as `cinn_like bench` does, and lets processes take turns at a GPU."""

import fcntl
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

L2_MULTIPLE = 3
FEWEST_RUNS_PER_SAMPLE = 10
WARM_UP_SAMPLES = 3
SAMPLES = 21
# On a CPU, a sample is the mean of as many runs as take this long.
SAMPLE_SECONDS = 0.002
WARM_UP_SHARE = 0.2
# Names the file by which the processes of one benchmark take turns at the GPU.
LOCK_VARIABLE = "CINN_LIKE_BENCHMARK_LOCK"

Sample = TypeVar("Sample")

held: set[Path] = set()


def take(sample: Callable[[], Sample], fewest: int, seconds: float = 0) -> list[Sample]:
    """At least so many samples, for at least so long."""
    samples: list[Sample] = []
    end = time.perf_counter() + seconds
    while len(samples) < fewest or time.perf_counter() < end:
        samples.append(sample())
    return samples


def host_median_us(run: Callable[[], object], seconds: float, fewest: int = 3) -> float:
    """For a run that has ended when it returns."""

    def sample_us() -> float:
        start, runs = time.perf_counter(), 0
        while (taken := time.perf_counter() - start) < SAMPLE_SECONDS or not runs:
            run()
            runs += 1
        return 1e6 * taken / runs

    take(sample_us, 1, WARM_UP_SHARE * seconds)
    return statistics.median(take(sample_us, fewest, seconds))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes out. This one may enter again."""
    if path in held:
        yield
        return
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        held.add(path)
        try:
            yield
        finally:
            held.remove(path)


@contextmanager
def quiet_card() -> Iterator[None]:
    """Within this, no other process of the benchmark times or tunes anything."""
    if LOCK_VARIABLE in os.environ:
        with locked(Path(os.environ[LOCK_VARIABLE])):
            yield
    else:
        yield


@dataclass(frozen=True)
class Batch:
    """A sample makes `runs` runs, cycling through `copies` sets of buffers so as to miss L2."""

    copies: int
    runs: int

    @staticmethod
    def outgrowing(l2_bytes: int, floor_bytes: int) -> "Batch":
        copies = 1 + L2_MULTIPLE * l2_bytes // floor_bytes
        return Batch(copies, copies * -(-FEWEST_RUNS_PER_SAMPLE // copies))

    def median_us(self, sample_us: Callable[[], float]) -> float:
        samples = take(sample_us, WARM_UP_SAMPLES + SAMPLES)
        return statistics.median(samples[WARM_UP_SAMPLES:]) / self.runs
