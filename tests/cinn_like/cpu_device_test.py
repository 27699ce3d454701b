"""The CPU on the command line: how devices, targets and compiled files combine."""

import json
import platform
import subprocess

import numpy as np
import pytest

MODEL = """version: 1
    dim { name: "rows" size: 700 }
    input { name: "x" type: "float32[rows, 1031]" }
    node { name: "y" op: "softmax" args: "x" }
    node { name: "total" op: "sum" args: "x" }
    output { name: "y" }
    output { name: "total" }"""
IS_ARM = platform.machine() == "aarch64"
NARROWEST, FOREIGN = ("cpu_neon", "cpu_avx2") if IS_ARM else ("cpu_sse2", "cpu_neon")
SMALL = "--dims=rows=2"


@pytest.fixture
def command(cinn_like, monkeypatch):
    """Runs one line, which must end with the given status, and returns what it printed."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (cinn_like.folder / "m.pbtxt").write_text(MODEL)

    def run(line, status=0):
        done = cinn_like(*line.split())
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.mark.parametrize(
    ("flags", "remark", "device", "target"),
    [
        ("", "There is no GPU, so this runs on the CPU.", "CPU", "cpu_"),
        ("--target=sm_80", "There is no GPU, so this runs in the simulator.", "sim", "sm_80"),
        ("--device=cpu", None, "CPU", "cpu_"),
        (f"--target={NARROWEST}", None, "CPU", NARROWEST),
    ],
)
def test_the_device_follows_the_target(command, flags, remark, device, target):
    printed = command(f"run m.pbtxt {SMALL} --check {flags}")
    assert printed.startswith(remark) if remark else "no GPU" not in printed
    assert f"for {target}" in printed and f"Ran on the {device}" in printed
    assert "Check passed" in printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--device=cpu --target=sm_90", "--device=cpu cannot run code for sm_90"),
        ("--device=sim --target=cpu", "--device=sim cannot run code for cpu_"),
        ("--device=cuda --target=cpu", "--device=cuda cannot run code for cpu_"),
        (f"--target={FOREIGN}", "and lacks"),
        ("--threads=-1", "--threads=-1: give 1 to 1024"),
        ("--threads=1025", "--threads=1025: give 1 to 1024"),
        ("--threads=all", "--threads=all: give 1 to 1024"),
    ],
)
def test_what_cannot_run_is_refused(command, flags, cause):
    assert cause in command(f"run m.pbtxt {flags}", status=1)


def test_threads_do_not_change_a_bit(command, cinn_like):
    for threads in (1, 2, 5):
        printed = command(f"run m.pbtxt --threads={threads} --outputs={threads}.npz")
        assert f", {threads} thread" in printed
    assert len({path.read_bytes() for path in cinn_like.folder.glob("*.npz")}) == 1
    np.testing.assert_allclose(np.load(cinn_like.folder / "5.npz")["y"].sum(axis=1), 1, 1e-5)


def test_a_compiled_model_needs_no_compiler(command, cinn_like, monkeypatch):
    command("compile m.pbtxt --target=cpu --output=m.cinn")
    command("run m.pbtxt --outputs=direct.npz")
    for variable in ("PATH", "TMPDIR", "CINN_LIKE_NVRTC", "CINN_LIKE_CXX"):
        monkeypatch.setenv(variable, str(cinn_like.folder / "absent"))
    command("run m.cinn --outputs=compiled.npz")
    assert len({path.read_bytes() for path in cinn_like.folder.glob("*.npz")}) == 1
    assert "CINN_LIKE_CXX" in command("run m.pbtxt", status=1)


def test_one_file_holds_code_for_gpus_and_cpus(command):
    command(f"compile m.pbtxt {SMALL} --target=cpu,sm_90 --output=both.cinn")
    assert "Ran on the CPU" in command("run both.cinn")
    assert "Ran on the simulator" in command("run both.cinn --device=sim")
    assert "Ran on the simulator" in command("run both.cinn --target=sm_90")
    command("compile both.cinn --target=sm_90 --output=gpu.cinn")
    command("compile both.cinn --target=cpu --output=cpu.cinn")
    assert "needs code for a CPU" in command("run gpu.cinn --device=cpu", status=1)
    assert "needs code for a GPU" in command("run cpu.cinn --device=sim", status=1)


@pytest.mark.skipif(IS_ARM, reason="there is one instruction set")
def test_a_file_for_a_wider_set_runs_or_names_what_is_lacking(command):
    command(f"compile m.pbtxt {SMALL} --target=cpu_sse2,cpu_avx512 --output=both.cinn")
    if "for cpu_avx512" in command(f"compile m.pbtxt {SMALL} --target=cpu"):
        assert "for cpu_avx512" in command("run both.cinn")
    else:
        assert "for cpu_sse2" in command("run both.cinn")
        assert "lacks x86-64-v4 (AVX-512" in command("run both.cinn --target=cpu_avx512", status=1)


def test_a_dumped_kernel_compiles_alone(command, cinn_like):
    command(f"compile m.pbtxt {SMALL} --target={NARROWEST} --dump_dir=dump")
    files = sorted((cinn_like.folder / "dump").iterdir())
    assert {file.suffix for file in files} == {".cc"}
    subprocess.run(["g++", "-std=c++17", "-w", "-fsyntax-only", *files], check=True)


def test_explain_and_bench_say_nothing_of_a_gpu(command, cinn_like):
    explained = command(f"explain m.pbtxt {SMALL} --target=cpu --why=*")
    assert "scratch" in explained and "registers" not in explained and "occupancy" not in explained
    printed = command(f"bench m.pbtxt {SMALL} --device=cpu --tune --report=report.json")
    assert "Median on the CPU" in printed and "GPU" not in printed
    assert json.loads((cinn_like.folder / "report.json").read_text())["median_us"] > 0
