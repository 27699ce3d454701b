"""Runs scripts/gpu_check on a bundle whose programs are shell scripts, and whose card is a file."""

import fcntl
import importlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
CARD = {"name": "Card", "arch": "sm_90", "sms": 132, "driver_cuda_version": 13000}
FIND_CARD = """
import json
def find_card(rehearsal):
    card = json.loads((ROOT / "card.json").read_text())
    return card | {"name": SIMULATED_NAME} if rehearsal else card
"""
CLI = """
for argument; do
  case $argument in --report=*)
    echo '{"device": "Card", "median_us": 1'"$CINN_LIKE_CUDA_GRAPHS"', "host_us": 1,
           "floor_bytes": "8", "checks": [], "launches": []}' > "${argument#*=}"
  esac
done
"""
# As with CUDA, every test after one that fails in a process would fail too.
GOOGLE_TEST = """
for last; do :; done
[ "$last" != --gtest_list_tests ] || exec printf 'Running main\\nSuite.\\n  A\\n  B  # 2\\n  C\\n'
for test in $(echo "${last#*=}" | tr : ' '); do
  echo "[ RUN      ] $test" && echo "$test" >> ran
  if [ -f "$test" ]; then . "./$test"; fi
  if [ "$broken" ]; then echo "[  FAILED  ] $test (1 ms)"; else echo "[       OK ] $test (1 ms)"; fi
done
[ -z "$broken" ]
"""
# Adds a result in each call. Files make it report a failure, or end gpu_check.
BENCHMARK = """
import json, os, pathlib, signal, sys, time
path = pathlib.Path(next(a for a in sys.argv if a.startswith("--output=")).partition("=")[2])
results = json.loads(path.read_text()) if "--resume" in sys.argv and path.exists() else {}
path.with_name("new").write_text(json.dumps(results | {str(len(results)): 1}))
path.with_name("new").replace(path)
if os.path.exists("wrong"):
    print("[ FAILED ] softmax: an illegal access", flush=True)
if os.path.exists("killed"):
    while "schedules rows" not in json.loads(pathlib.Path("record.json").read_text())["benchmarks"]:
        time.sleep(0.1)
    os.kill(os.getppid(), signal.SIGKILL)
if os.path.exists("cut"):
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(600)
"""
CONTRACT = "driver_contract_test (default)"
INTERRUPT = "kill -TERM $PPID; sleep 600"


class Bundle:
    def __init__(self, root):
        self.root, self.output = root, root / "record.json"
        shutil.copytree(SCRIPTS, root / "scripts", ignore=shutil.ignore_patterns("__pycache__"))
        (root / "bin").mkdir()
        with (root / "scripts/gpu/machine.py").open("a") as machine:
            machine.write(FIND_CARD)
        with (root / "scripts/benchmarks/catalog.py").open("a") as catalog:
            catalog.write("make_inputs = lambda *_: {}\n")
        self.write("REVISION", "abc\n")
        self.write("card.json", json.dumps(CARD))
        self.write("scripts/gpu/packages.py", "")
        for name in ("peers", "schedules", "torch_speed"):
            self.write(f"scripts/benchmarks/{name}.py", BENCHMARK)
        self.program("cinn_like", CLI)
        self.program("kernel_test", GOOGLE_TEST)
        self.program("driver_contract_test", GOOGLE_TEST)
        self.program("random_graphs", "true")
        self.program("compute-sanitizer", 'shift 2; exec "$@"')

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def program(self, name, body):
        self.write(f"bin/{name}", f"#!/bin/sh\n{body}\n")
        (self.root / "bin" / name).chmod(0o755)

    def check(self, *arguments):
        """Returns the exit status."""
        command = [sys.executable, self.root / "scripts/gpu_check", f"--output={self.output}"]
        environment = os.environ | {"PATH": f"{self.root}/bin:{os.environ['PATH']}"}
        done = subprocess.run([*command, *arguments], env=environment, capture_output=True)
        self.message = done.stderr.decode()
        assert "Traceback" not in self.message
        return done.returncode

    @property
    def record(self):
        return json.loads(self.output.read_text())

    def step(self, name):
        return self.record["steps"][name]

    def tests_run(self):
        return [name.removeprefix("Suite.") for name in (self.root / "ran").read_text().split()]


