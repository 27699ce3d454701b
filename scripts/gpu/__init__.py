"""The parts of scripts/gpu_check and scripts/gpu_tables."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The benchmarks import each other and their packages by bare names.
sys.path.append(str(ROOT / "scripts/benchmarks"))
