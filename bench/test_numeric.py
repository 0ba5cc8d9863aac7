"""Numeric keys: the common folds, `size=`, sets, small calls and streaming."""

from functools import lru_cache, partial

import numpy as np
import polars as pl

import hashfold as hf

from . import data, groupby
from .data import COUNTS
from .frame import Frame
from .groupby import Query
from .params import each

N_ROWS = 10_000_000
KEYS = {
    "pool-100": lambda n: data.random_keys(n, 100),
    "pool-10k": lambda n: data.random_keys(n, 10_000),
    "pool-1M": lambda n: data.random_keys(n, 1_000_000),
    "pool-10M": lambda n: data.random_keys(n, 10_000_000),
    "below-100": lambda n: data.uniform(n, 100),
    "below-100k": lambda n: data.uniform(n, 100_000),
    "zipf": lambda n: data.scramble(data.zipf(n, 2**62)),
    "sorted": lambda n: np.sort(data.random_keys(n, 100_000)),
}
SETS = {"100x1k": (100, 1000), "100kx1k": (100_000, 1000), "100kxdistinct": (100_000, None)}


@lru_cache(maxsize=1)
def numbers(keys, n_rows):
    return Frame(k=KEYS[keys](n_rows), v=data.floats(n_rows))


@each("fold", ["sum", "min", "max", "mean"], brief=["sum"])
@each("keys", KEYS)
def test_numeric(case, keys, fold):
    frame = numbers(keys, case.rows(N_ROWS))
    case.group_by("numeric keys", frame, Query.parse(f"{fold} v by k"), target=2)
    if keys != "sorted":
        case.ratio("sort against hash", "numpy-sort", target=15)


@each("size", ["100", "100k"])
def test_size(case, size):
    keys, values = numbers(f"below-{size}", case.rows(N_ROWS)).columns.values()
    n_keys = COUNTS[size]
    peers = {"np.bincount": partial(np.bincount, keys, values, n_keys)}
    case.against("size=", lambda: hf.fold(keys, values, size=n_keys).values, peers, target=2)


@lru_cache(maxsize=1)
def sets(shape, n_rows):
    n_keys, n_elements = SETS[shape]
    elements = data.uniform(n_rows, n_elements, seed=1) if n_elements else np.arange(n_rows)
    return Frame(k=data.random_keys(n_rows, n_keys), v=data.scramble(elements))


def set_peers(frame, query):
    """The usual peers, and the two-step form, distinct pairs first, which is often their best."""
    union = query.folds[0][0] == "union"
    pairs = frame.polars.lazy().unique().group_by("k").agg("v" if union else pl.len())
    sql = f"SELECT k, {'list' if union else 'count'}(v) FROM (SELECT DISTINCT * FROM t) GROUP BY k"
    return groupby.peers(frame, query) | {
        "polars-two-step": lambda: pairs.collect(engine="streaming"),
        "duckdb-two-step": lambda: frame.duckdb.sql(sql).to_arrow_table(),
    }


@each("fold", ["union", "nunique"], brief=["union"])
@each("shape", SETS)
def test_sets(case, shape, fold):
    frame = sets(shape, case.rows(N_ROWS))
    case.group_by("sets", frame, Query.parse(f"{fold} v by k"), target=2, peers=set_peers)


@each("shape", ["1k-rows-100", "1k-rows-1k", "100k-rows-100", "100k-rows-10k"])
def test_small(case, shape):
    n_rows, n_keys = (COUNTS[count] for count in shape.split("-rows-"))
    frame = Frame(k=data.random_keys(n_rows, n_keys), v=data.floats(n_rows))
    case.group_by("small calls", frame, Query.parse("sum v by k"), 1 if n_rows == 1000 else 3)


@each("pool", ["100", "10k", "100k", "1M", "10M"])
def test_streaming(case, pool):
    n_rows, step = case.rows(N_ROWS), 65_536
    keys, values = data.random_keys(n_rows, COUNTS[pool]), data.floats(n_rows)

    def stream():
        table = hf.Table("sum")
        for start in range(0, n_rows, step):
            table.update(keys[start : start + step], values[start : start + step])
        return table.result()

    limit = 2 if COUNTS[pool] > 100_000 else 1.5
    case.slowdown("streaming", stream, partial(hf.fold, keys, values), "one fold", limit)
