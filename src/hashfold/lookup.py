"""The steps of a look-up that `Folded` and `Table` share."""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold.columns.cast import try_cast
from hashfold.columns.column import Array, Column, Flags, concatenate, objects, take_rows
from hashfold.columns.keys import KeyForm, read_keys
from hashfold.columns.nested import Lists, Matrix, join_offsets
from hashfold.columns.python import read_objects, tidy, unwrapped
from hashfold.columns.types import FLOAT, OBJECT, STRING
from hashfold.engine.finish import Result
from hashfold.engine.groups import Groups
from hashfold.engine.numbering import is_worth_coding, number_keys, spelled
from hashfold.engine.tuning import at_most, threads_for


def find_rows(groups: Groups, keys: Any) -> Array:
    """The group number of each of the user's keys, or -1."""
    form, columns = read_keys(keys, at_most(groups.threads))
    # A rule may tell apart keys that are equal.
    if groups.plan.settings.key is None and any(map(is_worth_coding, columns)):
        numbers, distinct = number_keys(form, columns, groups.threads)
        threads = threads_for(len(numbers), groups.threads)
        return take_rows(_find_columns(groups, form, distinct), numbers, threads)
    return _find_columns(groups, form, [spelled(column, groups.threads) for column in columns])


def _find_columns(groups: Groups, given_form: KeyForm, plain: list[Column]) -> Array:
    form = groups.plan.schema.key_form
    if given_form.kind == "column" != form.kind and plain[0].type.kind == "O":
        tuples = plain[0].to_python()
        if all(isinstance(key, tuple) and len(key) == len(form.names) for key in tuples):
            return groups.find(form.from_python(tuples))
    return groups.find([plain[i] for i in form.places_in(given_form)])


def find_key(groups: Groups, key: Any) -> int:
    """The group number of one Python key, or -1."""
    form = groups.plan.schema.key_form
    hash(key)  # a list is no key, as in a dict
    if form.kind != "column" and not (isinstance(key, tuple) and len(key) == len(form.names)):
        return -1
    parts = (key,) if form.kind == "column" else key
    pairs = zip(parts, groups.plan.schema.key_types, strict=True)
    columns = [objects([unwrapped(k)]) if t.kind == "O" else read_objects([k]) for k, t in pairs]
    return int(groups.find(columns)[0])


def values_at(column: Result, rows: Array, default: Any, threads: int | None = 1) -> Any:
    """The given rows as users get them, with `default` where a row is -1."""
    absent: Flags | None = rows < 0 if len(rows) and rows.min() < 0 else None
    if absent is not None and default is not None:
        column, rows, absent = (
            _with_last(column, default),
            np.where(absent, len(column), rows),
            None,
        )
    threads = threads_for(len(rows), threads)
    return column.take(rows, absent, threads).to_numpy(threads)


def _with_last(column: Result, item: Any) -> Result:
    if isinstance(column, Matrix):
        items = np.broadcast_to(np.asarray(item, object), len(column.columns)).tolist()
        return Matrix([_append(c, [i]) for c, i in zip(column.columns, items, strict=True)])
    if isinstance(column, Lists):
        if not isinstance(item, set | frozenset | list | tuple | np.ndarray):
            raise TypeError(
                f"default must be a list or a set for this fold, not {type(item).__name__}"
            )
        items = list(item)
        offsets = join_offsets([column.offsets, np.array([0, len(items)])])
        return Lists(offsets, _append(column.elements, items))
    return _append(column, [item])


def _append(column: Column, items: list[Any]) -> Column:
    """The column keeps its type if that holds the items exactly, and widens if not."""
    type, items = column.type, list(map(unwrapped, items))
    extra, changed = try_cast(objects(items), type)
    if changed is None and type.kind == "O":
        return tidy(column.to_python() + items)
    if changed is None:
        if type.kind in "TS":
            type = type._replace(dtype=STRING) if type.kind == "T" else type._replace(boxed=True)
        elif type.dtype != type.wide:
            with np.errstate(all="ignore"):
                fits = np.array_equal(extra.data.astype(type.dtype), extra.data, equal_nan=True)
            type = type if fits else type._replace(kind=type.wide.kind, dtype=type.wide)
        return concatenate([column.load().retyped(type), extra])
    floats, changed = try_cast(column, FLOAT)
    if changed is None and read_objects(items).type.kind == "f":
        return concatenate([floats, read_objects(items)])
    return objects(column.to_python() + items, OBJECT)
