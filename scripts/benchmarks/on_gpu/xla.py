"""Times a JAX function on a GPU."""

# mypy: disable-error-code="import-not-found"

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import catalog
import jax
import jax.numpy as jnp
import numpy as np
from harness.timing import Batch, quiet_card
from jax import Array
from spellings.xla import FEWER_PASSES, SPELLED_OUT, Arrays, Spelling

EXTRA_BATCHES = 3


def measure(
    spelling: Spelling, arrays: catalog.Arrays, batch: Batch | None
) -> tuple[list[Any], float | None]:
    """JAX offers neither stream capture nor events, so a batch is one program on the host's clock.

    XLA replays that program as a CUDA graph itself. Without a batch, the spelling is only run.
    """
    if batch and jax.default_backend() != "gpu":
        raise RuntimeError("JAX does not see the GPU")

    def run_in_turn(copies: list[list[Array]]) -> list[Arrays]:
        results: list[Arrays] = []
        for inputs in copies:
            if results:  # The barrier keeps XLA from fusing one run with another.
                inputs, results[-1] = jax.lax.optimization_barrier((inputs, results[-1]))
            results.append(spelling(*inputs))
        return results

    # Each run has its own inputs, or XLA would compute equal runs once.
    first = [jnp.asarray(array) for array in arrays.values()]
    copies = [[array.copy() for array in first] for _ in range(batch.runs if batch else 2)]
    if batch:
        with quiet_card():  # XLA tunes as it compiles, and remembers the winners.
            jax.jit(spelling).lower(*first).compile()
    program = jax.jit(run_in_turn).lower(copies).compile()

    def queued_us(batches: int) -> float:
        start = time.perf_counter()
        for _ in range(batches):
            results = program(copies)
        results[-1][-1].block_until_ready()
        return 1e6 * (time.perf_counter() - start)

    def sample_us() -> float:
        """The difference leaves out the first dispatch and the last wait."""
        return (queued_us(1 + EXTRA_BATCHES) - queued_us(1)) / EXTRA_BATCHES

    with quiet_card():
        results = jax.block_until_ready(program(copies)[-1])
        median_us = batch.median_us(sample_us) if batch else None
    return [np.asarray(output) for output in results], median_us


def variants(name: str) -> dict[tuple[str, str], Callable[..., Any]]:
    tables = {"spelled out": SPELLED_OUT, "fewer passes": FEWER_PASSES}
    return {("jax", label): partial(measure, t[name]) for label, t in tables.items() if name in t}
