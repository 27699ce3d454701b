"""`flex_attention` compiles whole, forward and backward, and gives eager's results."""

import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention
from torch_harness import CPU, on
from torch_plans import launches

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


@pytest.fixture
def gradients_on_a_cpu(monkeypatch):
    """PyTorch refuses them for want of a fused kernel, although its eager code has them."""
    monkeypatch.setattr(flex, "_validate_device", lambda q, k, v: None)


def window(b, h, i, j):
    """It hides all of the first row."""
    return (j < i) & (i - j < 9)


@on("cpu")
def test_the_forward_pass_is_one_kernel_with_its_log_sum_exp(cinn_like, place):
    def attend(q, k, v, slopes, blocks):
        def capped(score, b, h, i, j):
            return (score / 5).tanh() * 5 - slopes[h] * (i - j).abs()

        wanted = AuxRequest(lse=True)
        y, aux = flex_attention(q, k, v, capped, blocks, 0.3, enable_gqa=True, return_aux=wanted)
        return y, aux.lse

    compiled = place.compile(attend)
    q, k, v = (place.randn(2, 24, heads, 16).transpose(1, 2) for heads in (4, 2, 2))
    blocks = create_block_mask(window, None, None, 24, 24, place.device)
    inputs = q, k, v, place.randn(4).abs() / 8, blocks
    torch.testing.assert_close(compiled(*inputs), attend(*inputs), check_stride=True)
    assert len(launches(cinn_like, *compiled.regions)) == 1


@on("cpu")
def test_gradients_with_grouped_heads_captured_tensors_and_the_log_sum_exp(
    gradients_on_a_cpu, place
):
    def attend(q, k, v, bias, by_distance, gain, blocks):
        def biased(score, b, h, i, j):
            return (score * gain[0]).tanh() + bias[h, j, i] + by_distance[(i - j).abs() // 2]

        wanted = AuxRequest(lse=True)
        y, aux = flex_attention(q, k, v, biased, blocks, enable_gqa=True, return_aux=wanted)
        return y + aux.lse.clamp_min(-9).unsqueeze(3)

    compiled = place.compile(attend)
    shapes = (2, 4, 6, 8), (1, 2, 7, 8), (1, 2, 7, 4), (4, 7, 6), (5,), (1,)
    leaves = [place.randn(*shape, requires_grad=True) for shape in shapes]
    compiled.check_gradients(*leaves, create_block_mask(window, 2, None, 6, 7, place.device))
    assert len(compiled.regions) == 2


@on("cpu")
def test_training_without_a_mask_serves_all_sizes_and_saves_no_scores(gradients_on_a_cpu, place):
    compiled = place.compile(lambda q, k, v: flex_attention(q, k, v), dynamic=True)
    saved = []
    for batch, length in (3, 17), (5, 19):
        inputs = [place.randn(batch, 2, length, 4, requires_grad=True) for _ in range(3)]
        compiled.check_gradients(*inputs)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(*inputs)
    assert len(compiled.regions) == 2
    assert [x.numel() for x in saved] == [5 * 2 * 19 * 4] * 4 + [5 * 2 * 19]


@on("cpu")
def test_masks_that_read_tensors_and_are_combined(place):
    def attend(q, k, v, blocks):
        def floored(score, b, h, i, j):
            return torch.where(i == j, torch.tensor(0.5), score)

        return flex_attention(q, k, v, floored, blocks)

    documents = torch.tensor([[0, 0, 1, 1, 1, 2], [0, 1, 1, 1, 1, 1]], device=place.device)
    seen = flex.and_masks(
        lambda b, h, i, j: documents[b][i] == documents[b, j], lambda b, h, i, j: j <= i
    )
    compiled = place.compile(attend)
    q, k, v = (place.randn(2, 2, 6, 8) for _ in range(3))
    inputs = q, k, v, create_block_mask(seen, 2, None, 6, 6, place.device)
    torch.testing.assert_close(compiled(*inputs), attend(*inputs))


def test_a_function_on_vectors_is_a_fallback_with_its_reason():
    def attend(q, table):
        return flex_attention(q, q, q, lambda s, b, h, i, j: s + (table[i] * table[j]).sum())

    compiled = CPU.compile(attend, fallback="allow")
    with pytest.warns(UserWarning, match="uses mul other than on scalars"):
        compiled.check(CPU.randn(1, 2, 6, 8), CPU.randn(6, 3))
    assert "flex_attention" in compiled.fallbacks
