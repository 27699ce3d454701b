"""--check traces a mismatch or a NaN to its launch. Faulty compilers make wrong kernels."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from plan_models import FEED_FORWARD, ROOT, ask, graph

# Each compiler gives the real one a source in which every sigmoid is taken twice.
FAULT = "#define sigmoid(x) sigmoid(sigmoid(x))"
FAULTY_CXX = f"""#!/bin/sh
sed -i 's/^extern "C" void fused/{FAULT}\\n&/' "$1"
exec c++ "$@"
"""
FAULTY_NVRTC = f"""
#include <dlfcn.h>
#include <string>
extern "C" int nvrtcCreateProgram(void* program, const char* text, const char* name, int, void*,
                                  void*) {{
  std::string source = text;
  source.insert(source.rfind("extern \\"C\\""), "{FAULT}\\n");
  const auto real = reinterpret_cast<decltype(&nvrtcCreateProgram)>(
      dlsym(dlopen(REAL, RTLD_NOW), "nvrtcCreateProgram"));
  return real(program, source.c_str(), name, 0, nullptr, nullptr);
}}
"""


def plant_in_cxx(folder, monkeypatch):
    script = folder / "faulty_cxx"
    script.write_text(FAULTY_CXX)
    script.chmod(0o755)
    monkeypatch.setenv("CINN_LIKE_CXX", str(script))


def plant_in_nvrtc(folder, monkeypatch):
    roots = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), ROOT / ".deps/nvidia/cu13"]
    real = next((path for root in roots for path in Path(root).glob("lib*/libnvrtc.so.1?")), None)
    if real is None:
        pytest.skip("NVRTC is neither in a toolkit nor in .deps")
    builtins = next(real.parent.glob("libnvrtc-builtins.so.*"))
    (folder / "faulty.cc").write_text(FAULTY_NVRTC)
    links = ["-Wl,--no-as-needed", real, builtins, f"-Wl,-rpath,{real.parent}", f'-DREAL="{real}"']
    build = ["c++", "-shared", "-fPIC", "faulty.cc", "-o", "faulty.so", *links]
    subprocess.run(build, cwd=folder, check=True)
    monkeypatch.setenv("CINN_LIKE_NVRTC", str(folder / "faulty.so"))


def run_again(cinn_like, fault):
    """The planted kernels stay out of the cache."""
    return cinn_like(*shlex.split(fault["command"])[1:], "--cache_dir=")


def test_a_wrong_kernel_is_named_and_written_as_files_that_show_it(
    cinn_like, kernel_device, monkeypatch
):
    flags = ["--dims=tokens=8", "--check", f"--device={kernel_device}", "--cache_dir="]
    with monkeypatch.context() as planted:
        (plant_in_cxx if kernel_device == "cpu" else plant_in_nvrtc)(cinn_like.folder, planted)
        text, report = ask(cinn_like, "run", FEED_FORWARD, *flags, status=1)
        fault = report["fault"]
        again = run_again(cinn_like, fault)

    assert [check["ok"] for check in report["checks"]] == [False]
    assert (fault["cause"], fault["reproduces"]) == ("kernel", True)
    assert "activation" in report["launches"][fault["launch"]]["ops"]
    assert (
        f"The first launch at fault is {fault['launch'] + 1} " in text and fault["command"] in text
    )
    assert again.returncode == 1 and "output 'hidden' differs" in again.stderr
    assert fault["graph_file"] == "feed_forward.repro/group.pbtxt"
    assert '"down"' not in (cinn_like.folder / fault["graph_file"]).read_text()
    assert "Check passed" in run_again(cinn_like, fault).stdout


def test_a_group_with_large_weights_is_written_in_binary(cinn_like, monkeypatch):
    plant_in_cxx(cinn_like.folder, monkeypatch)
    weights = np.random.default_rng(0).standard_normal((300, 300), np.float32) / 20
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [4, 300]) for n in "xy")
    nodes = [onnx.helper.make_node("MatMul", "xw", "p"), onnx.helper.make_node("Sigmoid", "p", "y")]
    constants = [onnx.numpy_helper.from_array(weights, "w")]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [x], [y], constants))
    flags = ["--check", "--device=cpu", "--cache_dir=", "--repro_dir=it's here"]
    fault = ask(cinn_like, "run", cinn_like.save(model), *flags, status=1)[1]["fault"]
    assert (fault["graph_file"], fault["reproduces"]) == ("it's here/group.pb", True)
    assert run_again(cinn_like, fault).returncode == 1


def test_no_launch_is_blamed_for_rounding_that_it_inherited(cinn_like, kernel_device):
    """The reference holds the sum in float32. Stored as float16 it is right, and has lost x."""
    nodes = [("there", "add", ["x", "big"]), ("back", "sub", ["there", "big"])]
    model = graph(dict.fromkeys(["x", "big"], "float16[4]"), nodes, ["back"])
    np.savez(cinn_like.folder / "in.npz", x=np.float16([0.25] * 4), big=np.float16([2048] * 4))
    flags = ["--inputs=in.npz", "--check", "--keep=there", f"--device={kernel_device}"]
    text, report = ask(cinn_like, "run", model, *flags, status=1)
    assert report["fault"]["cause"] == "rounding" and "No launch is at fault" in text
    assert not list(cinn_like.folder.glob("*.repro"))


def test_a_graph_pass_that_changes_a_result_is_named(cinn_like):
    """The product overflows, but not within a fused multiply-add."""
    nodes = [("product", "mul", ["x", "2"]), ("y", "add", ["product", "less"])]
    model = graph(dict.fromkeys(["x", "less"], "float32[8]"), nodes, "y")
    np.savez(cinn_like.folder / "in.npz", x=np.float32([2e38] * 8), less=np.float32([-3e38] * 8))
    flags = ["--inputs=in.npz", "--check", "--device=sim"]
    text, report = ask(cinn_like, "run", model, *flags, status=1)
    assert report["fault"]["cause"] == "pass" and "--disable=FormFusedMultiplyAdds" in text
    assert (
        "Check passed" in ask(cinn_like, "run", model, *flags, "--disable=FormFusedMultiplyAdds")[0]
    )


def test_the_first_nan_is_traced_to_its_op_and_to_the_overflow_before_it(cinn_like, kernel_device):
    nodes = [
        ("square", "matmul", "xx"),
        ("centred", "layer_norm", ["square"]),
        ("y", "matmul", ["centred", "x"]),
    ]
    model = graph({"x": "float16[32, 32]"}, nodes, ["y", "square"])
    np.savez(cinn_like.folder / "in.npz", x=np.full((32, 32), 100, np.float16))
    text, report = ask(
        cinn_like, "run", model, "--inputs=in.npz", "--check", f"--device={kernel_device}"
    )
    fault = report["fault"]
    assert "Check passed" in text
    assert (fault["cause"], fault["launch"], fault["reproduces"]) == ("nan", 1, True)
    assert (
        "of 'centred'. Its input 'square', a float16, holds an infinity from launch 1"
        in fault["description"]
    )
    assert "The first NaN comes from launch 1" in run_again(cinn_like, fault).stdout


def test_a_nan_that_was_given_is_no_finding(cinn_like):
    np.savez(cinn_like.folder / "in.npz", x=np.float32([1, np.nan]))
    model = graph({"x": "float32[2]"}, [("y", "neg", "x")], "y")
    assert (
        "fault" not in ask(cinn_like, "run", model, "--inputs=in.npz", "--check", "--device=sim")[1]
    )


def test_a_reproducer_is_not_written_over_the_model_or_without_a_folder(cinn_like):
    model = graph({"x": "float32[64]"}, [("y", "log", "x")], "y")
    for flag in ("--repro_dir=.", "--repro_dir="):
        fault = ask(cinn_like, "run", model, "--check", "--device=sim", flag)[1]["fault"]
        assert (fault["cause"], fault["graph_file"]) == ("nan", "")
    assert {path.name for path in cinn_like.folder.iterdir()} == {"model.pbtxt", "report.json"}


def test_a_graphs_own_tf32_dots_have_the_tolerance_of_the_flag(cinn_like):
    def report(*flags, field=""):
        nodes = [
            ("square", "dot", "xx", field),
            ("p", "softmax", "x"),
            ("y", "dot", ["p", "square"], field),
        ]
        model = graph({"x": "float32[32, 32]"}, nodes, "y")
        return ask(cinn_like, "run", model, "--check", "--device=sim", *flags)[1]["checks"]

    assert report(field="tf32: true") == report("--tf32") != report()
