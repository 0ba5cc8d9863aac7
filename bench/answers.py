"""Compares answers of any size and row order, without sorting them.

An answer is boiled down to a digest: its number of rows, an exact checksum of its keys, and for
each value column a sum in which every value is weighted by a hash of its key.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import polars as pl


def digest(answer, n_keys=1, tolerance=1e-8):
    """`tolerance` allows for rounding, as a share of a column's length as a vector."""
    table = to_polars(answer, n_keys)
    table.columns = [f"c{i}" for i in range(table.width)]
    last = table.columns[-1]
    if table.schema[last] == pl.List:
        table = table.explode(last, empty_as_null=False).drop_nulls(last)
    keys = table.select(canonical(table[name]) for name in table.columns[:n_keys])
    hashes = keys.hash_rows(seed=1).to_numpy()
    weights = hashes.view(np.int64) / 2.0**63
    sums = []
    for column in table.get_columns()[n_keys:]:
        # Libraries differ on whether a group with too few values gives 0, NaN or null.
        terms = column.cast(pl.Float64).fill_nan(0).fill_null(0).to_numpy() * weights
        slack = tolerance * (1 + np.sqrt(np.square(terms).sum()))
        sums.append([float(terms.sum()), float(slack)])
    return {"rows": table.height, "keys": int(hashes.sum()), "sums": sums}


def agree(a, b):
    shapes = [(side["rows"], side["keys"], len(side["sums"])) for side in (a, b)]
    return shapes[0] == shapes[1] and all(
        abs(x - y) <= slack for (x, slack), (y, _) in zip(a["sums"], b["sums"], strict=True)
    )


def canonical(keys):
    if keys.dtype in (pl.Categorical, pl.Enum):
        return keys.cast(pl.String)
    if keys.dtype == pl.Datetime:
        return keys.dt.epoch("ns")
    return keys.cast(pl.Int64, wrap_numerical=True) if keys.dtype.is_integer() else keys


def to_polars(answer, n_keys):
    """Any library's answer as a frame with the keys first."""
    match answer:
        case pl.DataFrame():
            return answer.clone()
        case np.ndarray():  # the keys are the positions
            return pl.DataFrame(answer).with_row_index()
        case pd.Series():
            return to_polars([answer], n_keys)
        case pd.DataFrame():
            return to_polars([answer[name] for name in answer], n_keys)
        case [pd.Series() as first, *_]:
            levels = [first.index.get_level_values(i) for i in range(first.index.nlevels)]
            columns = [pl.from_pandas(pd.Series(column)) for column in [*levels, *answer]]
            return pl.DataFrame({f"c{i}": column for i, column in enumerate(columns)})
        case tuple([np.ndarray(), *_]):
            return pl.DataFrame({f"c{i}": column for i, column in enumerate(answer)})
        case tuple([table, values]):  # the keys of a table, with values computed from it
            keys = to_polars(table, n_keys)[:, :n_keys]
            return keys.with_columns(derived=np.ma.filled(values.astype(float), np.nan))
        case Mapping() | list():
            pairs = dict(answer.items() if isinstance(answer, Mapping) else answer)
            values = [list(value) if isinstance(value, set) else value for value in pairs.values()]
            return pl.DataFrame({"key": list(map(repr, pairs)), "value": values})
    return pl.DataFrame(answer)
