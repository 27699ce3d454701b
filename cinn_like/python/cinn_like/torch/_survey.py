"""Finds out, node by node, what we can compile and what each node needs."""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass, field

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import has_hint
from torch.utils._pytree import tree_leaves

from ._lowering import Lowering
from ._op_kinds import is_read_at_an_offset, is_view, keeps_layout, starts_its_storage
from ._ops import DTYPES, Unsupported, is_cheap
from ._ops.sizes import typical
from ._options import Options, check_device
from ._sizes import SCALARS, Source, Symbol, find_sources, shape_of, size_of, symbols_in, text_of

aten = torch.ops.aten

COLLECTIVE_NAMESPACES = frozenset(
    {"_c10d_functional", "_c10d_functional_autograd", "_dtensor", "c10d", "c10d_functional"}
    | {"fsdp", "symm_mem"}
)
_ORDERED_NAMESPACES = COLLECTIVE_NAMESPACES | {"profiler", "streams"}
_SIZE_QUERIES = frozenset({aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default})


class Role(enum.Enum):
    # In a region.
    COMPUTED = enum.auto()
    # Computed from no input, as a mask of positions is. Each region that reads it repeats it.
    SOURCELESS = enum.auto()
    # Repeated by each region that reads it, and by PyTorch where a tensor must exist.
    VIEW = enum.auto()
    # Worked out from the symbols, without its tensor.
    SIZE = enum.auto()
    # Run by PyTorch if something needs it: an input, or arithmetic on Python's numbers.
    ON_DEMAND = enum.auto()
    # Run by PyTorch, between regions.
    PYTORCH = enum.auto()
    # Likewise, and nothing moves past it: a collective, a mutation or a higher-order op.
    BARRIER = enum.auto()


@dataclass
class Finding:
    role: Role
    # The nodes that must come before it.
    needs: list[fx.Node]
    # Of one that we compile.
    device: torch.device | None = None
    # Why PyTorch computes it, if that is for something that we lack.
    reason: str | None = None


@dataclass
class Survey:
    findings: dict[fx.Node, Finding] = field(default_factory=dict)
    sources: dict[Symbol, Source] = field(default_factory=dict)
    # The tensors of one element that the traced code spells out.
    constants: dict[fx.Node, float] = field(default_factory=dict)


def survey(module: fx.GraphModule, options: Options, refused: dict[fx.Node, str]) -> Survey:
    """`refused` has the nodes that the compiler has turned down, with its reasons. It gains those
    whose lowering fails."""
    found = Survey()
    has_gpu = any(tensor.is_cuda for node in module.graph.nodes for tensor in _tensors(node))
    for node in module.graph.nodes:
        finding = _unless_compiled(node, found, has_gpu, refused)
        if finding is None:
            try:
                if node in refused:
                    raise Unsupported(refused[node])
                finding = _compiled(node, found)
            except Unsupported as refusal:
                finding = Finding(Role.PYTORCH, node.all_input_nodes, reason=str(refusal))
            except Exception as error:
                # Our own fault must not stop a model that works, unless the user wants it raised.
                if options.fallback == "error":
                    raise
                refused[node] = f"lowering it failed with {error!r}"
                finding = Finding(Role.PYTORCH, node.all_input_nodes, reason=refused[node])
        found.findings[node] = finding
        if finding.device is None:
            find_sources(node, found.sources)
        if node.op == "get_attr" and _is_literal(node):
            with unset_fake_temporarily():
                found.constants[node] = operator.attrgetter(node.target)(module).item()
    return found


