"""Tells what users have passed, and hands it to its reader."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from hashfold.columns.column import Column, counter
from hashfold.columns.nested import AnyColumn, Lists, Matrix, scalars
from hashfold.columns.python import ThreadsFor, one_thread, read_objects
from hashfold.columns.types import INT, type_of
from hashfold.columns.words import Words
from hashfold.ragged import Ragged

# In the order in which they are tried.
_FAMILIES = (
    ("pandas column", "pandas", "Series Index api.extensions.ExtensionArray"),
    ("pandas frame", "pandas", "DataFrame"),
    ("polars column", "polars", "Series"),
    ("polars frame", "polars", "DataFrame"),
    ("lazy frame", "polars", "LazyFrame"),
    ("arrow column", "pyarrow", "Array ChunkedArray"),
    ("arrow table", "pyarrow", "RecordBatchReader"),
    ("arrow column", "hashfold.columns.arrow", "ArrowColumn"),
    ("arrow column", "hashfold.columns.words", "Words"),
)


@lru_cache(256)
def _family(kind: Any) -> str:
    """What a class is, among libraries that are imported only if the caller has imported them."""
    for family, module, names in _FAMILIES:
        library = sys.modules.get(module)
        if library and issubclass(kind, attrgetter(*names.split())(library)):
            return family
    if not (hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")):
        return ""
    # Arrow exports a table as a column of structs, so the two are told apart by their class.
    if hasattr(kind, "dtype"):
        return "arrow column"
    return "arrow table" if hasattr(kind, "columns") else "arrow"


def read_column(data: Any, argument: str, threads_for: ThreadsFor = one_thread) -> AnyColumn:
    """`argument` names the data in an error."""
    if isinstance(data, np.ndarray):
        return _read_array(data, argument, threads_for)
    if isinstance(data, list):
        return read_objects(data if type(data) is list else list(data), False, threads_for)
    if isinstance(data, AnyColumn):
        return data
    if isinstance(data, range):
        if max(abs(data.start), abs(data.stop), abs(data.step)) >= 2**63:
            return read_objects(list(data))
        return counter(data.start, data.step, len(data), INT._replace(python=True))
    if isinstance(data, Ragged):
        data = Ragged(np.array(data.offsets), data.values)  # checked anew, on a private copy
        elements = read_column(data.values[data.offsets[0] : data.offsets[-1]], argument)
        return Lists(data.offsets - data.offsets[0], scalars(elements))
    if isinstance(data, Words):
        return data.column
    family = _family(data.__class__)
    if family == "pandas column":
        from hashfold.columns.pandas import read_pandas

        return read_pandas(data, lambda inner: read_column(inner, argument), threads_for)
    if family == "polars column":
        from hashfold.columns.polars import read_polars

        return read_polars(data)
    if family not in ("", "lazy frame"):
        from hashfold.columns import arrow

        return arrow.read_arrow(
            data if isinstance(data, arrow.ArrowColumn) else arrow.open_arrow(data)
        )
    hint = "; a tuple means several columns" if isinstance(data, tuple) else ""
    raise TypeError(
        f"{argument} must be a column (an array, a list or a Series), "
        f"not {type(data).__name__}{hint}"
    )


def _read_array(array: Any, argument: str, threads_for: ThreadsFor) -> Column | Matrix:
    if array.ndim != 1:
        if array.ndim != 2 or array.shape[1] == 0:
            raise ValueError(
                f"{argument} must be 1-D, or 2-D with columns; its shape is {array.shape}"
            )
        array = np.asarray(array) if isinstance(array, np.matrix) else array
        return Matrix([scalars(_read_array(column, argument, threads_for)) for column in array.T])
    column_type, missing = type_of(array.dtype), None
    if column_type.kind == "O":
        if array.dtype.kind == "O" and type(array) is np.ndarray:
            return read_objects(array, True, threads_for)
        column = read_objects(array.tolist(), boxed=True)
        return column.retyped(column_type) if column.type.kind == "O" else column
    if type(array) is not np.ndarray:
        mask = np.ma.getmask(array)
        missing, array = None if mask is np.ma.nomask else mask, np.asarray(array)
    if column_type.kind == "T" and not array.dtype.isnative:
        array = array.astype(column_type.dtype)
    return Column(column_type, array, missing)


def named_columns(data: Any) -> dict[Any, Any] | None:
    """The columns, still unread, of a mapping, a data frame or a structured array; else None."""
    if isinstance(data, np.ndarray):
        names = data.dtype.names
        return None if names is None else {name: data[name] for name in names}
    if isinstance(data, list | tuple):
        return None
    if isinstance(data, Mapping):
        return dict(data)
    family = _family(data.__class__)
    if family == "pandas frame":
        pairs = list(data.items())
    elif family == "polars frame":
        pairs = [(series.name, series) for series in data.get_columns()]
    elif family == "lazy frame":
        raise TypeError("a LazyFrame has no data yet: call .collect() first")
    elif family in ("arrow table", "arrow"):
        from hashfold.columns import arrow

        table = arrow.open_arrow(data)
        if family == "arrow" and table.schema.format != "+s":
            return None
        pairs = arrow.fields_of(table)
    else:
        return None
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"column names must differ: {[name for name, _ in pairs]}")
    return dict(pairs)


def name_of(data: Any) -> Any:
    """A Series' name, or None."""
    name = None if isinstance(data, np.ndarray) else getattr(data, "name", None)
    return None if isinstance(name, str) and not name else name
