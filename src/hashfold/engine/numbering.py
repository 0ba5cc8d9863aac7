"""Groups with no folds, which number keys; and grouping by a column's codes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np

from hashfold.columns.column import Array, Column
from hashfold.columns.keys import ONE_COLUMN, KeyColumn, KeyForm
from hashfold.columns.nested import Dictionary, Encoded, scalars
from hashfold.columns.types import INT
from hashfold.engine.groups import Groups
from hashfold.engine.plan import Schema, plan_for
from hashfold.engine.settings import settings_for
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
    encoded = [as_codes(column, threads) for column in keys]
    codes = [part for column in encoded for part in column.codes]
    groups = _empty_index(form, codes, threads, None)
    sources = groups.encode(codes)
    groups.update(sources, [])
    assert groups.driver is not None
    numbers, has_absent = groups.driver.find(sources)
    if has_absent:
        raise ValueError("a column was changed by another thread while it was being read")
    return numbers, decode_all(encoded, groups.export().keys)


def is_worth_coding(column: KeyColumn) -> bool:
    """Whether to group by a column's codes, rather than by the value of each row."""
    if isinstance(column, Dictionary):
        return len(column) >= max(len(column.values), TUNING.small_rows)
    return isinstance(column, Encoded)


def as_codes(column: KeyColumn, threads: int | None) -> Encoded:
    """Any column as what to group it by, and the way back from that."""
    if isinstance(column, Encoded):
        return column
    if not is_worth_coding(column):
        return Encoded([scalars(column)], column.type, lambda keys: keys)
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
            rows = np.where(codes.missing, 0, rows)
        if len(values) and rows.view(np.uint64).max(initial=0) >= len(values):
            raise ValueError(f"a dictionary of {len(values)} values has a code outside it")
        return values.take(rows, codes.missing, threads_for(len(rows), threads))

    return Encoded([codes], column.type, decode)


def decode_all(encoded: list[Encoded], codes: list[Column]) -> list[Column]:
    parts = iter(codes)
    return [column.decode(*islice(parts, len(column.codes))) for column in encoded]


def as_dictionary(column: Encoded, threads: int | None) -> Dictionary:
    """Each distinct item is made once."""
    numbers, (distinct,) = number_keys(ONE_COLUMN, [column], threads)
    return Dictionary(Column(INT, numbers), distinct, [slice(None)])


def spelled(column: KeyColumn, threads: int | None) -> Column:
    """Each row's item. Rows with one code share it, unless the code is a float: -0.0 is not 0.0."""
    if isinstance(column, Encoded) and all(part.type.kind != "f" for part in column.codes):
        column = as_dictionary(column, threads)
    return scalars(column)
