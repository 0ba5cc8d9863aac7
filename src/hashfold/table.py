"""The running table."""

from __future__ import annotations

import threading
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np

from hashfold.columns.keys import read_keys
from hashfold.engine.batch import fold_batch
from hashfold.engine.finish import finish
from hashfold.engine.groups import Groups
from hashfold.engine.partial import Partial
from hashfold.engine.rows import read_rows
from hashfold.engine.running import Running
from hashfold.engine.settings import Settings, check_threads, settings_for
from hashfold.engine.shuffle import without_ranks
from hashfold.engine.tuning import at_most
from hashfold.lookup import find_key, find_rows, values_at
from hashfold.result import Folded, make_result, python_values

_KEYS_A_READ = 128


class Table(Mapping[Any, Any]):
    """`h[k] = op(h[k], v)` over any number of batches, in memory that follows the keys.

    It reads as a mapping, merges with other tables, pickles, and can be used from several threads.
    Keys with equal `key(k)` are one group, under the first spelling seen. The other arguments are
    as for `fold`.

    >>> table = Table("sum", key=str.casefold)
    >>> table.update(["Ada", "Bo"], [1, 2]).update(["ADA"], [10])["ada"]
    11
    >>> dict(table)
    {'Ada': 11, 'Bo': 2}
    """

    def __init__(
        self,
        op: Any = "sum",
        *,
        key: Callable[[Any], Any] | None = None,
        skip_nan: bool = False,
        threads: int | None = None,
    ) -> None:
        self._settings = settings_for(op, key, skip_nan)
        self._running = Running(self._settings, check_threads(threads))
        self._lock = threading.RLock()  # a fold or a rule that uses its own table must not hang
        self._forget_reads()

    def _forget_reads(self) -> None:
        self._n_reads = 0
        self._snapshot: dict[Any, Any] = {}

    def update(self, keys: Any, values: Any = None) -> Table:
        """Fold a batch in, and return the table. A batch that is refused changes nothing."""
        rows = read_rows(self._settings, keys, values, self._running.threads)
        with self._lock:
            self._forget_reads()
            self._running.update(rows)
        return self

    def merge(self, other: Table) -> Table:
        """Fold in another table's rows, as coming after this one's, and return this table."""
        if not isinstance(other, Table):
            raise TypeError(f"other must be a Table, not {type(other).__name__}")
        self._absorb(other._export())
        return self

    def _absorb(self, partial: Partial) -> None:
        with self._lock:
            self._forget_reads()
            self._running.merge(without_ranks(partial))

    def _merge_or_keep(self, other: Table) -> None:
        """Like `merge`, but a Python fold that raises leaves this table as it was."""
        partial = other._export()
        with self._lock:
            groups = self._running.whole_groups()
            may_raise = not partial.typed or (groups is not None and groups.hosted)
            before = self._export() if may_raise else None
            try:
                self._absorb(partial)
            except BaseException:
                if before is not None and self._running.failure is not None:
                    self._running = Running(self._settings, self._running.threads)
                    self._absorb(before)
                raise

    def _export(self) -> Partial:
        with self._lock:
            return self._running.export()

    @property
    def rows(self) -> int:
        """The number of rows folded so far."""
        with self._lock:
            return self._running.rows

    def result(self, sort: bool = False) -> Folded:
        """A snapshot, which later updates do not change."""
        partial = self._export()
        if partial.schema is None:
            partial = _nothing(self._settings)
        return make_result(partial, sort, self._running.threads)

    def lookup(self, keys: Any, default: Any = None) -> Any:
        """The values for a column of keys, as by `Folded.lookup`."""
        with self._lock:
            groups = self._running.whole_groups()
            if groups is None:
                nothing = _nothing(self._settings, len(read_keys(keys, at_most(1))[1]))
                return make_result(nothing, False, 1).lookup(keys, default)
            rows = find_rows(groups, keys)
            # Only the groups asked for are finished: others may be costly, or may overflow.
            chosen, rows = _distinct_groups(rows, len(groups))
            partial = groups.export(chosen)
        threads = self._running.threads
        columns = finish(partial, threads)
        arrays = {
            name: values_at(column, rows, default, threads) for name, column in columns.items()
        }
        return arrays if groups.plan.schema.as_dict else arrays.popitem()[1]

    def _find(self, key: Any) -> tuple[Groups, int] | None:
        groups = self._running.whole_groups()
        group = -1 if groups is None else find_key(groups, key)
        return None if groups is None or group < 0 else (groups, group)

    def __getitem__(self, key: Any) -> Any:
        value = self._snapshot.get(key)
        if value is not None:
            return value
        with self._lock:
            found = self._find(key)
            if found is None:
                raise KeyError(key)
            groups, group = found
            columns = finish(groups.export(np.array([group])), 1)
            (value,) = python_values(columns, groups.plan.schema.as_dict)
            # Once single reads have cost as much as a dict of the table, make the dict.
            self._n_reads += 1
            if self._n_reads == len(groups) // _KEYS_A_READ + 16 and _suits_a_dict(groups, value):
                with suppress(OverflowError):
                    self._snapshot = dict(self.items())
        return value

    def __contains__(self, key: object) -> bool:
        with self._lock:
            return self._find(key) is not None

    def __len__(self) -> int:
        with self._lock:
            groups = self._running.whole_groups()
            return 0 if groups is None else len(groups)

    def __iter__(self) -> Iterator[Any]:
        partial = self._export()
        return iter(partial.schema.key_form.to_python(partial.keys) if partial.schema else ())

    def _python_items(self) -> tuple[list[Any], list[Any]]:
        partial = self._export()
        if partial.schema is None:
            return [], []
        values = python_values(finish(partial, self._running.threads), partial.schema.as_dict)
        return partial.schema.key_form.to_python(partial.keys), values

    def items(self) -> ItemsView[Any, Any]:
        """A view of the `(key, value)` pairs. Each pass over it reads one snapshot."""
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        """A view of the values. Each pass over it reads one snapshot."""
        return _Values(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_table, (b"".join(self._export().dump()), self._running.threads)

    def __repr__(self) -> str:
        if self._running.failure is not None:
            return f"<Table({self._settings.op!r}), spoiled by {self._running.failure}>"
        return f"<Table({self._settings.op!r}) of {len(self):,} keys from {self.rows:,} rows>"


class _Items(ItemsView[Any, Any]):
    _mapping: Table

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(*self._mapping._python_items(), strict=True)


class _Values(ValuesView[Any]):
    _mapping: Table

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping._python_items()[1])


