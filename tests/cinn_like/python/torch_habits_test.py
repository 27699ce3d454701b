"""What a daily user of torch.compile expects of a backend: modes, the profiler and reports."""

import warnings

import pytest

torch = pytest.importorskip("torch")
from cinn_like.torch import backend, recording  # noqa: E402
from torch_harness import on  # noqa: E402

nn, assert_close = torch.nn, torch.testing.assert_close


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "mode", ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
)
def test_a_mode_tunes_if_its_name_says_so(mode):
    x = torch.randn(8, 64)
    with recording() as reports:
        assert_close(
            torch.compile(lambda x: x.softmax(-1), backend=backend, mode=mode)(x), x.softmax(-1)
        )
    assert ("--tune" in reports[0].regions[0].flags) == ("autotune" in mode)


def test_an_unknown_mode_is_an_error():
    with pytest.raises(Exception, match="the mode is 'fastest': choose one of default, reduce-"):
        torch.compile(torch.exp, backend=backend, mode="fastest")(torch.ones(2))


def test_aot_compile_says_what_to_use_instead():
    with torch._dynamo.config.patch(enable_aot_compile=True):
        compiled = torch.compile(lambda x: x + 1, backend=backend, fullgraph=True)
        with pytest.raises(Exception, match=r"torch\.export program to cinn_like\.compile"):
            compiled.aot_compile(((torch.ones(3),), {}))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.ModuleDict({"up": nn.Linear(64, 512), "down": nn.Linear(512, 64)})

    def forward(self, x):
        return self.block.down(self.block.up(x).cumsum(0))


def test_the_profiler_shows_a_region_and_its_kernels_under_their_modules():
    fast, x = torch.compile(Net(), backend=backend), torch.randn(32, 64)
    with torch.no_grad():
        expected = fast(x)
        with torch.profiler.profile(acc_events=True) as profile:
            assert_close(fast(x), expected, rtol=0, atol=0)
    (region,) = [event for event in profile.events() if event.name.startswith("cinn_like region")]
    kernels = [event.name for event in region.cpu_children]
    assert region.name == "cinn_like region block"
    assert all(name.startswith("cinn_like kernel ") for name in kernels)
    assert "block.up: addmm" in kernels[0]
    assert "block.down: addmm" in kernels[-1]


def test_only_a_costly_fallback_warns_and_only_once():
    def run(function, size):
        torch.compiler.reset()
        with warnings.catch_warnings(record=True) as caught, recording() as reports:
            warnings.simplefilter("always")
            torch.compile(function, backend=backend)(torch.ones(size))
        assert str(reports[0]).startswith("inference: 1 regions, 1 fallbacks\n  digamma")
        return [w for w in caught if "digamma" in str(w.message)]

    assert run(lambda x: x.exp().digamma(), 100) == []
    assert run(lambda x: x.exp() + x[:9].digamma()[0], 1 << 20) == []
    assert len(run(lambda x: x.exp().digamma(), 1 << 20)) == 1
    assert run(lambda x: x.exp().digamma(), 1 << 20) == []


def rotary(x, turns):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns[1:6].view(1, 5, 1, 4)).flatten(3).type_as(x)


def strided(x, _):
    y = x * 2
    y.as_strided((2, 3), (9, 2), 5).mul_(x[0, 0, :2, :3].cos())
    return y


LOWERED = {
    "a complex rotary embedding": rotary,
    "weight norm": lambda x, _: (
        torch._weight_norm(x, x[:, :1, :1, :1].exp(), 0)
        + torch._weight_norm(x, x[:1, :1, :1].exp(), 3)
    ),
    "norm": lambda x, _: torch.ops.aten.norm(x, 2, [1], True) + torch.ops.aten.norm(x, 3),
    "as_strided_scatter": strided,
}


@on("cpu", "sim")
@pytest.mark.parametrize("name", LOWERED)
def test_what_common_models_use_is_one_region_in_each_pass(place, name):
    x = place.randn(2, 5, 3, 8, requires_grad=True)
    turns = torch.polar(place.randn(7, 4).exp(), place.randn(7, 4))
    compiled, gradient = place.compile(LOWERED[name]), torch.randn_like(LOWERED[name](x, turns))
    with recording() as reports:
        results = [
            (y := f(x, turns), *torch.autograd.grad(y, x, gradient))
            for f in (compiled, compiled.eager)
        ]
    assert_close(*results, rtol=1e-4, atol=1e-5)
    assert [(len(report.regions), report.fallbacks) for report in reports] == [(1, [])] * 2


def test_an_offset_into_a_changed_input_counts_from_its_storage():
    def function(x):
        x[0] = 100
        return x.as_strided((2,), (1,), 2) * 1

    assert torch.compile(function, backend=backend)(torch.arange(10.0)[2:]).tolist() == [100, 3]
