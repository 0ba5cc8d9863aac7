"""Fold states as Redis stores them.

Lua has only doubles, so a number is the unrounded sum of two: `head`, the nearest double, and
`tail`, the rest. That is exact for integers below 2**104, and lets floats and integers meet.
"""

from types import NoneType
from typing import Any

import numpy as np

from hashfold.engine.partial import Partial
from hashfold.engine.plan import plan_for

STATE = np.dtype([("count", "<f8"), ("head", "<f8"), ("tail", "<f8"), ("floating", "u1")])
_INTEGER_LIMIT = 2.0**104  # As in write.lua.
_DOUBLE_LIMIT = 2.0**53  # Every smaller integer is a double.
_TOO_LARGE = "a RedisTable holds only integers below 2**104 in magnitude"


def encode(fold: str, partial: Partial) -> np.ndarray:
    """One state for each group of a partial."""
    assert partial.schema is not None
    states = np.zeros(len(partial), STATE)
    if fold == "union" or _has_no_values(partial):  # The state only shows that the key exists.
        return states
    for type in partial.schema.slots[0].types:
        if type.kind not in "biufO":
            raise _not_numbers(str(type))
    # Not the finished values: a mean needs its count, and a total may be past int64 for now.
    numbers = plan_for(partial.settings, partial.schema).folds[0].to_objects(partial.states[0])
    if fold == "mean":
        states["count"] = [0 if pair is None else pair[1] for pair in numbers]
        numbers = [None if pair is None else pair[0] for pair in numbers]
    else:
        states["count"] = [number is not None for number in numbers]
    _set_numbers(states, numbers)
    return states


def decode(fold: str, packed: list[bytes]) -> list[Any]:
    """The Python value of each state."""
    states = np.frombuffer(b"".join(packed), STATE)
    columns = (states[name].tolist() for name in ["head", "tail", "floating"])
    numbers = [
        head if floating else int(head) + int(tail)
        for head, tail, floating in zip(*columns, strict=True)
    ]
    pairs = zip(numbers, states["count"].astype(np.int64).tolist(), strict=True)
    if fold == "mean":
        return [total / count if count else None for total, count in pairs]
    nothing = None if fold in ("min", "max") else 0
    return [number if count else nothing for number, count in pairs]


def sum_facts(partial: Partial) -> dict[str, str]:
    """What kind of values a write of sums brings, which decides how large a total may be read."""
    assert partial.schema is not None
    (type,) = partial.schema.slots[0].types
    if _has_no_values(partial):
        return {}
    if type.python or type.kind in "fO":
        return {"has unlimited": "1"}
    return {"has uint64" if type.kind == "u" else "has int64": "1"}


def sum_dtype(facts: dict[str, str]) -> str | None:
    """The dtype that totals must fit, if every write was of integer arrays."""
    if "has unlimited" in facts:
        return None
    return next((dtype for dtype in ("int64", "uint64") if f"has {dtype}" in facts), None)


def _has_no_values(partial: Partial) -> bool:
    return (0, 0) in partial.vacant


def _set_numbers(states: np.ndarray, numbers: list[Any]) -> None:
    types = set(map(type, numbers))
    for kind in types:
        if not issubclass(kind, int | float | NoneType):
            raise _not_numbers(kind.__name__)
    try:
        heads = np.where(states["count"] > 0, np.array(numbers, float), 0)
    except OverflowError:
        raise OverflowError(_TOO_LARGE) from None
    states["head"] = heads
    if any(issubclass(kind, float) for kind in types):
        states["floating"] = [isinstance(number, float) for number in numbers]
    large = np.flatnonzero((states["floating"] == 0) & (abs(heads) >= _DOUBLE_LIMIT))
    if (abs(heads[large]) >= _INTEGER_LIMIT).any():
        raise OverflowError(_TOO_LARGE)
    states["tail"][large] = [numbers[i] - int(heads[i]) for i in large.tolist()]


def _not_numbers(found: str) -> TypeError:
    return TypeError(f"a RedisTable's values must be integers or floats, not {found}")
