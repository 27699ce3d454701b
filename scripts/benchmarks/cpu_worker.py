"""A framework in a process of its own, which compiles, checks and times a case on request.

The framework is a module cpu_NAME with `start`, `variants` and `empty_calls`.
"""

import contextlib
import gc
import importlib
import os
import resource
import statistics
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import cpu_cases
from cpu_cases import Case, Run

# Freed memory stays in one heap of transparent huge pages, so a fresh output costs no page fault.
MALLOC = {"hugetlb": 1, "mmap_max": 0, "arena_max": 1, "trim_threshold": 1 << 40}
WARM_UP_SHARE = 0.2
FEWEST_SAMPLES = 3
# As in `cinn_like bench`, a sample is the mean of as many runs as take this long.
SAMPLE_SECONDS = 0.002
# To choose between a contender's spellings.
TRIAL_SECONDS = 0.06


def time_runs(run: Run, seconds: float, fewest: int = FEWEST_SAMPLES) -> list[float]:
    """The microseconds of a run, for each sample after a warm-up."""
    warm = time.perf_counter() + WARM_UP_SHARE * seconds
    while time.perf_counter() < warm:
        run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < fewest:
        runs = 0
        while (taken := time.perf_counter() - start) < SAMPLE_SECONDS or not runs:
            run()
            runs += 1
        times.append(1e6 * taken / runs)
    return times


def seconds_queued() -> float:
    """How long this process's threads have been ready to run and without a core."""
    nanoseconds = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has ended, or Linux does not count.
            nanoseconds += int((task / "schedstat").read_text().split()[1])
    return nanoseconds / 1e9


def wait_until_idle() -> None:
    """A thread pool spins for a while after its last task, which would slow the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


class Framework:
    """The worker's side. Each public method is a request."""

    def __init__(self, name: str) -> None:
        self._module = importlib.import_module(f"cpu_{name}")
        self._fastest: dict[str, Run] = {}

    def start(self, threads: int, root: Path) -> str:
        """Returns the framework's version."""
        version: str = self._module.start(threads, root)
        # Collecting after a case need not walk all that the imports made.
        gc.freeze()
        return version

    def call_overhead_us(self) -> dict[str, float]:
        calls = self._module.empty_calls()
        for run in calls.values():
            run()
        return {who: statistics.median(time_runs(run, 0.1)) for who, run in calls.items()}

    def write_expected(self, case: Case) -> None:
        self._module.write_expected(case)

    def prepare(self, case: Case, timed: bool) -> dict[str, dict[str, Any]]:
        """Keeps each contender's fastest right spelling, and tells how each spelling did."""
        self._fastest.clear()
        gc.collect()
        inputs = {name: cpu_cases.aligned_copy(x) for name, x in case.load("inputs").items()}
        outcomes: dict[str, dict[str, Any]] = {}
        right: dict[str, dict[str, Run]] = {}
        for who, spelling, build in self._module.variants(case, inputs):
            outcome: dict[str, Any] = {}
            outcomes.setdefault(who, {"spellings": {}})["spellings"][spelling] = outcome
            try:
                run = build()
                if outputs := run():  # The copy has none.
                    outcome["error"] = cpu_cases.check(case, outputs)
                right.setdefault(who, {})[spelling] = run
            except Exception as failure:  # A peer's compiler may raise anything.
                outcome["failure"] = f"{type(failure).__name__}: {failure}"[:1000]
        for who, runs in right.items():
            trials: dict[str, list[float]] = {spelling: [] for spelling in runs}
            for spelling in 2 * list(runs) if timed and len(runs) > 1 else ():
                trials[spelling].append(
                    statistics.median(time_runs(runs[spelling], TRIAL_SECONDS, fewest=1))
                )
                outcomes[who]["spellings"][spelling]["trials_us"] = trials[spelling]
            best = outcomes[who]["spelling"] = min(runs, key=lambda s: min(trials[s], default=0))
            self._fastest[who] = runs[best]
        return outcomes

    def time_round(self, who: str, seconds: float) -> dict[str, float]:
        """The median, the rate of page faults, and the share of time spent waiting for a core."""
        start, waited = time.perf_counter(), seconds_queued()
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        times = time_runs(self._fastest[who], seconds)
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        taken = time.perf_counter() - start
        return {
            "rounds_us": statistics.median(times),
            "faults_per_ms": faults / taken / 1000,
            "queued": (seconds_queued() - waited) / taken,
        }


class Worker:
    """The benchmark's side. The process ends with `close`, or when the benchmark does."""

    def __init__(self, name: str, threads: int, root: Path) -> None:
        self.name = name
        environment = os.environ | {
            "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{key}={x}" for key, x in MALLOC.items()),
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "JAX_PLATFORMS": "cpu",
            "PJRT_NPROC": str(threads),
        }
        self._connection, theirs = Pipe()
        with theirs:
            words = [sys.executable, __file__, name, str(theirs.fileno())]
            self._process = subprocess.Popen(
                words, env=environment, pass_fds=[theirs.fileno()], stdout=sys.stderr
            )

    def ask(self, request: str, *arguments: Any) -> Any:
        try:
            self._connection.send((request, arguments))
            return self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise SystemExit(f"The process for {self.name} ended with status {status}") from None

    def close(self) -> None:
        self._connection.close()
        self._process.terminate()
        self._process.wait()


def serve(name: str, connection: "Connection[Any, Any]") -> None:
    framework = Framework(name)
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            request, arguments = connection.recv()
            answer = getattr(framework, request)(*arguments)
            wait_until_idle()
            connection.send(answer)


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
