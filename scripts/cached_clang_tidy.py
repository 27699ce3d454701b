"""Runs clang-tidy on the given files, skipping those that have passed before with the same content.

    cached_clang_tidy.py BUILD_DIR FILE...

A pass is remembered under a hash of the tool's version and settings, the compile command, the file
and every project header that it reaches. Paths are hashed without the checkout's own, so another
clone finds the same entries. A header is checked through the source files that include it. Files
that the build compiles as one unit are checked as one if all of them are given.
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

from private_names import sources_of

TOOL = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cinn_like/clang-tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
NAMESPACE_ALIAS = re.compile(rb"\bnamespace\s+\w+\s*=")
# It passes over included files, so a unity build hides from it the aliases of its sources.
ALIAS_CHECK = "-*,misc-unused-alias-decls"


@dataclass(frozen=True)
class Unit:
    """A translation unit to check, with the compiler's flags for it."""

    source: Path
    flags: tuple[str, ...]
    build: Path
    # Applied after the list in .clang-tidy.
    checks: str = ""

    def files(self) -> set[Path]:
        """The source, and the headers of the project and its build that it reaches."""
        folders = [*(Path(flag[2:]) for flag in self.flags if flag.startswith("-I")), self.build]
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
        command = shlex.join([self.checks, str(self.source), *self.flags])
        parts = [tool_identity(), command, *(f"{f} {digest(f)}" for f in self.files())]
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


def units_for(entry: dict[str, str], wanted: set[Path], build: Path) -> list[Unit]:
    """What checks the wanted sources among those of an entry of compile_commands.json."""
    words = shlex.split(entry["command"])
    flags = tuple(words[1 : words.index("-o")])
    compiled = Path(entry["file"]).resolve()
    sources = sources_of(compiled)
    if len(sources) == 1 or not wanted.issuperset(sources):
        return [Unit(source, flags, build) for source in sources if source in wanted]
    aliasing = [source for source in sources if NAMESPACE_ALIAS.search(source.read_bytes())]
    return [Unit(compiled, flags, build), *(Unit(s, flags, build, ALIAS_CHECK) for s in aliasing)]


def check(unit: Unit, entry: Path) -> bool:
    settings = [f"--config-file={ROOT / '.clang-tidy'}", f"--checks={unit.checks}"]
    done = subprocess.run(
        [TOOL, "--quiet", *settings, unit.source, "--", *unit.flags, "-w"],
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
    built = {source for entry in commands for source in sources_of(Path(entry["file"]).resolve())}
    unbuilt = [file for file in named if file.suffix == ".cc" and file not in built]
    for file in unbuilt:
        print(f"{file.relative_to(ROOT)}: no CMake target compiles this file")

    # A header brings in its own source file, if it has one.
    wanted = {file.with_suffix(".cc") for file in named}
    chosen = {unit for entry in commands for unit in units_for(entry, wanted, build)}
    # The largest go first, so that no core waits long at the end.
    ordered = sorted(chosen, key=lambda unit: (-len(unit.files()), unit.source))
    entries = {unit: unit.cache_entry() for unit in ordered}
    stale = {unit: entry for unit, entry in entries.items() if not entry.exists()}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(check, stale, stale.values())).count(False)
    print(f"clang-tidy: {len(chosen)} units, {len(chosen) - len(stale)} cached, {failed} faulty")
    return 1 if failed or unbuilt else 0


if __name__ == "__main__":
    raise SystemExit(main())
