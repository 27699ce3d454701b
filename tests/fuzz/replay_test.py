"""The fuzzers' seeds and kept findings, through the fuzzers' own entry functions."""

import os
import subprocess
from pathlib import Path

import pytest
from seeds import SEEDS, write_seeds

ROOT = Path(__file__).parents[2]
FINDINGS = Path(__file__).parent / "findings"
BINARIES = Path(os.environ.get("CINN_LIKE", ROOT / "build/bin/cinn_like")).parent


def replay(reader: str, files: list[Path]) -> list[str]:
    command = [BINARIES / "replay_inputs", reader, *files]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"{files[len(lines) :][:1]}: {done.stderr}"
    return lines


@pytest.mark.parametrize("reader", SEEDS)
def test_most_seeds_are_accepted(reader: str, tmp_path: Path) -> None:
    """A fuzzer whose seeds are refused would test little but the refusal."""
    lines = replay(reader, write_seeds(reader, tmp_path))
    assert lines.count("ok") > 0.75 * len(lines), set(lines)


@pytest.mark.parametrize("finding", sorted(FINDINGS.glob("*/*")), ids=lambda path: path.name)
def test_a_finding_is_now_answered(finding: Path) -> None:
    """The folder is the reader's name, and the file's name ends in the answer, after a dot."""
    (answer,) = replay(finding.parent.name, [finding])
    assert finding.suffix[1:].replace("_", " ") in answer
