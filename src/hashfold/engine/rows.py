"""A batch of rows: the `keys` and `values` arguments, read as the settings ask."""

from __future__ import annotations

import datetime
import numbers
from typing import Any, NamedTuple

import numpy as np

from hashfold.columns.column import Column, objects
from hashfold.columns.keys import KeyColumn, read_keys
from hashfold.columns.nested import AnyColumn, Encoded, Lists, Matrix, Structs, scalars
from hashfold.columns.python import read_objects
from hashfold.columns.read import name_of, named_columns, read_column
from hashfold.columns.types import type_of
from hashfold.engine.numbering import as_dictionary
from hashfold.engine.plan import Output, Plan, Schema, Slot, plan_for
from hashfold.engine.settings import Request, Settings
from hashfold.engine.tuning import at_most
from hashfold.folds.base import Input, Op
from hashfold.folds.inputs import without_nan
from hashfold.folds.totals import Count

MAX_SLOTS = 65_536
_SCALARS = (numbers.Number, np.number, np.bool_, np.datetime64, datetime.timedelta)


class Rows(NamedTuple):
    schema: Schema
    keys: list[KeyColumn]
    inputs: list[list[Input]]
    """For each slot."""


class _Values:
    """Reads each column of `values` once, however many folds use it."""

    def __init__(self, n_rows: int, skip_nan: bool, threads: int | None) -> None:
        self.n_rows, self.skip_nan, self.threads = n_rows, skip_nan, threads
        self.opened: dict[int, AnyColumn] = {}
        self.seen: dict[int, AnyColumn] = {}

    def read(self, data: Any, argument: str, op: Op) -> AnyColumn:
        if id(data) not in self.opened:
            self.opened[id(data)] = self._open(data, argument)
        column = self.opened[id(data)]
        integers = column.unscaled() if op.unscales and isinstance(column, Encoded) else None
        if integers is not None:
            return integers
        if id(data) not in self.seen:
            if isinstance(column, Encoded):
                column = as_dictionary(column, self.threads)
            elif isinstance(column, Structs):
                column = scalars(column)
            self.seen[id(data)] = without_nan(column) if self.skip_nan else column
        return self.seen[id(data)]

    def _open(self, data: Any, argument: str) -> AnyColumn:
        if isinstance(data, np.ndarray) and data.ndim:
            column = read_column(data, argument)
        elif isinstance(data, (np.ndarray, *_SCALARS)):
            column = _constant(data, self.n_rows)
        else:
            column = read_column(data, argument)
        if len(column) != self.n_rows:
            raise ValueError(
                f"keys and {argument} differ in length: {self.n_rows} and {len(column)}"
            )
        return column


def _constant(value: Any, n_rows: int) -> Column:
    if isinstance(value, np.ndarray | np.generic):
        one = read_column(np.asarray(value).reshape(1), "values")
    else:
        one = read_objects([value])
    assert isinstance(one, Column)
    if one.type.kind == "O":
        return objects(one.to_python() * n_rows)
    return Column(one.type._replace(python=False), np.broadcast_to(one.data, n_rows))


def _selections(settings: Settings, values: Any) -> tuple[bool, list[tuple[Any, int, Any]]]:
    """Whether the result is a dict; and for each of its columns `(name, request, its data)`."""
    requests = settings.requests
    if isinstance(values, str | bytes):
        raise TypeError(
            f"values must be a column, not the string {values!r}; "
            f"to name a fold, pass op={values!r} as a keyword"
        )
    named = None if values is None else named_columns(values)
    if settings.form == "named":
        return True, [(r.name, i, _by_name(r, named)) for i, r in enumerate(requests)]
    if named is not None:
        if settings.form == "list" or not named:
            raise TypeError(
                "a list of folds takes one column, and a fold at least one; "
                "for several of each, pass op={name: (column, fold)}"
            )
        return True, [(name, 0, {f"values[{name!r}]": data}) for name, data in named.items()]
    name = None
    if isinstance(values, tuple) or (
        isinstance(values, list) and len(values) == 2 and requests[0].op.arity == (2,)
    ):
        data = {f"values[{i}]": column for i, column in enumerate(values)} or {"values": values}
    else:
        data, name = {} if values is None else {"values": values}, name_of(values)
    if settings.form == "list":
        return True, [(request.name, i, data) for i, request in enumerate(requests)]
    return False, [(requests[0].name if name is None else name, 0, data)]


