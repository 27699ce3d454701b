"""The method of `cinn_like bench`, for timing its peers alike."""

import fcntl
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

L2_MULTIPLE = 3
FEWEST_RUNS_PER_SAMPLE = 10
WARM_UP_SAMPLES = 3
SAMPLES = 21
# Names the file by which the processes of one benchmark take turns at the GPU.
LOCK_VARIABLE = "CINN_LIKE_BENCHMARK_LOCK"

held: set[Path] = set()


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
        samples = [sample_us() for _ in range(WARM_UP_SAMPLES + SAMPLES)]
        return statistics.median(samples[WARM_UP_SAMPLES:]) / self.runs
