"""Forks, signals, pickles and memory. What could hang runs in a process of its own."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import cinn_like

PRELUDE = """
import os, signal, threading, time
import numpy as np

def softmax(rows):
    import cinn_like
    g = cinn_like.Graph()
    g.output("y", g.op("softmax", g.input("x", "float32", [rows, 1024])))
    return g

def new_model(rows, **options):
    import cinn_like
    return cinn_like.compile(softmax(rows), device="cpu", threads=2, **options)

def check(model):
    y = model(np.ones(model.inputs[0].shape, np.float32))
    assert (y == 2**-10).all()

def in_a_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(120)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
# The first time, it starts a child that never ends, and gives that one's number.
STUCK_CXX = """#!/bin/sh
mkdir once 2> /dev/null || exec c++ "$@"
sleep 600 &
echo $! > number && mv number stuck
wait
"""


@pytest.fixture
def start(tmp_path, tmp_path_factory):
    (tmp_path / "cxx").write_text(STUCK_CXX)
    (tmp_path / "cxx").chmod(0o755)
    (tmp_path / "tmp").mkdir()
    cache = tmp_path_factory.getbasetemp() / "cache"
    started = []

    def begin(script, stuck=False):
        variables = {"XDG_CACHE_HOME": str(cache), "TMPDIR": str(tmp_path / "tmp")}
        variables |= {"CINN_LIKE_CXX": str(tmp_path / "cxx")} if stuck else {}
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables))
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(number):
    try:
        return Path(f"/proc/{number}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_child_makes_the_first_session_after_its_parent_used_pytorchs_threads(start):
    script = """
        import torch
        torch.set_num_threads(2)
        torch.ones(1 << 20).tanh()
        in_a_child(lambda: check(new_model(512)))
        import cinn_like
        in_a_child(lambda: check(new_model(512)))
    """
    assert start(script).wait(600) == 0


def test_a_fork_while_other_threads_run_and_compile(start):
    script = """
        model, done = new_model(512), threading.Event()
        def repeat(work):
            while not done.is_set():
                work()
        def work_in_the_child():
            check(model)
            check(new_model(512))
        jobs = [lambda: check(model), lambda: check(model), lambda: new_model(512)]
        for job in jobs:
            threading.Thread(target=repeat, args=[job]).start()
        try:
            for _ in range(20):
                in_a_child(work_in_the_child)
        finally:
            done.set()
    """
    assert start(script).wait(600) == 0


def test_a_fork_does_not_wait_for_the_cxx_compiler(start):
    script = """
        from cinn_like._cancel import Cancellation
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool, Cancellation() as cancellation:
            compiling = pool.submit(cancellation.run, lambda: new_model(8, cache_dir=""))
            while not os.path.exists("stuck"):
                time.sleep(0.02)
            in_a_child(lambda: check(new_model(8, cache_dir="")))
        assert "cancelled" in str(compiling.exception())
    """
    assert start(script, stuck=True).wait(600) == 0


@pytest.mark.parametrize(
    "compiling",
    [
        "new_model(8, cache_dir='')",
        "import torch; from cinn_like.torch import backend; "
        "torch.compile(lambda x: x.tanh() + 1, backend=backend)(torch.ones(8))",
    ],
    ids=["compile", "torch"],
)
def test_sigint_stops_a_compilation_and_its_compiler(start, tmp_path, compiling):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            {compiling}
        except KeyboardInterrupt:
            check(new_model(8))
            raise SystemExit(3)
    """
    process = start(script, stuck=True)
    wait_until(lambda: (tmp_path / "stuck").exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    assert process.wait(240) == 3
    wait_until(lambda: has_ended(int((tmp_path / "stuck").read_text())))
    assert not list(tmp_path.glob("tmp/.cinn_like*"))


def test_a_large_workspace_is_kept_between_calls_and_then_given_back(start):
    script = """
        import gc, torch
        from cinn_like.torch import _workspace, backend
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        def through_a_wide_product(a, b):
            return (a @ b).tanh() @ b.T
        compiled = torch.compile(through_a_wide_product, backend=backend, dynamic=True)
        compiled(torch.ones(100, 8), torch.ones(8, 200))
        before = resident()
        gc.disable()
        mapped, new_pages = [], _workspace.Pages
        _workspace.Pages = lambda size: mapped.append(size) or new_pages(size)
        def call():
            assert (compiled(torch.ones(8192, 8), torch.full((8, 8000), 4.0)) == 32000).all()
        def is_given_back():
            return resident() - before < 64 << 20

        _workspace._IDLE_SECONDS = 0.01
        call()
        signal.alarm(120)
        while not is_given_back():
            time.sleep(0.01)
        signal.alarm(0)

        _workspace._IDLE_SECONDS = 3600
        call()
        call()
        assert len(mapped) == 2 and not is_given_back()
        del compiled, through_a_wide_product
        gc.collect()
        assert is_given_back()
    """
    assert start(script).wait(600) == 0


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_model_is_copied_and_pickled(device, clone):
    g = cinn_like.Graph()
    x = g.input("x", "float32", [g.dim("n"), 2])
    g.output("y", g.op("mul", x, g.constant(np.float32([2, 3]))))
    model = cinn_like.compile(g, device=device)
    twin = clone(model)
    assert (twin.inputs, twin.outputs) == (model.inputs, model.outputs)
    del model
    np.testing.assert_array_equal(twin([[1, 2], [3, 4]]), [[2, 6], [6, 12]])


def test_a_damaged_pickle_is_refused():
    g = cinn_like.Graph()
    g.output("y", g.op("neg", g.input("x", "float32", [2])))
    pickled = pickle.dumps(cinn_like.compile(g, target="sm_90"))
    with pytest.raises(cinn_like.InvalidArgumentError, match="checksum"):
        pickle.loads(pickled.replace(b"sm_90", b"sm_80"))
