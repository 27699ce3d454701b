"""The options that steer fusion, as flags for one region. docs/explain.md describes them."""

from __future__ import annotations

import fnmatch
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._compile import to_flags
from .._errors import Error, InvalidArgumentError
from .._graph import Graph
from ._options import Options

_ABOUT_A_CONTROL = re.compile(r"(\S+: )?--(keep|disable|schedule|fusion)[:=]")


def _names_a_node(pattern: str, graph: Graph) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern.replace("[", "[[]")) for name in graph._op_names())


def control_flags(options: Options, graph: Graph) -> list[str]:
    """The compiler refuses a name that the graph lacks, and most regions lack most names."""
    keep = [pattern for pattern in options.keep if _names_a_node(pattern, graph)]
    schedule: Mapping[str, Any] = {
        node: given for node, given in options.schedule.items() if _names_a_node(node, graph)
    }
    chosen = {"keep": keep, "disable": options.disable, "schedule": schedule}
    flags = to_flags({name: value for name, value in chosen.items() if value})
    return flags if options.fusion else [*flags, "--fusion=false"]


def warn_of_unused(phase: str, options: Options, graphs: Sequence[Graph]) -> None:
    """A backward graph has ops of its own, and is not expected to have the forward one's."""
    for pattern in (*options.keep, *options.schedule) if phase != "backward" else ():
        if not any(_names_a_node(pattern, graph) for graph in graphs):
            warnings.warn(f"no op of this {phase} graph is named {pattern!r}", stacklevel=1)


def raise_if_users_mistake(error: Error) -> None:
    """Falling back would hide it."""
    if isinstance(error, InvalidArgumentError) and _ABOUT_A_CONTROL.match(str(error)):
        raise error
