"""Tells the library of NVIDIA's wheels, which only Python knows how to find."""

import importlib.util
import os
from pathlib import Path

# Those of CUDA 13 share a folder. Those of CUDA 12 have one each.
_FOLDERS = ("cu13", "cuda_nvrtc", "cublas")


def announce_wheels() -> None:
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    folders = [Path(root, name, "lib") for root in roots for name in _FOLDERS]
    if found := [str(folder) for folder in folders if folder.is_dir()]:
        os.environ.setdefault("CINN_LIKE_CUDA_PATH", ":".join(found))
