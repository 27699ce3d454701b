"""--keep, --disable, --fusion, --schedule and --dump_ir. Whatever is asked, results stay right."""

import re

import numpy as np
import pytest
from plan_models import ATTENTION, FEED_FORWARD, ask, graph, nodes_by_launch

TINY = "--dims=tokens=8"
PAIR = graph(
    {"a": "float32[64, 40]", "b": "float32[300]"},
    [("total", "sum", "a", "axes: [1]"), ("negated", "neg", "b")],
    ["total", "negated"],
)


def checked(cinn_like, model, *flags, device="sim"):
    text, report = ask(cinn_like, "run", model, "--check", f"--device={device}", *flags)
    assert "Check passed" in text
    return report


def test_a_kept_tensor_is_stored_and_then_loaded(cinn_like, kernel_device):
    report = checked(cinn_like, FEED_FORWARD, TINY, "--keep=activation,do?n", device=kernel_device)
    assert nodes_by_launch(report)[-1] == ["y"]
    assert not any({"activation", "hidden"} <= set(ops) for ops in nodes_by_launch(report))
    kept = [cut["reason"] for cut in report["refusals"] if cut["rule"] == "keep"]
    assert "'down' is kept out of fusion by --keep" in kept


def test_no_graph_pass_looks_across_a_kept_tensor(cinn_like):
    assert len(checked(cinn_like, ATTENTION)["launches"]) == 1
    report = checked(cinn_like, ATTENTION, "--keep=weights")
    assert nodes_by_launch(report) == [["scores", "weights"], ["mixed"]]


def test_a_kept_tensor_is_rounded_to_its_type(cinn_like):
    nodes = [("there", "add", ["x", "big"]), ("back", "sub", ["there", "big"])]
    model = cinn_like.folder / "model.pbtxt"
    model.write_text(graph(dict.fromkeys(["x", "big"], "float16[1]"), nodes, ["back"]))
    inputs = {"x": np.float16([0.25]), "big": np.float16([2048])}
    assert cinn_like.run(model, inputs, device="sim")["back"] == 0.25
    assert cinn_like.run(model, inputs, "--keep=there", device="sim")["back"] == 0


def test_views_and_outputs_can_be_kept(cinn_like):
    nodes = [("e", "exp", "x"), ("t", "transpose", "e"), ("y", "add", "tt"), ("z[0]", "neg", "y")]
    report = checked(
        cinn_like, graph({"x": "float32[8, 6]"}, nodes, ["y", "z[0]"]), "--keep=?,z[0]*"
    )
    assert len(report["launches"]) == 4


def test_without_fusion_every_op_is_a_launch(cinn_like):
    report = checked(cinn_like, FEED_FORWARD, TINY, "--fusion=false")
    assert len(report["launches"]) == report["unfused_launches"] > 10
    assert {cut["rule"] for cut in report["refusals"]} == {"fusion"}


def test_a_disabled_rule_is_the_reason_for_its_cuts(cinn_like):
    report = checked(cinn_like, FEED_FORWARD, TINY, "--disable=Epilogue")
    assert nodes_by_launch(report)[-2][-1] == "down"
    assert "switched off by --disable" in report["refusals"][-1]["reason"]
    assert report["refusals"][-1]["rule"] == "Epilogue"


def test_packing_and_a_graph_pass_can_be_disabled(cinn_like):
    assert len(checked(cinn_like, PAIR)["launches"]) == 1
    assert len(checked(cinn_like, PAIR, "--disable=Pack")["launches"]) == 2
    assert len(checked(cinn_like, ATTENTION, "--disable=FindAttention")["launches"]) == 2


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_the_parameters_that_are_shown_give_that_schedule(cinn_like, target):
    _, report = ask(cinn_like, "explain", FEED_FORWARD, f"--target={target}")
    last = {group["name"]: group["schedules"][-1] for group in report["groups"]}
    given = ";".join(f"{name}:{schedule['parameters']}" for name, schedule in last.items())
    _, report = ask(cinn_like, "explain", FEED_FORWARD, f"--target={target}", f"--schedule={given}")
    assert {group["name"]: group["schedules"][0] for group in report["groups"]} == last


