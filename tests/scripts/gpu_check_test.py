"""Runs the GPU half of scripts/gpu_check on a bundle whose programs are shell scripts."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
CLI = """
for argument; do
  case $argument in --report=*)
    echo '{"device": "card", "median_us": 1'"$CINN_LIKE_CUDA_GRAPHS"'}' > "${argument#*=}"
  esac
done
"""


class Bundle:
    def __init__(self, root: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        self.root, self.monkeypatch = root, monkeypatch
        (root / "bin").mkdir()
        shutil.copytree(SCRIPTS, root / "scripts")
        (root / "REVISION").write_text("abc\n")
        monkeypatch.syspath_prepend(root / "scripts")
        self.program("cinn_like", CLI)
        self.program("kernel_test", '[ "$CINN_LIKE_TEST_DEVICE" = cuda ]')
        self.program("driver_contract_test", "true")
        self.program("random_graphs", '[ "$2" = --devices=cuda ]')
        self.program("compute-sanitizer", "true")
        monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("CINN_LIKE_NVRTC", "unused")
        monkeypatch.delenv("CINN_LIKE_CUDA_GRAPHS", raising=False)

    def program(self, name: str, body: str) -> None:
        path = self.root / "bin" / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def check(self, *arguments: str) -> tuple[int, dict[str, dict]]:
        """Returns the exit status, and the steps of the result file by name."""
        output = self.root / "result.json"
        self.monkeypatch.setattr(sys, "argv", ["gpu_check", f"--output={output}", *arguments])
        main = runpy.run_path(str(self.root / "scripts/gpu_check"))["main"]
        main.__globals__["find_card"] = lambda: {"name": "card"}
        catalog = main.__globals__["catalog"]
        self.monkeypatch.setattr(catalog, "ROOT", self.root)
        self.monkeypatch.setattr(catalog, "make_inputs", lambda name: {})
        status = main()
        return status, {step["name"]: step for step in json.loads(output.read_text())["steps"]}


@pytest.fixture
def bundle(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Bundle:
    return Bundle(tmp_path, monkeypatch)


def test_times_a_workload_with_and_without_graphs(bundle: Bundle) -> None:
    status, steps = bundle.check()
    assert status == 0
    assert steps["bench clip_grad_norm (default)"]["report"]["median_us"] == 1
    assert steps["bench clip_grad_norm (plain launches)"]["report"]["median_us"] == 10
    assert steps["run swiglu (default)"]["command"] == (
        "bin/cinn_like run examples/workloads/swiglu.pbtxt --device=cuda --check"
    )


def test_a_random_graph_that_fails_on_the_card_fails_the_check(bundle: Bundle) -> None:
    bundle.program("random_graphs", '[ "$1" != --seeds=1025:1050 ]')
    status, steps = bundle.check("--only=random_graphs *")
    assert status == 1
    assert [name for name, step in steps.items() if not step["ok"]] == [
        "random_graphs --seeds=1025:1050"
    ]


def test_indices_come_from_a_file(bundle: Bundle) -> None:
    _, steps = bundle.check()
    assert "--inputs=" in steps["bench embedding_layer_norm (default)"]["command"]


def test_the_rarer_ways_of_launching_are_timed_last_and_may_run_out_of_time(bundle: Bundle) -> None:
    _, steps = bundle.check()
    assert list(steps)[-1] == "bench clip_grad_norm (no dependent launch)"
    assert "--dims=" in steps["run linear_gelu (default)"]["command"]
    _, steps = bundle.check("--budget=0")
    assert steps["bench clip_grad_norm (no graphs)"]["ok"]
    assert not steps["bench clip_grad_norm (default)"]["ok"]


def test_a_failure_is_named_and_the_rest_still_runs(bundle: Bundle) -> None:
    bundle.program("kernel_test", "echo '[  FAILED  ] Hazard.Nan (3 ms)'; exit 1")
    status, steps = bundle.check()
    assert status == 1
    assert steps["kernel_test 1/8 (default)"]["failed_tests"] == ["Hazard.Nan"]
    assert steps["bench clip_grad_norm (default)"]["status"] == "passed"


def test_each_file_of_python_tests_is_a_step_that_can_run_alone(bundle: Bundle) -> None:
    tests = bundle.root / "tests/cinn_like/python"
    tests.mkdir(parents=True)
    body = "import os\ndef test_it(): assert os.environ['CINN_LIKE_TEST_DEVICE'] == '{}'"
    (tests / "good_test.py").write_text(body.format("cuda"))
    (tests / "bad_test.py").write_text(body.format("sim"))
    status, steps = bundle.check("--only=pytest *")
    assert status == 1
    assert {name: step["failed_tests"] for name, step in steps.items()} == {
        "pytest bad_test": ["tests/cinn_like/python/bad_test.py::test_it"],
        "pytest good_test": [],
    }


def test_a_filter_that_matches_no_test_is_a_failure(bundle: Bundle) -> None:
    bundle.program("compute-sanitizer", "echo '[  PASSED  ] 0 tests.'")
    status, steps = bundle.check()
    assert (status, steps["memcheck"]["status"]) == (1, "failed")


def test_a_sanitizer_that_refuses_the_card_is_not_a_failure(bundle: Bundle) -> None:
    bundle.program("compute-sanitizer", "echo 'Error: Device not supported'; exit 1")
    status, steps = bundle.check()
    assert (status, steps["racecheck"]["status"]) == (0, "unavailable")


def test_the_budget_stops_a_step_that_hangs(bundle: Bundle) -> None:
    bundle.program("kernel_test", "sleep 60")
    status, steps = bundle.check("--budget=1")
    assert (status, steps["kernel_test 1/8 (default)"]["status"]) == (1, "out of time")
