"""Runs the node tests of the installed onnx package through a built cinn_like.

    onnx_conformance.py BINARY [PATTERN...] [--device=sim] [--every=N]

A test is in scope if docs/onnx.md lists all its ops, we have all its element types, and its result
is not random. A PATTERN is a glob over the tests' names, such as 'test_conv*'.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

MANUAL = Path(__file__).resolve().parent.parent / "docs/onnx.md"
SECONDS_PER_TEST = 300
OUR_TYPES = {
    TensorProto.DataType.Value(name)
    for name in ("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE")
    + tuple(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
}
# Tests whose expected values we hold to be wrong, by onnx's version. docs/onnx.md says why.
DISPUTED = {
    "1.21": [
        "test_attention_*_qk_matmul_bias*",
        "test_attention_*_qk_matmul_softcap",
        "test_resize_downsample_scales_*_align_corners",
        "test_maxunpool_export_with_output_shape",
        "test_qlinearmatmul_*_int8_*",
    ],
    "1.24": ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"],
}


@dataclass(frozen=True)
class NodeTest:
    name: str
    model: onnx.ModelProto
    inputs: list[NDArray[Any]]
    outputs: list[NDArray[Any]]
    rtol: float
    atol: float


def documented_ops() -> set[str]:
    table = MANUAL.read_text(encoding="utf-8").split("| family | ops |")[1].split("\n\n")[0]
    return {op for row in table.splitlines()[2:] for op in re.findall(r"\w+", row.split("|")[2])}


def is_supported(graph: onnx.GraphProto, ops: set[str]) -> bool:
    return all(
        not node.domain
        and node.op_type in ops
        and all(is_supported(attribute.g, ops) for attribute in node.attribute)
        for node in graph.node
    )


def tests_in_scope() -> Iterator[NodeTest]:
    ops = documented_ops()
    with warnings.catch_warnings(action="ignore"):  # Some tests overflow on purpose.
        cases = collect_testcases(None)
    for case in sorted(cases, key=lambda case: case.name):
        if (
            case.model is None
            or not case.data_sets
            or re.search("training_dropout|bernoulli", case.name)
        ):
            continue
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        if types <= OUR_TYPES and is_supported(graph, ops):
            inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
            yield NodeTest(case.name, case.model, inputs, outputs, case.rtol, case.atol)


def as_array(value: Any) -> NDArray[Any]:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def difference(actual: NDArray[Any], expected: NDArray[Any], test: NodeTest) -> str | None:
    # ONNX's expected values round after every step, so a 16-bit one may be a few units off.
    units = {"float16": 2**-10, "bfloat16": 2**-7}.get(expected.dtype.name, 0.0)
    if expected.dtype.name == "bfloat16":  # .npz files hold it as float32.
        expected = expected.astype(np.float32)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        rtol, atol = max(test.rtol, 4 * units), max(test.atol, units, 1e-5)
        right = np.isclose(actual, expected, rtol, atol, equal_nan=True)
    else:
        right = actual == expected
    if right.all():
        return None
    return f"has {actual[~right][0]} for {expected[~right][0]}, and {(~right).sum()} wrong in all"


def is_disputed(test: NodeTest) -> bool:
    patterns = DISPUTED.get(onnx.__version__.rsplit(".", 1)[0], [])
    return any(fnmatchcase(test.name, pattern) for pattern in patterns)


def failure(test: NodeTest, binary: Path, device: str) -> str | None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(test.model, folder / "model.onnx")
        for i, (declared, value) in enumerate(
            zip(test.model.graph.input, test.inputs, strict=True)
        ):
            onnx.save_tensor(
                numpy_helper.from_array(value, declared.name), folder / f"input_{i}.pb"
            )
        flags = [f"--device={device}", "--inputs=.", "--outputs=outputs.npz"]
        try:
            done = subprocess.run(
                [str(binary), "run", "model.onnx", *flags],
                cwd=folder,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=SECONDS_PER_TEST,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"takes more than {SECONDS_PER_TEST} s"
        if done.returncode != 0:
            return f"exits with {done.returncode}: {done.stderr.strip()[:400]}"
        with np.load(folder / "outputs.npz") as results:
            for declared, expected in zip(test.model.graph.output, test.outputs, strict=True):
                if wrong := difference(results[declared.name], expected, test):
                    return f"'{declared.name}' {wrong}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--device", default="sim", help="as for `cinn_like run`")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run one test in N")
    arguments = parser.parse_intermixed_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not built")
    if arguments.every < 1:
        parser.error("--every must be at least 1")
    tests = [
        test
        for test in tests_in_scope()
        if any(fnmatchcase(test.name, pattern) for pattern in arguments.patterns)
    ][:: arguments.every]
    if not tests:
        parser.error("no test in scope has such a name")
    binary = arguments.binary.resolve()
    counts = {"passed": 0, "failed": 0, "disputed": 0}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        causes = pool.map(lambda test: failure(test, binary, arguments.device), tests)
        for test, cause in zip(tests, causes, strict=True):
            verdict = "passed" if not cause else "disputed" if is_disputed(test) else "failed"
            counts[verdict] += 1
            if cause:
                print(f"{verdict}: {test.name}: {cause}", flush=True)
    print(f"onnx {onnx.__version__}:", ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
