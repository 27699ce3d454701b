"""The example workloads: right at small odd sizes, and well planned at full size."""

import json
import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
catalog = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/benchmarks/catalog.py")))

FEWEST_BLOCKS = 100
# For an H100: the most launches, and the most bytes as a multiple of the floor.
CEILINGS = {
    "bias_gelu": (1, 1.01),
    "swiglu": (1, 1.01),
    "add_layer_norm": (1, 1.01),
    "add_rms_norm": (1, 1.01),
    "masked_softmax": (1, 1.01),
    "embedding_layer_norm": (1, 1.02),
    "rms_norm_quantize": (1, 1.01),
    "long_softmax": (1, 1.01),
    "cross_entropy": (1, 1.01),
    "layer_norm_backward": (2, 1.10),
    "gelu_backward_bias": (2, 1.05),
    "batch_norm_relu": (1, 1.01),
    "batch_norm_relu_nhwc": (1, 1.05),
    "group_norm_silu": (1, 1.01),
    "qkv_norm_rope": (1, 1.02),
    "transpose_add": (1, 1.01),
    "adamw": (1, 1.01),
    "clip_grad_norm": (3, 1.51),
    "linear_gelu": (1, 1.01),
    "linear_residual": (1, 1.01),
    "swiglu_mlp": (2, 1.90),
    "dequant_linear": (2, 1.15),
    "attention": (1, 1.01),
}


def test_the_catalog_lists_every_example():
    examples = {path.stem for path in ROOT.glob("examples/workloads/*.pbtxt")}
    assert set(catalog.SMALL_DIMS) == examples


@pytest.mark.parametrize("name", catalog.SMALL_DIMS)
def test_matches_the_evaluator_at_a_small_odd_size(cinn_like, kernel_device, name):
    dims = catalog.SMALL_DIMS[name]
    model, inputs = catalog.model_path(name), catalog.make_inputs(name, dims)
    outputs = cinn_like.run(model, inputs, catalog.dims_flag(dims), "--check", device=kernel_device)
    # NaN and zero would match whatever the kernel computed.
    assert all(np.isfinite(output).all() and output.any() for output in outputs.values())


@pytest.mark.parametrize("name", catalog.MATMUL)
def test_a_small_matmul_workload_runs_on_tensor_cores(cinn_like, name):
    dims = catalog.dims_flag(catalog.SMALL_DIMS[name])
    done = cinn_like("run", catalog.model_path(name), dims, "--device=sim", "--report=report.json")
    assert done.returncode == 0, done.stderr
    launches = json.loads((cinn_like.folder / "report.json").read_text())["launches"]
    dots = [launch["simulated"] for launch in launches if launch["pattern_kind"] == "contraction"]
    assert dots
    for counts in dots:
        assert int(counts["mma_instructions"]) + int(counts["wgmma_instructions"]) > 0


@pytest.mark.parametrize(
    "name",
    sorted({name for name, *_ in catalog.RESNET18_CONVOLUTIONS} | {*catalog.OTHER_CONVOLUTIONS}),
)
def test_a_convolution_matches_the_evaluator(cinn_like, kernel_device, name):
    dims = {"batch": 2, "side": 13, "channels": 3 if "7x7" in name else 24, "outputs": 40}
    dims = catalog.OTHER_CONVOLUTIONS.get(name, dims)
    model, inputs = catalog.model_path(name), catalog.make_inputs(name, dims)
    outputs = cinn_like.run(model, inputs, catalog.dims_flag(dims), "--check", device=kernel_device)
    assert outputs["y"].any()


@pytest.mark.parametrize("name", catalog.SMALL_DIMS)
def test_the_full_size_plan_is_within_its_ceilings(cinn_like, name):
    flags = ("--target=sm_90", "--libraries=false", "--report=report.json")
    done = cinn_like("compile", catalog.model_path(name), *flags)
    assert done.returncode == 0, done.stderr
    report = json.loads((cinn_like.folder / "report.json").read_text())
    launches = report["launches"]
    moved = [int(launch["bytes_moved"]) for launch in launches]
    most_launches, most_moved = CEILINGS[name]
    assert len(launches) <= most_launches
    assert 0.98 <= sum(moved) / int(report["floor_bytes"]) <= most_moved
    assert all(int(launch["spill_bytes"]) == 0 for launch in launches)
    assert math.prod(map(int, launches[moved.index(max(moved))]["grid"])) >= FEWEST_BLOCKS


def test_a_packed_launch_does_not_spill_for_the_sake_of_occupancy(cinn_like):
    model = catalog.model_path("clip_grad_norm")
    done = cinn_like("compile", model, "--target=sm_80", "--report=report.json")
    assert done.returncode == 0, done.stderr
    launches = json.loads((cinn_like.folder / "report.json").read_text())["launches"]
    assert {int(launch["spill_bytes"]) for launch in launches} == {0}
