"""Folds one batch by itself."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hashfold.columns.column import Column
from hashfold.columns.nested import scalars
from hashfold.columns.types import INT
from hashfold.engine.driver import OutOfRange
from hashfold.engine.groups import Groups
from hashfold.engine.numbering import as_codes, decode_all
from hashfold.engine.partial import Partial
from hashfold.engine.plan import plan_for
from hashfold.engine.rows import Rows
from hashfold.engine.settings import Settings


def fold_batch(settings: Settings, rows: Rows, threads: int | None) -> Partial:
    schema = rows.schema
    if all([isinstance(column, Column) for column in rows.keys]):
        groups = Groups(plan_for(settings, schema), threads)
        groups.update(groups.encode(rows.keys), rows.inputs)  # type: ignore[arg-type]
        return groups.export()
    encoded = [as_codes(column, threads) for column in rows.keys]
    codes = [part for column in encoded for part in column.codes]
    of_codes = schema._replace(key_types=tuple(part.type for part in codes))
    partial = fold_batch(settings, Rows(of_codes, [*codes], rows.inputs), threads)
    return replace(partial, schema=schema, keys=decode_all(encoded, partial.keys))


def fold_sized(settings: Settings, rows: Rows, threads: int | None, size: int) -> Partial:
    """Keys are the integers below `size`, and each is a group."""
    keys = scalars(rows.keys[0])
    if len(rows.keys) > 1 or (keys.type.kind not in "biu" and len(keys)):
        raise TypeError("with size, keys must be one column of integers")
    keys = keys if len(keys) else Column(INT, np.zeros(0, np.int64))
    groups = Groups(plan_for(settings, rows.schema._replace(key_types=(INT,))), threads, size)
    try:
        groups.update([keys.source()], rows.inputs)
    except OutOfRange:
        near = keys.take(slice(groups.rows, groups.rows + 1024)).to_python()
        key = next((key for key in near if key is None or not 0 <= key < size), None)
        found = "a missing key" if key is None else key
        raise ValueError(
            f"with size={size}, keys must be from 0 to {size - 1}; found {found}"
        ) from None
    return groups.export()
