"""The ops on lists of tensors that optimisers use. Each is its plain op on every tensor."""

from __future__ import annotations

from . import activations, arithmetic, movement, reductions, sources  # noqa: F401
from .table import LOWERINGS, Argument, Call, Results, full_name, lowers
from .term import Term


def _each(overloads: str, plain: str) -> None:
    lowering = LOWERINGS[full_name(plain)]

    @lowers(" ".join(f"_foreach_{name}" for name in overloads.split()), cheap=False)
    def on_each(call: Call, *arguments: Argument) -> Results:
        results = []
        for i, fake in enumerate(call.result):
            own = (x[i] if isinstance(x, list) else x for x in arguments)
            result = lowering(Call(call.context, fake), *own)
            assert isinstance(result, Term)
            results.append(result)
        return results


for _op in (
    "abs neg sign sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 erf sigmoid sin cos tan "
    "sinh cosh tanh asin acos atan floor ceil round trunc frac copy zero max"
).split():
    _each(_op, _op)
for _op in ("add", "mul", "div"):
    _each(f"{_op}.List {_op}.Scalar {_op}.ScalarList {_op}.Tensor", f"{_op}.Tensor")
for _op, _plain in {
    "sub": "sub.Tensor",
    "pow": "pow.Tensor_Tensor",
    "lerp": "lerp.Tensor",
    "maximum": "maximum",
    "minimum": "minimum",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
}.items():
    _each(f"{_op}.List {_op}.Scalar {_op}.ScalarList", _plain)
for _op in ("addcmul", "addcdiv"):
    _each(f"{_op}.Scalar {_op}.ScalarList", _op)
_each("pow.ScalarAndTensor", "pow.Scalar")
_each("norm.Scalar", "linalg_vector_norm")
