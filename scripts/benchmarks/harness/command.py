"""Runs the cinn_like command line of a build or of a GPU bundle."""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catalog
import numpy as np

Report = dict[str, Any]


class Failed(Exception):
    pass


def add_argument(parser: argparse.ArgumentParser) -> None:
    def built(text: str) -> Path:
        if not (binary := Path(text).resolve()).is_file():
            raise argparse.ArgumentTypeError(f"{text} is not built")
        if binary == catalog.BUNDLED:
            os.environ.update(cuda_variables())
        return binary

    default = str(catalog.default_binary())
    parser.add_argument("--binary", type=built, default=default, help="default: %(default)s")


def invoke(binary: Path, verb: str, model: str | Path, *flags: str) -> tuple[Report, str]:
    """Runs a command on a workload or a file, and returns its report and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        path = model if isinstance(model, Path) else catalog.model_path(model)
        words = [str(binary), verb, str(path), f"--report={report}", *flags]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failed(done.stderr.strip() or f"exit status {done.returncode}")
        return json.loads(report.read_text()), done.stdout


def run(binary: Path, model: Path, *flags: str) -> tuple[Report, list[Any]]:
    """The report and the outputs."""
    with tempfile.TemporaryDirectory() as folder:
        report, _ = invoke(binary, "run", model, *flags, f"--outputs={folder}/outputs.npz")
        with np.load(f"{folder}/outputs.npz") as outputs:
            return report, list(outputs.values())


@dataclass(frozen=True)
class CompileCost:
    # The medians, with an empty kernel cache and with a full one.
    cold_s: float
    warm_s: float
    peak_bytes: int


def compile_once(binary: Path, model: Path, *flags: str) -> tuple[float, int]:
    """The seconds that the whole process takes, and its peak memory."""
    start = time.perf_counter()
    with subprocess.Popen([binary, "compile", model, *flags], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{model} did not compile")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def compile_cost(binary: Path, model: Path, repeats: int, *flags: str) -> CompileCost:
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            runs += [compile_once(binary, model, *flags, f"--cache_dir={cache}") for _ in range(2)]
    seconds, peaks = zip(*runs, strict=True)
    return CompileCost(
        statistics.median(seconds[::2]), statistics.median(seconds[1::2]), max(peaks)
    )


def cuda_variables() -> dict[str, str]:
    """Where a bundle's programs find NVRTC and cuBLASLt, unless the environment says.

    That is in the toolkit of the nvcc on PATH, else in PyTorch's wheels.
    """
    roots = []
    if nvcc := shutil.which("nvcc"):
        roots.append(Path(nvcc).resolve().parent.parent)
    if wheels := importlib.util.find_spec("nvidia"):
        for folder in wheels.submodule_search_locations or []:
            roots += sorted(Path(folder).iterdir())
    nvrtcs, blases = (
        [library for root in roots for library in root.glob(f"lib*/lib{name}.so.1[23]")]
        for name in ("nvrtc", "cublasLt")
    )
    folders = dict.fromkeys(str(library.parent) for library in nvrtcs + blases)
    found = {
        "CINN_LIKE_NVRTC": str(next(iter(nvrtcs), "")),
        "CINN_LIKE_CUDA_PATH": ":".join(folders),
    }
    return {name: os.environ.get(name) or value for name, value in found.items()}


def use_package_of(binary: Path, library: str | None = None) -> None:
    """Makes `import cinn_like` give this tree's package, on the library that goes with `binary`."""
    package = str(catalog.ROOT / ("python" if binary == catalog.BUNDLED else "cinn_like/python"))
    # A bundle's package has a library of its own.
    if binary != catalog.BUNDLED:
        os.environ["CINN_LIKE_LIBRARY"] = library or str(binary.parents[1] / "lib/libcinn_like.so")
    if package not in sys.path:
        sys.path.insert(0, package)
