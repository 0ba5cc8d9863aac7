"""`run`: map, and fold by key."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar, overload

from hashfold.engine.settings import Settings
from hashfold.folds.catalogue import catalogue_name
from hashfold.jobs.checks import check_job, usable_workers
from hashfold.jobs.job import Job
from hashfold.jobs.progress import Progress
from hashfold.table import Table


class Sink(Protocol):
    """What `into` must offer."""

    @property
    def _settings(self) -> Any: ...

    def merge(self, other: Table, /) -> Any: ...


SinkT = TypeVar("SinkT", bound=Sink)


@overload
def run(
    inputs: Iterable[Any],
    mapper: Callable[[Any], Any],
    op: Any,
    *,
    key: Callable[[Any], Any] | None = ...,
    skip_nan: bool = ...,
    workers: int = ...,
    client: Any = ...,
    into: None = ...,
    progress: bool | None = ...,
) -> Table: ...


@overload
def run(
    inputs: Iterable[Any],
    mapper: Callable[[Any], Any],
    op: Any,
    *,
    key: Callable[[Any], Any] | None = ...,
    skip_nan: bool = ...,
    workers: int = ...,
    client: Any = ...,
    into: SinkT,
    progress: bool | None = ...,
) -> SinkT: ...


def run(
    inputs: Iterable[Any],
    mapper: Callable[[Any], Any],
    op: Any,
    *,
    key: Callable[[Any], Any] | None = None,
    skip_nan: bool = False,
    workers: int = 1,
    client: Any = None,
    into: SinkT | None = None,
    progress: bool | None = None,
) -> Table | SinkT:
    """Call `mapper` on each input, and fold the values it gives by key.

    The answer is that of one loop over the inputs in order, wherever the job runs.

    Parameters
    ----------
    inputs
        Any iterable. It is read lazily, a bounded stretch ahead.
    mapper
        Takes one input, and yields or returns `(key, value)` pairs, a mapping, or
        `Batch`es of whole columns.
    op
        A fold's name, an associative function of two values, or a `Fold`.
    key, skip_nan
        As for `Table`.
    workers
        1 runs in this process, `n` in `n` processes, and -1 in one for each usable CPU.
    client
        A `distributed.Client` to run on instead. A mapper may then run twice for an
        input, but counts once.
    into
        A `Table` or `RedisTable` to fold into and return. It supplies `key` and
        `skip_nan`, and is not touched until every input has succeeded.
    progress
        Whether to show a bar on standard error. By default it shows on a terminal or in
        a notebook, after two seconds.

    Examples
    --------
    >>> import hashfold as hf
    >>> def words(line):
    ...     for word in line.split():
    ...         yield word, 1
    >>> dict(hf.run(["to be or", "not to be"], words, "sum"))
    {'to': 2, 'be': 2, 'or': 1, 'not': 1}
    """
    check_job(inputs, mapper, workers, client)
    workers = usable_workers(workers)
    job = Job(mapper, op, key, skip_nan)
    if into is not None:
        job = _job_for_sink(job, into)
    with Progress(inputs, progress) as bar:
        if workers == 1 and client is None:
            table = job.fold(enumerate(bar.track(inputs)))
        else:
            from hashfold.jobs.parallel import fold_on_workers

            table = fold_on_workers(job, inputs, workers, client, bar)
    if into is None:
        return table
    if isinstance(into, Table):
        into._merge_or_keep(table)
    else:
        into.merge(table)
    return into


def _job_for_sink(job: Job, into: Sink) -> Job:
    """The job with the sink's settings. A conflict is raised now, not after all the work."""
    if not (hasattr(into, "_settings") and hasattr(into, "merge")):
        raise TypeError(f"into must be a Table or a RedisTable, not {type(into).__name__}")
    settings = into._settings
    # Unlike ==, `matches` knows a function from a table that was pickled and loaded.
    is_same = Settings(job.op).matches(Settings(settings.op))
    if not is_same and not _are_synonyms(job.op, settings.op):
        raise ValueError(f"op={job.op!r} conflicts with into, which folds with {settings.op!r}")
    if job.key is not None and not Settings(key=job.key).matches(Settings(key=settings.key)):
        raise ValueError(f"key={job.key!r} conflicts with into, which has key={settings.key!r}")
    if job.skip_nan and not settings.skip_nan:
        raise ValueError("skip_nan=True conflicts with into, which has skip_nan=False")
    return Job(job.mapper, job.op if is_same else settings.op, settings.key, settings.skip_nan)


def _are_synonyms(*ops: Any) -> bool:
    """Whether all spell one named fold, as "sum", `np.add` and `operator.add` do."""
    names = set()
    for op in ops:
        settings = Settings("sum" if op is operator.add else op)
        names.add(catalogue_name(settings.requests[0].op) if settings.form == "one" else None)
    return len(names) == 1 and None not in names
