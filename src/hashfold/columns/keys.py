"""The `keys` argument: one column or several, and the form in which they go back out."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hashfold.columns.column import Column, objects
from hashfold.columns.nested import AnyColumn, Dictionary, Encoded, Matrix, Structs, frozen, stack
from hashfold.columns.python import ThreadsFor
from hashfold.columns.read import name_of, named_columns, read_column
from hashfold.columns.types import OBJECT

MAX_COLUMNS = 4096

KeyColumn = Column | Dictionary | Encoded


class KeyForm(NamedTuple):
    kind: str
    """"column", "tuple", "dict", "matrix" or "structured"."""
    names: tuple[Any, ...]
    """None stands for a column with no name."""

    @property
    def is_named(self) -> bool:
        return self.kind in ("dict", "structured")

    def labels(self) -> list[Any]:
        if self.kind == "column":
            return ["key" if self.names[0] is None else self.names[0]]
        return [f"key_{i}" if name is None else name for i, name in enumerate(self.names)]

    def places_in(self, other: KeyForm) -> list[int]:
        """Where each of these columns is among `other`'s. Named columns match by name."""
        if self.is_named and other.is_named:
            if set(self.names) != set(other.names):
                raise ValueError(
                    f"keys must have the columns {list(self.names)}, not {list(other.names)}"
                )
            return [other.names.index(name) for name in self.names]
        if len(self.names) != len(other.names):
            raise ValueError(f"keys must have {len(self.names)} columns, not {len(other.names)}")
        return list(range(len(self.names)))

    def to_numpy(self, arrays: list[Any]) -> Any:
        if self.kind == "column":
            return arrays[0]
        if self.kind == "tuple":
            return tuple(arrays)
        if self.kind == "matrix":
            return stack(arrays)
        if self.kind == "dict":
            return dict(zip(self.names, arrays, strict=True))
        dtype = [
            (name, object if array.dtype.kind == "T" else array.dtype)
            for name, array in zip(self.names, arrays, strict=True)
        ]
        masked = any(type(array) is not np.ndarray for array in arrays)
        result = (np.ma.zeros if masked else np.zeros)(len(arrays[0]), dtype)
        for name, array in zip(self.names, arrays, strict=True):
            result[name] = array
        return result

    def to_python(self, columns: list[Column]) -> list[Any]:
        """One hashable key a row. Every NaN is `math.nan`, so that a dict can find it."""
        lists = [column.to_python() for column in columns]
        for column, items in zip(columns, lists, strict=True):
            if column.type.kind == "f":
                items[:] = [item if item == item else math.nan for item in items]
        return lists[0] if self.kind == "column" else list(zip(*lists, strict=True))

    def from_python(self, keys: list[Any]) -> list[Column]:
        """The inverse of `to_python`, as objects."""
        if self.kind == "column":
            return [objects(keys)]
        return [objects([key[i] for key in keys]) for i in range(len(self.names))]


ONE_COLUMN = KeyForm("column", (None,))


def read_keys(keys: Any, threads_for: ThreadsFor) -> tuple[KeyForm, list[KeyColumn]]:
    if type(keys) is np.ndarray and keys.ndim == 1 and keys.dtype.names is None:
        return ONE_COLUMN, [read_column(keys, "keys", threads_for)]  # type: ignore[list-item]
    named = named_columns(keys)
    if named is not None:
        form = KeyForm("structured" if isinstance(keys, np.ndarray) else "dict", tuple(named))
        columns = [
            read_column(data, f"keys[{name!r}]", threads_for) for name, data in named.items()
        ]
    elif isinstance(keys, tuple):
        form = KeyForm("tuple", tuple(map(name_of, keys)))
        columns = [
            read_column(data, f"keys[{i}] (of a tuple of columns)", threads_for)
            for i, data in enumerate(keys)
        ]
    else:
        form = KeyForm("column", (name_of(keys),))
        columns = [read_column(keys, "keys", threads_for)]
        if isinstance(columns[0], Matrix):
            columns = list(columns[0].columns)
            form = KeyForm("matrix", (None,) * len(columns))
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise ValueError(f"keys must have 1 to {MAX_COLUMNS} columns, not {len(columns)}")
    lengths = [len(column) for column in columns]
    if min(lengths) != max(lengths):
        raise ValueError(f"the columns of keys must have one length, not {lengths}")
    return form, list(map(_hashable, columns))


def _hashable(column: AnyColumn) -> KeyColumn:
    if isinstance(column, Column | Dictionary | Encoded):
        return column
    if isinstance(column, Structs) and column.missing is None:  # beneath a null, fields can differ
        fields = list(column.fields.values())
        if fields and all(field.type.kind != "O" for field in fields):
            return Encoded(fields, OBJECT, _tuples)
    return objects([frozen(row) for row in column.to_python()])


def _tuples(*fields: Column) -> Column:
    return objects(list(zip(*[field.to_python() for field in fields], strict=True)))
