"""The table of ops, and those of PyTorch's rules that its own samples do not reach."""

import inspect
import itertools
import math
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers.integrations.moe  # noqa: F401  It defines two ops of the table.
from cinn_like.torch import _ops
from cinn_like.torch._compile import compile_graph
from cinn_like.torch._decompositions import DECOMPOSITIONS
from cinn_like.torch._ops.literals import as_element
from cinn_like.torch._ops.table import LOWERINGS
from cinn_like.torch._options import Options
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch_harness import CPU, CUDA, ONLY_GPU, REHEARSAL, on

import cinn_like

aten = torch.ops.aten
SCRIPTS = Path(__file__).parents[3] / "scripts"
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 7.0, 1e30, math.inf, -math.inf, math.nan]


def test_each_lowering_takes_the_arguments_of_its_op():
    for name, lowering in LOWERINGS.items():
        namespace, op, overload = name.split(".")
        schema = getattr(getattr(getattr(torch.ops, namespace), op), overload)._schema
        given = [a for a in schema.arguments if a.name not in {*_ops._DESCRIBING, *_ops._REFUSED}]
        assert not schema.is_mutable, name
        inspect.signature(lowering).bind("call", *given)


def test_the_docs_list_the_ops_of_the_table():
    script = runpy.run_path(str(SCRIPTS / "list_torch_ops.py"))
    assert script["PAGE"].read_text().endswith(script["section"]()), "run list_torch_ops.py"


def test_a_sample_of_opinfo_passes():
    device = CUDA.device if ONLY_GPU and not REHEARSAL else CPU.device
    command = [sys.executable, SCRIPTS / "opinfo.py", "--ops=40", "--samples=1", "--device", device]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_literal_rounds_as_a_cast_does(dtype):
    limits = torch.finfo(dtype)
    edges = [limits.max * (1 + limits.eps * k / 8) for k in (1, 3)] + [
        limits.tiny / 3,
        1e-60,
        1e300,
    ]
    for number in [*SPECIAL[:-1], 0.1, -1 / 3, 1 + limits.eps / 2, 1 + 1.5 * limits.eps, *edges]:
        assert (
            as_element(number, dtype) == torch.tensor(number, dtype=torch.float64).to(dtype).item()
        )


@on("cpu", "sim")
def test_strict_numerics_round_a_product_and_its_bias_once(place):
    """The product, 2,049, is not a float16, but its sum with the bias is."""
    x = torch.tensor([[2048.0, 1.0]] * 2, dtype=torch.float16, device=place.device)
    y = place.compile(torch.addmm, numerics="strict")(x.new_ones(2), x, x.new_ones(2, 2))
    assert y.unique().tolist() == [2050]


@on("cpu")
@pytest.mark.parametrize("numerics", ["default", "strict"])
def test_a_half_sum_past_its_range_gets_its_scale_or_bias_first(place, numerics):
    """Each sum is 81,920, and a reduction makes the kernels store what they have."""

    def products(x, w, bias):
        heads = x[None, None], w[None, None], w[None, None] * 1024
        results = (
            torch.addmm(bias, x, w.T),
            torch.addmm(bias, x[:1], w.T),
            torch.baddbmm(bias, x[None], w.T[None], beta=0, alpha=0.5),
            torch.nn.functional.conv1d(x.T[None], w[:, :, None], bias),
            torch.nn.functional.scaled_dot_product_attention(*heads),
        )
        return [y.amax() for y in results]

    x, w, bias = (
        torch.full(shape, value, dtype=torch.float16, device=place.device)
        for shape, value in [((16, 64), 32), ((16, 64), 40), ((16,), -40960)]
    )
    assert [y.item() for y in place.compile(products, numerics=numerics)(x, w, bias)] == [40960] * 5


@on("cpu")
def test_a_cube_has_the_bits_of_eager(place):
    x = torch.linspace(1, 30, 256, device=place.device)
    assert not place.compile(lambda x, cubes: (x**3 - cubes).sqrt())(x, x**3).any()


