"""Folds over Python objects: the user's own, and the named ones."""

from __future__ import annotations

import copy
import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hashfold._objects import Accumulator, canonical, is_nan, own
from hashfold.columns.column import Array, Column, object_array
from hashfold.columns.nested import Lists, offsets_of
from hashfold.columns.python import read_objects, tidy
from hashfold.folds.arithmetic import Binary, add, beats, extreme, settled
from hashfold.folds.base import Hosted, Input

Unary = Callable[[Any], Any]


class Pair(NamedTuple):
    """A row of a two-column fold."""

    by: Any
    value: Any


@dataclass(frozen=True)
class Fold:
    """A fold whose state differs from its values or from its result.

    `prepare(value)` makes a state, `combine(state, state)` joins two and must be associative,
    `step(state, value)` is an optional shortcut for both, and `finish(state)` makes the result.
    `combine` and `step` may change their first argument and return it.

    >>> import hashfold as hf
    >>> span = hf.Fold(
    ...     lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
    ...     prepare=lambda value: (value, value),
    ...     finish=lambda state: state[1] - state[0],
    ... )
    >>> hf.fold(["a", "b", "a"], [3, 5, 10], span).to_dict()
    {'a': 7, 'b': 0}
    """

    combine: Binary
    prepare: Unary | None = field(default=None, kw_only=True)
    step: Binary | None = field(default=None, kw_only=True)
    finish: Unary | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not callable(function) and (function is not None or name == "combine"):
                raise TypeError(f"{name} must be callable, not {type(function).__name__}")


@dataclass(frozen=True)
class ObjectFold(Hosted):
    """States are objects, and None for a group that has seen no value."""

    fold: Fold
    otherwise: Any = None
    """The result of such a group."""
    column: Callable[[list[Any]], Column | Lists] = tidy
    copy: Unary = own
    collect: Unary | None = None
    """Makes a state of a whole list of values."""
    keeps_missing: bool = False
    holds_sets: bool = False
    """A state is a dict whose keys are the distinct values."""

    def start(self) -> ObjectStates:
        return ObjectStates(self)

    def finish(self, states: Array, threads: int) -> Column | Lists:
        results, finish = states.tolist(), self.fold.finish
        if finish is not None or self.otherwise is not None:
            finish = finish or (lambda state: state)
            results = [self.otherwise if state is None else finish(state) for state in results]
        return self.column(results)

    def to_objects(self, states: Array) -> list[Any]:
        return states.tolist()

    def shift_rows(self, states: Array, n_rows: int) -> Array:
        return object_array([state and (state[0], state[1] + n_rows) for state in states.tolist()])


class ObjectStates:
    def __init__(self, fold: ObjectFold) -> None:
        combine, prepare, step = fold.fold.combine, fold.fold.prepare, fold.fold.step
        if step is None:
            step = (
                combine if prepare is None else lambda state, value: combine(state, prepare(value))
            )
        self.fold = fold
        self.states: list[Any] = []
        self.of_values = Accumulator(self.states, prepare, step, fold.keeps_missing)
        self.of_states = Accumulator(self.states, None, combine)

    def update(self, groups: Array, inputs: list[Input], failed_rows: list[int]) -> None:
        values, *others = (column.to_python() for column in inputs)
        if isinstance(inputs[0], Lists):
            assert self.fold.collect is not None
            states = [None if row is None else self.fold.collect(row) for row in values]
            self.of_states.update(groups, states, failed_rows)
            return
        if others:
            pairs = zip(values, *others, strict=True)
            values = [None if a is None or b is None else Pair(a, b) for a, b in pairs]
        self.of_values.update(groups, values, failed_rows)

    def merge(self, groups: Array, states: Array) -> None:
        later = states.tolist()
        self.of_states.update(groups, later if self.fold.copy is own else self._copies(later), [])

    def export(self, n_groups: int, chosen: Array | None) -> Array:
        self.states += [None] * (n_groups - len(self.states))
        states = self.states if chosen is None else [self.states[i] for i in chosen.tolist()]
        return object_array(self._copies(states))

    def _copies(self, states: list[Any]) -> list[Any]:
        return list(map(self.fold.copy, states))


def user_fold(fold: Fold) -> ObjectFold:
    return ObjectFold(fold, copy=own if fold.prepare is None else copy.deepcopy)


def reducer(combine: Binary) -> ObjectFold:
    return ObjectFold(Fold(combine))


def total(combine: Binary, identity: int) -> ObjectFold:
    return ObjectFold(Fold(combine, finish=settled), identity)


def _mean(state: tuple[Any, int]) -> Any:
    mean = settled(settled(state[0]) / state[1])
    is_real = isinstance(mean, numbers.Number) and not isinstance(mean, complex)
    return float(mean) if is_real else mean


MEAN = ObjectFold(
    Fold(
        lambda a, b: (add(a[0], b[0]), a[1] + b[1]),
        prepare=lambda value: (own(value), 1),
        finish=_mean,
    )
)


