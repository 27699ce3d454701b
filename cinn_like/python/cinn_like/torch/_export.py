"""From a `torch.export` program to one graph of ours, with its weights and its state."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from .._errors import UnsupportedError
from .._graph import Value
from ._complex import split_complex_numbers
from ._decompositions import DECOMPOSITIONS
from ._export_sizes import Dimensions
from ._lowering import SEED_STEP, Lowering
from ._names import describe
from ._ops import Operand, Unsupported
from ._ops.table import LOWERINGS
from ._ops.term import type_name
from ._sizes import SCALARS

aten = torch.ops.aten

_OWN_CHANGES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_CHANGES = (*_OWN_CHANGES, OutputKind.USER_INPUT_MUTATION)
_MOST_OPS_SHOWN = 20


def _lstm(*args: Any) -> tuple[Tensor, ...]:
    """PyTorch's decomposition gives the last states an axis more than the op does."""
    y, *states = decomposition_table[aten.lstm.input](*args)
    return y, *(state.flatten(0, -3) for state in states)


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """Nothing can fall back, so an op that we lack takes PyTorch's own decomposition."""
    table = torch.export.default_decompositions().materialize()
    lacking = {op: f for op, f in table.items() if str(op) not in LOWERINGS}
    try:
        with warnings.catch_warnings():
            # PyTorch warns of its own use of a deprecated class.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            decomposed: ExportedProgram = program.run_decompositions(
                lacking | DECOMPOSITIONS | {aten.lstm.input: _lstm}
            )
    except AssertionError as error:
        raise UnsupportedError(
            f"PyTorch cannot decompose the program: {error}. It fails so if changed buffers share "
            "memory, and for a loaded program with a derived Dim, for which give the module itself"
        ) from error
    return decomposed


