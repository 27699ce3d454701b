"""Finds private names that two source files of one unity build both define.

    private_names.py BUILD_DIR

The compiler refuses most such pairs, but takes two functions for overloads, and may then call the
other file's. It reads formatted code, in which a declaration at namespace scope starts a line.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RAW_STRING = re.compile(r'R"(\w*)\(.*?\)\1"', re.DOTALL)
UNNAMED_NAMESPACE = re.compile(r"^namespace \{\n(.*?)^\}  // namespace$", re.DOTALL | re.MULTILINE)
TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
TYPE = re.compile(r"(?:struct|class|union|enum class|enum) (\w+)|using (\w+) =")
FUNCTION_OR_VARIABLE = re.compile(r"(?!using |namespace )\w[^(={]*?[ *&](\w+)(?:[(\[{;]| =)")
# The types of their arguments tell these apart.
OVERLOADED = {"operator", "PrintTo"}


def private_names(text: str) -> set[str]:
    """What a source file declares in its unnamed namespaces."""
    names = set()
    for body in UNNAMED_NAMESPACE.findall(RAW_STRING.sub('""', text)):
        for line in body.splitlines():
            while TEMPLATE_ARGUMENTS.search(line):
                line = TEMPLATE_ARGUMENTS.sub("", line)
            if declared := TYPE.match(line) or FUNCTION_OR_VARIABLE.match(line):
                names.add("".join(declared.groups("")))
    return names - OVERLOADED


def clashes(sources: list[Path]) -> dict[str, list[Path]]:
    """Each private name that several of the files define, with those files."""
    definers = defaultdict(list)
    for source in sources:
        for name in private_names(source.read_text()):
            definers[name].append(source)
    return {name: files for name, files in sorted(definers.items()) if len(files) > 1}


def sources_of(compiled: Path) -> list[Path]:
    """The source files that a unit of cmake/unity_build.cmake includes, or else the file itself."""
    if not compiled.name.endswith(".unity.cc"):
        return [compiled]
    return [ROOT / name for name in re.findall(r'"(.+)"', compiled.read_text())]


def main() -> int:
    status = 0
    for entry in json.loads(Path(sys.argv[1], "compile_commands.json").read_text()):
        sources = sources_of(Path(entry["file"]))
        for name, files in clashes(sources).items() if len(sources) > 1 else ():
            places = " and ".join(str(file.relative_to(ROOT)) for file in files)
            print(f"{places} are compiled together, and each defines a private {name}: rename one")
            status = 1
    return status


if __name__ == "__main__":
    raise SystemExit(main())
