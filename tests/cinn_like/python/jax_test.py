"""cinn_like.jax.jit against XLA."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cinn_like

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
from cinn_like.jax import jit  # noqa: E402
from cinn_like.jax._tensor import LOWERINGS  # noqa: E402

ROOT = Path(__file__).parents[3]
RANDOM = np.random.default_rng(0)
whole = partial(jit, fallback="error")


def noise(*shape):
    return jnp.asarray(RANDOM.normal(size=shape), jnp.float32)


def assert_close(actual, expected, tolerance=2e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for number, (got, want) in enumerate(
        zip(*map(jax.tree.leaves, (actual, expected)), strict=True)
    ):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), number
        limit = tolerance if got.dtype.itemsize >= 4 or "float" not in got.dtype.name else 1e-2
        np.testing.assert_allclose(
            np.float64(got), np.float64(want), limit, limit, err_msg=str(number)
        )


def transformer_loss(w, tokens):
    def norm(x, scale):
        return jax.nn.standardize(x) * scale

    x = w["words"][tokens] + w["places"][: tokens.shape[1]]
    for layer in w["layers"]:
        q, k, v = jnp.einsum("btd,dshe->sbthe", norm(x, layer["first"]), layer["qkv"])
        heads = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += heads.reshape(x.shape) @ layer["out"]
        x += jax.nn.gelu(norm(x, layer["second"]) @ layer["up"], approximate=False) @ layer["down"]
    chances = jax.nn.log_softmax(x[:, :-1] @ w["words"].T)
    return -jnp.take_along_axis(chances, tokens[:, 1:, None], -1).mean()


def transformer():
    shapes = {
        "first": [32],
        "second": [32],
        "qkv": [32, 3, 2, 16],
        "out": [32, 32],
        "up": [32, 64],
        "down": [64, 32],
    }
    layers = [{name: noise(*shape) / 5 for name, shape in shapes.items()} for _ in range(2)]
    return {"words": noise(50, 32) / 3, "places": noise(16, 32), "layers": layers}, jnp.asarray(
        RANDOM.integers(0, 50, (2, 9))
    )


@pytest.mark.parametrize("device", ["auto", "sim"])
@pytest.mark.parametrize("order", ["the gradient of ours", "ours of the gradient"])
def test_a_transformers_loss_and_gradients(device, order):
    inputs, ours = transformer(), partial(whole, device=device)
    if order == "the gradient of ours":
        step = jax.jit(jax.value_and_grad(ours(transformer_loss)))
    else:
        step = ours(jax.value_and_grad(transformer_loss))
    assert_close(step(*inputs), jax.jit(jax.value_and_grad(transformer_loss))(*inputs))
    text = step.lower(*inputs).as_text()
    assert "dot_general" not in text
    assert text.count("@cinn_like(") == (2 if order == "the gradient of ours" else 1)


X, Y, IMAGE = noise(4, 6), noise(4, 6), noise(2, 7, 6, 4)
ODD = jnp.float32([-2.5, -0.5, -0.0, 0.5, 1.5, 2.5, 9, jnp.inf, -jnp.inf, jnp.nan])
INTS, AT = jnp.int32([[7, -7, 0, 5], [2, 0, -3, 40]]), jnp.int32([[3, -1, 9], [0, -8, 3]])
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor
    is_finite log log1p logistic neg rsqrt sign sin sinh sqrt square tan tanh"""
