#!/usr/bin/env python3
"""Runs two Paddle models through paddle2onnx and cinn_like, and compares them with Paddle.

    pip install paddlepaddle paddle2onnx
    examples/paddle_models.py

`compile_paddle` is the whole recipe.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle2onnx

import cinn_like


def compile_paddle(layer: Any, *shapes: list[int | None]) -> cinn_like.Model:
    """Takes the shape of each float32 input, with None for an open dimension."""
    layer.eval()
    with tempfile.TemporaryDirectory() as folder:
        stem = Path(folder, "model")
        paddle.jit.save(layer, str(stem), [paddle.static.InputSpec(shape) for shape in shapes])
        paddle2onnx.export(f"{stem}.json", f"{stem}.pdiparams", f"{stem}.onnx", opset_version=17)
        return cinn_like.compile(f"{stem}.onnx")


def compare(name: str, layer: Any, declared: list[int | None], shapes: list[list[int]]) -> None:
    model = compile_paddle(layer, declared)
    for shape in shapes:
        x = paddle.randn(shape)
        expected = layer(x).numpy()
        error = np.abs(model(x.numpy()) - expected).max() / np.abs(expected).max()
        print(f"{name} {shape}: the largest error is {error:.1e} of the largest value")
        if not error < 1e-4:
            raise SystemExit("That is too much.")


def main() -> None:
    paddle.seed(0)
    encoder = paddle.nn.TransformerEncoderLayer(256, 8, 1024, activation="gelu")
    compare("transformer layer", encoder, [None, None, 256], [[2, 50, 256], [1, 7, 256]])
    net = paddle.vision.models.mobilenet_v3_small()
    # Its weights are random, so its batch norms first need statistics that suit them.
    with paddle.no_grad():
        for _ in range(100):
            net(paddle.randn([4, 3, 64, 64]))
    compare("MobileNetV3", net, [None, 3, 224, 224], [[1, 3, 224, 224], [3, 3, 224, 224]])


if __name__ == "__main__":
    main()
