"""Any associative NumPy ufunc as a fold, with no Python call per row."""

from __future__ import annotations

import numpy as np

from hashfold.columns.cast import cast
from hashfold.columns.column import Array, Column
from hashfold.columns.types import type_of
from hashfold.folds.base import Hosted, Input, Types


class UfuncFold(Hosted):
    """States are a column, missing where a group has seen no value."""

    def __init__(self, types: Types, ufunc: np.ufunc) -> None:
        self.ufunc, given = ufunc, types[0]
        try:
            dtype = ufunc.resolve_dtypes((given.dtype, given.dtype, None))[-1]
        except TypeError as error:
            raise TypeError(f"np.{ufunc.__name__} cannot take values of dtype {given}") from error
        self.type = given if dtype == given.dtype else type_of(dtype)

    def start(self) -> UfuncStates:
        return UfuncStates(self)

    def finish(self, states: Column, threads: int) -> Column:
        return states

    def convert(self, states: Column, wider: UfuncFold) -> Column:
        return cast(states, wider.type)


class UfuncStates:
    def __init__(self, fold: UfuncFold) -> None:
        self.fold = fold
        self.values = np.zeros(0, fold.type.dtype)
        self.first_rows = np.zeros(0, np.int64)  # in the batch that opened the group; else -1

    def _reserve(self, n_groups: int) -> None:
        if n_groups > len(self.values):
            extra = max(n_groups - len(self.values), len(self.values))
            self.values = np.append(self.values, np.zeros(extra, self.values.dtype))
            self.first_rows = np.append(self.first_rows, np.full(extra, -1))

    def update(self, groups: Array, inputs: list[Input], failed_rows: list[int]) -> None:
        assert isinstance(inputs[0], Column)
        self.merge(groups, inputs[0])

    def merge(self, groups: Array, states: Column) -> None:
        column = states.load()
        values = column.data.astype(self.values.dtype, copy=False)
        if column.missing is not None:
            groups, values = groups[~column.missing], values[~column.missing]
        self._reserve(groups.max(initial=-1) + 1)
        new = np.flatnonzero(self.first_rows[groups] < 0)[::-1]
        if len(new):
            self.first_rows[groups[new]] = new  # backwards, so the earliest is written last
            first = new[self.first_rows[groups[new]] == new]
            self.values[groups[first]] = values[first]
            groups, values = np.delete(groups, first), np.delete(values, first)
        self.fold.ufunc.at(self.values, groups, values)

    def export(self, n_groups: int, chosen: Array | None) -> Column:
        self._reserve(n_groups)
        rows = np.arange(n_groups) if chosen is None else chosen
        return Column(self.fold.type, self.values[rows], self.first_rows[rows] < 0)
