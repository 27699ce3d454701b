"""The `options` of `torch.compile`, and the flags that they and PyTorch's own settings come to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch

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
}
# Code for one of these also runs on the later cards of its generation.
_ARCHITECTURES = (80, 86, 89, 90, 100, 120)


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

    @staticmethod
    def parse(given: Mapping[str, Any]) -> Options:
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
        return Options(**given)

    def target(self, device: torch.device) -> str:
        """Raises Unsupported for a device that we have no code for."""
        if device.type == "cpu":
            return "sm_90" if self.device == "sim" else "cpu"
        if device.type != "cuda" or torch.version.hip:
            raise Unsupported(f"there is no target for the device {device}")
        major, minor = torch.cuda.get_device_capability(device)
        fitting = [arch for arch in _ARCHITECTURES if 10 * major <= arch <= 10 * major + minor]
        if not fitting:
            raise Unsupported(f"there is no target for sm_{major}{minor}")
        return f"sm_{fitting[-1]}"

    def compile_flags(self, device: torch.device) -> list[str]:
        flags = [f"--target={self.target(device)}", f"--numerics={self.numerics}"]
        if self.cache_dir is not None:
            flags.append(f"--cache_dir={os.fspath(self.cache_dir)}")
        if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
            flags.append("--tf32")
        return flags

    def session_flags(self, device: torch.device) -> list[str]:
        if device.type == "cuda":
            return [f"--device=cuda:{device.index}"]
        return ["--device=sim" if self.device == "sim" else "--device=cpu"]
