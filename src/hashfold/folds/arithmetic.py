"""`+`, `*`, min and max for the Python objects whose own operators would round, wrap or raise."""

from __future__ import annotations

import decimal
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hashfold._objects import ByType, is_nan
from hashfold.columns.column import EXACT, Array

Binary = Callable[[Any, Any], Any]


def _widened(value: Any) -> Array:
    array = np.asanyarray(value)
    if array.dtype.kind in "biu":
        fits = array.dtype != np.uint64 or _reach(array) < 2**63
        return array.astype(np.int64 if fits else object, copy=False)
    if array.dtype.kind in "fc":
        return array.astype(np.promote_types(array.dtype, float), copy=False)
    return array


def _without_wrapping(combine: Binary, a: Any, b: Any) -> Any:
    a, b = _widened(a), _widened(b)
    if a.dtype == b.dtype == np.int64 and combine(_reach(a), _reach(b)) >= 2**63:
        a = a.astype(object)
    return combine(a, b)


def _reach(integers: Array) -> int:
    data = np.asarray(integers)
    return max(int(data.max(initial=0)), -int(data.min(initial=0)))


def settled(total: Any) -> Any:
    """A total in a type that does not depend on how it was reached."""
    if not isinstance(total, np.ndarray):
        return int(total) if type(total) is bool else total
    if total.dtype != object:
        return _widened(total)
    kinds = set(map(type, np.asarray(total).flat))
    if kinds == {float}:
        return total.astype(float)
    return total.astype(np.int64) if kinds == {int} and _reach(total) < 2**63 else total


add = ByType(
    operator.add,
    {np.ndarray: partial(_without_wrapping, operator.add), decimal.Decimal: EXACT.add},
)
multiply = ByType(operator.mul, {np.ndarray: partial(_without_wrapping, operator.mul)})


def beats(rule: str) -> Binary:
    """Whether a new value replaces the old as the "min" or "max". The first NaN wins."""
    better = operator.lt if rule == "min" else operator.gt
    return lambda new, old: not is_nan(old) and (is_nan(new) or better(new, old))


def extreme(rule: str) -> Binary:
    wins = beats(rule)
    elementwise = np.minimum if rule == "min" else np.maximum
    return ByType(lambda a, b: b if wins(b, a) else a, {np.ndarray: elementwise})