def _tensors(node: fx.Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    leaves = [value] if isinstance(value, torch.Tensor) else tree_leaves(value)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def bytes_moved(node: fx.Node) -> int:
    """Of its operands and results, at the traced sizes. Those that the data decide are left out."""
    tensors = [tensor for each in (node, *node.all_input_nodes) for tensor in _tensors(each)]
    return sum(typical(x.numel()) * x.element_size() for x in tensors if has_hint(x.numel()))


def _is_literal(node: fx.Node) -> bool:
    value = node.meta.get("val")
    is_scalar = isinstance(value, torch.Tensor) and value.ndim == 0 and value.dtype in DTYPES
    return is_scalar and all(user.target is aten.lift_fresh_copy.default for user in node.users)


def _is_host_scalar(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 0 and tensor.device.type == "cpu"


def _unless_compiled(
    node: fx.Node, found: Survey, has_gpu: bool, refused: dict[fx.Node, str]
) -> Finding | None:
    """For a node that is not the op table's to judge."""
    target, inputs = node.target, node.all_input_nodes
    if node.op in ("placeholder", "get_attr"):
        return Finding(Role.ON_DEMAND, [])
    if node.op == "output":
        return Finding(Role.BARRIER, inputs)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return Finding(Role.BARRIER, inputs, reason=refused.get(node, "it is a higher-order op"))
    if target is operator.getitem:
        whole = found.findings[inputs[0]]
        if whole.device is None:
            return Finding(Role.PYTORCH, inputs)
        return Finding(whole.role, inputs, whole.device)
    if target in _SIZE_QUERIES and (needs := _sources_of_size(node, found)) is not None:
        return Finding(Role.SIZE, needs)
    if not isinstance(target, torch._ops.OpOverload):
        is_arithmetic = isinstance(node.meta.get("val"), (*SCALARS, int, float))
        return Finding(Role.ON_DEMAND if is_arithmetic else Role.BARRIER, inputs)
    if target.namespace in _ORDERED_NAMESPACES or target is aten.copy_.default:
        return Finding(Role.BARRIER, inputs)
    if target._schema.is_mutable:
        return Finding(Role.BARRIER, inputs, reason="it changes a tensor in place")
    # Assertions, reads of a number and views of a complex tensor leave nothing to compile.
    # Scalars that a GPU's work keeps on the host are not worth a C++ compiler.
    results = _tensors(node)
    operands = [tensor for source in inputs for tensor in _tensors(source)]
    if (
        not results
        or _views_complex_numbers(node)
        or (has_gpu and all(map(_is_host_scalar, results + operands)))
    ):
        return Finding(Role.PYTORCH, inputs)
    return None


def _views_complex_numbers(node: fx.Node) -> bool:
    return is_view(node) and any(x.is_complex() for x in _tensors(node.all_input_nodes[0]))


def _sources_of_size(node: fx.Node, found: Survey) -> list[fx.Node] | None:
    size = size_of(node.meta["val"])
    try:
        text_of(size)
        return [found.sources[symbol].node for symbol in symbols_in([size])]
    except (Unsupported, KeyError):
        return None


def _check_tensor(tensor: torch.Tensor) -> None:
    if tensor.dtype not in DTYPES:
        raise Unsupported(f"there is no type for {tensor.dtype}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Unsupported(f"it has a tensor of layout {tensor.layout}")
    if tensor.is_neg() or tensor._is_zerotensor():
        raise Unsupported("it has a tensor whose memory does not hold its values")


def _compiled(node: fx.Node, found: Survey) -> Finding:
    """Tries the node in a graph of its own. Raises Unsupported."""
    # Of several results, those without readers may be anywhere, as an attention's seeds are.
    read = [user for user in node.users if user.target is operator.getitem and user.users]
    results = [tensor for user in read for tensor in _tensors(user)] or _tensors(node)
    operands = {n: n.meta["val"] for n in node.all_input_nodes if _tensors(n)}
    if any("val" not in source.meta for source in node.all_input_nodes):
        raise Unsupported("it takes an object that is neither a tensor nor a number")
    for tensor in (*results, *operands.values()):
        _check_tensor(tensor)
    device = results[0].device
    others = [tensor for tensor in operands.values() if not _is_host_scalar(tensor)]
    if any(tensor.device != device for tensor in results + others):
        raise Unsupported("its tensors are on several devices")
    check_device(device)
    if keeps_layout(node) and not starts_its_storage(node) and is_read_at_an_offset(node):
        raise Unsupported("`as_strided` needs its result at the offset that its operand has")

    trial = Lowering(found.sources)
    trial.add(node)
    strides = [size for tensor in results for size in shape_of(tensor.stride())]
    for size in (*strides, *(size for tensor in results for size in tensor.shape)):
        trial.extent(size)

    needs = [source for source in trial.inputs if source is not None]
    needs += [found.sources[symbol].node for symbol in trial.symbols()]
    return Finding(_role_of(node, trial, found), needs, device)


def _role_of(node: fx.Node, trial: Lowering, found: Survey) -> Role:
    assert isinstance(node.target, torch._ops.OpOverload)
    if is_view(node):
        return Role.VIEW

    def is_sourceless(source: fx.Node | None) -> bool:
        if source is None or source in found.constants:
            return source is not None
        role = found.findings[source].role
        return (
            is_sourceless(source.all_input_nodes[0])
            if role is Role.VIEW
            else role is Role.SOURCELESS
        )

    if not trial.inputs or (is_cheap(node.target) and all(map(is_sourceless, trial.inputs))):
        return Role.SOURCELESS
    return Role.COMPUTED
