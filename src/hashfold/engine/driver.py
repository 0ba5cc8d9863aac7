"""Takes a store through rounds of work, on the path that suits what it has seen so far."""

from __future__ import annotations

import numpy as np

from hashfold import _find, _gather, _partition
from hashfold._keys import Layout
from hashfold._lanes import Lanes
from hashfold._reader import Blank
from hashfold._sample import text_load
from hashfold._source import Source, array_source
from hashfold._store import Feed, Outcome, Store
from hashfold.columns.column import Array, Flags
from hashfold.engine.layout import full_extent, make_layout, sample_extent
from hashfold.engine.plan import Plan
from hashfold.engine.tuning import TUNING, cache_bytes, threads_for, usable_cpus

Gathered = tuple[list[tuple[Array, Flags | None]], list[Array]]

NO_LIMIT = 2**62
_MOST_MISFITS = 4
_MISFIT, _CROWDED = int(Outcome.MISFIT), int(Outcome.CROWDED)


class OutOfRange(Exception):
    """With `size`, a key lay outside it."""


def first_layout(plan: Plan, keys: list[Source]) -> Layout:
    if keys[0].length < TUNING.small_rows:
        return plan.wide_layout
    pairs = zip(plan.stored_key_types, keys, strict=True)
    extents = tuple(sample_extent(type, source, 0, None) for type, source in pairs)
    return make_layout(plan.stored_key_types, extents, _direct_slots(keys[0].length))


def _direct_slots(n_rows: int) -> int:
    return min(TUNING.direct_slots, 4 << n_rows.bit_length())


def _key_sources(keys: list[tuple[Array, Flags | None]]) -> list[Source]:
    return [array_source(data, missing, Blank.NO_BLANK, True, None) for data, missing in keys]


def _will_be_mostly_distinct(store: Store, rows_to_come: int) -> bool:
    """By the birthday problem, or by a fair share of the rows: a few keys may be common."""
    rows, repeats = store.rows, store.rows - store.n_groups
    return 8 * repeats < rows and (rows**2 > rows_to_come * repeats or 8 * rows > rows_to_come)


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)


