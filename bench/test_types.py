"""Keys and values that are not plain numbers, in Polars' and pandas' own columns."""

from functools import lru_cache, partial

import pandas as pd
import polars as pl
import pytest

import hashfold as hf

from . import data
from .data import COUNTS

pytestmark = pytest.mark.extended
N_ROWS = 2_000_000

# Each turns numbers below 1,000 into a column.
TYPES = {
    "categorical": lambda i: pl.Series(data.short_strings(1000)).gather(i).cast(pl.Categorical),
    "short": lambda i: pl.Series(data.short_strings(1000)).gather(i),
    "urls": lambda i: pl.Series(data.urls(1000)).gather(i),
    "decimal": lambda i: pl.Series(i).cast(pl.Decimal(10, 2)),
    "time": lambda i: pl.Series(i * 1000).cast(pl.Time),
    "struct": lambda i: pl.DataFrame({"a": i // 10, "b": i % 10}).to_struct(),
}
PANDAS_TYPES = {
    "period": lambda i: pd.Series(pd.period_range("1970-01", periods=1000, freq="M")[i]),
    "date objects": lambda i: pd.Series(pd.to_datetime(i, unit="D").date),
}
FOLDS = {
    "count": pl.Expr.count,
    "nunique": pl.Expr.n_unique,
    "last": pl.Expr.last,
    "list": lambda column: column,
    "sum": pl.Expr.sum,
}
VALUES = [(type, fold) for type in ("categorical", "short", "urls") for fold in list(FOLDS)[:4]]


@lru_cache(maxsize=1)
def column_of(type, n_rows):
    return (TYPES | PANDAS_TYPES)[type](data.uniform(n_rows, 1000, seed=1))


def with_polars(keys, values, result):
    groups = pl.LazyFrame({"k": keys, "v": values}).group_by("k").agg(result)
    return {
        "polars-streaming": partial(groups.collect, engine="streaming"),
        "polars-eager": partial(groups.collect, engine="in-memory"),
    }


def digest(answer):
    """Of the keys and values as Python's, which any type has."""
    pairs = answer.iter_rows() if isinstance(answer, pl.DataFrame) else answer.to_dict().items()
    plain = {tuple(k.values()) if isinstance(k, dict) else k: v for k, v in pairs}
    checksum = hash(
        frozenset((k, tuple(v) if isinstance(v, list) else v) for k, v in plain.items())
    )
    return {"rows": len(plain), "keys": checksum, "sums": []}


@pytest.mark.parametrize("type", ["categorical", "decimal", "time", "struct", *PANDAS_TYPES])
def test_keys(case, type):
    n_rows = case.rows(N_ROWS)
    keys, values = column_of(type, n_rows), data.uniform(n_rows, 100)
    if type in PANDAS_TYPES:
        peers = {"pandas": lambda: pd.Series(values, copy=False).groupby(keys, sort=False).sum()}
    else:
        peers = with_polars(keys, values, pl.col("v").sum())
    case.against("other keys", partial(hf.fold, keys, values), peers, digest=digest)


@pytest.mark.parametrize("n_keys", ["100", "100k"])
@pytest.mark.parametrize(("type", "fold"), [*VALUES, ("decimal", "sum")])
def test_values(case, type, fold, n_keys):
    n_rows = case.rows(N_ROWS)
    keys, values = data.random_keys(n_rows, COUNTS[n_keys]), column_of(type, n_rows)
    peers = with_polars(keys, values, FOLDS[fold](pl.col("v")))
    case.against("other values", partial(hf.fold, keys, values, fold), peers, digest=digest)
