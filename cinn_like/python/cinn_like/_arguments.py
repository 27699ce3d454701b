"""Turns what a user passes to a model into the C API's tensors. That API checks the rest."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dlpack import as_bits, borrow, describe
from ._errors import InvalidArgumentError
from ._native import CPU, CUDA, DTYPE_NAMES, DTYPES, EXTENDED_DTYPES, Spec, Tensor

Given = Sequence[Any] | Mapping[str, Any]


def in_order(role: str, names: list[str], given: Given) -> Sequence[Any]:
    if isinstance(given, Mapping):
        for name in given:
            if name not in names:
                raise InvalidArgumentError(f"the model has no {role} {name!r}, only {names}")
        for name in names:
            if name not in given:
                raise InvalidArgumentError(f"{role} {name!r} is missing")
        return [given[name] for name in names]
    if not isinstance(given, Sequence):
        raise InvalidArgumentError(f"give the {role}s in a list or a dict")
    if len(given) != len(names):
        raise InvalidArgumentError(f"the model has the {role}s {names}, but {len(given)} are given")
    return given


def numpy_type(dtype: str) -> np.dtype[Any]:
    if dtype not in EXTENDED_DTYPES:
        return np.dtype(dtype)
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
    return found


class Tensors:
    """The inputs or the outputs of one run, and what keeps their memory valid."""

    def __init__(self, stream: int, copies: bool = True) -> None:
        self._stream = stream
        self._copies = copies
        self._tensors: list[Tensor] = []
        self._owners: list[object] = []
        # Whether any came through DLPack, and the GPU of those that are on one.
        self.has_foreign = False
        self.gpu: int | None = None

    def packed(self) -> tuple[ctypes.Array[Tensor], int]:
        return (Tensor * len(self._tensors))(*self._tensors), len(self._tensors)

    @property
    def last(self) -> Tensor:
        return self._tensors[-1]

    def add(self, tensor: Tensor, owner: object) -> None:
        self._tensors.append(tensor)
        self._owners.append(owner)

    def add_input(self, spec: Spec, given: Any) -> None:
        where = f"input {spec.name!r}"
        if isinstance(given, np.ndarray | np.generic):
            array = np.asarray(given, given.dtype.newbyteorder("="), "C")
            return self._add_array(where, self._in_place_of(where, given, array))
        if not hasattr(given, "__dlpack__"):
            array = _from_numbers(where, spec.dtype, given)
            return self._add_array(where, self._in_place_of(where, given, array))
        tensor, _, owner = self._borrow(where, given)
        dtype = DTYPE_NAMES.get((tensor.code, tensor.bits))
        if (
            tensor.device_type == CPU
            and tensor.data
            and tensor.strides
            and dtype
            and tensor.lanes == 1
        ):
            bits = as_bits(tensor, owner)
            owner = dense = self._in_place_of(where, bits, np.asarray(bits, order="C"))
            tensor = describe(dense.ctypes.data, dtype, dense.shape)
        self.add(tensor, owner)

    def add_output(self, spec: Spec, given: Any) -> None:
        where = f"output {spec.name!r}"
        if isinstance(given, np.ndarray):
            if not (given.flags.c_contiguous and given.dtype.isnative):
                raise InvalidArgumentError(f"{where} is not dense, row-major and in native order")
            writable = given.flags.writeable
            self._add_array(where, given)
        elif hasattr(given, "__dlpack__"):
            tensor, writable, owner = self._borrow(where, given)
            self.add(tensor, owner)
        else:
            raise InvalidArgumentError(f"{where} is a {type(given).__name__}, not a tensor")
        if not writable:
            raise InvalidArgumentError(f"{where} is read-only, or is lent only as a copy")

    def _in_place_of(self, where: str, given: Any, array: NDArray[Any]) -> NDArray[Any]:
        if not (
            self._copies
            or (isinstance(given, np.ndarray) and array.ctypes.data == given.ctypes.data)
        ):
            raise InvalidArgumentError(f"{where} is no dense tensor, so it cannot be bound")
        return array

    def _add_array(self, where: str, array: NDArray[Any]) -> None:
        if (dtype := array.dtype.name) not in DTYPES:
            raise InvalidArgumentError(f"{where} is {dtype}, which is not supported")
        self.add(describe(array.ctypes.data, dtype, array.shape), array)

    def _borrow(self, where: str, given: Any) -> tuple[Tensor, bool, object]:
        try:
            tensor, writable, owner = borrow(given, self._stream)
        except (BufferError, RuntimeError, ValueError) as error:
            raise InvalidArgumentError(f"{where}: {error}") from error
        self.has_foreign = True
        if tensor.device_type == CUDA:
            self.gpu = tensor.device_id
        return tensor, writable, owner


def _from_numbers(where: str, dtype: str, numbers: Any) -> NDArray[Any]:
    """Python's numbers have no width, so they take the model's type if that is of their kind."""
    kinds = "b" if dtype == "bool" else "biuf" if "float" in dtype else "biu"
    try:
        found = np.asarray(numbers)
        if found.size == 0 or found.dtype.kind in kinds:
            array = np.asarray(found, numpy_type(dtype), "C")
            if "float" in dtype or np.array_equal(array, found):
                return array
    except ValueError as error:
        raise InvalidArgumentError(f"{where}: {error}") from error
    raise InvalidArgumentError(f"{where} is neither a tensor nor numbers that {dtype} holds")
