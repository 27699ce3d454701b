"""AOTAutograd wraps what we compile, to restore what its tracing took out: mutations, aliases,
subclasses and modes. That takes longer than a small region, and most graphs need none of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.schemas import MutationType, OutputType
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves


def has_modes_on(inputs: Sequence[Any]) -> bool:
    """Whether autograd or autocast would act on the ops that we leave to PyTorch. Dynamo guards on
    both. Ask before AOTAutograd starts, since it switches them off."""
    records = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    return records or torch._C._is_any_autocast_enabled()


def needs_no_wrappers(original: fx.GraphModule, traced: fx.GraphModule) -> bool:
    """Whether an inference graph takes and gives just what Dynamo's does, with no other effect."""
    context = torch._guards.TracingContext.try_get()
    if context is None or (facts := context.fw_metadata) is None:
        return False
    inputs, outputs = _ends(original, "example_value")
    traced_inputs, traced_outputs = _ends(traced, "val")
    return (
        isinstance(original.graph.output_node().args[0], tuple | list)
        and (len(inputs), len(outputs)) == (len(traced_inputs), len(traced_outputs))
        and all(type(value) is FakeTensor for value in (*inputs, *outputs))
        and all(info.mutation_type == MutationType.NOT_MUTATED for info in facts.input_info)
        and all(info.output_type == OutputType.non_alias for info in facts.output_info)
        and not (facts.tokens or facts.dynamic_outputs or facts.is_rng_op_functionalized)
        and facts.grad_enabled_mutation is None
    )


def _ends(module: fx.GraphModule, key: str) -> tuple[list[Any], list[Any]]:
    """What is known of each input and output; None for one that is no node."""
    inputs = module.graph.find_nodes(op="placeholder")
    outputs = tree_leaves(module.graph.output_node().args)
    return (
        [node.meta.get(key) for node in inputs],
        [node.meta.get(key) if isinstance(node, fx.Node) else None for node in outputs],
    )
