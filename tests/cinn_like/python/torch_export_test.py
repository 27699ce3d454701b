"""PyTorch modules compiled ahead of time, called from Python and from C."""

import os
import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cinn_like

torch = pytest.importorskip("torch")
nn, Dim, assert_close = torch.nn, torch.export.Dim, torch.testing.assert_close

ROOT = Path(__file__).parents[3]
RUNTIME = Path(os.environ["CINN_LIKE"]).resolve().parents[1] / "lib/libcinn_like_runtime.a"
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Applied(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.register_buffer(name, part) if torch.is_tensor(part) else setattr(self, name, part)

    def forward(self, x, y=None):
        return self.function(self, x, y)


@pytest.fixture(scope="module")
def run_model(tmp_path_factory):
    if not RUNTIME.exists():
        pytest.skip("this build has no runtime library")
    program = tmp_path_factory.mktemp("c") / "run_model"
    source = ROOT / "examples/c/run_model.c"
    subprocess.run(
        ["cc", f"-I{ROOT}/include", source, RUNTIME, "-lstdc++", "-lm", "-o", program], check=True
    )
    return program


def test_the_runtime_is_small_and_needs_only_the_standard_libraries(run_model):
    assert RUNTIME.stat().st_size < 5e6
    needed = re.findall(
        r"NEEDED +([\w+-]+)", subprocess.check_output(["objdump", "-p", run_model], text=True)
    )
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libstdc++",
        "libgcc_s",
    }
    shown = re.findall(
        r" [A-Za-z] (\w+)",
        subprocess.check_output(["nm", "-g", "--defined-only", RUNTIME], text=True),
    )
    declared = re.findall(
        r"(cinn_like_\w+)\(", (ROOT / "include/cinn_like/cinn_like.h").read_text()
    )
    assert set(shown) == {
        name for name in declared if not re.match("cinn_like_(compile|xla)", name)
    }


def bert():
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
    )
    module = Applied(
        lambda self, ids, mask: self.net(ids, mask).last_hidden_state, net=BertModel(config)
    )
    calls = [
        (torch.randint(99, shape), (torch.rand(shape) < 0.8).long()) for shape in ((2, 9), (1, 23))
    ]
    return module, calls, [{0: Dim("batch"), 1: Dim("length", max=512)}] * 2


def llama():
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    net = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=99,
            hidden_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            intermediate_size=96,
        )
    )
    net.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
    cached = TorchExportableModuleWithStaticCache(net, batch_size=1, max_cache_len=32)
    module = Applied(lambda self, ids, at: self.net(input_ids=ids, cache_position=at), net=cached)
    calls = [
        (torch.randint(99, (1, end - start)), torch.arange(start, end))
        for start, end in ((0, 7), (7, 8), (8, 11))
    ]
    length = Dim("length", max=31)
    return module, calls, [{1: length}, {0: length}]


def resnet18():
    import torchvision

    calls = [(torch.randn(shape),) for shape in ((2, 3, 64, 64), (1, 3, 64, 64))]
    return torchvision.models.resnet18(num_classes=10), calls, [{0: Dim("batch")}]


@pytest.mark.parametrize("make", [bert, llama, resnet18])
def test_an_exported_model_gives_eagers_results_from_c(make, run_model, tmp_path):
    module, calls, shapes = make()
    model = cinn_like.compile(module.eval(), calls[0], dynamic_shapes=shapes, device="cpu")
    caches = [spec.in_place_of is not None for spec in model.outputs if "cache" in spec.name]
    assert caches == [True] * (4 if make is llama else 0)
    model.save(tmp_path / "model.cinn")
    words = []
    for run, inputs in enumerate(calls):
        for number, x in enumerate(inputs):
            x.numpy().tofile(tmp_path / f"{run}_{number}")
            words.append(f"{run}_{number}:{'x'.join(map(str, x.shape))}")
        words.append("then")
    subprocess.run([run_model, "model.cinn", *words[:-1]], cwd=tmp_path, check=True)
    for run, inputs in enumerate(calls):
        expected = module(*inputs)
        from_c = torch.from_numpy(np.fromfile(tmp_path / f"output_{run}_0.bin", np.float32))
        assert_close(from_c.view(expected.shape), expected, **CLOSE)
        assert_close(model(*inputs), expected, **CLOSE)


