#!/usr/bin/env python3
"""Runs PyTorch's OpInfo samples through the backend, and fails on a wrong value.

    scripts/opinfo.py [--device cpu|sim|cuda] [--jobs N] [--samples N] [NAME ...]

An OpInfo is claimed if one of three samples traces only to ops that we lower. Each sample is a
case in each type, and in float32 its gradients are another. Samples are traced without Dynamo, and
many share one graph. docs/torch_ops.md gives the rule by which a case passes.
"""

from __future__ import annotations

import argparse
import collections
import enum
import multiprocessing
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from cinn_like.torch._compile import compile_graph
from cinn_like.torch._decompositions import DECOMPOSITIONS
from cinn_like.torch._ops.table import LOWERINGS
from cinn_like.torch._options import Options
from cinn_like.torch._report import recording
from cinn_like.torch._survey import survey
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

CASES_IN_A_GRAPH = 40
# This OpInfo is a model of some ten ops whose scores are in the thousands. In 16 bits its result is
# set by where the roundings fall, and only strict numerics put them where eager does.
ROUNDED_AS_EAGER = "nn.functional.multi_head_attention_forward"
OPINFOS: dict[str, Any] = {
    info.full_name: info
    for info in (
        *database.op_db,
        *database.foreach_unary_op_db,
        *database.foreach_binary_op_db,
        *database.foreach_pointwise_op_db,
        *database.foreach_reduce_op_db,
        *database.foreach_other_op_db,
    )
}


class Verdict(enum.Enum):
    PASSED = "passed"
    PASSED_IN_FLOAT64 = "passed against float64"
    FELL_BACK = "fell back"
    NOT_TRACED = "not traced"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    case: str
    verdict: Verdict
    detail: str = ""


@dataclass
class Case:
    name: str
    function: Callable[..., list[Tensor]]
    inputs: list[Tensor]
    expected: list[Tensor]


class OpRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ops: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ops.append(op)
        return op(*args, **(kwargs or {}))


class StableSorts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Eager leaves the order of equal elements open. This settles it, as a stable sort does."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        aten, kwargs = torch.ops.aten, kwargs or {}
        if op not in (aten.sort.default, aten.sort.stable, aten.topk.default):
            return op(*args, **kwargs)
        given = {a.name: a.default_value for a in op._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        x, dim = given["self"], given["dim"]
        parts = x.sort(
            stable=True, dim=dim, descending=given.get("largest", given.get("descending"))
        )
        return tuple(y.narrow(dim, 0, given["k"]) if "k" in given and x.ndim else y for y in parts)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def as_function(op: Any, sample: Any) -> tuple[Callable[..., list[Tensor]], list[Tensor]]:
    """The call as a function of the sample's tensors, and those."""
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def call(*tensors: Tensor) -> list[Tensor]:
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        return tensors_in(op(*args, **kwargs))

    return call, tensors_in(leaves)


def gradients_of(
    function: Callable[..., list[Tensor]], inputs: list[Tensor]
) -> tuple[Callable[..., list[Tensor]], list[Tensor]]:
    """A function of the inputs and of a gradient for each result."""
    wanted = [x.requires_grad for x in inputs]

    def gradients(*tensors: Tensor) -> list[Tensor]:
        xs = [x.detach().requires_grad_(flag) for x, flag in zip(tensors, wanted, strict=False)]
        results = [y for y in function(*xs) if y.requires_grad]
        leaves = [x for x in xs if x.requires_grad]
        given = [g.to(y.dtype) for g, y in zip(tensors[len(xs) :], results, strict=True)]
        return tensors_in(torch.autograd.grad(results, leaves, given, allow_unused=True))

    results = [y for y in function(*inputs) if y.requires_grad]
    return gradients, [*inputs, *map(torch.randn_like, results)]


def is_repeatable(ops: Sequence[Any], name: str) -> bool:
    """Random and uninitialised results cannot be compared. Attention is only tagged as random."""
    return "empty" not in name and not any(
        torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op) for op in ops
    )


