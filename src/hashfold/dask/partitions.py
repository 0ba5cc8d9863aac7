"""From the user's arguments to one partial for each partition."""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from hashfold.dask.graph import Graph, without_aliases
from hashfold.engine.partial import Partial
from hashfold.engine.settings import Settings
from hashfold.jobs.identity import check_copies_are_equal
from hashfold.table import Table

# The first tasks of the shuffles in which rows arrive in the order of their sending.
_UNORDERED_SHUFFLES = ("shuffle-transfer-", "hash-join-transfer-", "shuffle-partition-")


@dataclass(frozen=True)
class _Slot:
    """Stands for a Dask collection, by its position among a task's partitions."""

    position: int


@dataclass(frozen=True)
class Recipe:
    """The call's arguments without their data. Calling it folds one partition."""

    keys: Any
    values: Any
    op: Any
    skip_nan: bool
    token: str
    __name__ = "hashfold-fold"  # Dask names tasks after their function.

    def __call__(self, *partitions: Any) -> Partial:
        table = Table(self.op, skip_nan=self.skip_nan, threads=1)  # Dask keeps the cores busy.
        table.update(_fill(self.keys, partitions), _fill(self.values, partitions))
        folded = table._export()
        check_copies_are_equal(folded)
        return folded

    def __dask_tokenize__(self) -> str:
        return self.token


def only_named(values: Any, settings: Settings) -> Any:
    """Drop the columns that `op` does not name, so that Dask never reads them."""
    if settings.form != "named" or not isinstance(values, dd.DataFrame | Mapping):
        return values
    named = {name for request in settings.requests for name in request.columns or ()}
    labels = list(values.columns if isinstance(values, dd.DataFrame) else values)
    if not named.issubset(labels):
        raise ValueError(f"op needs the columns {list(named)}, but values has {labels}")
    return {name: values[name] for name in labels if name in named} or None


def take_columns(argument: Any, name: str, columns: list[Any]) -> Any:
    """Move the Dask collections in `argument` to `columns`, leaving slots in their places."""
    if isinstance(argument, dd.DataFrame) and argument.columns.is_unique:
        # As series, because then Dask sees which columns are needed and reads them together.
        argument = {label: argument[label] for label in argument.columns} or argument
    if isinstance(argument, dd.DataFrame | dd.Series | da.Array) and argument.ndim in (1, 2):
        columns.append(argument)
        return _Slot(len(columns) - 1)
    if isinstance(argument, tuple) and argument:
        return tuple(take_columns(part, name, columns) for part in argument)
    if isinstance(argument, Mapping) and argument:
        return {label: take_columns(part, name, columns) for label, part in argument.items()}
    if name == "values" and (argument is None or isinstance(argument, int | float | np.number)):
        return argument
    if name == "values" and isinstance(argument, str):
        raise TypeError(f"values is a string, not a column; to name a fold, pass op={argument!r}")
    raise TypeError(
        f"{name} must be Dask series, frames or arrays of one or two dimensions, not "
        f"{type(argument).__name__}; for data in memory, use hashfold.fold"
    )


def _fill(argument: Any, partitions: tuple) -> Any:
    if isinstance(argument, _Slot):
        return partitions[argument.position]
    if isinstance(argument, tuple):
        return tuple(_fill(part, partitions) for part in argument)
    if isinstance(argument, dict):
        return {label: _fill(part, partitions) for label, part in argument.items()}
    return argument


def map_partitions(function: Callable[..., Any], columns: list[Any]) -> list[Delayed]:
    """Call `function` on each partition of all the columns.

    Columns of one kind go through one Dask call. Taken apart, they would read their source once
    each, and two runs of a shuffle need not leave rows in the same order.
    """
    is_array = [isinstance(column, da.Array) for column in columns]
    if not any(is_array):
        return _map_frames(function, columns)
    if all(is_array):
        _check_shuffles(columns)
        return _map_arrays(function, columns)
    arrays = map_partitions(_gather, [c for c in columns if isinstance(c, da.Array)])
    frames = map_partitions(_gather, [c for c in columns if not isinstance(c, da.Array)])
    _check_partitions([len(arrays), len(frames)])
    _check_shuffles([arrays[0], frames[0]])
    graph = Graph(uuid.uuid4().hex)
    call = partial(_interleave, function, is_array)
    keys = [graph.add("fold", call, [a.key, f.key]) for a, f in zip(arrays, frames, strict=True)]
    return graph.delayed(keys, arrays + frames)


