"""The C API as another language meets it, with NumPy's DLPack tensors, and its installation."""

import ctypes as c
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
OK, INVALID_ARGUMENT, NOT_FOUND, UNAVAILABLE, UNSUPPORTED = range(5)
LOOKUP = """version: 1
    dim { name: "count" }
    input { name: "table" type: "float16[3, 2]" }
    input { name: "ids" type: "int64[count]" }
    node { name: "rows" op: "gather" args: ["table", "ids"] }
    node { name: "positive" op: "less" args: ["0", "rows"] }
    output { name: "rows" }
    output { name: "positive" }"""
TABLE = np.float16([[1, -2], [3, 4], [-5, 6]])


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


class Spec(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("dtype", c.c_uint8 * 4),
        ("ndim", c.c_int32),
        ("shape", c.POINTER(c.c_int64)),
        ("axes", c.POINTER(c.c_char_p)),
    ]


def tensors(*arrays):
    """Byte-for-byte copies of NumPy's DLTensors."""
    prototype = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)
    pointer_in = prototype(("PyCapsule_GetPointer", c.pythonapi))
    capsules = [array.__dlpack__() for array in arrays]
    copies = (Tensor * len(arrays))(
        *(Tensor.from_address(pointer_in(capsule, b"dltensor")) for capsule in capsules)
    )
    copies.capsules = capsules
    return copies


def flag_list(flags):
    return (c.c_char_p * (len(flags) + 1))(*(flag.encode() for flag in flags))


class Failure(Exception):
    pass


class Api:
    def __init__(self, cinn_like):
        self.library = c.CDLL(cinn_like.binary.parents[1] / "lib/libcinn_like.so")
        self.library.cinn_like_last_error.restype = c.c_char_p
        self.library.cinn_like_input.restype = c.POINTER(Spec)
        self.library.cinn_like_output.restype = c.POINTER(Spec)
        self.model = cinn_like.folder / "lookup.pbtxt"
        self.model.write_text(LOOKUP)
        self.cache = f"--cache_dir={cinn_like.cache}"

    def __call__(self, name, *arguments):
        if status := getattr(self.library, f"cinn_like_{name}")(*arguments):
            raise Failure(f"{status}: {self.library.cinn_like_last_error().decode()}")

    def make(self, name, *arguments):
        handle = c.c_void_p()
        self(name, *arguments, c.byref(handle))
        return handle

    def compile(self, *flags):
        return self.make("compile", bytes(self.model), flag_list([self.cache, *flags]))

    def session(self, program, *flags):
        return self.make("session_create", program, flag_list(flags))

    def run(self, session, *inputs):
        """Asks for the outputs' shapes, as a caller must."""
        shapes = np.zeros((2, 2), np.int64)
        rooms = (shape.ctypes.data_as(c.POINTER(c.c_int64)) for shape in shapes)
        described = (Tensor * 2)(*(Tensor(ndim=2, shape=room) for room in rooms))
        self("output_shapes", session, tensors(*inputs), len(inputs), described, 2)
        outputs = [np.empty(shapes[0], np.float16), np.empty(shapes[1], bool)]
        assert [bytes(t.dtype) for t in described] == [bytes(t.dtype) for t in tensors(*outputs)]
        self("run", session, tensors(*inputs), len(inputs), tensors(*outputs), 2, None)
        return outputs


@pytest.fixture
def api(cinn_like):
    return Api(cinn_like)


@pytest.fixture(params=["sim", "cpu"])
def session(api, request):
    program = api.compile("--dims=count=2", "--target=sm_90,cpu")
    session = api.session(program, f"--device={request.param}")
    api.library.cinn_like_program_free(program)
    yield session
    api.library.cinn_like_session_free(session)


