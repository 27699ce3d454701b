"""scripts/gpu_tables, on a made-up record in which every time has the digits 77."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/gpu_tables"


def step(status="passed", **fields):
    return {"status": status, "revision": "abc", **fields}


def bench(launches):
    launch = {"estimated_us": 5}
    return {
        "median_us": 77,
        "host_us": 7.7,
        "floor_bytes": "7700000",
        "launches": [launch] * launches,
    }


def ours(**fields):
    own = {"who": "cinn_like", "spelling": "graph", "median_us": 77}
    eager = {"who": "eager", "spelling": "built in", "median_us": 177}
    return {"bytes": 7_700_000, "entries": [own, eager], **fields}


def swept(device):
    def row(schedule, us, error=0):
        return {
            "launch": 0,
            "measured_us": us,
            "estimated_us": 5,
            "error": error,
            "schedule": schedule,
        }

    return {"device": device, "rows": [row("planned", 177), row("best", 77), row("wrong", 7, 9)]}


RECORD = {
    "format": 1,
    "rehearsal": False,
    "card": {"name": "Card", "arch": "sm_90", "sms": 132, "driver_cuda_version": 12080},
    "calls": [{"date": "2030-01-01", "revision": "abc"}],
    "steps": {
        "approximations": step(
            output="[ RUN      ] ScalarOp/Every.Op/float16\nexp: 3 misses, worst 0.5077 ulp at 1\n"
        ),
        "long sum (generated)": step(report={"checks": [{"ratio": 0.77}]}),
        "launches (no graphs)": step(report=bench(10)),
        "copy 64 KiB": step(report=bench(1)),
        "pytest ops_test": step("failed", tests={"test_or[a|<b>]": "failed", "test_it": "passed"}),
        "schedules rows": step("out of time", failures=["softmax: other results"]),
        "peers rows": {"status": "not run"},
    },
    "benchmarks": {
        "peers memory": {"results": {"memory": {"swiglu": ours(without=["jax"]), "adamw": ours()}}},
        "schedules rows": {
            "long_softmax 64": swept("Card"),
            "long_softmax 128": swept("simulator"),
        },
        "torch_speed": {
            "calls, one kernel": {"cinn_like": {"host_us": 77, "eager_host_us": 7.7, "error": 0}}
        },
    },
}


@pytest.fixture
def page(tmp_path):
    def of(record):
        (tmp_path / "record.json").write_text(json.dumps(record))
        return subprocess.check_output(
            [sys.executable, SCRIPT, tmp_path / "record.json"], text=True
        )

    return of


def test_a_cards_record_gives_its_figures_and_says_what_they_lack(page):
    text = page(RECORD)
    for expected in [
        "# Results on the Card (sm_90, 132 SMs, CUDA 12.8)",
        "The record is not complete.",
        r"| pytest ops_test | failed | test_or\[a\|\<b\>\] |",
        "| schedules rows | out of time | softmax: other results |",
        "| generated | 0.77 |",
        "| float16 | exp | 3 | 0.5077 |",
        "| no graphs | 7.70 | 0.77 |",
        "| 64 KiB | 77.00 | 5.00 | 100 |",
        "| swiglu | 8 | 100.0 | 77.0 | 177.0 | - | - | - | 2.30 | 2 of 2 |",
        "were left out: jax",
        "17 of its 18 cases have no result yet",
        "| long_softmax 64 | 0 | 177 | 5 | 77 | best |",
        "| calls, one kernel | 77.00 |",
    ]:
        assert expected in text
    assert "adamw" not in text and "long_softmax 128" not in text


@pytest.mark.parametrize(
    "change", [{"rehearsal": True}, {"card": RECORD["card"] | {"name": "Mock GPU"}}]
)
def test_a_rehearsal_shows_no_figure(page, change):
    text = page(RECORD | change)
    assert text.startswith("# A rehearsal") and "## Copy bandwidth\n\nRows rehearsed: 1." in text
    assert "77" not in text and "2.30" not in text
