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
FAULT = "\\n".join(f"#define {f}(x) {f}({f}(x))" for f in ("sigmoid", "sigmoid_approx"))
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


def plant_in_cxx(folder, monkeypatch, text=FAULTY_CXX):
    script = folder / "faulty_cxx"
    script.write_text(text)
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
    """The reference holds the sum in float32. Stored as float16 it is right, and infinite."""
    nodes = [("there", "add", ["x", "big"]), ("back", "sub", ["there", "big"])]
    model = graph(dict.fromkeys(["x", "big"], "float16[4]"), nodes, ["back"])
    np.savez(cinn_like.folder / "in.npz", x=np.float16([4e4] * 4), big=np.float16([5e4] * 4))
    flags = ["--inputs=in.npz", "--check", "--keep=there", f"--device={kernel_device}"]
    text, report = ask(cinn_like, "run", model, *flags, status=1)
    assert report["fault"]["cause"] == "rounding" and "No launch is at fault" in text
    assert not list(cinn_like.folder.glob("*.repro"))


def test_a_graph_pass_that_changes_a_result_is_named(cinn_like):
    """Attention's scores overflow float32 once their scale has moved behind the dot."""
    nodes = [("q", "mul", ["x", "0.0625"]), ("s", "matmul", "qx"), ("p", "softmax", "s")]
    model = graph({"x": "float32[8, 8]"}, [*nodes, ("y", "matmul", "px")], "y")
    np.savez(cinn_like.folder / "in.npz", x=np.full((8, 8), 1e19, np.float32))
    flags = ["--inputs=in.npz", "--check", "--device=sim"]
    text, report = ask(cinn_like, "run", model, *flags, status=1)
    assert report["fault"]["cause"] == "pass" and "--disable=FindAttention" in text
    assert "Check passed" in ask(cinn_like, "run", model, *flags, "--disable=FindAttention")[0]


def test_the_first_nan_is_traced_to_its_op_and_to_the_overflow_before_it(cinn_like, kernel_device):
    nodes = [
        ("square", "matmul", "xx"),
        ("centred", "layer_norm", ["square"]),
        ("y", "matmul", ["centred", "x"]),
    ]
    model = graph({"x": "float16[32, 32]"}, nodes, ["y", "square"])
    np.savez(cinn_like.folder / "in.npz", x=np.full((32, 32), 100, np.float16))
    flags = ["--inputs=in.npz", "--check", "--keep=square", f"--device={kernel_device}"]
    text, report = ask(cinn_like, "run", model, *flags)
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
        assert ("No reproducer was written" in fault["description"]) == flag.endswith(".")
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


def check(cinn_like, nodes, inputs, *flags, status=0):
    """The report on the last node."""
    np.savez(cinn_like.folder / "in.npz", **inputs)
    types = {name: f"{x.dtype}{list(x.shape)}" for name, x in inputs.items()}
    model = graph(types, nodes, [nodes[-1][0]])
    return ask(cinn_like, "run", model, "--inputs=in.npz", "--check", *flags, status=status)[1]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def quantised(x, scale, to):
    return [
        ("scaled", "mul", [x, scale]),
        ("rounded", "round", ["scaled"]),
        ("y", "cast", ["rounded"], f'to: "{to}"'),
    ]


@pytest.mark.parametrize(
    ("dtype", "huge", "hidden", "size"),
    [
        (np.float32, "-1e9", 1, 1000),
        (np.float32, "-3e38", 990, 1000),
        (np.float16, "-6e4", 500, 1000),
        (np.float16, "-6e4", 49995, 50000),
    ],
)
def test_huge_outputs_hide_no_wrong_function(cinn_like, monkeypatch, dtype, huge, hidden, size):
    nodes = [("s", "sigmoid", "x"), ("y", "select", ["mask", huge, "s"])]
    inputs = {"x": normal(size, dtype=dtype), "mask": np.arange(size) < hidden}
    check(cinn_like, nodes, inputs, "--device=sim")
    plant_in_cxx(cinn_like.folder, monkeypatch)
    report = check(cinn_like, nodes, inputs, "--device=cpu", "--cache_dir=", status=1)
    assert (report["fault"]["cause"], report["fault"]["reproduces"]) == ("kernel", True)


PIXELS = (np.arange(4096, dtype=np.float32) % 256 / 255 - 0.485) / 0.229
SENSITIVE = {
    "sign_of_equal_products": (
        [("p", "mul", "ab"), ("q", "mul", "cd"), ("r", "sub", "pq"), ("y", "sign", "r")],
        dict(zip("abcd", [*normal(2, 4096)] * 2, strict=True)),
    ),
    "pixels": (
        [("p", "mul", ["z", "0.229"]), ("q", "add", ["p", "0.485"]), ("r", "mul", ["q", "255"])]
        + [("y", "cast", "r", 'to: "uint8"')],
        {"z": PIXELS},
    ),
}


@pytest.mark.parametrize("name", SENSITIVE)
def test_a_fused_product_before_a_step_is_a_fault(cinn_like, monkeypatch, name):
    flags = ["--device=cpu", "--cache_dir=", "--repro_dir="]
    if "avx" not in str(check(cinn_like, *SENSITIVE[name], *flags)):
        pytest.skip("this CPU's target has no fused multiply-add")
    plant_in_cxx(cinn_like.folder, monkeypatch, '#!/bin/sh\nexec c++ "$@" -ffp-contract=fast\n')
    assert check(cinn_like, *SENSITIVE[name], *flags, status=1)["fault"]["cause"] == "kernel"


