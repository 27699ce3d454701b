import importlib
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).resolve().parents[2] / "scripts/benchmarks"


@pytest.fixture
def script(monkeypatch):
    """Imports a script, as it is when run with these arguments."""
    monkeypatch.syspath_prepend(BENCHMARKS)

    def load(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, f"--binary={sys.executable}", *arguments])
        return importlib.import_module(name)

    return load