def load_table(data: bytes, threads: int | None) -> Table:
    """Stored pickles name this function, so it must stay where it is."""
    return table_of(Partial.load(data), threads)


def table_of(partial: Partial, threads: int | None = None) -> Table:
    settings = partial.settings
    table = Table(settings.op, key=settings.key, skip_nan=settings.skip_nan, threads=threads)
    table._absorb(partial)
    return table


def _suits_a_dict(groups: Groups, value: Any) -> bool:
    """Whether a dict would match the same keys, and no caller could change its values."""
    plan = groups.plan
    own_equality = plan.settings.key is not None or any(
        t.kind in "Mm" for t in plan.schema.key_types
    )
    return not (own_equality or plan.hosted or isinstance(value, list | set | dict))


def _distinct_groups(rows: Any, n_groups: int) -> tuple[Any, Any]:
    """The groups among `rows`, or None for all; and `rows` as places among them."""
    if len(rows) < n_groups // 8:
        chosen, places = np.unique(np.append(rows, -1), return_inverse=True)
        return chosen[1:], places[:-1] - 1
    used = np.zeros(n_groups + 1, bool)
    used[rows] = True
    if used[:-1].all():
        return None, rows
    return np.flatnonzero(used[:-1]), np.append(np.cumsum(used[:-1]) - 1, -1)[rows]


def _nothing(settings: Settings, n_keys: int = 1) -> Partial:
    """The groups of a table that has seen no batch, and so no types."""
    values: Any = ([], []) if settings.requests[0].op.arity == (2,) else []
    if settings.form == "named":
        values = {name: [] for request in settings.requests for name in request.columns or ()}
    return fold_batch(
        settings, read_rows(settings, [] if n_keys == 1 else ([],) * n_keys, values, 1), 1
    )
