"""Each form of scaled dot-product attention streams, and its gradients are PyTorch's."""

import math

import pytest
import torch
import torch.nn.functional as F
from cinn_like.torch._attention_dropout import DROPOUT_ATTENTION
from cinn_like.torch._compile import compile_graph
from cinn_like.torch._decompositions import DECOMPOSITIONS
from cinn_like.torch._options import Options
from cinn_like.torch._partition import partition
from cinn_like.torch._report import recording
from cinn_like.torch._survey import survey
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_harness import CPU, CUDA, NO_GPU, SIM, on
from torch_plans import report

aten = torch.ops.aten
BACKWARD = "cinn_like.attention_backward"

CUDA_FORMS = {
    "flash": lambda q, k, v, mask: aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True),
    "efficient": lambda *xs: aten._scaled_dot_product_efficient_attention(*xs, True, 0.0, True),
    "cudnn": lambda *xs: aten._scaled_dot_product_cudnn_attention(*xs, True, 0.0, True),
}


def assert_streams(cinn_like, region, launches=1):
    assert len(report(cinn_like, region)["launches"]) <= launches


@on("cpu")
@pytest.mark.parametrize("masked", [False, True])
def test_training_streams_and_gives_eagers_gradients(cinn_like, place, masked):
    def attend(q, k, v, mask):
        if masked:
            return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    compiled = place.compile(attend)
    q, k, v = (place.randn(2, 4, 48, 16, requires_grad=True) for _ in range(3))
    mask = place.randn(2, 1, 48, 48)
    mask[:, :, 5] = mask[:, :, :, 7] = -math.inf
    compiled.check_gradients(q, k, v, mask, rtol=1e-4, atol=1e-5)
    forward, backward = compiled.reports
    assert_streams(cinn_like, *forward.regions)
    assert_streams(cinn_like, *backward.regions, launches=3)


