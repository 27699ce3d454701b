"""The backend of `torch.compile(model, backend="cinn_like")`. docs/pytorch.md is its manual."""

from ._backend import backend

__all__ = ["backend"]
