"""The method of `cinn_like bench`, for timing its peers alike."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

L2_MULTIPLE = 3
FEWEST_RUNS_PER_SAMPLE = 10
WARM_UP_SAMPLES = 3
SAMPLES = 21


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
