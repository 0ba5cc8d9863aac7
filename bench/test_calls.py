"""Everything else that a user calls, against what they would do without hashfold."""

import pickle
from functools import lru_cache, partial
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hashfold as hf

from . import answers, data
from .data import COUNTS
from .params import each

pytestmark = pytest.mark.extended
N_ROWS = 5_000_000


@lru_cache(maxsize=1)
def inputs(n_keys, n_rows):
    """The rows, and their sums in each library's form."""
    keys, values = data.random_keys(n_rows, n_keys), data.floats(n_rows)
    frame, lazy = pd.DataFrame({"k": keys, "v": values}), pl.LazyFrame({"k": keys, "v": values})
    table = hf.Table("sum").update(keys, values)
    series = frame.groupby("k", sort=False)["v"].sum()
    return SimpleNamespace(
        keys=keys,
        values=values,
        frame=frame,
        lazy=lazy,
        table=table,
        folded=table.result(),
        series=series,
        polars=sum_by_key(lazy),
        dict=series.to_dict(),
        probes=keys[:10_000].tolist(),
    )


def sum_by_key(frame):
    return frame.lazy().group_by("k").sum().collect(engine="streaming")


def batches(d, size, n_batches):
    starts = range(0, min(len(d.keys), size * n_batches), size)
    return [(d.keys[i : i + size], d.values[i : i + size]) for i in starts]


def update_table(chunks):
    table = hf.Table("sum")
    for keys, values in chunks:
        table.update(keys, values)
    return table.result()


def update_dict(chunks):
    table = {}
    for keys, values in chunks:
        for key, value in zip(keys.tolist(), values.tolist(), strict=True):
            table[key] = table.get(key, 0) + value
    return table


def update_polars(chunks):
    return sum_by_key(pl.concat(sum_by_key(pl.DataFrame({"k": k, "v": v})) for k, v in chunks))


def round_trip(value):
    return pickle.loads(pickle.dumps(value, protocol=5))


# Each call's target, hashfold's way and the peers' ways, as functions of `inputs`.
CALLS = {
    "factorize": (
        2,
        lambda d: hf.factorize(d.keys)[0],
        {"pandas": lambda d: pd.factorize(d.keys)[0]},
    ),
    "sort": (
        2,
        lambda d: hf.fold(d.keys, d.values, sort=True).values,
        {"pandas": lambda d: d.frame.groupby("k")["v"].sum().to_numpy()},
    ),
    "transform": (
        2,
        lambda d: hf.fold(d.keys, d.values, "mean").lookup(d.keys),
        {"pandas": lambda d: d.frame.groupby("k", sort=False)["v"].transform("mean").to_numpy()},
    ),
    "lookup": (
        None,
        lambda d: d.table.lookup(d.keys),
        {
            "pandas": lambda d: d.series.reindex(d.keys).to_numpy(),
            "polars": lambda d: (
                d.lazy.select("k")
                .join(d.polars.lazy(), "k", how="left", maintain_order="left")
                .collect()["v"]
                .to_numpy()
            ),
        },
    ),
    "getitem": (
        None,
        lambda d: [(key, d.table[key]) for key in d.probes],
        {
            "dict": lambda d: [(key, d.dict[key]) for key in d.probes],
            "pandas": lambda d: [(key, d.series.at[key]) for key in d.probes],
        },
    ),
    "iteration": (
        None,
        lambda d: list(d.table.items()),
        {"dict": lambda d: list(d.dict.items()), "pandas": lambda d: list(d.series.items())},
    ),
    "to_dict": (
        None,
        lambda d: d.folded.to_dict(),
        {"pandas": lambda d: d.series.to_dict(), "polars": lambda d: dict(d.polars.iter_rows())},
    ),
    "to_pandas": (
        None,
        lambda d: d.folded.to_pandas(),
        {"polars": lambda d: d.polars.to_pandas().set_index("k")},
    ),
    "to_arrow": (
        None,
        lambda d: pa.table(d.folded),
        {
            "polars": lambda d: pa.table(d.polars),
            "pandas": lambda d: pa.table(d.series.reset_index()),
        },
    ),
    "merge": (
        None,
        lambda d: hf.Table("sum").merge(d.table).merge(d.table).result(),
        {
            "polars": lambda d: sum_by_key(pl.concat([d.polars, d.polars])),
            "pandas": lambda d: pd.concat([d.series, d.series]).groupby(level=0, sort=False).sum(),
        },
    ),
    "pickle": (
        None,
        lambda d: round_trip(d.table),
        {"pandas": lambda d: round_trip(d.series), "dict": lambda d: round_trip(d.dict)},
    ),
    "small-updates": (
        None,
        lambda d: update_table(batches(d, 100, 2000)),
        {"dict": lambda d: update_dict(batches(d, 100, 2000))},
    ),
    "large-updates": (
        None,
        lambda d: update_table(batches(d, 1_000_000, 5)),
        {"polars": lambda d: update_polars(batches(d, 1_000_000, 5))},
    ),
}


def digest(answer):
    if isinstance(answer, hf.Table):
        answer = answer.result()
    elif isinstance(answer, dict | list):
        pairs = dict(answer)
        answer = pl.DataFrame({"k": list(pairs), "v": list(pairs.values())})
    return answers.digest(answer)


@each("name", CALLS)
@each("pool", ["1k", "1M"])
def test_call(case, pool, name):
    d = inputs(COUNTS[pool], case.rows(N_ROWS))
    target, ours, peers = CALLS[name]
    peers = {peer: partial(call, d) for peer, call in peers.items()}
    case.against("other calls", partial(ours, d), peers, target, digest)