@on("cpu")
def test_types_promote(place):
    def mixed(half, whole, byte, flag, wide):
        return (
            *(half + whole, half * wide, whole * wide, whole / 4, whole / byte, whole * 0.5),
            *(byte + 200, byte - whole, flag + flag, flag * 3, flag + 0.5, 2**whole, 1 - half),
            *(
                torch.add(whole, byte, alpha=-3),
                torch.where(flag, half, 2),
                flag.sum(),
                whole.sqrt(),
            ),
            *(whole > 1.5, half == 0.1, half <= wide, byte == -1, whole // -2, whole % -2),
            *(torch.cat([half, whole]), whole.clamp(0.5, 2), (half * 10).to(torch.uint8)),
        )

    with torch.device(place.device):
        half = torch.tensor([0.1, 2.5, -3.0], dtype=torch.float16)
        whole = torch.tensor([1, 2, 7], dtype=torch.int32)
        byte = torch.tensor([255, 3, 100], dtype=torch.uint8)
        wide = torch.tensor(0.1, dtype=torch.float64)
        place.compile(mixed).check(half, whole, byte, torch.tensor([True, False, True]), wide)


@on("cpu")
def test_scalars_keep_their_range_beside_16_bit_floats(place):
    def scaled(small, large):
        return small * 1e5, large * 1e-8, large / 1e6, torch.where(small > 0, small, -math.inf)

    small, large = (place.randn(50, dtype=torch.float16) * scale for scale in (0.01, 1e4))
    place.compile(scaled).check(small, large, rtol=1e-3, atol=0)


@on("cpu")
def test_16_bit_arithmetic_is_rounded_before_a_step(place):
    def steps(x, y):
        return (x * y).floor(), (x * y).long(), x * y >= 1

    x = torch.tensor([0.1, 0.2, 1 / 3], dtype=torch.float16, device=place.device)
    place.compile(steps).check(x, 1 / x)


@on("cpu")
def test_zeros_infinities_and_nan(place):
    def special(a, b):
        return (
            *(torch.atan2(a, b), a // b, torch.div(a, b, rounding_mode="trunc"), a.fmax(b)),
            *(a.sign(), a.relu(), a.trunc(), a.nan_to_num(), a.clamp(b), a.maximum(b), a**0.5),
            *(a.bool(), a.isinf(), a != b, torch.stack([a, b]).logsumexp(0)),
            *torch.stack([a, b]).max(0),
            *F.max_pool2d(torch.stack([a, b])[None], 2, 1, 1, return_indices=True),
        )

    pairs = torch.tensor(list(itertools.product(SPECIAL, SPECIAL)), device=place.device)
    place.compile(special).check(*pairs.T.contiguous(), equal_nan=True)


@on("cpu")
def test_logarithms_of_powers_are_whole(place):
    powers = torch.arange(10.0, device=place.device)
    found = place.compile(lambda a, b: (a.log2(), b.log10()))(8**powers, 10**powers)
    torch.testing.assert_close(found, (3 * powers, powers), rtol=0, atol=0)


@pytest.mark.parametrize(
    "function, wrong",
    [
        (lambda x, i: F.embedding(i, x), (-1, 4)),
        (lambda x, i: x.gather(1, i[None]), (-1, 4)),
        (lambda x, i: x[i, i.flip(0)], (-5, 4)),
        (lambda x, i: x.index_put((i,), x[:2]), (-5, 4)),
        (lambda x, i: x.scatter(1, i[:, None], 1.0), (-1, 4)),
        (lambda x, i: F.nll_loss(x[:2], i), (-1, 4)),
    ],
)
def test_an_index_out_of_range_is_an_error(function, wrong):
    compiled, x = CPU.compile(function), CPU.randn(4, 4)
    compiled.check(x, torch.tensor([3, 0]))
    for index in wrong:
        with pytest.raises((IndexError, cinn_like.Error), match="out of"):
            compiled(x, torch.tensor([index, 0]))


@on("cpu", "sim")
def test_a_float_wraps_into_a_narrow_integer(place):
    def cast(x, target):
        narrow = [x.to(dtype) for dtype in (torch.int8, torch.uint8, torch.int16)]
        return narrow, x.half().char(), x.double().short(), x.sum(dtype=torch.int8), target.copy_(x)

    x = torch.tensor([-1.5, 127.9, 128, 200, -200, 300, 40000, -65000], device=place.device)
    narrow, *_ = place.compile(cast).check(x, torch.zeros_like(x, dtype=torch.int8))
    assert narrow[0].tolist() == [-1, 127, -128, -56, 56, 44, 64, 24]


def test_a_float_beyond_every_integer_gives_what_this_processor_does():
    def cast(x):
        types = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.int64)
        return [y.to(dtype) for y in (x, x.float(), x.half()) for dtype in types]

    numbers = [-3.5, 2**31 - 128, 2**31, 3e9 + 7, -3e9 - 7, 2**63, math.inf, -math.inf, math.nan]
    CPU.compile(cast).check(torch.tensor(numbers, dtype=torch.float64), equal_nan=True)


@on("cpu")
def test_sizes_and_scalars_may_be_symbolic(place):
    def sized(x):
        rows, columns = x.shape
        return (
            *(x / math.sqrt(columns) + rows, x[-2:, 1:-1], x[:, -1], x.view(rows, 2, -1).var(-1)),
            *(F.pad(x, (rows, 1)), x.tril(rows - 3), torch.arange(1, rows, 2, device=x.device)),
            F.max_pool2d(x[None], 3, 2, 1),
        )

    compiled = place.compile(sized, dynamic=True)
    for shape in (6, 10), (12, 14):
        compiled.check(place.randn(*shape))
    assert len(compiled.reports) == 1


def fused_rms_norm(x, weight, grad):
    y, scale = aten._fused_rms_norm.default(x, [5], weight, None)
    return y, *aten._fused_rms_norm_backward.default(grad, x, [5], scale, weight, [True, True])


def cudnn_batch_norm(x, weight, grad):
    y, *saved, spare = aten.cudnn_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)
    return y, *aten.cudnn_batch_norm_backward(x, grad, weight, None, None, *saved, 1e-5, spare)[:2]


@pytest.mark.parametrize(
    "on_cuda, anywhere",
    [
        (fused_rms_norm, lambda x, weight: F.rms_norm(x, [5], weight)),
        (cudnn_batch_norm, lambda x, weight: F.batch_norm(x, None, None, weight, training=True)),
    ],
)
def test_a_norm_that_only_cuda_has(on_cuda, anywhere):
    torch.manual_seed(0)
    x, weight, grad = inputs = [torch.randn(shape) for shape in ([3, 5, 4, 5], 5, [3, 5, 4, 5])]
    # The CPU's dispatcher would take the fused norm apart.
    whole = on_cuda is fused_rms_norm
    with enable_python_dispatcher():
        module = make_fx(on_cuda, None if whole else DECOMPOSITIONS, "fake", pre_dispatch=whole)(
            *inputs
        )
    module.graph.eliminate_dead_code()
    found = compile_graph(module, "inference", Options(fallback="error"))(inputs)
    y = anywhere(x.requires_grad_(), weight.requires_grad_())
    torch.testing.assert_close(tuple(found), (y, *torch.autograd.grad(y, (x, weight), grad)))