def test_it_saves_what_the_command_line_does_and_runs_it(api, cinn_like):
    flags = ["--dims=count=3", "--target=sm_90,sm_80"]
    saved = cinn_like.folder / "api.cinn"
    api("save", api.compile(*flags), bytes(saved))
    assert cinn_like("compile", api.model, *flags, "--output=cli.cinn").returncode == 0
    assert saved.read_bytes() == (cinn_like.folder / "cli.cinn").read_bytes()

    program = api.make("load", bytes(saved))
    assert api.library.cinn_like_input_count(program) == 2
    assert not api.library.cinn_like_output(program, 2)
    rows = api.library.cinn_like_output(program, 0).contents
    assert (rows.name, rows.shape[: rows.ndim], rows.axes[1]) == (b"rows", [3, 2], b"2")
    ids = np.int64([2, 0, 2])
    outputs = api.run(api.session(program, "--device=sim"), TABLE, ids)
    np.testing.assert_equal(outputs, [TABLE[ids], TABLE[ids] > 0])


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([TABLE], "has 2 inputs, but 1 are given"),
        ([TABLE, np.int64([0])], r"input 'ids' is int64\[1\].*axis 0 differs"),
        ([TABLE, np.int32([0, 0])], r"input 'ids' is int32\[2\], but must be int64\[2\]"),
        ([TABLE, np.complex64([0, 0])], "input 'ids': no type has code 5"),
        ([np.asfortranarray(TABLE), np.int64([0, 0])], "input 'table': axis 1 has the stride 3"),
        ([TABLE, np.int64([0, 3])], "'rows'.*out of range"),
    ],
)
def test_a_bad_run_is_named_and_the_next_works(api, session, inputs, cause):
    with pytest.raises(Failure, match=f"^{INVALID_ARGUMENT}: .*{cause}"):
        api.run(session, *inputs)
    np.testing.assert_equal(api.run(session, TABLE, np.int64([1, 0]))[0], TABLE[[1, 0]])
    api("wait", session)


def test_a_tensors_offset_counts_and_its_device_is_checked(api, session):
    inputs = tensors(TABLE, np.int64([0, 1, 2])[:2])
    rows = np.empty((2, 2), np.float16)
    outputs = tensors(rows, np.empty((2, 2), bool))
    inputs[1].byte_offset = 8
    api("run", session, inputs, 2, outputs, 2, None)
    np.testing.assert_equal(rows, TABLE[1:])
    inputs[0].device[0] = 2
    with pytest.raises(
        Failure, match="'table': it is on GPU 0, but the session is on the (sim|CPU)"
    ):
        api("run", session, inputs, 2, outputs, 2, None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trget=sm_90"], "--trget is not a flag.*target"),
        (["target=sm_90"], "not written as --NAME=VALUE"),
        (["--tf32", "--tf32=false"], "given twice"),
        (["--threads=2"], "--threads is not a flag"),
        (["--device=cpu", "--target=cpu"], "--device or --target, not both"),
        (["--device=reference"], "choose one of auto, cuda, cuda:N, cpu, sim$"),
        (["--help"], "--help is not a flag of cinn_like_compile$"),
        (["--libraries=maybe"], "true, false"),
        (["--dims=rows=2"], "lookup.pbtxt.*'rows'"),
    ],
)
def test_a_bad_flag_is_named(api, flags, cause):
    with pytest.raises(Failure, match=f"^{INVALID_ARGUMENT}: .*{cause}"):
        api.compile(*flags)


def test_other_failures_have_their_own_status(api, monkeypatch):
    program = api.compile("--dims=count=2")
    with pytest.raises(Failure, match=f"^{NOT_FOUND}: absent.cinn"):
        api.make("load", b"absent.cinn")
    with pytest.raises(Failure, match="choose one of auto, cuda, cuda:N, cpu, sim"):
        api.session(program, "--device=cuda:-1")
    with pytest.raises(Failure, match="not a flag of a session"):
        api.session(program, "--target=sm_90")
    if not shutil.which("nvidia-smi"):
        with pytest.raises(Failure, match=f"^{UNAVAILABLE}: no NVIDIA"):
            api.session(program)


