"""Runs a build on cases, and remembers its snapshots under a hash of its binaries."""

import os
import platform
import shutil
import struct
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from build_diff import snapshot
from build_diff.cases import Case, ModelCase, RandomCase, digest_of
from build_diff.snapshot import Snapshot

# Raise it when snapshots change, so that remembered ones are not compared with new ones.
FORMAT = 1
MOST_REMEMBERED_BUILDS = 12
SEEDS_PER_PROCESS = 100
ELF_MACHINES = {"x86": 62, "arm": 183}
# A CPU's plan never depends on its object code, so this stands in for the C++ compiler.
EMPTY_COMPILER = """#!/bin/sh
while [ "$1" != -o ]; do shift; done
exec cp "$0.so" "$2"
"""


class Build:
    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder = folder.resolve()
        self._binaries = [self.folder / "bin/cinn_like"]
        self._binaries += self.folder.glob("bin/random_graphs")
        self._binaries += self.folder.glob("lib/libcinn_like_internal.so")
        self._dates = self._read_dates()
        self._kernel_cache = cache / "kernels"
        self._remembered = cache / "builds" / f"{FORMAT}-{digest_of(self._binaries)}"
        self._remembered.mkdir(parents=True, exist_ok=True)
        self._remembered.touch()
        # These are not remembered, since their cause may lie outside the build.
        self._errors: dict[str, bytes] = {}
        by_last_use = sorted(self._remembered.parent.iterdir(), key=os.path.getmtime)
        for unused in by_last_use[:-MOST_REMEMBERED_BUILDS]:
            shutil.rmtree(unused, ignore_errors=True)

    def jobs_for(self, cases: Sequence[Case]) -> Iterator[Callable[[], None]]:
        """They make the snapshots that are not remembered, and may run side by side."""
        batches: dict[int, list[RandomCase]] = {}
        for case in cases:
            if self._path_of(case).exists():
                continue
            if isinstance(case, RandomCase):
                batches.setdefault(case.seed // SEEDS_PER_PROCESS, []).append(case)
            else:
                yield partial(self._compile_model, case)
        for batch in batches.values():
            yield partial(self._print_random_kernels, batch)

    def snapshot_of(self, case: Case) -> Snapshot:
        if case.key in self._errors:
            return {"error": self._errors[case.key]}
        with zipfile.ZipFile(self._path_of(case)) as archive:
            return {part: archive.read(part) for part in archive.namelist()}

    def _read_dates(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._binaries]

    def _path_of(self, case: Case) -> Path:
        return self._remembered / f"{case.key}.zip"

    def _remember(self, case: Case, parts: Snapshot) -> None:
        if self._read_dates() != self._dates:
            raise OSError(f"{self.folder} was rebuilt during the comparison")
        with tempfile.NamedTemporaryFile(dir=self._remembered, delete=False) as draft:
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for part, content in parts.items():
                    archive.writestr(part, content)
        Path(draft.name).replace(self._path_of(case))

    def _run(self, program: str, *arguments: str, **variables: str) -> bytes:
        """Returns the error message, which is empty after a success."""
        # A copied build would otherwise load the library of the folder in which it was made.
        paths = [str(self.folder / "lib"), *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
        environment = os.environ | variables | {"LD_LIBRARY_PATH": ":".join(paths)}
        words = [str(self.folder / "bin" / program), *arguments]
        done = subprocess.run(words, env=environment, capture_output=True, check=False)
        if done.returncode == 0:
            return b""
        return done.stderr.strip() or f"exit status {done.returncode}".encode()

    def _compile_model(self, case: ModelCase) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            model, output = case.model.path, Path(scratch, "program.cinn")
            if case.is_open and model.suffix == ".pbtxt":
                model = Path(scratch, model.name)
                model.write_text(case.model.open_text())
            # NVRTC must run, since a kernel's registers and spills decide between schedules.
            cache, variables = str(self._kernel_cache), {}
            if case.target.startswith("cpu"):
                cache = ""
                variables["CINN_LIKE_CXX"] = str(write_empty_compiler(Path(scratch), case.target))
            flags = [*case.flags, f"--output={output}", f"--cache_dir={cache}"]
            if error := self._run("cinn_like", "compile", str(model), *flags, **variables):
                self._errors[case.key] = error
            else:
                self._remember(case, snapshot.of_program_file(output))

    def _print_random_kernels(self, cases: Sequence[RandomCase]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            seeds = f"--seeds={cases[0].seed}:{cases[-1].seed + 1}"
            flags = ["--devices=none", "--plans=0", "--keep_going", f"--kernels={scratch}"]
            failed = self._run("random_graphs", seeds, *flags)
            for case in cases:
                if (file := Path(scratch, f"{case.seed}.0.txt")).exists():
                    self._remember(case, snapshot.of_sources([file.read_bytes()]))
                else:
                    command = f"random_graphs --seeds={case.seed} --devices=none --plans=0"
                    self._errors[case.key] = f"see {command}\n".encode() + failed


def write_empty_compiler(folder: Path, target: str) -> Path:
    """Its every output is an ELF header for the target, with no sections."""
    is_arm = target == "cpu_neon" or (target == "cpu" and platform.machine() == "aarch64")
    header = struct.pack("<18sH44x", b"\x7fELF", ELF_MACHINES["arm" if is_arm else "x86"])
    (folder / "cxx.so").write_bytes(header)
    (script := folder / "cxx").write_text(EMPTY_COMPILER)
    script.chmod(0o700)
    return script
