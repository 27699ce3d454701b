#!/usr/bin/env python3
"""Holds the torch.compile backend against eager PyTorch on five models at narrow widths.

With fixed and with symbolic sizes, it compares the logits of an inference, the gradients and the
buffers of a training step, and the losses of 20 steps of AdamW.
The exit status is 1 if a result differs, a new size recompiles, or a transformer leaves any
op to PyTorch.
"""

# mypy: disable-error-code="import-not-found"

import argparse
import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import harness.tree_package  # noqa: F401
import models
import torch
from cinn_like.torch import backend
from cinn_like.torch._report import recording
from harness import cases, tables
from torch import Tensor

# In the accuracy rule, against eager PyTorch in the same float32.
TOLERANCE = 1e-4
# Against eager PyTorch in float64. In float32, one ReLU that rounding flips can lead it astray.
LOSS_TOLERANCE = 1e-3
STEPS = 20
SIZES = ((5, 21), (3, 13))
COLUMNS = ("model", "sizes", "logits", "gradients", "loss", "eager's", "regions", "left to PyTorch")


@dataclass
class Outcome:
    """The errors are the least tolerances that pass."""

    logits: float = 0
    gradients: float = 0
    # These two are relative to the losses of eager PyTorch in float64.
    loss: float = 0
    eager_loss: float = 0
    graphs: int = 0
    regions: int = 0
    forward_fallbacks: frozenset[str] = frozenset()
    backward_fallbacks: frozenset[str] = frozenset()


def error_of(actual: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """A gradient that is all rounding, as a key's bias has, is held to the others' scale."""
    pairs = [
        (a.detach().double(), e.detach().double()) for a, e in zip(actual, expected, strict=True)
    ]
    scales = [e.square().mean().sqrt() for _, e in pairs]
    floor = 0.01 * max(scales)
    errors = [
        ((a - e).abs() / (e.abs() + max(scale, floor))).max()
        for (a, e), scale in zip(pairs, scales, strict=True)
    ]
    return float(torch.stack(errors).max())


def gradients(step: Any, model: Any, batch: list[Tensor]) -> list[Tensor]:
    return list(torch.autograd.grad(step(model, *batch)[0], list(model.parameters())))


def losses(step: Any, model: Any, batches: list[list[Tensor]]) -> Tensor:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    found = []
    for number in range(STEPS):
        optimizer.zero_grad()
        loss, _ = step(model, *batches[number % len(batches)])
        loss.backward()
        optimizer.step()
        found.append(loss.detach())
    return torch.stack(found)


def compare(name: str, dynamic: bool, device: str, inference: bool = True) -> Outcome:
    torch.compiler.reset()
    place = "cpu" if device == "sim" else device
    options: dict[str, Any] = {"device": "sim" if device == "sim" else "auto"}
    eager = models.tiny(name).to(place)
    ours = copy.deepcopy(eager)
    step = torch.compile(models.with_loss, backend=backend, dynamic=dynamic, options=options)
    sizes = SIZES if dynamic else SIZES[:1]
    batches = [[x.to(place) for x in models.tiny_batch(name, *size)] for size in sizes]

    outcome = Outcome()
    with recording() as reports:
        for batch in batches:
            expected = gradients(models.with_loss, eager, batch)
            errors = [error_of(gradients(step, ours, batch), expected)]
            buffers = zip(ours.buffers(), eager.buffers(), strict=True)
            errors += [error_of([a], [e]) for a, e in buffers if e.any()]
            outcome.gradients = max(outcome.gradients, *errors)
        with torch.no_grad():
            for batch in batches if inference else ():
                logits = step(ours.eval(), *batch)[1], models.with_loss(eager.eval(), *batch)[1]
                outcome.logits = max(outcome.logits, error_of(logits[:1], logits[1:]))
        doubled = [[x.double() if x.is_floating_point() else x for x in batch] for batch in batches]
        exact = losses(models.with_loss, copy.deepcopy(eager).double().train(), doubled)
        outcome.loss, outcome.eager_loss = (
            float((losses(function, model.train(), batches) / exact - 1).abs().max())
            for function, model in ((step, ours), (models.with_loss, eager))
        )
    outcome.graphs = len(reports)
    outcome.regions = sum(len(report.regions) for report in reports)
    left = [(r.phase == "backward", f.op) for r in reports for f in r.fallbacks]
    outcome.forward_fallbacks = frozenset(op for is_backward, op in left if not is_backward)
    outcome.backward_fallbacks = frozenset(op for is_backward, op in left if is_backward)
    return outcome


def shortfalls(name: str, outcome: Outcome) -> list[str]:
    unexpected = outcome.forward_fallbacks | outcome.backward_fallbacks
    found = {
        "the logits differ": not outcome.logits <= TOLERANCE,
        "the gradients differ": not outcome.gradients <= TOLERANCE,
        "the losses differ": not outcome.loss <= LOSS_TOLERANCE,
        "it recompiled": outcome.graphs > 3,
        f"{', '.join(sorted(unexpected))} fell back": name != "resnet18" and bool(unexpected),
    }
    return [shortfall for shortfall, holds in found.items() if holds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "sim", "cuda"), default="cpu")
    parser.add_argument("--sizes", choices=("static", "dynamic"), help="by default, both")
    args = cases.parse_names(parser, models.FIVE, binary=False)
    torch.backends.cudnn.allow_tf32 = False

    tables.print_heading(COLUMNS)
    failures = []
    for name in args.names or models.FIVE:
        for sizes in [args.sizes] if args.sizes else ["static", "dynamic"]:
            outcome = compare(name, sizes == "dynamic", args.device)
            figures = outcome.logits, outcome.gradients, outcome.loss, outcome.eager_loss
            errors = (f"{error:.1e}" for error in figures)
            left = sorted(outcome.forward_fallbacks | outcome.backward_fallbacks)
            tables.print_row((name, sizes, *errors, outcome.regions, ", ".join(left) or "nothing"))
            failures += [f"{name}, {sizes}: {line}" for line in shortfalls(name, outcome)]
    return tables.exit_status(failures)


if __name__ == "__main__":
    raise SystemExit(main())
