"""Finds the inputs that a graph from AOTAutograd changes."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput


def changed_inputs(graph: fx.Graph) -> list[fx.Node]:
    """A change is a copy in the graph, or a result that AOTAutograd copies after it."""
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    results = map(_whole, graph.output_node().meta.get("desc") or ())
    later = [r.mutated_input for r in results if isinstance(r, InputMutationAOTOutput)]
    inputs = [n for n in graph.find_nodes(op="placeholder") if _whole(n.meta.get("desc")) in later]
    return inputs + [copy.args[0] for copy in copies]


def _whole(description: Any) -> Any:
    """The description of a tensor subclass, given that of one of its parts."""
    return _whole(description.base) if hasattr(description, "base") else description
