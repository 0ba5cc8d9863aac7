"""Folds over Dask collections.

Each partition is folded where it lives, and the partial results merge as a tree, in input order.
With `split_out`, they are first split by key, and each bucket has its own tree.
"""

import math
import operator
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

try:
    import dask
    import dask.array as da
    import dask.dataframe as dd
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef
except ImportError as error:
    raise ImportError(
        "hashfold.dask needs Dask: install hashfold's 'dask' extra, "
        'or `pip install "dask[array,dataframe,distributed]"`'
    ) from error

from hashfold.engine import shuffle
from hashfold.engine.partial import Partial
from hashfold.engine.settings import Settings, check_count
from hashfold.result import Folded, make_result
from hashfold.table import Table

__all__ = ["LazyFolded", "fold"]

FAN_IN = 32  # Partials that one task merges, and so holds in memory at once.
FEW_PIECES = 2048  # Past this many pieces, scheduling them costs more than merging first.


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
    recipe = _Recipe(
        keys=_take_columns(keys, "keys", columns),
        values=_take_columns(_only_named(values, settings), "values", columns),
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

    def __init__(self, recipe: "_Recipe", columns: list[Any], split_out: int) -> None:
        self._recipe = recipe
        self._columns = columns
        self._partials = _map_partitions(recipe, columns)
        self._graph = _Graph(recipe.token)
        self._buckets = _buckets(self._graph, [part.key for part in self._partials], split_out)

    def compute(self, **options: Any) -> Folded:
        """The `Folded` that `hashfold.fold` would give. `options` go to `dask.compute`."""
        return self._result.compute(**options)

    def to_delayed(self) -> list[Delayed]:
        """`split_out` delayed `Table`s with disjoint keys."""
        return self._each_bucket("table", _merged_table)

    def to_dask_dataframe(self, meta: Any = None) -> dd.DataFrame:
        """A frame of `split_out` partitions, each as `Folded.to_pandas` gives it.

        Its declared dtypes are those of a fold of no rows, which cannot tell what a Python
        function will return. For such a fold, pass Dask's usual `meta`.
        """
        if meta is None:
            meta = _merged_frame(self._recipe(*map(_no_rows, self._columns)))
        # Dask would turn columns of objects, such as sets, into strings.
        with dask.config.set({"dataframe.convert-string": False}):
            # A partition with missing entries has nullable dtypes, which `meta` cannot foresee.
            frames = self._each_bucket("frame", _merged_frame)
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
            last = graph.add("result", _merged_result, self._buckets[0])
        else:
            merged = [graph.add("bucket", _merge, bucket) for bucket in self._buckets]
            last = graph.add("result", _joined_result, merged)
        return graph.delayed([last], self._partials)[0]

    def _each_bucket(self, stage: str, finish: Callable[..., Any]) -> list[Delayed]:
        graph = self._graph.copy()
        last = [graph.add(stage, finish, keys) for keys in self._buckets]
        return graph.delayed(last, self._partials)


# From the user's arguments to one partial for each partition.


@dataclass(frozen=True)
class _Slot:
    """Stands for a Dask collection, by its position among a task's partitions."""

    position: int


@dataclass(frozen=True)
class _Recipe:
    """The call's arguments without their data. Calling it folds one partition."""

    keys: Any
    values: Any
    op: Any
    skip_nan: bool
    token: str
    __name__ = "hashfold-fold"  # Dask names tasks after their function.

    def __call__(self, *partitions: Any) -> Partial:
        table = Table(self.op, skip_nan=self.skip_nan, threads=1)  # Dask keeps the cores busy.
        return table.update(_fill(self.keys, partitions), _fill(self.values, partitions))._export()

    def __dask_tokenize__(self) -> str:
        return self.token


def _only_named(values: Any, settings: Settings) -> Any:
    """Drop the columns that `op` does not name, so that Dask never reads them."""
    if settings.form != "named" or not isinstance(values, dd.DataFrame | Mapping):
        return values
    named = {name for request in settings.requests for name in request.columns or ()}
    labels = list(values.columns if isinstance(values, dd.DataFrame) else values)
    if not named.issubset(labels):
        raise ValueError(f"op needs the columns {list(named)}, but values has {labels}")
    return {name: values[name] for name in labels if name in named} or None


def _take_columns(argument: Any, name: str, columns: list[Any]) -> Any:
    """Move the Dask collections in `argument` to `columns`, leaving slots in their places."""
    if isinstance(argument, dd.DataFrame) and argument.columns.is_unique:
        # As series, because then Dask sees which columns are needed and reads them together.
        argument = {label: argument[label] for label in argument.columns} or argument
    if isinstance(argument, dd.DataFrame | dd.Series | da.Array) and argument.ndim in (1, 2):
        columns.append(argument)
        return _Slot(len(columns) - 1)
    if isinstance(argument, tuple) and argument:
        return tuple(_take_columns(part, name, columns) for part in argument)
    if isinstance(argument, Mapping) and argument:
        return {label: _take_columns(part, name, columns) for label, part in argument.items()}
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


def _map_partitions(function: Callable[..., Any], columns: list[Any]) -> list[Delayed]:
    """Call `function` on each partition of all the columns.

    Columns of one kind go through one Dask call. Taken apart, they would read their source once
    each, and two runs of a shuffle need not leave rows in the same order.
    """
    is_array = [isinstance(column, da.Array) for column in columns]
    if all(is_array):
        return _map_arrays(function, columns)
    if not any(is_array):
        return _map_frames(function, columns)
    arrays = _map_partitions(_gather, [c for c in columns if isinstance(c, da.Array)])
    frames = _map_partitions(_gather, [c for c in columns if not isinstance(c, da.Array)])
    _check_partitions([len(arrays), len(frames)])
    graph = _Graph(uuid.uuid4().hex)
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
        return simplified.to_delayed()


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


def _gather(*partitions: Any) -> tuple:
    return partitions


def _interleave(
    function: Callable[..., Any], is_array: list[bool], arrays: tuple, frames: tuple
) -> Any:
    sources: dict[bool, Iterator[Any]] = {True: iter(arrays), False: iter(frames)}
    return function(*(next(sources[kind]) for kind in is_array))


def _no_rows(column: Any) -> Any:
    if isinstance(column, da.Array):
        return np.empty((0, *column.shape[1:]), column.dtype)
    return dd.utils.make_meta(column)


# From those partials to the result.


class _Graph:
    """Tasks gathered in one layer: a layer for each, as `dask.delayed` makes, is far slower."""

    def __init__(self, token: str, tasks: dict[Any, Task] | None = None) -> None:
        self._token = token
        self._tasks = tasks or {}

    def copy(self) -> "_Graph":
        return _Graph(self._token, dict(self._tasks))

    def add(self, stage: str, function: Callable[..., Any], inputs: list, *constants: Any) -> Any:
        key = (f"hashfold-{stage}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, function, *map(TaskRef, inputs), *constants)
        return key

    def delayed(self, keys: list, sources: list[Delayed]) -> list[Delayed]:
        layer = keys[0][0]
        # The partitions of a collection share one graph, which need only be merged in once.
        distinct = list({id(source.dask): source for source in sources}.values())
        graph = HighLevelGraph.from_collections(layer, self._tasks, distinct)
        return [Delayed(key, graph, layer=layer) for key in keys]


def _buckets(graph: _Graph, partials: list, split_out: int) -> list[list]:
    """For each bucket, the few partials that are left to merge, in input order."""
    if split_out == 1:
        return [_merge_down(graph, partials)]
    run_length = min(math.ceil(len(partials) * split_out / FEW_PIECES), FAN_IN)
    split = partial(_split, split_out)
    splits = [graph.add("split", split, run) for run in _runs(partials, run_length)]
    return [
        _merge_down(graph, [graph.add("piece", operator.getitem, [key], i) for key in splits])
        for i in range(split_out)
    ]


def _merge_down(graph: _Graph, partials: list) -> list:
    while len(partials) > FAN_IN:
        partials = [graph.add("merge", _merge, run) for run in _runs(partials, FAN_IN)]
    return partials


def _runs(items: list, length: int) -> list[list]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def _merge(*partials: Partial, threads: int | None = 1) -> Partial:
    return partials[0] if len(partials) == 1 else shuffle.merge(partials, threads)


def _split(split_out: int, *partials: Partial) -> list[Partial]:
    merged = _merge(*partials)
    # The check hashes every key, and only objects can fail it.
    if any(column.type.kind == "O" for column in merged.keys) and not shuffle.routable(merged):
        raise TypeError(
            "keys holds Python objects that cannot be sent to the same bucket from every "
            "process; use split_out=1, or keys made of numbers, strings and tuples"
        )
    return shuffle.split(merged, split_out)


def _merged_table(*partials: Partial) -> Table:
    table = Table(partials[0].settings.op, skip_nan=partials[0].settings.skip_nan)
    table._absorb(_merge(*partials))
    return table


def _merged_frame(*partials: Partial) -> Any:
    result = make_result(shuffle.without_ranks(_merge(*partials)), False, 1).to_pandas()
    return result.to_frame() if result.ndim == 1 else result


# The last task has nothing running beside it, so these two use every core.


def _merged_result(*partials: Partial) -> Folded:
    return make_result(_merge(*partials, threads=None), False, None)


def _joined_result(*buckets: Partial) -> Folded:
    return make_result(shuffle.join(buckets), False, None)
