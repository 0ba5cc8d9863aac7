"""The call, and the lazy result that it returns."""

import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any

import dask
import dask.dataframe as dd
from dask.delayed import Delayed

from hashfold.dask.graph import (
    Graph,
    joined_result,
    merge,
    merged_frame,
    merged_result,
    merged_table,
    split_buckets,
)
from hashfold.dask.partitions import Recipe, map_partitions, no_rows, only_named, take_columns
from hashfold.engine.settings import Settings, check_count
from hashfold.result import Folded


def fold(
    keys: Any, values: Any = None, op: Any = "sum", *, skip_nan: bool = False, split_out: int = 1
) -> "LazyFolded":
    """Fold Dask arrays, series or frames by key, lazily.

    `keys`, `values`, `op` and `skip_nan` take the forms of `hashfold.fold`. Columns pair by
    position, so series and frames must be partitioned alike; arrays are rechunked to match.
    `split_out` is the number of parts, with disjoint keys, that the result is kept in.

    >>> import dask.array as da
    >>> numbers = da.arange(10, chunks=4)
    >>> fold(numbers % 3, numbers, "sum").compute().to_dict()
    {0: 18, 1: 12, 2: 15}
    """
    split_out = check_count("split_out", split_out, 1)
    settings = Settings(op, None, skip_nan)
    columns: list[Any] = []
    recipe = Recipe(
        keys=take_columns(keys, "keys", columns),
        values=take_columns(only_named(values, settings), "values", columns),
        op=op,
        skip_nan=skip_nan,
        token=uuid.uuid4().hex,
    )
    return LazyFolded(recipe, columns, split_out)


class LazyFolded:
    """A fold that has not run yet, as `hashfold.dask.fold` returns it.

    >>> import dask.array as da
    >>> lazy = fold(da.arange(100, chunks=25) % 10, split_out=2)
    >>> sum(len(table.compute()) for table in lazy.to_delayed())
    10
    """

    def __init__(self, recipe: Recipe, columns: list[Any], split_out: int) -> None:
        self._recipe = recipe
        self._columns = columns
        self._partials = map_partitions(recipe, columns)
        self._graph = Graph(recipe.token)
        self._buckets = split_buckets(self._graph, [part.key for part in self._partials], split_out)

    def compute(self, **options: Any) -> Folded:
        """The `Folded` that `hashfold.fold` would give. `options` go to `dask.compute`."""
        return self._result.compute(**options)

    def to_delayed(self) -> list[Delayed]:
        """`split_out` delayed `Table`s with disjoint keys."""
        return self._each_bucket("table", merged_table)

    def to_dask_dataframe(self, meta: Any = None) -> dd.DataFrame:
        """A frame of `split_out` partitions, each as `Folded.to_pandas` gives it.

        Its declared dtypes are those of a fold of no rows, which cannot tell what a Python
        function will return. For such a fold, pass Dask's usual `meta`.
        """
        if meta is None:
            meta = merged_frame(self._recipe(*map(no_rows, self._columns)))
        # Dask would turn columns of objects, such as sets, into strings.
        with dask.config.set({"dataframe.convert-string": False}):
            # A partition with missing entries has nullable dtypes, which `meta` cannot foresee.
            frames = self._each_bucket("frame", merged_frame)
            return dd.from_delayed(frames, meta=meta, verify_meta=False)

    def __repr__(self) -> str:
        return (
            f"<LazyFolded op={self._recipe.op!r}, {len(self._partials)} partitions, "
            f"split_out={len(self._buckets)}>"
        )

    def __getattr__(self, name: str) -> Any:
        # The collection protocol, so that `dask.compute` and `Client.compute` take a fold.
        if name.startswith("__dask_"):
            return getattr(self._result, name)
        raise AttributeError(f"'LazyFolded' object has no attribute {name!r}")

    @cached_property
    def _result(self) -> Delayed:
        graph = self._graph.copy()
        if len(self._buckets) == 1:
            last = graph.add("result", merged_result, self._buckets[0])
        else:
            merged = [graph.add("bucket", merge, bucket) for bucket in self._buckets]
            last = graph.add("result", joined_result, merged)
        return graph.delayed([last], self._partials)[0]

    def _each_bucket(self, stage: str, finish: Callable[..., Any]) -> list[Delayed]:
        graph = self._graph.copy()
        last = [graph.add(stage, finish, keys) for keys in self._buckets]
        return graph.delayed(last, self._partials)
