"""Turns states into the columns of a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold.columns.cast import cast
from hashfold.columns.column import Column, objects
from hashfold.columns.nested import Lists, Matrix
from hashfold.columns.types import INT
from hashfold.engine.partial import Partial
from hashfold.engine.plan import plan_for
from hashfold.engine.tuning import threads_for
from hashfold.folds.base import TooLarge

Result = Column | Lists | Matrix


def finish(partial: Partial, threads: int | None) -> dict[Any, Result]:
    schema = partial.schema
    assert schema is not None
    plan, threads = plan_for(partial.settings, schema), threads_for(partial.rows, threads)
    columns: list[Any] = []
    for op, fold, states in zip(plan.ops, plan.folds, partial.states, strict=True):
        try:
            column = fold.finish(states, threads)
        except TooLarge as error:
            (key,) = schema.key_form.to_python(
                [c.take(np.array([error.group])) for c in partial.keys]
            )
            raise OverflowError(
                f"the {op.name} for key {key!r} does not fit {error.dtype}"
            ) from None
        if op.numbers_rows:
            column = _row_numbers(column)  # type: ignore[arg-type]
        columns.append(_labelled(column) if column.type.kind == "c" else column)
    outputs: dict[Any, Result] = {}
    start = 0
    for name, width in schema.outputs:
        outputs[name] = columns[start] if width is None else Matrix(columns[start : start + width])
        start += width or 1
    return outputs


def _row_numbers(column: Column) -> Column:
    """Beneath a mask lies an index that fails, in case the mask is lost."""
    column = column.load()
    if column.missing is None:
        return Column(INT, column.data)
    return Column(
        INT, np.where(column.missing, np.iinfo(np.int64).max, column.data), column.missing
    )


def _labelled(column: Column | Lists) -> Column | Lists:
    if isinstance(column, Lists):
        return Lists(column.offsets, _labelled(column.elements))  # type: ignore[arg-type]
    type, column = column.type, column.load()
    assert type.label is not None and type.categories is not None
    ranks = column.data if column.missing is None else np.where(column.missing, -1, column.data)
    return cast(objects(type.categories), type.label).take(ranks, column.missing)
