"""Lists and object arrays as columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hashfold import _pack
from hashfold.columns.column import Array, Column, objects
from hashfold.columns.types import BOOL, BYTES, FLOAT, INT, OBJECT, STR, ColumnType, type_of

ThreadsFor = Callable[[int], int]
"""How many threads may read so many rows."""

_TYPES = {
    (kind, boxed): natural._replace(python=True, boxed=boxed or natural.boxed)
    for kind, natural in [
        (bool, BOOL),
        (int, INT),
        (float, FLOAT),
        (str, STR),
        (bytes, BYTES),
        (type(None), INT),
    ]
    for boxed in (False, True)
}
_UNWRAPPED = (np.bool_, np.integer, np.floating, np.complexfloating, np.str_, np.bytes_)


def one_thread(n_rows: int) -> int:
    return 1


def packed(
    items: list[Any] | Array, boxed: bool = False, threads_for: ThreadsFor = one_thread
) -> Column | None:
    """Typed cells, if the items are all of one plain type."""
    found = _pack.pack(items, threads_for(len(items)))
    if found is None:
        return None
    kind, cells, missing, owners = found
    type = _TYPES[kind, boxed]
    return Column(type, cells if cells.ndim == 2 else cells.view(type.wide), missing, owners)


def unwrapped(item: Any) -> Any:
    """NumPy's numbers as Python's, which do not wrap around."""
    plain = isinstance(item, _UNWRAPPED) and not isinstance(item, np.timedelta64)
    return item.item() if plain else item


def read_objects(
    items: list[Any] | Array, boxed: bool = False, threads_for: ThreadsFor = one_thread
) -> Column:
    column = packed(items, boxed, threads_for)
    if column is not None:
        return column
    items = items if isinstance(items, list) else items.tolist()
    kinds = set(map(type, items))
    if kinds - {type(None)} in ({np.datetime64}, {np.timedelta64}) and not boxed:
        dtypes = {item.dtype for item in items if item is not None}
        if len(dtypes) == 1:
            times = type_of(dtypes.pop())._replace(python=True)
            return Column(times, np.array(items, times.dtype), objects(items).missing)
    elif any(issubclass(kind, _UNWRAPPED) for kind in kinds):
        items = list(map(unwrapped, items))
        column = packed(items, boxed)
    return objects(items) if column is None else column


def tidy(items: list[Any]) -> Column:
    """Results of Python arithmetic, which go out as an array of numbers where that is exact."""
    kinds = set(map(type, items)) - {type(None)}
    column = packed(items) if kinds <= {int, float, bool} else None
    if column is not None:
        return column
    dtype = complex if complex in kinds else float
    inexact = (isinstance(item, int) and abs(item) > 2**53 for item in items)
    if {int} != kinds <= {int, float, complex} and not any(inexact):
        return objects(items, ColumnType("O", np.dtype(dtype), python=True))
    return objects(items, OBJECT)
