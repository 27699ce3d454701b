"""A region's call for a GPU, on the host: PyTorch's stream, device and allocator are mocks."""

from types import SimpleNamespace

import pytest
import torch
from cinn_like.torch import _call, _compile, _options
from torch_harness import CPU


@pytest.fixture
def allocations(monkeypatch):
    """The shape and the type of all that calls take from the GPU's allocator."""
    taken = []

    def allocate(shape, strides, dtype):
        taken.append((shape, dtype))
        return _call._empty_on_host(shape, strides, dtype)

    monkeypatch.setattr(_call.Call, "on_host", _call.Call.on_gpu)
    monkeypatch.setattr(_call, "_empty_on_gpu", allocate)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: None, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: 0, raising=False)
    return taken


def test_outputs_and_workspace_come_from_the_allocator(allocations):
    compiled = CPU.compile(lambda x, w: (x @ w).softmax(-1), dynamic=True)
    for rows in (5, 9, 5):
        allocations.clear()
        compiled.check(CPU.randn(rows, 8), CPU.randn(8, 12))
        assert [dtype for _, dtype in allocations] == [torch.uint8, torch.float32]
        assert allocations[1][0] == (rows, 12)


def test_a_changed_input_needs_no_memory(allocations):
    def step(x, y):
        x += y

    CPU.compile(step).check(CPU.randn(64), CPU.randn(64))
    assert allocations == []


@pytest.mark.parametrize(
    ("ranks", "sms", "given", "reserved"),
    [(1, 132, None, 0), (8, 132, None, 24), (2, 58, None, 14), (8, 132, 0, 0), (1, 132, 40, 40)],
)
def test_a_region_is_planned_for_its_card_less_a_margin_for_nccl(
    monkeypatch, ranks, sms, given, reserved
):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: ranks)
    card = SimpleNamespace(multi_processor_count=sms)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    options, device = _options.Options.parse({"reserved_sms": given}), torch.device("cuda:1")
    wanted = ["--device=cuda:1", *([f"--reserved_sms={reserved}"] if reserved else [])]
    assert options.session_flags(device) == wanted
    assert options.compile_flags(device) == [*wanted, "--numerics=default"]


def test_a_session_is_asked_to_trap_on_a_fault(monkeypatch):
    """simulated_gpu_test.py shows what that does on a GPU."""
    flags, session = [], _compile.Session
    monkeypatch.setattr(_compile, "Session", lambda *args: flags.extend(args[1]) or session(*args))
    CPU.compile(lambda table, rows: table[rows]).check(CPU.randn(3), torch.tensor([0, 2]))
    assert "--on_fault=trap" in flags
