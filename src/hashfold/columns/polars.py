"""Polars' Series. This is imported only when Polars is in use."""

from __future__ import annotations

import polars as pl

from hashfold.columns.arrow import export_column, open_arrow, read_arrow
from hashfold.columns.column import Column
from hashfold.columns.nested import AnyColumn, Encoded, scalars
from hashfold.columns.python import read_objects
from hashfold.columns.types import STR


def read_polars(series: pl.Series) -> AnyColumn:
    kind = type(series.dtype).__name__
    if kind in ("Object", "Int128", "UInt128"):  # their Arrow export is private to Polars
        return read_objects(series.to_list())
    # Its export numbers the categories anew, which takes ten times as long as a fold.
    if kind == "Categorical" and hasattr(series.cat, "to"):

        def decode(codes: Column) -> Column:
            names = pl.Series(export_column(codes)).cat.to(series.dtype).cast(pl.String)
            return scalars(read_arrow(open_arrow(names))).load()

        return Encoded([scalars(read_arrow(open_arrow(series.to_physical())))], STR, decode)
    return read_arrow(open_arrow(series))
