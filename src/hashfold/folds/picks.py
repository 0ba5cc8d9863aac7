"""Folds that keep one row's value: the least, the greatest, the first or the last.

With two columns they compare the first and keep the second.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold._kernels import picks, records
from hashfold.columns.cast import cast
from hashfold.columns.column import Array, Column, from_words
from hashfold.columns.types import INT
from hashfold.folds.base import Typed, Types, cell_kinds, state_dtype
from hashfold.folds.records import RecordFold, Records


def pick(types: Types, rule: str) -> Typed:
    """`rule` is "min", "max", "first" or "last"."""
    return (TextPick if "T" in cell_kinds(types) else NumberPick)(types, rule)


def _as_objects(columns: list[Column]) -> list[Any]:
    lists = [column.to_python() for column in columns]
    if len(lists) == 1:
        return lists[0]
    return [None if by is None else (by, value) for by, value in zip(*lists, strict=True)]


class NumberPick(Typed):
    """A compared value is held as its rank: a number that is greatest for the best one."""

    def __init__(self, types: Types, rule: str) -> None:
        super().__init__(types)
        kinds = cell_kinds(types)
        if rule in ("first", "last"):
            self.kernel, self.held = picks.end(rule == "first"), ["value"]
        elif len(types) == 1:
            self.kernel, self.held = picks.extreme(kinds, rule == "min"), ["rank"]
        else:
            self.kernel, self.held = picks.best(kinds, rule == "min"), ["rank", "value"]
        self.commutes = self.held == ["rank"]
        fields = [*self.held, "seen"][: self.kernel.state_words]  # no float has rank 0
        self.dtype, self.flag = state_dtype(**dict.fromkeys(fields, "u8")), fields[-1]

    def finish(self, states: Array, threads: int) -> Column:
        return self.finish_as(self.types[-1], states, threads)

    def columns(self, states: Array) -> list[Column]:
        """One for each of `held`."""
        kept = self.finish(states, 1)
        if len(self.held) == 1:
            return [kept]
        by = picks.from_ranks(self.kernel, states["rank"])
        return [from_words(self.types[0], by[:, None], kept.missing, None), kept]

    def convert(self, states: Array, wider: NumberPick) -> Array:
        result, seen = np.zeros(len(states), wider.dtype), states[self.flag] != 0
        result[wider.flag] = seen
        for field, column, type in zip(self.held, self.columns(states), wider.types, strict=False):
            words = cast(column, type).words()[:, 0]
            result[field] = (
                picks.to_ranks(wider.kernel, words) if field == "rank" else words
            ) * seen
        return result

    def to_objects(self, states: Array) -> list[Any]:
        return _as_objects(self.columns(states))

    def shift_rows(self, states: Array, n_rows: int) -> Array:
        states = states.copy()
        states["value"] += np.uint64(n_rows)
        return states


class TextPick(RecordFold):
    def __init__(self, types: Types, rule: str) -> None:
        super().__init__(types)
        self.kernel = records.champion(cell_kinds(types), rule)

    def column(self, states: Records, index: int) -> Column:
        absent = np.diff(states.offsets) == 0
        return states.columns[index].take(np.where(absent, -1, states.offsets[:-1]), absent)

    def finish(self, states: Records, threads: int) -> Column:
        return self.column(states, -1)

    def to_objects(self, states: Records) -> list[Any]:
        return _as_objects([self.column(states, i) for i in range(len(self.types))])

    def shift_rows(self, states: Records, n_rows: int) -> Records:
        by, rows = states.columns
        return Records(states.offsets, [by, Column(INT, rows.load().data + n_rows)])
