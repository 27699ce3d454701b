"""cinn_like.compile and load, on NumPy's arrays."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cinn_like

ROOT = Path(__file__).parents[3]
TABLE = np.float32([[1, -2], [3, 4], [-5, 6]])


def lookup():
    g = cinn_like.Graph()
    table, ids = g.input("table", "float32", [3, 2]), g.input("ids", "int64", [g.dim("count")])
    rows = g.op("gather", table, ids, name="lookup")
    g.output("rows", rows)
    g.output("positive", g.op("greater", rows, 0))
    return g


@pytest.fixture(scope="module", params=["auto", "cpu", "sim"])
def model(request):
    return cinn_like.compile(lookup(), device=request.param)


def expect_lookup(outputs, ids):
    for got, expected in zip(outputs, (TABLE[ids], TABLE[ids] > 0), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_inputs_go_by_position_or_by_name_at_any_size(model):
    assert repr(model) == (
        "<cinn_like.Model (table: float32[3, 2], ids: int64[count])"
        " -> (rows: float32[count, 2], positive: bool[count, 2])>"
    )
    for ids in (np.int64([2, 0]), np.int64([]), np.arange(1000) % 3):
        expect_lookup(model(TABLE, ids), ids)
        expect_lookup(model(TABLE, ids=ids), ids)
        expect_lookup(model.run({"ids": ids, "table": TABLE}), ids)


@pytest.mark.parametrize(
    "table",
    [
        np.asfortranarray(TABLE),
        TABLE[::-1].copy()[::-1],
        np.repeat(TABLE, 2, axis=1)[:, ::2],
        TABLE.astype(">f4"),
        np.frombuffer(b"x" + TABLE.tobytes(), np.float32, offset=1).reshape(3, 2),
        TABLE.tolist(),
    ],
    ids=["fortran", "reversed", "strided", "big-endian", "misaligned and read-only", "list"],
)
def test_any_layout_of_an_input_serves(model, table):
    expect_lookup(model(table, np.broadcast_to(np.int64(2), 3)), [2, 2, 2])


@pytest.mark.parametrize(
    ("inputs", "named", "cause"),
    [
        ([TABLE], {}, r"inputs \['table', 'ids'\], but 1 are given"),
        ([TABLE], {"id": [0]}, "no input 'id'"),
        ([], {"ids": [0]}, "input 'table' is missing"),
        ([TABLE, [0]], {"table": TABLE}, "'table' is given twice"),
        ([TABLE.astype(float), [0]], {}, "'table' is float64.*must be float32"),
        ([TABLE.astype(complex), [0]], {}, "'table' is complex128"),
        ([TABLE.T, [0]], {}, r"'table' is float32\[2, 3\]"),
        ([TABLE, [0.5]], {}, "'ids' is neither a tensor nor numbers that int64 holds"),
        ([TABLE, [2**63]], {}, "'ids' is neither"),
        ([TABLE, None], {}, "'ids' is neither"),
        ([TABLE, [[0], 1]], {}, "input 'ids'"),
        ([TABLE, [3]], {}, "'lookup'.*out of range"),
    ],
)
def test_a_bad_call_is_named_and_the_next_works(model, inputs, named, cause):
    with pytest.raises(cinn_like.InvalidArgumentError, match=cause):
        model(*inputs, **named)
    expect_lookup(model(TABLE, [1]), [1])


def test_results_may_go_into_the_callers_arrays(model):
    rows, positive = np.empty((2, 2), np.float32), np.empty((2, 2), bool)
    results = model.run([TABLE, [2, 1]], out={"positive": positive, "rows": rows})
    assert results[0] is rows
    expect_lookup([rows, positive], [2, 1])
    for wrong, cause in [
        (rows.T, "not dense"),
        (np.frombuffer(bytes(16), np.float32).reshape(2, 2), "read-only"),
        (rows[:1], r"must be float32\[2, 2\]"),
        ([], "not a tensor"),
    ]:
        with pytest.raises(ValueError, match=f"output 'rows' .*{cause}"):
            model.run([TABLE, [2, 1]], out=[wrong, positive])


def test_threads_share_a_model(model):
    lists = [np.arange(count) % 3 for count in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for ids, outputs in zip(lists, pool.map(lambda i: model(TABLE, i), lists), strict=True):
            expect_lookup(outputs, ids)


def test_bfloat16_and_scalars():
    g = cinn_like.Graph()
    g.output("y", g.op("neg", g.input("x", "bfloat16")))
    negate = cinn_like.compile(g, device="cpu")
    for x in (ml_dtypes.bfloat16(1.5), 1.5):
        np.testing.assert_array_equal(negate(x), np.array(-1.5, ml_dtypes.bfloat16), strict=True)


def test_a_saved_model_needs_no_compiler(tmp_path, monkeypatch):
    source = tmp_path / "my modèle.pbtxt"
    source.write_text(lookup().text())
    model = cinn_like.compile(source, target=["sm_90", "cpu"], dims={"count": "1..8"}, tf32=False)
    model.save(tmp_path / "model.cinn")
    monkeypatch.setenv("CINN_LIKE_NVRTC", os.devnull)
    monkeypatch.setenv("CINN_LIKE_CXX", os.devnull)
    for device in ("cpu", "sim"):
        loaded = cinn_like.load(tmp_path / "model.cinn", device=device, threads=2)
        expect_lookup(loaded(TABLE, [2]), [2])
        with pytest.raises(ValueError, match="must be from 1 to 8"):
            loaded(TABLE, [0] * 9)


def test_failures_have_their_own_classes():
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        cinn_like.compile("absent.onnx")
    with pytest.raises(cinn_like.UnavailableError):
        cinn_like.compile(lookup(), device="cuda:99")
    with pytest.raises(cinn_like.UnsupportedError, match="compiled for cpu"):
        cinn_like.compile(lookup(), device="sim", target="cpu")(TABLE, [0])
    for model, options, cause in [
        (lookup(), {"precison": "float16"}, "precison.*precision"),
        (lookup(), {"dims": {"count=1,n": 2}}, "has a comma"),
        (lookup(), {"threads": -1}, "threads"),
        ("model.onnx\0.txt", {}, "null character"),
        (b"not a model", {}, "not an ONNX model"),
        (3, {}, "not a int"),
    ]:
        with pytest.raises(cinn_like.InvalidArgumentError, match=cause):
            cinn_like.compile(model, **options)


def test_other_threads_run_during_a_compilation(tmp_path, monkeypatch):
    """The stand-in for the C++ compiler goes on only once this thread has answered it."""
    pipe, compiler = tmp_path / "pipe", tmp_path / "compiler"
    os.mkfifo(pipe)
    compiler.write_text(
        '#!/bin/sh\ncd "${0%/*}"\n[ -e heard ] || timeout 60 cat pipe >heard\n! cat heard >&2'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CINN_LIKE_CXX", str(compiler))

    def answer():
        with pipe.open("w") as file:
            file.write("heard from Python")

    threading.Thread(target=answer, daemon=True).start()
    with pytest.raises(cinn_like.Error, match="heard from Python"):
        cinn_like.compile(ROOT / "examples/c/softmax.pbtxt", device="cpu", dims={"rows": 1})


def test_importing_it_imports_no_framework():
    code = "import sys, cinn_like; assert not {'torch', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
