"""pandas' arrays, in and out. This is imported only when pandas is in use."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hashfold._reader import Blank
from hashfold.columns.cast import with_usual_unit
from hashfold.columns.column import Column, object_array, objects
from hashfold.columns.nested import AnyColumn, Dictionary, Encoded, Lists, Matrix, ordered, scalars
from hashfold.columns.python import ThreadsFor, packed, read_objects
from hashfold.columns.types import INT, OBJECT, STR, type_of

_MASKED: dict[str, Any] = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}
_BLANKS = {"f": Blank.BLANK_NAN, "M": Blank.BLANK_NAT, "m": Blank.BLANK_NAT}


def read_pandas(data: Any, read: Callable[[Any], AnyColumn], threads_for: ThreadsFor) -> AnyColumn:
    """`read` takes the NumPy and Arrow arrays that are found inside."""
    dtype = data.dtype
    if isinstance(dtype, np.dtype) and type_of(dtype).kind != "O":
        array = np.asarray(getattr(data, "values", data))  # far quicker than of the Series
        return Column(type_of(dtype), array, blank=_BLANKS.get(dtype.kind, Blank.NO_BLANK))
    array = data if isinstance(data, pd.MultiIndex) else getattr(data, "array", data)
    if isinstance(dtype, pd.CategoricalDtype):
        values = scalars(read_pandas(array.categories, read, threads_for)).load()
        codes = Column(type_of(array.codes.dtype), array.codes, blank=Blank.BLANK_NEGATIVE)
        values = ordered(values) if dtype.ordered else values
        return Dictionary(codes, values, [slice(None)], distinct=True)
    if isinstance(dtype, pd.DatetimeTZDtype):
        times = array.asi8.view(f"M8[{dtype.unit}]")
        zoned = type_of(times.dtype)._replace(zone=_zone_name(dtype.tz))
        return Column(zoned, times, blank=Blank.BLANK_NAT)
    if isinstance(dtype, pd.PeriodDtype):
        ordinals = Column(INT, array.asi8, blank=Blank.BLANK_NAT)
        if not ordinals.is_vacant():
            return Encoded([ordinals], OBJECT, partial(_periods, dtype))
    if type(array) in _MASKED.values():  # no public call gives these without a copy
        return Column(type_of(array._data.dtype), array._data, array._mask)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return read(array.__arrow_array__())

    items = np.asarray(array, object)
    column = packed(items, True, threads_for)
    if column is None or column.type.kind == "f":
        column = read_objects(np.where(pd.isna(items), np.array(None), items), boxed=True)
    return column.retyped(STR) if column.type.kind == "T" else column


def _periods(dtype: pd.PeriodDtype, ordinals: Column) -> Column:
    periods = pd.arrays.PeriodArray(np.ma.filled(ordinals.to_numpy(), pd.NaT.value), dtype=dtype)
    return objects([None if period is pd.NaT else period for period in periods])


def _zone_name(zone: datetime.tzinfo) -> str:
    """Arrow's name for a time zone, or UTC if it has none."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = datetime.time(tzinfo=zone).isoformat()[8:]
    return str(name or (offset if offset not in ("", "+00:00") else "UTC"))


def to_array(column: Column | Lists | Matrix) -> Any:
    if not isinstance(column, Column):
        return object_array(column.to_python())
    column = column.load()
    type, missing = column.type, column.missing
    if type.categories is not None:
        return pd.Categorical(column.to_python(), list(type.categories), ordered=True)
    if type.kind in "TS":
        return object_array(column.to_python())
    data = np.ma.getdata((with_usual_unit(column) if type.kind in "Mm" else column).to_numpy())
    if type.zone is not None:
        return pd.DatetimeIndex(data, tz="UTC").tz_convert(type.zone).array
    if missing is not None and missing.any() and data.dtype.kind in "biu":
        return _MASKED[type.kind](data, missing)
    return data.astype(np.float32) if data.dtype == np.float16 else data


def to_pandas(
    keys: list[tuple[Any, Column]], values: dict[Any, Column | Lists | Matrix], as_frame: bool
) -> Any:
    levels = [pd.Index(to_array(column), name=name, tupleize_cols=False) for name, column in keys]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    if not as_frame:
        ((name, column),) = values.items()
        if isinstance(column, Matrix):
            return pd.DataFrame(dict(enumerate(map(to_array, column.columns))), index)
        return pd.Series(to_array(column), index, name=name)
    return pd.DataFrame({name: to_array(column) for name, column in values.items()}, index)
