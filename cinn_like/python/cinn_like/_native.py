"""The C API through ctypes, which frees the GIL during every call."""

from __future__ import annotations

import contextlib
import ctypes
import os
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

from ._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._graph import Graph
from ._toolkit import announce_wheels

CPU = 1
CUDA = 2

# The C API's code and width for each type of the graph format. The first are those of ml_dtypes.
EXTENDED_DTYPES = {
    "bfloat16": (4, 16),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
    "int4": (128, 8),
    "uint4": (129, 8),
}
DTYPES = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **EXTENDED_DTYPES,
}
DTYPE_NAMES = {code: name for name, code in DTYPES.items()}


class Tensor(ctypes.Structure):
    """cinn_like_tensor, which is DLPack's DLTensor, with its device and its type spelled out."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("ndim", c_int32),
        ("shape", POINTER(c_int64)),
        ("axes", POINTER(c_char_p)),
        ("in_place_of", c_int32),
        ("has_computed_shape", c_int32),
    )


Allocator = ctypes.CFUNCTYPE(c_int32, c_void_p, c_int32, POINTER(Tensor))
Function = ctypes.CFUNCTYPE(c_int32, c_void_p, POINTER(Tensor), c_int32, POINTER(Tensor), c_int32)


def _load() -> ctypes.CDLL:
    path = os.environ.get("CINN_LIKE_LIBRARY") or Path(__file__).parent / "lib/libcinn_like.so.1"
    loaded = ctypes.CDLL(os.fspath(path))
    tensors = [c_void_p, c_int32]
    for name, result, arguments in [
        ("last_error", c_char_p, []),
        ("version", c_char_p, []),
        ("compile", c_int32, [c_char_p, c_void_p, c_void_p]),
        ("compile_bytes", c_int32, [c_char_p, c_char_p, c_int64, c_void_p, c_void_p]),
        ("load", c_int32, [c_char_p, c_void_p]),
        ("save", c_int32, [c_void_p, c_char_p]),
        ("load_bytes", c_int32, [c_char_p, c_int64, c_void_p]),
        ("save_bytes", c_int32, [c_void_p, c_void_p, c_int64, c_void_p]),
        ("set_cancel_flag", None, [c_void_p]),
        ("program_free", None, [c_void_p]),
        ("input", POINTER(_Spec), [c_void_p, c_int32]),
        ("output", POINTER(_Spec), [c_void_p, c_int32]),
        ("default_input", c_char_p, [c_void_p, c_int32]),
        ("warning", c_char_p, [c_void_p, c_int32]),
        ("session_create", c_int32, [c_void_p, c_void_p, c_void_p]),
        ("session_free", None, [c_void_p]),
        ("output_shapes", c_int32, [c_void_p, *tensors, *tensors]),
        ("run", c_int32, [c_void_p, *tensors, *tensors, c_void_p]),
        ("run_allocating", c_int32, [c_void_p, *tensors, Allocator, c_void_p, c_void_p]),
        ("define", c_int32, [c_void_p, c_char_p, Function, c_void_p]),
        ("has_loops", c_int32, [c_void_p]),
        ("workspace_bytes", c_int32, [c_void_p, *tensors, c_void_p]),
        (
            "run_with_workspace",
            c_int32,
            [c_void_p, *tensors, *tensors, c_void_p, c_void_p, c_int64],
        ),
        ("xla_register", c_int32, [c_char_p, c_void_p, c_void_p]),
        ("set_launch_observer", None, [c_void_p]),
        ("launch_node", c_char_p, [c_void_p, c_int32, c_int32]),
        ("wait", c_int32, [c_void_p]),
        ("poll", c_int32, [c_void_p]),
    ]:
        function = getattr(loaded, f"cinn_like_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


announce_wheels()
library = _load()

_ERRORS = {
    1: InvalidArgumentError,
    2: NotFoundError,
    3: UnavailableError,
    4: UnsupportedError,
    5: OutOfMemoryError,
}


def check(status: int) -> None:
    """Raises the failure, if any, of this thread's last call."""
    if status:
        raise _ERRORS.get(status, Error)(_decoded(library.cinn_like_last_error()))


