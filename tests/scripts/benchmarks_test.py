"""The benchmark scripts' arithmetic and verdicts, on made-up reports and made-up peers."""

import fcntl
import json
import math
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

MIB = 1 << 20


def test_indices_cover_their_table_and_second_moments_are_positive(script):
    catalog = script("catalog")
    target = catalog.make_inputs("cross_entropy", {"rows": 500, "classes": 7})["target"]
    assert (target.dtype, set(target)) == (np.int64, set(range(7)))
    adamw = catalog.make_inputs("adamw", {"rows": 2, "columns": 3})
    assert (adamw["step"].shape, adamw["step"], adamw["v4"].shape) == ((), 100, (6, 3))
    assert adamw["v4"].min() > 0


def traffic(size=MIB, vector=3200, used=3200):
    counters = {"accessed_bytes": 3200, "vector_bytes": vector, "sectors": 100}
    return {"size_bytes": size, "sector_bytes_used": used, **counters}


def report_of(*buffers, schedule="rows", conflicts=0, spills=0):
    simulated = {"blocks_run": 10, "thread_instructions": 600, "bank_conflicts": conflicts}
    launch = {"grid": [40, 1, 1], "bytes_moved": 150, "registers": 32, "occupancy": 0.5}
    launch |= {"schedule": schedule, "spill_bytes": spills}
    launch["simulated"] = {**simulated, "buffers": buffers}
    return {"floor_bytes": 100, "launches": [launch]}


@pytest.fixture
def tabulate(script, monkeypatch, capsys):
    """Runs workloads.py on a report. Returns its status, what it printed and the flags it gave."""

    def run(name, report):
        workloads, flags = script("workloads", name), []

        def invoke(binary, command, name, *given):
            flags.extend(given)
            return report, "  y0  float16[10, 20]  ok: exact\n  y1  float16[100]  ok: exact\n"

        monkeypatch.setattr(workloads.command, "invoke", invoke)
        monkeypatch.setattr(workloads.catalog, "make_inputs", lambda name: {"x": np.zeros(7)})
        return workloads.main(), "".join(capsys.readouterr()), flags

    return run


def test_the_table_scales_a_sample_up_and_ignores_small_tensors(tabulate):
    status, printed, flags = tabulate("swiglu", report_of(traffic(), traffic(64, 0, 200)))
    assert status == 0
    row = "| swiglu | 1 | 1.50 | 32 | 50% | 8.0 | 100.0% | 100.0% | 0 | passed on 10 of 40 blocks |"
    assert row in printed
    assert {"--check", "--sample_blocks=256"} <= set(flags)


@pytest.mark.parametrize("schedule", ["finished by the last block", "3 groups side by side"])
def test_a_launch_that_a_sample_would_not_finish_runs_whole(tabulate, schedule):
    _, _, flags = tabulate("adamw", report_of(traffic(), schedule=schedule))
    assert "--sample_blocks=0" in flags


@pytest.mark.parametrize(
    ("name", "report", "shortfall"),
    [
        ("swiglu", report_of(traffic(used=3000)), "sector use is under 95%"),
        ("swiglu", report_of(traffic(vector=3000)), "narrower than 16 bytes"),
        ("adamw", report_of(traffic(vector=0, used=3000)), None),
        ("adamw", report_of(traffic(), traffic(used=2800)), "sector use is under 90%"),
        ("adamw", report_of(traffic(), conflicts=2), "2 bank conflicts"),
        ("adamw", report_of(traffic(), spills=8), "8 bytes are spilled"),
    ],
)
def test_a_shortfall_is_named_and_fails(tabulate, name, report, shortfall):
    status, printed, _ = tabulate(name, report)
    assert status == (1 if shortfall else 0)
    assert shortfall is None or shortfall in printed


@pytest.mark.parametrize(("warm_ms", "status"), [(20, 0), (60, 1)])
def test_compile_time_holds_the_median_against_the_targets(
    script, monkeypatch, capsys, warm_ms, status
):
    compile_time = script("compile_time", "swiglu", "--repeats=3")
    times = iter([900, warm_ms, 100, warm_ms, 200, 1])
    monkeypatch.setattr(compile_time.command, "compile_once", lambda *_: (next(times) / 1000, 0))
    assert compile_time.main() == status
    assert f"| swiglu | 200 | {warm_ms} |" in capsys.readouterr().out


def test_a_batch_outgrows_l2_in_whole_rotations(script):
    batch = script("harness.timing").Batch
    assert batch.outgrowing(50, 1000) == batch(copies=1, runs=10)
    assert batch.outgrowing(50, 67) == batch(copies=3, runs=12)


