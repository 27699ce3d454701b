"""The command line and the C library as they ship, on a libcuda.so.1 with the simulator behind it.

tests/runtime/cuda/simulated_gpu.cc lists the variables that control that library.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from plan_models import ROOT, ask, graph

WORKLOADS = ROOT / "examples/workloads"
SUMS = """version: 1
    dim { name: "n" hint: 32 }
    input { name: "x" type: "float32[n]" }
    node { name: "sums" op: "scan" args: "x" combiner: "sum" }
    node { name: "last_first" op: "slice" args: "sums" axis: 0 step: -1 }
    node { name: "y" op: "scan" args: "last_first" combiner: "sum" }
    output { name: "y" }"""
SOFTMAX = graph({"x": "float32[2, 8]"}, [("y", "softmax", ["x"])], ["y"])
LINEAR = (WORKLOADS / "linear_gelu.pbtxt", "--dims=m=128,n=64,k=64")


@pytest.fixture(autouse=True)
def gpu(cinn_like, monkeypatch):
    """Gives the counts of what the last process did. It must have freed all that it took."""
    folder = cinn_like.binary.parents[1] / "simulated_gpu"
    if not folder.is_dir():
        pytest.skip("the binary is not in a build folder with tests")
    log = cinn_like.folder / "cuda.log"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("CINN_LIKE_NVRTC", str(folder / "libnvrtc_with_ptx.so"))
    monkeypatch.setenv("CINN_LIKE_CUBLASLT", "libcuda.so.1")
    monkeypatch.setenv("MOCK_CUDA_LOG", str(log))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cinn_like.cache))
    (cinn_like.folder / "sums.pbtxt").write_text(SUMS)

    def counts():
        found = {name: int(count) for name, count in map(str.split, log.read_text().splitlines())}
        assert found["leaked"] == 0
        return found

    return counts


def failure(cinn_like, *arguments):
    done = cinn_like(*arguments)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def softmax_of(columns):
    return (WORKLOADS / "long_softmax.pbtxt", f"--dims=rows=1,columns={columns}")


@pytest.mark.parametrize(
    ("arch", "arguments", "feature"),
    [
        (90, (SUMS, "--dims=n=70", "--disable=Sequence"), "dependent"),
        (90, softmax_of(131072), "clustered"),
        (80, softmax_of(131072), "cooperative"),
        (90, (*LINEAR, "--schedule=*:instruction=wgmma,library=false"), "cuTensorMapEncodeTiled"),
        (86, (*LINEAR, "--schedule=*:library=true"), "cublasLtMatmul"),
    ],
)
def test_each_kind_of_launch_passes_the_check(
    cinn_like, gpu, monkeypatch, arch, arguments, feature
):
    monkeypatch.setenv("MOCK_CUDA_ARCH", str(arch))
    printed, _ = ask(cinn_like, "run", *arguments, "--device=cuda", "--check")
    assert f"for sm_{arch}" in printed and "Ran on the Mock GPU" in printed
    assert "Check passed" in printed
    assert gpu()[feature] > 0


def test_bench_replays_a_graph_and_times_each_launch(cinn_like, gpu):
    _, report = ask(cinn_like, "bench", SUMS, "--dims=n=100", "--tune", "--disable=Sequence")
    # By the mock's clock, every launch takes a millisecond.
    assert report["median_us"] == 2000
    assert [launch["measured_us"] for launch in report["launches"]] == [1000, 1000]
    assert gpu()["cuGraphLaunch"] > 0


def test_a_compiled_model_serves_any_size_without_nvrtc(cinn_like, gpu, monkeypatch):
    assert cinn_like("compile", "sums.pbtxt", "--output=m.cinn").returncode == 0
    monkeypatch.setenv("CINN_LIKE_NVRTC", "absent")
    for n in (0, 1, 1500):
        x = np.float32(np.arange(n) % 3)
        outputs = cinn_like.run(Path("m.cinn"), {"x": x}, device="cuda")
        np.testing.assert_equal(outputs["y"], x.cumsum()[::-1].cumsum())
        assert gpu()["cuModuleLoadData"] > 0


@pytest.mark.parametrize(
    ("workload", "dims"),
    [
        ("layer_norm_backward", "rows=4224,columns=256"),
        ("cross_entropy", "rows=4224,classes=1003"),
        ("batch_norm_relu_nhwc", "batch=8,channels=64"),
    ],
)
def test_a_cooperative_grid_takes_its_size_from_the_card(
    cinn_like, gpu, monkeypatch, workload, dims
):
    model = (WORKLOADS / f"{workload}.pbtxt", f"--dims={dims}")
    ask(cinn_like, "run", *model, "--device=reference", "--outputs=expected.npz")
    _, planned = ask(cinn_like, "compile", *model, "--target=sm_90", "--output=m.cinn")
    grids = []
    for sms, flags in ((8, []), (132, ["--reserved_sms=18"]), (114, [])):
        monkeypatch.setenv("MOCK_CUDA_SMS", str(sms))
        _, ran = ask(cinn_like, "run", Path("m.cinn"), "--outputs=got.npz", *flags)
        assert gpu()["cooperative"] == 1
        grids.append(blocks_of(ran))
        got, expected = (np.load(cinn_like.folder / f"{n}.npz") for n in ("got", "expected"))
        for name, wanted in expected.items():
            np.testing.assert_allclose(got[name], wanted, rtol=2e-3, atol=2e-3)
    assert grids[0] < grids[1] == grids[2] < blocks_of(planned)


def blocks_of(report):
    (launch,) = report["launches"]
    return int(launch["grid"][0])


def test_compile_plans_for_the_device_that_it_is_given(cinn_like, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_ARCH", "89")
    monkeypatch.setenv("MOCK_CUDA_SMS", "128")
    model = WORKLOADS / "layer_norm_backward.pbtxt"
    for flags, sms in ((["--device=cuda"], 128), (["--device=cuda:0", "--reserved_sms=28"], 100)):
        _, report = ask(cinn_like, "compile", model, *flags)
        assert report["target"] == "sm_89" and blocks_of(report) % sms == 0
    assert "cannot run code for sm_90" in failure(
        cinn_like, "compile", model, "--device=cuda", "--target=sm_90"
    )


def test_code_that_needs_more_shared_memory_than_a_later_card_has_is_not_chosen(
    cinn_like, monkeypatch
):
    monkeypatch.setenv("MOCK_CUDA_ARCH", "86")
    model = (LINEAR[0], "--dims=m=128,n=256,k=64", "--schedule=*:m=128,n=256,k=64,stages=3")
    ask(cinn_like, "compile", *model, "--target=sm_80", "--output=m.cinn")
    message = failure(cinn_like, "run", "m.cinn")
    assert re.search(
        r"is sm_86, and has 101376 bytes of shared memory .* compile it again", message
    )


def test_a_result_that_does_not_recur_is_called_unsteady(cinn_like, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_GLITCH", "1")
    printed, report = ask(cinn_like, "run", SOFTMAX, "--check", status=1)
    assert report["fault"]["cause"] == "unsteady" and "points to a race" in printed


def test_a_card_that_is_too_small_is_named_and_nothing_leaks(cinn_like, gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_BYTES", "10000")
    message = failure(cinn_like, "run", "sums.pbtxt", "--dims=n=1000")
    assert re.search(r"allocating 'y': taking 4000 bytes of GPU memory failed", message)
    assert gpu()["cuMemAlloc"] > 1


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("MOCK_CUDA_VERSION", 12020, "supports CUDA 12.2, and CUDA 12.3 or later is needed"),
        ("MOCK_CUDA_ARCH", 70, "(sm_70) is too old"),
        ("MOCK_CUDA_INIT", 803, "after an update of the driver, restart the machine"),
    ],
)
def test_a_gpu_that_cannot_serve_is_refused_if_asked_for_and_else_passed_over(
    cinn_like, monkeypatch, variable, value, cause
):
    monkeypatch.setenv(variable, str(value))
    assert cause in failure(cinn_like, "run", "sums.pbtxt", "--dims=n=9", "--device=cuda")
    printed, _ = ask(cinn_like, "run", SUMS, "--dims=n=9", "--check")
    assert cause in printed and "Ran on the CPU" in printed and "Check passed" in printed
    assert cause in through_the_c_api(cinn_like, "check(cinn_like.compile('sums.pbtxt'), 9)")


def test_an_nvrtc_that_does_not_suit_is_named(cinn_like, monkeypatch):
    line = ("run", "sums.pbtxt", "--dims=n=9", "--cache_dir=")
    monkeypatch.setenv("MOCK_NVRTC_MAJOR", "11")
    assert re.search(r"NVRTC 11\.\d+ .* is too old", failure(cinn_like, *line))
    monkeypatch.setenv(
        "CINN_LIKE_NVRTC", str(cinn_like.binary.parents[1] / "simulated_gpu/libcuda.so")
    )
    assert "is not NVRTC 12 or later" in failure(cinn_like, *line)


def test_a_driver_of_cuda_12_gets_nvrtc_12_if_there_is_one(cinn_like, monkeypatch):
    for major in (13, 12):
        (cinn_like.folder / str(major)).mkdir()
        (cinn_like.folder / f"{major}/libnvrtc.so.{major}").touch()
    monkeypatch.delenv("CINN_LIKE_NVRTC")
    monkeypatch.setenv("CINN_LIKE_CUDA_PATH", "13:12")
    for driver, major in ((13000, 13), (12040, 12)):
        monkeypatch.setenv("MOCK_CUDA_VERSION", str(driver))
        message = failure(cinn_like, "compile", "sums.pbtxt", "--output=m.cinn")
        assert re.search(rf"cannot load NVRTC: .*libnvrtc\.so\.{major}", message)


def test_machine_code_that_is_too_new_for_the_driver_is_named(cinn_like, monkeypatch):
    assert cinn_like("compile", "sums.pbtxt", "--output=m.cinn").returncode == 0
    if b"\n.version 9." not in (cinn_like.folder / "m.cinn").read_bytes():
        pytest.skip("this NVRTC is of CUDA 12")
    monkeypatch.setenv("MOCK_CUDA_VERSION", "12040")
    message = failure(cinn_like, "run", "m.cinn")
    assert "supports CUDA 12.4, so update it, or compile with NVRTC 12" in message


PRELUDE = """
import os, cinn_like, numpy as np
def check(model, n):
    x = np.float32(np.arange(n) % 3)
    np.testing.assert_equal(model(x), x.cumsum()[::-1].cumsum())
