"""The work of one task. Each worker uses one thread, as the other cores have their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hashfold.engine import shuffle
from hashfold.engine.partial import Partial
from hashfold.jobs.chunks import Chunk
from hashfold.jobs.identity import check_copies_are_equal
from hashfold.jobs.job import Job
from hashfold.jobs.list_jobs import ListJob, Pair
from hashfold.table import table_of

# Each run holds consecutive rows: one partial, or disjoint buckets that make up one.
Runs = list[list[Partial]]

# A bucket's reduced pairs, after the first-seen rank of each pair's group.
Ranked = tuple[np.ndarray, list[Pair]]


def map_step(job: Job, _: Runs, chunk: Chunk, buckets: int, split_typed: bool) -> list[Partial]:
    """Fold a chunk, and split it by key if it is to be merged bucket by bucket."""
    partial = job.fold(chunk.numbered(), threads=1)._export()
    check_copies_are_equal(partial)
    if buckets > 1 and (split_typed or not partial.typed):
        return shuffle.split(partial, buckets) or [partial]
    return [partial]


def merge_step(job: Job, runs: Runs, positions: range) -> list[Partial]:
    with merging(positions):
        return [shuffle.merge([joined(job, run) for run in runs], threads=1)]


def reduce_step(job: ListJob, runs: Runs, positions: range) -> list[Ranked]:
    """Merge a bucket for the last time, and reduce its groups."""
    [bucket] = merge_step(job, runs, positions)
    pairs, counts = job.reduce(table_of(bucket, threads=1))
    return [(np.repeat(shuffle.ranks(bucket), counts), pairs)]


def joined(job: Job, run: list[Partial]) -> Partial:
    """A run as one partial, with this process's own copies of the job's functions."""
    # Other copies may no longer compare equal: a function can hold a cache, or a counter.
    settings = job.new_table()._settings
    run = [replace(part, settings=settings) for part in run]
    return run[0] if len(run) == 1 else shuffle.join(run)


@contextmanager
def merging(positions: range) -> Iterator[None]:
    """A fold that fails between two tasks' states has no one input to blame: name the stretch."""
    try:
        yield
    except Exception as error:
        first, last = positions[0], positions[-1]
        error.add_note(f"while merging the results of the inputs at positions {first} to {last}")
        raise
