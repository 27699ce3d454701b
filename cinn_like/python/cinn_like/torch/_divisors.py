"""Makes an integer division by zero fail, as it does in eager PyTorch on the CPU.

Our kernels give zero for one. On a GPU eager reports nothing either, so those get no check.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._names import describe
from ._ops import DTYPES
from ._ops.literals import as_element

aten = torch.ops.aten

_DIVISIONS = (aten.div, aten.floor_divide, aten.fmod, aten.remainder)


def check_divisors(graph: fx.Graph) -> None:
    """Adds an assertion after each division. The region finds whether all divisors are nonzero."""
    for node in list(graph.nodes):
        if getattr(node.target, "overloadpacket", None) in _DIVISIONS and _may_fail(node):
            with graph.inserting_before(node.next):
                _assert_nonzero(node)


def _may_fail(division: fx.Node) -> bool:
    result, divisor = division.meta.get("val"), division.args[1]
    if not isinstance(result, torch.Tensor) or not result.is_cpu or result.dtype not in DTYPES:
        return False
    if result.dtype.is_floating_point or statically_known_true(result.numel() == 0):
        return False
    if isinstance(divisor, int):
        return as_element(divisor, result.dtype) == 0
    assert isinstance(divisor, fx.Node)
    size = divisor.meta["val"]
    is_size = isinstance(size, torch.SymInt) and result.dtype == torch.int64
    return not (is_size and statically_known_true(size > 0))


def _assert_nonzero(division: fx.Node) -> None:
    result, divisor = division.meta["val"], division.args[1]

    def add(op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = division.graph.call_function(op, args, kwargs)
        with result.fake_mode:
            value = op(*fx.node.map_arg(args, lambda arg: arg.meta["val"]), **kwargs)
        origin = ("stack_trace", "nn_module_stack", "fwd_nn_module_stack")
        node.meta = {key: division.meta.get(key) for key in origin} | {"val": value}
        return node

    if not (isinstance(divisor, fx.Node) and isinstance(divisor.meta["val"], torch.Tensor)):
        divisor = add(aten.scalar_tensor.default, divisor, dtype=torch.int64, device=result.device)
    # The divisor counts in the result's type, and not at all if the result is empty.
    divisor = add(aten._to_copy.default, divisor, dtype=result.dtype)
    if not statically_known_true(result.numel() > 0):
        divisor = add(aten.mul.Tensor, add(aten.ones_like.default, division), divisor)
    message = f"ZeroDivisionError: {describe(division)}"
    add(aten._assert_async.msg, add(aten.all.default, divisor), message)
