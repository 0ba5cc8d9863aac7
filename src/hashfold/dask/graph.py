"""From the partitions' partials to the result: the tasks that split and merge."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef

from hashfold.engine import shuffle
from hashfold.engine.partial import Partial
from hashfold.result import Folded, make_result
from hashfold.table import Table, table_of

FAN_IN = 32  # Partials that one task merges, and so holds in memory at once.
FEW_PIECES = 2048  # Past this many pieces, scheduling them costs more than merging first.


class Graph:
    """Tasks gathered in one layer: a layer for each, as `dask.delayed` makes, is far slower."""

    def __init__(self, token: str, tasks: dict[Any, Task] | None = None) -> None:
        self._token = token
        self._tasks = tasks or {}

    def copy(self) -> "Graph":
        return Graph(self._token, dict(self._tasks))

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


def without_aliases(parts: list[Delayed]) -> list[Delayed]:
    """A persisted frame renames each partition in a task, which costs as much as folding it."""
    tasks = dict(parts[0].dask)
    targets = {key: task.target for key, task in tasks.items() if isinstance(task, Alias)}
    for part in parts:
        task = tasks[part.key]
        if renamed := {key: targets[key] for key in task.dependencies if key in targets}:
            tasks[part.key] = task.substitute(renamed)
    return [Delayed(part.key, tasks) for part in parts]


def split_buckets(graph: Graph, partials: list, split_out: int) -> list[list]:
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


def _merge_down(graph: Graph, partials: list) -> list:
    while len(partials) > FAN_IN:
        partials = [graph.add("merge", merge, run) for run in _runs(partials, FAN_IN)]
    return partials


def _runs(items: list, length: int) -> list[list]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def merge(*partials: Partial, threads: int | None = 1) -> Partial:
    return partials[0] if len(partials) == 1 else shuffle.merge(partials, threads)


def _split(split_out: int, *partials: Partial) -> list[Partial]:
    pieces = shuffle.split(merge(*partials), split_out)
    if pieces is None:
        raise TypeError(
            "keys holds Python objects that cannot be sent to the same bucket from every "
            "process; use split_out=1, or keys made of numbers, strings and tuples"
        )
    return pieces


def merged_table(*partials: Partial) -> Table:
    return table_of(merge(*partials))


def merged_frame(*partials: Partial) -> Any:
    result = make_result(shuffle.without_ranks(merge(*partials)), False, 1).to_pandas()
    return result.to_frame() if result.ndim == 1 else result


# The last task has nothing running beside it, so these two use every core.


def merged_result(*partials: Partial) -> Folded:
    return make_result(merge(*partials, threads=None), False, None)


def joined_result(*buckets: Partial) -> Folded:
    return make_result(shuffle.join(buckets), False, None)
