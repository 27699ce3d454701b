"""The requests to a framework's worker, which compiles, checks and times a case.

A framework is a module of this package with `start`, `variants` and `empty_calls`.
"""

import contextlib
import gc
import importlib
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import mkl, timing
from harness.workers import Result, failure_of

from on_cpu import suites
from on_cpu.suites import Case, Run

# Freed memory stays in one heap of transparent huge pages, so a fresh output costs no page fault.
MALLOC = {"hugetlb": 1, "mmap_max": 0, "arena_max": 1, "trim_threshold": 1 << 40}
# To choose between a contender's spellings.
TRIAL_SECONDS = 0.06

# Each contender's fastest right spelling of the case that was prepared last.
fastest: dict[str, Run] = {}


def environment(threads: int, root: Path) -> dict[str, str]:
    return mkl.environment(root) | {
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{key}={x}" for key, x in MALLOC.items()),
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "JAX_PLATFORMS": "cpu",
        "PJRT_NPROC": str(threads),
    }


def seconds_queued() -> float:
    """How long this process's threads have been ready to run and without a core."""
    nanoseconds = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has ended, or Linux does not count.
            nanoseconds += int((task / "schedstat").read_text().split()[1])
    return nanoseconds / 1e9


@contextlib.contextmanager
def ending_idle() -> Iterator[None]:
    """A thread pool spins for a while after its last task, which would slow the next contender."""
    yield
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def load(framework: str) -> Any:
    return importlib.import_module(f"on_cpu.{framework}")


def start(framework: str, threads: int, root: Path) -> Result:
    version = load(framework).start(threads, root)
    # Collecting after a case need not walk all that the imports made.
    gc.freeze()
    return {"version": version}


@ending_idle()
def call_overhead_us(framework: str) -> Result:
    calls = load(framework).empty_calls()
    for run in calls.values():
        run()
    return {who: timing.host_median_us(run, 0.1) for who, run in calls.items()}


@ending_idle()
def prepare(framework: str, case: Case, timed: bool) -> Result:
    """Gives an entry for each spelling, and marks each contender's fastest right one as chosen."""
    fastest.clear()
    gc.collect()
    inputs = {name: suites.aligned_copy(x) for name, x in case.load("inputs").items()}
    entries: list[Result] = []
    right: dict[str, list[tuple[Result, Run]]] = {}
    for who, spelling, build in load(framework).variants(case, inputs):
        entries.append(entry := {"who": who, "spelling": spelling})
        try:
            run = build()
            if outputs := run():  # The copy has none.
                entry["error"] = suites.check(case, outputs)
            right.setdefault(who, []).append((entry, run))
        except Exception as failure:  # A peer's compiler may raise anything.
            entry |= failure_of(failure)
    for who, runs in right.items():
        for entry, run in 2 * runs if timed and len(runs) > 1 else ():
            trial_us = timing.host_median_us(run, TRIAL_SECONDS, fewest=1)
            entry.setdefault("trials_us", []).append(trial_us)
        entry, fastest[who] = min(runs, key=lambda pair: min(pair[0].get("trials_us", [0])))
        entry["chosen"] = True
    return {"entries": entries}


@ending_idle()
def time_round(who: str, seconds: float) -> Result:
    """The median, the rate of page faults, and the share of time spent waiting for a core."""
    began, waited = time.perf_counter(), seconds_queued()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    median_us = timing.host_median_us(fastest[who], seconds)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
    taken = time.perf_counter() - began
    return {
        "rounds_us": median_us,
        "faults_per_ms": faults / taken / 1000,
        "queued": (seconds_queued() - waited) / taken,
    }
