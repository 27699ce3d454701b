"""A JAX primitive that holds a jaxpr. Each of JAX's transformations transforms that jaxpr and wraps
it again, so nothing is compiled until the whole is lowered."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from .._errors import InvalidArgumentError
from ._equations import flatten
from ._regions import Options, run

_call = Primitive("cinn_like")
_call.multiple_results = True


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    device: str = "auto",
    fallback: str = "allow",
    **flags: Any,
) -> Any:
    """Like `jax.jit`, but cinn_like compiles the primitives that it has, and XLA the rest.

    `device` is "auto", or "sim" for the simulator. `fallback` is "allow", "warn" or "error". The
    other options are flags of `cinn_like compile`, such as `numerics="strict"`.
    """
    options = Options.parse(device, fallback, flags)

    def wrap(function: Callable[..., Any]) -> Any:
        if not callable(function):
            raise InvalidArgumentError(f"expected a function, not a {type(function).__name__}")
        statics = {
            "static_argnums": static_argnums,
            "static_argnames": static_argnames,
        }
        traced = jax.jit(function, **statics)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return _through_us(lambda: traced(*args, **kwargs), options)

        return jax.jit(call, **statics)

    return wrap if function is None else wrap(function)


def _through_us(function: Callable[[], Any], options: Options) -> Any:
    """Calls it as our primitive, whose operands are the arrays that it has closed over."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    if closed.effects:
        options.report(["the whole function, since it has side effects"])
        results = jaxpr_as_fun(closed)()
    else:
        jaxpr = closed.jaxpr.replace(
            constvars=[],
            invars=closed.jaxpr.constvars,
            debug_info=closed.jaxpr.debug_info.with_unknown_names(),
        )
        results = _call.bind(*closed.consts, jaxpr=ClosedJaxpr(jaxpr, []), options=options)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _of_some(
    jaxpr: ClosedJaxpr, operands: Sequence[Any], free: Sequence[bool]
) -> Callable[..., Any]:
    """The jaxpr as a function of the operands that are marked."""

    def function(*given: Any) -> Any:
        rest = iter(given)
        return jaxpr_as_fun(jaxpr)(
            *(next(rest) if is_free else x for x, is_free in zip(operands, free, strict=True))
        )

    return function


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: ClosedJaxpr, options: Options
) -> Any:
    """Two calls, so that reverse mode has only the second, linear one to transpose."""
    moves = [type(tangent) is not ad.Zero for tangent in tangents]
    moving = [x for x, is_free in zip(primals, moves, strict=True) if is_free]
    function = _of_some(jaxpr, primals, moves)
    results, linear = _through_us(lambda: jax.linearize(function, *moving), options)
    given = [tangent for tangent in tangents if type(tangent) is not ad.Zero]
    changes = _through_us(lambda: linear(*given), options)
    # JAX cannot differentiate everything, so it must know the results that do not move.
    varies = flatten(jax.make_jaxpr(linear)(*given)).outputs_that_read_inputs()
    return results, [
        t if moved else ad.Zero(jax.typeof(t)) for t, moved in zip(changes, varies, strict=True)
    ]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, jaxpr: ClosedJaxpr, options: Options
) -> Any:
    is_linear = [ad.is_undefined_primal(x) for x in operands]
    avals = [x.aval for x in operands if ad.is_undefined_primal(x)]
    function = _of_some(jaxpr, operands, is_linear)

    def transposed() -> Any:
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        used = [type(c) is not ad.Zero for c in cotangents]
        transpose = jax.linear_transpose(
            lambda *xs: [y for y, is_used in zip(function(*xs), used, strict=True) if is_used],
            *shapes,
        )
        return transpose([c for c in cotangents if type(c) is not ad.Zero])

    results = iter(_through_us(transposed, options))
    return [next(results) if linear else None for linear in is_linear]


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, jaxpr: ClosedJaxpr, options: Options
) -> Any:
    results = _through_us(lambda: jax.vmap(jaxpr_as_fun(jaxpr), tuple(axes))(*operands), options)
    return results, [0] * len(results)


def _lower(context: Any, *operands: Any, jaxpr: ClosedJaxpr, options: Options) -> Any:
    function = functools.partial(run, flatten(jaxpr), options, context.module_context.platforms)
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


_call.def_abstract_eval(lambda *_, jaxpr, options: jaxpr.out_avals)
# Only without jit is it called on arrays, and then the user wants plain JAX.
_call.def_impl(lambda *operands, jaxpr, options: jaxpr_as_fun(jaxpr)(*operands))
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
mlir.register_lowering(_call, _lower)