def exact(number: Any) -> Any:
    """A Fraction, or a float for NaN and infinity."""
    from fractions import Fraction

    return math.nan if is_nan(number) or number in (math.inf, -math.inf) else Fraction(number)


def moments(ddof: float = 0, root: bool = False) -> ObjectFold:
    """A state is the exact sums of 1, x, y, xx, yy and xy; for a variance, y is x."""

    def prepare(value: Any) -> tuple[Any, ...]:
        x, y = map(exact, value if type(value) is Pair else (value, value))
        return 1, x, y, x * x, y * y, x * y

    def variance(state: tuple[Any, ...]) -> float:
        n, x, _, xx, *_ = state
        return (
            math.nan if n <= ddof else float((xx - x * x / n) / (n - ddof)) ** (0.5 if root else 1)
        )

    return ObjectFold(
        Fold(lambda a, b: tuple(map(operator.add, a, b)), prepare=prepare, finish=variance)
    )


def _correlation(state: tuple[Any, ...]) -> float:
    n, x, y, xx, yy, xy = state
    products, squares = n * xy - x * y, (n * xx - x * x) * (n * yy - y * y)
    size = math.sqrt(products * products / squares) if squares else math.nan
    return -size if products < 0 else size


CORRELATION = ObjectFold(replace(moments().fold, finish=_correlation))


def pick(rule: str, paired: bool = False) -> ObjectFold:
    if rule in ("first", "last"):
        return ObjectFold(Fold(lambda a, b: a if rule == "first" else b))
    if not paired:
        return ObjectFold(Fold(extreme(rule)))
    wins = beats(rule)
    return ObjectFold(
        Fold(lambda a, b: b if wins(b[0], a[0]) else a, prepare=tuple, finish=lambda a: a[1])
    )


def _lists(rows: list[Any], are_sets: bool = False) -> Lists:
    offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
    return Lists(offsets, read_objects(list(chain.from_iterable(rows))), are_sets=are_sets)


def _append(state: list[Any], value: Any) -> list[Any]:
    state.append(value)
    return state


LIST = ObjectFold(
    Fold(operator.iadd, prepare=lambda value: [value], step=_append),
    otherwise=(),
    column=_lists,
    collect=list,
    keeps_missing=True,
)


def top(k: int) -> ObjectFold:
    def best(state: list[Any]) -> list[Any]:
        nans = [pair for pair in state if is_nan(pair[0])]
        others = [pair for pair in state if not is_nan(pair[0])]
        return (nans + sorted(others, key=operator.itemgetter(0), reverse=True))[:k]

    def combine(state: list[Any], later: list[Any]) -> list[Any]:
        state += later
        return best(state) if len(state) > 2 * k + 8 else state

    fold = Fold(
        combine,
        prepare=lambda value: [tuple(value) if type(value) is Pair else (value, value)],
        finish=lambda state: [value for _, value in best(state)],
    )
    return ObjectFold(fold, (), _lists)


# A set is a dict from each element's canonical form to its first spelling.


def _add(state: dict[Any, Any], item: Any) -> dict[Any, Any]:
    state.setdefault(canonical(item), item)
    return state


def _set_of(items: Any, state: dict[Any, Any] | None = None) -> dict[Any, Any]:
    state = {} if state is None else state
    for item in items:
        state.setdefault(canonical(item), item)
    return state


def _sets(combine: Binary, finish: Unary, otherwise: Any, column: Unary) -> ObjectFold:
    step = _add if combine is _unite else None
    fold = Fold(combine, prepare=lambda item: _add({}, item), step=step, finish=finish)
    return ObjectFold(fold, otherwise, column, collect=_set_of, holds_sets=True)


def _unite(state: dict[Any, Any], later: dict[Any, Any]) -> dict[Any, Any]:
    return _set_of(later.values(), state)


def _intersect(state: dict[Any, Any], later: dict[Any, Any]) -> dict[Any, Any]:
    return {form: item for form, item in state.items() if form in later}


UNION = _sets(_unite, dict.values, (), lambda rows: _lists(rows, are_sets=True))
INTERSECTION = _sets(_intersect, dict.values, (), lambda rows: _lists(rows, are_sets=True))
COUNT_DISTINCT = _sets(_unite, len, 0, tidy)


def _count(state: dict[Any, Any], item: Any, times: int = 1) -> dict[Any, Any]:
    form = canonical(item)
    first, count = state.get(form, (item, 0))
    state[form] = first, count + times
    return state


def _count_all(state: dict[Any, Any], tallies: Any) -> dict[Any, Any]:
    for item, times in tallies:
        _count(state, item, times)
    return state


MODE = ObjectFold(
    Fold(
        lambda state, later: _count_all(state, later.values()),
        prepare=lambda item: _count({}, item),
        step=_count,
        finish=lambda state: max(state.values(), key=operator.itemgetter(1))[0],
    ),
    collect=lambda items: _count_all({}, ((item, 1) for item in items)) or None,
    holds_sets=True,
)
