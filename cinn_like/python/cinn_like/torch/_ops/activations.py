"""Activations and their gradients. The rarer ones are in the table of decompositions."""

from __future__ import annotations

import math

from .table import Argument, Call, lowers
from .term import Term


@lowers("relu")
def relu(call: Call, x: Term) -> Term:
    return x.map("relu")


@lowers("threshold")
def threshold(call: Call, x: Term, limit: Argument, value: Argument) -> Term:
    return (x.rounded() <= call.term(limit)).where(call.term(value), x)


@lowers("threshold_backward")
def threshold_backward(call: Call, grad: Term, x: Term, limit: Argument) -> Term:
    return (x.rounded() <= call.term(limit, x.dtype)).where(0, grad)


@lowers("hardtanh_backward")
def hardtanh_backward(call: Call, grad: Term, x: Term, low: Argument, high: Argument) -> Term:
    x, least, most = call.wide(x.rounded(), low, high)
    return ((x <= least) | (x >= most)).where(0, grad)


@lowers("leaky_relu")
def leaky_relu(call: Call, x: Term, slope: Argument) -> Term:
    x, slope = call.operands(x, slope)
    return (x > 0).where(x, x * slope)


@lowers("leaky_relu_backward")
def leaky_relu_backward(call: Call, grad: Term, x: Term, slope: Argument, is_result: bool) -> Term:
    grad, slope = call.operands(grad, slope)
    return (x > 0).where(grad, grad * slope)


@lowers("gelu")
def gelu(call: Call, x: Term, approximate: str) -> Term:
    return x.map("gelu_tanh" if approximate == "tanh" else "gelu")


@lowers("gelu_backward")
def gelu_backward(call: Call, grad: Term, x: Term, approximate: str) -> Term:
    """GELU is x times a distribution function, so its slope is that plus x times the density."""
    grad, x = call.wide(grad, x)
    if approximate == "tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        tanh = ((x + x * cubic * x * x) * scale).map("tanh")
        below = (tanh + 1) * 0.5
        density = (1 - tanh * tanh) * (x * x * (1.5 * cubic * scale) + 0.5 * scale)
    else:
        below = ((x * math.sqrt(0.5)).map("erf") + 1) * 0.5
        density = (x * x * -0.5).map("exp") * (1 / math.sqrt(2 * math.pi))
    return grad * (below + x * density)


@lowers("silu")
def silu(call: Call, x: Term) -> Term:
    return x.map("silu")


@lowers("silu_backward")
def silu_backward(call: Call, grad: Term, x: Term) -> Term:
    grad, x = call.wide(grad, x)
    gate = x.map("sigmoid")
    return grad * gate * (x * (1 - gate) + 1)


@lowers("sigmoid_backward")
def sigmoid_backward(call: Call, grad: Term, y: Term) -> Term:
    grad, y = call.wide(grad, y)
    return grad * (1 - y) * y


@lowers("tanh_backward")
def tanh_backward(call: Call, grad: Term, y: Term) -> Term:
    grad, y = call.wide(grad, y)
    return grad * (1 - y * y)


@lowers("elu")
def elu(call: Call, x: Term, alpha: Argument, scale: Argument, input_scale: Argument) -> Term:
    x, alpha, scale, input_scale = call.wide(x, alpha, scale, input_scale)
    return (x > 0).where(x * scale, (x * input_scale).map("expm1") * (alpha * scale))


@lowers("softplus")
def softplus(call: Call, x: Term, beta: Argument, linear_from: Argument) -> Term:
    x, sharpness, limit = call.wide(x, beta, linear_from)
    scaled = x * sharpness
    return (scaled > limit).where(x, scaled.map("exp").map("log1p") / sharpness)


@lowers("hardsigmoid")
def hardsigmoid(call: Call, x: Term) -> Term:
    return (x.wide() + 3).map("clamp", 0, 6) / 6


@lowers("hardswish")
def hardswish(call: Call, x: Term) -> Term:
    return x.wide() * hardsigmoid(call, x)
