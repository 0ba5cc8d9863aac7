"""One table, held in each library's own format, which is loaded when first asked for."""

import os
from functools import cached_property

import datafusion
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

BATCH_ROWS = 8192  # DataFusion's default
NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


class Frame:
    """`columns` maps names to the NumPy or Arrow arrays that hashfold is given."""

    def __init__(self, **columns):
        self.columns = columns

    @cached_property
    def arrow(self):
        return pa.table({name: to_arrow(column) for name, column in self.columns.items()})

    @cached_property
    def polars(self):
        return pl.from_arrow(self.arrow)

    @cached_property
    def pandas(self):
        columns = {
            name: column.to_pandas(types_mapper=NULLABLE.get if column.null_count else None)
            for name, column in zip(self.columns, self.arrow.columns, strict=True)
        }
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def duckdb(self):
        connection = duckdb.connect(config={"preserve_insertion_order": False})
        connection.execute("SET enable_progress_bar = false")
        connection.register("source", self.arrow)
        selected = []
        for name, column in self.columns.items():
            if isinstance(column, pa.DictionaryArray):
                connection.register("categories", pa.table({"name": column.dictionary}))
                connection.execute(f"CREATE TYPE {name}_enum AS ENUM (SELECT name FROM categories)")
                selected.append(f"{name}::{name}_enum AS {name}")
            else:
                selected.append(name)
        connection.execute(f"CREATE TABLE t AS SELECT {', '.join(selected)} FROM source")
        return connection

    @cached_property
    def datafusion(self):
        table = self.arrow
        for i, (name, column) in enumerate(self.columns.items()):
            # It goes over a whole dictionary for each batch, so a large one is better decoded.
            if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > BATCH_ROWS:
                column = column.dictionary_decode()
            # String views are the layout that its own readers give it.
            if isinstance(column, pa.StringArray):
                table = table.set_column(i, name, column.cast(pa.string_view()))
        return datafusion_context(table)


def to_arrow(column):
    if isinstance(column, np.ndarray) and column.dtype.kind == "T":
        try:
            return pa.array(column)
        except pa.ArrowNotImplementedError:  # older versions of PyArrow
            return pa.array(column.astype(object))
    return column if isinstance(column, pa.Array) else pa.array(column)


def datafusion_context(table):
    """A context in which `table` is named t, with a partition for each core."""
    batches = table.to_batches(max_chunksize=BATCH_ROWS)
    n_partitions = min(os.cpu_count(), len(batches))
    context = datafusion.SessionContext()
    context.register_record_batches("t", [batches[i::n_partitions] for i in range(n_partitions)])
    return context
