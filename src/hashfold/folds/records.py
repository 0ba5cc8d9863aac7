"""Folds whose states vary in size: lists, sets, tallies, the top k and quantiles."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hashfold import _text
from hashfold._gather import flatten
from hashfold._kernels import order, records, sets
from hashfold._objects import canonical
from hashfold._reader import Format
from hashfold._source import Source
from hashfold.columns.cast import cast
from hashfold.columns.column import Array, Column, Flags, from_words
from hashfold.columns.nested import Lists, take_spans
from hashfold.columns.types import FLOAT, INT
from hashfold.folds.base import Input, Typed, Types, cell_kinds, state_dtype


@dataclass(frozen=True)
class Records:
    """Group `i` has the rows `offsets[i]` to `offsets[i + 1]` of the columns."""

    offsets: Array
    columns: list[Column]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, groups: Array) -> Records:
        offsets, rows = take_spans(self.offsets, groups)
        return Records(offsets, [column.take(rows) for column in self.columns])

    def to_python(self) -> list[list[tuple[Any, ...]]]:
        rows = list(zip(*(column.to_python() for column in self.columns), strict=True))
        return [rows[start:stop] for start, stop in pairwise(self.offsets.tolist())]


class RecordFold(Typed):
    """A record has a cell of each of `types`."""

    dtype = state_dtype(address="u8", sizes="u8")
    exact = True

    def export(self, gathered: Array, threads: int) -> Records:
        offsets, words = flatten(gathered, self.kernel.record_words, threads)
        columns, start = [], 0
        for type in self.types:
            stop = start + (2 if type.kind in "TS" else 1)
            missing = words[:, stop] != 0 if type.keeps_missing else None
            column = from_words(type, words[:, start:stop], missing, None)
            if type.kind in "TS":
                column.owner = _text.detach(column.data)
            columns.append(column)
            start = stop
        return Records(offsets, columns)

    def source(self, states: Records, missing: Flags | None = None) -> Source:
        columns = [column.load() for column in states.columns]
        parts: list[Array] = [column.words() for column in columns]
        if self.types[0].keeps_missing:
            flags = columns[0].missing
            parts.append((np.zeros(len(parts[0]), bool) if flags is None else flags)[:, None])
        words = np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts))
        validity = None if missing is None else np.packbits(~missing, bitorder="little")
        source = Source(Format.LISTS, 8 * words.shape[1])
        source.add(
            (states, columns, words, validity),
            len(states),
            states.offsets.ctypes.data,
            8,
            0 if validity is None else validity.ctypes.data,
            heap=words.ctypes.data,
        )
        return source

    def feed(self, inputs: list[Input]) -> tuple[list[Source], bool]:
        lists = inputs[0]
        if not isinstance(lists, Lists):
            return super().feed(inputs)
        if len(lists) and np.diff(lists.offsets).max() >= 2**32 - 1:
            raise ValueError("a list in values must have fewer than 2**32 - 1 elements")
        return [self.source(self.from_lists(lists), lists.missing)], True

    def from_lists(self, lists: Lists) -> Records:
        return Records(lists.offsets, [lists.elements])

    def convert(self, states: Records, wider: RecordFold) -> Records:
        pairs = zip(states.columns, wider.types, strict=True)
        return Records(states.offsets, [cast(column, type, self.exact) for column, type in pairs])

    def finish(self, states: Records, threads: int) -> Column | Lists:
        return Lists(states.offsets, states.columns[-1])


class List(RecordFold):
    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.kernel = records.listing(cell_kinds(types), types[0].keeps_missing)


class Union(RecordFold):
    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.kernel = records.distinct(cell_kinds(types))

    def finish(self, states: Records, threads: int) -> Column | Lists:
        return Lists(states.offsets, states.columns[0], are_sets=True)

    def to_objects(self, states: Records) -> list[Any]:
        return [{canonical(item): item for (item,) in rows} for rows in states.to_python()]


class CountDistinct(Union):
    def finish(self, states: Records, threads: int) -> Column:
        return Column(INT, np.diff(states.offsets))


class Intersection(RecordFold):
    """A group that has seen a set starts with a marker, so it differs from one that has not."""

    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.kernel = sets.common(cell_kinds(types))

    def from_lists(self, lists: Lists) -> Records:
        elements = lists.elements.load()
        data = elements.data
        if elements.type.kind == "f":
            data = np.where(np.isnan(data), np.nan, data + 0.0)
        data = np.insert(data, lists.offsets[:-1], np.zeros((), data.dtype), axis=0)
        offsets = lists.offsets + np.arange(len(lists.offsets))
        return Records(offsets, [Column(elements.type, data, None, elements.owner)])

    def convert(self, states: Records, wider: RecordFold) -> Records:
        column = states.columns[0].load()
        is_marker = np.zeros(len(column), bool)
        is_marker[states.offsets[:-1][np.diff(states.offsets) > 0]] = True
        column = cast(Column(column.type, column.data, is_marker, column.owner), wider.types[0])
        return Records(states.offsets, [Column(column.type, column.data, None, column.owner)])

    def finish(self, states: Records, threads: int) -> Lists:
        seen = np.diff(states.offsets) > 0
        rows = np.delete(np.arange(states.offsets[-1]), states.offsets[:-1][seen])
        offsets = states.offsets - np.append(0, np.cumsum(seen))
        return Lists(offsets, states.columns[0].take(rows), are_sets=True)

    def to_objects(self, states: Records) -> list[Any]:
        return [
            {canonical(item): item for (item,) in rows[1:]} if rows else None
            for rows in states.to_python()
        ]


class Mode(RecordFold):
    def __init__(self, types: Types) -> None:
        super().__init__((*types, INT))
        self.kernel = records.tally(cell_kinds(types))

    def from_lists(self, lists: Lists) -> Records:
        ones = Column(INT, np.ones(len(lists.elements), np.int64))
        return Records(lists.offsets, [lists.elements, ones])

    def finish(self, states: Records, threads: int) -> Column:
        values, counts = states.columns
        rows = order.first_greatest(states.offsets, counts.load().data)
        return values.take(rows, rows < 0)

    def to_objects(self, states: Records) -> list[Any]:
        return [
            {canonical(item): (item, count) for item, count in rows} or None
            for rows in states.to_python()
        ]


class Top(RecordFold):
    def __init__(self, types: Types, k: int) -> None:
        super().__init__(types)
        self.kernel = records.top(cell_kinds(types), k)

    def to_objects(self, states: Records) -> list[Any]:
        return [[(row[0], row[-1]) for row in rows] for rows in states.to_python()]


class Quantile(RecordFold):
    exact = False

    def __init__(self, types: Types, q: float) -> None:
        super().__init__(types)
        self.q, self.kernel = q, records.listing(cell_kinds(types), False)

    def finish(self, states: Records, threads: int) -> Column:
        (type,), offsets = self.types, states.offsets
        words = np.ascontiguousarray(states.columns[0].load().words()[:, 0])
        results = order.quantiles(self.kernel, offsets, words, self.q, type.kind == "m", threads)
        type, missing = type if type.kind in "Mm" else FLOAT, offsets[1:] == offsets[:-1]
        return Column(type, results.view(type.dtype), missing if missing.any() else None)
