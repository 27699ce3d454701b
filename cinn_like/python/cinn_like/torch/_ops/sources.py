"""Ops that make a tensor from numbers alone."""

from __future__ import annotations

import torch

from .table import Argument, Call, is_number, lowers
from .term import Term, iota

# What `empty` holds is undefined, so zeros will do.
lowers(
    "zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided "
    "new_empty_strided empty_permuted _efficientzerotensor"
)(lambda call, *sizes: call.term(0))
lowers("ones ones_like new_ones")(lambda call, *sizes: call.term(1))


@lowers("full full_like new_full scalar_tensor fill.Scalar fill.Tensor")
def full(call: Call, *arguments: Argument) -> Term:
    return call.term(arguments[-1])


@lowers("arange.start arange.start_step")
def arange(call: Call, start: Argument, end: Argument, step: Argument = 1) -> Term:
    (count,) = call.shape
    whole = all(isinstance(x, int | torch.SymInt) for x in (start, step))
    if whole and is_number(step, 1):
        return iota(call.context, count, start)
    dtype = torch.float64 if call.dtype.is_floating_point and not whole else torch.int64
    return iota(call.context, count).to(dtype) * call.term(step, dtype) + call.term(start, dtype)


lowers("arange")(lambda call, end: arange(call, 0, end))
lowers("prims::iota")(lambda call, count, start, step, grad: arange(call, start, None, step))


@lowers("eye eye.m")
def eye(call: Call, *sizes: Argument) -> Term:
    rows, columns = (iota(call.context, size) for size in call.shape)
    return rows.along(0, 2).equals(columns)
