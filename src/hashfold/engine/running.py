"""The running `h`: batches and partials of any type, folded in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from hashfold._source import Source
from hashfold.columns.column import Array
from hashfold.engine.batch import fold_batch
from hashfold.engine.groups import Groups
from hashfold.engine.interrupts import held_interrupts
from hashfold.engine.numbering import is_worth_coding, spelled
from hashfold.engine.partial import Partial
from hashfold.engine.plan import plan_for
from hashfold.engine.rows import Rows
from hashfold.engine.settings import Settings
from hashfold.engine.widen import (
    Later,
    Vacancies,
    aligned,
    cast_partial,
    cast_rows,
    shared_schemas,
    vacancies,
)


class Running:
    """A batch that is refused changes nothing. One that fails half way spoils the table."""

    def __init__(self, settings: Settings, threads: int | None) -> None:
        self.settings, self.threads = settings, threads
        self.groups: Groups | None = None
        self.vacant: Vacancies = frozenset()
        self.failure: str | None = None

    @property
    def rows(self) -> int:
        return 0 if self.groups is None else self.groups.rows

    def whole_groups(self) -> Groups | None:
        if self.failure is not None:
            raise RuntimeError(
                f"the table is unusable: rows were left half folded by {self.failure}"
            )
        if self.groups is not None and self.groups.has_waiting_work:
            self._apply(self.groups.__len__, whole_if_interrupted=True)
        return self.groups

    def update(self, rows: Rows) -> None:
        if any(map(is_worth_coding, rows.keys)) and self._can_fold_apart(rows):
            partial = fold_batch(self.settings, rows, self.threads)
            vacant = vacancies(rows._replace(keys=list(partial.keys)))
            self.merge(replace(partial, vacant=vacant))
            return
        rows = Rows(rows.schema, [spelled(c, self.threads) for c in rows.keys], rows.inputs)
        groups, rows, vacant = self._agree(rows)
        keys = groups.encode(rows.keys)  # type: ignore[arg-type]
        if groups.hosted:
            with held_interrupts() as interrupted:
                self._adopt(groups, keys, vacant)
                self._apply(lambda: groups.update(keys, rows.inputs, True, interrupted))
        else:
            self._adopt(groups, keys, vacant)
            self._apply(lambda: groups.update(keys, rows.inputs, True), whole_if_interrupted=True)

    def merge(self, partial: Partial) -> None:
        if not self.settings.matches(partial.settings):
            raise ValueError("tables with a different op, key or skip_nan cannot be merged")
        if partial.schema is None:
            return
        groups, partial, vacant = self._agree(partial)
        keys = groups.encode(partial.keys)
        with held_interrupts():
            self._adopt(groups, keys, vacant)
            self._apply(lambda: groups.merge(keys, partial))

    def export(self, chosen: Array | None = None) -> Partial:
        groups = self.whole_groups()
        if groups is None:
            return Partial(self.settings, None, [], [])
        return groups.export(chosen, self.vacant)

    def _can_fold_apart(self, rows: Rows) -> bool:
        """A rule must see each key first; and values must be widened before they are folded."""
        if self.settings.key is not None or self.groups is None:
            return self.settings.key is None
        schema = self.groups.plan.schema
        return aligned(rows, schema).schema.slots == schema.slots

    def _adopt(self, groups: Groups, keys: list[Source], vacant: Vacancies) -> None:
        groups.open(keys)
        self.groups, self.vacant = groups, vacant

    def _apply(self, work: Callable[[], object], whole_if_interrupted: bool = False) -> None:
        try:
            work()
        except BaseException as error:
            if not (whole_if_interrupted and isinstance(error, KeyboardInterrupt)):
                self.failure = f"{type(error).__name__}: {error}"
            raise

    def _agree(self, later: Later) -> tuple[Groups, Later, Vacancies]:
        """Groups and `later` under one schema, and what stays vacant. `self` is not changed."""
        if self.failure is not None:
            self.whole_groups()
        groups = self.groups
        assert later.schema is not None
        if groups is None:
            vacant = vacancies(later) if isinstance(later, Rows) else later.vacant
            return Groups(plan_for(self.settings, later.schema), self.threads), later, vacant
        schema = groups.plan.schema
        if later.schema != schema:
            later = aligned(later, schema)
        among = self.vacant if later.schema == schema else None
        vacant = later.vacant if isinstance(later, Partial) else vacancies(later, among)
        if later.schema == schema:
            return groups, later, self.vacant & vacant

        assert later.schema is not None
        refusals = []
        for shared in shared_schemas(schema, self.vacant, later.schema, vacant):
            try:
                plan = plan_for(self.settings, shared)
                if isinstance(later, Rows):
                    widened = cast_rows(self.settings, later, shared)
                else:
                    widened = cast_partial(later, shared)
                if shared != schema:
                    earlier = cast_partial(self.export(), shared)
                    groups = Groups(plan, self.threads)
                    groups.merge(groups.encode(earlier.keys), earlier)
            except ValueError as error:
                refusals.append(error)
            else:
                return groups, widened, self.vacant & vacant
        raise refusals[0]
