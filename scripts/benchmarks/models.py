#!/usr/bin/env python3
"""Whole models at their published widths, with random float16 weights, and their ONNX exports.

Run it to export them. It needs torch, transformers, onnx and onnxscript.
"""

# mypy: disable-error-code="import-not-found, import-untyped, misc, no-untyped-call"

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from harness import cases

# Prime, so that no two rows of a weight are alike.
NOISE_LENGTH = 1_000_003
IMAGE = (3, 224, 224)


@dataclass(frozen=True)
class Model:
    architecture: str
    # On top of the library's defaults, which are the base widths.
    settings: dict[str, Any]
    # On top of those, for checks that must be quick.
    tiny_settings: dict[str, Any]
    # The benchmark's sizes. A model without a sequence takes images.
    batch: int
    sequence: int | None = None

    def build(self, **changes: Any) -> Any:
        kind = getattr(transformers, self.architecture)
        return kind(kind.config_class(**self.settings | changes))


TINY_IMAGE = (3, 48, 48)
TINY_VOCABULARY = 211
TINY_CLASSES = 10
TINY_BLOCKS = {"hidden_size": 48, "num_attention_heads": 4, "intermediate_size": 136}
TINY_TEXT = {"vocab_size": TINY_VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
TWO_LAYERS = {"num_hidden_layers": 2}
LLAMA3 = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}
RESNET18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}

MODELS = {
    "bert": Model("BertForMaskedLM", TWO_LAYERS, TINY_BLOCKS | TINY_TEXT, 8, 512),
    "gpt2": Model(
        "GPT2LMHeadModel",
        {"n_layer": 2, "use_cache": False},
        {"n_embd": 48, "n_head": 4} | TINY_TEXT,
        8,
        1024,
    ),
    "llama": Model(
        "LlamaForCausalLM",
        TWO_LAYERS | LLAMA3 | {"use_cache": False},
        TINY_BLOCKS | TINY_TEXT | {"num_key_value_heads": 2},
        4,
        2048,
    ),
    "vit": Model(
        "ViTForImageClassification",
        TWO_LAYERS | {"num_labels": 1000},
        TINY_BLOCKS | {"image_size": TINY_IMAGE[1], "patch_size": 8, "num_labels": TINY_CLASSES},
        64,
    ),
    "resnet18": Model(
        "ResNetForImageClassification",
        RESNET18 | {"num_labels": 1000},
        {"embedding_size": 12, "hidden_sizes": [12, 20, 28, 36], "num_labels": TINY_CLASSES},
        64,
    ),
    "bert12": Model("BertForMaskedLM", {}, TINY_BLOCKS | TINY_TEXT, 8, 512),
}
FIVE = ("bert", "gpt2", "llama", "vit", "resnet18")


class Classifier(torch.nn.Module):
    """A model as a function from its input, and its mask of padding if any, to its logits."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        return self.network(x, **({} if mask is None else {"attention_mask": mask})).logits


def fill_with_noise(network: torch.nn.Module) -> None:
    """Makes every weight differ from the others, or a compiler would merge or drop some."""
    noise = torch.randn(2 * NOISE_LENGTH, generator=torch.Generator().manual_seed(0))
    statistics = ((key, x) for key, x in network.named_buffers() if ".running_" in key)
    for number, (key, tensor) in enumerate(itertools.chain(network.named_parameters(), statistics)):
        is_gain = tensor.ndim == 1 and key.endswith(("weight", "running_var"))
        period = (noise[number : number + NOISE_LENGTH] * 0.02 + is_gain).to(tensor.dtype)
        for part in tensor.detach().view(-1).split(NOISE_LENGTH):
            part.copy_(period[: len(part)])


def build(name: str, narrow: bool = False) -> Classifier:
    """The model on the CPU, ready for inference. Every call gives the same weights."""
    from transformers.initialization import no_init_weights

    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float16)
    try:
        with no_init_weights():
            network = MODELS[name].build(**MODELS[name].tiny_settings if narrow else {})
    finally:
        torch.set_default_dtype(before)
    network.tie_weights()
    fill_with_noise(network)
    model = Classifier(network)
    model.eval().requires_grad_(False)
    return model


def tiny(name: str, dropout: bool = False) -> Classifier:
    """The model at narrow widths, in float32, ready for training."""
    torch.manual_seed(0)
    network = MODELS[name].build(**MODELS[name].tiny_settings)
    with torch.no_grad():  # Gains of one and biases of zero would hide mistakes.
        for tensor in network.parameters():
            tensor += torch.randn_like(tensor) * (0.1 if tensor.ndim <= 2 else 0.01)
    model = Classifier(network).train()
    if not dropout:
        remove_dropout(model)
    return model


def remove_dropout(model: torch.nn.Module) -> None:
    """Each compiler draws random numbers in its own way, so results with it cannot be compared."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def tiny_batch(name: str, batch: int, sequence: int) -> tuple[torch.Tensor, ...]:
    """The labels, and then the inputs. Sentences are padded."""
    random = torch.Generator().manual_seed(batch)
    if MODELS[name].sequence is None:
        labels = torch.randint(TINY_CLASSES, (batch,), generator=random)
        return labels, torch.randn(batch, *TINY_IMAGE, generator=random)
    labels, tokens = (
        torch.randint(TINY_VOCABULARY, (batch, sequence), generator=random) for _ in range(2)
    )
    lengths = sequence - 2 * torch.arange(batch)
    return labels, tokens, (torch.arange(sequence) < lengths[:, None]).long()


def with_loss(model: Any, labels: torch.Tensor, *inputs: torch.Tensor) -> tuple[Any, Any]:
    """The loss and the logits."""
    logits = model(*inputs)
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten()), logits


def example_input(
    name: str, batch: int, sequence: int | None = None, narrow: bool = False
) -> torch.Tensor:
    """Images, or tokens without padding, of the benchmark's length unless one is given."""
    generator = torch.Generator().manual_seed(1)
    length = MODELS[name].sequence
    if length is None:
        return torch.randn(batch, *TINY_IMAGE if narrow else IMAGE, generator=generator).half()
    tokens = TINY_VOCABULARY if narrow else 30000
    return torch.randint(tokens, (batch, sequence or length), generator=generator)


def write_onnx(module: Any, input_name: str, example: torch.Tensor, path: Path) -> None:
    """The example is images or tokens. Their batch stays open, as does the tokens' sequence."""
    torch.onnx.export(
        module,
        (example,),
        path,
        input_names=[input_name],
        output_names=["logits"],
        dynamic_shapes=[{0: "batch", 1: "sequence"} if example.ndim == 2 else {0: "batch"}],
        opset_version=18,
        # Batch norm is left for the compiler to fold.
        optimize=not any(isinstance(part, torch.nn.BatchNorm2d) for part in module.modules()),
        verbose=False,
    )


def export(name: str, folder: Path, narrow: bool = False) -> Path:
    """Writes NAME.onnx and its weights unless they are there."""
    path = folder / (f"narrow_{name}.onnx" if narrow else f"{name}.onnx")
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    write_onnx(build(name, narrow), "x", example_input(name, 2, 11, narrow), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exports go; all take 4 GB")
    args = cases.parse_names(parser, MODELS, binary=False)
    for name in args.names or MODELS:
        print(export(name, args.folder), flush=True)


if __name__ == "__main__":
    main()
