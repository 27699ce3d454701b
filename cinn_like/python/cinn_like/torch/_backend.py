"""Takes Dynamo's graph through AOTAutograd, and compiles the graphs that come out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad

from .._errors import UnsupportedError
from ._compile import compile_graph
from ._cpu_attention import attention_kept_whole
from ._decompositions import DECOMPOSITIONS
from ._encoder_shapes import register_encoder_shapes
from ._joint import split
from ._options import Options
from ._overlaps import Overlap, changed_if_merged, guarded, sharing
from ._report import report_overlap
from ._wrappers import has_modes_on, needs_no_wrappers

# Dynamo needs them before it first calls the backend.
register_encoder_shapes()


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """For `torch.compile`, which passes on its `mode` and `options`."""
    if torch._functorch.config.bypass_autograd_cache_key:
        raise UnsupportedError(
            "aot_compile can store only Inductor's code. To compile ahead of time, give the module "
            "or its torch.export program to cinn_like.compile, and save the result"
        )
    chosen = Options.parse(options or {}, mode or "default")
    has_modes = has_modes_on(example_inputs)
    bare: Callable[[list[Any]], Any] | None = None
    changed: set[int] = set()

    def compile_for(phase: str, graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        nonlocal bare, changed
        if phase == "forward":
            _donate_nothing()
        function = compile_graph(graph, phase, chosen)
        if phase == "backward":
            return function
        changed = changed_if_merged(graph.graph, len(example_inputs))
        if phase == "inference" and not has_modes and needs_no_wrappers(module, graph):
            bare = function
        return guarded(function, graph.graph)

    trace = aot_autograd(
        inference_compiler=partial(compile_for, "inference"),
        fw_compiler=partial(compile_for, "forward"),
        bw_compiler=partial(compile_for, "backward"),
        partition_fn=partial(split, chosen),
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    with attention_kept_whole():
        wrapped = trace(module, example_inputs)
    traced_sharing = sharing(example_inputs, changed) if changed else None

    def run(*inputs: Any) -> Any:
        # Dynamo does not see forward-mode tangents, and compiled code would drop them.
        if forward_ad._current_level >= 0:
            return module(*inputs)
        if bare is not None:
            return bare([*inputs])
        try:
            if traced_sharing is None or traced_sharing == sharing(inputs, changed):
                return wrapped(*inputs)
        except Overlap:
            pass
        report_overlap(chosen)
        return module(*inputs)

    return run


def _donate_nothing() -> None:
    """AOTAutograd assumes that we overwrite saved tensors, and would refuse `retain_graph`."""
    context = torch._guards.TracingContext.try_get()
    if context and context.fw_metadata and context.fw_metadata.bw_donated_idxs:
        context.fw_metadata.bw_donated_idxs.clear()
