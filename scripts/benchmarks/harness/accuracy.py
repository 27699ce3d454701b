"""How far a result is from the expected one. A NaN gives an error of NaN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# The share of quantised values that may round the other way at a tie.
TIES = 1e-3


def by_rule(actual: Array, expected: Array) -> float:
    """The least tolerance at which the accuracy rule of `--check` passes every element."""
    if expected.dtype == np.int8:
        steps = np.abs(actual.astype(np.int16) - expected)
        ties_only = steps.max() <= 1 and np.count_nonzero(steps) <= TIES * steps.size
        return 0.0 if ties_only else float(steps.max())
    # In pieces that stay in the cache, which is several times as fast.
    count = 1 + expected.size // (1 << 15)
    got, want = (np.array_split(np.ravel(x), count) for x in (actual, expected))
    rms = (sum(float(np.square(w).sum()) for w in want) / expected.size) ** 0.5
    errors = [np.max(np.abs(g - w) / (np.abs(w) + rms)) for g, w in zip(got, want, strict=True)]
    return float(np.max(errors))


def by_norm(actual: Array, expected: Array) -> float:
    """Relative, in the 2-norm."""
    wide = expected.astype(np.float64)
    return float(np.linalg.norm(actual - wide) / np.linalg.norm(wide))


def type_of(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def check(
    measure: Callable[[Array, Array], float],
    tolerance: float,
    actual: Iterable[tuple[str, Array]],
    expected: Iterable[tuple[str, Array]],
) -> float:
    """Each output is its `type_of`, and its values or a sample of them.

    Returns the worst error, or raises ValueError.
    """
    errors = []
    for (got_type, got), (wanted_type, want) in zip(actual, expected, strict=True):
        if got_type != wanted_type:
            raise ValueError(f"an output is {got_type}, not {wanted_type}")
        errors.append(measure(got, want))
    if not (error := float(np.max(errors))) <= tolerance:
        raise ValueError(f"its results differ by {error:.2g}")
    return error