@pytest.mark.parametrize("targets", ["cpu", "sm_90,cpu"])
def test_without_a_gpu_a_session_takes_the_cpu_if_it_has_code_for_it(api, targets):
    session = api.session(api.compile(f"--target={targets}"), "--threads=3")
    for count in (100_000, 0, 5):
        ids = np.arange(count) % 3
        np.testing.assert_equal(api.run(session, TABLE, ids), [TABLE[ids], TABLE[ids] > 0])
    api.library.cinn_like_session_free(session)


def test_a_session_needs_code_for_its_device(api):
    with pytest.raises(Failure, match=f"^{UNSUPPORTED}: .*compiled for sm_90, but CPU"):
        api.session(api.compile("--dims=count=2"), "--device=cpu")
    program = api.compile("--dims=count=2", "--target=cpu")
    with pytest.raises(Failure, match=f"^{UNSUPPORTED}: .*compiled for cpu_.*but simulator"):
        api.session(program, "--device=sim")
    with pytest.raises(Failure, match=f"^{INVALID_ARGUMENT}: --threads=-2"):
        api.session(program, "--threads=-2")


def test_a_null_pointer_is_an_error(api, session):
    calls = [
        ("compile", None, None, c.byref(c.c_void_p())),
        ("compile_bytes", b"m.pb", None, c.c_int64(1), None, c.byref(c.c_void_p())),
        ("workspace_bytes", session, tensors(TABLE, np.int64([0, 0])), 2, None),
        ("run_with_workspace", None, None, 0, None, 0, None, None, c.c_int64(0)),
        ("load", b"m.cinn", None),
        ("save", None, b"m.cinn"),
        ("session_create", None, None, c.byref(c.c_void_p())),
        ("run", None, None, 0, None, 0, None),
        ("run", session, None, 2, None, 2, None),
        ("output_shapes", session, tensors(TABLE, np.int64([0, 0])), 2, (Tensor * 2)(), 2),
        ("wait", None),
    ]
    for call in calls:
        with pytest.raises(Failure, match=f"^{INVALID_ARGUMENT}: "):
            api(*call)


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_library_exports_the_headers_functions_and_nothing_else(cinn_like):
    library = cinn_like.binary.parents[1] / "lib/libcinn_like.so"
    listing = output_of("nm", "--dynamic", "--defined-only", library)
    exported = set(re.findall(r" [^A] (\w+)", listing))
    declared = re.findall(
        r"(cinn_like_\w+)\(", (ROOT / "include/cinn_like/cinn_like.h").read_text()
    )
    assert exported == set(declared)
    manual = (ROOT / "docs/api.md").read_text()
    assert [name for name in declared if f"`{name}" not in manual] == []


def test_the_c_example_builds_against_an_installed_and_moved_package(cinn_like, monkeypatch):
    build, folder = cinn_like.binary.parents[1], cinn_like.folder
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("the binary is not in its build folder")
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "moved")
    source = shutil.copytree(ROOT / "examples/c", folder / "example")
    strict = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror"
    output_of(
        "cmake", "-S", source, "-B", source, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", strict
    )
    output_of("cmake", "--build", source)
    compiled = folder / "softmax.cinn"
    flags = (
        "--dims=rows=2",
        "--target=sm_90,cpu",
        f"--output={compiled}",
        f"--cache_dir={cinn_like.cache}",
    )
    output_of(prefix / "bin/cinn_like", "compile", source / "softmax.pbtxt", *flags)

    monkeypatch.setenv("CINN_LIKE_NVRTC", os.devnull)
    printed = output_of(source / "run_softmax", compiled, "--device=cpu")
    assert printed == "y = 0.2500 0.2500 0.2500 0.2500 0.0321 0.0871 0.2369 0.6439\n"
