"""Compiles a PyTorch module or a `torch.export` program ahead of time, and calls the result."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from .._arguments import Tensors
from .._dlpack import DEFAULT_STREAM
from .._errors import InvalidArgumentError
from .._model import Model
from ._export import Export


def compile_export(
    source: ExportedProgram | torch.nn.Module,
    example_inputs: Any,
    dynamic_shapes: Any,
    compile: Callable[..., Model],
) -> ExportedModel:
    """`compile` takes a graph and further options."""
    if isinstance(source, torch.nn.Module):
        if example_inputs is None:
            raise InvalidArgumentError("a module needs example_inputs: a tuple, or a dict by name")
        is_named = isinstance(example_inputs, Mapping)
        args = (
            ()
            if is_named
            else (example_inputs,)
            if isinstance(example_inputs, Tensor)
            else tuple(example_inputs)
        )
        args, kwargs = _distinct((args, dict(example_inputs) if is_named else None))
        trace = partial(torch.export.export, source, args, kwargs, dynamic_shapes=dynamic_shapes)
        with torch.no_grad():
            source = trace()
            if _has_buffers_twice(source):
                source = trace(strict=True)
    elif _has_buffers_twice(source):
        raise InvalidArgumentError(
            "the program has a buffer as a constant too, so PyTorch cannot tell what it changes; "
            "export it with strict=True"
        )
    elif example_inputs is not None or dynamic_shapes is not None:
        raise InvalidArgumentError(
            "an exported program has its own example_inputs and dynamic_shapes"
        )
    export = Export(source)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.safetensors")
        save_file(_apart(export.weights), path)
        model = compile(
            export.graph, weights=path if export.weights else None, in_place=export.in_place
        )
    return ExportedModel(model, export, source)


def _distinct(examples: Any) -> Any:
    """Tracing would take a tensor that is given twice for one input."""
    seen: set[int] = set()

    def own(tensor: Tensor) -> Tensor:
        is_new = (address := tensor.untyped_storage().data_ptr()) not in seen
        seen.add(address)
        return tensor if is_new else tensor.clone()

    return pytree.tree_map_only(Tensor, own, examples)


def _overlap(a: Tensor, b: Tensor) -> bool:
    """Whether the stretches of memory that they span do."""

    def end(x: Tensor) -> int:
        last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.element_size() * (x.numel() > 0)

    return max(a.data_ptr(), b.data_ptr()) < min(end(a), end(b))


def _has_buffers_twice(program: ExportedProgram) -> bool:
    """Tracing that is not strict makes a constant of a buffer that it reaches through an object
    other than a module, such as a cache of transformers'."""
    tensors = program.state_dict | program.constants

    def storages(kind: InputKind) -> set[int]:
        specs = program.graph_signature.input_specs
        return {tensors[s.target].untyped_storage().data_ptr() for s in specs if s.kind is kind}

    return bool(storages(InputKind.BUFFER) & storages(InputKind.CONSTANT_TENSOR) - {0})


def _apart(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Dense, on the host, and each in memory of its own, as a file needs them."""
    found, seen = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        is_shared = storage.data_ptr() in seen or storage.nbytes() != tensor.nbytes
        seen.add(storage.data_ptr())
        found[name] = tensor.to("cpu", copy=is_shared).contiguous()
    return found


class ExportedModel(Model):
    """A call takes and returns what the module does, and updates `state`, its changing buffers.

    `run`, like the saved file, takes the flat `inputs` and gives the `outputs`, state included.
    """

    def __init__(self, model: Model, export: Export, program: ExportedProgram) -> None:
        vars(self).update(vars(model))
        self.state = {
            name: x.clone(memory_format=torch.contiguous_format) for name, x in export.state.items()
        }
        self._arguments, self._returns, self._in_place = (
            export.arguments,
            export.returns,
            export.in_place,
        )
        self._sizes = export.returned_sizes
        self._given, self._returned = program.call_spec.in_spec, program.call_spec.out_spec
        self._parameters = program.module_call_graph[0].signature.forward_arg_names or []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._flattened(args, kwargs)
        for changed in given.keys() & self._in_place.values():
            for name, other in given.items():
                if name != changed and _overlap(given[changed], other):
                    raise InvalidArgumentError(
                        f"the model changes {changed!r}, which overlaps {name!r}"
                    )
        given |= self.state
        inputs = {name: x.detach().contiguous() for name, x in given.items()}
        device = next((x.device for x in inputs.values()), torch.device("cpu"))
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
        sources = Tensors(stream or DEFAULT_STREAM)
        self._add_inputs(inputs, sources)
        outputs = {
            spec.name: torch.empty(shape, dtype=getattr(torch, spec.dtype), device=device)
            if spec.in_place_of is None
            else inputs[self._in_place[spec.name]]
            for spec, shape in zip(self.outputs, self._output_shapes(sources.packed()), strict=True)
        }
        self.run(inputs, out=outputs, stream=stream)
        for output, name in self._in_place.items():
            if outputs[output].data_ptr() != given[name].data_ptr():
                given[name].detach().copy_(outputs[output])
        outputs |= {name: outputs[name].item() for name in self._sizes}  # type: ignore[misc]
        results = [outputs[x] if isinstance(x, str) else x[0] for x in self._returns]
        return pytree.tree_unflatten(results, self._returned)

    def _flattened(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
        """Each argument may come by position or by name, however the example gave it."""
        positional, named = self._given.children()
        names = self._parameters or [*map(str, range(positional.num_children)), *named.context]
        values = dict(zip(names, args, strict=False)) | dict(kwargs)
        if len(args) + len(kwargs) != len(names) or values.keys() != set(names):
            raise InvalidArgumentError(f"the model takes the arguments {names}")
        call = (
            tuple(values[n] for n in names[: positional.num_children]),
            {n: values[n] for n in named.context},
        )
        try:
            leaves = self._given.flatten_up_to(call)
        except ValueError as error:
            raise InvalidArgumentError(
                f"the arguments are not nested as the example's: {error}"
            ) from None
        tensors = {}
        for traced, leaf in zip(self._arguments, leaves, strict=True):
            if isinstance(traced, str):
                tensors[traced] = torch.as_tensor(leaf)
            elif isinstance(leaf, Tensor) or leaf != traced[0]:
                raise InvalidArgumentError(
                    f"an argument is {leaf!r}, but the model was exported for {traced[0]!r}"
                )
        return tensors
