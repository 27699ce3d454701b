"""A compiled model as a function of PyTorch tensors, through the package's binding of the C API.

So our side is timed by the very code that times PyTorch's.
"""

# mypy: disable-error-code="import-not-found"

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from cinn_like._dlpack import describe

from cinn_like import _native


def described(tensors: Sequence[torch.Tensor]) -> tuple[Any, int]:
    def one(x: torch.Tensor) -> _native.Tensor:
        device = _native.CUDA if x.is_cuda else _native.CPU
        return describe(x.data_ptr(), str(x.dtype).removeprefix("torch."), x.shape, (device, 0))

    return (_native.Tensor * len(tensors))(*map(one, tensors)), len(tensors)


class Session:
    """The flags fix all of the model's sizes. It is planned for `device`, which is cuda or sim."""

    def __init__(self, model: Path, device: str, flags: Sequence[str]) -> None:
        program = _native.Program.from_file(model, [f"--device={device}", *flags])
        self.session = _native.Session(program, [f"--device={device}"])
        self.outputs = [([*map(int, s.shape)], getattr(torch, s.dtype)) for s in program.outputs]
        self.in_place = [spec.in_place_of for spec in program.outputs]

    def __call__(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = tuple(
            inputs[0].new_empty(shape, dtype=dtype) if state is None else inputs[state]
            for (shape, dtype), state in zip(self.outputs, self.in_place, strict=True)
        )
        stream = torch.cuda.current_stream().cuda_stream if inputs[0].is_cuda else None
        tensors = *described(inputs), *described(outputs)
        _native.check(_native.library.cinn_like_run(self.session.handle, *tensors, stream))
        return outputs

    def close(self) -> None:
        """Frees the GPU's memory now, even if a profiler or a traceback still holds this."""
        del self.session
