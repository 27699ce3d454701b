"""A call fails where eager's does, and then has changed none of its inputs."""

import pytest
import torch
from torch_harness import CPU, SIM


def updated_then_indexed(p, table, at):
    p += 1
    return table[at] @ table.t()


def indexed_then_updated(p, table, at):
    p -= table[at].sum(0)


def indexed_in_a_later_region(p, table, at):
    p += 1
    return (table * p).lgamma()[at]


def indexed_by_pytorch(p, table, at):
    p += 1
    return torch.complex(table * p, table)[at]


@pytest.mark.parametrize(
    ("place", "step"),
    [
        (CPU, updated_then_indexed),
        (CPU, indexed_then_updated),
        (SIM, indexed_then_updated),
        (CPU, indexed_in_a_later_region),
        (CPU, indexed_by_pytorch),
    ],
)
def test_a_bad_index_changes_no_input(place, step):
    compiled, p, table = place.compile(step, fallback="allow"), torch.ones(4), torch.rand(3, 4)
    with pytest.raises(IndexError):
        compiled(p, table, torch.tensor([1, 9]))
    assert p.tolist() == [1] * 4
    compiled.check(p, table, torch.tensor([1, 2]))


DIVISIONS = [
    torch.floor_divide,
    torch.remainder,
    torch.fmod,
    lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    lambda a, b: torch.div(a, b, rounding_mode="floor"),
    lambda a, b: 7 % b,
    lambda a, b: torch.where(b != 0, a // b, a),
]


def test_each_integer_division_by_zero_raises():
    def divide(total, a, divisors):
        total += 1
        return [division(a, b) for division, b in zip(DIVISIONS, divisors, strict=True)]

    compiled, a = CPU.compile(divide), torch.tensor([7, -8, 9])
    good, total = [torch.tensor([2, 3, -4]) for _ in DIVISIONS], torch.zeros(2)
    for i in range(len(DIVISIONS)):
        with pytest.raises(RuntimeError, match=r"ZeroDivisionError: .*torch_failures_test.py"):
            compiled(total, a, [*good[:i], torch.tensor([2, 0, -4]), *good[i + 1 :]])
    assert total.tolist() == [0, 0]
    compiled.check(total, a, good)


def test_a_divisor_may_be_a_number_or_become_zero_in_the_results_type():
    a = torch.tensor([7, -8, 9], dtype=torch.int8)
    compiled = CPU.compile(lambda a, n, scalar: a // (n - 3) + a % scalar, dynamic=True)
    compiled.check(a, 5, torch.tensor(4))
    for n, scalar in ((3, 4), (5, 256)):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            compiled(a, n, torch.tensor(scalar))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        CPU.compile(lambda a: a // 0)(a)


def test_floats_and_empty_tensors_may_be_divided_by_zero():
    compiled = CPU.compile(lambda a, none, zero: (a / zero, a.float() // zero, none // zero))
    compiled.check(torch.tensor([7, -8]), torch.zeros(0, dtype=torch.int64), torch.tensor([0]))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_the_data_may_decide_whether_anything_is_divided():
    compiled, zero = CPU.compile(lambda a, b: a[a > 3] // b, fallback="allow"), torch.tensor([0])
    compiled.check(torch.tensor([1, 2]), zero)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(torch.tensor([1, 5]), zero)