def test_a_last_bit_of_float16_before_a_step_is_a_fault(cinn_like, monkeypatch):
    nodes = [("p", "mul", ["x", "0.1"]), ("y", "floor", "p")]
    inputs, flags = {"x": np.float16([30, 70, 150, 310])}, ["--cache_dir=", "--repro_dir="]
    check(cinn_like, nodes, inputs, "--device=sim")
    lower = "#define floor(x) floor((x) * 0.9995f)"
    plant_in_cxx(cinn_like.folder, monkeypatch, FAULTY_CXX.replace(FAULT, lower))
    check(cinn_like, nodes, inputs, "--device=cpu", *flags, status=1)


ROUNDING = {
    "fixed_point": (
        [("p", "matmul", "xw"), *quantised("p", "1e7", "int32")],
        {"x": normal(32, 64), "w": normal(64, 128)},
    ),
    "argmax_of_near_ties": (
        [("p", "matmul", "xw"), ("y", "argmax", "p", "axes: 1")],
        # Two columns, far apart, sum the same terms in opposite orders. The rest are zero.
        {
            "x": np.hstack([normal(64, 32), normal(64, 32)[:, ::-1]]),
            "w": np.outer(np.r_[normal(32), [0] * 32], np.arange(160) == 41).astype(np.float32)
            + np.outer(np.r_[[0] * 32, normal(32)[::-1]], np.arange(160) == 142).astype(np.float32),
        },
    ),
    "layers_whose_sums_cancel": (
        [("p", "matmul", "xw"), ("s", "tanh", "p"), ("t", "mul", "ps"), ("y", "matmul", "tw")],
        {"x": normal(256, 64, dtype=np.float16), "w": normal(64, 64, dtype=np.float16) / 8},
    ),
    "uint8": (
        [("p", "matmul", "xw"), ("s", "sigmoid", "p"), *quantised("s", "255", "uint8")],
        {"x": normal(256, 64), "w": normal(64, 1024) / 8},
    ),
    "uint8_of_float16": (
        [("p", "matmul", "xw"), ("s", "sigmoid", "p"), ("t", "softmax", "s")]
        + quantised("t", "8000", "uint8"),
        {"x": normal(64, 64, dtype=np.float16), "w": normal(64, 128, dtype=np.float16) / 8},
    ),
    "mean_of_a_norm": (
        [("s", "sigmoid", "x"), ("n", "layer_norm", "s"), ("y", "mean", "n", "axes: 1")],
        {"x": normal(64, 768)},
    ),
    "norm_of_offset_inputs": (
        [("n", "layer_norm", "x"), ("y", "sigmoid", "n")],
        {"x": normal(64, 768) + 3000},
    ),
    "attention_with_subnormal_weights": (
        [("s", "matmul", "qk"), ("p", "softmax", "s"), ("y", "matmul", "pv")],
        {
            "q": normal(1, 128, 32, dtype=np.float16) * 2,
            "k": normal(1, 32, 256, dtype=np.float16),
            "v": np.maximum(normal(1, 256, 32, dtype=np.float16) - 1, 0) * 100,
        },
    ),
    "sum_that_cancels": (
        [("s", "sigmoid", "w"), ("t", "mul", "xs"), ("y", "sum", "t")],
        {"x": np.concatenate([normal(2048), -normal(2048)]), "w": np.tile(normal(2048), 2)},
    ),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_plain_rounding_passes(cinn_like, kernel_device, name):
    assert "fault" not in check(cinn_like, *ROUNDING[name], f"--device={kernel_device}")


@pytest.mark.parametrize("name", ["uint8", "uint8_of_float16", "norm_of_offset_inputs"])
def test_sensitivity_to_rounding_hides_no_wrong_function(cinn_like, monkeypatch, name):
    plant_in_cxx(cinn_like.folder, monkeypatch)
    report = check(cinn_like, *ROUNDING[name], "--device=cpu", "--cache_dir=", status=1)
    assert report["fault"]["cause"] == "kernel"


@pytest.mark.parametrize("after", ["copy", "log"])
def test_an_overflow_that_precision_makes_is_a_mismatch(cinn_like, kernel_device, after):
    nodes = [
        ("square", "matmul", "xx"),
        ("cube", "matmul", ["square", "x"]),
        ("y", after, ["cube"]),
    ]
    inputs, device = {"x": np.abs(normal(32, 32)) * 100}, f"--device={kernel_device}"
    fault = check(cinn_like, nodes, inputs, device, "--precision=float16", status=1)["fault"]
    assert fault["cause"] == "precision" and "'square' is the first value" in fault["description"]
    check(cinn_like, nodes, inputs, device, "--precision=bfloat16")


@pytest.mark.parametrize("name", ["uint8", "argmax_of_near_ties", "mean_of_a_norm"])
def test_the_rounding_that_precision_makes_passes(cinn_like, name):
    check(cinn_like, *ROUNDING[name], "--device=sim", "--precision=float16")


def test_an_underflow_that_precision_makes_is_a_mismatch(cinn_like):
    inputs = {"x": normal(32, 32) * np.float32(1e-9), "w": normal(32, 16)}
    flags = ["--device=sim", "--precision=float16"]
    report = check(cinn_like, [("y", "matmul", "xw")], inputs, *flags, status=1)
    assert report["fault"]["cause"] == "precision"
