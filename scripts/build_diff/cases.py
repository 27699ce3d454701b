"""What both builds compile: models under each setting, and random graphs."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from build_diff import ROOT

TARGETS = ("sm_80", "sm_90", "cpu_avx2", "cpu_avx512")
NUMERICS = ("default", "strict")
# The dimensions of a .pbtxt graph that are left open, beside its first.
SEQUENCES = ("length", "queries", "keys")
# The size of a dimension that is open in the graph's file.
USUAL_SIZE = 64
# An open dimension ranges from 1 to this multiple of its typical size.
OPEN_MULTIPLE = 64
DIMENSION = re.compile(r'^dim \{ name: "(\w+)"(?: size: (\d+))?', re.MULTILINE)


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    # The dimensions that are compiled both fixed at these sizes and open.
    sizes: dict[str, int]
    digest: str

    def open_text(self) -> str:
        """A .pbtxt graph without the default sizes, which --dims cannot override with a range."""
        return DIMENSION.sub(
            lambda dim: f'dim {{ name: "{dim[1]}"' if dim[1] in self.sizes else dim[0],
            self.path.read_text(),
        )


@dataclass(frozen=True)
class ModelCase:
    model: Model
    target: str
    is_open: bool
    numerics: str

    @property
    def name(self) -> str:
        sizes = "open" if self.is_open else "fixed"
        return f"{self.model.name}/{self.target}.{sizes}.{self.numerics}"

    @property
    def flags(self) -> list[str]:
        dims = ",".join(
            f"{name}=1..{OPEN_MULTIPLE * size}:{size}" if self.is_open else f"{name}={size}"
            for name, size in self.model.sizes.items()
        )
        return [f"--target={self.target}", f"--numerics={self.numerics}", f"--dims={dims}"]

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.model.digest} {self.flags}".encode()).hexdigest()[:32]


@dataclass(frozen=True)
class RandomCase:
    """The seed also chooses the target, the numerics and which sizes are open."""

    seed: int

    @property
    def name(self) -> str:
        return f"random/{self.seed}"

    @property
    def key(self) -> str:
        return f"seed{self.seed}"


Case = ModelCase | RandomCase


def digest_of(paths: Sequence[Path]) -> str:
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:32]


def read_model(name: str, path: Path, sizes: dict[str, int]) -> Model:
    if path.suffix == ".pbtxt" and not sizes:
        declared = DIMENSION.findall(path.read_text())
        sizes = {
            dim: int(size or USUAL_SIZE)
            for number, (dim, size) in enumerate(declared)
            if number == 0 or dim in SEQUENCES or not size
        }
    weights = [file for file in [Path(f"{path}.data")] if file.is_file()]
    return Model(name, path, sizes, digest_of([path, *weights]))


def parse_model(argument: str) -> Model:
    """Reads FILE, or FILE@NAME=SIZE,... Raises ValueError or OSError."""
    file, _, dims = argument.partition("@") if "=" in argument else (argument, "", "")
    if dims and not re.fullmatch(r"[^=,]+=[1-9]\d*(,[^=,]+=[1-9]\d*)*", dims):
        raise ValueError(f"'{dims}' is not a list of NAME=SIZE")
    sizes = {name: int(size) for name, size in re.findall(r"([^=,]+)=(\d+)", dims)}
    return read_model(f"models/{Path(file).name}{dims and '@'}{dims}", Path(file).resolve(), sizes)


def examples() -> list[Model]:
    paths = sorted((ROOT / "examples").rglob("*.pbtxt"))
    return [read_model(str(path.relative_to(ROOT).with_suffix("")), path, {}) for path in paths]


def cases_of(model: Model, targets: Sequence[str]) -> Iterator[ModelCase]:
    openness = (False, True) if model.sizes else (False,)
    for settings in itertools.product(targets, openness, NUMERICS):
        yield ModelCase(model, *settings)
