"""The `op`, `key` and `skip_nan` arguments, and the values that they ask for."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from hashfold.folds.base import Op
from hashfold.folds.catalogue import resolve
from hashfold.folds.objects import Fold


class Request(NamedTuple):
    """One fold that the user asked for."""

    name: Any
    op: Op
    columns: tuple[Any, ...] | None = None
    """In the named form, its columns' names: none, for a count of rows."""


class Settings:
    """What two tables must share to be merged."""

    __slots__ = ("form", "key", "op", "plans", "requests", "skip_nan")

    def __init__(
        self, op: Any = "sum", key: Callable[[Any], Any] | None = None, skip_nan: bool = False
    ) -> None:
        if key is not None and not callable(key):
            raise TypeError(f"key must be a function of a key, not {type(key).__name__}")
        self.key, self.skip_nan = key, bool(skip_nan)
        self.op: Any
        self.plans: dict[Any, Any] = {}
        if isinstance(op, Mapping):
            self.form, self.op = "named", dict(op)
            self.requests = [_named_request(name, entry) for name, entry in op.items()]
        else:
            several = isinstance(op, list | tuple)
            self.form, self.op = ("list", list(op)) if several else ("one", op)
            self.requests = [Request(o.name, o) for o in map(resolve, op if several else [op])]
        names = [request.name for request in self.requests]
        if len(set(names)) < len(names) or not names:
            raise ValueError(
                f"op must hold at least one fold, with no repeated name; it has {names}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, (self.op, self.key, self.skip_nan)

    def matches(self, other: Settings) -> bool:
        return self is other or _same(self.__reduce__()[1], other.__reduce__()[1])


def settings_for(op: Any, key: Any, skip_nan: bool) -> Settings:
    """Settings for a named fold are shared, and with them their plans."""
    if type(op) is str and key is None:
        return _named_settings(op, bool(skip_nan))
    return Settings(op, key, skip_nan)


@lru_cache(128)
def _named_settings(op: str, skip_nan: bool) -> Settings:
    return Settings(op, None, skip_nan)


def _named_request(name: Any, entry: Any) -> Request:
    if isinstance(entry, str) and entry == "count":
        return Request(name, resolve(entry), ())
    if not isinstance(entry, tuple | list) or len(entry) != 2:
        raise TypeError(f"op[{name!r}] must be (column, fold) or 'count', not {entry!r}")
    column, op = entry[0], resolve(entry[1])
    is_pair = isinstance(column, tuple | list) and 2 in op.arity
    return Request(name, op, tuple(column) if is_pair else (column,))


def _same(a: Any, b: Any, depth: int = 8) -> bool:
    """Equality that also holds between a function and its copy from a pickle."""
    if a is b or depth == 0:
        return True
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(partial(_same, depth=depth - 1), a, b))
    if type(a) is not type(b):
        return isinstance(a, str) and isinstance(b, str) and a == b
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()), depth)
    if isinstance(a, Op):
        return bool(a.name == b.name)
    if isinstance(a, types.FunctionType):
        return _same(_parts(a), _parts(b), depth)
    if isinstance(a, Fold):
        return _same(vars(a), vars(b), depth)
    if (a == b) is True:
        return True
    import cloudpickle

    return bool(cloudpickle.dumps(a) == cloudpickle.dumps(b))


def _parts(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [code.co_code, code.co_consts, code.co_names, function.__defaults__, cells]


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def check_threads(threads: Any) -> int | None:
    return None if threads is None else min(check_count("threads", threads, 1), 256)
