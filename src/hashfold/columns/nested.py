"""Columns that are made of other columns: lists, matrices, dictionaries and codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from hashfold.columns.column import Array, Column, Flags, objects, with_none
from hashfold.columns.types import INT, ColumnType
from hashfold.ragged import Ragged


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def join_offsets(parts: Sequence[Array]) -> Array:
    return offsets_of(np.concatenate([np.diff(offsets) for offsets in parts]))


def take_spans(offsets: Array, rows: Array, absent: Flags | None = None) -> tuple[Array, Array]:
    """The offsets of the given rows' spans laid end to end, and where their elements were."""
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    if absent is not None:
        lengths[absent] = 0
    taken = offsets_of(lengths)
    return taken, np.arange(taken[-1]) + np.repeat(starts - taken[:-1], lengths)


@dataclass(frozen=True)
class Lists:
    """A list of elements in each row. The offsets run from 0 to the number of elements."""

    offsets: Array
    elements: Column
    missing: Flags | None = None
    are_sets: bool = False
    size: int | None = None
    """The length of every list, if the source's type fixes it."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def type(self) -> ColumnType:
        return self.elements.type

    def take(self, rows: Array | slice, absent: Flags | None = None, threads: int = 1) -> Lists:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        offsets, places = take_spans(self.offsets, rows, absent)
        missing = absent if self.missing is None else self.missing[rows]
        return Lists(offsets, self.elements.take(places, None, threads), missing, self.are_sets)

    def without_missing_elements(self) -> Lists:
        elements = self.elements.load()
        if elements.missing is None:
            return replace(self, elements=elements)
        offsets = offsets_of(~elements.missing)[self.offsets]
        return Lists(offsets, elements.take(np.flatnonzero(~elements.missing)), self.missing)

    def to_numpy(self, threads: int = 1) -> Ragged:
        return Ragged(self.offsets, self.elements.to_numpy(threads))

    def to_python(self) -> list[Any]:
        items = self.elements.to_python()
        rows: list[Any] = [items[start:stop] for start, stop in pairwise(self.offsets.tolist())]
        return with_none(list(map(set, rows)) if self.are_sets else rows, self.missing)

    def to_matrix(self) -> Matrix:
        assert self.size
        columns = [self.elements.load().take(slice(i, None, self.size)) for i in range(self.size)]
        if self.missing is not None:
            columns = [column.take(np.arange(len(self)), self.missing) for column in columns]
        return Matrix(columns)


@dataclass(frozen=True)
class Matrix:
    """Several numbers in each row, which are folded place by place."""

    columns: list[Column]

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: Array | slice, absent: Flags | None = None, threads: int = 1) -> Matrix:
        return Matrix([column.take(rows, absent, threads) for column in self.columns])

    def to_numpy(self, threads: int = 1) -> Array:
        return stack([column.to_numpy(threads) for column in self.columns])

    def to_python(self) -> list[Any]:
        return list(map(list, zip(*(column.to_python() for column in self.columns), strict=True)))


def stack(arrays: list[Array]) -> Array:
    masked = any(type(array) is not np.ndarray for array in arrays)
    return np.ma.stack(arrays, axis=1) if masked else np.stack(arrays, axis=1)


@dataclass(frozen=True)
class Dictionary:
    """Codes into `values`: each chunk of the codes has its own span of them."""

    codes: Column
    values: Column
    spans: list[slice]
    distinct: bool = False
    """There is one span, and no value in it is missing or repeated."""

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def type(self) -> ColumnType:
        return self.values.type

    def recoded(self, numbers: Array) -> Column:
        """For each row, the number given for its value; missing where that is negative."""
        recodings = [np.append(numbers[span], -1) for span in self.spans]
        return Column(INT, self.codes.source().recoded(recodings))

    def places(self) -> Column:
        """Each row's place among the values; missing if its value is."""
        numbers, missing = np.arange(len(self.values)), self.values.load().missing
        return self.recoded(numbers if missing is None else np.where(missing, -1, numbers))

    def decoded(self) -> Column:
        values, rows = self.values.load(), self.places()
        if values.type.kind == "O" or len(values) == 0:
            rows = rows.load()
            return values.take(np.maximum(rows.data, 0), rows.missing)
        entries, is_text = np.ascontiguousarray(values.words()), values.type.kind in "TS"
        return Column(values.type, rows.source().looked_up(entries, is_text, values))

    def ranked(self) -> Column:
        """Each row's place in the order of the categories."""
        type = self.values.type
        ranks = self.recoded(category_ranks(self.values))
        return ranks.retyped(ColumnType("c", INT.dtype, categories=type.categories, label=type))


@dataclass(frozen=True)
class Encoded:
    """Items that are slow to make, behind codes that are equal just when the items are."""

    codes: list[Column]
    type: ColumnType
    decode: Callable[..., Column]
    """The items for any rows of the codes, given as a loaded column for each."""
    unscaled: Callable[[], Column | None] = lambda: None
    """Decimals as integers, if all fit 64 bits."""

    def __len__(self) -> int:
        return len(self.codes[0])

    def decoded(self) -> Column:
        return self.decode(*[column.load() for column in self.codes])


def category_ranks(column: Column) -> Array:
    assert column.type.categories is not None
    ranks = {category: rank for rank, category in enumerate(column.type.categories)}
    return np.array([ranks.get(item, -1) for item in column.to_python()], np.int64)


def ordered(values: Column) -> Column:
    """`values`, as a type whose order is theirs."""
    categories = dict.fromkeys(values.to_python())
    categories.pop(None, None)
    return values.retyped(values.type._replace(categories=tuple(categories)))


@dataclass(frozen=True)
class Structs:
    """Arrow's structs, as dicts. Unlike a user's own dicts they can be keys, as tuples."""

    fields: dict[str, Column]
    length: int
    missing: Flags | None

    def __len__(self) -> int:
        return self.length

    def to_python(self) -> list[Any]:
        fields = {name: column.to_python() for name, column in self.fields.items()}
        rows = [{name: items[i] for name, items in fields.items()} for i in range(self.length)]
        return with_none(rows, self.missing)


def frozen(item: Any) -> Any:
    """Nested lists and records as tuples, which can be keys."""
    if isinstance(item, dict):
        item = list(item.values())
    return tuple(map(frozen, item)) if isinstance(item, list) else item


AnyColumn = Column | Lists | Matrix | Structs | Dictionary | Encoded


def scalars(column: AnyColumn) -> Column:
    """Any column as plain items: what its codes stand for, or a list or dict for each row."""
    if isinstance(column, Column):
        return column
    if isinstance(column, Dictionary | Encoded):
        return column.decoded()
    return objects(column.to_python())
