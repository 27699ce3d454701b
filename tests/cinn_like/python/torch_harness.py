"""Compiles a function with the backend, and holds it against eager PyTorch."""

import os
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from cinn_like.torch import _call, backend
from cinn_like.torch._options import Options
from cinn_like.torch._report import recording
from cinn_like.torch._workspace import HostWorkspace
from torch.utils._pytree import tree_map_only

from cinn_like import _native

ONLY_GPU = os.environ.get("CINN_LIKE_TEST_DEVICE") == "cuda"
# The GPU is the simulated one, which PyTorch cannot use.
REHEARSAL = "CINN_LIKE_TEST_REHEARSAL" in os.environ


@dataclass(frozen=True)
class Place:
    """Where the tensors are, and the options that say what runs their kernels."""

    device: str
    options: tuple = ()

    def randn(self, *shape, **settings):
        return torch.randn(shape, device=self.device, **settings)

    def compile(self, function, dynamic=False, **options):
        return Compiled(function, dynamic, {"fallback": "error", **dict(self.options), **options})


CPU, SIM, CUDA = Place("cpu"), Place("cpu", (("device", "sim"),)), Place("cuda")
PLACES = {"cpu": CPU, "sim": SIM, "cuda": CUDA}
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def simulate_through_the_cuda_back_end():
    """Tensors stay on the host, and sessions copy them. A workspace there would be of no use."""
    flags = Options.session_flags
    Options.session_flags = lambda self, device: [
        flag.replace("--device=sim", "--device=cuda") for flag in flags(self, device)
    ]
    _call._run = lambda *arguments: _native.library.cinn_like_run(*arguments[:-2])
    PLACES["cuda"] = SIM


if REHEARSAL:
    simulate_through_the_cuda_back_end()


def on(*names):
    """Runs a test in these places, and on the GPU if there is one. A GPU's machine may ask for that
    alone."""
    wanted = [*names, "cuda"] if torch.cuda.is_available() else list(names)
    if ONLY_GPU:
        wanted = ["cuda"]
    return pytest.mark.parametrize("place", [PLACES[name] for name in wanted], ids=wanted)


class Compiled:
    def __init__(self, function, dynamic, options):
        torch.compiler.reset()
        torch.manual_seed(0)
        self.eager = function
        self.reports = []
        self._compiled = torch.compile(
            function, backend=backend, dynamic=dynamic, fullgraph=True, options=options
        )

    def __call__(self, *inputs):
        with recording() as reports:
            try:
                return self._compiled(*inputs)
            finally:
                self.reports += reports

    def check(self, *inputs, **tolerances):
        """Compares the results and what becomes of the inputs, strides included."""
        twins = tree_map_only(torch.Tensor, twin, inputs)
        results, expected = self(*inputs), self.eager(*twins)
        torch.testing.assert_close(results, expected, check_stride=True, **tolerances)
        torch.testing.assert_close(inputs, twins, check_stride=True, **tolerances)
        return results

    def check_gradients(self, *inputs, **tolerances):
        leaves = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        result, expected = self(*inputs), self.eager(*inputs)
        weights = torch.randn_like(expected)
        with recording() as reports:
            found = torch.autograd.grad(result, leaves, weights)
        self.reports += reports
        torch.testing.assert_close(result, expected, **tolerances)
        torch.testing.assert_close(
            found, torch.autograd.grad(expected, leaves, weights), **tolerances
        )

    @property
    def regions(self):
        return [region for report in self.reports for region in report.regions]

    @property
    def fallbacks(self):
        return [fallback.op for report in self.reports for fallback in report.fallbacks]


def twin(tensor):
    """With the same strides and offset, in memory of its own."""
    copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    copy.set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    return copy.requires_grad_(tensor.requires_grad)


def saved_by(function, *inputs):
    """The tensors that a call saves, apart from its inputs."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = function(*inputs)
    own = {x.untyped_storage().data_ptr() for x in inputs}
    return result, [x for x in saved if x.untyped_storage().data_ptr() not in own]


def allocations(function):
    """The bytes that a call takes from the CPU's allocator, and negated those that it frees."""
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        function()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [event.nbytes() for event in events if event.name() == "[memory]"]


def largest_allocation(function):
    """The bytes of the largest tensor or workspace that a call takes on the CPU."""
    taken = mock.patch.object(HostWorkspace, "take", autospec=True, side_effect=HostWorkspace.take)
    with taken as take:
        return max([0, *allocations(function), *(call.args[1] for call in take.call_args_list)])


def ops_run_by_pytorch(function, *inputs):
    """The names of the ATen ops in a call."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*inputs)
    names = [event.name for event in profile.events()]
    return [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
