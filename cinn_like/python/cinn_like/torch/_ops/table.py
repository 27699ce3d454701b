"""The table from ATen's overloads to their lowerings, and what a lowering is given."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch import fx

from .interface import SCALAR_DTYPES, Context, Unsupported
from .literals import NARROW_FLOATS, as_element, wide_type
from .sizes import Shape, shape_of
from .term import Term, constant, extent

# A tensor, a Python number or a symbolic one.
Argument: TypeAlias = Any
Results: TypeAlias = Term | Sequence[Term | None]
Lowering: TypeAlias = Callable[..., Results]
_Function = TypeVar("_Function", bound=Lowering)

# By `str` of the overload, so an op that this release of PyTorch lacks is never asked for.
LOWERINGS: dict[str, Lowering] = {}
# The ops that cost less to compute again than to keep for the backward pass.
CHEAP: set[str] = set()


def full_name(name: str) -> str:
    """Such as "aten.relu.default" for "relu", and "prims.iota.default" for "prims::iota"."""
    namespace, _, op = name.rpartition("::")
    return f"{namespace or 'aten'}.{op}{'' if '.' in op else '.default'}"


def lowers(names: str, *, cheap: bool = True) -> Callable[[_Function], _Function]:
    """Enters a function for the overloads in `names`, which has spaces between them.

    The function gets a Call, and then all the arguments of the schema by position, except for those
    that only describe the result, such as `dtype` and `memory_format`. What it returns is converted
    and broadcast to the result's type. It is not asked for a lone result that is empty.
    """

    def enter(function: _Function) -> _Function:
        for name in map(full_name, names.split()):
            assert name not in LOWERINGS, name
            LOWERINGS[name] = function
            if cheap:
                CHEAP.add(name)
        return function

    return enter


@dataclass(frozen=True)
class Call:
    context: Context
    # The fake tensor that tracing gave, or the list of them.
    result: Any
    # Which of several results have readers.
    used: frozenset[int] = frozenset()
    node: fx.Node | None = None

    @property
    def first(self) -> torch.Tensor:
        found: torch.Tensor = self.result[0] if isinstance(self.result, Sequence) else self.result
        return found

    @property
    def dtype(self) -> torch.dtype:
        return self.first.dtype

    @property
    def shape(self) -> Shape:
        return shape_of(self.first.shape)

    def term(self, x: Argument, dtype: torch.dtype | None = None) -> Term:
        """Any argument as a tensor of `dtype`, which by default is the result's."""
        dtype = dtype or self.dtype
        if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool):
            x = self._symbolic(x)
        if isinstance(x, Term):
            return x.to(dtype)
        if isinstance(x, complex):
            raise Unsupported("a scalar is complex")
        return constant(self.context, x, dtype)

    def _symbolic(self, x: Argument) -> Term:
        """A formula of sizes costs nothing to pass, so only other scalars become inputs."""
        if isinstance(x, torch.SymInt):
            with contextlib.suppress(Unsupported):
                return extent(self.context, x)
        return Term(self.context, self.context.scalar(x), SCALAR_DTYPES[type(x)], ())

    def wide(self, *xs: Argument) -> list[Term]:
        """The arguments promoted to the result's type, and in float32 if that has 16 bits.

        Scalars go straight to float32, so they keep their range and their precision.
        """
        return [
            self.term(self.term(x) if isinstance(x, Term) and x.rank else x, wide_type(self.dtype))
            for x in xs
        ]

    def operands(self, *xs: Argument) -> list[Term]:
        """As `wide`, but in 16 bits if that loses nothing: for a single op, which rounds once."""

        def fits(x: Argument) -> bool:
            if isinstance(x, Term):
                return x.rank > 0 or x.dtype == self.dtype
            return isinstance(x, int | float) and as_element(x, self.dtype) == x

        if self.dtype in NARROW_FLOATS and not all(map(fits, xs)):
            return self.wide(*xs)
        return [self.term(x) for x in xs]

    def compared(self, *xs: Argument) -> list[Term]:
        """The arguments in their common type, for an op whose result has another."""
        dtype = common_type(*xs)
        return [self.term(x, dtype).rounded() for x in xs]


def common_type(*xs: Argument) -> torch.dtype:
    """PyTorch's promotion. Tensors with axes outrank 0-d ones, and those outrank numbers.

    A lower rank counts only if it is of a higher kind: integers over bools, floats over both.
    """
    ranks: list[list[torch.dtype]] = [[], [], []]
    for x in xs:
        if isinstance(x, Term):
            ranks[0 if x.rank else 1].append(x.dtype)
        elif isinstance(x, bool | torch.SymBool):
            ranks[2].append(torch.bool)
        else:
            integer = isinstance(x, int | torch.SymInt)
            ranks[2].append(torch.int64 if integer else torch.get_default_dtype())
    types = [functools.reduce(torch.promote_types, rank) for rank in ranks if rank]
    return max(types, key=lambda dtype: 2 if dtype.is_floating_point else dtype != torch.bool)


def is_number(x: Argument, number: float) -> bool:
    return isinstance(x, int | float) and x == number
