"""The command line as a user meets it: commands, flags, files, the report and bad input."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

ROOT = Path(__file__).parents[2]
COMMON_FLAGS = """in_place capacity inputs weights as_inputs ops target device dims numerics
    precision tf32 libraries tune
    reserved_sms cache_dir keep disable fusion schedule report html dot dump_dir dump_ir"""
OWN_FLAGS = {
    "compile": "output",
    "run": "threads outputs check repro_dir sample_blocks",
    "bench": "threads trace",
    "explain": "why",
}

MODELS = {
    "scale.pbtxt": """
        dim { name: "rows" size: 3 }
        input { name: "x" type: "float32[rows, 4]" }
        input { name: "gain" type: "float32[4]" }
        node { name: "scaled" op: "mul" args: ["x", "gain"] }
        node { name: "y" op: "relu" args: "scaled" }
        output { name: "y" }""",
    "unsized.pbtxt": """
        dim { name: "n" }
        input { name: "x" type: "float32[n]" }
        output { name: "x" }""",
    "lookup.pbtxt": """
        input { name: "table" type: "float32[3, 4]" }
        input { name: "ids" type: "int64[2]" }
        node { name: "looked_up" op: "gather" args: ["table", "ids"] }
        output { name: "looked_up" }""",
    # Each row of the second product needs every row of the first.
    "two_launches.pbtxt": """
        input { name: "x" type: "float32[512, 512]" }
        node { name: "first" op: "matmul" args: ["x", "x"] }
        node { name: "second" op: "matmul" args: ["first", "first"] }
        output { name: "second" }""",
    "square.pbtxt": """
        input { name: "x" type: "float32[64, 64]" }
        node { name: "y" op: "matmul" args: ["x", "x"] }
        output { name: "y" }""",
    "there_and_back.pbtxt": """
        input { name: "x" type: "float16[2]" }
        input { name: "big" type: "float16[2]" }
        node { name: "there" op: "add" args: ["x", "big"] }
        node { name: "back" op: "sub" args: ["there", "big"] }
        output { name: "back" }""",
    "bfloat.pbtxt": """
        input { name: "x" type: "bfloat16[2]" }
        node { name: "y" op: "neg" args: "x" }
        output { name: "y" }""",
    "total.pbtxt": """
        input { name: "x" type: "float32[4096]" }
        node { name: "total" op: "sum" args: "x" }
        output { name: "total" }""",
    # The last block stores the total.
    "grand_total.pbtxt": """
        input { name: "x" type: "float32[4194304]" }
        node { name: "total" op: "sum" args: "x" }
        output { name: "total" }""",
    "misspelled.pbtxt": """
        input { name: "x" type: "float32[4]" }
        node { name: "y" op: "sofmax" args: "x" }""",
    "mismatched.pbtxt": """
        input { name: "a" type: "float32[4]" }
        input { name: "b" type: "float32[5]" }
        node { name: "both" op: "add" args: ["a", "b"] }""",
    "unclosed.pbtxt": 'input { name: "x"',
}
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
GAIN = np.array([1, -2, 3, 0.5], dtype=np.float32)
INPUTS = {"x": X, "gain": GAIN}
Y = np.maximum(X * GAIN, 0)


class Shell:
    """A folder that holds MODELS and in.npz, where commands are given as one line."""

    def __init__(self, cinn_like):
        self.cinn_like, self.folder = cinn_like, cinn_like.folder
        for name, text in MODELS.items():
            (self.folder / name).write_text(f"version: 1\n{text}\n")
        np.savez(self.folder / "in.npz", **INPUTS)

    def __call__(self, line):
        done = self.cinn_like(*line.split())
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def outputs(self, line):
        self(f"{line} --outputs=out.npz")
        with np.load(self.folder / "out.npz") as archive:
            return dict(archive)

    def report(self, line):
        self(f"{line} --report=report.json")
        return json.loads(self.read("report.json"))

    def read(self, name):
        return (self.folder / name).read_bytes()

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

    def refusal(self, line):
        """The message of a command that must fail, and leave every file as it was."""
        before = self.files()
        done = self.cinn_like(*line.split())
        assert done.returncode == 1, done.stdout + done.stderr
        assert self.files() == before
        return done.stderr


@pytest.fixture
def shell(cinn_like, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return Shell(cinn_like)


def save_onnx_scale(path):
    def declare(name, *shape):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    nodes = [
        onnx.helper.make_node("Mul", ["x", "gain"], ["scaled"]),
        onnx.helper.make_node("Relu", ["scaled"], ["y"]),
    ]
    inputs, outputs = [declare("x", "rows", 4), declare("gain", 4)], [declare("y", "rows", 4)]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", inputs, outputs)), path)


# Help


@pytest.mark.parametrize("line", ["--help", "-h", "help"])
def test_help_lists_the_commands(shell, line):
    assert re.findall(r"^  (\w+)  ", shell(line), re.MULTILINE) == list(OWN_FLAGS)


@pytest.mark.parametrize("command", OWN_FLAGS)
def test_a_commands_help_and_the_manual_list_its_flags(shell, command):
    text = shell(f"{command} --help")
    flags = re.findall(r"^  --(\w+)", text, re.MULTILINE)
    assert flags == f"{OWN_FLAGS[command]} {COMMON_FLAGS}".split()
    assert f"Example: cinn_like {command} " in text
    assert shell(f"help {command}") == text
    manual = (ROOT / "docs/command_line.md").read_text()
    assert [flag for flag in flags if f"| `--{flag}" not in manual] == []


def test_version(shell):
    assert re.fullmatch(r"cinn_like \d+\.\d+\.\d+\n", shell("--version"))


# Running


@pytest.mark.parametrize("device", ["auto", "cpu", "sim", "reference"])
def test_run_writes_each_output_under_its_name(shell, device):
    outputs = shell.outputs(f"run scale.pbtxt --device={device} --inputs=in.npz")
    np.testing.assert_equal(outputs, {"y": Y})
    assert outputs["y"].dtype == np.float32


def test_the_last_of_two_values_counts(shell):
    assert "sm_86" in shell("compile scale.pbtxt --target=sm_80 --target=sm_86")


def test_flags_may_come_first_and_have_dashes_and_spaces(shell):
    line = "--dims rows=5 --nolibraries run --cache-dir= --device sim scale.pbtxt"
    assert shell.outputs(line)["y"].shape == (5, 4)


@pytest.mark.parametrize("model", ["scale.pbtxt", "scale.onnx", "scale.cinn"])
@pytest.mark.parametrize(
    "source", ["in.npz", "small.npz", "in.safetensors", "gain=g.npy,x=x.npy", "data"]
)
def test_every_form_of_inputs_with_every_form_of_model(shell, model, source):
    save_onnx_scale(shell.folder / "scale.onnx")
    shell("compile scale.pbtxt --output=scale.cinn")
    np.savez_compressed(shell.folder / "small.npz", **INPUTS)
    safetensors.numpy.save_file(INPUTS, shell.folder / "in.safetensors")
    np.save(shell.folder / "x.npy", np.asfortranarray(X))
    np.save(shell.folder / "g.npy", GAIN)
    (shell.folder / "data").mkdir()
    for i, array in enumerate(INPUTS.values()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), shell.folder / f"data/input_{i}.pb")
    np.testing.assert_equal(shell.outputs(f"run {model} --inputs={source}"), {"y": Y})


def test_random_inputs_are_the_same_on_every_run_and_device(shell):
    first = shell.outputs("run scale.pbtxt --device=reference")
    assert first["y"].any()
    np.testing.assert_equal(shell.outputs("run scale.pbtxt --device=sim"), first)


@pytest.mark.parametrize("rows", [0, 1, 77])
def test_dims_or_the_inputs_set_a_size(shell, rows):
    assert shell.outputs(f"run scale.pbtxt --dims=rows={rows} --check")["y"].shape == (rows, 4)
    np.savez(shell.folder / "in.npz", x=np.ones((rows, 4), np.float32), gain=GAIN)
    assert shell.outputs("run scale.pbtxt --inputs=in.npz")["y"].shape == (rows, 4)


def test_bfloat16_is_read_from_float32_and_written_as_it(shell):
    np.savez(shell.folder / "in.npz", x=np.float32([1.001, 3]))
    y = shell.outputs("run bfloat.pbtxt --inputs=in.npz")["y"]
    assert (y.dtype, list(y)) == (np.float32, [-1, -3])


@pytest.mark.parametrize(("numerics", "expected"), [("default", 0.25), ("strict", 0)])
def test_only_strict_numerics_round_after_every_op(shell, numerics, expected):
    np.savez(shell.folder / "in.npz", x=np.float16([0.25] * 2), big=np.float16([2048] * 2))
    line = f"run there_and_back.pbtxt --inputs=in.npz --numerics={numerics} --check"
    assert list(shell.outputs(line)["back"]) == [expected] * 2


def test_check_passes(shell):
    assert "Check passed" in shell("run scale.pbtxt --check")


def test_check_fails_on_a_partial_sum_that_overflows_and_still_writes_the_outputs(shell):
    np.savez(shell.folder / "in.npz", x=np.repeat(np.float32([3e38, -3e38]), 2048))
    done = shell.cinn_like("run", "total.pbtxt", "--inputs=in.npz", "--check", "--outputs=out.npz")
    assert done.returncode == 1
    assert "output 'total' differs from the reference" in done.stderr
    assert "Check passed" not in done.stdout
    assert np.load(shell.folder / "out.npz")["total"] != 0


def test_a_sample_checks_what_its_blocks_wrote(shell):
    line = "run scale.pbtxt --dims=rows=65536 --device=sim --sample_blocks=3 --check"
    sampled = re.search(r"over the (\d+) elements sampled", shell(line))
    (launch,) = shell.report(line)["launches"]
    assert int(launch["simulated"]["blocks_run"]) == 3
    assert int(sampled[1]) == 3 * 65536 * 4 // int(launch["grid"][0])


def test_a_sample_that_compares_nothing_does_not_pass(shell):
    message = shell.refusal("run grand_total.pbtxt --device=sim --sample_blocks=2 --check")
    assert "wrote nothing of output 'total'" in message


@pytest.mark.parametrize("device", ["sim", "reference"])
def test_bench_does_not_pass_a_hosts_time_off_as_a_gpus(shell, device):
    line = f"bench scale.pbtxt --device={device} --inputs=in.npz"
    assert "That says nothing about a GPU" in shell(line)
    report = shell.report(line)
    assert report["device"].startswith(device)
    assert report["median_us"] > 0


# Compiling


def test_a_compiled_program_gives_the_same_bytes_as_its_model(shell):
    model = ROOT / "examples/add_layer_norm.pbtxt"
    shutil.copy(model, shell.folder)
    shell(f"compile {model.name} --dims=rows=9 --output=norm.cinn")
    shell(f"run {model.name} --dims=rows=9 --target=sm_90 --outputs=direct.npz")
    shell("run norm.cinn --outputs=compiled.npz")
    assert shell.read("compiled.npz") == shell.read("direct.npz")
    assert shell("explain norm.cinn") == shell(f"explain {model.name} --dims=rows=9")
    assert shell.report("bench norm.cinn")["device"] == "simulator"


def test_a_cold_a_warm_a_damaged_and_no_cache_give_the_same_bytes(shell):
    def entries():
        return {
            path: path.stat().st_ino for path in shell.folder.glob("kept/**/*") if path.is_file()
        }

    shell("compile scale.pbtxt --cache_dir= --output=none.cinn")
    shell("compile scale.pbtxt --cache_dir=kept --output=cold.cinn")
    stored = entries()
    shell("compile scale.pbtxt --cache_dir=kept --output=warm.cinn")
    assert stored and entries() == stored
    for path in stored:
        path.write_bytes(path.read_bytes()[:-9])
    shell("compile scale.pbtxt --cache_dir=kept --output=damaged.cinn")
    assert len({shell.read(f"{name}.cinn") for name in ("none", "cold", "warm", "damaged")}) == 1


def test_the_default_cache_is_the_users(shell):
    shell("compile scale.pbtxt")
    assert any((shell.cinn_like.cache / "cinn_like").iterdir())


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_every_target_compiles_and_is_simulated(shell, target):
    report = shell.report(f"compile scale.pbtxt --target={target} --output=m.cinn --dump_dir=dump")
    (ptx,) = shell.folder.glob("dump/*.ptx")
    assert report["target"] == target
    assert f".target {target}" in ptx.read_text()
    np.testing.assert_equal(shell.outputs("run m.cinn --inputs=in.npz"), {"y": Y})


def test_one_file_holds_several_targets_and_their_weights_once(shell):
    weights = np.random.default_rng(0).standard_normal(100_000, np.float32)
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [100_000]) for n in "xy")
    add = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph(
        [add], "g", [x], [y], [onnx.numpy_helper.from_array(weights, "w")]
    )
    onnx.save(onnx.helper.make_model(graph), shell.folder / "add.onnx")
    np.savez(shell.folder / "in.npz", x=weights)

    text = shell("compile add.onnx --target=sm_90,sm_80 --output=both.cinn")
    assert re.findall(r"1 launch for (\w+)", text) == ["sm_80", "sm_90"]
    assert shell.read("both.cinn").count(weights.tobytes()) == 1
    for target in ("sm_80", "sm_90"):
        line = f"run both.cinn --target={target} --inputs=in.npz"
        assert shell.report(line)["target"] == target
        np.testing.assert_equal(shell.outputs(line), {"y": 2 * weights})
    shell("compile both.cinn --target=sm_90 --output=taken.cinn")
    shell("compile add.onnx --output=direct.cinn")
    assert shell.read("taken.cinn") == shell.read("direct.cinn")
    assert "for sm_80 and sm_90" in shell.refusal("run both.cinn --target=sm_100")


@pytest.mark.parametrize("n", [0, 1, 12])
def test_an_open_dimension_is_bound_by_the_inputs_or_by_dims(shell, n):
    # OpenProgram of sample_program.h, with a real kernel: y = 3 * x, for n up to 1000.
    shutil.copy(ROOT / "tests/runtime/fixtures/triple.cinn", shell.folder)
    x = np.arange(n, dtype=np.float32)
    np.savez(shell.folder / "in.npz", x=x)
    np.testing.assert_equal(shell.outputs("run triple.cinn --inputs=in.npz"), {"y": 3 * x})
    assert shell.outputs("run triple.cinn")["y"].shape == (8,)
    report = shell.report(f"bench triple.cinn --dims=n={n}")
    assert (report["dims"], int(report["arena_bytes"])) == ({"n": str(n)}, 256 + 4 * n)
    assert "n = 8, from 0 to 1000" in shell("explain triple.cinn")
    assert "axis 0 differs; n is 5" in shell.refusal("run triple.cinn --inputs=in.npz --dims=n=5")
    assert "from 0 to 1000" in shell.refusal("run triple.cinn --dims=n=1001")


def test_compile_takes_its_sizes_from_inputs(shell):
    np.savez(shell.folder / "in.npz", x=GAIN)
    shell("compile unsized.pbtxt --inputs=in.npz --output=m.cinn")
    assert shell.outputs("run m.cinn")["x"].shape == (4,)


def test_tf32_rounds_a_matmuls_operands_on_every_device(shell):
    x = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    np.savez(shell.folder / "in.npz", x=x)
    line = "run square.pbtxt --inputs=in.npz"
    exact = x.astype(np.float64) @ x
    assert abs(shell.outputs(line)["y"] - exact).max() < 1e-4
    for flags in ("--device=sim --check", "--device=reference"):
        assert 1e-4 < abs(shell.outputs(f"{line} --tf32 {flags}")["y"] - exact).max() < 0.1
    (launch,) = shell.report(f"{line} --tf32 --target=sm_80 --libraries=false")["launches"]
    assert int(launch["simulated"]["mma_instructions"]) > 0
    assert not launch["ran_in_library"]


@pytest.mark.parametrize(("precision", "bits"), [("float16", 11), ("bfloat16", 8)])
def test_precision_narrows_a_matmul_and_keeps_the_outputs_type(shell, precision, bits):
    x = np.random.default_rng(0).integers(-1, 2, (64, 64)).astype(np.float32)
    np.savez(shell.folder / "in.npz", x=x * np.float32(1 + 2.0 ** -(bits + 1)))
    for flags in ("--device=sim --check", "--device=reference"):
        y = shell.outputs(f"run square.pbtxt --inputs=in.npz --precision={precision} {flags}")["y"]
        np.testing.assert_array_equal(y, x @ x, strict=True)


def test_a_terminal_sees_progress_which_is_then_wiped(shell, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    # The command cannot finish reading until the test has seen that it is.
    os.mkfifo(shell.folder / "slow.npy")
    np.save(shell.folder / "x.npy", GAIN)
    screen, terminal = pty.openpty()
    words = ["run", "unsized.pbtxt", "--inputs=x=slow.npy", "--device=reference"]
    command = [shell.cinn_like.binary, *words]
    with subprocess.Popen(command, cwd=shell.folder, stderr=terminal) as process:
        os.close(terminal)
        shown = os.read(screen, 4096)
        (shell.folder / "slow.npy").write_bytes(shell.read("x.npy"))
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert process.returncode == 0
    assert re.fullmatch(rb"\r\x1b\[KReading the model \(\d+ s\)[^\n]*\r\x1b\[K", shown)


@pytest.mark.parametrize("flag", ["--libraries=false", "--tune", "--tf32"])
def test_a_flag_with_nothing_to_choose_from_changes_nothing(shell, flag):
    shell("compile scale.pbtxt --output=plain.cinn")
    shell(f"compile scale.pbtxt --output=flagged.cinn {flag}")
    assert shell.read("flagged.cinn") == shell.read("plain.cinn")


def test_tuning_in_the_simulator_says_that_it_times_nothing(shell):
    assert "only the winners" in shell("run scale.pbtxt --device=sim --tune --check")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_a_dumped_kernel_alone(shell):
    shutil.copy(ROOT / "examples/add_layer_norm.pbtxt", shell.folder)
    shell("compile add_layer_norm.pbtxt --dump_dir=new/dump --report=new/report.json")
    (source,) = shell.folder.glob("new/dump/*.cu")
    subprocess.run(["nvcc", "-arch=sm_90", "-cubin", source], cwd=shell.folder, check=True)
    (launch,) = json.loads(shell.read("new/report.json"))["launches"]
    assert launch["name"].encode() in shell.read(f"{source.stem}.cubin")


def test_explain_gives_each_schedule_and_the_reason_for_each_cut(shell):
    text = shell("explain two_launches.pbtxt")
    report = shell.report("explain two_launches.pbtxt")
    assert text.startswith("2 launches for sm_90")
    assert all(launch["schedule"] in text for launch in report["launches"])
    assert re.search(r"Not fused:\n  first .+ -> second .+ costs .+\n[^[]+ \[rows\]", text)
    assert all(refusal["rule"] and refusal["reason"] for refusal in report["refusals"])


# The report


def test_the_report_of_a_plan(shell):
    report = shell.report("compile scale.pbtxt --dims=rows=1000")
    (launch,) = report["launches"]
    x_bytes = 1000 * 4 * 4
    assert int(report["floor_bytes"]) == int(launch["bytes_moved"]) == 2 * x_bytes + 16
    assert (int(report["unfused_bytes"]), report["unfused_launches"]) == (4 * x_bytes + 16, 2)
    assert (launch["ops"], launch["library"]) == (["scaled", "y"], False)
    assert (len(launch["grid"]), len(launch["block"])) == (3, 3)
    assert launch["registers"] > 0 and 0 < launch["occupancy"] <= 1
    assert (launch["spill_bytes"], launch["shared_bytes"]) == ("0", "0")
    assert (report["device"], report["median_us"]) == ("", 0)
    assert "simulated" not in launch


def test_bytes_moved_is_what_the_simulator_counts(shell):
    (launch,) = shell.report("run scale.pbtxt --dims=rows=1000 --device=sim")["launches"]
    touched = {b["name"]: int(b["distinct_bytes"]) for b in launch["simulated"]["buffers"]}
    assert touched == {"x": 16000, "gain": 16, "y": 16000}
    assert int(launch["bytes_moved"]) == sum(touched.values())


def test_the_report_can_go_to_a_pipe(shell):
    assert '"floor_bytes": "112"' in shell("compile scale.pbtxt --report=/dev/stdout")


# Bad input


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no command"),
        ("build scale.pbtxt", "'build' is not a command"),
        ("scale.pbtxt", "'scale.pbtxt' is not a command"),
        ("run", "takes one model, but got 0"),
        ("run scale.pbtxt in.npz", "takes one model, but got 2"),
        ("run scale.pbtxt --chek", "--chek is not a flag.*check"),
        ("run scale.pbtxt --helpfull", "--helpfull is not a flag"),
        ("run scale.pbtxt --output=out.npz", "not a flag of `run`, but of `compile`"),
        ("compile scale.pbtxt --check", "not a flag of `compile`, but of `run`"),
        ("run scale.pbtxt --check=maybe", "--check=maybe: choose one of true, false"),
        ("run scale.pbtxt --nocheck=true", "--nocheck is not a flag.*'check'"),
        ("run scale.pbtxt --nodims", "--nodims is not a flag.*'dims'"),
        ("run scale.pbtxt --on_fault=trap", "not a flag of `run`, but of a session"),
        ("run -- --check", "'--check' lacks the extension"),
        ("run scale.pbtxt --dims", "--dims.*missing its argument"),
        ("run scale.pbtxt --dims=rows", "'rows' is not NAME=SIZE"),
        ("run scale.pbtxt --dims=rows=-1", "'rows=-1' is not NAME=SIZE"),
        ("run scale.pbtxt --dims=rows=2.5", "'rows=2.5' is not NAME=SIZE"),
        ("run scale.pbtxt --dims=rows=1,rows=2", "'rows' is given twice"),
        ("run scale.pbtxt --dims=rows=1 --dims=columns=2", "--dims is given twice"),
        ("run scale.pbtxt --inputs=x=x.npy --inputs=gain=g.npy", "--inputs is given twice"),
        ("compile unsized.pbtxt --dims=n=1..", "'n=1..': a range is MIN..MAX"),
        ("compile unsized.pbtxt --dims=n=2..1", "the range is empty"),
        ("compile unsized.pbtxt --dims=n=1..2:3", "typical size is outside"),
        ("compile unsized.pbtxt --dims=m=1..2", "gives 'm' a range.*are: n"),
        ("run unsized.pbtxt --dims=n=1..2", "a run needs sizes"),
        ("run scale.pbtxt --precision=int3", "float16, bfloat16"),
        ("compile scale.pbtxt --target=sm_80,sm_80", "sm_80 is given twice"),
        ("compile scale.pbtxt --target=sm_80,sm_90 --report=r.json", "several targets"),
        ("run scale.pbtxt --target=sm_80,sm_90", "several targets"),
        ("run scale.pbtxt --numerics=fast", "default, strict"),
        ("run scale.pbtxt --device=gpu", "auto, cuda, cuda:N, cpu, sim, reference"),
        ("run scale.pbtxt --device=cuda", "NVIDIA|CUDA"),
        ("run scale.pbtxt --device=reference --dump_dir=dump", "no kernels"),
        ("run scale.pbtxt --device=reference --check", "with itself"),
        ("compile scale.pbtxt --target=sm_70", "'sm_70' is too old"),
        ("compile scale.pbtxt --target=h100", "'h100' is unknown.*sm_90"),
        ("run scale.pbtxt --sample_blocks=2", "needs --device=sim"),
        ("run scale.pbtxt --device=sim --sample_blocks=-1", "whole number of 0 or more"),
        ("run scale.pbtxt --device=sim --sample_blocks=2 --outputs=out.npz", "incomplete"),
        ("run two_launches.pbtxt --device=sim --sample_blocks=2 --check", "one launch"),
    ],
)
def test_a_bad_command_is_refused(shell, line, cause):
    assert re.search(cause, shell.refusal(line))


@pytest.mark.parametrize("command", ["compile --output=m.cinn", "run --outputs=out.npz"])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("absent.onnx", "No such file"),
        ("in.npz", r"extension.*\.cinn"),
        ("folder.onnx", "directory|folder"),
        ("empty.onnx", "empty|graph|ONNX"),
        ("cut.onnx", "ONNX"),
        ("text.onnx", "ONNX"),
        ("empty.pbtxt", "is empty"),
        ("text.pb", "graph|binary"),
        ("text.cinn", "not a"),
        ("unclosed.pbtxt", "line 3"),
        ("misspelled.pbtxt", "'sofmax'.*'softmax'"),
        ("mismatched.pbtxt", "'both'.*4.*5"),
        ("scale.pbtxt --dims=row=2", "'row'.*rows"),
        ("scale.pbtxt --dims=rows=1000000000000", "'x'.*limit"),
    ],
)
def test_a_bad_model_is_named_with_the_cause(shell, command, model, cause):
    save_onnx_scale(shell.folder / "cut.onnx")
    (shell.folder / "cut.onnx").write_bytes(shell.read("cut.onnx")[:40])
    (shell.folder / "folder.onnx").mkdir()
    for extension in ("onnx", "pb", "pbtxt", "cinn"):
        (shell.folder / f"empty.{extension}").touch()
        (shell.folder / f"text.{extension}").write_text("<html>404: this is no model</html>\n" * 3)
    message = shell.refusal(f"{command} {model} --report=report.json --dump_dir=dump")
    assert re.match(rf"cinn_like: '?{model.split()[0]}\b.*({cause})", message)


def test_a_run_needs_a_size_for_each_dimension(shell):
    assert re.search("unsized.pbtxt.*'x'.*--dims", shell.refusal("run unsized.pbtxt"))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": X}, "'gain'.*missing"),
        ({**INPUTS, "extra": X}, "'extra' is unknown"),
        ({**INPUTS, "x": X.astype(np.float64)}, "'x' is float64.*float32"),
        ({**INPUTS, "x": X.T}, "axis 1 of input 'x' has size 3.*needs 4"),
        ({**INPUTS, "x": X.ravel()}, r"'x'.*\[12\]"),
        ({**INPUTS, "x": X.astype(np.complex64)}, "x.*c8"),
        ({**INPUTS, "x": np.array([{}])}, r"x.*\|O"),
    ],
)
def test_a_bad_tensor_is_named(shell, inputs, cause):
    np.savez(shell.folder / "in.npz", **inputs)
    assert re.search(cause, shell.refusal("run scale.pbtxt --inputs=in.npz --outputs=out.npz"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--inputs=absent.npz", "absent.npz.*No such file"),
        ("--inputs=cut.npz", "cut.npz: "),
        ("--inputs=cut.safetensors", "cut.safetensors: "),
        ("--inputs=x=cut.npy", "cut.npy: "),
        ("--inputs=cut.npy", "NAME=cut.npy"),
        ("--inputs=in.csv", "'in.csv' is not FILE.npz"),
        ("--inputs=.", "no input_0.pb"),
        ("--inputs=in.npz --dims=rows=5", "rows|'x'"),
        ("--dims=rows=200000000000", "'x'.*memory"),
    ],
)
def test_bad_inputs_are_named(shell, flags, cause):
    np.save(shell.folder / "cut.npy", X)
    np.savez(shell.folder / "cut.npz", **INPUTS)
    safetensors.numpy.save_file(INPUTS, shell.folder / "cut.safetensors")
    for path in shell.folder.glob("cut.*"):
        path.write_bytes(path.read_bytes()[:-30])
    assert re.search(cause, shell.refusal(f"run scale.pbtxt {flags} --outputs=out.npz"))


@pytest.mark.parametrize("command", ["run --outputs=out.npz", "bench"])
@pytest.mark.parametrize("device", ["cpu", "sim", "reference"])
def test_an_index_out_of_range_names_its_node(shell, command, device):
    np.savez(shell.folder / "in.npz", table=X, ids=[0, 3])
    line = f"{command} lookup.pbtxt --inputs=in.npz --device={device} --report=report.json"
    assert re.search("'looked_up'.*range", shell.refusal(line))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--check", "no graph"),
        ("--device=reference", "no graph"),
        ("--dims=rows=5", "compiled already"),
        ("--numerics=strict", "compiled already"),
        ("--precision=float16", "compiled already"),
        ("--fusion=false", "compiled already"),
        ("--target=sm_80", "compiled already, for sm_90"),
    ],
)
def test_a_compiled_program_cannot_be_changed_or_checked(shell, flags, cause):
    shell("compile scale.pbtxt --output=m.cinn")
    assert cause in shell.refusal(f"run m.cinn {flags}")


def test_a_damaged_program_is_refused(shell):
    shell("compile scale.pbtxt --output=m.cinn")
    whole = shell.read("m.cinn")
    for damaged in (whole[:20], whole[:-1], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]):
        (shell.folder / "m.cinn").write_bytes(damaged)
        assert re.search("m.cinn.*(corrupt|cut|truncated)", shell.refusal("run m.cinn"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compile --output=absent/m.cinn --report=r.json --dump_dir=d", "absent/m.cinn.*No such"),
        ("run --outputs=absent/out.npz --report=r.json", "absent/out.npz.*No such"),
        ("run --outputs=out.npz --report=in.npz/r.json", "in.npz/r.json.*Not a directory"),
        ("run --outputs=. --report=r.json", "it is a folder"),
        ("compile --output=m.cinn --dump_dir=in.npz", "in.npz: cannot make this folder"),
        ("compile --output=/dev/full", "No space left"),
        ("compile --output=./scale.pbtxt", "--output: .* would overwrite .*scale.pbtxt"),
        ("run --inputs=in.npz --outputs=in.npz", "--outputs: .* would overwrite in.npz"),
        ("run --outputs=out --report=out", "--report would overwrite --outputs"),
    ],
)
def test_a_bad_destination_is_refused_before_any_is_written(shell, line, cause):
    assert re.search(cause, shell.refusal(f"{line} scale.pbtxt"))


def test_a_full_standard_output_is_a_failure(shell):
    with Path("/dev/full").open("w") as full:
        command = [shell.cinn_like.binary, "--help"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (1, b"cinn_like: cannot write to standard output\n")


def test_a_missing_nvrtc_is_named_and_only_compiling_needs_it(shell, monkeypatch):
    shell("compile scale.pbtxt --output=m.cinn")
    monkeypatch.setenv("CINN_LIKE_NVRTC", str(shell.folder / "absent"))
    assert "CINN_LIKE_NVRTC" in shell.refusal("compile scale.pbtxt --cache_dir= --output=m.cinn")
    np.testing.assert_equal(shell.outputs("run m.cinn --inputs=in.npz"), {"y": Y})


def test_check_holds_a_float32_output_to_the_precision_that_was_asked_for(shell):
    (shell.folder / "chain.pbtxt").write_text("""
        version: 1
        input { name: "x" type: "float32[96, 96]" }
        node { name: "square" op: "matmul" args: ["x", "x"] }
        node { name: "weights" op: "softmax" args: "x" }
        node { name: "y" op: "matmul" args: ["weights", "square"] }
        output { name: "y" }""")
    for flag in ("--tf32", "--precision=bfloat16"):
        assert "Check passed" in shell(f"run chain.pbtxt --device=sim --check {flag}")
