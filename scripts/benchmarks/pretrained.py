#!/usr/bin/env python3
"""Runs three pretrained models on real input, and compares with ONNX Runtime or PyTorch.

It downloads them from Hugging Face, and needs torch, transformers, timm, onnx, onnxscript,
onnxruntime and scikit-learn. The exit status is 1 if a model does not agree.
"""

# mypy: disable-error-code="import-not-found, import-untyped, misc"

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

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


def export(module: Any, name: str, example: Any, axes: dict[int, str], path: Path) -> Path:
    import torch

    if not path.exists():
        torch.onnx.export(
            module,
            (example,),
            path,
            input_names=[name],
            output_names=["logits"],
            dynamic_shapes=[axes],
            opset_version=18,
            # Batch norm is left for the compiler to fold.
            optimize=name != "image",
            verbose=False,
        )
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
    axes = {0: "batch", 1: "sequence"}
    model = export(module, "input_ids", ids[:, :5].repeat(2, 1), axes, folder / "distilgpt2.onnx")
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
    model = export(network, "image", example, {0: "batch"}, folder / "resnet18.onnx")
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
        inputs, outputs = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(inputs, allow_pickle=False, **case.inputs)
        words = [str(binary), "run", str(case.model), f"--inputs={inputs}", f"--outputs={outputs}"]
        if status := subprocess.run(words + flags, stdout=subprocess.DEVNULL).returncode:
            raise SystemExit(f"{case.model} did not run: exit status {status}")
        with np.load(outputs) as results:
            return np.asarray(results[results.files[0]])


def error(actual: Array, expected: Array) -> float:
    """The least tolerance at which the accuracy rule passes."""
    wide = expected.astype(np.float64)
    return float(np.max(np.abs(actual - wide) / (np.abs(wide) + np.sqrt(np.mean(wide**2)))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the exports are kept")
    parser.add_argument("--device", default="sim", help="default: %(default)s")
    parser.add_argument("--precision", action="append", choices=TOLERANCES, help="may be repeated")
    args = catalog.parse_arguments(parser, CASES)
    args.folder.mkdir(parents=True, exist_ok=True)

    catalog.print_heading(("model", "peer", "precision", "error", "tolerance", "answer"))
    failed = False
    for name in args.names or CASES:
        case = CASES[name](args.folder)
        for precision in args.precision or ["float32"]:
            flags = [f"--device={args.device}"]
            flags += [] if precision == "float32" else [f"--precision={precision}"]
            actual = run(args.binary, case, flags)
            found, allowed = error(actual, case.expected), TOLERANCES[precision]
            answer, wanted = case.verdict(actual), case.verdict(case.expected)
            failed |= not found <= allowed or answer != wanted
            answer += "" if answer == wanted else f", NOT {wanted}"
            cells = (name, case.peer, precision, f"{found:.1e}", f"{allowed:.0e}", answer)
            catalog.print_row(cells)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
