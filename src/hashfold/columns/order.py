"""The order of rows by value: NaN, then missing, come last."""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold import _text
from hashfold._objects import is_nan
from hashfold.columns.column import Array, Column, Flags
from hashfold.columns.nested import category_ranks

_SIGN = np.uint64(1 << 63)


def sort_order(columns: list[Column]) -> Array:
    """The rows in ascending order of the first column, then the second, and so on. Stable."""
    order = _column_order(columns[-1].load())
    for column in reversed(columns[:-1]):
        order = order[_column_order(column.take(order))]
    return order


def largest_rows(column: Column, n: int) -> Array:
    """The rows of the `n` largest values, the earlier first on a tie."""
    column = column.load()
    rows = np.flatnonzero(~unordered(column))[::-1]
    if column.type.kind in "iuf" and column.type.categories is None and 0 < n < len(rows):
        values = column.data[rows]
        rows = rows[values >= np.partition(values, -n)[-n]]
    return rows[_column_order(column.take(rows))[::-1][:n]]


def unordered(column: Column) -> Flags:
    """Which rows of a loaded column are NaN, NaT or missing."""
    if column.type.kind == "O":
        flags = np.array([is_nan(item) for item in column.data.tolist()], bool)
    elif column.type.kind in "fMm":
        flags = np.isnan(column.data)
    else:
        flags = np.zeros(len(column), bool)
    return flags if column.missing is None else flags | column.missing


def word_order(words: Array) -> Array:
    """A stable argsort of uint64. NumPy sorts values far faster than it finds their order."""
    if len(words) < 1000:
        return np.argsort(words, kind="stable")
    least, row_bits = words.min(), len(words).bit_length()
    lost_bits = max(int(words.max() - least).bit_length() + row_bits - 64, 0)
    packed = (words - least) >> lost_bits << row_bits | np.arange(len(words), dtype=np.uint64)
    packed.sort()
    order: Array = (packed & ((1 << row_bits) - 1)).view(np.int64)
    if lost_bits:
        tied = np.flatnonzero(_in_a_tie(packed[1:] >> row_bits == packed[:-1] >> row_bits))
        order[tied] = order[tied][np.argsort(words[order[tied]], kind="stable")]
    return order


def _in_a_tie(same_as_next: Flags) -> Flags:
    return np.append(same_as_next, False) | np.append(False, same_as_next)


def _column_order(column: Column) -> Array:
    if column.missing is not None:
        present = np.flatnonzero(~column.missing)
        values = Column(column.type, column.data[present], None, column.owner)
        return np.concatenate([present[_column_order(values)], np.flatnonzero(column.missing)])
    kind = column.type.kind
    if column.type.categories is not None:
        return word_order(category_ranks(column).view(np.uint64))
    if kind in "TS":
        return _text_order(column.data)
    if kind == "O":
        return _object_order(column.data.tolist())
    words = column.words()[:, 0]
    if kind == "f":
        numbers = np.where(np.isnan(column.data), np.nan, words.view(float) + 0.0).view(np.int64)
        words = (numbers ^ (numbers >> 63 & 2**63 - 1)).view(np.uint64)
    elif kind in "Mm":
        words = words - np.uint64(1)  # NaT wraps from least to greatest
    return word_order(words if kind == "u" else words ^ _SIGN)


def _text_order(cells: Array) -> Array:
    """Sort by seven bytes at a time, going on only with the texts that still tie."""
    order = np.arange(len(cells))
    places, ties, depth = order.copy(), np.zeros(len(cells), np.uint64), 0
    while len(places):
        rows = order[places]
        words = _text.sort_words(cells, rows, depth)
        same = (words[1:] == words[:-1]) & (ties[1:] == ties[:-1])
        if np.count_nonzero(same) < np.count_nonzero(ties[1:] == ties[:-1]):
            by_word = word_order(words)
            if ties[0] != ties[-1]:
                by_word = by_word[word_order(ties[by_word])]
            order[places], words = rows[by_word], words[by_word]
            same = (words[1:] == words[:-1]) & (ties[1:] == ties[:-1])
        unsettled = _in_a_tie(same) & (words & 0xFF == 8)
        ties = np.append(0, np.cumsum(~same)).astype(np.uint64)[unsettled]
        places, depth = places[unsettled], depth + 7
    return order


def _object_order(items: list[Any]) -> Array:
    def sortable(item: Any) -> tuple[Any, ...]:
        if isinstance(item, tuple):
            return 0, tuple(map(sortable, item))
        return (2,) if item is None else (1,) if is_nan(item) else (0, item)

    try:
        order = sorted(range(len(items)), key=list(map(sortable, items)).__getitem__)
    except TypeError as error:
        raise TypeError(f"these items cannot be sorted: {error}") from error
    return np.array(order, np.int64)
