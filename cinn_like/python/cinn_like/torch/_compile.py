"""From one graph of ATen ops to the function that runs it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import fx

from .._cancel import Cancellation
from .._errors import Error, OutOfMemoryError, UnsupportedError
from .._native import Program, Session
from ._assemble import assemble
from ._call import Call
from ._complex import split_complex_numbers
from ._controls import control_flags, raise_if_users_mistake, warn_of_unused
from ._cuts import cuts_to_free_saved_tensors
from ._divisors import check_divisors
from ._flex_attention import expand_flex_attention
from ._gradient_order import put_weight_gradients_first
from ._heads import loop_over_classes, mark_heads, pad_odd_classes
from ._inspection import Inspection
from ._names import describe, op_name
from ._ops import DTYPES
from ._options import Options
from ._partition import Region, partition
from ._report import CompiledRegion, Fallback, Report, forbid, publish
from ._survey import Role, Survey, bytes_moved, survey
from ._tied_embeddings import join_tied_gradients

# Each compilation has a thread for every core, but a small region has few kernels to give them.
_REGIONS_AT_ONCE = 4
# Nobody waits for a region on a GPU. As in eager, a bad index there fails the next synchronisation.
_ON_FAULT = "--on_fault=trap"
# An op that falls back is costly if its tensors are this share of those of all the graph's ops.
_COSTLY_SHARE = 0.1
_FEWEST_COSTLY_BYTES = 1 << 20


def compile_graph(module: fx.GraphModule, phase: str, options: Options) -> Callable[..., Any]:
    """The function takes a list of the graph's arguments, and empties it."""

    def compile_body(body: fx.Graph) -> Callable[..., Any]:
        return _compile(fx.GraphModule({}, body), phase, options, is_body=True)

    if phase == "inference":
        mark_heads(module.graph, options.saved_logits_bytes)
    if phase == "backward":
        join_tied_gradients(module.graph)
        put_weight_gradients_first(module.graph)
    loop_over_classes(module.graph, compile_body)
    return _compile(module, phase, options, is_body=False)


def _compile(
    module: fx.GraphModule, phase: str, options: Options, is_body: bool
) -> Callable[..., Any]:
    """What the compiler refuses goes to PyTorch, and the rest is split and compiled again."""
    start = time.perf_counter()
    pad_odd_classes(module.graph)
    split_complex_numbers(module.graph)
    refused = expand_flex_attention(module)
    check_divisors(module.graph)
    may_cut = phase == "backward" and not is_body
    while True:
        found = survey(module, options, refused)
        fallbacks = _fallbacks(found, refused)
        forbid(phase, fallbacks, options)
        steps = partition(found, cuts_to_free_saved_tensors(found) if may_cut else ())
        regions = [step for step in steps if isinstance(step, Region)]
        calls, refusals = _open_all(regions, phase, options)
        if not refusals:
            break
        refused |= refusals

    if not is_body:
        warn_of_unused(phase, options, [region.lowering.graph for region in regions])
    function = assemble(module, found, steps, calls)
    compiled = [CompiledRegion(r.lowering.graph, _flags(r, options)) for r in regions]
    publish(Report(phase, compiled, fallbacks, time.perf_counter() - start), options)
    return function


def _fallbacks(found: Survey, refused: dict[fx.Node, str]) -> list[Fallback]:
    moved = {
        n: bytes_moved(n) for n, f in found.findings.items() if f.role is Role.COMPUTED or f.reason
    }
    by_op: Counter[str] = Counter()
    for node in (nodes := [node for node in moved if found.findings[node].reason]):
        by_op[op_name(node)] += moved[node]
    least = max(_COSTLY_SHARE * sum(moved.values()), _FEWEST_COSTLY_BYTES)
    return [
        Fallback(
            op_name(n),
            describe(n),
            found.findings[n].reason or "",
            n in refused,
            by_op[op_name(n)] >= least,
        )
        for n in nodes
    ]


def _flags(region: Region, options: Options) -> list[str]:
    pairs = ",".join(f"{output.name}={old.name}" for output, old in region.updates.items())
    flags = options.compile_flags(region.device) + control_flags(options, region.lowering.graph)
    return flags + ([f"--in_place={pairs}"] if pairs else [])


def _open_all(
    regions: Sequence[Region], phase: str, options: Options
) -> tuple[dict[Region, Call], dict[fx.Node, str]]:
    """The calls, and the nodes to blame for the regions that got none."""
    calls: dict[Region, Call] = {}
    refusals: dict[fx.Node, str] = {}
    with ThreadPoolExecutor(_REGIONS_AT_ONCE) as pool, Cancellation() as cancellation:
        looks = {region: Inspection(phase, options, _flags(region, options)) for region in regions}
        programs = [
            pool.submit(
                cancellation.run, Program.from_graph, region.lowering.graph, look.compile_flags()
            )
            for region, look in looks.items()
        ]
        for region, compiling in zip(regions, programs, strict=True):
            try:
                _check_outputs(region, program := compiling.result())
                session = Session(program, [*options.session_flags(region.device), _ON_FAULT])
                calls[region] = looks[region].open(region, program, session)
            except OutOfMemoryError:
                raise
            except Error as error:
                raise_if_users_mistake(error)
                blamed = [node for node in region.nodes if f"'{describe(node)}" in str(error)]
                reason = f"the compiler refused {'it' if blamed else 'its region'}: {error}"
                refusals |= dict.fromkeys(blamed or region.nodes, reason)
    for region, compiled in zip(regions, programs, strict=True) if not refusals else ():
        looks[region].explain(compiled.result())
    return calls, refusals


def _check_outputs(region: Region, program: Program) -> None:
    """A run would refuse such a result too, but too late to fall back."""
    for (node, layout), spec in zip(region.lowering.outputs.items(), program.outputs, strict=True):
        known = [(a, b) for a, b in zip(layout.declared, spec.shape) if type(a) is type(b)]  # noqa: B905
        is_same = len(layout.declared) == len(spec.shape) and all(a == b for a, b in known)
        if spec.dtype != DTYPES[layout.dtype] or not is_same:
            raise UnsupportedError(
                f"'{describe(node)}' is {spec.dtype}{list(spec.shape)}, "
                f"but PyTorch gives {DTYPES[layout.dtype]}{list(layout.declared)}"
            )
