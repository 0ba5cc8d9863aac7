"""What a job computes, wherever it runs."""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from hashfold.pairs import PairFolder
from hashfold.table import Table


@dataclass(frozen=True)
class Job:
    """A mapper, and the settings of the table that its output is folded into."""

    mapper: Callable[[Any], Any]
    op: Any
    key: Callable[[Any], Any] | None = None
    skip_nan: bool = False
    decimals: decimal.Context = field(default_factory=decimal.getcontext)

    def perform(self, step: Callable[..., list[Any]], *args: Any) -> list[Any]:
        """Run a step in a worker, where decimals must round as they do for the caller."""
        with decimal.localcontext(self.decimals):
            return step(self, *args)

    def new_table(self, threads: int | None = None) -> Table:
        return Table(self.op, key=self.key, skip_nan=self.skip_nan, threads=threads)

    def fold(self, numbered: Iterable[tuple[int, Any]], threads: int | None = None) -> Table:
        """Map and fold `(position, input)` pairs into a new table."""
        table = self.new_table(threads)
        self.fold_into(table, numbered)
        return table

    def fold_into(self, table: Table, numbered: Iterable[tuple[int, Any]]) -> None:
        folder = PairFolder(table)
        mapper, add = self.mapper, folder.add
        for position, item in numbered:
            try:
                output = mapper(item)
            except Exception as error:
                error.add_note(f"while mapping the input at position {position}")
                raise
            add(output, position)
        folder.flush()
