"""The planted faults must keep up with the sources that they edit."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAULTS = runpy.run_path(str(ROOT / "scripts/plant_faults.py"))["FAULTS"]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.file)
def test_each_fault_has_its_one_place(fault):
    assert fault.planted() != (ROOT / "passes" / fault.file).read_text()