@pytest.fixture
def in_process(script, monkeypatch):
    """Runs the workers' jobs here, in reverse, so that the peers end before we do."""
    workers = script("harness.workers")

    def run(pools, deadline):
        jobs = [job for _, listed in pools for job in listed]
        for job in reversed(jobs) if deadline > time.monotonic() else ():
            for result, _ in workers.answer(job.function, job.arguments):
                yield job.key, result

    monkeypatch.setattr(workers, "run", run)
    monkeypatch.setattr(script("harness.records"), "announced", set())


@pytest.fixture
def compare(script, in_process, monkeypatch, capsys, tmp_path):
    """Runs peers.py on a card where we take 10 us. Each peer gives a value and a time."""

    def run(torch_variants, *arguments, ours=lambda *_: ([np.ones(3)], 10)):
        def variants(name):
            return {
                (peer, f"plain{number}"): lambda *_, v=value, us=us: ([np.full(3, v)], us)
                for number, (peer, value, us) in enumerate(torch_variants(name))
            }

        torch = SimpleNamespace(VERSION="1", variants=variants, card=lambda: ("card", MIB))
        torch.copy_gb_per_s = lambda: 3000
        monkeypatch.setitem(sys.modules, "on_gpu.pytorch", torch)
        monkeypatch.setitem(sys.modules, "on_gpu.xla", SimpleNamespace(variants=lambda name: {}))
        peers = script("peers", f"--output={tmp_path}/peers.json", *arguments)
        monkeypatch.setattr(peers.trials, "measure_ours", ours)
        monkeypatch.setattr(peers.trials, "floor_bytes", lambda *_: 10_000_000)
        monkeypatch.setattr(peers.trials.catalog, "make_inputs", lambda *_: {})
        monkeypatch.setattr(peers.comparison, "plot", lambda *_: None)
        return peers.main(), "".join(capsys.readouterr())

    return run


def test_we_are_held_against_the_fastest_peer(compare):
    def variants(name):
        return [("eager", 1.0, 90), ("compile", 1.0, 70), ("compile", 1.0, fastest[name])]

    fastest = {"swiglu": 10, "long_softmax": 40}
    status, printed = compare(variants, *fastest)
    assert status == 0
    assert "| long_softmax | 10 | 1000.0 | 10.0 | 90.0 | 40.0 | - | - | 4.00 | 4 of 4 |" in printed
    assert "1.00, on swiglu" in printed
    assert "2 of 18 cases: geometric mean 2.00 (goal: 1.15)" in printed
    assert "1 of the 6 where the peers move more bytes: geometric mean 4.00" in printed


def test_only_large_matmuls_have_a_goal(compare):
    status, printed = compare(lambda _: [("eager", 1.0, 8)], "--suite=matmul")
    assert status == 0
    short = [line for line in printed.splitlines() if line.startswith("- Short of")]
    assert short == [f"- Short of its goal of 0.9: {n}x{n}x{n}." for n in (4096, 8192)]


@pytest.mark.parametrize("wrong", [1.1, np.nan])
def test_a_peer_with_other_results_fails_and_is_not_timed(compare, wrong):
    status, printed = compare(lambda _: [("eager", 1.0, 30), ("compile", wrong, 5)], "swiglu")
    assert status == 1
    assert "| 30.0 | - | - | - | 3.00 | 2 of 3 |" in printed
    assert "swiglu, compile, plain1: its results differ" in printed


def test_resuming_runs_only_the_cases_that_lack_a_result(compare, tmp_path):
    def taking(us):
        return lambda _: [("eager", 1.0, us), ("compile", 1.0, us)]

    compare(taking(30), "swiglu")
    status, printed = compare(taking(40), "swiglu", "adamw", "--resume", "--budget=0")
    assert status == 1
    assert "Out of time for adamw." in printed
    status, _ = compare(taking(50), "swiglu", "adamw", "--resume")
    results = json.loads((tmp_path / "peers.json").read_text())["results"]["memory"]
    assert status == 0
    times = {k: sorted(entry["median_us"] for entry in r["entries"]) for k, r in results.items()}
    assert times == {"swiglu": [10, 30, 30], "adamw": [10, 50, 50]}


def test_resuming_does_not_erase_a_difference(compare):
    def giving(value):
        return lambda _: [("eager", value, 30), ("compile", 1.0, 20)]

    line = "memory, swiglu, eager, plain0: its results differ"
    assert f"[ FAILED ] {line}" in compare(giving(2.0), "swiglu", "--without=compile")[1]
    status, printed = compare(giving(1.0), "swiglu", "--resume")
    assert status == 1 and line in printed and "2 of 3 |" in printed


def test_nor_a_failure_of_ours(compare):
    def crash(*_):
        raise RuntimeError("an illegal access")

    compare(lambda _: [("eager", 1.0, 30)], "swiglu", ours=crash)
    status, printed = compare(lambda _: [("eager", 1.0, 30)], "swiglu", "--resume")
    assert status == 1 and "swiglu, cinn_like, graph: RuntimeError: an illegal access" in printed


