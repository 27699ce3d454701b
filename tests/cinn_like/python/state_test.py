"""A cache that is updated in place gets only its new rows, and none in a run that fails."""

import resource

import numpy as np
import pytest

import cinn_like

CACHE = [2, 3, 512, 16]


def step(build):
    g = cinn_like.Graph()
    cache, new = g.input("cache", "float32", CACHE), g.input("new", "float32", [2, 3, 1, 16])
    at = g.input("at", "int64", [2])
    updated, y = build(g, cache, new, at)
    g.output("updated", updated)
    g.output("y", y)
    return g


def plain(g, cache, new, at):
    updated = g.op("update_cache", cache, new, at)
    return updated, g.op("slice", updated, axis=2, end=4)


def read_before(g, cache, new, at):
    return plain(g, cache, g.op("add", new, g.op("slice", cache, axis=2, end=1)), at)


def twice(g, cache, new, at):
    first, rows = plain(g, cache, new, at)
    return plain(g, first, g.op("sum", rows, axes=[2], keep_dims=True), g.op("sub", at, at))


def checked_late(g, cache, new, at):
    """Its indices are the first elements of the updated cache."""
    updated, rows = twice(g, cache, new, at)
    return updated, g.op("gather", new, g.op("cast", rows, to="int64"), axis=3)


def arrays(at, value=1):
    cache = np.random.default_rng(0).integers(0, 2, CACHE).astype(np.float32)
    return [cache, np.full([2, 3, 1, 16], value, np.float32), np.array(at)]


def compiled(build, device):
    return cinn_like.compile(step(build), device=device, in_place={"updated": "cache"})


@pytest.mark.parametrize("build", [plain, read_before, twice, checked_late])
def test_no_launch_copies_the_cache(build, kernel_device):
    plan = cinn_like.explain(step(build), device=kernel_device, in_place={"updated": "cache"})
    assert sum(int(launch["bytes_moved"]) for launch in plan.data["launches"]) < np.prod(CACHE)

    inputs = arrays([2, 511])
    expected = cinn_like.compile(step(build), device="cpu", fusion=False).run(inputs)
    model = compiled(build, kernel_device)
    np.testing.assert_equal(model.run(inputs), expected)
    np.testing.assert_equal(inputs, arrays([2, 511]))
    y = np.empty_like(expected[1])
    model.run(inputs, out=[inputs[0], y])
    np.testing.assert_equal([inputs[0], y], list(expected))


@pytest.mark.parametrize(
    ("build", "at", "value"),
    [
        (plain, [5, 512], 1),
        (twice, [-1, 5], 1),
        (checked_late, [5, 512], 1),
        (checked_late, [1, 2], 99),
    ],
    ids=["full", "negative", "full and checked late", "found after the update"],
)
def test_a_failed_run_leaves_the_cache_as_it_was(build, at, value, kernel_device):
    model = compiled(build, kernel_device)
    inputs = arrays(at, value)
    y = np.empty(model.outputs[1].shape, np.float32)
    with pytest.raises(cinn_like.InvalidArgumentError, match="out of range"):
        model.run(inputs, out=[inputs[0], y])
    np.testing.assert_equal(inputs[0], arrays(at)[0])


def test_a_state_that_is_computed_whole_is_kept_too(kernel_device):
    def build(g, cache, new, at):
        return g.op("neg", cache), g.op("gather", new, at)

    model = compiled(build, kernel_device)
    inputs = arrays([0, 2])
    with pytest.raises(cinn_like.InvalidArgumentError, match="out of range"):
        model.run(inputs, out=[inputs[0], np.empty(model.outputs[1].shape, np.float32)])
    np.testing.assert_equal(inputs[0], arrays([0, 2])[0])


def test_the_old_cache_stays_for_a_reader_that_does_not_come_first(kernel_device):
    def build(g, cache, new, at):
        updated = g.op("update_cache", cache, new, at)
        return updated, g.op("sub", updated, cache)

    inputs = arrays([2, 7], 5)
    expected = cinn_like.compile(step(build), device="cpu", fusion=False).run(inputs)
    y = np.empty(CACHE, np.float32)
    compiled(build, kernel_device).run(inputs, out=[inputs[0], y])
    np.testing.assert_equal([inputs[0], y], list(expected))


def test_a_bound_run_reads_its_tensors_anew(kernel_device):
    cache, new, at = inputs = arrays([0, 0])
    y = np.empty([2, 3, 4, 16], np.float32)
    model = compiled(plain, kernel_device)
    run = model.bind(inputs, [cache, y])
    for position in range(4):
        at[:] = new[:] = position
        run()
    assert (y == np.arange(4)[:, None]).all()
    at[1] = 512
    with pytest.raises(cinn_like.InvalidArgumentError, match="out of range"):
        run()
    for copied in ([0, 0], np.zeros(4, np.int64)[::2]):
        with pytest.raises(cinn_like.InvalidArgumentError, match="'at' is no dense tensor"):
            model.bind([cache, new, copied], [cache, y])


def growing_cache():
    g = cinn_like.Graph()
    past = g.input("keys", "float32", [2, g.dim("past"), 8])
    present = g.op("concat", past, g.input("new", "float32", [2, g.dim("n"), 8]), axis=1)
    g.output("present", present)
    g.output("y", g.op("sum", present, axes=[1]))
    return g


def test_a_cache_that_grows_by_a_concat_is_one_buffer_with_room(kernel_device):
    options = {"device": kernel_device, "in_place": {"present": "keys"}, "capacity": 10}
    model = cinn_like.compile(growing_cache(), **options)
    assert [spec.name for spec in model.inputs] == ["keys", "new", "past"]
    buffer, y = np.full([2, 10, 8], np.nan, np.float32), np.empty([2, 8], np.float32)
    rows = np.arange(2 * 11 * 8, dtype=np.float32).reshape(2, 11, 8)

    def append(first, end):
        model.run([buffer, rows[:, first:end], np.empty([first, 0], bool)], out=[buffer, y])

    for first, end in [(0, 4), (4, 5), (5, 5), (5, 9)]:
        append(first, end)
        np.testing.assert_equal(y, rows[:, :end].sum(axis=1))
    with pytest.raises(cinn_like.InvalidArgumentError, match="node 'concat' does not fit"):
        append(9, 11)
    np.testing.assert_equal(buffer[:, :9], rows[:, :9])
    assert np.isnan(buffer[:, 9]).all()


def test_a_capacity_needs_a_cache_that_grows():
    with pytest.raises(cinn_like.InvalidArgumentError, match="--capacity: no output in --in_place"):
        cinn_like.compile(growing_cache(), device="cpu", capacity=10)
    with pytest.raises(cinn_like.InvalidArgumentError, match="--capacity: .* elements"):
        cinn_like.compile(
            growing_cache(), device="cpu", in_place={"present": "keys"}, capacity=2**62
        )


def test_a_cache_is_updated_where_it_lies_at_any_alignment():
    """Pages that are only mapped would be touched by a copy."""
    g = cinn_like.Graph()
    shape = [1, 1 << 20, 64]
    cache = g.input("cache", "float32", shape)
    new, at = g.input("new", "float32", [1, 1, 64]), g.input("at", "int64", [1])
    g.output("updated", g.op("update_cache", cache, new, at))
    model = cinn_like.compile(g, device="cpu", in_place={"updated": "cache"})
    state = np.zeros(np.prod(shape) + 1, np.float32)[1:].reshape(shape)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model.run([state, np.ones([1, 1, 64], np.float32), [7]], out=[state])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 100
    assert state[0, 6:9, 0].tolist() == [0, 1, 0]
