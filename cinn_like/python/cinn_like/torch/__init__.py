"""The backend of `torch.compile(model, backend="cinn_like")`. docs/pytorch.md is its manual."""

from ._backend import backend
from ._exported_model import ExportedModel
from ._report import Fallback, Report, recording

__all__ = ["ExportedModel", "Fallback", "Report", "backend", "recording"]
