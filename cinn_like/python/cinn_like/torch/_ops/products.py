"""Matrix products."""

from __future__ import annotations

import torch

from .interface import Unsupported
from .literals import FLOAT8S, NARROW_FLOATS
from .sizes import Size, replaced, same
from .table import Argument, Call, is_number, lowers
from .term import Term

_BLOCK = 128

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


@lowers("_scaled_mm", cheap=False)
def scaled_matmul(
    call: Call,
    a: Term,
    b: Term,
    left: Term,
    right: Term,
    bias: Term | None,
    result_scale: Term | None,
    _is_fast: bool,
) -> Term:
    """Each scale is one number, one for each row or column, or one for each block."""
    if result_scale is not None and call.dtype in FLOAT8S:
        raise Unsupported("it scales its result")
    if left.dtype != torch.float32 or right.dtype != torch.float32:
        raise Unsupported("its scales are not float32")
    a, b = a.to(torch.float32), b.to(torch.float32)
    if (left.rank < 2 or same(left.shape[1], 1)) and (right.rank < 2 or same(right.shape[0], 1)):
        product = (a @ b) * (_over_blocks(left, a.shape[0], 1) * _over_blocks(right, 1, b.shape[1]))
    else:
        product = (a * _over_blocks(left, *a.shape)) @ (b * _over_blocks(right, *b.shape))
    if bias is not None:
        product = product + bias.to(torch.float32)
    if call.dtype in FLOAT8S and not call.context.is_on_cpu:
        # cuBLASLt saturates.
        limit = torch.finfo(call.dtype).max
        return product.map("max", -limit).map("min", limit)
    return product


def _over_blocks(scale: Term, *shape: Size) -> Term:
    """Shaped to broadcast. An axis has 1, every element's own, or one for each 128."""
    if scale.rank < 2:
        return scale.reshape(())
    for axis, size in enumerate(shape):
        count = scale.shape[axis]
        if same(count, 1) or same(count, size):
            continue
        if not same(count, (size + _BLOCK - 1) // _BLOCK):
            raise Unsupported("its scales are padded or swizzled")
        spread = scale.unsqueeze(axis + 1)
        spread = spread.broadcast(replaced(spread.shape, axis + 1, _BLOCK))
        scale = spread.reshape(replaced(scale.shape, axis, count * _BLOCK)).slice(axis, 0, size)
    return scale


@lowers("_weight_int8pack_mm", cheap=False)
def int8_weights(call: Call, x: Term, weights: Term, scales: Term) -> Term:
    columns = call.term(weights).permute([1, 0])
    product = x.unrounded_product(columns).wide() if x.dtype in NARROW_FLOATS else x @ columns
    return product * scales.wide()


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
