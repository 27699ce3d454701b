"""What only an installed package has. A GPU bundle is one; scripts/check_package makes others."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cinn_like

pytestmark = pytest.mark.skipif(
    not Path(cinn_like.__file__).with_name("bin").is_dir(), reason="the package is not installed"
)


def test_torch_finds_the_backend_by_name():
    x = torch.arange(-4.0, 4.0, device="cuda" if torch.cuda.is_available() else "cpu")
    fast = torch.compile(lambda x: x.relu() + 1, backend="cinn_like", options={"fallback": "error"})
    assert torch.equal(fast(x), x.relu() + 1)


def test_it_carries_the_command_line():
    command = [sys.executable, "-m", "cinn_like", "--version"]
    assert cinn_like.__version__ in subprocess.check_output(command, text=True)