class Driver:
    """Keys and kernel states. With `size`, keys are the integers below it."""

    def __init__(self, plan: Plan, layout: Layout, threads: int | None, size: int = -1) -> None:
        self.plan, self.threads, self.size = plan, threads, size
        self.misfits = self.text_bytes = 0
        self.store = Store(layout, plan.kernels, TUNING.sparse_slots, size)
        self.lanes = Lanes(self.store, 1)
        self.rounds: _partition.Rounds | None = None

    def fold(
        self,
        feed: Feed,
        start: int,
        stop: int,
        codes: Array | None = None,
        is_stream: bool = False,
        may_borrow: bool = False,
    ) -> None:
        """Fold rows `start` to `stop`. Between two rounds the store is whole.

        `codes` takes each row's group number, and keeps the table in one piece. In a stream, some
        of the work may wait for later batches, until `settle`. A store that will be let go before
        its input can change `may_borrow` that input's texts.
        """
        first = start
        while start < stop:
            if self.store.sharded:
                start, outcome = self._scatter(feed, start, stop, is_stream, may_borrow)
            elif codes is not None or (stop - start < TUNING.small_rows and not is_stream):
                rest = None if codes is None else codes[start - first :]
                start, outcome = self.lanes.fold(feed, start, stop, 1, NO_LIMIT, False, rest)
            else:
                start, outcome = self._fold_in_lanes(feed, start, stop, is_stream)
            if outcome == _CROWDED:
                self.settle()
                n_hot = TUNING.hot_keys // (8 if self.plan.has_records else 1)
                _partition.shard(self.store, n_hot)
            elif outcome == _MISFIT:
                if self.size >= 0:
                    raise OutOfRange
                self._widen_layout(feed.keys, start, codes is not None)

    def _fold_in_lanes(self, feed: Feed, start: int, stop: int, is_stream: bool) -> tuple[int, int]:
        store, n_rows = self.store, stop - start
        n_lanes, limit = threads_for(n_rows, self.threads), NO_LIMIT
        group_bytes, may_wait = 8 * store.group_words, False
        if self.size >= 0:  # every lane has every group
            room = TUNING.scratch_bytes // (group_bytes * self.size + 1)
            n_lanes = max(min(n_lanes, n_rows // (2 * self.size + 1), room + 3), 1)
        elif is_stream or n_rows >= TUNING.shard_rows:
            # A direct index is small, and its probes do not read the keys.
            index_bytes = -4 if store.layout.direct_size else 32
            limit = cache_bytes() // (group_bytes + index_bytes)
            if is_stream and self.plan.commutes and not store.ascending:
                may_wait = n_rows <= 4 * limit * n_lanes
            elif not store.ascending:  # a lane must have enough rows to repay its merge
                n_lanes = max(min(n_lanes, n_rows // (2 * min(store.n_groups, limit) + 1)), 1)
        if self.lanes.capacity < n_lanes:
            self.settle()
            self.lanes = Lanes(store, n_lanes)
        stop = min(stop, start + n_lanes * (TUNING.lane_round_words // feed.row_words + 1))
        return self.lanes.fold(feed, start, stop, n_lanes, limit, may_wait)

    def _scatter(
        self, feed: Feed, start: int, stop: int, is_stream: bool, may_borrow: bool
    ) -> tuple[int, int]:
        rounds, n_rows = self.rounds, stop - start
        if rounds is None or not rounds.n_waiting:
            self.text_bytes = sum(text_load(source, start) for source in feed.keys + feed.values)
        if may_borrow and self.text_bytes and _will_be_mostly_distinct(self.store, n_rows):
            self.store.borrow(feed.keys)
        round_rows = self._round_rows(feed, n_rows, is_stream)
        if rounds is None or not rounds.takes(feed) or not rounds.suits(round_rows, n_rows):
            self.settle()
            n_buffers, threads = (
                threads_for(round_rows, self.threads),
                self.threads or usable_cpus(),
            )
            rounds = self.rounds = _partition.Rounds(
                self.store, feed, n_buffers, _divide_up(round_rows, n_buffers), threads
            )
        # Equal rounds: a short last one would cost nearly as much as a full one.
        stop = start + _divide_up(n_rows, _divide_up(n_rows, rounds.capacity))
        may_wait = is_stream and 2 * n_rows <= rounds.capacity
        n_pieces = threads_for(stop - start, self.threads)
        return rounds.scatter(feed, start, stop, n_pieces, may_wait, self.plan.commutes)

    def _round_rows(self, feed: Feed, n_rows: int, is_stream: bool) -> int:
        """A round should hold many rows for each group, but scratch must not outgrow the table."""
        n_groups = self.store.n_groups
        table_bytes = n_groups * (8 * self.store.group_words + self.text_bytes)
        row_bytes = 8 * feed.row_words + 2 + self.text_bytes
        wanted = max(8 * n_rows, 4 * n_groups) if is_stream else n_rows
        return max(min(wanted, (TUNING.scratch_bytes + table_bytes) // row_bytes), 1)

    @property
    def has_waiting_work(self) -> bool:
        return self.rounds is not None or self.lanes.n_waiting > 0

    def settle(self) -> None:
        """Finish any work that waits, and let go of the scratch."""
        self.lanes.settle()
        if self.rounds is not None:
            self.rounds.drain()
            self.rounds = None

    def _widen_layout(self, keys: list[Source], start: int, in_one_piece: bool) -> None:
        types = self.plan.stored_key_types
        known = zip(types, keys, self.store.layout.extents, strict=True)
        extents = tuple(sample_extent(type, source, start, old) for type, source, old in known)
        self.misfits += 1
        may_guess = self.misfits <= _MOST_MISFITS
        if not may_guess:
            extents = tuple(map(full_extent, types, [extent.nullable for extent in extents]))
        direct_slots = _direct_slots(self.store.rows + keys[0].length)
        layout = make_layout(types, extents, direct_slots, may_guess)

        old_keys, states = self.gather(None)
        feed = Feed(
            _key_sources(old_keys),
            [array_source(part, None, Blank.NO_BLANK, False, None) for part in states],
            self.plan.merge_wires,
        )
        wider = Driver(self.plan, layout, self.threads)
        wider.fold(feed, 0, feed.n_rows, np.empty(feed.n_rows, np.int64) if in_one_piece else None)
        wider.settle()
        wider.store.rows = self.store.rows
        self.store, self.lanes = wider.store, wider.lanes

    def gather(self, chosen: Array | None) -> Gathered:
        self.settle()
        store, plan = self.store, self.plan
        threads = threads_for(store.rows, self.threads)
        return _gather.gather(store, plan.stored_key_dtypes, plan.state_dtypes, threads, chosen)

    def find(self, keys: list[Source]) -> tuple[Array, bool]:
        self.settle()
        threads = threads_for(max(keys[0].length, self.store.n_groups), self.threads)
        return _find.find(self.store, Feed(keys, [], ()), threads)
