"""Changes a column's type, and tells which rows that would change."""

from __future__ import annotations

import datetime
import numbers
from typing import Any

import numpy as np

from hashfold._objects import is_nan
from hashfold.columns.column import Array, Column, Flags, objects, vacant
from hashfold.columns.python import packed, read_objects
from hashfold.columns.types import OBJECT, ColumnType, shared_types, type_of

_SECOND = datetime.timedelta(seconds=1)


def try_cast(column: Column, type: ColumnType) -> tuple[Column, Flags | None]:
    """The column as `type`, and the rows that have no equal there, if there are any."""
    old = column.type
    if _same_cells(old, type):
        return (column if old == type else column.retyped(type)), None
    if type.kind == "O":
        return objects(column.to_python(), type), None
    column = column.load()
    if old.kind == "O":
        result, changed = _from_objects(column.data.tolist(), type)
    elif (old.kind in "biuf" and type.kind in "biuf") or old.kind == type.kind != "c":
        data, changed = _convert(column.data, type)
        result = Column(type, data, column.missing)
    else:
        result, changed = vacant(type, len(column)), np.ones(len(column), bool)
    if column.missing is not None:
        changed &= ~column.missing
    return result, changed if changed.any() else None


def cast(column: Column, type: ColumnType, exact: bool = True) -> Column:
    """The column as `type`. Unless `exact`, integers may round to floats."""
    result, changed = try_cast(column, type)
    if changed is not None and (exact or type.kind != "f"):
        (item,) = column.take(np.flatnonzero(changed)[:1]).to_python()
        raise ValueError(f"{item!r} would change as {type}")
    return result


def with_usual_unit(times: Column) -> Column:
    """Times in one of the four units that Arrow and pandas have, if that changes none."""
    kind, unit = times.type.kind, np.datetime_data(times.type.dtype)[0]
    if unit == "generic" or (kind == "m" and unit in "YM"):
        raise TypeError(f"{times.type} has no fixed length, so it cannot be exported")
    unit = unit if unit in ("ms", "us", "ns") else "ns" if unit in ("ps", "fs", "as") else "s"
    return cast(times, times.type._replace(dtype=np.dtype(f"{kind}8[{unit}]")))


def with_typed_times(column: Column) -> Column:
    """Time objects as an array in their finest unit. Any other column stays as it is."""
    if column.type.kind in "Mm":
        return column.retyped(column.type._replace(python=False))
    if column.type.kind != "O":
        return column
    items = [item for item in column.to_python() if item is not None]
    if not items:  # as objects, they would keep later times from the kernels
        return read_objects(column.to_python())
    if _time_type(items[0]) is OBJECT:
        return column
    defined = [item for item in items if not _is_pandas_nat(item)]
    shared, *others = dict.fromkeys(map(_time_type, defined or [datetime.date.min]))
    for other in others:
        types = shared_types(shared, other)
        if other is OBJECT or not types:
            raise TypeError(f"values of dtypes {shared} and {other} do not mix in this fold")
        shared = types[0]
    return cast(column, shared)


def _is_pandas_nat(item: Any) -> bool:
    """It has no zone, unit or kind, so it fits any type of time."""
    return hasattr(item, "asm8") and is_nan(item)


def _time_type(item: Any) -> ColumnType:
    zone = None if getattr(item, "tzinfo", None) is None else "UTC"
    if isinstance(item, np.datetime64 | np.timedelta64):
        dtype = item.dtype
    elif isinstance(item, datetime.datetime | datetime.timedelta):
        kind = "M" if isinstance(item, datetime.datetime) else "m"
        dtype = item.asm8.dtype if hasattr(item, "asm8") else np.dtype(f"{kind}8[us]")
    elif isinstance(item, datetime.date):
        dtype = np.dtype("M8[D]")
    else:
        return OBJECT
    return type_of(dtype)._replace(zone=zone)


