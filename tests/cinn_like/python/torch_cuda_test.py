"""The backend among PyTorch's streams, graphs and allocator. These need a GPU."""

import subprocess
import sys
import threading

import pytest
import torch
from torch_harness import CUDA, NO_GPU

pytestmark = NO_GPU

# About 50 ms.
DELAY_CYCLES = 100_000_000


def mlp(x, w):
    return ((x @ w).relu() @ w).softmax(-1)


def test_runs_in_the_order_of_the_current_stream():
    compiled = CUDA.compile(mlp)
    x, w, later = (CUDA.randn(64, 64) / 8 for _ in range(3))
    compiled.check(x, w)
    stream = torch.cuda.Stream()
    for _ in range(3):
        x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
            x.copy_(later)
            y = compiled(x, w).clone()
        stream.synchronize()
        torch.testing.assert_close(y, mlp(later, w))


def test_a_call_does_not_wait_for_the_gpu():
    compiled = CUDA.compile(lambda x, scale: torch.nn.functional.dropout(x * scale, 0.1).sum())
    inputs = CUDA.randn(1000), torch.tensor(2.0)
    for _ in range(3):
        compiled(*inputs)
    torch.cuda._sleep(10 * DELAY_CYCLES)
    compiled(*inputs)
    assert not torch.cuda.current_stream().query()


def test_cpu_scalars_go_with_gpu_tensors():
    def scaled(x, rate, count):
        count += 1
        return x * (1 - rate) + count + torch.tensor(0.5)

    compiled = CUDA.compile(scaled)
    for rate in (0.25, 3.0):
        compiled.check(CUDA.randn(33), torch.tensor(rate, dtype=torch.float64), torch.tensor(4))
    assert len(compiled.regions) == 1


def test_one_graph_may_use_both_devices():
    compiled = CUDA.compile(lambda x, y: (x.sin().cuda() + y).cpu().cos(), fallback="allow")
    compiled.check(torch.randn(9), CUDA.randn(9))
    assert len(compiled.regions) == 3


def test_outputs_and_workspace_come_from_pytorchs_allocator():
    compiled = CUDA.compile(lambda x, w: (x @ w).relu() @ w.t())
    x, w = CUDA.randn(1024, 8), CUDA.randn(8, 4096)
    compiled(x, w)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    y = compiled(x, w)
    assert torch.cuda.memory_allocated() == before + y.nbytes
    assert torch.cuda.max_memory_allocated() >= before + 1024 * 4096 * 4


def warmed_up(function):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    return torch.cuda.CUDAGraph()


def test_a_training_step_can_be_captured():
    compiled = CUDA.compile(mlp)
    x, w = CUDA.randn(64, 64), (CUDA.randn(64, 64) / 8).requires_grad_()

    def gradient(function):
        return torch.autograd.grad(function(x, w).square().sum(), w)[0]

    graph = warmed_up(lambda: gradient(compiled))
    with torch.cuda.graph(graph):
        captured = gradient(compiled)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(captured, gradient(mlp), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(gradient(compiled), captured)


def test_each_replay_drops_other_elements():
    compiled = CUDA.compile(lambda x, scale: torch.nn.functional.dropout(x * scale, 0.5))
    inputs = torch.ones(1000, device="cuda"), torch.tensor(3.0)
    graph = warmed_up(lambda: compiled(*inputs))
    with torch.cuda.graph(graph):
        y = compiled(*inputs)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert first.unique().tolist() == [0, 6] and not torch.equal(first, y)


def test_threads_share_a_function_on_streams_of_their_own():
    compiled = CUDA.compile(mlp)
    w, inputs = CUDA.randn(64, 64) / 8, [CUDA.randn(64, 64) for _ in range(4)]
    compiled(inputs[0], w)
    torch.cuda.synchronize()
    results = {}

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            results[number] = [compiled(inputs[number], w) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    for number, x in enumerate(inputs):
        torch.testing.assert_close(results[number], [mlp(x, w)] * 20)


def test_an_index_out_of_range_fails_the_next_synchronisation():
    """In a process of its own, which can no longer use CUDA afterwards."""
    script = """
import torch
from cinn_like.torch import backend
compiled = torch.compile(lambda table, rows: table[rows] + 1, backend=backend)
table = torch.ones(3, 4).cuda()
good, bad = torch.tensor([0, -1]).cuda(), torch.tensor([0, 3]).cuda()
print(compiled(table, good).sum().item(), flush=True)
compiled(table, bad)
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0 and done.stdout == "16.0\n"
    assert "CUDA error" in done.stderr and "an index is out of range" in done.stderr


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_the_tensors_choose_the_gpu_and_the_current_one_stays():
    x, w = (torch.randn(64, 64, device="cuda:1") / 8 for _ in range(2))
    CUDA.compile(mlp).check(x, w)
    assert torch.cuda.current_device() == 0