def test_a_call_is_like_the_modules(kernel_device):
    def function(self, x, y):
        self.total.add_(x.sum(0))
        y["out"].mul_(y["by"])
        return {"sum": self.first(x) + self.second(x) + self.total, "rest": [None, 3]}

    module = Applied(function, first=nn.Linear(4, 4), second=nn.Linear(4, 4), total=torch.ones(4))
    module.second.weight = module.first.weight
    example = {"x": torch.randn(3, 4), "y": {"out": torch.ones(2), "by": 2}}
    program = torch.export.export(
        module, (), example, dynamic_shapes={"x": {0: Dim("rows")}, "y": {"out": None, "by": None}}
    )
    model = pickle.loads(pickle.dumps(cinn_like.compile(program, device=kernel_device)))
    assert [str(spec) for spec in model.inputs] == [
        "x: float32[rows, 4]",
        "y_out: float32[2]",
        "total: float32[4]",
    ]
    for rows in (1, 5):
        x, ours, theirs = torch.randn(4, rows).T, torch.ones(4)[::2], torch.ones(2)
        assert_close(model(x, y={"out": ours, "by": 2}), module(x, {"out": theirs, "by": 2}))
        assert_close((ours, model.state["total"]), (theirs, module.total))
    with pytest.raises(
        cinn_like.InvalidArgumentError, match="is 3, but the model was exported for 2"
    ):
        model(x, {"out": ours, "by": 3})


@pytest.mark.parametrize("is_saved", [False, True])
def test_sizes_that_tracing_has_ruled_out_are_refused(is_saved, tmp_path):
    module = Applied(lambda self, x, _: x + 1 if x.shape[0] % 3 == 0 else x - 1)
    program = torch.export.export(module, (torch.ones(6),), dynamic_shapes=[{0: Dim.AUTO}])
    if is_saved:
        torch.export.save(program, tmp_path / "saved.pt2")
        program = torch.export.load(tmp_path / "saved.pt2")
    model = cinn_like.compile(program, device="cpu")
    assert model(torch.ones(9)).tolist() == [2] * 9
    with pytest.raises(cinn_like.InvalidArgumentError, match="guard"):
        model(torch.ones(4))


def test_branches_random_numbers_and_complex_weights():
    def function(self, x, _):
        turned = torch.view_as_real(torch.view_as_complex(x.view(-1, 2, 2)) * self.turns[: len(x)])
        return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: -x, (turned,)), torch.rand_like(
            x
        )

    module = Applied(function, turns=torch.polar(torch.ones(8, 2), torch.randn(8, 2)))
    model = cinn_like.compile(module, torch.ones(3, 4), device="cpu")
    draws = []
    for x in (torch.rand(3, 4), -torch.rand(3, 4)):
        y, drawn = model(x)
        assert_close(y, module(x)[0])
        draws += drawn.flatten().tolist()
    assert len(set(draws)) == 24


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_op_that_we_lack_is_decomposed():
    module, x = nn.LSTM(3, 4), torch.randn(2, 5, 3)
    assert_close(cinn_like.compile(module, x, device="cpu")(x), module(x))


def test_inputs_stay_apart_and_numbers_stay_numbers():
    def function(self, x, y):
        self.x.add_(1)
        return (x.add_(self.x) - 2 * y) / x.shape[0] ** 0.5, x.shape[0]

    module, z, rows = Applied(function, x=torch.ones(1)), torch.ones(4), Dim("rows", min=2)
    model = cinn_like.compile(module, (z, z), dynamic_shapes=[{0: rows}] * 2, device="cpu")
    x, y = torch.randn(2, 9)
    results = model(x.clone(), y)
    assert_close(results, module(x, y))
    assert type(results[1]) is int
    with pytest.raises(cinn_like.InvalidArgumentError, match="changes 'x', which overlaps 'y'"):
        model(x[1:], x[:-1])
    with pytest.raises(cinn_like.InvalidArgumentError, match="rows"):
        model(x[:1], y[:1])


def test_all_that_we_lack_is_named_at_once():
    module = Applied(lambda self, x, _: (torch.linalg.det(x).exp(), x.nonzero(), x.lgamma()))
    with pytest.raises(
        cinn_like.UnsupportedError, match=r"(?s)det \(torch_export_test.py.*nonzero.*lgamma"
    ):
        cinn_like.compile(module, torch.ones(3, 3))
    with pytest.raises(cinn_like.InvalidArgumentError, match="needs example_inputs"):
        cinn_like.compile(module)
