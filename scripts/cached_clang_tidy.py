"""Runs clang-tidy on the given files, skipping those that have passed before with the same content.

    cached_clang_tidy.py BUILD_DIR FILE...

A pass is remembered under a hash of the tool's version and settings, the compile command, the file
and every project header that it reaches. Paths are hashed without the checkout's own, so another
clone finds the same entries. A header is checked through the source files that include it.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TOOL = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cinn_like/clang-tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A source file as the build compiles it."""

    source: Path
    command: str
    build: Path

    def files(self) -> set[Path]:
        """The source, and the headers of the project and its build that it reaches."""
        flagged = re.findall(r"^-I(.+)$", "\n".join(shlex.split(self.command)), re.MULTILINE)
        folders = [*map(Path, flagged), self.build]
        found, pending = {self.source}, [self.source]
        while pending:
            file = pending.pop()
            for name in includes(file):
                candidates = (folder / name for folder in [file.parent, *folders])
                header = next((path.resolve() for path in candidates if path.is_file()), None)
                if header is not None and header not in found:
                    found.add(header)
                    pending.append(header)
        return found

    def cache_entry(self) -> Path:
        parts = [tool_identity(), self.command, *(f"{f} {digest(f)}" for f in self.files())]
        portable = (p.replace(str(self.build), "BUILD").replace(str(ROOT), "ROOT") for p in parts)
        return CACHE / hashlib.sha256("\n".join(sorted(portable)).encode()).hexdigest()


@cache
def includes(file: Path) -> list[str]:
    return [name.decode() for name in INCLUDE.findall(file.read_bytes())]


@cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@cache
def tool_identity() -> str:
    version = subprocess.check_output([TOOL, "--version"], text=True).splitlines()[0]
    return f"{version} {digest(ROOT / '.clang-tidy')}"


def check(unit: Unit, entry: Path) -> bool:
    done = subprocess.run(
        [TOOL, "--quiet", "-p", unit.build, "--extra-arg=-w", unit.source],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
        return False
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        entry.touch()
    except OSError:
        pass  # A cache that cannot be written only costs time.
    return True


def main() -> int:
    build, *named = (Path(argument).resolve() for argument in sys.argv[1:])
    commands = json.loads((build / "compile_commands.json").read_text())
    units = {Path(entry["file"]).resolve(): entry["command"] for entry in commands}
    unbuilt = [file for file in named if file.suffix == ".cc" and file not in units]
    for file in unbuilt:
        print(f"{file.relative_to(ROOT)}: no CMake target compiles this file")

    # A header brings in its own source file, if it has one.
    sources = sorted({file.with_suffix(".cc") for file in named} & units.keys())
    chosen = [Unit(source, units[source], build) for source in sources]
    entries = {unit: unit.cache_entry() for unit in chosen}
    stale = {unit: entry for unit, entry in entries.items() if not entry.exists()}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(check, stale, stale.values())).count(False)
    print(f"clang-tidy: {len(chosen)} files, {len(chosen) - len(stale)} cached, {failed} faulty")
    return 1 if failed or unbuilt else 0


if __name__ == "__main__":
    raise SystemExit(main())
