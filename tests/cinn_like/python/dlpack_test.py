"""cinn_like.compile on other libraries' tensors, on the host and, if there is one, on a GPU."""

import gc
import weakref

import numpy as np
import pytest
import torch

import cinn_like
from cinn_like import _dlpack

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def place(request):
    return request.param


def unary(op, dtype, place):
    g = cinn_like.Graph()
    g.output("y", g.op(op, g.input("x", dtype, [g.dim("n"), 4])))
    return cinn_like.compile(g, device=place)


@pytest.fixture(scope="module")
def negate(place):
    return unary("neg", "float32", place)


def counting(rows, place):
    return torch.arange(rows * 4.0, device=place).reshape(rows, 4)


@pytest.mark.parametrize(("op", "dtype"), [("neg", "bfloat16"), ("neg", "int64"), ("not", "bool")])
def test_a_result_has_the_models_type_and_the_inputs_device(place, op, dtype):
    model = unary(op, dtype, place)
    for rows in (3, 0):
        x = counting(rows, place).to(getattr(torch, dtype))
        y = model(x)
        assert (y.dtype, y.shape) == (dtype, (rows, 4))
        torch.testing.assert_close(torch.from_dlpack(y), ~x if op == "not" else -x, rtol=0, atol=0)


def test_a_result_is_shared_and_lives_as_long_as_its_last_user(negate, place):
    y = negate(counting(3, place))
    memory = weakref.ref(y._memory)
    first, second = torch.from_dlpack(y), torch.from_dlpack(y.__dlpack__())
    assert first.data_ptr() == second.data_ptr()
    y.__dlpack__()
    del y, first
    gc.collect()
    assert memory() is not None
    assert torch.equal(negate.run([second], out=[torch.empty_like(second)])[0], counting(3, place))
    del second
    gc.collect()
    assert memory() is None


def test_a_result_is_the_next_calls_input(negate, place):
    x = counting(5, place)
    assert torch.equal(torch.from_dlpack(negate(negate(x))), x)


def test_host_tensors_of_any_layout_serve(negate):
    x = counting(8, "cpu")
    for view in (x[1::2], x[:4].T, x[0].expand(3, 4), x.flatten()[1:13].view(3, 4)):
        np.testing.assert_equal(np.from_dlpack(negate(view)), -view.numpy())


def test_a_bad_tensor_is_named(negate, place):
    x = counting(4, place)
    for wrong, cause in [
        (x.double(), "is float64"),
        (x.to(torch.complex64), "no type has code 5"),
        (x.clone().requires_grad_(), "grad"),
        (x.to("meta"), "meta"),
        (torch.complex(x, x).conj().imag, "negated view"),
    ]:
        with pytest.raises(cinn_like.InvalidArgumentError, match=f"input 'x'.*{cause}"):
            negate(wrong)
    with pytest.raises(ValueError, match="output 'y'.*stride"):
        negate.run([x], out=[torch.empty_like(x).T])


@pytest.fixture(scope="module")
def chain():
    """Several launches, a library call among them, and indices that may be out of range."""
    g = cinn_like.Graph()
    table, ids = g.input("table", "float32", [256, 256]), g.input("ids", "int64", [g.dim("n")])
    sums = g.op("scan", g.op("gather", table, ids), combiner="sum")
    g.output("y", g.op("scan", g.op("matmul", sums, table), combiner="max"))
    model = cinn_like.compile(g, device="cuda")
    table = torch.randint(-2, 3, (256, 256), generator=torch.Generator().manual_seed(0))
    table = table.float().cuda()
    return model, table, lambda ids: (table[ids].cumsum(1) @ table).cummax(1).values


def stall():
    """Keeps the current stream busy, so that work which does not wait for it reads stale data."""
    torch.cuda._sleep(50_000_000)


@needs_gpu
class TestOnAGpu:
    def test_a_call_waits_for_the_stream_that_makes_its_inputs(self, chain):
        model, table, expected = chain
        with torch.cuda.stream(torch.cuda.Stream()):
            ids = torch.zeros(64, dtype=torch.int64, device="cuda")
            stall()
            ids += 7
            assert torch.equal(torch.from_dlpack(model(table, ids)), expected(ids))

    def test_a_queued_result_is_ready_on_the_stream_that_takes_it(self, chain):
        model, table, expected = chain
        ids, stream = torch.arange(64, device="cuda"), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            stall()
        [y] = model.run([table, ids], stream=stream.cuda_stream)
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.equal(torch.from_dlpack(y), expected(ids))

    def test_a_run_can_be_captured(self, chain):
        model, table, expected = chain
        ids, y = torch.arange(64, device="cuda"), torch.empty(64, 256, device="cuda")
        model.run([table, ids], out=[y])
        graph = torch.cuda.CUDAGraph()
        gc.collect()
        with torch.cuda.graph(graph):
            model.run([table, ids], out=[y], stream=torch.cuda.current_stream().cuda_stream)
        for _ in range(2):
            ids += 50
            graph.replay()
            assert torch.equal(y, expected(ids))

    def test_a_fault_comes_from_the_call_or_if_queued_from_wait(self, chain):
        model, table, expected = chain
        ids = torch.full((64,), 256, device="cuda")
        with pytest.raises(ValueError, match="out of range"):
            model(table, ids)
        model.run([table, ids], stream=0)
        with pytest.raises(ValueError, match="out of range"):
            model.wait()
        assert torch.equal(torch.from_dlpack(model(table, ids - 1)), expected(ids - 1))

    def test_host_and_gpu_inputs_mix(self, chain):
        model, table, expected = chain
        assert torch.equal(torch.from_dlpack(model(table, [3, 1])), expected([3, 1]))

    def test_what_would_need_a_copy_is_refused(self):
        negate, x = unary("neg", "float32", "cuda"), counting(4, "cuda")
        with pytest.raises(ValueError, match="input 'x'.*stride"):
            negate(x.T)
        with pytest.raises(ValueError, match="input 'x' is not aligned"):
            negate(x.flatten()[1:13].view(3, 4))
        with pytest.raises(ValueError, match="session is on the CPU"):
            unary("neg", "float32", "cpu")(x)


class Altered:
    """Lends a tensor in a capsule that `alter` has changed."""

    def __init__(self, tensor, alter):
        self.tensor, self.alter = tensor, alter
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, **wishes):
        capsule = self.tensor.__dlpack__(**wishes)
        address = _dlpack._pointer_in(capsule, b"dltensor_versioned")
        self.alter(_dlpack._Versioned.from_address(address))
        return capsule


def test_what_a_capsule_says_of_itself_is_heeded(negate, place):
    def of_version_2(managed):
        managed.version[0] = 2

    def in_pairs(managed):
        managed.tensor.lanes = 2

    def as_a_copy(managed):
        managed.flags = 2

    x = counting(3, place)
    with pytest.raises(cinn_like.InvalidArgumentError, match="DLPack 2"):
        negate(Altered(x, of_version_2))
    with pytest.raises(cinn_like.InvalidArgumentError, match="lanes"):
        negate(Altered(x, in_pairs))
    with pytest.raises(cinn_like.InvalidArgumentError, match="only as a copy"):
        negate.run([x], out=[Altered(torch.empty_like(x), as_a_copy)])
    assert torch.equal(torch.from_dlpack(negate(Altered(x, as_a_copy))), -x)
