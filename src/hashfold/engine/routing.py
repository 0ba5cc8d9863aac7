"""Hashes keys so that equal ones agree, whatever their dtype and in whichever process.

Neither `hash()` nor pickled bytes would do: one is salted, and the other tells 1 from 1.0.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import math
import struct
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from hashfold import _text
from hashfold._objects import is_nan
from hashfold.columns.column import Array, Column, objects
from hashfold.engine.partial import Partial

_NUMBERS = (int, float, bool, fractions.Fraction, decimal.Decimal)
_EPOCH = datetime.datetime(1970, 1, 1)
_NAN = 0x7FF8 << 48


class _NoCanonicalForm(Exception):
    pass


def route(partial: Partial) -> Array | None:
    """A hash for each group, or None if some key has no canonical form."""
    assert partial.schema is not None
    rule, columns = partial.settings.key, partial.keys
    if rule is not None:
        keys = partial.schema.key_form.to_python(columns)
        columns = [objects([None if key is None else rule(key) for key in keys])]
    try:
        words = [_hash_column(column.load()) for column in columns]
    except _NoCanonicalForm:
        return None
    # A sum does not depend on the order of named columns, which may differ between batches.
    return np.add.reduce([_text.hash_words(column) for column in words])


def _hash_column(column: Column) -> Array:
    kind, data = column.type.kind, column.data
    if kind == "O":
        return np.fromiter(map(_hash, data.tolist()), np.uint64, len(data))
    words = _text.hashes(data) if kind in "TS" else _hash_numbers(data)
    return words if column.missing is None else words * ~column.missing


def _hash_numbers(data: Array) -> Array:
    """Numbers go by their nearest float, and times by their microsecond."""
    undefined = np.isnan(data)
    if data.dtype.kind in "Mm":
        try:
            data = data.astype(f"{data.dtype.kind}8[us]", casting="same_kind")
        except (TypeError, OverflowError):  # spans of months equal no other span
            data = np.zeros(len(data), np.int64)
        data = data.view(np.int64)
    return np.where(undefined, np.uint64(_NAN), (data.astype(float) + 0.0).view(np.uint64))


def _hash(key: Any) -> int:
    """Agrees with `_hash_column` on the keys that it can hold."""
    equals = type(key).__eq__
    if isinstance(key, str) and equals in (str.__eq__, np.str_.__eq__):
        return xxh3_64_intdigest(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, tuple) and equals is tuple.__eq__:
        return xxh3_64_intdigest(struct.pack(f"{len(key)}Q", *map(_hash, key)))
    if key is None:
        return 0
    if isinstance(key, bytes) and equals is bytes.__eq__:
        return xxh3_64_intdigest(key)
    if type(key) is frozenset:
        return sum(map(_hash, key)) % 2**64
    if isinstance(key, enum.Enum) and equals is object.__eq__:
        return _hash(key.name)
    if isinstance(key, np.generic) and key.dtype.kind in "biufMm":
        return int(_hash_numbers(np.array([key]))[0])
    if type(key) is datetime.date:
        key = datetime.datetime.combine(key, datetime.time())
    if type(key) is datetime.datetime:
        key = key.replace(tzinfo=None) - _EPOCH - (key.utcoffset() or datetime.timedelta())
    if type(key) is datetime.timedelta:
        key = key // datetime.timedelta(microseconds=1)
    elif not any(isinstance(key, kind) and equals is kind.__eq__ for kind in _NUMBERS):
        raise _NoCanonicalForm
    try:
        number = math.nan if is_nan(key) else float(key) + 0.0
    except OverflowError:
        number = math.inf if key > 0 else -math.inf
    return _NAN if number != number else int.from_bytes(struct.pack("<d", number), "little")
