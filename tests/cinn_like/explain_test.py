"""What `explain` prints and draws."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from plan_models import ATTENTION, FEED_FORWARD, HOSTILE_NAMES, ROOT, ask, graph, hostile, layers


def unwrapped(text):
    return " ".join(text.split())


def test_the_table_has_each_launch_and_the_totals(cinn_like):
    text, report = ask(cinn_like, "explain", FEED_FORWARD)
    for number, launch in enumerate(report["launches"], 1):
        figures = rf"[\d.]+ [kM]B +{launch['estimated_us']:.1f} us"
        row = rf"{number}  {launch['pattern_kind']} +{figures}  {', '.join(launch['ops'])}\n +"
        assert re.search(row + re.escape(launch["schedule"]), text)
    assert re.search(rf"unfused +14.4 MB +{report['unfused_launches']} launches", text)
    assert re.search(r"floor +2.9 MB", text)


def test_repeated_layers_are_listed_once(cinn_like):
    text, report = ask(cinn_like, "explain", layers(9))
    assert len(report["launches"]) == 18
    assert "1 to 2 come 9 times in a row, up to launch 18" in text
    assert "layer0/project" in text and "layer2/" not in text


def test_why_gives_a_nodes_group_and_each_of_its_cuts(cinn_like):
    text, report = ask(cinn_like, "explain", FEED_FORWARD, "--why=activ*")
    assert "fuses     gate, up, activation, hidden" in text
    # Each tensor is written once and read once.
    assert "norm (launch 1) -> up (launch 2) costs 524.3 kB" in text
    assert "up (launch 2) -> down (launch 3) costs 1.6 MB" in text
    cuts = [cut for cut in report["refusals"] if not cut["siblings"]]
    assert [int(cut["bytes"]) for cut in cuts] == [8 * 256 * 256, 8 * 256 * 768]
    for cut in cuts:
        assert f"{cut['reason']} [{cut['rule']}]" in unwrapped(text)


def test_why_finds_a_node_that_has_no_op_of_its_own(cinn_like):
    assert (
        "fuses     scores, weights, mixed"
        in ask(cinn_like, "explain", ATTENTION, "--why=weights")[0]
    )
    assert "No op is left" in ask(cinn_like, "explain", ATTENTION, "--why=flat")[0]
    done = cinn_like("explain", "model.pbtxt", "--why=wieghts")
    assert done.returncode == 1 and "did you mean 'weights'" in done.stderr


def test_a_cycle_names_the_group_between(cinn_like):
    text, _ = ask(cinn_like, "explain", layers(2), "--why=layer1/project")
    assert "'layer1/norm' has to run between the two" in text


def test_a_cut_by_cost_gives_both_estimates(cinn_like):
    slow = [("a", "tanh", "x"), ("b", "erf", "a"), ("c", "log1p", "b"), ("y", "matmul", "cw")]
    model = graph(dict.fromkeys("xw", "float16[4096, 4096]"), slow, "y")
    (cut,) = ask(cinn_like, "explain", model)[1]["refusals"]
    fused, apart = re.search(r"([\d.]+) us fused against ([\d.]+) us apart", cut["reason"]).groups()
    assert cut["rule"] == "cost" and float(fused) > float(apart)


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_every_edge_between_two_groups_has_a_reason(cinn_like, target):
    _, report = ask(cinn_like, "explain", layers(3), f"--target={target}")
    groups = list(enumerate(report["groups"]))
    edges = {(i, j) for i, a in groups for j, b in groups if set(a["writes"]) & set(b["reads"])}
    cuts = [cut for cut in report["refusals"] if not cut["siblings"]]
    assert edges and edges == {(cut["producer_group"], cut["consumer_group"]) for cut in cuts}
    assert all(len(cut["reason"].split()) > 8 and int(cut["bytes"]) > 0 for cut in cuts)


def test_a_compiled_program_explains_itself(cinn_like):
    direct, _ = ask(cinn_like, "explain", FEED_FORWARD, "--why=*")
    ask(cinn_like, "compile", FEED_FORWARD, "--output=m.cinn")
    assert ask(cinn_like, "explain", cinn_like.folder / "m.cinn", "--why=*")[0] == direct


def test_names_cannot_steer_the_terminal(cinn_like):
    for flags in ([], ["--why=*"]):
        text, _ = ask(cinn_like, "explain", hostile(), *flags)
        assert r"\033[2J" in text and "\x1b" not in text


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_the_plan_and_takes_names_as_text(cinn_like):
    ask(cinn_like, "explain", hostile(), "--dot=plan.dot")
    drawn = json.loads(subprocess.check_output(["dot", "-Tjson", cinn_like.folder / "plan.dot"]))
    texts = [step.get("text") for node in drawn["objects"] for step in node["_ldraw_"]]
    assert HOSTILE_NAMES[0] in texts
    assert any(text and text.startswith(r"\033[2J\\N&amp; " + "\"'") for text in texts)
    assert (len(drawn["objects"]), len(drawn["edges"])) == (4, 3)


def test_the_manual_names_every_rule_pass_and_parameter(cinn_like):
    manual = (ROOT / "docs/explain.md").read_text()
    refusal = cinn_like("explain", FEED_FORWARD, "--disable=?").stderr
    names = set(re.findall(r"(?:are|,) ([A-Z]\w+)", refusal))
    rules = manual.split("### Rules")[1].split("###")[0]
    assert names == set(re.findall(r"`([A-Z]\w+)`", rules))
    for target in ("sm_90", "cpu"):
        for group in ask(cinn_like, "explain", FEED_FORWARD, f"--target={target}")[1]["groups"]:
            parameters = re.findall(r"([\w.]+)=", group["schedules"][0]["parameters"])
            assert [name for name in parameters if f"`{name}`" not in manual] == []


def test_projections_and_a_folded_scale_stay_with_their_matmul(cinn_like):
    def weights(name, seed, *shape):
        values = np.random.default_rng(seed).standard_normal(shape).ravel().tolist()
        return name, "constant", [], f'type: "float32{list(shape)}" value: "{values}"'

    nodes = [weights("gain", 0, 8), weights("wo", 1, 8, 8)]
    for i, name in enumerate("qk"):
        nodes += [weights(f"w{name}", 2 + i, 8, 8), weights(f"b{name}", 4 + i, 8)]
        nodes += [(name, "matmul", ["x", f"w{name}"]), (f"{name}_bias", "add", [name, f"b{name}"])]
    nodes += [("scores", "matmul", ["q_bias", "k_bias"]), ("out", "matmul", ["scores", "wo"])]
    model = graph({"x": "float32[8, 8]"}, [*nodes, ("scaled", "mul", ["out", "gain"])], ["scaled"])
    _, report = ask(cinn_like, "explain", model)
    assert set(report["launches"][0]["ops"]) == {"q", "k", "q_bias", "k_bias"}
    assert report["groups"][-1]["name"] == "out"
