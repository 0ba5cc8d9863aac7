"""Splits partials by key, merges the pieces, and restores first-seen order.

Every back end moves groups through these functions, and decides only where they run.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hashfold.columns.column import Array
from hashfold.columns.order import word_order
from hashfold.columns.types import INT
from hashfold.engine.partial import Partial
from hashfold.engine.plan import RANK, Slot
from hashfold.engine.running import Running

_RANK_STATE = np.dtype([("value", "u8"), ("seen", "u8")])


def _is_ranked(partial: Partial) -> bool:
    return partial.schema is not None and any(s.request == RANK for s in partial.schema.slots[-1:])


def without_ranks(partial: Partial) -> Partial:
    if not _is_ranked(partial):
        return partial
    assert partial.schema is not None
    schema = partial.schema._replace(slots=partial.schema.slots[:-1])
    return replace(partial, schema=schema, states=partial.states[:-1])


def ranks(bucket: Partial) -> Array:
    """Numbers that put the groups of all buckets in first-seen order."""
    if not _is_ranked(bucket):
        return np.arange(len(bucket))
    return bucket.states[-1]["value"].astype(np.int64)


def split(partial: Partial, n_buckets: int) -> list[Partial] | None:
    """One piece for each bucket. Each carries its groups' ranks, and the count of all the rows.

    None if some key might not reach the bucket of the keys that equal it.
    """
    from hashfold.engine.routing import route  # its imports are slow, and few programs need them

    if partial.schema is None:
        return [partial] * n_buckets
    hashes = route(partial)
    if hashes is None:
        return None
    buckets = hashes % np.uint64(n_buckets)
    if not _is_ranked(partial):
        # A merge shifts these by the rows that came before, as it does for argmin.
        first_seen = np.ones(len(partial), _RANK_STATE)
        first_seen["value"] = np.arange(len(partial))
        schema = partial.schema._replace(slots=(*partial.schema.slots, Slot(RANK, (INT,))))
        partial = replace(partial, schema=schema, states=[*partial.states, first_seen])
    order = np.argsort(buckets.astype(np.min_scalar_type(n_buckets)), kind="stable")
    stops = np.cumsum(np.bincount(buckets.view(np.int64), minlength=n_buckets))
    return [partial.take(groups) for groups in np.split(order, stops[:-1])]


def merge(partials: Iterable[Partial], threads: int | None = None) -> Partial:
    """The partials' rows, in order. All are whole, or all are of one bucket."""
    running = None
    for partial in partials:
        running = running or Running(partial.settings, threads)
        running.merge(partial)
    if running is None:
        raise ValueError("there are no partials to merge")
    return running.export()


def join(buckets: Sequence[Partial]) -> Partial:
    """Buckets of the same rows, as one partial in first-seen order."""
    # With no rows between them, ranks and row numbers are not shifted.
    joined = merge(replace(bucket, rows=0) for bucket in buckets)
    order = word_order(ranks(joined).view(np.uint64))
    return replace(without_ranks(joined).take(order), rows=buckets[0].rows)
