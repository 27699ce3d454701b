"""Two gloo ranks on loopback train under the backend, with one cold cache between them."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from cinn_like.torch import backend
from cinn_like.torch._report import recording
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch_harness import CPU

RANKS = 2


def test_ddp_fsdp2_and_collectives(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, tmp_path]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(RANKS)]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()
    assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(512, 512), torch.nn.Linear(512, 512)

    def forward(self, x):
        return self.second(self.first(x).tanh())


def check_training(parallelize, options):
    """Each rank has half of the batch, and must end with the weights of one process."""
    torch.manual_seed(0)
    alone = torch.nn.Sequential(Block(), Block())
    torch.compiler.reset()
    shared = parallelize(copy.deepcopy(alone))
    batch = torch.randn(RANKS, 4, 512)
    compiled = torch.compile(shared, backend=backend, options=options)
    with recording() as reports:
        for model, x in ((alone, batch), (compiled, batch[dist.get_rank()])):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
            for _ in range(3):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
    weights = [w.full_tensor() if hasattr(w, "full_tensor") else w for w in shared.parameters()]
    torch.testing.assert_close(weights, list(alone.parameters()))
    assert {report.phase for report in reports if report.regions} == {"forward", "backward"}


def with_ddp(model):
    # Each layer fills a bucket, so Dynamo splits the graph.
    return torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)


def with_fsdp2(model):
    mesh = init_device_mesh("cpu", (RANKS,))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return model


def check_collectives(options):
    def overlapped(x, y):
        total = torch.ops._c10d_functional.all_reduce(x.sin(), "sum", dist.group.WORLD.group_name)
        meanwhile = y.cos()
        return torch.ops._c10d_functional.wait_tensor(total) + meanwhile

    def in_place(x, y):
        x = x.sin()
        dist.all_reduce(x)
        return x + collectives.all_gather_tensor(y, 0, dist.group.WORLD).sum()

    x, y = torch.full((5,), dist.get_rank() + 1.0), torch.arange(5.0)
    compiled = CPU.compile(overlapped, **options)
    compiled.check(x, y)
    # The middle one is what overlaps the collective.
    ops = [[f'op: "{op}"' in r.graph.text() for op in ("sin", "cos")] for r in compiled.regions]
    assert ops == [[True, False], [False, True], [False, False]]
    CPU.compile(in_place, **options).check(x, y)


def check_that_a_checkpoint_gathers_again(options):
    def gathered(x, shard):
        ops = torch.ops._c10d_functional
        whole = ops.all_gather_into_tensor(shard, RANKS, dist.group.WORLD.group_name)
        return x * ops.wait_tensor(whole)

    def step(x, shard):
        return torch.utils.checkpoint.checkpoint(gathered, x, shard, use_reentrant=False)

    def pack(tensor):
        saved.append(tensor.shape)
        return tensor

    saved, shard = [], torch.full((5,), dist.get_rank() + 1.0)
    x = torch.ones(5 * RANKS, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = CPU.compile(step, **options)(x, shard)
    assert saved == [shard.shape]
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=int(sys.argv[2]), world_size=RANKS)
    shared_cache = {"cache_dir": folder / "cache", "fallback": "error"}
    check_training(with_ddp, shared_cache)
    check_training(with_fsdp2, shared_cache)
    check_collectives(shared_cache)
    check_that_a_checkpoint_gathers_again(shared_cache)
    dist.destroy_process_group()
    # A thread of gloo's that still wants the GIL would abort an ordinary exit.
    os._exit(0)
