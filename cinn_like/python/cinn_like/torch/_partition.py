"""Splits a traced graph into regions that we compile, and the nodes that PyTorch runs between."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, field

import torch
from torch import fx

from ._layouts import can_hold, is_dense
from ._lowering import Lowering
from ._op_kinds import is_view
from ._sizes import Shape, Symbol, shape_of, symbols_in
from ._survey import Role, Survey

aten = torch.ops.aten

_REPEATED = (Role.VIEW, Role.SOURCELESS)
# These have no place of their own in the order.
_FLOATING = (Role.VIEW, Role.SIZE, Role.ON_DEMAND)
# For each node that must exist outside the regions, what it must exist for. None is a region.
_Wanted = dict[fx.Node, list[fx.Node | None]]


@dataclass(eq=False)
class Region:
    device: torch.device
    # All that it computes, in order.
    nodes: list[fx.Node]
    lowering: Lowering
    # The shapes of the empty inputs that follow the others.
    size_inputs: list[Shape]
    symbols: list[Symbol]
    # The outputs that only replace an input's contents, and those inputs.
    updates: dict[fx.Node, fx.Node]


@dataclass
class _Run:
    """Nodes that may form a region."""

    device: torch.device | None = None
    nodes: list[fx.Node] = field(default_factory=list)


def partition(found: Survey, cuts: Container[fx.Node]) -> list[Region | fx.Node]:
    """The steps in order. Views, sizes and inputs are left to be made where a step needs them.
    Each of `cuts` begins a region."""
    wanted: _Wanted = {}

    def want(node: fx.Node, user: fx.Node | None) -> None:
        wanted.setdefault(node, []).append(user)
        finding = found.findings[node]
        if len(wanted[node]) == 1 and finding.role in _FLOATING:
            for source in node.all_input_nodes if finding.role is Role.VIEW else finding.needs:
                want(source, node)

    steps: list[Region | fx.Node] = []
    # A failed call must leave its inputs as they were, so only its last work may overwrite them.
    # Even a step that checks nothing may run out of memory, and its caller may then try again.
    may_fail_later = False
    for step in reversed(_order(found, cuts)):
        if isinstance(step, fx.Node):
            steps.append(step)
            may_fail_later |= step.op != "output" and step.target is not aten.copy_.default
            for node in step.all_input_nodes:
                want(node, step)
        elif outputs := [_stand_in(n, wanted, found) for n in step.nodes if _is_wanted(n, wanted)]:
            updates = {} if may_fail_later else _updates(outputs, wanted, found)
            steps.append(region := _region(step, outputs, updates, found))
            may_fail_later = True
            sources = [found.sources[symbol].node for symbol in region.symbols]
            for node in (*filter(None, region.lowering.inputs), *sources):
                want(node, None)
    return steps[::-1]


def _is_wanted(node: fx.Node, wanted: _Wanted) -> bool:
    return node in wanted and isinstance(node.meta.get("val"), torch.Tensor)


def _order(found: Survey, cuts: Container[fx.Node]) -> list[_Run | fx.Node]:
    """Keeps the traced order, which bounds the memory in use, except that PyTorch's nodes move
    before or after the run that they interrupt. A run ends only at a node that needs one of those
    after it, at a barrier or a cut, or where the device changes."""
    steps: list[_Run | fx.Node] = []
    run = _Run()
    postponed: list[fx.Node] = []
    # What needs the open run, and what needs a node that was put off until after it.
    during: set[fx.Node] = set()
    after: set[fx.Node] = set()

    for node, finding in found.findings.items():
        is_computed = finding.role in (Role.COMPUTED, Role.SOURCELESS)
        needs = node.all_input_nodes if finding.role is Role.VIEW else finding.needs
        needs = [*needs, *finding.needs]
        is_late = not after.isdisjoint(needs)
        ends_run = is_computed and (is_late or run.device not in (None, finding.device))
        if ends_run or node in cuts or finding.role is Role.BARRIER:
            steps += [run, *postponed]
            run, postponed, during, after = _Run(), [], set(), set()

        if is_computed:
            run.device = finding.device
            run.nodes.append(node)
            during.add(node)
        elif finding.role in _FLOATING:
            if is_late:
                after.add(node)
            elif not during.isdisjoint(needs):
                during.add(node)
        elif finding.role is Role.PYTORCH and (
            is_late or not during.isdisjoint(needs) or (postponed and node.is_impure())
        ):
            postponed.append(node)
            after.add(node)
        else:
            steps.append(node)
    return steps


def _stand_in(node: fx.Node, wanted: _Wanted, found: Survey) -> fx.Node:
    """If all that is wanted of a result is one view of the whole of it, the region writes that."""
    users = wanted[node]
    view = users[0]
    if len(users) > 1 or view is None or found.findings[view].role is not Role.VIEW:
        return node
    whole, part = node.meta["val"], view.meta["val"]
    if not isinstance(part, torch.Tensor) or not is_dense(whole) or not is_dense(part):
        return node
    before, now = shape_of(whole.shape), shape_of(part.shape)
    if math.prod(before) != math.prod(now) or not symbols_in(now) <= symbols_in(before):
        return node
    return _stand_in(view, wanted, found)


def _updates(outputs: list[fx.Node], wanted: _Wanted, found: Survey) -> dict[fx.Node, fx.Node]:
    """`wanted` covers the later steps, none of which may need the input's old contents."""
    updates = {}
    for node in outputs:
        copy, *others = wanted[node]
        if others or copy is None or copy.target is not aten.copy_.default:
            continue
        changed = copy.all_input_nodes[0]
        if (
            changed.op == "placeholder"
            and all(user and (user is copy or user.op == "output") for user in wanted[changed])
            and not _is_viewed_by_pytorch(changed, found)
            and can_hold(changed.meta["val"], node.meta["val"])
        ):
            updates[node] = changed
    return updates


def _is_viewed_by_pytorch(node: fx.Node, found: Survey) -> bool:
    """A view that we lack is a step of its own, and may be read long after that."""
    return any(
        _is_viewed_by_pytorch(user, found)
        if found.findings[user].role is Role.VIEW
        else is_view(user)
        for user in node.users
    )


def _region(
    run: _Run, outputs: list[fx.Node], updates: dict[fx.Node, fx.Node], found: Survey
) -> Region:
    own = set(run.nodes)
    reached: set[fx.Node] = set()
    waiting = list(outputs)
    while waiting:
        node = waiting.pop()
        is_inside = node in own or node in found.constants or found.findings[node].role in _REPEATED
        if is_inside and node not in reached:
            reached.add(node)
            waiting += node.all_input_nodes

    lowering = Lowering(found.sources)
    nodes = sorted(reached)
    for node in nodes:
        if node in found.constants:
            lowering.add_constant(node, found.constants[node])
        else:
            lowering.add(node)
    for node in outputs:
        lowering.add_output(node, like=updates.get(node, node))
    # Even one whose old contents are not read is an input, to give the output its memory.
    for node in updates.values():
        lowering.add_input(node)
    assert run.device is not None
    computed = [node for node in nodes if node not in found.constants]
    return Region(run.device, computed, lowering, lowering.finish(), lowering.symbols(), updates)
