#!/usr/bin/env python3
"""Runs three pretrained models on real input, and compares with ONNX Runtime or PyTorch.

It downloads them from Hugging Face, and needs torch, transformers, timm, onnx, onnxscript,
onnxruntime and scikit-learn. The exit status is 1 if a model does not agree.
"""

# mypy: disable-error-code="import-not-found, import-untyped, misc"

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
import numpy as np
from harness import accuracy, cases, command, tables
from harness.accuracy import Array

# Of --check's accuracy rule, by precision.
TOLERANCES = {"float32": 1e-5, "float16": 5e-3, "bfloat16": 4e-2}


@dataclass(frozen=True)
class Case:
    model: Path
    inputs: dict[str, Array]
    # The one output, as the peer computes it.
    expected: Array
    peer: str
    # What an output means to a person. Both must say the same.
    verdict: Callable[[Array], str]


def export(module: Any, input_name: str, example: Any, path: Path) -> Path:
    from models import write_onnx

    if not path.exists():
        write_onnx(module, input_name, example, path)
    return path


def minilm(folder: Path) -> Case:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    sentences = ["A dog runs in the park.", "Prices rose again.", "A puppy is playing outside."]
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    tokens = tokenizer.encode_batch(sentences)
    ids = np.array([sentence.ids for sentence in tokens])
    mask = np.array([sentence.attention_mask for sentence in tokens])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    model = hf_hub_download(name, "onnx/model.onnx")

    def nearest(states: Array) -> str:
        sums = (states * mask[..., None]).sum(axis=1)
        return sentences[1 + np.argmax(sums[1:] @ sums[0] / np.linalg.norm(sums[1:], axis=1))]

    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    return Case(Path(model), inputs, expected, "ONNX Runtime", nearest)


def distilgpt2(folder: Path) -> Case:
    import torch
    import transformers
    from models import Classifier

    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    module = Classifier(network).eval().requires_grad_(False)
    ids = torch.tensor([tokenizer.encode("She moved from Paris to the United States of")])
    model = export(module, "input_ids", ids[:, :5].repeat(2, 1), folder / "distilgpt2.onnx")
    return Case(
        model,
        {"input_ids": ids.numpy()},
        module(ids).numpy(),
        "PyTorch",
        lambda logits: str(tokenizer.decode(logits[0, -1].argmax())).strip(),
    )


def resnet18(folder: Path) -> Case:
    import timm
    from PIL import Image
    from sklearn.datasets import load_sample_image

    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    network.eval().requires_grad_(False)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    image = prepare(Image.fromarray(load_sample_image("china.jpg")))[None]
    example = image.repeat(2, 1, 1, 1)
    model = export(network, "image", example, folder / "resnet18.onnx")
    classes = timm.data.ImageNetInfo()
    return Case(
        model,
        {"image": image.numpy()},
        network(image).numpy(),
        "PyTorch",
        lambda logits: str(classes.index_to_description(int(logits.argmax()))),
    )


CASES = {case.__name__: case for case in (minilm, distilgpt2, resnet18)}


def run(binary: Path, case: Case, flags: list[str]) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        inputs = catalog.save_inputs(case.inputs, Path(folder, "inputs.npz"))
        try:
            return np.asarray(command.run(binary, case.model, inputs, *flags)[1][0])
        except command.Failed as failure:
            raise SystemExit(f"{case.model} did not run: {failure}") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the exports are kept")
    parser.add_argument("--device", default="sim", help="default: %(default)s")
    parser.add_argument("--precision", action="append", choices=TOLERANCES, help="may be repeated")
    args = cases.parse_names(parser, CASES)
    args.folder.mkdir(parents=True, exist_ok=True)

    tables.print_heading(("model", "peer", "precision", "error", "tolerance", "answer"))
    failed = False
    for name in args.names or CASES:
        case = CASES[name](args.folder)
        for precision in args.precision or ["float32"]:
            flags = [f"--device={args.device}"]
            flags += [] if precision == "float32" else [f"--precision={precision}"]
            actual = run(args.binary, case, flags)
            found = accuracy.by_rule(actual, case.expected.astype(np.float64))
            allowed = TOLERANCES[precision]
            answer, wanted = case.verdict(actual), case.verdict(case.expected)
            failed |= not found <= allowed or answer != wanted
            answer += "" if answer == wanted else f", NOT {wanted}"
            cells = (name, case.peer, precision, f"{found:.1e}", f"{allowed:.0e}", answer)
            tables.print_row(cells)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
