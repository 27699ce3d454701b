"""cpu_peers.py's checks, arithmetic and records, with made-up times and no peer installed."""

import json
import os
import sys

import numpy as np
import pytest


@pytest.fixture
def case(script, tmp_path):
    """The small transpose_add, with its inputs and what they should give."""
    name = "transpose_add"
    cases = script("on_cpu.suites")
    case = cases.Case(name, name, cases.WORKLOADS[name][1], root=tmp_path)
    cases.write_inputs(case)
    a, b = case.load("inputs").values()
    case.save("expected", {"y": a.T + b})
    return case


def timed(who, us):
    return {"who": who, "spelling": "only", "chosen": True, "median_us": us}


def test_every_workload_has_sizes_and_an_onnx_graph(script):
    names = list(script("catalog").MEMORY_BOUND)
    assert list(script("on_cpu.suites").WORKLOADS) == names
    assert list(script("spellings.onnx_graphs").SPELLINGS) == names


def test_a_case_is_in_float32(script, case):
    assert "float16" not in case.model.read_text()
    assert {x.dtype for x in case.load("inputs").values()} == {np.dtype(np.float32)}
    assert script("on_cpu.suites").bytes_moved(case) == 3 * 4 * 64 * 8192


@pytest.mark.parametrize("change", [1e-2, np.nan, np.inf])
def test_one_wrong_element_fails(script, case, change):
    check = script("on_cpu.suites").check
    y = np.array(case.load("expected")["y"])
    assert 0 < check(case, [y * np.float32(1 + 1e-6)]) < 2e-6
    y[-1, -1] += change
    with pytest.raises(ValueError, match="differ"):
        check(case, [y])


def test_quantised_values_may_differ_only_at_a_few_ties(script):
    error = script("harness.accuracy").by_rule
    zeros, one = np.zeros(4096, np.int8), np.eye(1, 4096, dtype=np.int8)[0]
    assert [error(x, zeros) for x in (one, 2 * one, zeros + 1)] == [0, 2, 1]


def test_the_speed_up_is_over_the_best_peer_and_not_the_copy(script):
    peers = script("cpu_peers")
    rest = [timed("eager", 900), timed("XLA", 400), timed("copy", 100)]
    results = {
        name: {"bytes": 2e6, "entries": [timed("cinn_like", us), *rest]}
        for name, us in (("swiglu", 50), ("adamw", 800))
    }
    assert peers.summarize(peers.SUITES[1], results, {"XLA": 200}) == [
        "Speed-up over the best peer, on 2 of 18 cases: geometric mean 2.00 (goal: 1.25), "
        "least 0.50, on adamw.",
        "Short of its goal of 0.95: adamw.",
        "Without the peers' call overhead: 1.00, and 0.25.",
        "A copy moves 20.0 GB/s, counting what it reads and what it writes.",
    ]


def test_a_wrong_spelling_fails_only_if_its_peer_has_no_right_one(script):
    wrong = [{"who": who, "spelling": "other", "failure": "wrong"} for who in ("eager", "XLA")]
    record = {"results": {"cache": {"adamw": {"entries": [timed("eager", 1), *wrong]}}}}
    assert script("cpu_peers").failures_and_warnings(record) == (
        ["cache, adamw, XLA, other: wrong"],
        ["cache, adamw, eager, other: wrong"],
    )


def test_a_case_is_disturbed_if_most_turns_waited_for_a_core(script):
    def summary(*shares):
        peers = script("cpu_peers")
        result = {"entries": [timed("eager", 1) | {"queued": shares}]}
        return peers.summarize(peers.SUITES[1], {"case": result}, {})

    assert summary(0.01, 0.9, 0.02) == []
    assert summary(0.01, 0.9, 0.5) == [
        "Other work DISTURBED 1 of these. --resume times them again."
    ]


@pytest.fixture
def retime(script, case, tmp_path, monkeypatch):
    """Runs --only-ours against a peer that took 300 us, with a cinn_like that takes 100."""
    peers = script("cpu_peers")
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    monkeypatch.setattr(peers.comparison, "plot", lambda *_: None)

    def run(y, threads=1):
        def invoke(binary, command, model, *flags):
            if command == "run":
                np.savez(flags[-1].removeprefix("--outputs="), y=y)
            return {"median_us": 100, "launches": []}, ""

        result = {"dims": case.dims, "entries": [timed("cinn_like", 1), timed("XLA", 300)]}
        earlier = {"processor": peers.describe_processor(), "threads": threads, "date": "then"}
        earlier["results"] = {"cache": {case.label: result}}
        (tmp_path / "earlier.json").write_text(json.dumps(earlier))
        flags = [f"--folder={tmp_path}", f"--only-ours={tmp_path}/earlier.json", "--threads=1"]
        flags += [f"--output={tmp_path}/now.json", f"--binary={sys.executable}", "--suite=cache"]
        monkeypatch.setattr(sys, "argv", ["cpu_peers.py", case.label, *flags])
        monkeypatch.setattr(peers.command, "invoke", invoke)
        return peers.main()

    return run


def test_retiming_says_that_the_peers_are_from_another_run(retime, case, capsys):
    assert retime(case.load("expected")["y"]) == 0
    printed = capsys.readouterr().out
    assert "the peers' and the copy's times are from then" in printed
    assert "| transpose_add | 6 | 62.9 | 100.0 | - | - | - | 300.0 | - | 3.00 | 2 of 2 |" in printed


def test_a_wrong_result_of_ours_gets_no_time(retime, case, capsys):
    assert retime(case.load("inputs")["b"]) == 1
    printed = capsys.readouterr()
    assert "| transpose_add | 6 | - | - | - | - | - | 300.0 | - | - | 1 of 2 |" in printed.out
    assert "cinn_like, graph: ValueError: its results differ" in printed.err


def test_peers_timed_on_other_threads_are_refused(retime, case):
    with pytest.raises(SystemExit, match="differs in its threads"):
        retime(case.load("expected")["y"], threads=2)
