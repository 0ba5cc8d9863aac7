"""Folds one batch by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hashfold.columns.column import Array, Column
from hashfold.columns.keys import ONE_COLUMN, KeyColumn, KeyForm
from hashfold.columns.nested import Dictionary, Encoded, scalars
from hashfold.columns.types import INT
from hashfold.engine.driver import OutOfRange
from hashfold.engine.groups import Groups
from hashfold.engine.partial import Partial
from hashfold.engine.plan import Schema, plan_for
from hashfold.engine.rows import Rows
from hashfold.engine.settings import Settings, settings_for
from hashfold.engine.tuning import TUNING, threads_for


def _empty_index(form: KeyForm, keys: list[Column], threads: int | None, rule: object) -> Groups:
    schema = Schema(form, tuple(column.type for column in keys), (), True, ())
    return Groups(plan_for(settings_for("count", rule, False), schema), threads)


def index_keys(
    form: KeyForm, keys: list[Column], threads: int | None, rule: object = None
) -> Groups:
    """Groups with no folds, which tell each key's group number."""
    groups = _empty_index(form, keys, threads, rule)
    groups.update(groups.encode(keys), [])
    return groups


def number_keys(
    form: KeyForm, keys: Sequence[KeyColumn], threads: int | None
) -> tuple[Array, list[Column]]:
    """Each row's group number, and the distinct keys."""
    encoded = [_encoded(column, threads) for column in keys]
    codes = [column.codes for column in encoded]
    groups = _empty_index(form, codes, threads, None)
    sources = groups.encode(codes)
    groups.update(sources, [])
    assert groups.driver is not None
    return groups.driver.find(sources), _decoded(encoded, groups.export().keys)


def is_worth_coding(column: KeyColumn) -> bool:
    """Whether to group by a column's codes, rather than by the value of each row."""
    if isinstance(column, Dictionary):
        return len(column) >= max(len(column.values), TUNING.small_rows)
    return isinstance(column, Encoded)


def _encoded(column: KeyColumn, threads: int | None) -> Encoded:
    """Any column as what to group it by, and the way back from that."""
    if isinstance(column, Encoded):
        return column
    if not is_worth_coding(column):
        return Encoded(scalars(column), column.type, lambda keys: keys)
    assert isinstance(column, Dictionary)
    codes, values = column.codes, column.values.load()
    if not column.distinct and (
        values.missing is not None
        or any(span != column.spans[0] for span in column.spans)
        or len(index_keys(ONE_COLUMN, [values], threads)) < len(values)
    ):
        numbers, (distinct,) = number_keys(ONE_COLUMN, [values], threads)
        if values.missing is not None:
            numbers[values.missing] = -1
        codes, values = column.recoded(numbers), distinct

    def decode(codes: Column) -> Column:
        rows = codes.data.astype(np.int64, copy=False)
        if codes.missing is not None:
            rows = np.where(codes.missing, -1, rows)
        return values.take(rows, codes.missing, threads_for(len(rows), threads))

    return Encoded(codes, column.type, decode)


def _decoded(encoded: list[Encoded], codes: list[Column]) -> list[Column]:
    return [column.decode(part) for column, part in zip(encoded, codes, strict=True)]


def fold_batch(settings: Settings, rows: Rows, threads: int | None) -> Partial:
    schema = rows.schema
    if all([isinstance(column, Column) for column in rows.keys]):
        groups = Groups(plan_for(settings, schema), threads)
        groups.update(groups.encode(rows.keys), rows.inputs)  # type: ignore[arg-type]
        return groups.export()
    encoded = [_encoded(column, threads) for column in rows.keys]
    of_codes = schema._replace(key_types=tuple(column.codes.type for column in encoded))
    partial = fold_batch(settings, Rows(of_codes, [c.codes for c in encoded], rows.inputs), threads)
    return replace(partial, schema=schema, keys=_decoded(encoded, partial.keys))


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