def _map_frames(function: Callable[..., Any], frames: list[Any]) -> list[Delayed]:
    _check_partitions([frame.npartitions for frame in frames])
    mapped = dd.map_partitions(
        function, *frames, meta=(None, object), enforce_metadata=False, clear_divisions=True
    )
    # Dask's optimiser pairs rows by index, and has two ways to upset their positions. It may give
    # columns their own copies of a shuffle, and its tuning may join the partitions of only some.
    simplified = mapped.simplify()
    before, after = _count_steps(mapped), _count_steps(simplified)
    if any(after[step] > count for step, count in before.items()):
        return mapped.to_delayed(optimize_graph=False)
    with dask.config.set({"optimization.tune.active": False}):
        return without_aliases(simplified.to_delayed())


def _count_steps(frame: Any) -> Counter[str]:
    """How often each operation occurs, but for the choosing of columns."""
    steps = (type(step).__name__ for step in frame.expr.walk())
    return Counter(step for step in steps if step != "Projection")


def _map_arrays(function: Callable[..., Any], arrays: list[da.Array]) -> list[Delayed]:
    lengths = [array.shape[0] for array in arrays]
    if any(map(math.isnan, lengths)):
        _check_partitions([array.numblocks[0] for array in arrays])
        arrays = [array.rechunk({1: -1}) if array.ndim == 2 else array for array in arrays]
    elif len(set(lengths)) > 1:
        raise ValueError(f"keys and values must have one length, not {lengths}")
    else:
        rows = max((array.chunks[0] for array in arrays), key=len)  # No chunk should swell.
        arrays = [array.rechunk((rows, -1)[: array.ndim]) for array in arrays]
    indexed = [x for i, array in enumerate(arrays) for x in (array, (0, i + 1)[: array.ndim])]
    mapped = da.blockwise(
        function, (0,), *indexed, concatenate=True, align_arrays=False, meta=np.empty(0, object)
    )
    return list(mapped.to_delayed())


def _check_partitions(counts: list[int]) -> None:
    if len(set(counts)) > 1:
        raise ValueError(
            f"keys and values pair by position, so they must be partitioned alike, "
            f"but they have {counts} partitions"
        )


def _check_shuffles(collections: list[Any]) -> None:
    """An array's graph is fixed when it is made, so two from one frame may each have a shuffle."""
    shuffles = sorted(map(_shuffles_of, collections), key=len)
    if not all(fewer <= more for fewer, more in pairwise(shuffles)):
        raise ValueError(
            "keys and values come from different runs of a shuffle, which may order their rows "
            "differently; pass the frame's columns as series, or persist the frame first"
        )


def _shuffles_of(collection: Any) -> set[str]:
    graph = collection.__dask_graph__()
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
    keys = chain(*(layer for layer in layers if layer.is_materialized())) if layers else graph
    names = {key[0] for key in keys if isinstance(key, tuple)}
    return {name for name in names if str(name).startswith(_UNORDERED_SHUFFLES)}


def _gather(*partitions: Any) -> tuple:
    return partitions


def _interleave(
    function: Callable[..., Any], is_array: list[bool], arrays: tuple, frames: tuple
) -> Any:
    sources: dict[bool, Iterator[Any]] = {True: iter(arrays), False: iter(frames)}
    return function(*(next(sources[kind]) for kind in is_array))


def no_rows(column: Any) -> Any:
    if isinstance(column, da.Array):
        return np.empty((0, *column.shape[1:]), column.dtype)
    return dd.utils.make_meta(column)
