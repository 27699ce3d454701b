"""PyTorch's transformer modules compile whole in eval mode, where they take a fast path."""

import pytest
import torch
from torch import nn
from torch_harness import CPU, on
from torch_plans import launches


def frozen(module, place):
    """With no parameter left at zero or one."""
    torch.manual_seed(0)
    module.eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.1)
    return module.to(place.device)


def layer(place, **settings):
    torch.manual_seed(0)
    return frozen(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **settings), place)


def padding(place, batch, length):
    lengths = length - torch.arange(batch, device=place.device)
    return torch.arange(length, device=place.device) >= lengths[:, None]


@on("cpu")
def test_an_encoder_is_one_region_for_all_sizes(place):
    encoder = nn.TransformerEncoder(layer(place), 2, enable_nested_tensor=False)
    compiled = place.compile(lambda x, pad: encoder(x, src_key_padding_mask=pad), dynamic=True)
    for batch, length in (3, 7), (4, 9):
        compiled.check(place.randn(batch, length, 16), padding(place, batch, length))
    assert len(compiled.regions) == 1


@on("cpu")
def test_a_layer_with_both_masks_its_norms_first_and_gelu(cinn_like, place):
    compiled = place.compile(layer(place, norm_first=True, activation="gelu"))
    # To the fast path, a finite value hides a key as -inf does.
    mask = place.randn(7, 7).triu(2)
    pad = torch.where(padding(place, 3, 7), -torch.inf, 0)
    compiled.check(place.randn(7, 3, 16).transpose(0, 1), mask, pad)
    # Two norms, four linear layers, and the attention.
    assert len(launches(cinn_like, *compiled.regions)) <= 7


@on("cpu")
def test_multi_head_attention_with_and_without_its_weights(place):
    attention = layer(place).self_attn
    parameters = (*attention.parameters(),)

    def attend(x, y, pad):
        fast = torch._native_multi_head_attention
        return (
            attention(x, x, x, pad),
            attention(x, x, x, need_weights=False)[0],
            fast(x, x, x, 16, 2, *parameters, pad, True, True, 1),
            fast(x, y, -y, 16, 2, *parameters, None, True, False),
            fast(y, y, y, 16, 2, *parameters, None, False)[0],
        )

    compiled = place.compile(attend)
    inputs = place.randn(3, 7, 16), place.randn(3, 7, 16), padding(place, 3, 7)
    torch.testing.assert_close(compiled(*inputs), attend(*inputs))
    assert len(compiled.regions) == 1


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_encoder_that_would_nest_its_input_agrees_outside_the_padding():
    encoder = nn.TransformerEncoder(layer(CPU), 1).eval()
    compiled = CPU.compile(encoder)
    x, pad = CPU.randn(3, 7, 16), padding(CPU, 3, 7)
    torch.testing.assert_close(compiled(x, None, pad)[~pad], encoder(x, None, pad)[~pad])
    assert len(compiled.regions) == 1


def test_a_mask_of_the_wrong_shape_is_an_error():
    with pytest.raises(RuntimeError, match="mask's shape"):
        CPU.compile(layer(CPU))(torch.randn(3, 7, 16), None, padding(CPU, 3, 6))
