"""One column of scalars, wherever its memory is."""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfold import _objects, _sample, _take, _text
from hashfold._reader import Blank, Format
from hashfold._source import Source, array_source
from hashfold.columns.types import INT, OBJECT, STRING, ColumnType

Array = NDArray[Any]
Flags = NDArray[np.bool_]
NO_BLANK = Blank.NO_BLANK
# Decimals that rounded would depend on the split. The limit keeps 1e999999 + 1 from filling memory.
EXACT = decimal.Context(prec=10_000, traps=[decimal.Inexact])


class Column:
    """Items of one type, some perhaps missing: in a NumPy array `data`, or behind a `Source`.

    After `load()`, `data` is an array of numbers, of text cells (whose bytes `owner` keeps alive)
    or of objects (None where missing), and `missing` alone says what is missing.
    """

    __slots__ = ("_source", "blank", "data", "missing", "owner", "type")

    def __init__(
        self,
        type: ColumnType,
        data: Array | Source,
        missing: Flags | None = None,
        owner: object = None,
        blank: Blank = NO_BLANK,
    ) -> None:
        self.type, self.missing, self.owner, self.blank = type, missing, owner, blank
        self.data: Any = data
        self._source = data if isinstance(data, Source) else None

    def __len__(self) -> int:
        return len(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return unflatten, (self.type, self.flatten())

    def source(self) -> Source:
        if self._source is None:
            is_text = self.type.kind in "TS"
            self._source = array_source(self.data, self.missing, self.blank, is_text, self.owner)
        return self._source

    def load(self) -> Column:
        data = self.data
        if data is not self._source and self.blank is NO_BLANK:
            plain = data.ndim == 2 if self.type.kind in "TS" else data.dtype.isnative
            if plain or self.type.kind == "O":
                return self
        words, missing, owner = self.source().load()
        if self.type.kind in "TS":
            return Column(self.type, words, missing, owner)
        return Column(self.type, words[:, 0].view(self.type.wide), missing)

    def retyped(self, type: ColumnType) -> Column:
        """The same cells, under a type that reads them alike."""
        return Column(type, self.data, self.missing, self.owner, self.blank)

    def words(self) -> NDArray[np.uint64]:
        """A loaded column's cells, one row each."""
        if self.type.kind in "TS":
            return np.asarray(self.data)
        return np.asarray(self.data, self.type.wide).view(np.uint64)[:, None]

    def is_vacant(self) -> bool:
        """Whether no row has a value."""
        if self.type.kind == "O":
            return len(self) == 0 if self.missing is None else bool(self.missing.all())
        source = self.source()
        if not source.nullable:
            return source.length == 0
        least, greatest, _ = _sample.measure(source, 0, 16)
        if least <= greatest:
            return False
        missing = source.load()[1]
        return len(self) == 0 if missing is None else bool(missing.all())

    def take(self, rows: Array | slice, absent: Flags | None = None, threads: int = 1) -> Column:
        """The given rows. Those flagged `absent` may hold -1, and come out missing."""
        column = self.load()
        if absent is not None and len(column) == 0:
            return vacant(self.type, len(absent))
        missing = None if column.missing is None else take_rows(column.missing, rows, threads)
        data = take_rows(column.data, rows, threads)
        if absent is not None:
            missing = absent if missing is None else missing | absent
            if self.type.kind == "O":
                data[absent] = None
        return Column(self.type, data, missing, column.owner)

    def flatten(self) -> tuple[Array, Array | None, Flags | None]:
        """Arrays that point nowhere: `(items or text offsets, text bytes, missing)`."""
        column = self.load()
        if self.type.kind in "TS":
            return *_text.to_heap(column.data), column.missing
        if self.type.kind in "Mm":
            return np.ascontiguousarray(column.data).view(np.int64), None, column.missing
        return np.ascontiguousarray(column.data), None, column.missing

    def to_numpy(self, threads: int = 1) -> Array:
        """What users get: an array of the type's dtype, masked if anything is missing."""
        type = self.type
        is_whole = self.missing is None and self.blank is NO_BLANK and not type.boxed
        if is_whole and getattr(self.data, "dtype", None) is type.dtype and type.kind not in "TS":
            return self.data
        column = self.load()
        data, missing = column.data, column.missing
        if missing is not None and not missing.any():
            missing = None
        if type.boxed and type.kind in "TS":
            data = _text.to_objects(data, type.kind == "S")
            if missing is not None:
                data[missing] = None
        elif type.boxed:
            data = object_array(column.to_python())
        elif type.kind not in "TS":
            if type.kind == "O" and missing is not None and type.dtype.kind != "O":
                data = np.where(missing, math.nan, data)
            data = data.astype(type.dtype, copy=False)
        elif type.dtype.kind == "T":
            data = _text.to_string_dtype(data, threads)
            if type.dtype != STRING:
                data = data.astype(type.dtype)
        else:
            data = _text.to_padded(data, type.dtype)
        if missing is None:
            return data
        if data.dtype.kind in "fMm":
            data = np.require(data, requirements="W")  # no column reads what its mask hides
            data[np.flatnonzero(missing)] = "nat" if type.kind in "Mm" else "nan"
        elif hasattr(data.dtype, "na_object"):
            data[missing] = data.dtype.na_object
        return np.ma.MaskedArray(data, missing)

    def backed_by(self, array: Array) -> Column:
        """This column without its owner, which may be large. `array` is from `to_numpy`."""
        if self.owner is None:
            return self
        if self.type.boxed:
            return unflatten(self.type, self.flatten())
        return Column(self.type, np.asarray(array), self.missing)

    def to_python(self) -> list[Any]:
        column, kind = self.load(), self.type.kind
        items: list[Any]
        if kind in "TS":
            items = _text.to_list(column.data, kind == "S")
        elif self.type.scale is not None:
            items = decimals(column.data.tolist(), self.type.scale)
        elif kind in "Mm" and self.type.python:  # NumPy's scalars came in, and go back out
            items = list(column.data)
        elif kind in "Mm":
            items = _python_times(column.data, self.type.zone is not None)
        else:
            items = (column.data.astype(bool) if kind == "b" else column.data).tolist()
        return items if kind == "O" else with_none(items, column.missing)


def decimals(integers: list[int], scale: int) -> list[Any]:
    unit = decimal.Decimal(f"1E{-scale}")
    with decimal.localcontext(EXACT):
        return [unit * integer for integer in integers]


def with_none(items: list[Any], missing: Flags | None) -> list[Any]:
    """The same list, with None in place of the missing items."""
    if missing is not None:
        for row in np.flatnonzero(missing).tolist():
            items[row] = None
    return items


def take_rows(data: Array, rows: Array | slice, threads: int = 1) -> Array:
    if isinstance(rows, slice) or data.dtype.kind == "O":
        return data[rows]
    return _take.take(data, np.ascontiguousarray(rows, np.int64), threads)


def _python_times(times: Array, aware: bool) -> list[Any]:
    """`datetime` objects where they are exact, and NumPy's scalars elsewhere."""
    unit = np.datetime_data(times.dtype)[0]
    if unit == "generic":  # NumPy cannot hash these
        return times.tolist()
    usable = times
    if unit in ("ns", "ps", "fs", "as"):
        usable = times.astype(f"{times.dtype.kind}8[us]")
    exact = (usable == times).tolist()
    if aware:
        usable = usable.astype("M8[s]") if unit in "YMWD" else usable
    items: list[Any] = usable.tolist()
    for row, item in enumerate(items):
        if isinstance(item, int) or not exact[row]:
            items[row] = times[row]
        elif aware:
            items[row] = item.replace(tzinfo=datetime.UTC)
    return items


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def objects(items: Sequence[Any], type: ColumnType = OBJECT) -> Column:
    data = object_array(items)
    return Column(type, data, _objects.find_none(data))


def vacant(type: ColumnType, length: int) -> Column:
    """A column in which every row is missing."""
    if type.kind == "O":
        return Column(type, np.full(length, None), np.ones(length, bool))
    data = np.zeros((length, 2), np.uint64) if type.kind in "TS" else np.zeros(length, type.wide)
    return Column(type, data, np.ones(length, bool))


def counter(start: int, step: int, length: int, type: ColumnType = INT) -> Column:
    """`start`, `start + step`, ..., in no memory."""
    source = Source(Format.COUNTER, 8)
    source.add(None, length, start % 2**64, step)
    return Column(type, source)


def from_words(type: ColumnType, words: Array, missing: Flags | None, owner: object) -> Column:
    """The inverse of `Column.words`."""
    if type.kind in "TS":
        return Column(type, np.ascontiguousarray(words), missing, owner)
    return Column(type, words[:, 0].view(type.wide), missing)


def unflatten(type: ColumnType, flat: tuple[Array, Array | None, Flags | None]) -> Column:
    data, heap, missing = flat
    if heap is None:
        return Column(type, data.view(type.dtype) if type.kind in "Mm" else data, missing)
    source = Source(Format.OFFSETS, 8)
    validity = None if missing is None else np.packbits(~missing, bitorder="little")
    address = 0 if validity is None else validity.ctypes.data
    source.add(
        (flat, validity),
        len(data) - 1,
        data.ctypes.data,
        8,
        address,
        0,
        heap.ctypes.data,
        len(heap),
    )
    return Column(type, source)


def concatenate(columns: Sequence[Column]) -> Column:
    """Columns of one type, end to end."""
    columns = [column.load() for column in columns]
    if len(columns) == 1:
        return columns[0]
    type, missing = columns[0].type, None
    if any(column.missing is not None for column in columns):
        missing = np.concatenate(
            [np.zeros(len(c), bool) if c.missing is None else c.missing for c in columns]
        )
    dtype = None if type.kind in "TSO" else type.wide
    data = np.concatenate([column.data for column in columns], dtype=dtype, casting="unsafe")
    return Column(type, data, missing, [column.owner for column in columns])
