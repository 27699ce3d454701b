"""Ops whose data says where elements go: sorts, samplers, bags, experts and large scatters."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch_harness import CPU, largest_allocation, on


def integers(place, high, *shape):
    return torch.randint(high, shape, device=place.device)


@on("cpu", "sim")
def test_sorts_are_stable_and_put_nan_last(place):
    def sorts(x):
        xs = x, x.double(), x.bfloat16(), x.nan_to_num(0, 9, -9).long(), x > 0
        return (
            [y.sort(stable=True) for y in xs],
            x.sort(dim=0, descending=True, stable=True),
            x.argsort(descending=True, stable=True),
            x.topk(5).values,
            x[0, 0].sort(),
            x.topk(0),
        )

    compiled = place.compile(sorts)
    numbers = torch.tensor([0.0, -0.0, 1, -2.5, math.inf, -math.inf, math.nan], device=place.device)
    compiled.check(numbers[integers(place, 7, 3, 37)], equal_nan=True)


@on("cpu")
def test_sorts_have_gradients_and_symbolic_sizes(place):
    def chosen(x, k):
        return x.topk(k).values * x.sort().values[:, :k] + x.topk(k, largest=False).values

    compiled = place.compile(chosen, dynamic=True)
    for rows, columns, k in (4, 50, 3), (6, 300, 7):
        compiled.check_gradients(place.randn(rows, columns, requires_grad=True), k)
    assert len(compiled.reports) == 2
    with pytest.raises(RuntimeError, match="k not in range|out of range"):
        compiled(place.randn(4, 5, requires_grad=True), 6)


def assert_shares(draws, expected):
    """Within five standard deviations."""
    found = draws.flatten().bincount(minlength=len(expected)).cpu() / draws.numel()
    bound = 5 * (expected * (1 - expected) / draws.numel()).sqrt()
    assert ((found - expected).abs() <= bound).all(), (found, expected)


@on("cpu")
def test_multinomial_follows_the_weights(place):
    def draw(weights):
        rows = weights.expand(20000, -1)
        return rows.multinomial(1), rows.multinomial(2), weights.multinomial(20000, True)

    compiled, shares = place.compile(draw), torch.tensor([0, 0.5, 0.125, 0, 0.375, 0])
    one, two, many = compiled(7 * shares.to(place.device))
    for draws in one, two[:, 0], many:
        assert_shares(draws, shares)
    odds = shares / (1 - shares)
    assert_shares(two[:, 1], shares * (odds.sum() - odds))
    assert (two[:, 0] != two[:, 1]).all()


@pytest.mark.parametrize("count, replacement", [(1, False), (2, False), (3, True)])
def test_multinomial_refuses_what_is_no_distribution(count, replacement):
    compiled = CPU.compile(lambda weights: weights.multinomial(count, replacement))
    for wrong in [1, -1, 1], [1, math.nan, 1], [1, math.inf, 1], [0, 0, 0]:
        with pytest.raises(RuntimeError, match="probabilities have inf, nan or an element < 0"):
            compiled(torch.tensor([[1.0, 2, 3], wrong]))


@on("cpu")
def test_a_top_p_sampler_draws_only_from_the_nucleus(place):
    def sample(logits):
        shares, tokens = logits.softmax(-1).sort(descending=True)
        kept = shares.masked_fill(shares.cumsum(-1) - shares > 0.7, 0)
        raced = (kept / torch.empty_like(kept).exponential_()).argmax(-1, keepdim=True)
        return tokens.gather(-1, kept.multinomial(1)), tokens.gather(-1, raced)

    logits = torch.tensor([0.1, 0.5, 0.05, 0.3, 0.05], device=place.device).log()
    for draws in place.compile(sample)(logits.repeat(20000, 1)):
        assert_shares(draws, torch.tensor([0, 0.625, 0, 0.375, 0]))


BAGS = {
    "sum": {"mode": "sum"},
    "weighted": {"mode": "sum", "padding_idx": 2},
    "mean": {"mode": "mean", "padding_idx": 2, "include_last_offset": True},
    "max": {"mode": "max", "padding_idx": 2},
}


@on("cpu", "sim")
@pytest.mark.parametrize("name", BAGS)
def test_embedding_bags(place, name):
    def bags(table, indices, offsets, weights=None):
        return F.embedding_bag(indices, table, offsets, per_sample_weights=weights, **BAGS[name])

    compiled = place.compile(bags, dynamic=place is CPU)
    indices = torch.tensor([1, 2, 1, 2, 2, 0, 5, 5, 3, 4, 1], device=place.device)
    offsets = torch.tensor([0, 3, 3, 5, 11], device=place.device)
    weights = [place.randn(11, requires_grad=True)] if name == "weighted" else []
    compiled.check_gradients(place.randn(7, 20, requires_grad=True), indices, offsets, *weights)


def test_a_bag_refuses_bad_indices_and_offsets():
    compiled, table = CPU.compile(lambda *xs: F.embedding_bag(*xs)), CPU.randn(4, 8)
    compiled.check(torch.tensor([0, 1, 3]), table, torch.tensor([0, 2]))
    for indices in [0, 1, 4], [-1, 1, 3]:
        with pytest.raises(IndexError, match="out of range"):
            compiled(torch.tensor(indices), table, torch.tensor([0, 2]))
    for offsets in [1, 2], [0, 4], [0, -1]:
        with pytest.raises(RuntimeError, match="offsets must start at 0"):
            compiled(torch.tensor([0, 1, 3]), table, torch.tensor(offsets))


def small_integers(place, *shape):
    """Their products add up exactly in bfloat16."""
    return (integers(place, 5, *shape) - 2).bfloat16()


@on("cpu", "sim")
@pytest.mark.parametrize("ends", [[1, 1, 30, 40], [0, 0, 0, 40], [0, 1, 1, 3], [5, 300, 300, 520]])
def test_grouped_matmuls_of_each_form(place, ends):
    def products(x, w, grad, ends):
        return (
            torch._grouped_mm(x, w, ends),
            torch._grouped_mm(x.T, grad, ends),
            torch._grouped_mm(w.mT, x.T, ends).contiguous(),
            torch._grouped_mm(w, w.mT),
        )

    compiled, rows = place.compile(products), ends[-1]
    x, w, grad = (small_integers(place, *s) for s in ([rows, 16], [4, 16, 24], [rows, 24]))
    groups = [slice(a, b) for a, b in zip([0, *ends], ends, strict=False)]
    y = torch.cat([x[group] @ matrix for group, matrix in zip(groups, w, strict=True)])
    expected = y, torch.stack([x[group].T @ grad[group] for group in groups]), y.T, w @ w.mT
    found = compiled(x, w, grad, torch.tensor(ends, dtype=torch.int32, device=place.device))
    torch.testing.assert_close(found, expected)
    if place is CPU:
        with pytest.raises(RuntimeError, match="offsets must rise"):
            compiled(x, w, grad, torch.tensor([2, 1, 2, rows], dtype=torch.int32))


def test_a_grouped_matmul_has_gradients_and_symbolic_sizes():
    compiled = CPU.compile(lambda x, w, ends: torch._grouped_mm(x, w, ends), dynamic=True)
    for ends in [8, 8, 40], [24, 48, 56]:
        x, w = (small_integers(CPU, *s).requires_grad_() for s in ([ends[-1], 16], [3, 16, 24]))
        inputs, grad = (
            (x, w, torch.tensor(ends, dtype=torch.int32)),
            small_integers(CPU, len(x), 24),
        )
        results = [f(*inputs) for f in (compiled, compiled.eager)]
        torch.testing.assert_close(*[(y, torch.autograd.grad(y, (x, w), grad)) for y in results])


@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe"])
def test_a_mixture_of_experts_has_no_fallback(family):
    experts = {
        "mixtral": {"num_local_experts": 4},
        "qwen2_moe": {
            "num_experts": 4,
            "moe_intermediate_size": 16,
            "shared_expert_intermediate_size": 16,
        },
    }
    config = transformers.AutoConfig.for_model(
        family,
        **{"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1},
        **{"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts_per_tok": 2},
        **experts[family],
    )
    compiled = CPU.compile(lambda tokens, *weights: model(tokens, use_cache=False).logits)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    compiled.check_gradients(integers(CPU, 64, 2, 9), *model.parameters())
    with torch.no_grad():
        compiled.check(integers(CPU, 64, 1, 1))


@on("cpu", "sim")
def test_scatters_and_scans_of_any_size_are_compiled(place):
    def moved(x, rows, updates, long):
        return x.index_add(0, rows, updates), long.cumsum(0), rows.float().histc(50, 0, 49)

    count = 3000 if place.options else 70000
    compiled = place.compile(moved)
    x, updates = (integers(place, 9, rows, 16).float() for rows in (50, count))
    compiled.check(x, integers(place, 50, count), updates, integers(place, 9, 4 * count))


@pytest.mark.parametrize("by_frequency", [False, True])
def test_a_16_bit_tables_gradient_is_summed_in_float32_without_a_copy(by_frequency):
    compiled = CPU.compile(lambda at, x: F.embedding(at, x, scale_grad_by_freq=by_frequency))
    table = CPU.randn(8192, 64, dtype=torch.bfloat16, requires_grad=True)
    y = compiled(torch.full([1024], 3), table)

    def gradient():
        return torch.autograd.grad(y, table, torch.ones_like(y), retain_graph=True)[0]

    assert gradient()[3].unique().tolist() == [1 if by_frequency else 1024]
    assert largest_allocation(gradient) <= table.nbytes
