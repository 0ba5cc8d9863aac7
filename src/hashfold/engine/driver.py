"""Takes a store through rounds of work, on the path that suits what it has seen so far."""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold import _gather, _partition
from hashfold._keys import Layout
from hashfold._lanes import Lanes
from hashfold._source import Blank, Source, array_source
from hashfold._store import Feed, Outcome, Store
from hashfold.columns.column import Array, Flags
from hashfold.engine.layout import full_extent, make_layout, sample_extent
from hashfold.engine.plan import Plan
from hashfold.engine.tuning import TUNING, cache_bytes, threads_for, usable_cpus

Wires = tuple[tuple[int, int, bool], ...]
Gathered = tuple[list[tuple[Array, Flags | None]], list[Array]]

_NO_LIMIT = 2**62
_SPARSE_SLOTS = 1 << 17
_MISFIT, _CROWDED = int(Outcome.MISFIT), int(Outcome.CROWDED)


class OutOfRange(Exception):
    """With `size`, a key lay outside it."""


class Driver:
    """Keys and kernel states. With `size`, keys are the integers below it."""

    __slots__ = ("lanes", "misfits", "plan", "rounds", "size", "store", "threads")

    def __init__(self, plan: Plan, keys: list[Source], threads: int | None, size: int = -1) -> None:
        self.plan, self.threads, self.size, self.misfits = plan, threads, size, 0
        sampled = size < 0 and keys[0].length >= TUNING.small_rows
        self._open(self._sampled_layout(keys, 0, None) if sampled else plan.wide_layout)

    def _open(self, layout: Layout) -> None:
        self.store = Store(layout, self.plan.kernels, _SPARSE_SLOTS, self.size)
        self.lanes: Lanes | None = None
        self.rounds: _partition.Rounds | None = None

    def _sampled_layout(self, keys: list[Source], start: int, old: Layout | None) -> Layout:
        types, known = self.plan.stored_key_types, old.extents if old else [None] * len(keys)
        extents = [
            sample_extent(t, key, start, k) for t, key, k in zip(types, keys, known, strict=True)
        ]
        if self.misfits > 4:
            extents = [full_extent(t, e.nullable) for t, e in zip(types, extents, strict=True)]
        n_rows = keys[0].length + (self.store.rows if old else 0)
        direct_slots = min(TUNING.direct_slots, 4 << n_rows.bit_length())
        return make_layout(types, tuple(extents), direct_slots)

    def fold(
        self,
        keys: list[Source],
        feed: Feed,
        start: int,
        stop: int,
        codes: Array | None = None,
        more_to_come: bool = False,
    ) -> None:
        """Fold rows `start` to `stop` of `feed`, whose key sources are `keys`.

        `codes` takes each row's group number, and keeps the table in one piece. Between two rounds
        the store is whole, and `store.rows` counts what it holds.
        """
        first = start
        while start < stop:
            if self.store.sharded:
                start, outcome = self._scatter(feed, start, stop, more_to_come)
            elif codes is not None:
                start, outcome = self._lanes(1).fold(
                    feed, start, stop, 1, _NO_LIMIT, codes[start - first :]
                )
            else:
                start, outcome = self._fold_in_lanes(feed, start, stop, more_to_come)
            if outcome == _CROWDED:
                self.lanes = None
                _partition.shard(self.store, TUNING.hot_keys)
            elif outcome == _MISFIT:
                if self.size >= 0:
                    raise OutOfRange
                self._widen_layout(keys, start, codes is not None)

    def _lanes(self, n_lanes: int) -> Lanes:
        if self.lanes is None or self.lanes.capacity < n_lanes:
            self.lanes = Lanes(self.store, n_lanes)
        return self.lanes

    def _fold_in_lanes(
        self, feed: Feed, start: int, stop: int, more_to_come: bool
    ) -> tuple[int, int]:
        store, n_rows = self.store, stop - start
        if n_rows < TUNING.small_rows and not more_to_come:
            return self._lanes(1).fold(feed, start, stop, 1, _NO_LIMIT)
        n_lanes, limit = threads_for(n_rows, self.threads), _NO_LIMIT
        group_bytes = 8 * store.group_words
        if self.size >= 0:  # every lane has every group
            room = TUNING.scratch_bytes // (group_bytes * self.size + 1)
            n_lanes = max(min(n_lanes, n_rows // (2 * self.size + 1), room + 3), 1)
        elif more_to_come or n_rows >= TUNING.shard_rows:
            # A direct index is small, and its probes do not read the keys.
            limit = cache_bytes() // (
                group_bytes - 4 if store.layout.direct_size else group_bytes + 32
            )
            if not store.ascending:
                n_lanes = max(min(n_lanes, n_rows // (2 * min(store.n_groups, limit) + 1)), 1)
        stop = min(stop, start + n_lanes * (TUNING.lane_round_words // feed.row_words + 1))
        return self._lanes(n_lanes).fold(feed, start, stop, n_lanes, limit)

    def _scatter(self, feed: Feed, start: int, stop: int, more_to_come: bool) -> tuple[int, int]:
        # A round holds several rows for each group, but scratch must not outgrow the table.
        store, rounds, n_rows = self.store, self.rounds, stop - start
        affordable = (TUNING.scratch_bytes + 8 * store.group_words * store.n_groups) // (
            8 * feed.row_words + 2
        )
        wanted = max(TUNING.least_round_rows, 16 * store.n_groups) if more_to_come else 0
        round_rows = max(min(max(wanted, n_rows), affordable), 1)
        if rounds is None or not rounds.takes(feed) or 3 * rounds.capacity < 2 * round_rows:
            self.settle()
            n_buffers = threads_for(round_rows, self.threads)
            rounds = self.rounds = _partition.Rounds(
                store, feed, n_buffers, -(-round_rows // n_buffers), self.threads or usable_cpus()
            )
        if n_rows > rounds.capacity:  # equal rounds: a short last one would cost as much
            stop = start + -(-n_rows // -(-n_rows // rounds.capacity))
        may_wait = more_to_come and 2 * n_rows <= rounds.capacity
        return rounds.scatter(feed, start, stop, threads_for(stop - start, self.threads), may_wait)

    def settle(self) -> None:
        """Fold any rows that wait for their round, and let go of the scratch."""
        if self.rounds is not None:
            self.rounds.drain()
            self.rounds = None

    def _widen_layout(self, keys: list[Source], start: int, in_one_piece: bool) -> None:
        self.misfits += 1
        layout = self._sampled_layout(keys, start, self.store.layout)
        old_keys, states = self.gather(None)
        wider = Driver.__new__(Driver)
        wider.plan, wider.threads, wider.size, wider.misfits = self.plan, self.threads, -1, 0
        wider._open(layout)
        sources = [
            array_source(data, missing, Blank.NO_BLANK, data.ndim == 2, None)
            for data, missing in old_keys
        ]
        state_sources = [array_source(part, None, Blank.NO_BLANK, False, None) for part in states]
        feed = Feed(sources, state_sources, self.plan.merge_wires)
        codes = np.empty(feed.n_rows, np.int64) if in_one_piece else None
        wider.fold(sources, feed, 0, feed.n_rows, codes)
        wider.settle()
        wider.store.rows = self.store.rows
        self.store, self.lanes, self.rounds = wider.store, None, None

    def gather(self, chosen: Array | None) -> Gathered:
        self.settle()
        store, plan = self.store, self.plan
        threads = threads_for(store.rows, self.threads)
        return _gather.gather(store, plan.stored_key_dtypes, plan.state_dtypes, threads, chosen)

    def find(self, keys: list[Source]) -> Any:
        self.settle()
        threads = threads_for(max(keys[0].length, self.store.n_groups), self.threads)
        return _gather.find(self.store, Feed(keys, [], ()), threads)