@pytest.fixture
def bundle(tmp_path):
    return Bundle(tmp_path)


def test_a_launch_is_timed_with_and_without_graphs_and_no_fallback_is_allowed(bundle):
    bundle.program("cinn_like", f'[ "$CINN_LIKE_CUDA_STRICT" = 1 ] || exit 1\n{CLI}')
    assert bundle.check("--only=launches *") == 0
    assert bundle.step("launches (default)")["report"]["median_us"] == 1
    assert bundle.step("launches (no graphs)")["report"]["median_us"] == 10


def test_indices_come_from_a_file(bundle):
    bundle.program("cinn_like", 'for last; do :; done; [ -f "${last#--inputs=}" ]')
    assert bundle.check("--only=run cross_entropy") == 0


def test_the_shards_run_each_test_once(bundle):
    bundle.check("--only=kernel_test * (default)")
    assert sorted(bundle.tests_run()) == ["A", "B", "C"]


@pytest.mark.parametrize("fault", ["broken=1", "kill -SEGV $$"])
def test_the_tests_after_a_failure_get_a_new_process(bundle, fault):
    bundle.write("Suite.B", f"echo an illegal access; {fault}")
    assert bundle.check(f"--only={CONTRACT}") == 1
    step = bundle.step(CONTRACT)
    assert step["tests"] == {"Suite.A": "passed", "Suite.B": "failed", "Suite.C": "passed"}
    assert step["status"] == "failed" and "an illegal access" in step["output"]


def test_so_do_those_in_python(bundle):
    tests = """
import os, pytest
def test_device(): assert os.environ["CINN_LIKE_TEST_DEVICE"] == "cuda"
@pytest.mark.parametrize("x", ["a b"])
def test_breaks(x): os.environ["BROKEN"] = "1"; assert x == "an illegal access"
def test_later(): assert "BROKEN" not in os.environ
"""
    bundle.write("tests/python/some_test.py", tests)
    assert bundle.check("--only=pytest *") == 1
    step = bundle.step("pytest some_test")
    assert list(step["tests"].items()) == [
        ("test_device", "passed"),
        ("test_breaks[a b]", "failed"),
        ("test_later", "passed"),
    ]
    assert "an illegal access" in step["output"]


def test_a_step_in_which_no_test_runs_fails_on_a_card(bundle):
    bundle.write("tests/python/gpu_test.py", "import pytest\ndef test_it(): pytest.skip('no GPU')")
    bundle.program("driver_contract_test", "true")
    assert bundle.check("--only=pytest *") == bundle.check(f"--only={CONTRACT}") == 1


def test_a_sanitizer_fails_its_step_unless_it_refuses_the_card(bundle):
    bundle.program("compute-sanitizer", 'shift 2; "$@"; exit 1')
    assert bundle.check("--only=memcheck 1/*") == 1
    bundle.program("compute-sanitizer", "echo 'Error: Device not supported'; exit 1")
    assert bundle.check("--only=racecheck 1/*") == 0
    assert bundle.step("racecheck 1/8")["status"] == "unavailable"


@pytest.fixture
def sanitized(bundle):
    """The first shard has the tests 1, 9, 17, 25 and 33."""
    listing = GOOGLE_TEST.replace(
        "  A\\n  B  # 2\\n  C\\n", "".join(f"  {i}\\n" for i in range(1, 34))
    )
    bundle.program("kernel_test", listing)
    bundle.program("compute-sanitizer", 'echo "========= COMPUTE-SANITIZER"; shift 2; exec "$@"')
    return bundle


