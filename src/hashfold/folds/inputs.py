"""How folds read the user's columns."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from hashfold._objects import is_nan
from hashfold._reader import Blank
from hashfold.columns.cast import cast, try_cast, with_typed_times
from hashfold.columns.column import Column, objects
from hashfold.columns.nested import AnyColumn, Dictionary, Lists, Matrix, offsets_of, scalars
from hashfold.columns.python import read_objects
from hashfold.columns.types import BOOL, FLOAT, OBJECT
from hashfold.folds.base import Input

COLLECTIONS = (set, frozenset, list, range, Iterator)
_NUMPY_TIMES = {np.datetime64, np.timedelta64}


def without_nan(column: AnyColumn) -> AnyColumn:
    """NaN and NaT become missing."""
    if isinstance(column, Matrix):
        return Matrix([scalars(without_nan(part)) for part in column.columns])
    if isinstance(column, Lists):
        elements = scalars(without_nan(column.elements)).load()
        return Lists(column.offsets, elements, column.missing, size=column.size)
    if isinstance(column, Dictionary):
        return Dictionary(column.codes, scalars(without_nan(column.values)), column.spans)
    column = scalars(column)
    if column.type.kind == "O":
        return objects([None if is_nan(item) else item for item in column.to_python()], column.type)
    if column.type.kind not in "fMm":
        return column
    blank = Blank.BLANK_NAN if column.type.kind == "f" else Blank.BLANK_NAT
    return Column(column.type, column.source().with_blank(blank))


def presence(columns: list[AnyColumn]) -> list[Input]:
    """Only whether each value is there; nothing, if all are."""
    column = columns[0]
    if isinstance(column, Dictionary):
        column = column.places()
    if not isinstance(column, Lists):
        column = scalars(column)
    if isinstance(column, Lists) or column.type.kind == "O":
        column = Column(BOOL, np.broadcast_to(False, len(column)), column.missing)
    return [Column(BOOL, column.source().presence())]


def compared(columns: list[AnyColumn]) -> list[Input]:
    """The column to compare by, which users give last, then any other."""
    by = columns[-1]
    ordered = isinstance(by, Dictionary) and by.values.type.categories is not None
    return [by.ranked() if ordered else _in_one_unit(by), *map(scalars, columns[:-1])]  # type: ignore[union-attr]


def summed(columns: list[AnyColumn]) -> list[Input]:
    return [_in_one_unit(columns[0])]


def _in_one_unit(given: AnyColumn) -> Column:
    """NumPy's time scalars wrap around silently when two units meet."""
    column = scalars(given)
    if column.type.kind == "O" and _NUMPY_TIMES.isdisjoint(map(type, column.to_python())):
        return column
    return with_typed_times(column)


def averaged(columns: list[AnyColumn]) -> list[Input]:
    """Python cannot add two times, but the kernels can."""
    return [with_typed_times(scalars(columns[0]))]


def ranked(columns: list[AnyColumn]) -> list[Input]:
    """For quantiles, which are times or floats."""
    return reals([*averaged(columns)])


def reals(columns: list[AnyColumn]) -> list[Input]:
    """For folds whose result is a float in any case."""
    result: list[Input] = []
    for column in map(scalars, columns):
        if column.type.kind == "O":
            floats = [0.0 if item is None else _real(item) for item in column.to_python()]
            column = Column(FLOAT, np.array(floats, float), column.missing)
        elif column.type.python:
            column = column.retyped(column.type._replace(python=False, boxed=False))
        result.append(column)
    return result


def spreads(columns: list[AnyColumn]) -> list[Input]:
    """Likewise, but Python's numbers stay as they are if rounding could hide their spread."""
    given = list(map(scalars, columns))
    pairs = zip(given, reals(list(given)), strict=True)
    return [column if _needs_exactness(column) else real for column, real in pairs]


def _needs_exactness(column: Column) -> bool:
    if not column.type.python or column.type.kind not in "iO":
        return column.type.python and column.type.kind == "f"
    floats, changed = try_cast(column, FLOAT)
    return changed is not None or bool(
        (np.isfinite(floats.data) & (abs(floats.data) >= 2**53)).any()
    )


def _real(item: Any) -> float:
    if not isinstance(item, numbers.Number) or isinstance(item, complex):
        raise TypeError(f"values must be real numbers for this fold, not {type(item).__name__}")
    return float(item)  # type: ignore[arg-type]


def truths(columns: list[AnyColumn]) -> list[Input]:
    column = scalars(columns[0])
    if column.type.kind == "O" or (column.type.python and column.type.kind in "TS"):
        truth = np.array([bool(item) for item in column.to_python()], bool)
        return [Column(BOOL, truth, column.load().missing)]
    return reals([column])


def factors(columns: list[AnyColumn]) -> list[Input]:
    """A product of Python integers can have any size."""
    column = scalars(columns[0])
    return [cast(column, OBJECT) if column.type.python and column.type.kind in "bi" else column]


def addends(columns: list[AnyColumn]) -> list[Input]:
    """For Python's `+`, which the kernel for `sum` matches on integers and floats."""
    column = scalars(columns[0])
    if column.type.kind in "iuf" and not column.source().nullable:  # no values: missing, not 0
        return [column.retyped(column.type._replace(python=True))]
    return [cast(column, OBJECT)]


def elements(columns: list[AnyColumn]) -> list[Input]:
    """Lists stay lists, and stand for their elements."""
    column = columns[0]
    return [column.without_missing_elements() if isinstance(column, Lists) else scalars(column)]


def listed(columns: list[AnyColumn]) -> list[Input]:
    """Likewise, but missing elements are kept."""
    column = columns[0]
    inner = column.elements if isinstance(column, Lists) else scalars(column)
    if inner.type.kind != "O" and inner.source().nullable:
        source = inner.source().without_flags()  # a flag would double the size of each element
        inner = Column(inner.type._replace(keeps_missing=source.nullable), source)
    return [Lists(column.offsets, inner, column.missing) if isinstance(column, Lists) else inner]


def collections(columns: list[AnyColumn], kinds: tuple[type, ...] = COLLECTIONS) -> list[Input]:
    """Python's sets, lists and iterators stand for their elements too."""
    (column,) = elements(columns)
    if isinstance(column, Lists) or column.type.kind != "O":
        return [column]
    rows = column.to_python()
    found = set(map(type, rows))
    plural = {kind for kind in found if issubclass(kind, kinds)}
    if not plural:
        return [column]
    if found != plural or not found <= {list, tuple}:
        rows = [list(row) if type(row) in plural else [row] for row in rows]
    offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
    return elements([Lists(offsets, read_objects(list(chain.from_iterable(rows))), column.missing)])


def sets(columns: list[AnyColumn]) -> list[Input]:
    """Likewise, and so do tuples."""
    return collections(columns, (*COLLECTIONS, tuple))
