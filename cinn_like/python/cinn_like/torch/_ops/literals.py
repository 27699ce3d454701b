"""Python's numbers as elements of a tensor's type."""

from __future__ import annotations

import math

import torch

NARROW_FLOATS = (torch.float16, torch.bfloat16)
# These can only be moved and converted.
FLOAT8S = (torch.float8_e4m3fn, torch.float8_e5m2)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    """The type that PyTorch computes `dtype` in."""
    return torch.float32 if dtype in NARROW_FLOATS else dtype


def as_element(number: float, dtype: torch.dtype) -> float:
    """What a cast to `dtype` gives: floats round or overflow, and integers wrap."""
    if dtype == torch.bool:
        return bool(number)
    if dtype.is_floating_point:
        return _rounded(float(number), torch.finfo(dtype))
    limits = torch.iinfo(dtype)
    whole = int(number) if math.isfinite(number) else limits.min
    return (whole - limits.min) % (1 << limits.bits) + limits.min


def _rounded(number: float, limits: torch.finfo) -> float:
    if limits.bits == 64 or not math.isfinite(number):
        return number
    if abs(number) > 2 * limits.max:
        return math.copysign(math.inf, number)
    spacing = math.ldexp(limits.eps, math.frexp(max(abs(number), limits.tiny))[1] - 1)
    nearest = round(abs(number) / spacing) * spacing
    return math.copysign(nearest if nearest <= limits.max else math.inf, number)


def lowest(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return -math.inf
    return False if dtype == torch.bool else torch.iinfo(dtype).min