def test_a_sanitized_shard_goes_on_after_its_last_whole_process(sanitized):
    sanitized.write("Suite.1", "echo '========= ERROR SUMMARY: 0 errors'")
    sanitized.write("Suite.33", INTERRUPT)
    assert sanitized.check("--only=memcheck 1/*") == 3
    (sanitized.root / "Suite.33").unlink()
    assert sanitized.check("--only=memcheck 1/*") == 0
    assert sanitized.tests_run() == ["1", "9", "17", "25", "33", "25", "33"]


@pytest.mark.parametrize("report", ["Invalid __global__ read of size 4", "Error: Race reported"])
def test_a_sanitizers_error_counts_though_time_runs_out(sanitized, report):
    sanitized.write("Suite.9", f"echo '========= {report}'")
    sanitized.write("Suite.17", INTERRUPT)
    assert sanitized.check("--only=memcheck 1/*") == 1
    (sanitized.root / "Suite.9").unlink()
    (sanitized.root / "Suite.17").unlink()
    assert sanitized.check("--only=memcheck 1/*") == 1
    step = sanitized.step("memcheck 1/8")
    assert list(step["tests"].values()) == ["passed", "failed", "passed", "passed", "passed"]
    assert step["status"] == "failed" and report in step["output"]


def test_a_second_call_goes_on_with_the_test_that_was_cut_off(bundle):
    bundle.write("Suite.B", INTERRUPT)
    assert bundle.check(f"--only={CONTRACT}") == 3
    assert bundle.step(CONTRACT)["status"] == "out of time"
    (bundle.root / "Suite.B").unlink()
    assert bundle.check(f"--only={CONTRACT}") == bundle.check(f"--only={CONTRACT}") == 0
    assert bundle.tests_run() == ["A", "B", "B", "C"]
    assert bundle.check(f"--only={CONTRACT}", "--redo") == 0
    assert bundle.tests_run()[4:] == ["A", "B", "C"]


def test_a_kill_keeps_the_steps_before_it(bundle):
    bundle.program("cinn_like", f'[ "$CINN_LIKE_CUDA_GRAPHS" ] && exec kill -KILL $PPID\n{CLI}')
    assert bundle.check("--only=launches *") == -9
    statuses = [bundle.step(f"launches ({mode})")["status"] for mode in ("default", "no graphs")]
    assert statuses == ["passed", "not run"]


def test_a_benchmarks_results_travel_in_the_record(bundle):
    bundle.write("cut", "")
    assert bundle.check("--only=schedules rows") == 3
    (bundle.root / "cut").unlink()
    earlier = bundle.output.rename(bundle.root / "earlier.json")
    assert bundle.check("--only=schedules rows", f"--resume={earlier}") == 0
    assert bundle.record["benchmarks"] == {"schedules rows": {"0": 1, "1": 1}}
    assert bundle.check(f"--resume={earlier}") == 2 and "exists" in bundle.message


def test_a_failure_in_a_benchmark_that_is_cut_short_counts_and_stays(bundle):
    for name in ("wrong", "cut"):
        bundle.write(name, "")
    for status, gone in (("out of time", "wrong"), ("out of time", "cut"), ("failed", "REVISION")):
        assert bundle.check("--only=schedules rows") == 1
        step = bundle.step("schedules rows")
        assert (step["status"], step["failures"]) == (status, ["softmax: an illegal access"])
        (bundle.root / gone).unlink()


@pytest.mark.parametrize("mishap", ["cut", "killed", "wrong"])
def test_another_revision_keeps_no_result_of_a_benchmark_that_did_not_pass(bundle, mishap):
    assert bundle.check("--only=peers memory (without max*") == 0
    bundle.write(mishap, "")
    assert bundle.check("--only=schedules rows") != 0
    bundle.write("REVISION", "def")
    assert bundle.check("--budget=0", "--mix-revisions") == 3
    assert bundle.record["benchmarks"] == {"peers memory": {"0": 1}}


def test_a_rehearsal_of_another_sample_is_refused(bundle):
    flags = ["--rehearse", "--only=packages"]
    assert bundle.check(*flags) == bundle.check(*flags, "--sample=1") == 0
    assert bundle.check(*flags, "--sample=0") == 2 and "with --sample=1" in bundle.message


