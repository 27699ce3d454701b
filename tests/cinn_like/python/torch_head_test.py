"""A head with many classes and its loss run in chunks, and give eager's results in any spelling."""

import math

import pytest
import torch
import torch.nn.functional as F
from cinn_like.torch import backend
from cinn_like.torch._heads import chunks, mark_heads, pad_odd_classes
from cinn_like.torch._options import Options
from cinn_like.torch._partition import partition
from cinn_like.torch._survey import survey
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch_harness import CPU, largest_allocation, on, saved_by
from torch_plans import report

BATCH, LENGTH, WIDTH, CLASSES = 3, 8, 16, 4099
ROWS = BATCH * LENGTH
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(autouse=True)
def narrow_chunks(monkeypatch):
    for device in "cpu", "cuda":
        monkeypatch.setitem(chunks._CHUNKS, device, (0, 1024))


def inputs(dtype=torch.float32, batch=BATCH):
    shapes = (batch, LENGTH, WIDTH), (CLASSES, WIDTH), (CLASSES,)
    target = torch.randint(CLASSES, (batch, LENGTH))
    target[0, :4] = torch.tensor([0, CLASSES - 1, 1024, 7])
    return *((torch.randn(shape) / 2).to(dtype).requires_grad_() for shape in shapes), target


def flat(logits, target, **settings):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), **settings)


def shifted_and_capped(x, w, b, target):
    logits = 30 * (F.linear(x, w, b).float() / 30).tanh()
    return flat(logits[..., :-1, :].contiguous(), target[..., 1:], ignore_index=7)


def smoothed_and_weighted(x, w, b, target):
    weights = b.detach().abs()
    return flat(F.linear(x, w, b), target, weight=weights, label_smoothing=0.1, ignore_index=7)


def tied_with_classes_on_axis_1(x, w, b, target):
    logits = (x + F.embedding(target, w)) @ w.T + b
    return F.cross_entropy(logits.mT, target, reduction="none")


def spelled_out_with_an_entropy(x, w, b, target):
    logits = F.linear(x, w, b)
    log_sums = logits.logsumexp(-1, keepdim=True)
    entropy = ((logits - log_sums).exp() * logits).sum(-1, keepdim=True)
    return log_sums - logits.gather(-1, target[..., None]) + 0.1 * entropy


def with_masked_chunks(x, w, b, target):
    is_masked = (torch.arange(CLASSES) < 1100) | (torch.arange(CLASSES) >= 4000)
    logits = (x @ w.T.contiguous() + b).masked_fill(is_masked, -math.inf)
    return flat(logits, target.clamp(1100, 3999), reduction="sum")


def checkpointed(x, w, b, target):
    def loss(x):
        return flat(F.linear(x, w, b), target)

    return torch.utils.checkpoint.checkpoint(loss, x.sin(), use_reentrant=False)


@pytest.mark.parametrize(
    "loss",
    [
        shifted_and_capped,
        smoothed_and_weighted,
        tied_with_classes_on_axis_1,
        spelled_out_with_an_entropy,
        with_masked_chunks,
        checkpointed,
    ],
)
def test_large_logits_never_exist_whole(loss):
    compiled = CPU.compile(loss, saved_logits_bytes=0)
    given = inputs()
    compiled.check_gradients(*given, **CLOSE)
    # With more rows than features, the logits are larger than the weights.
    assert largest_allocation(lambda: compiled(*given).sum().backward()) <= given[1].nbytes


def test_smaller_logits_are_saved_and_their_gradient_is_made_in_chunks():
    compiled, given = CPU.compile(shifted_and_capped), inputs()
    compiled.check_gradients(*given, **CLOSE)
    loss, saved = saved_by(compiled, *given)
    assert [x.numel() for x in saved if x.numel() > CLASSES] == [ROWS * CLASSES]
    assert largest_allocation(loss.backward) <= given[1].nbytes


def test_logits_that_are_also_returned_get_their_own_gradient():
    def both(x, w, b, target):
        logits = F.linear(x, w, b)
        return flat(logits, target), logits

    compiled, given = CPU.compile(both, saved_logits_bytes=0), inputs()
    found = []
    for loss, logits in compiled(*given), both(*given):
        found.append([loss, logits, *torch.autograd.grad(loss + logits.sin().mean(), given[:3])])
    torch.testing.assert_close(*found, **CLOSE)


