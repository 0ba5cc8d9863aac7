"""One group-by, asked of every library. Each function here returns a call that is ready to time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.compute as pc

import hashfold as hf

from .folds import FOLDS
from .frame import Frame, datafusion_context


class Query(NamedTuple):
    keys: list[str]
    folds: list[tuple[str, ...]]  # each a fold's name and then its columns
    formula: Callable | None = None  # makes one column of the folds' results, as `a - b` does

    @classmethod
    def parse(cls, text, formula=None):
        """From text such as "sum v1, corr v1 v2 by id1 id2"."""
        folds, keys = text.split(" by ")
        return cls(keys.split(), [tuple(fold.split()) for fold in folds.split(",")], formula)

    def finish(self, results):
        return [self.formula(*results)] if self.formula else results


def ours(columns, query):
    keys = tuple(columns[name] for name in query.keys)
    keys = keys[0] if len(keys) == 1 else keys
    special = {"rows": "count", "quantile": hf.folds.quantile(0.9), "top": hf.folds.top(2)}
    ops = {}
    for position, (fold, *names) in enumerate(query.folds):
        op = special.get(fold, fold)
        ops[f"r{position}"] = (names[0] if len(names) == 1 else tuple(names), op) if names else op

    if len(ops) == 1 and not query.formula:
        values = tuple(columns[name] for name in names)
        return partial(hf.fold, keys, values[0] if len(values) == 1 else values or None, op)

    def call():
        folded = hf.fold(keys, columns, ops)
        return (folded, query.formula(*folded.values.values())) if query.formula else folded

    return call


def with_polars(frame, query, engine):
    table, results = frame.polars, []
    for fold, *names in query.folds:
        arguments = [pl.col(name) for name in names]
        if fold in ("nunique", "mode") and table[names[0]].has_nulls():
            arguments = [arguments[0].drop_nulls()]
        results.append(FOLDS[fold].polars(*arguments))
    results = [result.alias(f"r{i}") for i, result in enumerate(query.finish(results))]
    return lambda: table.lazy().group_by(query.keys).agg(results).collect(engine=engine)


class Sql(str):
    """Text that takes the operators used in `Query.formula`."""

    def __sub__(self, other):
        return f"{self} - {other}"

    def __pow__(self, power):
        return f"pow({self}, {power})"


def to_sql(query, dialect):
    keys = ", ".join(query.keys)
    if dialect == "datafusion" and query.folds[0][0] == "top":
        value = query.folds[0][1]
        rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY {value} DESC) AS place"
        ranked = f"SELECT {keys}, {value}, {rank} FROM t WHERE {value} IS NOT NULL"
        return f"SELECT {keys}, {value} FROM ({ranked}) WHERE place <= 2"
    templates = [(getattr(FOLDS[fold], dialect), names) for fold, *names in query.folds]
    if not all(template for template, _ in templates):
        return None
    results = query.finish([Sql(template.format(*names)) for template, names in templates])
    selected = ", ".join(f"{result} AS r{i}" for i, result in enumerate(results))
    return f"SELECT {keys}, {selected} FROM t GROUP BY {keys}"


def with_duckdb(frame, query):
    connection, sql = frame.duckdb, to_sql(query, "duckdb")
    return lambda: connection.sql(sql).to_arrow_table()


def with_datafusion(frame, query):
    if sql := to_sql(query, "datafusion"):
        context = frame.datafusion
        return lambda: context.sql(sql).to_arrow_table()


def with_pyarrow(frame, query):
    if not all(FOLDS[fold].pyarrow for fold, *_ in query.folds):
        return None
    options = dict.fromkeys(["var", "std"], pc.VarianceOptions(ddof=1))
    options |= dict.fromkeys(["prod", "all"], pc.ScalarAggregateOptions(min_count=0))
    folds = [(names, FOLDS[fold].pyarrow, options.get(fold)) for fold, *names in query.folds]
    threads = query.folds[0][0] not in ("first", "last")  # it refuses these on several threads
    table = frame.arrow

    def call():
        result = table.group_by(query.keys, use_threads=threads).aggregate(folds)
        if not query.formula:
            return result
        columns = [column.to_numpy() for column in result.columns[len(query.keys) :]]
        return result, query.formula(*columns)

    return call


def with_pandas(frame, query):
    if not all(FOLDS[fold].pandas for fold, *_ in query.folds):
        return None
    fold, *names = query.folds[0]
    if fold in ("argmin", "argmax") and np.ma.is_masked(frame.columns[names[0]]):
        return None  # it raises on a group with no value
    table = frame.pandas

    def call():
        groups = table.groupby(query.keys, sort=False, observed=True, dropna=False)
        results = []
        for fold, *names in query.folds:
            method = getattr(groups[names[0]] if names else groups, FOLDS[fold].pandas)
            results.append(method(0.9) if fold == "quantile" else method())
        return query.finish(results)

    return call


def with_numpy(frame, query):
    used = [*query.keys, *(name for _, *names in query.folds for name in names)]
    plain = all(type(frame.columns[name]) is np.ndarray for name in used)
    if not plain or len(query.keys) > 1 or not all(FOLDS[fold].numpy for fold, *_ in query.folds):
        return None
    keys = frame.columns[query.keys[0]]
    folds = [(fold, FOLDS[fold].numpy, frame.columns[name]) for fold, name in query.folds]

    def call():
        order = keys.argsort()
        in_order = keys[order]
        starts = np.concatenate(([True], in_order[1:] != in_order[:-1])).nonzero()[0]
        results = []
        for fold, ufunc, values in folds:
            result = ufunc.reduceat(values[order], starts)
            results.append(result / np.diff(starts, append=len(keys)) if fold == "mean" else result)
        return in_order[starts], *query.finish(results)

    return call


PEERS = {
    "polars-streaming": partial(with_polars, engine="streaming"),
    "polars-eager": partial(with_polars, engine="in-memory"),
    "duckdb": with_duckdb,
    "datafusion": with_datafusion,
    "pyarrow": with_pyarrow,
    "pandas": with_pandas,
    "numpy-sort": with_numpy,
}


def peers(frame, query, without=None):
    """The peers that can answer `query`, with their data already loaded."""
    calls = {name: prepare(frame, query) for name, prepare in PEERS.items() if name != without}
    return {name: call for name, call in calls.items() if call}


def converting_peers(frame, query):
    """The peers when they too start from NumPy strings or a list, and must convert them."""
    connection = duckdb.connect()

    def own_polars(fresh):
        fresh.polars = pl.DataFrame(fresh.columns)

    def own_pandas(fresh):
        objects = {name: pd.Series(fresh.columns[name], dtype=object) for name in query.keys}
        fresh.pandas = pd.DataFrame(fresh.columns | objects, copy=False)

    def scanning_duckdb(fresh):
        fresh.duckdb = connection.register("t", fresh.arrow)

    def scanning_datafusion(fresh):
        fresh.datafusion = datafusion_context(fresh.arrow)

    def through_arrow(fresh):
        pass

    def call(peer, load, columns=frame.columns):
        fresh = Frame(**columns)
        load(fresh)
        ready = PEERS[peer](fresh, query)
        return ready and ready()

    routes = {
        "polars-streaming": ("polars-streaming", own_polars),
        "polars-via-arrow": ("polars-streaming", through_arrow),
        "duckdb": ("duckdb", scanning_duckdb),
        "datafusion": ("datafusion", scanning_datafusion),
        "pyarrow": ("pyarrow", through_arrow),
        "pandas": ("pandas", own_pandas),
    }
    sample = {name: column[:10] for name, column in frame.columns.items()}
    return {
        name: partial(call, *route)
        for name, route in routes.items()
        if call(*route, sample) is not None
    }
