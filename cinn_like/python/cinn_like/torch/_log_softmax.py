"""Makes a backward pass compute log-probabilities again from their logits.

Autograd saves a log-softmax's result, which is often the largest tensor of a model and twice as
wide as its logits. The forward pass of a cross entropy reads one element in each row of it.
"""

from __future__ import annotations

import contextlib

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from ._op_kinds import is_view
from ._ops import Unsupported
from ._ops.literals import wide_type
from ._ops.sizes import known
from ._splice import splice

aten = torch.ops.aten

# The ops that lead only to a row's statistics.
_STATISTICS = (aten.amax.default, aten.exp.default, aten.sum.dim_IntList, aten.log.default)


def recompute_log_softmaxes(joint: fx.Graph) -> None:
    """Leaves the partitioner the logits and each row's statistics to save."""
    for node in joint.find_nodes(op="call_function", target=aten._log_softmax.default):
        if not _is_worth_recomputing(node):
            continue
        # Strides that depend on the data cannot be given to the new result.
        with contextlib.suppress(Unsupported):
            for part in splice(node, log_softmax, node.args[:2]):
                if isinstance(part.meta["val"], Tensor) and part.target not in _STATISTICS:
                    part.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE


def _is_worth_recomputing(node: fx.Node) -> bool:
    """A checkpoint has made its own choice, and a result that is returned is stored anyway."""
    result = node.meta["val"]
    return (
        any(user.target is aten._log_softmax_backward_data.default for user in node.users)
        and result.ndim > 0
        and known(result.numel() > 0)
        and "recompute" not in node.meta
        and not _is_returned(node)
    )


def _is_returned(node: fx.Node) -> bool:
    return any(user.op == "output" or (is_view(user) and _is_returned(user)) for user in node.users)


def log_softmax(x: Tensor, dim: int) -> Tensor:
    """The maximum and the logarithm stay apart, since a large maximum would absorb the other."""
    x = x.to(wide_type(x.dtype))
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()