def cases_of(name: str, kind: str, settings: argparse.Namespace) -> Iterator[Case]:
    """`kind` is a type, or "gradients". Samples that PyTorch itself refuses are left out."""
    info, device = OPINFOS[name], "cuda" if settings.device == "cuda" else "cpu"
    backward = kind == "gradients"
    dtype = torch.float32 if backward else getattr(torch, kind)
    if dtype not in info.supported_dtypes(device) or (backward and not info.supports_autograd):
        return
    torch.manual_seed(settings.seed)
    # The foreach ops would otherwise take lists of hundreds of tensors.
    extra = {"num_input_tensors": [3]} if name.startswith("_foreach") else {}
    samples = list(enumerate(info.sample_inputs(device, dtype, requires_grad=backward, **extra)))
    if settings.samples is not None and len(samples) > settings.samples:
        samples = random.Random(f"{settings.seed} {name} {kind}").sample(samples, settings.samples)
    for number, sample in samples:
        function, inputs = as_function(info.op, sample)
        try:
            if backward:
                function, inputs = gradients_of(function, inputs)
            inputs = [x.detach() for x in inputs]
            with StableSorts(), OpRecorder() as recorder:  # type: ignore[no-untyped-call]
                expected = function(*copies(inputs))
        except Exception:
            continue
        if expected and is_repeatable(recorder.ops, name):
            yield Case(f"{name} {kind} #{number}", function, inputs, expected)


def copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Some ops update running statistics. A tensor with gaps keeps its strides by staying."""
    return [y if (y := x.clone()).stride() == x.stride() else x for x in tensors]


def trace(case: Case, mode: FakeTensorMode) -> fx.GraphModule:
    function = dispatch_functionalize(case.function)
    inputs = [mode.from_tensor(x) for x in case.inputs]
    with enable_python_dispatcher():
        module: fx.GraphModule = make_fx(function, DECOMPOSITIONS, "symbolic")(*inputs)
    module.graph.eliminate_dead_code()
    return module


def joined(modules: Sequence[fx.GraphModule]) -> fx.GraphModule:
    """One graph with the inputs and the results of all."""
    graph, root = fx.Graph(), torch.nn.Module()
    copied = {
        node: graph.node_copy(node)
        for module in modules
        for node in module.graph.find_nodes(op="placeholder")
    }
    for node in copied.values():
        node.target = node.name
    results = []
    for module in modules:
        results += pytree.tree_leaves(graph.graph_copy(module.graph, copied))
        for node in module.graph.find_nodes(op="get_attr"):
            copied[node].target = copied[node].name
            root.register_buffer(copied[node].name, getattr(module, node.target))
    graph.output(results)
    return fx.GraphModule(root, graph)


def mismatch(actual: Tensor, expected: Tensor) -> str | None:
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def is_as_accurate(actual: Tensor, eager: Tensor, exact: Tensor) -> bool:
    """Whether each element is close to eager's or the exact one, or within eager's worst error."""
    if not actual.is_floating_point() or (actual.shape, actual.dtype) != (eager.shape, eager.dtype):
        return False
    rtol, atol = torch.testing._comparison.default_tolerances(actual.dtype)
    close = partial(torch.isclose, actual, rtol=rtol, atol=atol, equal_nan=True)
    worst = (eager.double() - exact).abs().nan_to_num(0, 0).max()
    within = (actual.double() - exact).abs() <= worst
    return bool((close(eager) | close(exact.to(actual.dtype)) | within).all())


def judge(case: Case, results: Sequence[Tensor]) -> Outcome:
    wrong = {
        i: problem
        for i, pair in enumerate(zip(results, case.expected, strict=True))
        if (problem := mismatch(*pair))
    }
    if not wrong:
        return Outcome(case.name, Verdict.PASSED)
    try:
        exact = case.function(*(x.double() if x.is_floating_point() else x for x in case.inputs))
    except RuntimeError:
        exact = case.expected
    for i, problem in wrong.items():
        if not is_as_accurate(results[i], case.expected[i], exact[i]):
            return Outcome(case.name, Verdict.FAILED, f"result {i}: {problem}")
    return Outcome(case.name, Verdict.PASSED_IN_FLOAT64)


def run_together(traced: list[tuple[Case, fx.GraphModule]], options: Options) -> list[Outcome]:
    """After an error, halves the list until the case to blame stands alone."""
    try:
        with recording() as reports:
            function = compile_graph(joined([module for _, module in traced]), "inference", options)
        if fallbacks := reports[0].fallbacks:
            raise RuntimeError(fallbacks[0])
        results = iter(function([x for case, _ in traced for x in copies(case.inputs)]))
    except Exception as error:
        if any(x.is_cuda for x in traced[0][0].expected):
            # After an illegal access this raises, since every later case would fail as well.
            torch.cuda.synchronize()
        if len(traced) == 1:
            return [Outcome(traced[0][0].name, Verdict.FAILED, repr(error))]
        half = len(traced) // 2
        return run_together(traced[:half], options) + run_together(traced[half:], options)
    return [judge(case, [next(results) for _ in case.expected]) for case, _ in traced]


def check(name: str, kinds: Sequence[str], settings: argparse.Namespace) -> list[Outcome]:
    narrow = [kind for kind in kinds if name == ROUNDED_AS_EAGER and kind.endswith("16")]
    others = [kind for kind in kinds if kind not in narrow]
    options = Options(device="sim" if settings.device == "sim" else "auto")
    strict = replace(options, numerics="strict")
    return check_with(options, name, others, settings) + check_with(strict, name, narrow, settings)


def check_with(
    options: Options, name: str, kinds: Sequence[str], settings: argparse.Namespace
) -> list[Outcome]:
    shapes = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=shapes, static_shapes=not settings.dynamic)
    outcomes, traced = [], []
    for case in (case for kind in kinds for case in cases_of(name, kind, settings)):
        try:
            module = trace(case, mode)
        except Exception as error:
            outcomes.append(Outcome(case.name, Verdict.NOT_TRACED, repr(error)[:200]))
            continue
        try:
            guards = len(shapes.guards)
            findings = survey(module, replace(options, fallback="error"), {}).findings
            assert len(shapes.guards) == guards, f"lowering guards on {shapes.guards[-1].expr}"
        except Exception as error:
            outcomes.append(Outcome(case.name, Verdict.FAILED, repr(error)))
            continue
        if reasons := [f"{node.target}: {f.reason}" for node, f in findings.items() if f.reason]:
            outcomes.append(Outcome(case.name, Verdict.FELL_BACK, reasons[0]))
        else:
            traced.append((case, module))
    for start in range(0, len(traced), CASES_IN_A_GRAPH):
        outcomes += run_together(traced[start : start + CASES_IN_A_GRAPH], options)
    return outcomes


def is_claimed(name: str, settings: argparse.Namespace) -> bool:
    """Whether any of a few samples is traced to ops in our table, and to nothing else."""
    few = argparse.Namespace(**vars(settings) | {"samples": 3, "seed": 0})
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    for case in (case for kind in ("float32", "int64") for case in cases_of(name, kind, few)):
        try:
            targets = [node.target for node in trace(case, mode).graph.nodes]
        except Exception:
            continue
        ops = [str(target) for target in targets if isinstance(target, torch._ops.OpOverload)]
        if ops and all(op in LOWERINGS for op in ops):
            return True
    return False


def work(name: str, settings: argparse.Namespace) -> list[Outcome]:
    torch.set_num_threads(1)
    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.simplefilter("ignore")
        claimed = name in settings.names or is_claimed(name, settings)
        return check(name, settings.kinds, settings) if claimed else []


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    kinds = ["float32", "float16", "bfloat16", "int64", "gradients"]
    parser.add_argument("names", nargs="*", metavar="NAME", help="OpInfos; by default all claimed")
    parser.add_argument("--device", choices=["cpu", "sim", "cuda"], default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument(
        "--kinds", type=lambda text: text.split(","), default=kinds, help=",".join(kinds)
    )
    parser.add_argument("--samples", type=int, help="at most this many for each op and kind")
    parser.add_argument("--ops", type=int, help="only this many OpInfos, drawn by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    parser.add_argument("--verbose", action="store_true", help="print every case")
    settings = parser.parse_args()
    if unknown := [name for name in settings.names if name not in OPINFOS]:
        parser.error(f"no OpInfo is named {', '.join(unknown)}")
    return settings


def main() -> int:
    settings = parse()
    names = settings.names or list(OPINFOS)
    if settings.ops is not None:
        names = random.Random(settings.seed).sample(names, min(settings.ops, len(names)))
    counts: collections.Counter[Verdict] = collections.Counter()
    claimed = 0
    with ProcessPoolExecutor(settings.jobs, multiprocessing.get_context("spawn")) as pool:
        each = map if settings.jobs == 1 else pool.map
        for outcomes in each(partial(work, settings=settings), names):
            claimed += bool(outcomes)
            counts.update(outcome.verdict for outcome in outcomes)
            for outcome in outcomes:
                if settings.verbose or outcome.verdict is Verdict.FAILED:
                    print(f"{outcome.verdict.value}: {outcome.case} {outcome.detail}", flush=True)
    print(f"{claimed} OpInfos:", ", ".join(f"{counts[v]} {v.value}" for v in Verdict))
    return int(counts[Verdict.FAILED] > 0 or counts[Verdict.PASSED] == 0)


if __name__ == "__main__":
    sys.exit(main())
