"""What a release has stored or exported, every later one must serve.

The files in fixtures/ are never made again: a new version of a format gets a new file.
version2.cinn has the model of version1.pbtxt for sm_90 and cpu_sse2, which pins what a CPU's
kernels may ask of the runtime. To keep it small, it was repacked without its kernels' sources.
version2_libxsmm.cinn is a matmul for cpu_avx2 that asks for libxsmm, as bea3edc wrote it.
version3.cinn has, for sm_90, a cooperative grid whose size follows the card.
"""

import json
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"
TABLE = np.float32([[1, -2], [3, 4], [-5, 6]])
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it holds code for x86")
# By the version of the symbol. A list never changes once it is released.
EXPORTED = {
    "CINN_LIKE_1": """
        compile compile_bytes input input_count last_error load output output_count output_shapes
        poll program_free run run_with_workspace save session_create session_free version wait
        workspace_bytes""",
    "CINN_LIKE_2": """default_input load_bytes save_bytes set_cancel_flag warning
        define has_loops launch_node run_allocating set_launch_observer xla_call_on_gpu
        xla_call_on_host xla_register""",
}


@pytest.mark.parametrize(
    ("name", "device", "counts"),
    [
        ("version1.pbtxt", "reference", [5]),
        ("version1.pb", "reference", [5]),
        ("version2.cinn", "sim", [1, 130]),
        pytest.param("version2.cinn", "cpu", [1, 4000], marks=ON_X86),
    ],
)
def test_a_stored_file_gives_its_values_and_reports_its_fault(cinn_like, name, device, counts):
    if name.endswith(".cinn"):
        assert (FIXTURES / name).read_bytes()[8] == int(name[7])
    random = np.random.default_rng(0)
    for count in counts:
        ids = random.integers(3, size=count)
        x, w = (np.float16(random.integers(-2, 3, (rows, 64))) for rows in (count, 64))
        outputs = cinn_like.run(FIXTURES / name, {"ids": ids, "x": x, "w": w}, device=device)
        powers = np.exp(np.where(TABLE[ids] < 0, -0.5, TABLE[ids]))
        np.testing.assert_allclose(outputs["shares"], powers / powers.sum(1, keepdims=True), 1e-5)
        totals = np.int32(TABLE[ids]).cumsum(0).sum(0, keepdims=True)
        np.testing.assert_array_equal(outputs["totals"], np.int32(totals), strict=True)
        np.testing.assert_array_equal(outputs["product"], x @ w.T, strict=True)

    np.savez(cinn_like.folder / "bad.npz", ids=ids + 3, x=x, w=w)
    done = cinn_like("run", FIXTURES / name, f"--device={device}", "--inputs=bad.npz")
    assert done.returncode == 1 and re.search("'rows'.*(out of range|outside)", done.stderr)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="it holds AVX2 code")
def test_a_stored_call_of_libxsmm_runs_its_generated_code(cinn_like):
    path = FIXTURES / "version2_libxsmm.cinn"
    assert path.read_bytes()[8] == 2 and b"by libxsmm" in path.read_bytes()
    random = np.random.default_rng(0)
    x, w = (np.float32(random.integers(-9, 9, shape)) for shape in ((24, 40), (40, 32)))
    np.testing.assert_array_equal(cinn_like.run(path, {"x": x, "w": w}, device="cpu")["y"], x @ w)


@pytest.mark.parametrize("device", ["reference", "sim", "cpu"])
def test_a_stored_dot_may_name_a_softmax(cinn_like, device):
    random = np.random.default_rng(0)
    scores, v = (
        np.float32(random.integers(-2, 3, (2, 5, 20))),
        np.float16(random.random((2, 20, 8))),
    )
    scores[0, 0], scores[0, 1, 3] = -np.inf, np.nan
    inputs = {"scores": scores, "v": v}
    outputs = cinn_like.run(FIXTURES / "softmax_dots.pbtxt", inputs, device=device)
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores)
        attended = powers / powers.sum(-1, keepdims=True) @ np.float32(v)
    np.testing.assert_allclose(outputs["plain"][1], scores[1] @ v[1], 2e-3)
    for zero_rows, name in enumerate(["softmax", "masked", "nan"]):
        attended[0, :zero_rows] = 0
        np.testing.assert_allclose(outputs[name], attended, 2e-3)
    assert outputs["nan"].dtype == np.float32


@pytest.mark.parametrize(("reserved", "sms"), [(0, 132), (122, 10)])
def test_a_stored_grid_follows_the_card(cinn_like, reserved, sms):
    file = FIXTURES / "version3.cinn"
    assert file.read_bytes()[8] == 3
    x = np.float32(np.random.default_rng(0).integers(-9, 10, (700, 128)))
    flags = (f"--reserved_sms={reserved}", "--report=report.json")
    outputs = cinn_like.run(file, {"x": x}, *flags, device="sim")
    centred = x - x.max(1, keepdims=True)
    np.testing.assert_array_equal(outputs["centred"], centred)
    np.testing.assert_array_equal(outputs["columns"], centred.sum(0))
    (launch,) = json.loads((cinn_like.folder / "report.json").read_text())["launches"]
    assert int(launch["grid"][0]) == 2 * sms


def test_the_library_keeps_its_name_and_its_symbols(cinn_like):
    library = cinn_like.binary.parents[1] / "lib/libcinn_like.so"
    listing = subprocess.check_output(["objdump", "-pT", library], text=True)
    assert re.search(r"SONAME +libcinn_like\.so\.1\n", listing)
    assert set(re.findall(r"DF \.text\s+\w+\s+(\w+)\s+(\w+)", listing)) == {
        (version, f"cinn_like_{name}")
        for version, names in EXPORTED.items()
        for name in names.split()
    }
