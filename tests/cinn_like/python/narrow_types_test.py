"""Types of 4 and 8 bits, against ml_dtypes and PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch_harness import on

import cinn_like

FLOAT8S = ["float8_e4m3fn", "float8_e5m2"]
E4M3 = torch.float8_e4m3fn


def cast(x, to, device):
    g = cinn_like.Graph()
    g.output("y", g.op("cast", g.input("x", x.dtype.name, x.shape), to=to))
    return cinn_like.compile(g, device=device).run({"x": x})[0]


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("name", [*FLOAT8S, "int4", "uint4"])
def test_every_value_converts_as_in_ml_dtypes(name, device):
    narrow = np.arange(256 if name in FLOAT8S else 16, dtype=np.uint8).view(
        getattr(ml_dtypes, name)
    )
    np.testing.assert_array_equal(cast(narrow, "float32", device), narrow.astype(np.float32))
    # Every float16 has all the ties, and their neighbours.
    wide = np.arange(1 << 16, dtype=np.uint16).view(np.float16 if name in FLOAT8S else np.int16)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = wide.astype(narrow.dtype)
    actual = cast(wide, name, device)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


def test_float8_has_no_arithmetic():
    g = cinn_like.Graph()
    x = g.input("x", "float8_e5m2", [4, 4])
    g.output("y", g.op("matmul", x, x))
    with pytest.raises(cinn_like.InvalidArgumentError, match="does not apply to float8_e5m2"):
        cinn_like.compile(g, device="cpu")


@on("cpu", "sim")
@pytest.mark.parametrize("name", FLOAT8S)
def test_float8_passes_through_pytorch(place, name):
    def function(x, stored):
        both = torch.cat([(x * 64).to(stored.dtype), stored]).t()
        return both.contiguous().view(torch.uint8), both.half()

    x = place.randn(5, 8)
    place.compile(function).check(x, x.to(getattr(torch, name)))


@on("cpu", "sim")
def test_products_of_bytes(place):
    a, b = torch.randint(-128, 128, (2, 48, 64), dtype=torch.int8, device=place.device)
    place.compile(lambda a, b: torch._int_mm(a, b.t())).check(a, b)
    x = place.randn(3, 64).round()
    # Eager scales each weight before it sums, so only such scales leave its result exact.
    scales = (place.randn(48) * 8).round() / 8
    place.compile(torch._weight_int8pack_mm).check(x, b, scales)


@on("cpu", "sim")
@pytest.mark.parametrize("scales", [((), ()), ((32, 1), (1, 256))], ids=["tensor", "row"])
def test_scaled_products(place, scales):
    a, w = place.randn(32, 256).to(E4M3), place.randn(256, 256).to(E4M3)
    left, right = (place.randn(*shape) for shape in scales)

    def function(a, w, left, right):
        return torch._scaled_mm(a, w.t(), left, right, out_dtype=torch.float32)

    # On a CPU, PyTorch itself has only the scales of whole tensors.
    expected = (a.double() @ w.double().t()) * left * right
    actual = place.compile(function)(a, w, left, right)
    assert (actual - expected).norm() < 1e-3 * expected.norm()
