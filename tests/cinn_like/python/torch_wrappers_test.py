"""A graph goes without AOTAutograd's wrappers only if they would do nothing."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from cinn_like.torch import backend
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch_harness import CPU


def is_wrapped(compiled, *inputs):
    compiled(*inputs)
    files = []
    sys.setprofile(lambda frame, event, argument: files.append(frame.f_code.co_filename))
    try:
        compiled(*inputs)
    finally:
        sys.setprofile(None)
    return any("_functorch/aot_autograd" in file for file in files)


def test_a_plain_graph_is_called_directly():
    compiled = CPU.compile(lambda x, y: (x * y, x.sum()))
    x = CPU.randn(4, 4)
    assert not is_wrapped(compiled, x, x.t())
    compiled.check(x, x.t())


def test_a_changed_input_gets_a_new_version():
    compiled = CPU.compile(lambda x: x.add_(1) * 2)
    x = CPU.randn(4)
    assert is_wrapped(compiled, x)
    assert x._version == 2


def test_a_change_of_the_gradient_mode_lasts():
    def switch(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        CPU.compile(switch)(CPU.randn(4))
        assert not torch.is_grad_enabled()


def test_what_pytorch_runs_records_no_gradient():
    def sort(x):
        with torch.no_grad():
            return x.sort().values

    assert not CPU.compile(sort, fallback="allow")(CPU.randn(4, requires_grad=True)).requires_grad


def test_what_pytorch_runs_is_not_cast_again():
    def exact(x):
        with torch.autocast("cpu", enabled=False):
            return torch.ops.aten._addmm_activation(x[0], x, x)

    with torch.autocast("cpu"):
        compiled = CPU.compile(exact, fallback="allow")
        compiled.check(CPU.randn(4, 4))
    assert compiled.fallbacks


def test_a_subclass_is_put_together_again():
    pair = TwoTensor(CPU.randn(4), CPU.randn(4))
    result = CPU.compile(lambda x: x * 2)(pair)
    torch.testing.assert_close((result.a, result.b), (pair.a * 2, pair.b * 2))


def test_a_forward_mode_tangent_is_carried_through():
    compiled, x = CPU.compile(lambda x: x.sin()), CPU.randn(4)
    compiled(x)
    with forward_ad.dual_level():
        y = compiled(forward_ad.make_dual(x, torch.ones(4)))
        torch.testing.assert_close(forward_ad.unpack_dual(y).tangent, x.cos())


def test_inference_mode_may_come_and_go():
    compiled, x = CPU.compile(lambda x: (x @ x).softmax(-1)), CPU.randn(4, 4, requires_grad=True)
    with torch.inference_mode():
        assert compiled(x).is_inference()
    compiled.check_gradients(x)


def test_threads_may_call_one_graph_at_once():
    compiled = torch.compile(lambda x: (x @ x).softmax(-1), backend=backend)
    inputs = [CPU.randn(16, 16) for _ in range(200)]
    expected = [compiled(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(compiled, inputs)), expected, rtol=0, atol=0)