"""


def through_the_c_api(cinn_like, script):
    """Runs it in a process of its own, since the loader reads its path once. Gives its warnings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "cinn_like/python"))
        patch.setenv("CINN_LIKE_LIBRARY", str(cinn_like.binary.parents[1] / "lib/libcinn_like.so"))
        command = [sys.executable, "-c", PRELUDE + script]
        done = subprocess.run(command, cwd=cinn_like.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(("arch", "sms"), [(89, 128), (90, 114)])
def test_a_training_step_is_planned_for_its_card(cinn_like, gpu, monkeypatch, arch, sms):
    monkeypatch.setenv("MOCK_CUDA_ARCH", str(arch))
    monkeypatch.setenv("MOCK_CUDA_SMS", str(sms))
    # The mock's own matmuls are far slower than the simulator's.
    monkeypatch.setenv("CINN_LIKE_CUBLASLT", "0")
    script = f"""
import sys, torch
sys.path.append({str(ROOT / "tests/cinn_like/python")!r})
from torch import nn
from torch_harness import SIM, simulate_through_the_cuda_back_end
simulate_through_the_cuda_back_end()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256))
x, weights = torch.randn(2304, 64), torch.randn(2304, 256)
fast = SIM.compile(model)
got, expected = (torch.autograd.grad(f(x), model.parameters(), weights) for f in (fast, model))
torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-3)
"""
    through_the_c_api(cinn_like, script)
    counts = dict(map(str.split, (cinn_like.folder / "cuda.log").read_text().splitlines()))
    assert int(counts["cooperative"]) > 0


def test_a_session_goes_on_after_running_out_of_memory(cinn_like, gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_BYTES", "10000")
    script = """
model = cinn_like.compile("sums.pbtxt", device="cuda")
for n in (9, 9, 9, 500, 0, 1000, 500, 9):
    if n == 1000:
        np.testing.assert_raises_regex(Exception, "bytes of GPU memory", check, model, n)
    else:
        check(model, n)
del model
"""
    through_the_c_api(cinn_like, script)
    assert gpu()["cuGraphExecKernelNodeSetParams"] > 0


@pytest.mark.parametrize("on_fault", ["report", "trap"])
def test_a_trap_fails_the_callers_own_synchronisation(cinn_like, on_fault):
    inputs = {"table": "float32[3]", "at": "int64[2]"}
    (cinn_like.folder / "m.pbtxt").write_text(graph(inputs, [("y", "gather", [*inputs])], ["y"]))
    script = f"""
from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_size_t, c_void_p
from cinn_like._dlpack import describe
from cinn_like._native import CUDA, Program, Session, Tensor, library
session = Session(Program.from_file("m.pbtxt"), ["--device=cuda", "--on_fault={on_fault}"])
def cuda(name, version, *arguments):
    found = c_void_p()
    CDLL("libcuda.so.1").cuGetProcAddress_v2(name.encode(), byref(found), version, 0, None)
    return CFUNCTYPE(c_int)(found.value)(*arguments)
context, stream = c_void_p(), c_void_p()
assert cuda("cuDevicePrimaryCtxRetain", 7000, byref(context), 0) == 0
assert cuda("cuCtxPushCurrent", 4000, context) == 0
assert cuda("cuStreamCreate", 2000, byref(stream), 1) == 0
def on_gpu(array):
    address, host, size = c_void_p(), c_void_p(array.ctypes.data), c_size_t(array.nbytes)
    assert cuda("cuMemAlloc", 3020, byref(address), size) == 0
    assert cuda("cuMemcpyHtoDAsync", 3020, address, host, size, stream) == 0
    assert cuda("cuStreamSynchronize", 2000, stream) == 0
    return describe(address.value, array.dtype.name, array.shape, (CUDA, 0))
table, y = on_gpu(np.float32([5, 6, 7])), on_gpu(np.float32([0, 0]))
def synchronises(*indices):
    at = on_gpu(np.int64(indices))
    inputs = (Tensor * 2)(table, at)
    assert library.cinn_like_run(session.handle, inputs, 2, byref(y), 1, stream) == 0
    return cuda("cuStreamSynchronize", 2000, stream) == 0
assert synchronises(2, 0)
session.wait()
assert synchronises(2, 3) == {on_fault == "report"}
np.testing.assert_raises_regex(Exception, "'y': an index is out of range", session.wait)
os._exit(0)
"""
    through_the_c_api(cinn_like, script)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_the_child_of_a_fork_has_the_cpu_and_hears_that_it_has_no_cuda(cinn_like, device):
    script = f"""
model = cinn_like.compile("sums.pbtxt", device="{device}")
path = {str(LINEAR[0])!r}
linear = cinn_like.compile(path, dims=dict(m=64, n=64, k=64), device="{device}")
operands = [np.ones(shape, np.float16) for shape in ((64, 64), (64, 64), 64)]
check(model, 100)
assert (linear(*operands) == 65).all()
if os.fork() == 0:
    if "{device}" == "cpu":
        check(model, 200)
        assert (linear(*operands) == 65).all()
    else:
        np.testing.assert_raises_regex(Exception, "child of a fork", check, model, 200)
    del model, linear
    os._exit(0)
assert os.wait()[1] == 0
check(model, 200)
"""
    through_the_c_api(cinn_like, script)


@pytest.mark.parametrize(
    ("model", "device", "runs", "largest"),
    [("soak_layer", "cpu", 4000, 2000), ("soak_tiny", "cuda", 2000, 200)],
)
def test_a_short_soak(cinn_like, gpu, model, device, runs, largest):
    path = ROOT / f"tests/cinn_like/api/{model}.pbtxt"
    command = [cinn_like.binary.with_name("soak"), path, device, str(runs), str(largest)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"| {runs} |" in done.stdout
    assert device == "cpu" or gpu()["cuGraphExecKernelNodeSetParams"] > 0
