"""The `options` of `torch.compile`, and the flags that they and PyTorch's own settings come to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import distributed

from .._errors import InvalidArgumentError
from ._ops import Unsupported

_CHOICES = {
    "device": ("auto", "sim"),
    "fallback": ("allow", "warn", "error"),
    "numerics": ("default", "strict"),
}
# The options that are neither one of those nor a path.
_TYPES: dict[str, tuple[type, ...]] = {
    "keep": (list, tuple),
    "disable": (list, tuple),
    "fusion": (bool,),
    "schedule": (dict,),
    "check": (bool,),
    "tune": (bool,),
    "reserved_sms": (int, type(None)),
    "saved_logits_bytes": (int,),
}
# The options that each of PyTorch's modes stands for. A region on a GPU is always replayed as a
# CUDA graph, which is what "reduce-overhead" asks for.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {},
    "max-autotune": {"tune": True},
    "max-autotune-no-cudagraphs": {"tune": True},
}
_OLDEST_CAPABILITY = (8, 0)
# NCCL's kernels hold an SM for each of their channels, and a grid that needs those SMs waits until
# the collective ends. The margin is at most a quarter of the card.
_SMS_FOR_NCCL = 24


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    fallback: str = "allow"
    numerics: str = "default"
    cache_dir: str | os.PathLike[str] | None = None
    dump_dir: str | os.PathLike[str] | None = None
    keep: Sequence[str] = ()
    disable: Sequence[str] = ()
    fusion: bool = True
    schedule: Mapping[str, Any] = field(default_factory=dict)
    dump_ir: str | os.PathLike[str] | None = None
    explain: str | os.PathLike[str] | None = None
    bench: str | os.PathLike[str] | None = None
    check: bool = False
    tune: bool = False
    reserved_sms: int | None = None
    # Computing them again is a fourth matmul, which makes the head a third slower.
    saved_logits_bytes: int = 10**9

    @staticmethod
    def parse(given: Mapping[str, Any], mode: str = "default") -> Options:
        if mode not in _MODES:
            raise InvalidArgumentError(f"the mode is {mode!r}: choose one of {', '.join(_MODES)}")
        given = _MODES[mode] | dict(given)
        names = [option.name for option in fields(Options)]
        for name, value in given.items():
            if name not in names:
                raise InvalidArgumentError(
                    f"{name!r} is not an option of cinn_like, which has {', '.join(names)}"
                )
            if name in _CHOICES and value not in _CHOICES[name]:
                raise InvalidArgumentError(
                    f"the option {name!r} is {value!r}: choose one of {', '.join(_CHOICES[name])}"
                )
            if name in _TYPES and not isinstance(value, _TYPES[name]):
                kind = _TYPES[name][0].__name__
                raise InvalidArgumentError(f"the option {name!r} is {value!r}: it must be a {kind}")
            if name not in _CHOICES | _TYPES and not isinstance(value, str | os.PathLike | None):
                raise InvalidArgumentError(f"the option {name!r} is {value!r}, which is no path")
        for name in ("reserved_sms", "saved_logits_bytes"):
            if (count := given.get(name)) is not None and (count < 0 or isinstance(count, bool)):
                raise InvalidArgumentError(f"the option {name!r} is {count}: it must be 0 or more")
        return Options(**given)

    def compile_flags(self, device: torch.device) -> list[str]:
        flags = [*self.session_flags(device), f"--numerics={self.numerics}"]
        if self.cache_dir is not None:
            flags.append(f"--cache_dir={os.fspath(self.cache_dir)}")
        if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
            flags.append("--tf32")
        if self.tune:
            flags.append("--tune")
        return flags

    def session_flags(self, device: torch.device) -> list[str]:
        if device.type == "cuda":
            flags = [f"--device=cuda:{device.index}"]
        else:
            flags = ["--device=sim" if self.device == "sim" else "--device=cpu"]
        reserved = (
            _margin_for_collectives(device) if self.reserved_sms is None else self.reserved_sms
        )
        return [*flags, f"--reserved_sms={reserved}"] if reserved else flags


def check_device(device: torch.device) -> None:
    """Raises Unsupported for a device that we have no code for."""
    if device.type == "cpu":
        return
    if device.type != "cuda" or torch.version.hip:
        raise Unsupported(f"there is no target for the device {device}")
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < _OLDEST_CAPABILITY:
        raise Unsupported(f"there is no target for sm_{major}{minor}")


def _margin_for_collectives(device: torch.device) -> int:
    is_distributed = distributed.is_available() and distributed.is_initialized()
    if device.type != "cuda" or not is_distributed or distributed.get_world_size() == 1:
        return 0
    sms: int = torch.cuda.get_device_properties(device).multi_processor_count
    return min(_SMS_FOR_NCCL, sms // 4)