def version() -> str:
    return _decoded(library.cinn_like_version())


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def _encoded(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{text!r} holds a null character")
    return encoded


def _flags(flags: Sequence[str]) -> ctypes.Array[c_char_p]:
    return (c_char_p * (len(flags) + 1))(*map(_encoded, flags))


@dataclass(frozen=True)
class Spec:
    """An input or an output. An extent that depends on an open dimension is its formula."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    # Of an output that may take the memory of an input, that one's index.
    in_place_of: int | None = None
    # Of an output whose shape depends on the inputs' elements.
    has_computed_shape: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


class Program:
    """A compiled model in host memory."""

    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle
        weakref.finalize(self, library.cinn_like_program_free, handle).atexit = False
        self.inputs = self._specs("input")
        self.outputs = self._specs("output")
        self.default_inputs = frozenset(self._texts("default_input"))
        self.warnings = self._texts("warning")
        self.has_loops = bool(library.cinn_like_has_loops(handle))
        self.has_computed_shapes = any(spec.has_computed_shape for spec in self.outputs)

    @staticmethod
    def from_file(path: str | os.PathLike[str], flags: Sequence[str] = ()) -> Program:
        handle = c_void_p()
        check(library.cinn_like_compile(_encoded(path), _flags(flags), ctypes.byref(handle)))
        return Program(handle)

    @staticmethod
    def from_bytes(name: str, model: bytes, flags: Sequence[str] = ()) -> Program:
        """The name's extension gives the format."""
        handle = c_void_p()
        source = (_encoded(name), model, len(model))
        check(library.cinn_like_compile_bytes(*source, _flags(flags), ctypes.byref(handle)))
        return Program(handle)

    @staticmethod
    def from_graph(graph: Graph, flags: Sequence[str] = ()) -> Program:
        return Program.from_bytes("graph.pbtxt", graph.text().encode(), flags)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Program:
        handle = c_void_p()
        check(library.cinn_like_load(_encoded(path), ctypes.byref(handle)))
        return Program(handle)

    def save(self, path: str | os.PathLike[str]) -> None:
        check(library.cinn_like_save(self.handle, _encoded(path)))

    @staticmethod
    def load_bytes(file: bytes | bytearray) -> Program:
        handle = c_void_p()
        check(library.cinn_like_load_bytes(bytes(file), len(file), ctypes.byref(handle)))
        return Program(handle)

    def save_bytes(self) -> bytearray:
        size = c_int64()
        check(library.cinn_like_save_bytes(self.handle, None, 0, ctypes.byref(size)))
        file = bytearray(size.value)
        start = ctypes.byref(ctypes.c_char.from_buffer(file))
        check(library.cinn_like_save_bytes(self.handle, start, len(file), ctypes.byref(size)))
        return file

    def register_with_xla(self, name: str, session_flags: Sequence[str]) -> None:
        check(library.cinn_like_xla_register(_encoded(name), self.handle, _flags(session_flags)))

    def __reduce__(self) -> tuple[object, ...]:
        return Program.load_bytes, (self.save_bytes(),)

    def __deepcopy__(self, memo: object) -> Program:
        return self  # It never changes.

    def _specs(self, side: str) -> tuple[Spec, ...]:
        specs: list[Spec] = []
        while found := getattr(library, f"cinn_like_{side}")(self.handle, len(specs)):
            spec = found.contents
            extents = zip(spec.shape[: spec.ndim], spec.axes[: spec.ndim], strict=True)
            shape = tuple(size if size >= 0 else _decoded(formula) for size, formula in extents)
            taken = spec.in_place_of if spec.in_place_of >= 0 else None
            dtype, is_computed = DTYPE_NAMES[spec.code, spec.bits], bool(spec.has_computed_shape)
            specs.append(Spec(_decoded(spec.name), dtype, shape, taken, is_computed))
        return tuple(specs)

    def nodes_of_launch(self, launch: int) -> list[str]:
        return self._texts("launch_node", launch)

    def _texts(self, kind: str, *within: int) -> list[str]:
        texts: list[str] = []
        text_at = getattr(library, f"cinn_like_{kind}")
        while (found := text_at(self.handle, *within, len(texts))) is not None:
            texts.append(_decoded(found))
        return texts


class Session:
    """A program on a device. It does not need the program once it exists."""

    def __init__(self, program: Program, flags: Sequence[str] = ()) -> None:
        self.handle = c_void_p()
        self._functions: list[object] = []
        created = ctypes.byref(self.handle)
        check(library.cinn_like_session_create(program.handle, _flags(flags), created))
        # At exit, another thread may still be running on it.
        weakref.finalize(self, library.cinn_like_session_free, self.handle).atexit = False

    def define(self, name: str, function: object) -> None:
        """Takes a Function. The model need not call it."""
        self._functions.append(function)
        with contextlib.suppress(NotFoundError):
            check(library.cinn_like_define(self.handle, _encoded(name), function, None))

    def wait(self) -> None:
        check(library.cinn_like_wait(self.handle))