@pytest.mark.usefixtures("in_process")
def test_nor_a_schedule_that_failed(script, monkeypatch, capsys, tmp_path):
    schedules = script(
        "schedules", "--suite=memory", "swiglu", f"--output={tmp_path}/s", "--resume"
    )
    for result in ({"failure": "other results", "rows": []}, {"rows": []}):
        monkeypatch.setattr(schedules, "sweep", lambda *_, result=result: result)
        assert schedules.main() == 1
    assert "[ FAILED ] swiglu: other results" in capsys.readouterr().out


@pytest.fixture
def speed(script, in_process, monkeypatch, capsys, tmp_path):
    """Runs torch_speed.py on AdamW, where `steps` stands for a worker."""

    def run(steps, *arguments):
        monkeypatch.setitem(sys.modules, "torch_backend.steps", SimpleNamespace(run=steps))
        torch_speed = script("torch_speed")
        monkeypatch.setattr(torch_speed, "CASES", ["adamw"])
        flags = [f"--output={tmp_path}/speed.json", "--device=cuda", "--resume", *arguments]
        monkeypatch.setattr(sys, "argv", ["torch_speed", *flags])
        return torch_speed.main(), "".join(capsys.readouterr())

    return run


def step_of(compiler, error=0):
    return {"label": "step", "compiler": compiler, "error": error, "us": 1, "eager_us": 1}


@pytest.mark.parametrize("wrong", [0.5, np.nan])
def test_nor_a_wrong_step_of_the_backend(speed, wrong):
    def cut_short(case, compilers, *_):
        yield step_of(compilers[0], wrong if compilers[0] == "cinn_like" else 0)
        raise MemoryError

    assert "[ FAILED ] adamw, step: our results differ" in speed(cut_short)[1]
    status, printed = speed(lambda case, compilers, *_: iter([step_of(compilers[0])]))
    assert status == 1 and "our results differ" in printed and "MemoryError" not in printed


def test_torch_speed_resumes_with_the_cases_that_did_not_finish(speed):
    ran = []

    def steps(case, compilers, *_):
        ran.extend(compilers)
        yield step_of(compilers[0])

    assert speed(steps, "--budget=0")[0] == 1
    assert [speed(steps, *flags)[0] for flags in (["--only=cinn_like"], [], [])] == [0, 0, 0]
    assert ran == ["cinn_like", "inductor"]
    with pytest.raises(SystemExit, match="differs in its device"):
        speed(steps, "--device=cpu")


def test_a_ratio_that_lacks_a_peer_says_so_until_that_one_is_timed(compare):
    def variants(name):
        return [("eager", 1.0, 30), ("compile", 1.0, 20)]

    assert "were left out: compile" in compare(variants, "swiglu", "--without=compile")[1]
    assert "left out" not in compare(variants, "swiglu", "--resume")[1]
    assert "left out" not in compare(variants, "swiglu", "--resume", "--without=compile")[1]


JOBS = """
import os
def work(job):
    if job == "crash":
        os._exit(9)
    if job == "raise":
        raise RuntimeError("no context")
    return {"process": os.getpid()}
def describe():
    yield {"name": os.environ["NAME"]}
    yield {"cores": sorted(os.sched_getaffinity(0)), "process": os.getpid()}
"""


@pytest.fixture
def workers(script, monkeypatch, tmp_path):
    (tmp_path / "made_up_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    return script("harness.workers")


def test_a_worker_serves_until_it_fails_or_crashes(workers):
    names = ["a", "b", "raise", "c", "crash", "d"]
    jobs = [workers.Job(name, "made_up_jobs:work", [name]) for name in names]
    results = dict(workers.run([([()], jobs)], math.inf))
    assert results["raise"] == {"failure": "RuntimeError: no context"}
    assert results["crash"] == {"failure": "its process ended with status 9"}
    a, b, c, d = (results[job]["process"] for job in "abcd")
    assert a == b and len({b, c, d}) == 3


def test_a_job_has_its_own_environment_and_cores_and_may_yield_results(workers):
    cores = [max(os.sched_getaffinity(0))]
    jobs = [workers.Job(name, "made_up_jobs:describe", [], {"NAME": name}) for name in "ab"]
    keys, results = zip(*workers.run([([cores], jobs)], math.inf), strict=True)
    assert "".join(keys) == "aaabbb"
    assert results[::3] == ({"name": "a"}, {"name": "b"}) and results[2::3] == ({}, {})
    assert results[1]["cores"] == cores and results[1]["process"] != results[4]["process"]


def test_a_quiet_card_keeps_others_out_until_its_outermost_scope_ends(
    script, monkeypatch, tmp_path
):
    timing = script("harness.timing")
    monkeypatch.setenv(timing.LOCK_VARIABLE, str(tmp_path / "lock"))
    with (tmp_path / "lock").open("w") as other:
        with timing.quiet_card():
            with timing.quiet_card():
                pass
            with pytest.raises(BlockingIOError):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
