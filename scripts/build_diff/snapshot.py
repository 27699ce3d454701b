"""What a build made of one case, and how two such snapshots differ."""

import enum
import hashlib
import re
import struct
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from build_diff import ROOT

# By part: "kernels", "prelude", "program", "constants", "report" and "ptx", or else "error".
# "program" and "report" are serialised messages, so renaming a field changes nothing.
Snapshot = dict[str, bytes]

# See runtime/program/program_file.cc.
HEADER_BYTES = 32
PROGRAM_SECTION = 1
# Field numbers in proto/program.proto.
PROGRAM_KERNELS, PROGRAM_REPORT = 7, 10
KERNEL_NAME, KERNEL_SOURCE, KERNEL_PTX = 1, 2, 3

ENTRY_POINT = re.compile(rb'^extern "C" .*?(\w+)\($', re.MULTILINE)
# An entry point, with the comments and macro calls directly above it. All else is prelude.
KERNEL = re.compile(
    rb'^(?:(?://|[A-Z_]+\().*\n)*extern "C" .*\($(?:\n(?!\}$).*)*\n\}$\n?', re.MULTILINE
)
COMMENT = re.compile(rb"^[ \t]*//.*\n|[ \t]*//.*", re.MULTILINE)


class Level(enum.Enum):
    IDENTICAL = "identical"
    COSMETIC = "same code and program"
    CODE = "DIFFERENT code or program"
    FAILED = "FAILED to compile"


def read_varint(message: bytes, at: int) -> tuple[int, int]:
    """The value, and where it ends."""
    value = shift = 0
    while True:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return value, at


def fields_of(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each Protobuf field's number, its payload, and its whole encoding."""
    end = 0
    while (start := end) < len(message):
        tag, at = read_varint(message, start)
        if tag & 7 == 0:
            end = read_varint(message, at)[1]
        elif tag & 7 == 2:
            size, at = read_varint(message, at)
            end = at + size
        else:
            end = at + (8 if tag & 7 == 1 else 4)
        yield tag >> 3, message[at:end], message[start:end]


def of_sources(sources: Iterable[bytes]) -> Snapshot:
    kernels: list[bytes] = []
    preludes: dict[bytes, None] = {}
    for source in sources:
        # A source in a form that KERNEL does not know counts as code throughout.
        kernels += KERNEL.findall(source) or [source]
        preludes |= dict.fromkeys(KERNEL.split(source))
    return {"kernels": b"".join(kernels), "prelude": b"".join(preludes)}


def of_program_file(path: Path) -> Snapshot:
    file = path.read_bytes()
    (count,) = struct.unpack_from("<Q", file, HEADER_BYTES)
    code, constants = b"", []
    for kind, offset, size in struct.iter_unpack("<3Q", file[HEADER_BYTES + 8 :][: 24 * count]):
        if kind == PROGRAM_SECTION:
            code = file[offset : offset + size]
        else:
            digest = hashlib.sha256(memoryview(file)[offset : offset + size]).hexdigest()
            constants.append(f"{size} bytes, {digest}\n".encode())

    program: list[bytes] = []
    report: list[bytes] = []
    sources, ptx = [], []
    for number, payload, encoding in fields_of(code):
        if number == PROGRAM_KERNELS:
            kernel = {field: value for field, value, _ in fields_of(payload)}
            sources.append(kernel[KERNEL_SOURCE])
            ptx.append(kernel.get(KERNEL_PTX, b"").replace(kernel[KERNEL_NAME], b"kernel"))
        else:
            (report if number == PROGRAM_REPORT else program).append(encoding)
    parts = {"program": program, "constants": constants, "report": report, "ptx": ptx}
    return of_sources(sources) | {part: b"".join(pieces) for part, pieces in parts.items()}


def aspects_of(kernels: bytes) -> dict[str, object]:
    code = COMMENT.sub(b"", kernels)
    return {
        "code": ENTRY_POINT.sub(lambda line: line[0].removesuffix(line[1] + b"("), code),
        "names": ENTRY_POINT.findall(kernels),
        "comments": COMMENT.findall(kernels),
    }


def compare(old: Snapshot, new: Snapshot) -> tuple[Level, str]:
    """The level, and a list of what differs or the first line of an error."""
    if errors := {side: s["error"] for side, s in (("old", old), ("new", new)) if "error" in s}:
        message = list(errors.values())[-1].decode(errors="replace").partition("\n")[0]
        return Level.FAILED, f"{' and '.join(errors)}: {message}"
    parts = [part for part in old if old[part] != new[part]]
    if "kernels" in parts:
        before, after = aspects_of(old["kernels"]), aspects_of(new["kernels"])
        found = [aspect for aspect in before if before[aspect] != after[aspect]]
        parts = (found or ["comments"]) + [part for part in parts if part != "kernels"]
    if "prelude" in parts and COMMENT.sub(b"", old["prelude"]) == COMMENT.sub(b"", new["prelude"]):
        parts[parts.index("prelude")] = "prelude's comments"
    # Equal PTX shows that no kernel uses what has changed in the prelude.
    uses_prelude = "prelude" in parts and ("ptx" in parts or not old.get("ptx"))
    if uses_prelude or {"code", "program", "constants"} & set(parts):
        return Level.CODE, ", ".join(parts)
    return Level.COSMETIC if parts else Level.IDENTICAL, ", ".join(parts)


def write_texts(snapshot: Snapshot, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    decode = ["protoc", "--decode=cinn_like.proto.Program", "proto/program.proto"]
    for part, text in snapshot.items():
        if part in ("program", "report"):
            text = subprocess.check_output(decode, input=text, cwd=ROOT)
        (folder / f"{part}.txt").write_bytes(text)
