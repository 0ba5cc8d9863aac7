"""Every fold by name, and what any other `op` means."""

from __future__ import annotations

import builtins
import numbers
import operator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hashfold.folds import inputs, objects, records, totals
from hashfold.folds.arithmetic import add, multiply
from hashfold.folds.base import Op, plain
from hashfold.folds.objects import Fold, reducer, total, user_fold
from hashfold.folds.picks import pick
from hashfold.folds.ufuncs import UfuncFold

NUMBERS = "biuf"
ANY = NUMBERS + "MmTSc"


def named(name: str) -> Op:
    if name not in _BY_NAME:
        import difflib

        nearest = difflib.get_close_matches(_SYNONYMS.get(name, name).lower(), _BY_NAME, 1, 0)
        hint = (
            f"; for {name}, pass hashfold.folds.{name}(...)" if name in ("top", "quantile") else ""
        )
        raise ValueError(f"op {name!r} is not a fold{hint or f'; did you mean {nearest[0]!r}?'}")
    return _BY_NAME[name]


def catalogue_name(op: Op) -> str | None:
    """The named fold that `op` is, if any: np.add is "sum", and a user's `count` is none."""
    return op.recipe[1][0] if op.recipe and op.recipe[0] is named else None


def _parameter(name: str, value: Any, kind: type, least: float, greatest: float) -> Any:
    if not isinstance(value, kind) or isinstance(value, bool):
        wanted = "an integer" if kind is numbers.Integral else "a number"
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
    if not least <= value <= greatest:  # type: ignore[operator]
        raise ValueError(f"{name} must be from {least} to {greatest}, not {value}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)  # type: ignore[arg-type]


def _variance(maker: Any, ddof: float, root: bool) -> Op:
    ddof = _parameter("ddof", ddof, numbers.Real, 0, np.inf)
    typed, untyped = partial(totals.Moments, ddof=ddof, root=root), objects.moments(ddof, root)
    name, recipe = f"{maker.__name__}({ddof})", (maker, (ddof,))
    return Op(name, NUMBERS, typed, untyped, inputs.spreads, recipe=recipe)


def var(ddof: float = 1) -> Op:
    """The variance, divided by `n - ddof`.

    >>> import hashfold as hf
    >>> hf.fold([0, 0], [1.0, 3.0], hf.folds.var(ddof=0)).values
    array([1.])
    """
    return _variance(var, ddof, root=False)


def std(ddof: float = 1) -> Op:
    """The square root of `var(ddof)`."""
    return _variance(std, ddof, root=True)


def quantile(q: float) -> Op:
    """The exact quantile, interpolated linearly as by `np.quantile`.

    >>> import hashfold as hf
    >>> hf.fold([0, 0, 0], [10, 30, 20], hf.folds.quantile(0.75)).values
    array([25.])
    """
    q = _parameter("q", q, numbers.Real, 0, 1)
    name, typed = f"quantile({q})", partial(records.Quantile, q=float(q))
    return Op(
        name, NUMBERS + "Mm", typed, None, inputs.ranked, exact=False, recipe=(quantile, (q,))
    )


def top(k: int) -> Op:
    """The `k` largest values, largest first; given `(value, by)`, those with the largest `by`.

    >>> import hashfold as hf
    >>> hf.fold([0, 0, 0], (["a", "b", "c"], [5, 9, 7]), hf.folds.top(2)).to_dict()
    {0: ['b', 'c']}
    """
    k = _parameter("k", k, numbers.Integral, 1, 2**31 - 1)
    return Op(
        f"top({k})",
        ANY,
        partial(records.Top, k=k),
        objects.top(k),
        inputs.compared,
        arity=(1, 2),
        collects=True,
        recipe=(top, (k,)),
    )


def _pick(name: str, rule: str, paired: bool = False, **more: Any) -> Op:
    reads = inputs.compared if rule in ("min", "max") else plain
    return Op(name, ANY, partial(pick, rule=rule), objects.pick(rule, paired), reads, **more)


def _bits(operation: str, function: Any) -> Op:
    return Op(
        f"bit_{operation}", "biu", partial(totals.Bits, operation=operation), reducer(function)
    )


_CATALOGUE = [
    Op("count", "b", totals.Count, reads=inputs.presence, counts_rows=True),
    Op(
        "sum",
        NUMBERS + "m",
        totals.Sum,
        total(add, 0),
        inputs.summed,
        counts_rows=True,
        unscales=True,
    ),
    Op("prod", NUMBERS, totals.Product, total(multiply, 1), inputs.factors),
    Op(
        "mean",
        NUMBERS + "Mm",
        totals.Mean,
        objects.MEAN,
        inputs.averaged,
        exact=False,
        unscales=True,
    ),
    *(_pick(rule, rule) for rule in ("min", "max", "first", "last")),
    *(_pick(f"arg{rule}", rule, True, numbers_rows=True) for rule in ("min", "max")),
    *(_pick(f"{rule}_by", rule, True, arity=(2,)) for rule in ("min", "max")),
    replace(var(), name="var"),
    replace(std(), name="std"),
    replace(quantile(0.5), name="median"),
    Op("weighted_mean", NUMBERS, totals.WeightedMean, None, inputs.reals, (2,), exact=False),
    Op("corr", NUMBERS, totals.Moments, objects.CORRELATION, inputs.spreads, (2,)),
    Op("any", NUMBERS, partial(totals.Truth, every=False), reads=inputs.truths, exact=False),
    Op("all", NUMBERS, partial(totals.Truth, every=True), reads=inputs.truths, exact=False),
    _bits("and", operator.and_),
    _bits("or", operator.or_),
    _bits("xor", operator.xor),
    Op("union", ANY, records.Union, objects.UNION, inputs.collections, collects=True),
    Op("intersection", ANY, records.Intersection, objects.INTERSECTION, inputs.sets, collects=True),
    Op("list", ANY, records.List, objects.LIST, inputs.listed, collects=True),
    Op("nunique", ANY, records.CountDistinct, objects.COUNT_DISTINCT, inputs.elements),
    Op("mode", ANY, records.Mode, objects.MODE, inputs.elements),
]
_BY_NAME = {op.name: replace(op, recipe=(named, (op.name,))) for op in _CATALOGUE}
_SYNONYMS = {"avg": "mean", "size": "count", "len": "count", "set": "union", "unique": "union"}

_NAMED_UFUNCS = {np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max"}
_NOT_ASSOCIATIVE = (
    "subtract divide floor_divide remainder fmod power float_power arctan2 left_shift right_shift "
    "less less_equal greater greater_equal heaviside ldexp nextafter"
)


@lru_cache(1)
def _reductions() -> dict[Any, str]:
    """Functions of a whole group, which users pass by mistake, and the fold that each means."""
    found = {getattr(np, name): name for name in _BY_NAME if hasattr(np, name)}
    found |= {getattr(np, f"nan{name}"): name for name in _BY_NAME if hasattr(np, f"nan{name}")}
    found |= {getattr(builtins, name): name for name in ("sum", "any", "all", "list")}
    found |= {np.amin: "min", np.amax: "max", np.average: "mean", np.size: "count", len: "count"}
    return found | dict.fromkeys((set, frozenset, np.unique), "union") | {tuple: "list"}


def resolve(op: Any) -> Op:
    """The catalogue entry for one fold, however it is given."""
    if isinstance(op, str):
        return named(op)
    if isinstance(op, Op):
        return op
    if isinstance(op, Fold):
        return Op(getattr(op.combine, "__name__", "fold"), objects=user_fold(op))
    if not callable(op):
        raise TypeError(f"op must be a fold's name, a callable or a Fold, not {type(op).__name__}")
    name = getattr(op, "__name__", type(op).__name__)
    if isinstance(op, np.ufunc):
        return _resolve_ufunc(op)
    if any(op is maker for maker in (var, std, quantile, top)):
        raise TypeError(f"hashfold.folds.{name} needs its parameter: call it")
    for function, fold in _reductions().items():
        if op is function:
            raise TypeError(
                f"{name} reduces a whole group, but a fold takes two values: pass op={fold!r}"
            )
    if op is operator.add:
        return Op(name, NUMBERS, totals.Sum, reducer(op), inputs.addends)
    return Op(name, objects=reducer(op))


def _resolve_ufunc(ufunc: np.ufunc) -> Op:
    name = ufunc.__name__
    if ufunc in _NAMED_UFUNCS:
        return replace(named(_NAMED_UFUNCS[ufunc]), name=name)
    if (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
        raise TypeError(f"op np.{name} is not a ufunc of two numbers with one result")
    if name in _NOT_ASSOCIATIVE.split():
        raise ValueError(
            f"op np.{name} is not associative, so its answer would depend on the split"
        )
    return Op(name, NUMBERS + "Mm", partial(UfuncFold, ufunc=ufunc), reducer(ufunc))