FUNCTIONS = {
    "unary": (lambda x: [getattr(lax, name)(x) for name in UNARY.split()], jnp.append(X, ODD)),
    "rounding": (
        lambda x: [
            lax.round(x),
            jnp.round(x),
            x.astype(jnp.int8),
            x.astype(bool),
            lax.stop_gradient(x),
            jnp.copy(x),
        ],
        ODD,
    ),
    "binary": (
        lambda x, y: [
            x / y,
            x % y,
            abs(x) ** y,
            x**-3,
            x**0,
            x**6,
            jnp.maximum(x, y),
            lax.clamp(-1.0, x, 0.5),
            jnp.minimum(x, y),
        ],
        X,
        Y,
    ),
    "integers": (
        lambda n: [
            lax.div(n[0], n[1]),
            lax.rem(n[0], n[1]),
            n[0] // n[1],
            n[0] << n[1],
            ~n & 5 | n ^ 3,
            n >= 0,
            n <= 2,
            n > 1,
            lax.select_n(n % 3, n, -n, n * n),
            lax.bitcast_convert_type(n, jnp.uint32),
            n @ n.T,
        ],
        INTS,
    ),
    "reductions": (
        lambda x: [
            x.prod(0),
            x.min(1),
            x.argmax(0),
            x.argmin(),
            (x > 0).any(1),
            (x > 0).all(0),
            x.cumsum(1),
            x.cumprod(0),
            lax.cummax(x, 1, reverse=True),
            lax.cummin(x),
            x.var(),
            x[:0].sum(0),
        ],
        X,
    ),
    "movement": (
        lambda x: [
            x[::-1, 1::2],
            jnp.tile(x, (2, 3)),
            jnp.stack([x, -x], 1),
            *jnp.split(x, [1, 4], 1),
            *jnp.unstack(x),
            lax.pad(x, 2.0, [(1, -1, 2), (-8, 3, 0)]),
            lax.reshape(x, (3, 8), (1, 0)),
            jnp.roll(x, 2, 1),
            jnp.tril(x),
        ],
        X,
    ),
    "gathers": (
        lambda x, i: [
            x[i],
            x[:, i],
            x[i, i],
            x[1:3, i[0]],
            jnp.take(x, i, 1),
            x.at[i].get(mode="fill", fill_value=3),
            jnp.take_along_axis(x[:2], i, 1),
            lax.dynamic_slice(x, (i[0, 0], i[0, 1]), (2, 3)),
            jax.vmap(lambda r, k: lax.dynamic_slice(r, (k,), (2,)))(x[:3], i[0]),
        ],
        X,
        AT,
    ),
    "scatters": (
        lambda x, i: [
            x.at[i].add(2.0),
            x.at[:, i[0]].mul(x[:, :3]),
            x.at[i, i].max(0.5),
            x.at[i[0]].min(x[:3], mode="clip"),
            x.at[i[1, :2]].set(7.0),
            jax.vmap(lambda r, k: r.at[k].add(1.0))(x[:2], i),
        ],
        X,
        AT,
    ),
    "16 bits": (
        lambda x, y: [
            jnp.dot(x, y.T, preferred_element_type=jnp.float32),
            x @ y.T,
            jax.nn.softmax(x) * 3,
        ],
        jnp.bfloat16(X),
        jnp.bfloat16(Y),
    ),
    "convolutions": (
        lambda x, w: [
            lax.conv_general_dilated(
                x, w, (2, 1), [(1, 0), (-1, 2)], None, (1, 2), ("NHWC", "HWIO", "NCHW"), 2
            )
        ],
        IMAGE,
        noise(3, 2, 2, 6),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_primitives(name):
    function, *inputs = FUNCTIONS[name]
    assert_close(whole(function)(*inputs), jax.jit(function)(*inputs))


def test_the_manual_lists_the_primitives():
    manual = (ROOT / "docs/jax.md").read_text()
    assert [name for name in LOWERINGS if f"`{name}`" not in manual] == []


@jax.custom_vjp
def doubling_gradient(x):
    return x


doubling_gradient.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))


def smooth(x, y):
    return (jax.checkpoint(jnp.tanh)(x * y) @ jax.nn.relu(y).T).sum()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.grad(f, 1), (0, None)),
        lambda f: jax.grad(lambda x, y: jax.vmap(f, (1, 0))(x.T, y).sum(), (0, 1)),
        lambda f: lambda x, y: jax.jvp(f, (x, y), (y, x)),
        jax.hessian,
        lambda f: (
            lambda x, y: lax.scan(lambda c, r: (c + f(r, y[0]), jax.grad(f)(r, y[1])), 0.0, x)
        ),
    ],
    ids=["vmap of grad", "grad of vmap", "jvp", "hessian", "scan"],
)
def test_transformations(transform):
    assert_close(transform(whole(smooth))(X, Y), transform(smooth)(X, Y))


def test_custom_gradients_trees_closures_and_static_arguments():
    def outer(wrap, scale):
        def inner(tree, power, *, name):
            return {
                name: (doubling_gradient(tree["x"]) ** power * scale).sum(),
                "count": (X > 0).sum(),
                "same": tree["x"],
                "none": None,
            }

        result = wrap(inner, static_argnums=1, static_argnames="name")(
            {"x": X * scale}, 2, name="loss"
        )
        return result["loss"], result

    expected = jax.grad(partial(outer, jax.jit), has_aux=True)(1.5)
    assert_close(jax.grad(partial(outer, whole), has_aux=True)(1.5), expected)


