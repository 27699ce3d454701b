"""The least times that follow from made-up counts, and the verdicts on them."""

import pytest

# What an H100 does in a microsecond.
BYTES, SM_CYCLES = 3_000_000, 132 * 1755


def launch_of(estimate, blocks=264, size=0, distinct=0, sectors=0, instructions=0, products=0):
    """The counts are those of the whole grid, of which half was sampled."""
    buffer = {"size_bytes": size, "distinct_bytes": distinct // 2, "sectors": sectors // 2}
    counts = {"thread_instructions": instructions // 2, "tensor_multiply_adds": products // 2}
    simulated = {"blocks_run": blocks // 2, "buffers": [buffer], **counts}
    return {"estimated_us": estimate, "grid": [blocks, 1, 1], "simulated": simulated}


@pytest.mark.parametrize(
    ("counts", "unit"),
    [
        ({"size": 99 * BYTES, "distinct": 10 * BYTES}, "DRAM"),
        # Every block reads the same bytes.
        ({"size": 10 * BYTES, "distinct": 20 * BYTES}, "DRAM"),
        ({"sectors": 10 * 4 * SM_CYCLES}, "L1"),
        ({"instructions": 10 * 128 * SM_CYCLES}, "issue"),
        ({"instructions": 5 * 128 * SM_CYCLES, "blocks": 66}, "issue"),
        ({"products": 10 * 2048 * SM_CYCLES, "instructions": 128 * SM_CYCLES}, "tensor cores"),
    ],
)
def test_the_least_time_is_that_of_the_busiest_unit(script, counts, unit):
    (opinion,) = script("second_opinion").opinions("m", {"launches": [launch_of(1, **counts)]})
    assert (opinion.busiest, opinion.least) == (unit, pytest.approx(12.1))


def test_launches_that_are_far_apart_either_way_are_listed(script, monkeypatch, capsys):
    second_opinion = script("second_opinion", "swiglu")
    launches = [launch_of(us, size=10 * BYTES, distinct=10 * BYTES) for us in (7, 13, 19)]
    monkeypatch.setattr(second_opinion, "simulate", lambda *_: {"launches": launches})
    assert second_opinion.main() == 1
    listed = [line.split(":")[0] for line in capsys.readouterr().err.splitlines()]
    assert listed == ["swiglu 1", "swiglu 3"]
