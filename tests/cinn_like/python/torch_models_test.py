"""A quick part of scripts/benchmarks/torch_models.py and torch_workloads.py."""

import sys
from pathlib import Path

import pytest
from torch_harness import on

ROOT = Path(__file__).parents[3]
sys.path.insert(0, str(ROOT / "scripts/benchmarks"))

import catalog  # noqa: E402
import torch_models  # noqa: E402
import torch_workloads  # noqa: E402


@on("cpu")
def test_a_transformer_trains_as_it_does_in_eager(place):
    outcome = torch_models.compare("llama", dynamic=False, device=place.device, inference=False)
    assert torch_models.shortfalls("llama", outcome) == []
    assert outcome.graphs == 2


@pytest.mark.parametrize("name", ["add_layer_norm", "layer_norm_backward"])
def test_a_workload_gets_the_plan_of_its_graph_file(name):
    binary = catalog.default_binary().resolve()
    expected = torch_workloads.launches_and_bytes(binary, catalog.model_path(name))
    spelling = torch_workloads.SPELLINGS["built in"][name]
    assert torch_workloads.plan_spelling(binary, name, spelling) == (*expected, [])
