"""Matrix products."""

from __future__ import annotations

import torch

from .literals import NARROW_FLOATS
from .table import Argument, Call, is_number, lowers
from .term import Term

# ATen's own matmuls flatten the batch and the heads, and on a CPU cannot widen their sums.
_NAME = "cinn_like::batched_matmul"
torch.library.define(_NAME, "(Tensor a, Tensor b, ScalarType dtype) -> Tensor")
torch.library.impl(_NAME, "default", lambda a, b, dtype: (a.to(dtype) @ b.to(dtype)).contiguous())
torch.library.register_fake(
    _NAME, lambda a, b, dtype: a.new_empty((*a.shape[:-1], b.size(-1)), dtype=dtype)
)
MATMUL = torch.ops.cinn_like.batched_matmul.default


@lowers("mm bmm _int_mm mm.dtype bmm.dtype cinn_like::batched_matmul", cheap=False)
def matmul(call: Call, a: Term, b: Term) -> Term:
    if a.dtype in NARROW_FLOATS and call.dtype == torch.float32:
        return a.unrounded_product(b).wide()
    return call.term(a) @ call.term(b)


@lowers("mv dot vdot", cheap=False)
def times_vector(call: Call, a: Term, b: Term) -> Term:
    return (a.wide() * b.wide()).sum([a.rank - 1])


def _accumulated(call: Call, x: Term, product: Term, beta: Argument, alpha: Argument) -> Term:
    """beta * x + alpha * product. With a beta of 0, a NaN in x is ignored."""
    if is_number(alpha, 1) and is_number(beta, 1):
        return product + x.to(product.dtype)
    x, factor, scale = call.wide(x, beta, alpha)
    product = product.wide() * scale
    return product if is_number(beta, 0) else product + x * factor


@lowers("addmm baddbmm addmm.dtype baddbmm.dtype", cheap=False)
def addmm(call: Call, x: Term, a: Term, b: Term, beta: Argument, alpha: Argument) -> Term:
    # To PyTorch this is one op, so nothing rounds the product alone.
    product = a.unrounded_product(b).to(call.dtype) if a.dtype in NARROW_FLOATS else None
    return _accumulated(call, x, product or matmul(call, a, b), beta, alpha)


@lowers("addmv", cheap=False)
def addmv(call: Call, x: Term, a: Term, b: Term, beta: Argument, alpha: Argument) -> Term:
    return _accumulated(call, x, times_vector(call, a, b), beta, alpha)