def _same_cells(old: ColumnType, new: ColumnType) -> bool:
    if old.kind == new.kind:
        return old == new if old.kind == "c" else old.kind not in "Mm" or old.dtype == new.dtype
    small = old.kind in "bu" and old.dtype.itemsize < 8
    return small and new.kind in "iu"


def _convert(data: Array, type: ColumnType) -> tuple[Array, Flags]:
    if type.kind in "Mm":
        try:
            result = data.astype(type.dtype, casting="same_kind")  # not months to seconds
            return result, result.astype(data.dtype).view(np.int64) != data.view(np.int64)
        except (OverflowError, TypeError) as error:
            if isinstance(error, TypeError) or len(data) < 2:
                return np.zeros(len(data), type.dtype), np.ones(len(data), bool)
        # Some NumPy versions wrap, and some raise for all the rows: find those that are to blame.
        halves = [_convert(half, type) for half in np.array_split(data, 2)]
        return np.concatenate([h[0] for h in halves]), np.concatenate([h[1] for h in halves])
    with np.errstate(invalid="ignore"):
        result = data.astype(type.wide)
        changed = result != data
        if (data.dtype.kind == "f") != (type.kind == "f"):  # then NumPy compares as floats
            floats, integers = (result, data) if type.kind == "f" else (data, result)
            limit = np.float64(2 ** (63 if integers.dtype.kind == "i" else 64))
            changed |= (floats >= limit) | (floats.astype(integers.dtype) != integers)
    return result, changed


def _from_objects(items: list[Any], type: ColumnType) -> tuple[Column, Flags]:
    convert = _equal_time if type.kind in "Mm" else _equal_text if type.kind in "TS" else _equal
    equals = [None if item is None else convert(item, type) for item in items]
    lost = np.array([item is None for item in equals], bool)
    if type.kind in "TS":
        encoded = packed([b"" if item is None else item for item in equals] or [b""])
        assert encoded is not None
        return Column(type, encoded.data[: len(items)], lost, encoded.owner), lost.copy()
    data = np.array([0 if item is None else item for item in equals], type.wide)
    return Column(type, data, lost), lost.copy()


def _equal_text(item: Any, type: ColumnType) -> bytes | None:
    if type.kind == "S":
        return bytes(item) if isinstance(item, bytes) else None
    return item.encode("utf-8", "surrogatepass") if isinstance(item, str) else None


def _equal(item: Any, type: ColumnType) -> int | float | None:
    if not isinstance(item, numbers.Number) or isinstance(item, np.timedelta64):
        return None
    if is_nan(item):
        return np.nan if type.kind == "f" else None
    try:
        number = float(item.real) if type.kind == "f" else int(item.real)  # type: ignore[attr-defined]
    except OverflowError:
        return None
    least = 0 if type.kind == "u" else -(2**63)
    fits = type.kind == "f" or least <= number < least + 2**64
    return number if fits and number == item else None


def _equal_time(item: Any, type: ColumnType) -> int | None:
    if _is_pandas_nat(item):
        return -(2**63)
    if isinstance(item, datetime.datetime) and (item.tzinfo is None) != (type.zone is None):
        return None
    if hasattr(item, "asm8"):  # pandas' scalars, which have nanoseconds
        item = item.asm8
    elif isinstance(item, datetime.datetime):
        offset = item.utcoffset() or datetime.timedelta()
        item = np.datetime64(item.replace(tzinfo=None)) - np.timedelta64(offset)
    elif isinstance(item, datetime.date):
        item = np.datetime64(item)
    elif isinstance(item, datetime.timedelta):
        unit, tick = ("us", item.resolution) if item.microseconds else ("s", _SECOND)
        if abs(item // tick) >= 2**63:
            return None
        item = np.timedelta64(item // tick, unit)  # type: ignore[call-overload]
    if not isinstance(item, np.generic) or item.dtype.kind != type.kind:
        return None
    result, changed = _convert(np.array([item]), type)
    return None if changed[0] else int(result.view(np.int64)[0])
