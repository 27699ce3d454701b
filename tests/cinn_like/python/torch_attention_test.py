"""Each form of scaled dot-product attention streams, and its gradients are PyTorch's."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from cinn_like.torch._compile import compile_graph
from cinn_like.torch._decompositions import DECOMPOSITIONS
from cinn_like.torch._options import Options
from cinn_like.torch._report import recording
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_harness import CUDA, NO_GPU, on

aten = torch.ops.aten
BACKWARD = "cinn_like.attention_backward"

CUDA_FORMS = {
    "flash": lambda q, k, v, mask: aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True),
    "efficient": lambda *xs: aten._scaled_dot_product_efficient_attention(*xs, True, 0.0, True),
    "cudnn": lambda *xs: aten._scaled_dot_product_cudnn_attention(*xs, True, 0.0, True),
}


def assert_streams(cinn_like, region):
    path = cinn_like.folder / "attention.pbtxt"
    path.write_text(region.graph.text())
    done = cinn_like("explain", path, "--target=sm_90", "--report=report.json")
    assert done.returncode == 0, done.stderr
    report = json.loads((cinn_like.folder / "report.json").read_text())
    assert len(report["launches"]) == 1


@on("cpu")
@pytest.mark.parametrize("masked", [False, True])
def test_training_streams_forward_and_gives_eagers_gradients(cinn_like, place, masked):
    def attend(q, k, v, mask):
        if masked:
            return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    compiled = place.compile(attend, fallback="allow")
    q, k, v = (place.randn(2, 4, 48, 16, requires_grad=True) for _ in range(3))
    mask = place.randn(2, 1, 48, 48)
    mask[:, :, 5] = mask[:, :, :, 7] = -math.inf
    compiled.check_gradients(q, k, v, mask, rtol=1e-4, atol=1e-5)
    forward, backward = compiled.reports
    assert not forward.fallbacks
    assert [BACKWARD in fallback.op for fallback in backward.fallbacks] == [True]
    assert_streams(cinn_like, *forward.regions)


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


@pytest.mark.parametrize("form", CUDA_FORMS)
def test_a_cuda_forms_backward_pass_reads_no_result_of_its_forward_pass(form):
    def gradients(q, k, v, mask, grad):
        mask = mask if form == "efficient" else mask.detach()
        leaves = [x for x in (q, k, v, mask) if x.requires_grad]
        return torch.autograd.grad(CUDA_FORMS[form](q, k, v, mask)[0], leaves, grad)

    with FakeTensorMode():
        inputs = [torch.empty(2, 4, 16, 16, requires_grad=True) for _ in range(5)]
    graph = make_fx(gradients, DECOMPOSITIONS, "fake")(*inputs).graph
    graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
    left = [str(node.target) for node in graph.nodes if "attention" in str(node.target)]
    assert left == [f"{BACKWARD}.default"]


@NO_GPU
@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_kernel_of_a_gpu_gives_eagers_gradients(kernel, dropout):
    def attend(*heads):
        torch_heads = (x.transpose(1, 2) for x in heads)
        return F.scaled_dot_product_attention(*torch_heads, is_causal=True, dropout_p=dropout)

    compiled = CUDA.compile(attend, fallback="allow")
    heads = [CUDA.randn(2, 100, 4, 64, dtype=torch.float16, requires_grad=True) for _ in range(3)]
    found = []
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        for function in compiled, attend:
            torch.manual_seed(0)
            y = function(*heads)
            found.append((y, *torch.autograd.grad(y, heads, heads[0].detach().transpose(1, 2))))
    torch.testing.assert_close(*found, rtol=5e-3, atol=5e-3)
    assert bool(compiled.reports[0].fallbacks) == (dropout > 0)
