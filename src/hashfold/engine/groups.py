"""Groups of one fixed schema: the store, and beside it what Python must keep."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from hashfold._codebook import Codebook
from hashfold._source import Source
from hashfold._store import Feed
from hashfold.columns.cast import cast, try_cast
from hashfold.columns.column import Array, Column, counter, objects
from hashfold.columns.types import INT
from hashfold.engine.driver import Driver, first_layout
from hashfold.engine.partial import Partial
from hashfold.engine.plan import Plan
from hashfold.engine.tuning import TUNING, threads_for
from hashfold.folds.base import HostedStates, Input


def _never() -> bool:
    return False


class Groups:
    """With `size`, the keys are the integers below it."""

    __slots__ = ("codebooks", "driver", "failed_rows", "hosted", "plan", "size", "threads")

    def __init__(self, plan: Plan, threads: int | None, size: int = -1) -> None:
        self.plan, self.threads, self.size = plan, threads, size
        self.driver: Driver | None = None  # the first keys decide its layout
        self.hosted: list[tuple[int, HostedStates]] = [(i, fold.start()) for i, fold in plan.hosted]
        self.failed_rows: list[int] = []
        self.codebooks: dict[int, Codebook] = {}
        if plan.settings.key is not None:
            self.codebooks = {0: Codebook(plan.settings.key)}
        elif plan.has_codebooks:
            types = plan.schema.key_types
            self.codebooks = {i: Codebook() for i, type in enumerate(types) if type.kind == "O"}

    @property
    def rows(self) -> int:
        return 0 if self.driver is None else self.driver.store.rows

    @property
    def has_waiting_work(self) -> bool:
        return self.driver is not None and self.driver.has_waiting_work

    def __len__(self) -> int:
        if self.driver is None:
            return 0
        self.driver.settle()
        return self.driver.store.n_groups

    def encode(self, keys: list[Column], add: bool = True) -> list[Source]:
        """The sources of stored keys. If a key is refused, nothing has changed."""
        if not self.codebooks:
            return [column.source() for column in keys]
        if self.plan.settings.key is not None:
            keys = [objects(self.plan.schema.key_form.to_python(keys))]
        known = {i: len(codebook.keys) for i, codebook in self.codebooks.items()}
        try:
            return [
                Column(INT, self.codebooks[i].encode(column.to_python(), add)).source()
                if i in known
                else column.source()
                for i, column in enumerate(keys)
            ]
        except BaseException:
            for i, n_keys in known.items():
                self.codebooks[i].forget(n_keys)
            raise

    def open(self, keys: list[Source]) -> Driver:
        if self.driver is None:
            layout = first_layout(self.plan, keys) if self.size < 0 else self.plan.wide_layout
            self.driver = Driver(self.plan, layout, self.threads, self.size)
        return self.driver

    def update(
        self,
        keys: list[Source],
        inputs: list[list[Input]],
        is_stream: bool = False,
        interrupted: Callable[[], bool] = _never,
    ) -> None:
        plan, driver, n_rows = self.plan, self.open(keys), keys[0].length
        if plan.numbers_rows:
            numbers = counter(driver.store.rows, 1, n_rows)
            pairs = zip(plan.ops, inputs, strict=True)
            inputs = [[*columns, numbers] if op.numbers_rows else columns for op, columns in pairs]
        places: dict[Source, int] = {}
        wires = []
        for slot, fold in plan.typed:
            sources, merges = fold.feed(inputs[slot])
            a, b, *_ = *[places.setdefault(source, len(places)) for source in sources], -1, -1
            wires.append((a, b, merges))
        feed = Feed(keys, list(places), tuple(wires))
        if self.hosted:
            self._update_in_windows(feed, inputs, interrupted)
        else:
            driver.fold(feed, 0, n_rows, None, is_stream, may_borrow=not is_stream)

    def _update_in_windows(
        self,
        feed: Feed,
        inputs: list[list[Input]],
        interrupted: Callable[[], bool],
    ) -> None:
        assert self.driver is not None
        loaded = {
            slot: [c.load() if isinstance(c, Column) else c for c in inputs[slot]]
            for slot, _ in self.hosted
        }
        start, window = 0, min(16, TUNING.host_rows)
        while start < feed.n_rows and not interrupted():
            began, stop = time.monotonic(), min(start + window, feed.n_rows)
            groups = np.empty(stop - start, np.int64)
            self.driver.fold(feed, start, stop, groups)
            failed: list[int] = []
            try:
                for slot, hosted in self.hosted:
                    hosted.update(
                        groups, [c.take(slice(start, stop)) for c in loaded[slot]], failed
                    )
            finally:
                self.failed_rows = [start + row for row in failed]
            # One thread folds the windows in order, so their size cannot change the answer.
            speed = (stop - start) / max(time.monotonic() - began, 1e-6)
            start, window = stop, min(int(speed / 4) + 1, 64 * window, TUNING.host_rows)

    def merge(self, keys: list[Source], partial: Partial) -> None:
        plan, driver, states = self.plan, self.open(keys), partial.states
        rows = driver.store.rows
        if plan.numbers_rows and rows:
            states = [
                fold.shift_rows(part, rows) if op.numbers_rows else part
                for op, fold, part in zip(plan.ops, plan.folds, states, strict=True)
            ]
        feed = Feed(keys, [fold.source(states[i]) for i, fold in plan.typed], plan.merge_wires)
        groups = np.empty(feed.n_rows, np.int64) if self.hosted else None
        # Merges into a large table share a round. A small one gains nothing from waiting.
        driver.fold(feed, 0, feed.n_rows, groups, driver.store.sharded)
        for slot, hosted in self.hosted:
            assert groups is not None
            hosted.merge(groups, states[slot])
        driver.store.rows = rows + partial.rows

    def find(self, keys: list[Column]) -> Array:
        """Each row's group number, or -1. A key matches only a key that equals it."""
        unmatched = []
        if self.plan.settings.key is None:
            types = self.plan.schema.key_types
            # NumPy's times have no zone, so they may stand for UTC; but not the other way round.
            if any(
                c.type.zone and t.kind == "M" and not t.zone
                for c, t in zip(keys, types, strict=True)
            ):
                return np.full(len(keys[0]), -1)
            keys, unmatched = map(list, zip(*map(try_cast, keys, types), strict=True))
        assert self.driver is not None
        groups, _ = self.driver.find(self.encode(keys, add=False))
        for rows in unmatched:
            if rows is not None:
                groups[rows] = -1
        return groups

    def export(
        self, chosen: Array | None = None, vacant: frozenset[tuple[int, int]] = frozenset()
    ) -> Partial:
        """Every group, or the `chosen` ones."""
        plan, driver = self.plan, self.driver
        assert driver is not None
        stored_keys, gathered = driver.gather(chosen)
        threads = threads_for(driver.store.rows, self.threads)
        states = [None] * len(plan.folds)
        for (slot, fold), part in zip(plan.typed, gathered, strict=True):
            states[slot] = fold.export(part, threads)
        for slot, hosted in self.hosted:
            states[slot] = hosted.export(driver.store.n_groups, chosen)
        keys = []
        for type, (data, missing) in zip(plan.stored_key_types, stored_keys, strict=False):
            # A stored key never changes, so its long text can stay where it is.
            owner = driver.store if data.ndim == 2 and driver.store.holds_text else None
            keys.append(Column(type, data, missing, owner))
        if self.size >= 0:
            keys = [Column(INT, np.arange(self.size))]
        elif self.codebooks:
            keys = self._decode(keys)
        return Partial(plan.settings, plan.schema, keys, states, driver.store.rows, vacant)

    def _decode(self, keys: list[Column]) -> list[Column]:
        schema = self.plan.schema
        for i, codebook in self.codebooks.items():
            spelled = list(map(codebook.keys.__getitem__, keys[i].data.tolist()))
            if self.plan.settings.key is not None:
                return list(map(cast, schema.key_form.from_python(spelled), schema.key_types))
            keys[i] = objects(spelled, schema.key_types[i])
        return keys
