"""How each library spells each fold. None: it has no exact way short of Python per group."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl


class Spelling(NamedTuple):
    polars: Callable  # of one expression a column
    duckdb: str  # {0} and {1} are the columns; `i` is the row number
    datafusion: str | None
    pyarrow: str | None = None
    pandas: str | None = None
    numpy: np.ufunc | None = None


def same(sql):
    return sql, sql


E = pl.Expr
ROW = pl.col("i")

# fmt: off
FOLDS = {
    "rows": Spelling(pl.len, *same("count(*)"), "count_all", "size"),
    "count": Spelling(E.count, *same("count({0})"), "count", "count"),
    "sum": Spelling(E.sum, *same("sum({0})"), "sum", "sum", np.add),
    "prod": Spelling(E.product, "coalesce(product({0}), 1)", None, "product", "prod", np.multiply),
    "min": Spelling(E.min, *same("min({0})"), "min", "min", np.minimum),
    "max": Spelling(E.max, *same("max({0})"), "max", "max", np.maximum),
    "mean": Spelling(E.mean, *same("avg({0})"), "mean", "mean", np.add),
    "var": Spelling(E.var, *same("var_samp({0})"), "variance", "var"),
    "std": Spelling(E.std, *same("stddev({0})"), "stddev", "std"),
    "median": Spelling(E.median, *same("median({0})"), None, "median"),
    "quantile": Spelling(
        lambda x: x.quantile(0.9, "linear"), *same("quantile_cont({0}, 0.9)"), None, "quantile"),
    "first": Spelling(
        lambda x: x.first(ignore_nulls=True), "arg_min({0}, i)",
        "first_value({0} ORDER BY i) FILTER (WHERE {0} IS NOT NULL)", "first", "first"),
    "last": Spelling(
        lambda x: x.last(ignore_nulls=True), "arg_max({0}, i)",
        "last_value({0} ORDER BY i) FILTER (WHERE {0} IS NOT NULL)", "last", "last"),
    "argmin": Spelling(
        ROW.min_by, "arg_min(i, {0})",
        "first_value(i ORDER BY {0}) FILTER (WHERE {0} IS NOT NULL)", None, "idxmin"),
    "argmax": Spelling(
        ROW.max_by, "arg_max(i, {0})",
        "first_value(i ORDER BY {0} DESC) FILTER (WHERE {0} IS NOT NULL)", None, "idxmax"),
    "any": Spelling(E.any, *same("bool_or({0})"), "any", "any", np.logical_or),
    "all": Spelling(E.all, *same("coalesce(bool_and({0}), true)"), "all", "all", np.logical_and),
    "bit_and": Spelling(E.bitwise_and, *same("bit_and({0})"), numpy=np.bitwise_and),
    "bit_or": Spelling(E.bitwise_or, *same("bit_or({0})"), numpy=np.bitwise_or),
    "bit_xor": Spelling(E.bitwise_xor, *same("bit_xor({0})"), numpy=np.bitwise_xor),
    "nunique": Spelling(E.n_unique, *same("count(DISTINCT {0})"), "count_distinct", "nunique"),
    "union": Spelling(E.unique, "list(DISTINCT {0})", "array_agg(DISTINCT {0})", "distinct"),
    "intersection": Spelling(
        lambda x: pl.concat_list(pl.when(x.min() == x.max()).then(x.min())),
        *same("[CASE WHEN min({0}) = max({0}) THEN min({0}) END]")),
    "list": Spelling(lambda x: x, "list({0})", "array_agg({0})", "list"),
    "mode": Spelling(lambda x: x.mode().first(), "mode({0})", None),
    "top": Spelling(lambda x: x.top_k(2), "max({0}, 2)", None),
    "weighted_mean": Spelling(
        lambda x, w: (x * w).sum() / w.sum(), *same("sum({0} * {1}) / sum({1})")),
    "corr": Spelling(pl.corr, *same("corr({0}, {1})")),
    "min_by": Spelling(E.min_by, "arg_min({0}, {1})", "first_value({0} ORDER BY {1})"),
    "max_by": Spelling(E.max_by, "arg_max({0}, {1})", "first_value({0} ORDER BY {1} DESC)"),
}
# fmt: on
