"""What the backend lacks runs in PyTorch, and the user can see it."""

import logging

import pytest
import torch
from cinn_like.torch._ops.table import LOWERINGS
from torch_harness import CPU, on

import cinn_like


@torch.library.custom_op("fallback_test::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    """Its result is column-major, whatever it says while it is traced."""
    return (2 * x).t().contiguous().t()


doubled.register_fake(lambda x: x.new_empty(x.shape))
doubled.register_autograd(lambda context, grad: doubled(grad))


@torch.library.custom_op("fallback_test::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x += 1


class Block(torch.nn.Module):
    def forward(self, x):
        return doubled(x.sin()).cos()


@on("cpu", "sim")
def test_an_op_that_we_lack_runs_between_two_regions(place):
    compiled = place.compile(Block(), fallback="allow")
    compiled.check_gradients(place.randn(3, 4, requires_grad=True))
    assert [len(report.regions) for report in compiled.reports] == [2, 2]
    assert compiled.fallbacks == ["fallback_test.doubled"] * 2


def test_an_op_that_nothing_waits_for_splits_no_region():
    def beside(x, y):
        a = x.sin()
        before, after = doubled(y), doubled(a)
        return a.cos() + before, after

    compiled = CPU.compile(beside, fallback="allow")
    compiled.check(CPU.randn(3, 4), CPU.randn(3, 4))
    assert len(compiled.regions) == 1


def test_views_and_masks_are_not_stored_between_regions():
    def masked(x, w):
        mask, turned = torch.arange(4)[:, None] >= torch.arange(4), w.t()
        return (doubled(x * mask) * mask + turned).flatten()

    compiled = CPU.compile(masked, fallback="allow")
    compiled.check(CPU.randn(4, 4), CPU.randn(4, 4))
    assert [region.graph.text().count("\noutput") for region in compiled.regions] == [1, 1]


@on("cpu")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.rfft(x + 1).mul(2).abs() + 1,
        lambda x: x.to(torch.float8_e4m3fnuz).float() + 1,
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) + 1,
        lambda x: x.as_strided((2, 2), (1, 3), 1) + 1,
        lambda x: increment(y := x + 1) or y + 1,
    ],
    ids=["complex", "float8", "higher-order", "as_strided", "mutating"],
)
def test_types_and_kinds_of_ops_that_we_lack(place, function):
    compiled = place.compile(function, fallback="allow")
    compiled.check(place.randn(3, 4))
    assert compiled.fallbacks and compiled.regions


def test_a_device_that_we_lack():
    compiled = CPU.compile(lambda x: x + 1, fallback="allow")
    assert compiled(torch.empty(3, device="meta")).device.type == "meta"
    assert "no target for the device meta" in compiled.reports[0].fallbacks[0].reason


def test_a_node_that_the_compiler_refuses_falls_back_alone(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "aten.exp.default", lambda call, x: x.map("no_such_op"))
    compiled = CPU.compile(lambda x: x.sin().exp().cos(), fallback="allow")
    with pytest.warns(UserWarning, match="refused it.*no_such_op"):
        compiled.check(CPU.randn(3, 4))
    assert compiled.fallbacks == ["exp"] and len(compiled.regions) == 2


def test_a_lowering_that_fails_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "aten.exp.default", lambda call, x: [][0])
    compiled = CPU.compile(lambda x: x.sin().exp().cos(), fallback="allow")
    with pytest.warns(UserWarning, match="failed with IndexError"):
        compiled.check(CPU.randn(3, 4))


def test_without_a_cxx_compiler_the_region_falls_back(monkeypatch):
    monkeypatch.setenv("CINN_LIKE_CXX", "no-such-compiler")
    compiled = CPU.compile(lambda x: x.t().sin().cos(), fallback="allow")
    with pytest.warns(UserWarning, match="refused its region.*no-such-compiler"):
        compiled.check(CPU.randn(3, 4))
    assert compiled.regions == []


def test_the_user_sees_the_module_the_op_the_line_and_the_reason(caplog, tmp_path):
    model = torch.nn.ModuleDict({"blocks": torch.nn.Sequential(Block())})
    line = Block.forward.__code__.co_firstlineno + 1
    told = f"blocks.0: fallback_test.doubled (torch_fallback_test.py:{line}): we have no code"
    compiled = CPU.compile(lambda x: model.blocks(x), fallback="warn", dump_dir=tmp_path)
    with caplog.at_level(logging.INFO, "cinn_like.torch"), pytest.warns(UserWarning) as warned:
        compiled(CPU.randn(3, 4))
    assert told in caplog.text and any(told in str(warning.message) for warning in warned)
    assert told in next(tmp_path.glob("*_fallbacks.txt")).read_text()
    first, _ = sorted(tmp_path.glob("*_inference_*.pbtxt"))
    assert f"blocks.0: sin (torch_fallback_test.py:{line})" in first.read_text()


def test_a_fallback_can_be_an_error():
    with pytest.raises(Exception, match="UnsupportedError(.|\n)*fallback_test.doubled"):
        CPU.compile(Block(), fallback="error")(CPU.randn(3, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fall_back": "error"}, "'fall_back' is not an option"),
        ({"device": "tpu"}, "choose one of auto, sim"),
        ({"dump_dir": 3}, "no path"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(Exception, match=message):
        CPU.compile(lambda x: x + 1, **options)(CPU.randn(3))


def test_an_index_out_of_range_is_an_error_that_names_its_node():
    compiled = CPU.compile(lambda table, rows: table[rows] + 1)
    with pytest.raises(cinn_like.InvalidArgumentError, match=r"index \(torch_fallback_test.py"):
        compiled(CPU.randn(3, 4), torch.tensor([0, 3]))
    compiled.check(CPU.randn(3, 4), torch.tensor([0, -1]))