@pytest.mark.parametrize(
    ("file", "text", "flags", "cause"),
    [
        ("card.json", json.dumps(CARD | {"sms": 114}), [], "132 SMs, CUDA 13.0), and this is"),
        ("REVISION", "def", [], "is of revision abc, and this is def"),
        ("REVISION", "abc", ["--rehearse"], "is of a real card"),
        ("record.json", "[]", [], "is not a record"),
        ("record.json", "{", [], "cannot read"),
        ("card.json", "null", [], "no GPU was found"),
        ("card.json", json.dumps(CARD | {"name": "Mock GPU"}), [], "no GPU was found"),
    ],
)
def test_a_record_of_something_else_is_refused_and_kept(bundle, file, text, flags, cause):
    assert bundle.check("--budget=0") == 3
    bundle.write(file, text)
    before = bundle.output.read_text()
    assert bundle.check(*flags) == 2
    assert cause in bundle.message and bundle.output.read_text() == before


def test_after_a_fix_only_what_failed_runs_again(bundle):
    bundle.program("random_graphs", '[ "$1" != --seeds=1025:1050 ]')
    assert bundle.check("--only=random_graphs *") == 1
    bundle.program("random_graphs", "true")
    bundle.write("REVISION", "def")
    assert bundle.check("--only=random_graphs *", "--mix-revisions") == 0
    revisions = [bundle.step(f"random_graphs from {seed}")["revision"] for seed in (1000, 1025)]
    assert revisions == ["abc", "def"]


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: importlib.import_module(f"gpu.{name}")


def test_a_rehearsal_has_the_steps_of_a_real_run(part):
    def names(sample):
        return [
            step.name for stage in part("plan").Planner(sample).stages() for step in stage.steps
        ]

    assert names(1) == names(None) and len(set(names(1))) == len(names(1))
    assert sum(stage.share for stage in part("plan").Planner(None).stages()) == pytest.approx(1)


def test_max_autotune_is_timed_without_jax(part):
    steps = [step for stage in part("plan").Planner(None).stages() for step in stage.steps]
    runs = [s.words for s in steps if s.name.startswith("peers memory") and not s.needs]
    assert any("--without=max-autotune" not in words for words in runs)
    assert all("--without=jax" in words for words in runs)


@pytest.mark.parametrize(
    ("budget_s", "stall_s", "ending"), [(1, 600, "OUT_OF_TIME"), (600, 1, "FAILED")]
)
def test_a_command_that_hangs_is_ended_with_all_that_it_started(
    part, tmp_path, budget_s, stall_s, ending
):
    process, lock = part("process"), tmp_path / "lock"
    deadline = process.Deadline(time.monotonic() + budget_s, threading.Event())
    words = ["bash", "-c", 'set -m; flock "$0" sleep 6000 & wait', str(lock)]
    assert process.execute(words, dict(os.environ), deadline, stall_s)[0].name == ending
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def test_each_stage_has_its_share_before_the_first_takes_more(part, tmp_path):
    record, turns = part("record"), []

    class Long(part("steps").Step):
        """It finishes only if it is given most of the time."""

        def run(self, attempt):
            turns.append((self.name, round(attempt.deadline.seconds_left, -4)))
            return {"status": "passed" if turns[-1][1] > 50_000 else "out of time"}

    shares = {"first": 0.2, "second": 0.3, "last": 0}
    stages = [part("plan").Stage([Long(name, [])], share=share) for name, share in shares.items()]
    fields = record.empty(CARD, False) | {"steps": {name: {"status": "not run"} for name in shares}}
    runner = part("runner").Runner(record.Record(tmp_path / "record.json", fields), {}, "abc", 1)
    runner.run(stages, part("process").Deadline(time.monotonic() + 100_000, threading.Event()))
    assert turns == [("first", 20_000), ("second", 30_000), *((name, 100_000) for name in shares)]