def test_one_compilation_serves_any_number_of_rows():
    def loss(x, w, b, target):
        return shifted_and_capped(x, w, b, target)

    compiled = CPU.compile(loss, dynamic=None, saved_logits_bytes=0)
    for batch in 3, 5:
        x, w, b, target = inputs(batch=batch)
        for tensor in x, target:
            torch._dynamo.mark_dynamic(tensor, (0, 1))
        compiled.check_gradients(x, w, b, target, **CLOSE)
        if batch == 3:
            count = len(compiled.reports)
    assert len(compiled.reports) == count > 2


def test_inference_runs_in_chunks_and_refuses_a_class_that_does_not_exist():
    compiled = CPU.compile(lambda x, w, b, target: flat(F.linear(x, w, b), target))
    given = [x.detach() for x in inputs()]
    compiled.check(*given, **CLOSE)
    assert largest_allocation(lambda: compiled(*given)) < ROWS * CLASSES * 4
    for wrong in CLASSES, -1:
        given[3][1, 1] = wrong
        with pytest.raises(IndexError):
            compiled(*given)


@on("cpu", "sim")
def test_16_bit_gradients_are_rounded_once(place):
    def loss(x, w, b, target):
        return flat(F.linear(x, w, b).float(), target, reduction="sum")

    compiled = place.compile(loss, saved_logits_bytes=0)
    given = [x.to(place.device) for x in inputs(torch.bfloat16)]
    wide = [x.detach().double().requires_grad_() for x in given[:3]]
    exact = torch.autograd.grad(loss(*wide, given[3]), wide)
    ours, eagers = (torch.autograd.grad(f(*given), given[:3]) for f in (compiled, loss))
    for found, eager, wanted in zip(ours, eagers, exact, strict=True):
        assert (found - wanted).norm() <= 1.1 * (eager - wanted).norm()


def odd_head(x, w, target):
    return F.cross_entropy((x @ (w if len(w) == x.size(1) else w.T)).float(), target)


@pytest.mark.parametrize("order", [1, -1], ids=["linear", "transposed"])
def test_padding_an_odd_vocabulary_changes_no_gradient(monkeypatch, order):
    monkeypatch.setitem(chunks._CHUNKS, "cpu", (0, CLASSES))
    x, w = (torch.randn(shape).bfloat16() for shape in ((ROWS, WIDTH), (CLASSES, WIDTH)[::order]))
    given = x.requires_grad_(), w.requires_grad_(), torch.randint(CLASSES, (ROWS,))
    found = [torch.autograd.grad(f(*given), (x, w)) for f in (CPU.compile(odd_head), odd_head)]
    for ours, eagers in zip(*found, strict=True):
        assert (ours - eagers).norm() < 2 * torch.finfo(ours.dtype).eps * eagers.norm()


def test_an_odd_vocabulary_keeps_wgmma_in_the_backward_pass(cinn_like):
    def gradients(x, w, target):
        return torch.autograd.grad(odd_head(x, w, target), (x, w))

    with FakeTensorMode():
        shapes = (2048, 768), (50257, 768)
        x, w = (torch.empty(shape, dtype=torch.bfloat16, requires_grad=True) for shape in shapes)
        target = torch.empty(2048, dtype=torch.int64)
    module = make_fx(gradients, tracing_mode="fake")(x, w, target)
    mark_heads(module.graph, Options().saved_logits_bytes)
    pad_odd_classes(module.graph)
    region, _ = partition(survey(module, Options(fallback="error"), {}), ())
    groups = report(cinn_like, region.lowering)["groups"]
    products = [
        g["schedules"][0]["description"] for g in groups if g["pattern_kind"] == "contraction"
    ]
    assert ["wgmma" in product for product in products[1:]] == [True, True], products


def squeezed(x, w, target, count):
    return F.cross_entropy(F.leaky_relu(F.linear(x, w)).squeeze(-1), target)


def with_rows_counted_by_data(x, w, target, count):
    logits, rows = F.linear(x, w), count.item()
    torch._check(rows >= 1)
    torch._check(rows <= ROWS)
    return F.cross_entropy(logits, target) + logits[:rows].square().sum()


def with_classes_chosen_by_data(x, w, target, count):
    chosen = w[w[:, 0] > 0]
    torch._check(chosen.size(0) > 0)
    return F.cross_entropy(chosen.T, target[:WIDTH] % 2)


@pytest.mark.parametrize("loss", [squeezed, with_rows_counted_by_data, with_classes_chosen_by_data])
def test_a_last_chunk_of_one_class_and_sizes_that_data_decide(loss):
    x, w = (torch.randn(rows, WIDTH).requires_grad_() for rows in (ROWS, 4097))
    given = x, w, torch.randint(4097, (ROWS,)), torch.tensor(5)
    compiled = torch.compile(loss, backend=backend, fullgraph=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*given), w) for f in (compiled, loss)), **CLOSE
    )
