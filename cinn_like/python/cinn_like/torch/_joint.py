"""Splits a joint graph into a forward and a backward one, which recomputes what is cheap.

PyTorch's partitioner chooses what to save. It assumes that any op gives the same result when it
runs again. That is false if it draws random numbers, or reads an input that has changed since.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import compile_utils, partitioners
from torch.utils.checkpoint import CheckpointPolicy

from ._attention_dropout import DROPOUT_ATTENTION
from ._changes import changed_inputs
from ._flex_attention import drop_block_lists
from ._heads import mark_heads
from ._log_softmax import recompute_log_softmaxes
from ._op_kinds import is_view
from ._options import Options
from ._seeded_draws import SEEDED_RAND, seed_checkpointed_draws
from ._survey import COLLECTIVE_NAMESPACES

aten = torch.ops.aten

_choose_saved_values = partitioners.choose_saved_values_set
_functionalize_rng_ops = partitioners.functionalize_rng_ops


def split(options: Options, joint: fx.GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
    # Autograd detaches each result that it saves, and the partitioner would recompute none of them.
    for node in joint.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.replace_all_uses_with(node.args[0], lambda user: user.op != "output")
    mark_heads(joint.graph, options.saved_logits_bytes)
    recompute_log_softmaxes(joint.graph)
    drop_block_lists(joint.graph)
    seed_checkpointed_draws(joint.graph)

    draws = [node for node in joint.graph.nodes if _may_be_random(node)]
    pinned = [node for node in draws if not (partitioners.must_recompute(node) and _repeats(node))]
    pinned += [reader for changed in changed_inputs(joint.graph) for reader in _readers(changed)]
    for node in pinned:
        _pin(node)

    # The partitioner merges equal nodes, and its list of the random ops to keep apart has gaps.
    random_ops = {compile_utils.get_aten_target(node) for node in draws}
    # None of these has a hook. Dynamo compiles one graph at a time, so no other sees the patches.
    with (
        mock.patch.object(compile_utils, "rand_ops", [*compile_utils.rand_ops, *random_ops]),
        mock.patch.object(partitioners, "choose_saved_values_set", _saved_values),
        mock.patch.object(partitioners, "functionalize_rng_ops", _restoring_generators),
    ):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **settings)


def _restoring_generators(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Has PyTorch restore its generator only for the recomputed ops that draw from it. It would do
    so for an attention without dropout too, and then run that itself."""
    for node in joint.graph.nodes:
        if partitioners.must_recompute(node) and not _is_random(node):
            del node.meta["recompute"]
    return _functionalize_rng_ops(joint, *args, **kwargs)


def _pin(node: fx.Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # A checkpoint marks each of several results too, and no cut could satisfy both marks.
    for user in node.users:
        if user.target is operator.getitem and partitioners.must_recompute(user):
            _pin(user)


def _repeats(node: fx.Node) -> bool:
    """Whether it gives the same result when a checkpoint runs it again. PyTorch restores the
    generator only for an op with the tag. A collective draws nothing, and FSDP relies on gathering
    its weights again."""
    if node.target in (SEEDED_RAND, DROPOUT_ATTENTION):
        return True
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return True
    # An op that changes a tensor, or has an effect, is an argument of a higher-order one.
    ops = [op for op in (node.target, *node.args) if isinstance(op, torch._ops.OpOverload)]
    return any(op.namespace in COLLECTIVE_NAMESPACES for op in ops)


def _is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Attention has the tag even without dropout.
    for index, argument in enumerate(node.target._schema.arguments):  # type: ignore[union-attr]
        if argument.name == "dropout_p":
            default = node.kwargs.get(argument.name, argument.default_value)
            return bool((node.args[index] if index < len(node.args) else default) != 0)
    return True


def _may_be_random(node: fx.Node) -> bool:
    """A library's own op, or the body of a higher-order one, may be so without saying it."""
    if isinstance(node.target, torch._ops.OpOverload):
        return _is_random(node) or node.target.namespace not in ("aten", "prims")
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    """Directly, or through views."""
    for user in node.users:
        if user.target is operator.getitem or is_view(user):
            yield from _readers(user)
        elif user.op == "call_function" and user.target is not aten.copy_.default:
            yield user


def _saved_values(graph: fx.Graph, facts: Any, *args: Any, **kwargs: Any) -> list[fx.Node]:
    """The partitioner's choice, and each MUST_SAVE value that it would have computed again. It does
    that under a small memory budget, and with a value that only the backward pass reads."""
    chosen = _choose_saved_values(graph, facts, *args, **kwargs)
    saved = dict.fromkeys(node for node in chosen if not _has_several_results(node))
    needed = {node for node in facts.required_bw_nodes if node.op != "output"}
    for node in reversed(graph.nodes):
        if node not in needed or node in saved:
            continue
        is_forward = facts.is_required_fw(node) or node.meta.get("partitioner_tag") == "is_forward"
        if is_forward and _must_be_saved(node) and not _has_several_results(node):
            saved[node] = None
        else:
            needed.update(node.all_input_nodes)
    return list(saved)


def _has_several_results(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), tuple | list)


def _must_be_saved(node: fx.Node) -> bool:
    if node.meta.get("val") is None:
        return False
    is_marked = node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE
    is_part = node.target is operator.getitem
    return is_marked or (is_part and _must_be_saved(node.all_input_nodes[0]))