def test_what_we_lack_stays_with_xla():
    def function(x, key):
        y = jnp.sort(jnp.exp(x)) * jax.random.uniform(key, x.shape)
        return lax.fori_loop(0, 3, lambda i, y: y * 0.5 + i, y) + abs(jnp.fft.fft(x))

    inputs = X, jax.random.key(0)
    with pytest.warns(UserWarning, match="(?s)leaves to XLA.*sort: we have no code.*complex64"):
        assert_close(jit(function, fallback="warn")(*inputs), jax.jit(function)(*inputs))
    assert_close(
        jax.grad(lambda x: jit(function)(x, inputs[1]).sum())(X),
        jax.grad(lambda x: function(x, inputs[1]).sum())(X),
    )
    with pytest.raises(cinn_like.UnsupportedError, match="sort"):
        whole(function)(*inputs)


def test_bits_are_not_reduced_as_numbers():
    def function(n):
        return jnp.bitwise_or.reduce(n, axis=0), jnp.bitwise_and.reduce(n, axis=0)

    assert_close(jit(function)(INTS), function(INTS))


def test_the_first_argument_may_be_static():
    assert_close(whole(lambda n, x: x[:n], static_argnums=0)(2, X), X[:2])


def test_a_result_that_does_not_move_has_no_tangent():
    def outer(wrap, x):
        y, limit = wrap(lambda x, y: (x * x, y.sum()))(x, Y)
        return y.sum() * lax.while_loop(lambda v: v < 9, lambda v: v + 4, limit)

    assert_close(jax.grad(partial(outer, whole))(X), jax.grad(partial(outer, jax.jit))(X))


def test_a_checkpoint_is_computed_again():
    def loss(x):
        return jax.checkpoint(lambda x: jnp.tanh(x @ x.T).sum())(x) ** 2

    step = whole(jax.grad(loss))
    assert_close(step(X), jax.grad(loss)(X))
    assert step.lower(X).as_text().count("@cinn_like(") == 2


def test_side_effects_happen():
    seen = []
    assert_close(jit(lambda x: jax.debug.callback(seen.append, x.sum()) or -x)(X), -X)
    jax.effects_barrier()
    assert len(seen) == 1


def test_a_bad_option_is_named():
    with pytest.raises(cinn_like.InvalidArgumentError, match="choose one of auto, sim"):
        jit(jnp.exp, device="gpu")
    with pytest.raises(cinn_like.InvalidArgumentError, match="--numerix is not a flag"):
        jit(jnp.exp, numerix="strict")(X)


def test_our_declarations_match_jaxlibs_header(tmp_path):
    pairs = {
        "Api": "Api create_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get "
        "get_device=XLA_FFI_DeviceOrdinal_Get",
        "CallFrame": "CallFrame api=api context=ctx operands=args results=rets attributes=attrs",
        "Buffer": "Buffer data=data rank=rank dims=dims",
        "Attributes": "Attrs count=size kinds=types values=attrs",
        "Metadata": "Metadata version=api_version traits=traits",
        "ErrorRequest": "Error_Create_Args message=message code=errc",
        "Stream": "Stream_Get_Args context=ctx answer=stream",
        "Device": "DeviceOrdinal_Get_Args context=ctx answer=device_ordinal",
    }
    source = """#include "cinn_like/api/xla_ffi.h"
        #include "xla/ffi/api/c_api.h"
        using namespace cinn_like::xla;
        using Stream = Question<void*>;
        using Device = Question<int32_t>;
        static_assert(Attributes::kText == XLA_FFI_AttrType_STRING);"""
    for ours, (theirs, *fields) in zip(pairs, map(str.split, pairs.values()), strict=True):
        for own, other in (field.split("=") for field in fields):
            source += (
                f"static_assert(offsetof({ours}, {own}) == offsetof(XLA_FFI_{theirs}, {other}));"
            )
    (tmp_path / "check.cc").write_text(source)
    includes = [f"-I{ROOT}", f"-I{jax.ffi.include_dir()}"]
    done = subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", *includes, tmp_path / "check.cc"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
