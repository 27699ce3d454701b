"""explain, check, bench and the controls, from Python and under torch.compile."""

import json
import pickle
import re

import numpy as np
import pytest
import torch
from torch_harness import CPU, SIM, on

import cinn_like


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cancelling():
    g = cinn_like.Graph()
    x, less = (g.input(name, "float32", [8]) for name in ("x", "file"))
    with g.named("difference"):
        g.output("y", g.op("neg", g.op("add", g.op("mul", x, 2, name="product"), less)))
    return g


def nodes_by_launch(report):
    return [launch["ops"] for launch in report.data["launches"]]


def test_explain_takes_a_graph_an_onnx_model_or_a_compiled_one(tmp_path):
    report = cinn_like.explain(cancelling(), html="plan.html", why="product")
    assert nodes_by_launch(report) == [["product", "difference"]]
    assert "fuses     product, difference" in str(report) and (tmp_path / "plan.html").exists()
    model = pytest.importorskip("onnx").parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
    )
    assert nodes_by_launch(cinn_like.explain(model)) == [["y"]]
    schedule = {"product": {"rows.threads": 64, "rows_fastest": True}}
    compiled = cinn_like.compile(cancelling(), device="sim", keep=["product"], schedule=schedule)
    report = cinn_like.explain(compiled)
    assert nodes_by_launch(report) == [["product"], ["difference"]]
    assert report.data["launches"][0]["block"][0] == "64"
    with pytest.raises(cinn_like.Error, match="^model.pbtxt: --why: .*'product'"):
        cinn_like.explain(cancelling(), why="prodcut")


def test_check_raises_a_mismatch_with_its_cause():
    """Attention's scores overflow float32 once their scale has moved behind the dot."""
    g = cinn_like.Graph()
    x = g.input("file", "float32", [8, 8])
    g.output("y", g.op("matmul", g.op("softmax", g.op("matmul", g.op("mul", x, 0.0625), x)), x))
    inputs = {"file": np.full((8, 8), 1e19, np.float32)}
    with pytest.raises(cinn_like.MismatchError, match="FindAttention") as raised:
        cinn_like.check(g, inputs, device="sim")
    assert pickle.loads(pickle.dumps(raised.value)).report.data["fault"]["cause"] == "pass"
    report = cinn_like.check(g, inputs, device="sim", disable=["FindAttention"])
    assert [output["ok"] for output in report.data["checks"]] == [True]


def test_bench_times_each_launch():
    report = cinn_like.bench(cancelling(), device="cpu", threads=1, fusion=False)
    assert [launch["measured_us"] > 0 for launch in report.data["launches"]] == [True] * 3


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = torch.nn.LayerNorm(16), torch.nn.Linear(16, 16)

    def forward(self, x):
        return x + torch.relu(self.project(self.norm(x)))


def test_the_backend_explains_forward_and_backward_in_the_models_names(tmp_path):
    compiled = SIM.compile(Block(), explain="plans", dump_ir="ir", keep=["project: addmm*"])
    compiled.check_gradients(torch.randn(4, 16, requires_grad=True))
    (forward,), (backward,) = (
        tmp_path.glob(f"plans/{phase}_*.txt") for phase in ("forward", "backward")
    )
    text = " ".join(forward.read_text().split())
    assert re.search(r"'project: addmm \(inspect_test.py:\d+\)' is kept out of fusion", text)
    assert "#2" not in text and "launch" in backward.read_text()
    assert "norm: native_layer_norm" in forward.with_suffix(".html").read_text()
    assert (tmp_path / "ir" / forward.stem / "00_Read.txt").exists()


@on("cpu")
def test_the_backend_checks_and_times_on_the_real_inputs(tmp_path, place):
    def function(x, y):
        return torch.log(x.t() * y)

    compiled = place.compile(function, dynamic=True, check=True, bench="times")
    x, y = place.randn(5, 7).abs().t(), place.randn(5, 7).abs()
    compiled.check(x, y)
    (trace,) = tmp_path.glob("times/inference_*.trace.json")
    assert any("log" in event["name"] for event in json.loads(trace.read_text())["traceEvents"])
    x[3, 2] = -1
    with pytest.warns(UserWarning, match=r"first NaN(.|\n)*the\slog\sof\s'log"):
        compiled(x, y)
    (saved,) = tmp_path.glob("inference_*.repro/inputs.npz")
    assert min(array.min() for array in np.load(saved).values()) == -1


def test_a_wrong_control_is_not_hidden_by_a_fallback():
    x = torch.randn(4)
    for options, cause in [
        ({"disable": ["Epilog"]}, "nothing that can be switched off"),
        ({"schedule": {"neg*": {"unroll": 3}}}, "power of two"),
        ({"keep": "neg*"}, "must be a list"),
    ]:
        with pytest.raises(Exception, match=cause):
            CPU.compile(lambda x: -x, fallback="allow", **options)(x)
    with pytest.warns(UserWarning, match="no op of this inference graph is named 'absent'"):
        CPU.compile(lambda x: -x, keep=["absent"], fusion=False).check(x)
