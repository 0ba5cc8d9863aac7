"""What a fold gives back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hashfold import display
from hashfold.columns.column import Array, Column
from hashfold.columns.keys import KeyForm
from hashfold.columns.order import largest_rows, sort_order
from hashfold.engine.finish import Result, finish
from hashfold.engine.groups import Groups
from hashfold.engine.numbering import index_keys
from hashfold.engine.partial import Partial
from hashfold.engine.settings import check_count
from hashfold.engine.tuning import threads_for
from hashfold.lookup import find_rows, values_at

_SHOWN = 5  # rows at each end


class Folded:
    """The groups of a fold: `keys`, and `values` in the same order. It unpacks into the two.

    >>> import hashfold as hf
    >>> result = hf.fold(["ada", "bo", "ada"], [1, 5, 2])
    >>> result
    Folded: 2 groups
    key  sum
    ada    3
     bo    5
    >>> names, totals = result
    >>> totals
    array([3, 5])
    """

    __slots__ = (
        "_as_dict",
        "_columns",
        "_form",
        "_indexes",
        "_keys",
        "_rule",
        "_threads",
        "keys",
        "values",
    )

    def __init__(
        self,
        form: KeyForm,
        keys: list[Column],
        columns: dict[Any, Result],
        as_dict: bool,
        rule: Any = None,
        threads: int | None = None,
    ) -> None:
        self._form, self._columns, self._as_dict = form, columns, as_dict
        self._rule, self._threads = rule, threads
        self._indexes: list[Groups] = []
        threads = threads_for(len(keys[0].data), threads)
        arrays = [column.to_numpy(threads) for column in keys]
        self.keys: Any = form.to_numpy(arrays)
        self._keys = list(map(Column.backed_by, keys, arrays))
        self.values: Any = self._shaped([column.to_numpy(threads) for column in columns.values()])

    def _shaped(self, arrays: list[Any]) -> Any:
        return dict(zip(self._columns, arrays, strict=True)) if self._as_dict else arrays[0]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.keys, self.values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Folded, (self._form, self._keys, self._columns, self._as_dict, self._rule)

    def _take(self, rows: Array) -> Folded:
        keys = [column.take(rows) for column in self._keys]
        columns = {name: column.take(rows) for name, column in self._columns.items()}
        return Folded(self._form, keys, columns, self._as_dict, self._rule, self._threads)

    def lookup(self, keys: Any, default: Any = None) -> Any:
        """The values for a column of keys, in the form of `values`.

        An absent key gives `default`, or else is masked.

        >>> import hashfold as hf
        >>> hf.fold(["a", "b", "a"]).lookup(["b", "z", "a"], default=0)
        array([1, 0, 2])
        """
        # The index is built on demand, so a thread takes it for itself while it looks.
        try:
            index = self._indexes.pop()
        except IndexError:
            index = index_keys(self._form, self._keys, self._threads, self._rule)
        rows = find_rows(index, keys)
        self._indexes[:] = [index]
        return self._shaped(
            [values_at(c, rows, default, self._threads) for c in self._columns.values()]
        )

    def largest(self, n: int, by: Any = None) -> Folded:
        """The `n` groups with the largest values, without NaN and missing ones.

        With several value columns, `by` names the one to compare.

        >>> import hashfold as hf
        >>> hf.fold(list("abracadabra")).largest(2).to_dict()
        {'a': 5, 'b': 2}
        """
        n = check_count("n", n, 0)
        if by is None and len(self._columns) == 1:
            (by,) = self._columns
        if by not in self._columns:
            raise ValueError(f"by must be one of {list(self._columns)}, not {by!r}")
        column = self._columns[by]
        if not isinstance(column, Column):
            raise TypeError(f"largest needs one value for each group, and {by!r} has several")
        return self._take(largest_rows(column, n))

    def to_dict(self) -> dict[Any, Any]:
        """Python keys and values: tuples for several key columns, a dict for several folds."""
        values = python_values(self._columns, self._as_dict)
        result = dict(zip(self._form.to_python(self._keys), values, strict=True))
        if len(result) < len(values):
            raise ValueError("the key rule tells apart keys that are equal in a dict; use .keys")
        return result

    def to_pandas(self) -> Any:
        """A Series, or a DataFrame if `values` is a dict or 2-D, indexed by the keys."""
        from hashfold.columns.pandas import to_pandas

        keys = list(zip(self._form.labels(), self._keys, strict=True))
        return to_pandas(keys, self._columns, self._as_dict)

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        from hashfold.columns.arrow import export_table

        columns: dict[str, Result] = {}
        for label, column in self._labelled():
            name = str(label)
            while name in columns:
                name += "_value"
            columns[name] = column
        return export_table(columns)

    def _labelled(self) -> list[tuple[Any, Result]]:
        return [*zip(self._form.labels(), self._keys, strict=True), *self._columns.items()]

    def _preview(self) -> tuple[list[tuple[Any, list[Any]]], int]:
        n = len(self._keys[0])
        rows = np.arange(n) if n <= 2 * _SHOWN else np.r_[:_SHOWN, n - _SHOWN : n]
        return [(name, column.take(rows).to_python()) for name, column in self._labelled()], n

    def __repr__(self) -> str:
        return display.as_text(*self._preview())

    def _repr_html_(self) -> str:
        return display.as_html(*self._preview())


def python_values(columns: dict[Any, Result], as_dict: bool) -> list[Any]:
    lists = [column.to_python() for column in columns.values()]
    if not as_dict:
        return lists[0]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def make_result(partial: Partial, sort: bool, threads: int | None) -> Folded:
    schema, keys, columns = partial.schema, partial.keys, finish(partial, threads)
    assert schema is not None
    if sort:
        order, n_threads = sort_order(keys), threads_for(len(partial), threads)
        keys = [column.take(order, None, n_threads) for column in keys]
        columns = {name: column.take(order, None, n_threads) for name, column in columns.items()}
    return Folded(schema.key_form, keys, columns, schema.as_dict, partial.settings.key, threads)