def _by_name(request: Request, named: dict[Any, Any] | None) -> dict[str, Any]:
    data = {}
    for i, column in enumerate(request.columns or ()):
        if named is None:
            raise TypeError("op names columns, so values must be a dict or a data frame")
        if column not in named:
            raise ValueError(
                f"op[{request.name!r}] needs the column {column!r}; values has {list(named)}"
            )
        data[f"values[{column!r}]" + " " * i] = named[column]
    return data


def _places(op: Op, columns: list[AnyColumn]) -> list[list[AnyColumn]] | None:
    """For 2-D values, the columns of each place."""
    matrices = [
        c.to_matrix() if isinstance(c, Lists) and c.size and not op.collects else c for c in columns
    ]
    widths = {len(column.columns) for column in matrices if isinstance(column, Matrix)}
    if not widths:
        return None
    if op.collects:
        raise ValueError(f"the fold {op.name!r} cannot take 2-D values")
    if len(widths) > 1:
        raise ValueError(f"the 2-D columns of values must have one width, not {sorted(widths)}")
    return [
        [c.columns[i] if isinstance(c, Matrix) else c for c in matrices] for i in range(*widths)
    ]


def plain_plan(settings: Settings, keys: Any, values: Any) -> Plan | None:
    """For 1-D arrays of numbers that the folds read as they are: their dtypes decide the plan."""
    if type(keys) is not np.ndarray or keys.ndim != 1:
        return None
    if values is None:
        dtypes: Any = keys.dtype
    elif type(values) is np.ndarray and values.shape == keys.shape:
        dtypes = keys.dtype, values.dtype
    else:
        return None
    plan = settings.plans.get(dtypes, False)
    if plan is False:
        plan = settings.plans[dtypes] = _plain_plan(settings, keys, values)
    return plan


def _plain_plan(settings: Settings, keys: Any, values: Any) -> Plan | None:
    arrays = [keys[:0]] if values is None else [keys[:0], values[:0]]
    if any(type_of(array.dtype).kind not in "biufMm" for array in arrays):
        return None
    rows = _read_rows(settings, arrays[0], None if values is None else arrays[1], 1)
    plan = plan_for(settings, rows.schema)
    if values is None:
        return plan if all(isinstance(fold, Count) for fold in plan.folds) else None
    for (column,) in rows.inputs:
        if getattr(column, "data", None) is not arrays[1] or column.type != type_of(values.dtype):
            return None
    return plan


def read_rows(settings: Settings, keys: Any, values: Any, threads: int | None) -> Rows:
    plan = None if values is None else plain_plan(settings, keys, values)
    if plan is None:
        return _read_rows(settings, keys, values, threads)
    schema, column = plan.schema, Column(type_of(values.dtype), values)
    return Rows(schema, [Column(schema.key_types[0], keys)], [[column]] * len(schema.slots))


def _read_rows(settings: Settings, keys: Any, values: Any, threads: int | None) -> Rows:
    key_form, key_columns = read_keys(keys, at_most(threads))
    n_rows = len(key_columns[0])
    as_dict, selections = _selections(settings, values)
    reader = _Values(n_rows, settings.skip_nan, threads)
    outputs, slots, inputs = [], [], []
    for name, request, data in selections:
        op = settings.requests[request].op
        if not data and op.counts_rows:
            data = {"values": 1}
        if len(data) not in op.arity:
            wanted = "a pair of columns" if op.arity == (2,) else "one column"
            given = f"a tuple of {len(data)}" if len(data) > 1 else "one" if data else "none"
            raise TypeError(f"the fold {op.name!r} needs {wanted} as values, but got {given}")
        columns = [reader.read(column, argument, op) for argument, column in data.items()]
        places = None if all([type(c) is Column for c in columns]) else _places(op, columns)
        outputs.append(Output(name, None if places is None else len(places)))
        for place in places or [columns]:
            inputs.append(op.reads(place))
            slots.append(Slot(request, op.types_of(inputs[-1])))
    if len(slots) > MAX_SLOTS:
        raise ValueError(f"values must have at most {MAX_SLOTS} columns, not {len(slots)}")
    key_types = tuple([column.type for column in key_columns])
    schema = Schema(key_form, key_types, tuple(outputs), as_dict, tuple(slots))
    return Rows(schema, key_columns, inputs)
