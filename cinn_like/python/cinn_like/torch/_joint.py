"""Splits a joint graph into a forward and a backward one, which recomputes what is cheap."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten


def split(joint: fx.GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
    # Autograd detaches each result that it saves, and the partitioner would recompute none of them.
    for node in joint.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.replace_all_uses_with(node.args[0], lambda user: user.op != "output")
    # The partitioner would also recompute from an input that has changed by then.
    for changed in _changed_inputs(joint.graph):
        for reader in _readers(changed):
            reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, inputs, **settings)


def _changed_inputs(graph: fx.Graph) -> list[fx.Node]:
    """A change is a copy in the graph, or a result that AOTAutograd copies after it."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    results = graph.output_node().meta.get("desc", ())
    later = [r.mutated_input for r in results if isinstance(r, InputMutationAOTOutput)]
    inputs = [node for node in graph.find_nodes(op="placeholder") if node.meta.get("desc") in later]
    return inputs + [copy.args[0] for copy in copies]


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    """Directly, or through views."""
    for user in node.users:
        if user.target is operator.getitem or getattr(user.target, "is_view", False):
            yield from _readers(user)
        elif user.op == "call_function" and user.target is not aten.copy_.default:
            yield user
