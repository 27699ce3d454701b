"""Holds the rules on which folder may include which."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HLIR_FOR_RUNTIME = [
    f"hlir/{name}.h"
    for name in (
        "cancellation cases cores dtype expr fork_gate parallel source_files status target tensor"
    ).split()
]

BELOW_BACK_ENDS = ["hlir/", "passes/analysis/", "passes/group/", "passes/kernel/"]
BOUNDARY = [f"passes/{header.name}" for header in (ROOT / "passes").glob("*.h")]
ABOVE_BACK_ENDS = [*BELOW_BACK_ENDS, *BOUNDARY, "passes/fusion/", "passes/graph/", "passes/memory/"]

# By folder, the most specific first: what the paths that it includes may start with.
ALLOWED = {
    "hlir/readers": ["hlir/", "proto/"],
    "hlir/reference": ["hlir/"],
    "hlir": [f"hlir/{header.name}" for header in (ROOT / "hlir").glob("*.h")],
    "passes/graph": ["hlir/", "passes/graph/"],
    "passes/group": ["hlir/", "passes/group/"],
    "passes/analysis": ["hlir/", "passes/analysis/", "passes/group/"],
    "passes/kernel": BELOW_BACK_ENDS,
    "passes/cuda": [*BELOW_BACK_ENDS, *BOUNDARY, "passes/cuda/"],
    # The prelude of a kernel for the CPU takes the text of the runtime's contract with it.
    "passes/cpu": [*BELOW_BACK_ENDS, *BOUNDARY, "passes/cpu/", "runtime/cpu/kernel_abi.h"],
    "passes/fusion": [*BELOW_BACK_ENDS, *BOUNDARY, "passes/fusion/", "passes/graph/"],
    "passes/memory": [*BELOW_BACK_ENDS, "passes/fusion/", "passes/memory/"],
    "passes/schedule.h": ["passes/cpu/", "passes/cuda/"],
    "passes": [*BELOW_BACK_ENDS, *BOUNDARY],
    "runtime/sim": ["runtime/sim/", "runtime/driver.h", *HLIR_FOR_RUNTIME],
    "runtime": ["runtime/", "proto/", *HLIR_FOR_RUNTIME],
    "cinn_like": [*ABOVE_BACK_ENDS, "cinn_like/", "proto/", "runtime/"],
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


def naming(pattern, sources):
    return [str(source) for source in sources if re.search(pattern, (ROOT / source).read_text())]


def test_groups_and_fusion_name_no_target():
    sources = [s for s in SOURCES if folder_of(s) in ("passes/group", "passes/fusion")]
    assert not naming(r"(?i)\b(cpus?|gpus?|cuda|target|sms?|warps?)\b", sources)


def test_only_a_back_end_asks_which_one_it_has():
    """Other code may only visit a target, which covers every kind."""
    sources = [s for s in SOURCES if folder_of(s) not in ("passes/cpu", "passes/cuda")]
    sources.remove(Path("hlir/target.cc"))
    assert not naming(r"(get|get_if|holds_alternative)<(Gpu|Cpu|cuda::|cpu::)", sources)