@pytest.mark.parametrize("form", CUDA_FORMS)
def test_a_cuda_form_streams(cinn_like, form):
    """They trace on any device, since only their shapes are needed."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, heads, 40, 16, dtype=torch.float16) for heads in (4, 2, 2))
    mask = torch.randn(2, 1, 40, 40, dtype=torch.float16) * (form != "flash")
    module = make_fx(lambda *xs: [CUDA_FORMS[form](*xs)[0]], tracing_mode="fake")(q, k, v, mask)
    module.graph.eliminate_dead_code()
    with recording() as reports:
        function = compile_graph(module, "inference", Options(device="sim", fallback="error"))
    hidden = torch.full((40, 40), -math.inf).triu(1)
    wide = (x.float() for x in (q, k, v))
    expected = F.scaled_dot_product_attention(*wide, mask + hidden, enable_gqa=True)
    torch.testing.assert_close(function([q, k, v, mask])[0].float(), expected, rtol=2e-3, atol=2e-3)
    assert_streams(cinn_like, *reports[0].regions)


@pytest.mark.parametrize(
    ("form", "place", "dtype", "dynamic"),
    [
        ("flash", SIM, torch.float16, False),
        ("efficient", CPU, torch.float32, True),
        ("cudnn", CPU, torch.bfloat16, False),
    ],
)
def test_a_cuda_forms_backward_pass_is_ours_and_saves_no_scores(form, place, dtype, dynamic):
    compiled = place.compile(lambda *xs: CUDA_FORMS[form](*xs)[0], dynamic)
    shared = 4 if form == "efficient" else 2
    q, k, v = (
        place.randn(3, n, 40, 16, dtype=dtype, requires_grad=True) for n in (4, shared, shared)
    )
    for x in q, k, v:
        torch._dynamo.mark_static(x, 3)
    mask = place.randn(3, 1, 40, 40, dtype=dtype) * (form != "flash")
    if form == "efficient":
        mask[:, :, 5] = -math.inf
        mask = mask.repeat(1, 4, 1, 1).requires_grad_()
    leaves = [x for x in (q, k, v, mask) if x.requires_grad]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        y = compiled(q, k, v, mask)
    assert sum(x.nbytes for x in saved) <= sum(x.nbytes for x in (q, q, k, v, y, mask))

    hidden = torch.full((40, 40), -math.inf).triu(1)
    wide = [x.double() for x in (q, k, v, mask + hidden)]
    with sdpa_kernel(SDPBackend.MATH):
        expected = F.scaled_dot_product_attention(*wide, enable_gqa=True)
    grad = torch.randn_like(y)
    found = [y, *torch.autograd.grad(y, leaves, grad)]
    wanted = [expected.to(dtype), *torch.autograd.grad(expected, leaves, grad.double())]
    tolerance = max(1e-5, 4 * torch.finfo(dtype).eps)
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)


def test_a_backward_pass_that_is_not_ours_runs_in_pytorch():
    compiled = CPU.compile(F.scaled_dot_product_attention, fallback="allow")
    heads = (CPU.randn(1, 2, 8, 264, requires_grad=True) for _ in range(3))
    compiled.check_gradients(*heads, rtol=1e-4, atol=1e-5)
    assert [BACKWARD in fallback.op for fallback in compiled.reports[1].fallbacks] == [True]


DROPPING_FORMS = {
    "flash": lambda q, k, v, mask: aten._scaled_dot_product_flash_attention(q, k, v, 0.25, True),
    "efficient": lambda *xs: aten._scaled_dot_product_efficient_attention(*xs, True, 0.25, True),
    "cudnn": lambda *xs: aten._scaled_dot_product_cudnn_attention(*xs, True, 0.25, True),
}


def check_dropout(compiled, q, k, mask, tolerance):
    """Heads are on axis 2. With the identity for values, the result shows which weights dropped."""
    batch, length, heads, _ = k.shape
    v = torch.eye(length, dtype=k.dtype, device=k.device)[None, :, None].repeat(batch, 1, heads, 1)
    leaves = [x for x in (q, k, v.requires_grad_(), mask) if x.requires_grad]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        y = compiled(q, k, v, mask).view(q.shape).transpose(1, 2)
    # The inputs, the result, and three numbers for each query, which may be padded to twice that.
    per_query = 3 * 4 * 2 * math.prod(q.shape[:3])
    assert sum(x.nbytes for x in saved) <= sum(x.nbytes for x in (q, k, v, mask, y)) + per_query
    assert not any(x.dtype == torch.bool and x.ndim == 4 for x in saved)

    hidden = torch.full_like(mask, -math.inf).triu(1)
    wide = [x.double().transpose(1, 2) for x in (q, k, v)]
    identity = wide[2].detach()
    weights = F.scaled_dot_product_attention(
        *wide[:2], identity, (mask + hidden).double(), enable_gqa=True
    )
    assert 0.2 < (y[weights > 0] == 0).double().mean() < 0.3
    expected = (weights * (y != 0) / 0.75) @ wide[2].repeat_interleave(q.size(2) // heads, 1)
    grad = torch.randn_like(y)
    with recording() as reports:
        found = [y, *torch.autograd.grad(y, leaves, grad)]
    wanted = [expected.to(y.dtype), *torch.autograd.grad(expected, leaves, grad.double())]
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)
    assert not any(each.fallbacks for each in (*compiled.reports, *reports))


@pytest.mark.parametrize(
    ("form", "place", "dtype", "dynamic"),
    [
        ("flash", SIM, torch.float16, False),
        ("efficient", CPU, torch.float32, True),
        ("cudnn", CPU, torch.bfloat16, False),
    ],
)
def test_a_cuda_form_with_dropout_is_ours_and_saves_no_mask(form, place, dtype, dynamic):
    def attend(q, k, v, mask):
        y = DROPPING_FORMS[form](*(x.transpose(1, 2) for x in (q, k, v)), mask)[0]
        return y.transpose(1, 2).view(*q.shape[:2], -1)

    compiled = place.compile(attend, dynamic)
    shared = 4 if form == "efficient" else 2
    q, k = (place.randn(3, 16, n, 16, dtype=dtype, requires_grad=True) for n in (4, shared))
    mask = place.randn(3, 1, 16, 16, dtype=dtype) * (form != "flash")
    if form == "efficient":
        mask[:, :, 5] = -math.inf
        mask = mask.repeat(1, 4, 1, 1).requires_grad_()
    check_dropout(compiled, q, k, mask, max(1e-5, 4 * torch.finfo(dtype).eps))


@pytest.mark.parametrize("target", ["cpu_avx2", "sm_90"])
def test_dropout_over_many_keys_stores_no_scores(cinn_like, target):
    def gradients(q, k, v, grad):
        y = DROPPING_FORMS["flash"](q, k, v, None)[0]
        return [y, *torch.autograd.grad(y, (q, k, v), grad)]

    with FakeTensorMode():
        inputs = [torch.empty(2, 8, 4096, 64, dtype=torch.half).requires_grad_() for _ in range(4)]
    module = make_fx(gradients, DECOMPOSITIONS, "fake")(*inputs)
    module.graph.eliminate_dead_code()
    # Apart, as in a training step.
    backward = [node for node in module.graph.nodes if "backward" in str(node.target)]
    *regions, _ = partition(survey(module, Options(fallback="error"), {}), backward)
    arenas = [int(report(cinn_like, region.lowering, target)["arena_bytes"]) for region in regions]
    assert len(arenas) == 2 and max(arenas) < 2 * 8 * 4096**2 // 8


def dropping(q, k, v, mask):
    heads = (x.transpose(1, 2) for x in (q, k, v))
    hidden = torch.full_like(mask, -math.inf).triu(1)
    y = F.scaled_dot_product_attention(*heads, mask + hidden, 0.25, enable_gqa=True)
    return y.transpose(1, 2).flatten(2)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_cpu_drops_weights_and_gives_a_bias_its_gradient(is_checkpointed):
    def checkpointed(*inputs):
        return torch.utils.checkpoint.checkpoint(dropping, *inputs, use_reentrant=False)

    compiled = CPU.compile(checkpointed if is_checkpointed else dropping)
    q, k = (CPU.randn(3, 16, n, 16, requires_grad=True) for n in (4, 2))
    mask = CPU.randn(16, 16)
    mask[5], mask[6] = -math.inf, -1e30
    check_dropout(compiled, q, k, mask.requires_grad_(), 1e-5)
    assert len(compiled.regions) == 1


def test_the_fallback_drops_the_weights_that_the_kernels_drop():
    def attend(q, k, v, mask, seeds):
        return DROPOUT_ATTENTION(q, k, v, mask, seeds, 0.3, True, None)[0]

    compiled = CPU.compile(attend)
    heads = (CPU.randn(2, n, 20, 8, requires_grad=True) for n in (4, 2, 2))
    seeds = torch.randint(1 << 31, (2, 4, 20), dtype=torch.int32)
    mask = CPU.randn(4, 20, 20, requires_grad=True)
    compiled.check_gradients(*heads, mask, seeds, rtol=1e-4, atol=1e-5)


def test_dropped_weights_are_independent():
    torch.manual_seed(0)
    rows, keys = 1024, 256
    q, v = torch.zeros(1, 1, rows, keys), torch.eye(keys)[None, None]
    seeds = torch.randint(1 << 31, (1, 1, rows), dtype=torch.int32)
    signs = DROPOUT_ATTENTION(q, v, v, None, seeds, 0.5, False, None)[0][0, 0].sign() * 2 - 1
    for lines in signs, signs.T:
        # In standard deviations, of which the largest among half a million is about 5.
        scale = lines.size(1) ** -0.5
        assert (lines.sum(1) * scale).abs().max() < 5
        pairs = (lines @ lines.T * scale)[~torch.eye(len(lines), dtype=torch.bool)]
        assert pairs.abs().max() < 6 and 0.98 < pairs.std() < 1.02


KERNELS = ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"]


@NO_GPU
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_of_a_gpu_gives_eagers_gradients(kernel):
    def attend(*heads):
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in heads), is_causal=True)

    compiled = CUDA.compile(attend)
    heads = [CUDA.randn(2, 100, 4, 64, dtype=torch.float16, requires_grad=True) for _ in range(3)]
    found = []
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        for function in compiled, attend:
            y = function(*heads)
            found.append((y, *torch.autograd.grad(y, heads, heads[0].detach().transpose(1, 2))))
    torch.testing.assert_close(*found, rtol=5e-3, atol=5e-3)


@NO_GPU
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_of_a_gpu_drops_weights_in_our_code(kernel):
    def attend(q, k, v, mask):
        heads = (x.transpose(1, 2) for x in (q, k, v))
        y = F.scaled_dot_product_attention(*heads, dropout_p=0.25, is_causal=True)
        return y.transpose(1, 2).flatten(2)

    compiled = CUDA.compile(attend)
    q, k = (CUDA.randn(2, 64, 4, 64, dtype=torch.float16, requires_grad=True) for _ in range(2))
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        check_dropout(compiled, q, k, q.new_zeros(64, 64), 5e-3)
