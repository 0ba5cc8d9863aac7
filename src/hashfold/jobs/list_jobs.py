"""Jobs that end in a reducer: how values are gathered, and how the reducer is called."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hashfold.jobs.job import Job
from hashfold.table import Table

Pair = tuple[Any, Any]
Group = tuple[Any, list[Any]]
Reducer = Callable[[Any, list[Any]], Any]

# With partial=True: how many of the mapper's values gather in a table before it is
# reduced, and how many of the reducer's own gather under one key.
MAX_RAW_VALUES = 1 << 20
MAX_REDUCED_VALUES = 8


@dataclass(frozen=True, kw_only=True)
class ListJob(Job):
    """Gathers each key's values in a list, for the reducer."""

    reducer: Reducer

    def groups(self, table: Table) -> Iterable[Group]:
        return table.items()

    def reduce(self, table: Table) -> tuple[list[Pair], list[int]]:
        """The reducer's pairs, and how many of them each group gave."""
        pairs: list[Pair] = []
        counts = []
        for key, values in self.groups(table):
            reduced = _reduce(self.reducer, key, values)
            pairs += reduced
            counts.append(len(reduced))
        return pairs, counts


class EarlyJob(ListJob):
    """Reduces as it goes. A state is `(key, reduced values)`, as a fold is not told its key."""

    def groups(self, table: Table) -> Iterable[Group]:
        return table.values()

    def fold(self, numbered: Iterable[tuple[int, Any]], threads: int | None = None) -> Table:
        gather = ListJob(self.mapper, "list", self.key, reducer=self.reducer)
        remaining = iter(numbered)
        table = self.new_table(threads)
        for first in remaining:
            lists = gather.new_table(threads)
            gather.fold_into(lists, _until_full(lists, chain([first], remaining)))
            states = [_shrink(self.reducer, *group) for group in gather.groups(lists)]
            table.update([key for key, _ in states], states)
        return table


def reducing_job(mapper: Callable[[Any], Any], reducer: Reducer, key: Any, early: bool) -> ListJob:
    if early:
        return EarlyJob(mapper, functools.partial(_combine, reducer), key, reducer=reducer)
    return ListJob(mapper, "list", key, reducer=reducer)


def _until_full(table: Table, numbered: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    for entry in numbered:
        yield entry
        if table.rows >= MAX_RAW_VALUES:
            return


def _combine(reducer: Reducer, left: Group, right: Group) -> Group:
    key, values = left[0], left[1] + right[1]
    return _shrink(reducer, key, values) if len(values) > MAX_REDUCED_VALUES else (key, values)


def _shrink(reducer: Reducer, key: Any, values: list[Any]) -> Group:
    """Reduce a part of a group, holding the reducer to the promise of `partial=True`."""
    pairs = _reduce(reducer, key, values)
    if not pairs or any(other is not key and other != key for other, _ in pairs):
        raise ValueError(
            "with partial=True the reducer must keep the key and filter nothing, "
            f"but for {reprlib.repr(key)} it gave {reprlib.repr(pairs)}"
        )
    return key, [value for _, value in pairs]


def _reduce(reducer: Reducer, key: Any, values: list[Any]) -> list[Pair]:
    try:
        output = reducer(key, values)
        is_one_pair = isinstance(output, tuple) and len(output) == 2 and output[0] is key
        if is_one_pair or not isinstance(output, Iterable):
            raise _not_a_pair(output)
        pairs = []
        for pair in output.items() if isinstance(output, Mapping) else output:
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise _not_a_pair(pair)
            pairs.append((pair[0], pair[1]))
        return pairs
    except Exception as error:
        error.add_note(f"while reducing the key {reprlib.repr(key)}")
        raise


def _not_a_pair(found: Any) -> TypeError:
    return TypeError(
        f"reducer must give (key, value) pairs, not {reprlib.repr(found)}: write `yield key, value`"
    )
