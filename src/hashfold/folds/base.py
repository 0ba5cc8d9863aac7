"""What the engine knows of a fold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from hashfold._kernels.kernel import Kernel
from hashfold._reader import Blank
from hashfold._source import Source, array_source
from hashfold.columns.column import Array, Column
from hashfold.columns.nested import AnyColumn, Lists, scalars
from hashfold.columns.types import CELL_KINDS, INT, OBJECT, ColumnType

Input = Column | Lists
Types = tuple[ColumnType, ...]
States = Any
"""One state a group: a structured array, `Records`, a `Column`, or an array of objects."""


class TooLarge(OverflowError):
    """A group's result does not fit. Whoever knows the keys says which."""

    def __init__(self, group: int, dtype: np.dtype[Any]) -> None:
        super().__init__(group, dtype)
        self.group, self.dtype = group, dtype


def state_dtype(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()))


def cell_kinds(types: Types) -> str:
    return "".join(CELL_KINDS[type.kind] for type in types)


class Bound:
    """A fold for given types."""

    def finish(self, states: States, threads: int) -> Column | Lists:
        raise NotImplementedError

    def empty(self, n_groups: int) -> States:
        raise NotImplementedError

    def convert(self, states: States, wider: Any) -> States:
        """The states as those of `wider`, the same fold for other types; or a `ValueError`."""
        return states

    def to_objects(self, states: States) -> list[Any]:
        """The states as those of the same fold for Python objects."""
        return self.finish(states, 1).to_python()

    def shift_rows(self, states: States, n_rows: int) -> States:
        """For folds that keep row numbers: the states as if `n_rows` had come before."""
        raise NotImplementedError


class Typed(Bound):
    """A kernel keeps its states, beside the keys."""

    kernel: Kernel
    dtype: np.dtype[Any]
    """The kernel's state."""
    commutes = False
    """The order of the values does not matter, but for rounding."""

    def __init__(self, types: Types) -> None:
        self.types = types

    def finish_as(self, type: ColumnType, states: Array, threads: int) -> Column:
        """The kernel's own results, for a state of fixed size that cannot be too large."""
        words, flags = self.kernel.finish(states, threads)
        return Column(type, words.view(type.wide), None if flags is None else flags.view(bool))

    def feed(self, inputs: list[Input]) -> tuple[list[Source], bool]:
        """What the kernel reads, and whether that is states rather than values."""
        return [column.source() for column in inputs], False  # type: ignore[union-attr]

    def export(self, gathered: Array, threads: int) -> States:
        """States that do not depend on the store."""
        return gathered

    def source(self, states: States) -> Source:
        """Exported states, for the kernel to merge."""
        return array_source(states, None, Blank.NO_BLANK, False, None)

    def empty(self, n_groups: int) -> States:
        return self.export(np.zeros(n_groups, self.dtype), 1)


class HostedStates(Protocol):
    """The states of a `Hosted` fold, by group number."""

    def update(self, groups: Array, inputs: list[Input], failed_rows: list[int]) -> None: ...
    def merge(self, groups: Array, states: States) -> None: ...
    def export(self, n_groups: int, chosen: Array | None) -> States: ...


class Hosted(Bound):
    """Python or NumPy keeps its states."""

    def start(self) -> HostedStates:
        raise NotImplementedError

    def empty(self, n_groups: int) -> States:
        return self.start().export(n_groups, None)


def plain(columns: list[AnyColumn]) -> list[Input]:
    return list(map(scalars, columns))


@dataclass(frozen=True, eq=False)
class Op:
    """An entry of the catalogue."""

    name: str
    kinds: str = ""
    """The kinds of column that `typed` takes."""
    typed: Callable[[Types], Bound] | None = None
    objects: Hosted | None = None
    """The same fold for Python objects, unless `reads` turns those into numbers."""
    reads: Callable[[list[AnyColumn]], list[Input]] = plain
    """From the user's columns to the fold's."""
    arity: tuple[int, ...] = (1,)
    collects: bool = False
    """It gives a list for each group, or takes one, so a 2-D column makes no sense."""
    numbers_rows: bool = False
    """It reads each row's number as a last input."""
    counts_rows: bool = False
    """Without values it takes 1 for each row."""
    exact: bool = True
    """Widening must not round its integers."""
    unscales: bool = False
    """It takes decimals as integers."""
    recipe: tuple[Any, ...] = field(default=(), repr=False)
    """`(function, arguments)` that make it again, for pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe

    def __repr__(self) -> str:
        return f"hashfold.folds.{self.name}"

    def types_of(self, inputs: list[Input]) -> Types:
        if self.typed is None:
            return (OBJECT,)
        types = tuple([column.type for column in inputs])
        return (*types, INT) if self.numbers_rows else types

    def bind(self, types: Types) -> Bound:
        for type in types:
            if type.kind == "O" or self.typed is None:
                assert self.objects is not None
                return self.objects
        for type in types:
            if type.kind not in self.kinds:
                raise TypeError(f"the fold {self.name!r} cannot take values of dtype {type}")
        assert self.typed is not None
        return self.typed(types)
