"""Holds the rules on which folder may include which."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PASSES = ["graph", "group", "schedule", "fusion", "lower", "codegen", "memory"]
HLIR_FOR_RUNTIME = [
    f"hlir/{name}.h"
    for name in (
        "cancellation cores dtype expr fork_gate parallel source_files status target tensor"
    ).split()
]

# By folder, the most specific first: what the paths that it includes may start with.
ALLOWED = {
    "hlir/readers": ["hlir/", "proto/"],
    "hlir/reference": ["hlir/"],
    "hlir": [f"hlir/{header.name}" for header in (ROOT / "hlir").glob("*.h")],
    # The prelude of a kernel for the CPU takes the text of the runtime's contract with it.
    "passes/cpu/print": ["hlir/", "passes/codegen/", "passes/lower/", "runtime/cpu/kernel_abi.h"],
    **{
        f"passes/{name}": ["hlir/", "proto/", *(f"passes/{p}/" for p in PASSES[: i + 1])]
        for i, name in enumerate(PASSES)
    },
    "runtime/sim": ["runtime/sim/", "runtime/driver.h", *HLIR_FOR_RUNTIME],
    "runtime": ["runtime/", "proto/", *HLIR_FOR_RUNTIME],
    "cinn_like": ["cinn_like/", "hlir/", "passes/", "proto/", "runtime/"],
}
SOURCES = [
    path.relative_to(ROOT)
    for top in ("hlir", "passes", "runtime", "cinn_like")
    for path in sorted((ROOT / top).rglob("*"))
    if path.suffix in (".h", ".cc")
]


def own_includes(source):
    pattern = r'^#include "((?:hlir|passes|runtime|proto|cinn_like|tests)/.*)"'
    return re.findall(pattern, (ROOT / source).read_text(), re.MULTILINE)


def folder_of(source):
    return next(folder for folder in ALLOWED if source.is_relative_to(folder))


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_includes_only_those_before_it(folder):
    sources = [source for source in SOURCES if folder_of(source) == folder]
    assert sources
    assert not [
        (str(source), included)
        for source in sources
        for included in own_includes(source)
        if not included.startswith(tuple(ALLOWED[folder]))
    ]


def test_only_the_graph_passes_use_the_evaluator():
    """Lowering must not share a mistake with what checks it."""
    assert not [
        str(source)
        for source in SOURCES
        if source.parts[0] == "passes" and source.parts[1] != "graph"
        for included in own_includes(source)
        if included.startswith("hlir/reference/")
    ]


def test_only_the_command_line_has_flags():
    with_flags = {s.parent for s in SOURCES if "gflags/gflags.h" in (ROOT / s).read_text()}
    assert with_flags == {Path("cinn_like/cli")}
