"""The parts of scripts/compare_builds."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
