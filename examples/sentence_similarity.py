#!/usr/bin/env python3
"""Ranks sentences by how near they are in meaning to the first, with a published ONNX model.

    pip install huggingface_hub tokenizers numpy
    examples/sentence_similarity.py "A dog runs." "A puppy is playing." "Prices rose."

It runs the binary that CINN_LIKE names, or else the one built in this checkout.
"""

# mypy: disable-error-code="import-not-found"

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

BUILT = Path(__file__).resolve().parents[1] / "build/bin/cinn_like"
MODEL = "Xenova/all-MiniLM-L6-v2"

sentences = sys.argv[1:]
if len(sentences) < 2:
    sys.exit(__doc__)

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()  # to the longest sentence
tokens = tokenizer.encode_batch(sentences)
ids = np.array([sentence.ids for sentence in tokens])
mask = np.array([sentence.attention_mask for sentence in tokens])

with tempfile.TemporaryDirectory() as folder:
    np.savez(f"{folder}/in.npz", input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
    command = [os.environ.get("CINN_LIKE", str(BUILT)), "run"]
    command += [hf_hub_download(MODEL, "onnx/model.onnx")]
    command += [f"--inputs={folder}/in.npz", f"--outputs={folder}/out.npz"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    states = np.load(f"{folder}/out.npz")["last_hidden_state"]

# A sentence's embedding points where the mean of its tokens' states does.
embeddings = (states * mask[..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
similarities = embeddings[1:] @ embeddings[0]
for similarity, sentence in sorted(zip(similarities, sentences[1:], strict=True), reverse=True):
    print(f"{similarity:6.3f}  {sentence}")
