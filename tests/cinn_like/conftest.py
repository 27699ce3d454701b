"""Fixtures for tests that run the built command line, as a user would."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).parents[2]
# Here, so that every test and every process that one starts finds the same binary.
IN_BUNDLE = (ROOT / "REVISION").is_file()
os.environ.setdefault("CINN_LIKE", str(ROOT / ("bin" if IN_BUNDLE else "build/bin") / "cinn_like"))
KERNEL_DEVICES = os.environ.get("CINN_LIKE_TEST_DEVICE", "sim,cpu").split(",")

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class CommandLine:
    binary: Path
    # Each test has its own, which is also the command's working folder.
    folder: Path
    cache: Path

    def __call__(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Runs it with exactly these arguments, whatever its exit status."""
        return subprocess.run(
            [self.binary, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "XDG_CACHE_HOME": str(self.cache)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=300,
            check=False,
        )

    def save(self, model: onnx.ModelProto | Path) -> Path:
        if isinstance(model, Path):
            return model
        onnx.save(model, self.folder / "model.onnx")
        return self.folder / "model.onnx"

    def run(
        self,
        model: onnx.ModelProto | Path,
        inputs: Tensors | Path,
        *flags: str,
        device: str = "reference",
    ) -> Tensors:
        """The model's outputs."""
        if not isinstance(inputs, Path):
            np.savez(self.folder / "inputs.npz", **inputs)
            inputs = self.folder / "inputs.npz"
        outputs = self.folder / "outputs.npz"
        files = (f"--inputs={inputs}", f"--outputs={outputs}", f"--cache_dir={self.cache}")
        done = self("run", self.save(model), f"--device={device}", *files, *flags)
        assert done.returncode == 0, done.stderr
        with np.load(outputs) as archive:
            return dict(archive)

    def error(self, model: onnx.ModelProto | Path, *flags: str) -> str:
        """The message with which it refuses to run the model."""
        done = self("run", self.save(model), "--device=reference", *flags)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr


@pytest.fixture
def cinn_like(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> CommandLine:
    binary = Path(os.environ["CINN_LIKE"]).resolve()
    if not binary.is_file():
        pytest.exit(f"{binary} is not built; build it, or name it in $CINN_LIKE", returncode=1)
    return CommandLine(binary, tmp_path, tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture(params=KERNEL_DEVICES)
def kernel_device(request: pytest.FixtureRequest) -> str:
    """Each device that runs generated kernels."""
    return request.param


@pytest.fixture(params=["reference", *KERNEL_DEVICES])
def device(request: pytest.FixtureRequest) -> str:
    """The evaluator, then each device that runs generated kernels."""
    return request.param
