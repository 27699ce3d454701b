"""scripts/compare_builds, on builds that wrap the real one and change something."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("CINN_LIKE", ROOT / "build/bin/cinn_like")).resolve().parent
MODEL = "examples/add_layer_norm/cpu_avx2.open.default"
ONE_MODEL = f"--only={MODEL}"
ONE_SEED = "--only=random/4$"
KERNEL_FILES = '"${last#--kernels=}"/*'


@pytest.fixture
def compare(tmp_path):
    """The new build's compiler gets more flags, and sed edits its random graphs' kernels."""

    def write_build(name, flags="", edit=""):
        bodies = {
            "cinn_like": f'"{BIN}/cinn_like" "$@" {flags}',
            "random_graphs": f'"{BIN}/random_graphs" "$@"; for last; do :; done\n'
            f"sed -i '1i using prelude = int;' {KERNEL_FILES}; sed -i '{edit}' {KERNEL_FILES}",
        }
        (tmp_path / name / "bin").mkdir(parents=True, exist_ok=True)
        for program, body in bodies.items():
            path = tmp_path / name / "bin" / program
            path.write_text(f'#!/bin/sh\necho {name} >>"{tmp_path}/calls"\n{body}\n')
            path.chmod(0o755)
        return tmp_path / name

    def run(*arguments, **changes):
        builds = write_build("old"), write_build("new", **changes)
        words = [sys.executable, ROOT / "scripts/compare_builds", *builds, *arguments]
        done = subprocess.run([*words, f"--cache={tmp_path}"], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_equal_builds_are_identical_and_each_compiles_a_case_once(compare, tmp_path):
    only = f"--only={MODEL}|c/softmax/sm_80.fixed.strict|random/4$"
    for _ in range(2):
        assert compare(only) == (0, "3 cases: 3 identical\n")
    assert (tmp_path / "calls").read_text().split() == ["old"] * 3 + ["new"] * 3


def test_another_plan_differs_and_its_texts_are_kept(compare, tmp_path):
    status, printed = compare(ONE_MODEL, f"--keep={tmp_path}/kept", flags="--fusion=false")
    assert status == 1
    assert "DIFFERENT code or program (code, " in printed and f"\n  {MODEL}\n" in printed
    old, new = (tmp_path / "kept" / side / MODEL for side in ("old", "new"))
    for file, item in (("kernels.txt", 'extern "C"'), ("program.txt", "steps {")):
        assert 0 < (old / file).read_text().count(item) < (new / file).read_text().count(item)


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        (r"s,^// ,// In other words: ,", "same code and program (comments):"),
        (r"s/ fused_/ kernel_/", "same code and program (names):"),
        (r"1i // More.", "same code and program (prelude's comments):"),
        (r"1i using unused = int;", "DIFFERENT code or program (prelude):"),
        (r"s/out0\[/out0[1 + /", "DIFFERENT code or program (code):"),
    ],
)
def test_a_difference_gets_its_level(compare, edit, verdict):
    status, printed = compare(ONE_SEED, edit=edit)
    assert (status, printed.splitlines()[:2]) == (1, [verdict, "  random/4"])
    assert compare(ONE_SEED, "--same-code", edit=edit)[0] == verdict.startswith("DIFFERENT")


def test_a_model_that_neither_build_compiles_is_not_taken_for_identical(compare, tmp_path):
    (model := tmp_path / "broken.pbtxt").write_text("not a graph")
    status, printed = compare(model, "--only=broken", "--targets=cpu_avx2")
    assert status == 1
    assert "(old and new: " in printed and "2 cases: 2 FAILED to compile" in printed
