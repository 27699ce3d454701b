#!/usr/bin/env python3
"""Whole models at their published widths, with random float16 weights, and their ONNX exports.

Run it to export them. It needs torch, transformers, onnx and onnxscript.
"""

# mypy: disable-error-code="import-not-found, import-untyped, misc"

import argparse
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

# Prime, so that no two rows of a weight are alike.
NOISE_LENGTH = 1_000_003
IMAGE = (3, 224, 224)


@dataclass(frozen=True)
class Model:
    build: Callable[[], Any]
    # The benchmark's sizes. A model without a sequence takes images.
    batch: int
    sequence: int | None = None


def bert(layers: int) -> Any:
    return transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=layers))


def gpt2() -> Any:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, use_cache=False))


def llama3() -> Any:
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        vocab_size=128256,
        intermediate_size=14336,
        num_key_value_heads=8,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def vit() -> Any:
    config = transformers.ViTConfig(num_hidden_layers=2, num_labels=1000)
    return transformers.ViTForImageClassification(config)


def resnet18() -> Any:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return transformers.ResNetForImageClassification(config)


MODELS = {
    "bert": Model(lambda: bert(2), 8, 512),
    "gpt2": Model(gpt2, 8, 1024),
    "llama": Model(llama3, 4, 2048),
    "vit": Model(vit, 64),
    "resnet18": Model(resnet18, 64),
    "bert12": Model(lambda: bert(12), 8, 512),
}


class Classifier(torch.nn.Module):
    """A model as a function from one tensor to its logits."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> Any:
        return self.network(x).logits


def fill_with_noise(network: torch.nn.Module) -> None:
    """Makes every weight differ from the others, or a compiler would merge or drop some."""
    noise = torch.randn(2 * NOISE_LENGTH, generator=torch.Generator().manual_seed(0))
    statistics = ((key, x) for key, x in network.named_buffers() if ".running_" in key)
    for number, (key, tensor) in enumerate(itertools.chain(network.named_parameters(), statistics)):
        is_gain = tensor.ndim == 1 and key.endswith(("weight", "running_var"))
        period = (noise[number : number + NOISE_LENGTH] * 0.02 + is_gain).to(tensor.dtype)
        for part in tensor.detach().view(-1).split(NOISE_LENGTH):
            part.copy_(period[: len(part)])


def build(name: str) -> Classifier:
    """The model on the CPU, ready for inference. Every call gives the same weights."""
    from transformers.initialization import no_init_weights

    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float16)
    try:
        with no_init_weights():
            network = MODELS[name].build()
    finally:
        torch.set_default_dtype(before)
    network.tie_weights()
    fill_with_noise(network)
    model = Classifier(network)
    model.eval().requires_grad_(False)
    return model


def example_input(name: str, batch: int, sequence: int | None = None) -> torch.Tensor:
    """Images, or tokens without padding, of the benchmark's length unless one is given."""
    generator = torch.Generator().manual_seed(1)
    length = MODELS[name].sequence
    if length is None:
        return torch.randn(batch, *IMAGE, generator=generator).half()
    return torch.randint(30000, (batch, sequence or length), generator=generator)


def export(name: str, folder: Path) -> Path:
    """Writes NAME.onnx and its weights unless they are there. Batch and sequence stay open."""
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    axes = {0: "batch", 1: "sequence"} if MODELS[name].sequence else {0: "batch"}
    torch.onnx.export(
        build(name),
        (example_input(name, 2, 11),),
        path,
        input_names=["x"],
        output_names=["logits"],
        dynamic_shapes=[axes],
        opset_version=18,
        # Batch norm is left for the compiler to fold.
        optimize=name != "resnet18",
        verbose=False,
    )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exports go; all take 4 GB")
    parser.add_argument("names", nargs="*", help=f"by default, all of {', '.join(MODELS)}")
    args = parser.parse_args()
    if unknown := sorted(set(args.names) - set(MODELS)):
        parser.error(f"no such model: {', '.join(unknown)}")
    for name in args.names or MODELS:
        print(export(name, args.folder), flush=True)


if __name__ == "__main__":
    main()
