"""A model's names are text. The page, Graphviz and reproducers have tests of their own."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

# Would end a comment, a string or a word, leave a folder, or steer a terminal.
NAME = "*/ MARK \"'); \\\n#error $(touch MARK) `touch MARK` %s%n {0} /MARK\x1b[2J"
X = np.float32([[1, 2], [3, 4], [5, 6]])


def saved(cinn_like, x="x", y="y", rows="rows", node="node"):
    """y = -x. In a name, "NOT8" stands for bytes that are not UTF-8."""
    declared = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [rows, 2]) for n in (x, y)]
    body = helper.make_graph(
        [helper.make_node("Neg", [x], [y], node)], "g", declared[:1], declared[1:]
    )
    path = cinn_like.folder / "m.onnx"
    path.write_bytes(
        helper.make_model(body).SerializeToString().replace(b"NOT8", b"\xe9\xff\xc0\x80")
    )
    return path


def compiled(cinn_like, model, device, *flags):
    target = "cpu" if device == "cpu" else "sm_90"
    done = cinn_like("compile", model, f"--target={target}", "--output=m.cinn", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout
    return cinn_like.folder / "m.cinn"


def test_no_name_reaches_code_or_a_path(cinn_like, kernel_device):
    model = saved(cinn_like, f"../{NAME}", f"/{NAME}", f"n{NAME}", f"../../{NAME}")
    program = compiled(cinn_like, model, kernel_device, "--dump_dir=a/b/code", "--dump_ir=a/b/ir")
    outputs = cinn_like.run(program, {f"../{NAME}": X}, device=kernel_device)
    np.testing.assert_equal(outputs, {f"/{NAME}": -X})
    code = list(cinn_like.folder.glob("a/b/code/*"))
    assert code and not any("MARK" in path.read_text() for path in code)
    assert not list(cinn_like.folder.rglob("*MARK*"))


@pytest.mark.parametrize(
    ("node", "shown"),
    [("aNOT8z", r"a\xe9\xff\xc0\x80z"), ("层" * 100_000, "层" * 170 + "...")],
    ids=["not UTF-8", "long"],
)
def test_any_name_of_a_node_gives_a_program_that_loads(cinn_like, node, shown):
    program = compiled(cinn_like, saved(cinn_like, node=node), "cpu")
    outputs = cinn_like.run(program, {"x": X}, "--report=r.json", "--html=r.html", device="cpu")
    np.testing.assert_equal(outputs, {"y": -X})
    assert json.loads((cinn_like.folder / "r.json").read_text())["launches"][0]["ops"] == [shown]


@pytest.mark.parametrize("role", ["x", "y", "rows"])
@pytest.mark.parametrize(("name", "cause"), [("NOT8", "is not UTF-8"), ("a\0b", "holds a NUL")])
def test_a_name_that_callers_spell_must_be_text(cinn_like, role, name, cause):
    assert cause in cinn_like.error(saved(cinn_like, **{role: name}))


def test_an_error_cannot_steer_the_terminal(cinn_like):
    message = cinn_like.error(saved(cinn_like, x=f"{NAME}\x9b2J"))
    assert r"MARK\033[2J\302\2332J" in message


@pytest.mark.parametrize("name", ["../y", "a/../../y", "..\\y"])
def test_an_archive_gets_no_member_that_would_unpack_outside_it(cinn_like, name):
    message = cinn_like.error(saved(cinn_like, y=name, rows=3), "--outputs=out.npz")
    assert "a name with a '..'" in message
    assert not (cinn_like.folder / "out.npz").exists()
