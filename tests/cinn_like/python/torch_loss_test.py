"""A head with its loss saves its logits for the backward pass, and no log-probabilities."""

import pytest
import torch
import torch.nn.functional as F
from torch_harness import CPU, on, saved_by

ROWS, CLASSES = 12, 101


@on("cpu")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_only_the_logits_and_row_statistics_are_saved(place, dtype):
    def loss(x, w, target):
        return F.cross_entropy(F.linear(x, w).float(), target, ignore_index=3)

    compiled = place.compile(loss, dynamic=dtype == torch.float32)
    # Quarters make the logits exact in either type.
    x, w = ((place.randn(n, 8) * 2).round().div(4).to(dtype) for n in (ROWS, CLASSES))
    inputs = x.requires_grad_(), w.requires_grad_(), torch.arange(ROWS, device=place.device)
    compiled.check_gradients(*inputs)
    _, saved = saved_by(compiled, *inputs)
    assert [(t.dtype, t.numel()) for t in saved if t.numel() > ROWS] == [(dtype, ROWS * CLASSES)]
    assert len(compiled.regions) == 2


@on("cpu")
def test_gradients_stay_accurate_for_large_and_masked_logits(place):
    def loss(x, target):
        return F.cross_entropy(x.mT, target, label_smoothing=0.1, reduction="none")

    compiled = place.compile(loss)
    x = place.randn(3, 4, 20)
    x[0] += 1e5
    x[1, 2] = -1e30
    compiled.check_gradients(x.requires_grad_(), torch.randint(20, (3, 4), device=place.device))


def test_log_probabilities_that_are_returned_are_saved_as_they_are():
    compiled = CPU.compile(lambda x: x.sin().log_softmax(1))
    result, saved = saved_by(compiled, CPU.randn(ROWS, CLASSES, requires_grad=True))
    assert [x.data_ptr() for x in saved] == [result.data_ptr()]
