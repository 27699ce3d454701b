"""No command writes over a file that it reads, and what it writes is synced before its rename."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

X = np.float32([-1, 2, 3, 4])
# Each file that a command reads, with the flag that makes it do so.
SOURCES = {
    "m.onnx": "--inputs=x=x.npy",
    "weights": "--inputs=x=x.npy",
    "x.npy": "--inputs=x=x.npy",
    "in.npz": "--inputs=in.npz",
    "tensors/input_0.pb": "--inputs=tensors",
}
# Each of these logs its call, and then makes it.
LOGGER = """
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
extern "C" int fsync(int file) {
  char link[64], path[4096] = {};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  readlink(link, path, sizeof path - 1);
  fprintf(stderr, "fsync %s\\n", path);
  return reinterpret_cast<int (*)(int)>(dlsym(RTLD_NEXT, "fsync"))(file);
}
extern "C" int rename(const char* from, const char* to) noexcept {
  fprintf(stderr, "rename %s %s\\n", from, to);
  return reinterpret_cast<int (*)(const char*, const char*)>(dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


@pytest.fixture(autouse=True)
def sources(cinn_like):
    folder = cinn_like.folder
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[4] x) => (float[4] y)'
        "{ p = Mul(x, w) y = Log(p) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, folder / "m.onnx", **apart)
    np.save(folder / "x.npy", X)
    np.savez(folder / "in.npz", x=X)
    (folder / "tensors").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), folder / "tensors/input_0.pb")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def expect_refusal(cinn_like, line):
    before = contents(cinn_like.folder)
    done = cinn_like(*line.split())
    assert done.returncode == 1 and "would overwrite" in done.stderr, done.stderr
    assert contents(cinn_like.folder) == before


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "words",
    [
        "compile --output",
        "run --outputs",
        "run --report",
        "explain --html",
        "explain --dot",
        "bench --trace",
    ],
)
def test_an_output_may_not_be_a_source(cinn_like, words, source):
    expect_refusal(cinn_like, f"{words}={source} m.onnx {SOURCES[source]}")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_nor_may_it_be_a_link_to_one(cinn_like, source, link):
    link(cinn_like.folder / "out", cinn_like.folder / source)
    expect_refusal(cinn_like, f"run m.onnx {SOURCES[source]} --outputs=out")


def test_a_compiled_program_spares_its_inputs(cinn_like):
    assert cinn_like("compile", "m.onnx", "--output=m.cinn").returncode == 0
    for source in ("x.npy", "tensors/input_0.pb"):
        expect_refusal(cinn_like, f"run m.cinn {SOURCES[source]} --outputs={source}")


@pytest.mark.parametrize("flag", ["--dump_dir", "--dump_ir"])
def test_a_dump_replaces_an_older_dump_but_no_source(cinn_like, flag):
    for _ in range(2):
        assert cinn_like("compile", "m.onnx", f"{flag}=dump").returncode == 0
    first = min((cinn_like.folder / "dump").iterdir())
    first.unlink()
    first.symlink_to("../weights")
    expect_refusal(cinn_like, f"compile m.onnx {flag}=dump")


def test_a_reproducer_is_left_out_rather_than_replace_a_source(cinn_like):
    (cinn_like.folder / "m.repro").mkdir()
    (cinn_like.folder / "m.repro/inputs.npz").symlink_to("../x.npy")
    before = contents(cinn_like.folder)
    done = cinn_like("run", "m.onnx", "--inputs=x=x.npy", "--check", "--device=sim")
    assert done.returncode == 0 and "The first NaN comes from" in done.stdout
    said = " ".join(done.stdout.split())
    assert "No reproducer was written: m.repro/inputs.npz" in said and "overwrite x.npy" in said
    assert contents(cinn_like.folder) == before


def test_the_users_files_are_synced_and_the_caches_are_not(cinn_like, monkeypatch):
    (cinn_like.folder / "logger.cc").write_text(LOGGER)
    build = ["c++", "-w", "-shared", "-fPIC", "logger.cc", "-o", "logger.so"]
    subprocess.run(build, cwd=cinn_like.folder, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(cinn_like.folder / "logger.so"))
    done = cinn_like("compile", "m.onnx", "--output=m.cinn", "--cache_dir=cache")
    assert done.returncode == 0, done.stderr
    calls = [line.split() for line in done.stderr.splitlines()]
    assert [call[0] for call in calls] == ["rename", "fsync", "rename", "fsync"]
    _, (_, synced), (_, temporary, renamed), (_, folder) = calls
    assert (Path(synced).name, renamed) == (temporary, "m.cinn")
    assert cinn_like.folder.samefile(folder)
