"""`cinn_like.jax.jit`, which compiles a JAX function. docs/jax.md is its manual."""

from ._jit import jit

__all__ = ["jit"]
