"""Imports what the tests and the benchmarks need, and prints the versions.

It fails if PyTorch cannot use the card, since tests that need it to would only be skipped.
"""

import importlib
import os
import platform

MODULES = (
    "cinn_like",
    "numpy",
    "ml_dtypes",
    "onnx",
    "pytest",
    "torch",
    "transformers",
    # PyTorch's samples for its ops need this, which imports expecttest.
    "torch.testing._internal.common_utils",
)


def main() -> None:
    print("Python", platform.python_version())
    for name in MODULES:
        if version := getattr(importlib.import_module(name), "__version__", None):
            print(name, version)
    sees_gpu = importlib.import_module("torch").cuda.is_available()
    if not sees_gpu and "CINN_LIKE_TEST_REHEARSAL" not in os.environ:
        raise SystemExit("PyTorch sees no GPU")


if __name__ == "__main__":
    main()
