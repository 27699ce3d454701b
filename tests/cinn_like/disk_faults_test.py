"""A kill, a full disk or a crowded cache loses nothing, and the next command works."""

import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from plan_models import graph

MODEL = graph({"x": "float32[64, 64]"}, [("y", "softmax", ["x"])], ["y"])


@pytest.fixture
def start(cinn_like):
    """Starts a command, whose files may not grow past `limit`: that kills it, or fails a write."""
    (cinn_like.folder / "m.pbtxt").write_text(MODEL)

    def begin(line, limit=None, kills=False, stdout=subprocess.PIPE):
        def restrict():
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if kills else signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        return subprocess.Popen(
            [cinn_like.binary, *line.split()],
            cwd=cinn_like.folder,
            env={**os.environ, "XDG_CACHE_HOME": str(cinn_like.cache)},
            preexec_fn=restrict if limit else None,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )

    return begin


def finish(process, status=0):
    _, message = process.communicate(timeout=300)
    assert process.returncode == status, message
    return message


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kills", [False, True])
@pytest.mark.parametrize("line", ["compile m.pbtxt --output=", "run m.pbtxt --outputs="])
def test_a_write_that_stops_half_way_leaves_the_old_file(cinn_like, start, line, kills):
    line += "out --target=sm_90" if "compile" in line else "out --device=reference"
    out = cinn_like.folder / "out"
    finish(start(line))
    whole, before = out.read_bytes(), files_in(cinn_like.folder)
    out.write_bytes(b"old")

    message = finish(start(line, len(whole) // 2, kills), -signal.SIGXFSZ if kills else 1)
    assert kills or "out: cannot write: File too large" in message
    assert out.read_bytes() == b"old"
    left = files_in(cinn_like.folder) - before
    assert len(left) == kills

    for path in left:
        os.utime(path, (0, 0))
    finish(start(line))
    assert out.read_bytes() == whole and files_in(cinn_like.folder) == before


@pytest.mark.parametrize("kills", [False, True])
def test_a_cache_entry_that_stops_half_way_is_never_used(cinn_like, start, kills):
    line = "run m.pbtxt --device=sim --check --cache_dir=cache"
    finish(start(line, 1000, kills), -signal.SIGXFSZ if kills else 0)
    left = files_in(cinn_like.folder / "cache")
    assert len(left) == kills
    for path in left:
        os.utime(path, (0, 0))
    for _ in ("cold", "warm"):
        finish(start(line))
    assert [path.stat().st_size > 1000 for path in files_in(cinn_like.folder / "cache")] == [True]


def test_a_full_disk_stops_the_cxx_compiler_with_its_cause(cinn_like, start):
    line = "run m.pbtxt --device=cpu --check --cache_dir=cache"
    assert "File too large" in finish(start(line, 1000), 1)
    finish(start(line))


def test_eight_processes_share_a_cold_cache_and_an_output(cinn_like, start):
    line = "run m.pbtxt --device=cpu --check --cache_dir=cache --outputs=out.npz"
    assert [finish(process) for process in [start(line) for _ in range(8)]] == [""] * 8
    np.testing.assert_allclose(np.load(cinn_like.folder / "out.npz")["y"].sum(axis=1), 1, 1e-5)
    assert len(files_in(cinn_like.folder / "cache")) == 1
    assert len(files_in(cinn_like.folder)) == 3


def test_a_report_for_standard_output_is_appended_to_its_file(cinn_like, start):
    log = cinn_like.folder / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        finish(start("explain m.pbtxt --report=/dev/stdout", stdout=stream))
    text = log.read_text()
    assert text.startswith("earlier\n") and '"launches"' in text and "1 launch" in text
