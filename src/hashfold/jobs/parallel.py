"""Driving a job on workers, the same way on either back end."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from typing import Any

import numpy as np

from hashfold.jobs.backend import Backend
from hashfold.jobs.exchange import Exchange
from hashfold.jobs.failures import UnpackingErrors
from hashfold.jobs.job import Job
from hashfold.jobs.list_jobs import ListJob, Pair
from hashfold.jobs.progress import Progress
from hashfold.jobs.schedule import map_inputs
from hashfold.jobs.steps import joined, merging, reduce_step
from hashfold.table import Table

# Splitting typed states, and joining them in order again, costs as much as several merges.
MIN_TYPED_BUCKETS = 5


def fold_on_workers(
    job: Job, inputs: Iterable[Any], workers: int, client: Any, progress: Progress
) -> Table:
    """The job's whole table, in this process."""
    table = job.new_table()

    def absorb(exchange: Exchange) -> None:
        if buckets := exchange.finish():
            with merging(exchange.positions):
                table._absorb(joined(job, buckets))

    with UnpackingErrors(), _open_backend(job, workers, client) as backend:
        exchange = Exchange(backend)
        # Typed states in shared memory need no shuffle: the table's threads merge them.
        split_typed = not backend.is_local and backend.buckets >= MIN_TYPED_BUCKETS
        for positions, output in map_inputs(backend, inputs, progress, split_typed=split_typed):
            if backend.is_local and len(output.parts) == 1:
                absorb(exchange)  # earlier inputs come first
                with merging(positions):
                    table._absorb(joined(job, backend.fetch(output.parts)))
            else:
                exchange.add(positions, output)
        absorb(exchange)
    return table


def reduce_on_workers(
    job: ListJob, inputs: Iterable[Any], workers: int, client: Any, progress: Progress
) -> list[Pair]:
    """The reducer's pairs, in first-seen order of their groups."""
    with UnpackingErrors(), _open_backend(job, workers, client) as backend:
        exchange = Exchange(backend)
        for positions, output in map_inputs(backend, inputs, progress, split_typed=True):
            exchange.add(positions, output)
        buckets = exchange.finish(reduce_step)
    if not buckets:
        return []
    pairs = [pair for _, bucket in buckets for pair in bucket]
    order = np.argsort(np.concatenate([ranks for ranks, _ in buckets]), kind="stable")
    return [pairs[index] for index in order.tolist()]


def _open_backend(job: Job, workers: int, client: Any) -> AbstractContextManager[Backend]:
    if client is None:
        from hashfold.jobs.processes import open_processes

        return open_processes(job, int(workers))
    from hashfold.jobs.cluster import Cluster

    return closing(Cluster(job, client))
