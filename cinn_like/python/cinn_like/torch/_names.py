"""Names a node of a traced graph as its author would look for it."""

from __future__ import annotations

import operator
import re
from pathlib import Path

import torch
from torch import fx

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent) + "/"
_LOOK_UP = re.compile(r"(?:\._modules)?\['([^']*)'\]")
_ROOT = re.compile(r"^([LG]\.)?(self|args\[0\]|__import_\w+)\.|^[LG]\.")


def op_name(node: fx.Node) -> str:
    """Such as "addmm", or "mylib.rotate" outside ATen."""
    if node.target is operator.getitem:
        return op_name(node.all_input_nodes[0])
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target.overloadpacket).removeprefix("aten.")
    return str(getattr(node.target, "__name__", node.target))


def module_path(node: fx.Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return ""
    path, _ = next(reversed(stack.values()))
    # Dynamo spells it as code, such as L['self'].layers._modules['0'].
    return _ROOT.sub("", _LOOK_UP.sub(r".\1", path))


def _source_line(node: fx.Node) -> str:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    return f"{Path(own[-1][0]).name}:{own[-1][1]}" if own else ""


def describe(node: fx.Node) -> str:
    """Such as "encoder.layer.0.output.dense: addmm (modeling_bert.py:351)"."""
    path, line = module_path(node), _source_line(node)
    return (f"{path}: " if path else "") + op_name(node) + (f" ({line})" if line else "")
