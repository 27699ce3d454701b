"""From one graph of ATen ops to the function that runs it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import fx

from .._errors import Error, OutOfMemoryError, UnsupportedError
from .._native import Program, Session
from ._assemble import assemble
from ._call import Call
from ._names import describe, op_name
from ._ops import DTYPES
from ._options import Options
from ._partition import Region, partition
from ._report import CompiledRegion, Fallback, Report, forbid, publish
from ._survey import Survey, survey

# Each compilation has a thread for every core, but a small region has few kernels to give them.
_REGIONS_AT_ONCE = 4


def compile_graph(module: fx.GraphModule, phase: str, options: Options) -> Callable[..., Any]:
    """What the compiler refuses goes to PyTorch, and the rest is split and compiled again."""
    start = time.perf_counter()
    refused: dict[fx.Node, str] = {}
    while True:
        found = survey(module, options, refused)
        fallbacks = _fallbacks(found, refused)
        forbid(phase, fallbacks, options)
        steps = partition(found)
        regions = [step for step in steps if isinstance(step, Region)]
        calls, refusals = _open_all(regions, options)
        if not refusals:
            break
        refused |= refusals

    function = assemble(module, found, steps, calls)
    compiled = [CompiledRegion(r.lowering.graph, _flags(r, options)) for r in regions]
    publish(Report(phase, compiled, fallbacks, time.perf_counter() - start), options)
    return function


def _fallbacks(found: Survey, refused: dict[fx.Node, str]) -> list[Fallback]:
    return [
        Fallback(op_name(node), describe(node), finding.reason, node in refused)
        for node, finding in found.findings.items()
        if finding.reason is not None
    ]


def _flags(region: Region, options: Options) -> list[str]:
    pairs = ",".join(f"{output.name}={old.name}" for output, old in region.updates.items())
    return options.compile_flags(region.device) + ([f"--in_place={pairs}"] if pairs else [])


def _open_all(
    regions: Sequence[Region], options: Options
) -> tuple[dict[Region, Call], dict[fx.Node, str]]:
    """The calls, and the nodes to blame for the regions that got none."""
    calls: dict[Region, Call] = {}
    refusals: dict[fx.Node, str] = {}
    with ThreadPoolExecutor(_REGIONS_AT_ONCE) as pool:
        programs = [pool.submit(Program.from_graph, r.lowering.graph, _flags(r, options)) for r in regions]
        for region, compiling in zip(regions, programs, strict=True):
            try:
                _check_outputs(region, program := compiling.result())
                session = Session(program, options.session_flags(region.device))
                calls[region] = Call(region, program, session)
            except OutOfMemoryError:
                raise
            except Error as error:
                blamed = [node for node in region.nodes if f"'{describe(node)}" in str(error)]
                reason = f"the compiler refused {'it' if blamed else 'its region'}: {error}"
                refusals |= dict.fromkeys(blamed or region.nodes, reason)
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
