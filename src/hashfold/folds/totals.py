"""Counts, sums, means, products, moments and logic: states of a few numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold._kernels import moments, totals
from hashfold._kernels.kernel import EMPTY, WRAPPED
from hashfold._source import Source
from hashfold.columns.cast import cast
from hashfold.columns.column import Array, Column, Flags, decimals, from_words, objects
from hashfold.columns.python import tidy
from hashfold.columns.types import BOOL, FLOAT, INT, UINT, ColumnType
from hashfold.folds.base import Input, TooLarge, Typed, Types, cell_kinds, state_dtype
from hashfold.folds.objects import exact

_NAT = np.int64(-(2**63))


def _result_type(type: ColumnType) -> ColumnType:
    return FLOAT if type.kind == "f" else UINT if type.kind == "u" else INT


def _refuse_any(too_large: Flags, dtype: np.dtype[Any]) -> None:
    if too_large.any():
        raise TooLarge(int(too_large.argmax()), dtype)


class Total(Typed):
    commutes = True


class Count(Total):
    kernel, dtype = totals.count(), state_dtype(count="i8")

    def feed(self, inputs: list[Input]) -> tuple[list[Source], bool]:
        return [source for source in super().feed(inputs)[0] if source.nullable], False

    def finish(self, states: Array, threads: int) -> Column:
        return Column(INT, states["count"])


class Sum(Total):
    counted = False

    def __init__(self, types: Types) -> None:
        super().__init__(types)
        (self.type,) = types
        self.kernel = totals.total(cell_kinds(types), self.counted)
        fields = {"total": "f8"} if self.type.kind == "f" else {"low": "i8"}
        if self.counted or self.type.kind in "Mm":
            fields["count"] = "i8"
        if self.type.kind != "f":
            fields["wraps"] = "i8"
        if self.type.kind in "Mm":
            fields["nats"] = "i8"
        self.dtype = state_dtype(**fields)

    def exact_totals(self, states: Array) -> list[Any]:
        """Python's integers or floats."""
        if self.type.kind == "f":
            return states["total"].tolist()
        pairs = zip(states["low"].tolist(), states["wraps"].tolist(), strict=True)
        return [(wraps << 64) + low for low, wraps in pairs]

    def python_totals(self, states: Array) -> list[Any]:
        """Likewise, or the decimals that they stand for."""
        exact, scale = self.exact_totals(states), self.type.scale
        return exact if scale is None else decimals(exact, scale)

    def finish(self, states: Array, threads: int) -> Column:
        type = self.type
        if type.scale is not None:
            return objects(self.python_totals(states))
        if type.kind == "f":
            return Column(FLOAT, states["total"])
        if type.kind == "m":
            low, is_nat = states["low"], states["nats"] > 0
            _refuse_any(((states["wraps"] != 0) | (low == _NAT)) & ~is_nat, type.dtype)
            return Column(type, np.where(is_nat, _NAT, low).view(type.dtype))
        words, wrapped = self.kernel.finish(states, threads)
        if wrapped is not None:
            if type.python:
                return tidy(self.exact_totals(states))
            _refuse_any(wrapped, _result_type(type).dtype)
        return Column(_result_type(type), words.view(_result_type(type).dtype))

    def convert(self, states: Array, wider: Sum) -> Array:
        if self.dtype == wider.dtype and (self.type.kind not in "Mm" or self.type == wider.type):
            return states
        result = np.zeros(len(states), wider.dtype)
        for name in set(self.dtype.names or ()) & set(wider.dtype.names or ()):
            result[name] = states[name]
        sums = self.exact_totals(states)
        if wider.type.kind == "f":
            result["total"] = list(map(float, sums))
            if not self.counted and result["total"].tolist() != sums:
                raise ValueError("an integer total would change as float64")
            return result
        units: list[Any] = [np.datetime_data(fold.type.dtype) for fold in (self, wider)]
        unit, wider_unit = units
        if (unit[0] in "YM") != (wider_unit[0] in "YM"):
            raise ValueError(f"a total of {self.type} has no equal as {wider.type}")
        ratio = int(np.timedelta64(1, unit) // np.timedelta64(1, wider_unit))
        sums = [total * ratio for total in np.where(states["nats"], 0, np.array(sums, object))]
        if any(abs(total) >> 126 for total in sums):
            raise ValueError(f"a total would not fit {wider.type}")
        result["low"] = np.array([total % 2**64 for total in sums], np.uint64).view(np.int64)
        result["wraps"] = [(total + 2**63) >> 64 for total in sums]
        return result

    def to_objects(self, states: Array) -> list[Any]:
        return super().to_objects(states) if self.type.kind == "m" else self.python_totals(states)


class Mean(Sum):
    counted = True

    def finish(self, states: Array, threads: int) -> Column:
        if self.type.kind in "Mm":
            return self._finish_times(states)
        words, flags = self.kernel.finish(states, threads)
        means = words.view(float)
        if flags is not None and self.type.kind != "f":
            large = np.flatnonzero(flags == WRAPPED)
            means[large] = np.divide(*self._as_fractions(states[large]))
        if self.type.scale:
            means /= 10.0**self.type.scale
        return Column(FLOAT, means, None if flags is None else flags == EMPTY)

    def _as_fractions(self, states: Array) -> tuple[Array, Array]:
        return np.array(self.exact_totals(states), object), states["count"].astype(object)

    def _finish_times(self, states: Array) -> Column:
        means = self._divide(states["low"], np.maximum(states["count"], 1))
        large = np.flatnonzero(states["wraps"])
        means[large] = self._divide(*self._as_fractions(states[large]))
        means[states["nats"] > 0] = _NAT
        return Column(self.type, means.view(self.type.dtype), states["count"] == 0)

    def _divide(self, totals: Array, counts: Array) -> Array:
        """Moments round down. Spans round toward zero, as in NumPy."""
        inexact = (totals < 0) & (totals % counts != 0)
        return totals // counts + (inexact & (self.type.kind == "m"))

    def to_objects(self, states: Array) -> list[Any]:
        if self.type.kind in "Mm":
            raise ValueError("a mean of times cannot go on with Python objects")
        pairs = zip(self.python_totals(states), states["count"].tolist(), strict=True)
        return [pair if pair[1] else None for pair in pairs]


class WeightedMean(Total):
    dtype = state_dtype(total="f8", weight="f8", count="i8")

    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.kernel = totals.weighted_mean(cell_kinds(types))

    def finish(self, states: Array, threads: int) -> Column:
        return self.finish_as(FLOAT, states, threads)


class Product(Total):
    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.type = _result_type(types[0])
        self.kernel = totals.product(self.type.kind)
        if self.type.kind == "f":
            self.dtype = state_dtype(product="f8", count="i8")
        else:
            self.dtype = state_dtype(excess="u8", negative="u4", flags="u4")

    def finish(self, states: Array, threads: int) -> Column:
        if self.type.kind == "f":
            return self.finish_as(FLOAT, states, threads)
        nonzero, negative = states["flags"] & totals.HAS_ZERO == 0, states["negative"] != 0
        sizes = (states["excess"] + np.uint64(1)) * nonzero
        too_large = states["flags"] == totals.TOO_LARGE
        if self.type.kind == "i":
            too_large |= sizes > np.uint64(2**63 - 1) + negative
        _refuse_any(too_large, self.type.dtype)
        return Column(self.type, np.where(negative, -sizes, sizes).view(self.type.dtype))

    def convert(self, states: Array, wider: Product) -> Array:
        if wider.type.kind == "u" and states["negative"].any():
            raise ValueError("a negative product would change as uint64")
        if self.dtype == wider.dtype:
            return states
        result = np.ones(len(states), wider.dtype)
        result["product"] = cast(self.finish(states, 1), FLOAT).data
        return result


class Moments(Total):
    """Variance and its root; with two columns, correlation."""

    def __init__(self, types: Types, ddof: float = 0, root: bool = False) -> None:
        super().__init__(types)
        self.kernel = moments.moments(cell_kinds(types), ddof, root)
        axis = [("origin", "u8"), ("total", "f8"), ("squares", "f8")]
        second = [("y", axis), ("products", "f8")] if len(types) == 2 else []
        self.dtype = np.dtype([("count", "i8"), ("x", axis), *second])

    def finish(self, states: Array, threads: int) -> Column:
        return self.finish_as(FLOAT, states, threads)

    def _origins(self, states: Array) -> list[Column]:
        return [
            from_words(type, states[axis]["origin"][:, None], None, None)
            for axis, type in zip("xy", self.types, strict=False)
        ]

    def convert(self, states: Array, wider: Moments) -> Array:
        result = states.copy()
        for axis, origins, type in zip("xy", self._origins(states), wider.types, strict=False):
            result[axis]["origin"] = cast(origins, type).words()[:, 0]
            if {origins.type.kind, type.kind} == {"i", "u"}:  # the origin will move to the mean
                means = origins.data + states[axis]["total"] / np.maximum(states["count"], 1)
                if ((means < 0) | (means >= 2.0**63)).any():
                    raise ValueError(f"a mean lies outside {type}")
        return result

    def to_objects(self, states: Array) -> list[Any]:
        origins = [column.to_python() for column in self._origins(states)]
        x, y = states["x"], states["y" if len(origins) == 2 else "x"]
        products = states["products"] if len(origins) == 2 else x["squares"]
        sums = (x["total"], y["total"], x["squares"], y["squares"], products)
        rows = zip(states["count"].tolist(), origins[0], origins[-1], *sums, strict=True)
        return [_about_zero(n, *map(exact, numbers)) if n else None for n, *numbers in rows]


def _about_zero(n: int, a: Any, b: Any, x: Any, y: Any, xx: Any, yy: Any, xy: Any) -> Any:
    """Sums about the origin `(a, b)`, as plain sums."""
    squares = xx + a * (2 * x + n * a), yy + b * (2 * y + n * b)
    return n, x + n * a, y + n * b, *squares, xy + a * y + b * x + n * a * b


class Truth(Total):
    dtype = state_dtype(found="u8")

    def __init__(self, types: Types, every: bool) -> None:
        super().__init__(types)
        self.every, self.kernel = every, totals.truth(cell_kinds(types), every)

    def finish(self, states: Array, threads: int) -> Column:
        return Column(BOOL, states["found"] != self.every)


class Bits(Total):
    dtype = state_dtype(bits="u8", seen="u8")

    def __init__(self, types: Types, operation: str) -> None:
        super().__init__(types)
        self.kernel = totals.bits(operation)

    def finish(self, states: Array, threads: int) -> Column:
        return self.finish_as(self.types[0], states, threads)

    def convert(self, states: Array, wider: Bits) -> Array:
        cast(self.finish(states, 1), wider.types[0])  # the bits stay, if the numbers do
        return states
