"""What `bench` says of each launch. No test here asks how fast anything is."""

import json
import os
import re
import subprocess

import pytest
from plan_models import FEED_FORWARD, ask, graph

CLOCKED = ["cuda" if os.environ.get("CINN_LIKE_TEST_DEVICE") == "cuda" else "cpu"]
TIMED = FEED_FORWARD
if "CINN_LIKE_TEST_REHEARSAL" in os.environ:
    # Three launches too. Timing the other on the simulated GPU would take many minutes.
    scans = [(y, "scan", [x], 'combiner: "sum"') for x, y in ("xa", "ab", "by")]
    TIMED = graph({"x": "float32[32]"}, scans, ["y"])

# A profiler, as NVTX loads one. The numbers are those of nvtxDetail/nvtxTypes.h.
PROFILER = r"""
#include <stdio.h>
typedef struct { size_t size; int (*table_of)(int module, void****, unsigned*); } Exports;
typedef struct { char before[40]; const char* message; } Attributes;
static void* Create(const char* name) { printf("<domain %s>", name); return 0; }
static int Push(void* domain, Attributes* at) { return !printf("<push %s>", at->message); }
static int Pop(void* domain) { printf("<pop>"); return 0; }
int InitializeInjectionNvtx2(const Exports* (*exports)(unsigned)) {
  void*** table;
  unsigned size;
  exports(1)->table_of(5, &table, &size);
  *table[4] = Push, *table[5] = Pop, *table[12] = Create;
  return 1;
}
"""


@pytest.mark.parametrize("device", CLOCKED)
def test_each_launch_has_a_time_a_share_and_a_place_in_the_trace(cinn_like, device):
    text, report = ask(cinn_like, "bench", TIMED, f"--device={device}", "--trace=trace.json")
    events = json.loads((cinn_like.folder / "trace.json").read_text())["traceEvents"]
    measured, estimated = ([e for e in events if (e["ph"], e["tid"]) == ("X", i)] for i in (1, 2))
    assert len(report["launches"]) == len(measured) == len(estimated) == 3
    start = 0
    for i, launch in enumerate(report["launches"]):
        time, share = launch["measured_us"], launch["bandwidth_share"]
        rate = int(launch["bytes_moved"]) / time / 1000
        assert share == pytest.approx(rate / report["attainable_gb_per_s"])
        row = rf"{i + 1}  {launch['pattern_kind']} +[\d.]+ [um]s +{launch['estimated_us']:.1f} us"
        assert re.search(rf"{row} +{100 * share:.0f}%", text)
        assert (measured[i]["ts"], measured[i]["dur"]) == pytest.approx((start, time))
        assert estimated[i]["dur"] == pytest.approx(launch["estimated_us"])
        assert measured[i]["args"]["nodes"] == launch["ops"]
        start += time


def test_the_simulator_measures_no_launch(cinn_like):
    flags = ["--dims=tokens=8", "--device=sim", "--trace=trace.json"]
    _, report = ask(cinn_like, "bench", FEED_FORWARD, *flags)
    assert {launch["measured_us"] for launch in report["launches"]} == {0}
    assert "measured" not in (cinn_like.folder / "trace.json").read_text()


@pytest.mark.parametrize("device", CLOCKED)
def test_a_profiler_sees_a_range_for_each_launch(cinn_like, device, monkeypatch):
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", cinn_like.folder / "profiler.so"]
    subprocess.run(build, input=PROFILER, text=True, check=True)
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(cinn_like.folder / "profiler.so"))
    text, report = ask(cinn_like, "bench", TIMED, f"--device={device}", "--libraries=false")
    names = [f"{i}: {', '.join(launch['ops'])}" for i, launch in enumerate(report["launches"], 1)]
    launches = "".join(f"<push {name}><pop>" for name in names)
    assert f"<domain cinn_like><push run>{launches}<pop>" in text