@pytest.mark.parametrize(
    ("device", "given", "shown"),
    [
        (
            "sim",
            "norm:inner.threads=8,inner.vector=2,residence=streamed",
            "8 threads x 2 lanes, streamed",
        ),
        ("sim", "down:m=16,n=64,stages=3,splits=1", "tiles 16 x 64 x .*, 3 stages$"),
        ("cpu", "norm:rows_per_task=3,unroll=1", "tasks of 3 rows, lanes along rows$"),
        ("cpu", "y:k=48,splits=3", "x 48, k split 3 ways"),
    ],
)
def test_a_given_schedule_is_followed(cinn_like, device, given, shown):
    report = checked(cinn_like, FEED_FORWARD, TINY, f"--schedule={given}", device=device)
    assert any(re.search(shown, launch["schedule"]) for launch in report["launches"])


def test_a_group_with_a_given_schedule_leaves_a_shared_launch(cinn_like):
    report = checked(cinn_like, PAIR, "--schedule=negated:rows.threads=32")
    assert {launch["ops"][0]: launch["block"][0] for launch in report["launches"]}[
        "negated"
    ] == "32"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--keep=hiden", "no node .* 'hiden'; did you mean 'hidden'"),
        ("--keep=x", "no node that computes anything"),
        ("--disable=Simplify", "nothing that can be switched off.*Epilogue.*FindAttention"),
        ("--fusion=no way", "no way"),
        ("--schedule=norm", "is not NODE:PARAMETER=VALUE"),
        ("--schedule=norm:k=1,k=2", "'k' is given twice"),
        ("--schedule=norms:k=1", "did you mean 'norm'"),
        ("--schedule=norm:stages=2", "no parameter 'stages', but rows.unroll"),
        ("--schedule=norm:residence=attic", "choose one of registers, shared, streamed"),
        ("--schedule=norm:inner.threads=-1", "whole number"),
        ("--schedule=norm:inner.threads=0", "power of two from 1 to 1024"),
        ("--schedule=norm:inner.threads=48", "power of two from 1 to 1024"),
        ("--schedule=norm:inner.threads=64,rows.threads=64", "is 4096, and a block has"),
        ("--schedule=norm:inner.blocks=2", "can only be 1"),
        ("--schedule=norm:exchange=grid", "no schedule with exchange=grid, but exchange=none"),
        ("--schedule=down:instruction=wgmma", "but instruction=scalar"),
        ("--schedule=down:m=128,n=128,k=128,stages=6", "more registers, shared memory"),
    ],
)
def test_a_bad_control_is_refused_with_its_cause(cinn_like, flag, cause):
    done = cinn_like("compile", FEED_FORWARD, flag, "--output=m.cinn")
    assert done.returncode == 1 and re.search(cause, done.stderr), done.stderr
    assert not (cinn_like.folder / "m.cinn").exists()


def test_the_ir_is_dumped_after_each_pass(cinn_like):
    ask(cinn_like, "compile", ATTENTION, "--dump_ir=new/ir", "--disable=HardenMasks")
    folder = cinn_like.folder / "new/ir"
    texts = {path.stem[3:]: path.read_text() for path in sorted(folder.glob("*.txt"))}
    assert list(texts)[0] == "Read"
    assert list(texts)[4:7] == ["GuardState", "FindAttention", "BoundKeys"]
    assert list(texts)[-3:] == ["FuseOps", "MergeGroups", "PackGroups"]
    assert "reduce_max_and_exp_sum" not in texts["Simplify"]
    assert "reduce_max_and_exp_sum" in texts["FindAttention"]
    assert re.search(r"dot.*  # mixed", texts["FindAttention"])
    kernel = [path.read_text() for path in sorted(folder.glob("launch_001/*"))]
    assert len(kernel) == 7 and kernel[0] != kernel[-1]
