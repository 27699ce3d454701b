"""Floats as integers, with eager's results for those that the type cannot hold.

C++ leaves these undefined. What eager does is convert to an integer of 32 or 64 bits, and keep its
low bits. A GPU and an Arm processor saturate in the first step, and x86 gives the lowest integer.
"""

from __future__ import annotations

import platform
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from .term import Term

_IS_X86 = platform.machine() == "x86_64"


def to_integer(x: Term, dtype: torch.dtype) -> Term:
    is_x86 = _IS_X86 and x.context.is_on_cpu
    if dtype in (torch.uint32, torch.uint64) and not is_x86:
        return x.cast(dtype)
    if dtype == torch.uint64:
        return (x > 0).where(x.cast(dtype), to_integer(x, torch.int64).to(dtype))
    # Eager takes 64 bits for a byte. On x86 only a float64 gives another result with 32.
    is_long_byte = dtype == torch.uint8 and (x.dtype == torch.float64 or not is_x86)
    first = torch.int64 if is_long_byte or dtype in (torch.int64, torch.uint32) else torch.int32
    whole = x.cast(first)
    if is_x86:
        lowest = torch.iinfo(first).min
        whole = (x < -float(lowest)).where(whole, lowest)
    return whole.to(dtype)