class Export(Lowering):
    """Every tensor of the graph is dense, whatever its strides were."""

    has_constant_weights = True

    def __init__(self, exported: ExportedProgram) -> None:
        super().__init__({})
        # By the graph's inputs: those to be compiled in, and the first values of those that change.
        self.weights: dict[str, Tensor] = {}
        self.state: dict[str, Tensor] = {}
        # The outputs that replace inputs, and those inputs.
        self.in_place: dict[str, str] = {}
        # For each of the module's flattened arguments and results: its name in the graph, or the
        # Python value that was traced in a list of its own.
        self.arguments: list[str | list[Any]] = []
        self.returns: list[str | list[Any]] = []
        self.returned_sizes: list[str] = []
        # By the name that PyTorch has for a weight or a buffer, that of its input.
        self._names: dict[str, str] = {}
        self._refusals: list[str] = []

        program = _decomposed(exported)
        split_complex_numbers(program.graph)
        self._add_inputs(program)
        self._add_nodes(program.graph_module)
        if self._refusals:
            shown = list(dict.fromkeys(self._refusals))[:_MOST_OPS_SHOWN]
            raise UnsupportedError("\n  ".join(["cinn_like cannot export these ops:", *shown]))
        self._add_outputs(program)

    def extent(self, size: Any) -> int | str:
        return self._dimensions.extent(size)

    def seed(self) -> Value:
        return self.graph.op("mul", self.graph.op("add", self.graph.op("draw"), 1), SEED_STEP)

    def scalar(self, value: torch.SymInt | torch.SymFloat | torch.SymBool) -> Value:
        if not isinstance(value, torch.SymFloat):
            raise Unsupported("a number depends on the data, or is not arithmetic on sizes")
        return self._dimensions.real(value.node.expr)

    def _add_inputs(self, program: ExportedProgram) -> None:
        signature, tensors = program.graph_signature, program.state_dict | program.constants
        pairs = list(
            zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
        )
        given = {node.name: node for spec, node in pairs if spec.kind is InputKind.USER_INPUT}
        fakes = {
            name: x for name, node in given.items() if isinstance(x := node.meta.get("val"), Tensor)
        }
        self._dimensions = Dimensions(self.graph, program, fakes)
        try:
            self._dimensions.require_guards()
            for name, node in given.items():
                if isinstance(node.meta.get("val"), SCALARS):
                    raise Unsupported(f"its input {name!r} is a dynamic number; make it a tensor")
                self.arguments.append(name if name in fakes else [node.meta.get("val")])
                if name in fakes:
                    self._declare(node, name)
            changed = {spec.target for spec in signature.output_specs if spec.kind in _OWN_CHANGES}
            shared: dict[Any, fx.Node] = {}
            for spec, node in pairs:
                if spec.kind is InputKind.USER_INPUT or not (node.users or spec.target in changed):
                    continue
                if not isinstance(tensor := tensors.get(spec.target), Tensor):
                    raise Unsupported(f"its input {node.name!r} is not a tensor")
                # Tied weights are stored once.
                key = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
                if (
                    spec.target not in changed
                    and (twin := shared.setdefault(key, node)) is not node
                ):
                    node.replace_all_uses_with(twin)
                else:
                    self._add_tensor(
                        node,
                        str(spec.target),
                        tensor,
                        self.state if spec.target in changed else self.weights,
                    )
        except Unsupported as refusal:
            raise UnsupportedError(f"cinn_like cannot export the program: {refusal}") from None

    def _declare(self, node: fx.Node, name: str) -> None:
        fake = node.meta["val"]
        value = self.graph.input(name, type_name(fake.dtype), [self.extent(n) for n in fake.shape])
        self.results[node] = Operand(value, fake.dtype, tuple(fake.shape))

    def _add_tensor(
        self, node: fx.Node, name: str, tensor: Tensor, kept: dict[str, Tensor]
    ) -> None:
        """A complex one is stored as its parts, if only those are read."""
        if tensor.is_complex() and all(u.target is aten.view_as_real.default for u in node.users):
            node, *others = node.users
            for other in others:
                other.replace_all_uses_with(node)
                node.graph.erase_node(other)
            tensor = torch.view_as_real(tensor)
        target, name = name, f"self.{name}" if name in self.arguments else name
        self._names[target] = name
        self._declare(node, name)
        kept[name] = tensor.detach()

    def _add_nodes(self, module: fx.GraphModule) -> None:
        for node in module.graph.nodes:
            value = node.meta.get("val")
            if (
                node.op in ("placeholder", "output")
                or node in self.results
                or isinstance(value, (*SCALARS, int, float))
            ):
                continue
            try:
                self._add_node(module, node)
            except Unsupported as refusal:
                # Its readers have nothing of their own to report.
                if all(
                    x in self.results or not isinstance(x.meta.get("val"), Tensor | tuple | list)
                    for x in node.all_input_nodes
                ):
                    self._refusals.append(f"{describe(node)}: {refusal}")

    def _add_node(self, module: fx.GraphModule, node: fx.Node) -> None:
        if node.op == "get_attr":
            if isinstance(found := operator.attrgetter(str(node.target))(module), Tensor):
                with unset_fake_temporarily():
                    self._add_tensor(node, f"constant {len(self.weights)}", found, self.weights)
        elif node.target is torch.ops.higher_order.cond:
            self.results[node] = self._branch(module, node)
        elif node.target is aten._assert_scalar.default:
            condition = node.args[0].meta["val"] if isinstance(node.args[0], fx.Node) else True
            if isinstance(condition, torch.SymBool):
                self._dimensions.require(condition.node.expr)
        elif node.target in (
            aten._assert_tensor_metadata.default,
            aten.sym_constrain_range_for_size.default,
        ):
            pass
        elif node.target is operator.getitem or (
            isinstance(node.target, torch._ops.OpOverload) and node.meta.get("val") is not None
        ):
            self.add(node)
        else:
            raise Unsupported("we have no code for this op")

    def _argument(self, node: fx.Node) -> Any:
        if isinstance(value := node.meta.get("val"), (*SCALARS, int, float)):
            return value
        if node not in self.results:
            raise Unsupported("an operand could not be lowered")
        return self.results[node]

    def _branch(self, module: fx.GraphModule, node: fx.Node) -> list[Operand]:
        arguments: Sequence[Any] = node.args
        condition, when_true, when_false, operands = arguments
        assert isinstance(condition, fx.Node)
        if not isinstance(condition.meta["val"], Tensor):
            raise Unsupported("its condition is not a tensor")

        def body(called: Any) -> list[Value]:
            inner = getattr(module, called.target)
            for parameter, operand in zip(
                inner.graph.find_nodes(op="placeholder"), operands, strict=True
            ):
                self.results[parameter] = self._argument(operand)
            self._add_nodes(inner)
            return [self._argument(x).value for x in inner.graph.output_node().args[0]]

        with self.graph.named(describe(node)):
            holds = self.graph.op("cast", self._argument(condition).value, to="bool")
            values = self.graph.branch(holds, lambda: body(when_true), lambda: body(when_false))
        return [
            Operand(v, x.dtype, tuple(x.shape))
            for v, x in zip(values, node.meta["val"], strict=True)
        ]

    def _add_outputs(self, program: ExportedProgram) -> None:
        nodes: Any = program.graph.output_node().args[0]
        pairs = list(zip(program.graph_signature.output_specs, nodes, strict=True))
        for spec, node in sorted(pairs, key=lambda pair: pair[0].kind in _CHANGES):
            name = f"output_{len(self.returns)}"
            if spec.kind in _CHANGES:
                is_argument = spec.kind is OutputKind.USER_INPUT_MUTATION
                changed = str(spec.target) if is_argument else self._names[spec.target]
                self.in_place[name := f"new {changed}"] = changed
            else:
                self.returns.append(name if isinstance(node, fx.Node) else [node])
            if isinstance(node, fx.Node):
                result = self._argument(node)
                if isinstance(result, Operand):
                    self.graph.output(name, result.value)
                else:
                    self.returned_sizes.append(name)
                    self.graph.output(name, self.graph.op("extent", value=self.extent(result)))
