"""A compiled model as a function of PyTorch tensors, through the C API.

So our side is timed by the very code that times PyTorch's.
"""

# mypy: disable-error-code="import-not-found"

import ctypes as c
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

CPU, CUDA = 1, 2
# As DLPack's code and bits.
DTYPES = {
    torch.int8: (0, 8),
    torch.int32: (0, 32),
    torch.int64: (0, 64),
    torch.float16: (2, 16),
    torch.float32: (2, 32),
    torch.bool: (6, 8),
}


class DType(c.Structure):
    _fields_ = (("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16))


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", DType),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Spec(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("dtype", DType),
        ("ndim", c.c_int32),
        ("shape", c.POINTER(c.c_int64)),
    )


def described(tensors: Sequence[torch.Tensor]) -> Any:
    def describe(x: torch.Tensor) -> Tensor:
        dtype, shape = DType(*DTYPES[x.dtype], 1), (c.c_int64 * x.ndim)(*x.shape)
        return Tensor(x.data_ptr(), (CUDA if x.is_cuda else CPU, 0), x.ndim, dtype, shape)

    return (Tensor * len(tensors))(*map(describe, tensors))


def flag_list(*flags: str) -> Any:
    return (c.c_char_p * (len(flags) + 1))(*(flag.encode() for flag in flags))


class Session:
    """The flags fix all of the model's sizes. Without a GPU it runs in the simulator."""

    def __init__(self, library: Path, model: Path, flags: Sequence[str]) -> None:
        self.api = c.CDLL(str(library))
        self.api.cinn_like_last_error.restype = c.c_char_p
        self.api.cinn_like_output.restype = c.POINTER(Spec)
        program, self.handle = c.c_void_p(), c.c_void_p()
        on_gpu = torch.cuda.is_available()
        major, minor = torch.cuda.get_device_capability() if on_gpu else (9, 0)
        target = f"--target=sm_{major}{minor}"
        self.call("compile", bytes(model), flag_list(target, *flags), c.byref(program))
        device = flag_list(f"--device={'cuda' if on_gpu else 'sim'}")
        self.call("session_create", program, device, c.byref(self.handle))
        dtypes = {number: dtype for dtype, number in DTYPES.items()}
        self.outputs = []
        for index in range(self.api.cinn_like_output_count(program)):
            spec = self.api.cinn_like_output(program, index).contents
            self.outputs.append((spec.shape[: spec.ndim], dtypes[spec.dtype.code, spec.dtype.bits]))
        self.api.cinn_like_program_free(program)

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.api, f"cinn_like_{name}")(*arguments) != 0:
            raise RuntimeError(self.api.cinn_like_last_error().decode())

    def __call__(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = tuple(inputs[0].new_empty(shape, dtype=dtype) for shape, dtype in self.outputs)
        stream = c.c_void_p(torch.cuda.current_stream().cuda_stream if inputs[0].is_cuda else None)
        tensors = described(inputs), len(inputs), described(outputs), len(outputs)
        self.call("run", self.handle, *tensors, stream)
        return outputs

    def close(self) -> None:
        self.api.cinn_like_session_free(self.handle)
