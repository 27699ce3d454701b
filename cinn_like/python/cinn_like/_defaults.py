"""Lets a call give an ONNX input whose default value has been compiled in."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ._model import Model


class Overrides:
    """The same model, compiled once more for each set of such inputs that a call gives."""

    def __init__(
        self, compile: Callable[..., Model], source: Path | bytes, options: dict[str, Any]
    ) -> None:
        self._compile, self._options = compile, options
        self._source = source.absolute() if isinstance(source, Path) else source
        self._version = self._version_now()
        self.models: dict[frozenset[str], Model] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Each of the models holds the weights again, so a copy compiles those that it needs."""
        return vars(self) | {"models": {}}

    def model_with(self, names: frozenset[str]) -> Model:
        if names not in self.models:
            if self._version_now() != self._version:
                raise InvalidArgumentError(
                    f"giving {min(names)!r} needs the model's file, which has changed since it was "
                    "compiled; compile it again"
                )
            before = self._options.get("as_inputs") or []
            taken = {*(before.split(",") if isinstance(before, str) else before), *names}
            options = self._options | {"as_inputs": sorted(taken)}
            self.models.setdefault(names, self._compile(self._source, **options))
        return self.models[names]

    def _version_now(self) -> tuple[int, int] | None:
        if isinstance(self._source, bytes) or not self._source.exists():
            return None
        status = self._source.stat()
        return status.st_size, status.st_mtime_ns
