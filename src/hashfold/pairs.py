"""Folds what a mapper gives into a table."""

from __future__ import annotations

import bisect
import datetime
import numbers
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hashfold._codebook import Codebook
from hashfold._objects import is_nan, own
from hashfold._pairs import Buffer
from hashfold.columns.column import Column, objects
from hashfold.columns.keys import ONE_COLUMN
from hashfold.columns.python import read_objects, unwrapped
from hashfold.columns.types import BOOL, OBJECT
from hashfold.engine.partial import Partial
from hashfold.engine.plan import Output, Schema, Slot
from hashfold.engine.rows import Rows, read_rows
from hashfold.engine.tuning import TUNING
from hashfold.folds.base import Op
from hashfold.folds.catalogue import catalogue_name
from hashfold.folds.inputs import COLLECTIONS, presence, sets
from hashfold.folds.objects import ObjectFold, ObjectStates
from hashfold.table import Table

_PLAIN: tuple[type, ...] = (types.GeneratorType, list)
_SET_FOLDS = {"union", "intersection"}
_ON_ARRAYS = {"sum", "prod", "mean", "min", "max"}  # whose values may be too large to wait
_TIMES = (np.datetime64, datetime.date, datetime.time, datetime.timedelta)
_IMMUTABLE = (str, bytes, frozenset, range, numbers.Number, np.bool_, type(None), *_TIMES)


@dataclass(frozen=True)
class Batch:
    """Whole columns from a mapper, in any form that `fold` takes.

    >>> import hashfold as hf
    >>> hf.run(["a b", "b"], lambda text: hf.Batch(hf.words(text)), "count")["b"]
    2
    """

    keys: Any
    values: Any = None


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return isinstance(value, _IMMUTABLE)


def _two_columns(values: list[Any], op: Op) -> Any:
    """The columns of values that are two-item pairs, for a fold that can take such."""
    if op.arity == (2,):
        values = [(None, None) if value is None else value for value in values]
    others = [v for v in values if not isinstance(v, tuple | list) or len(v) != 2]
    if not others:
        return tuple(map(list, zip(*values, strict=True)))
    if 1 in op.arity and len(others) == len(values):
        return values
    wanted = "every value or in none" if 1 in op.arity else "every value"
    raise TypeError(f"the fold {op.name!r} needs two items in {wanted}, not {others[0]!r:.80}")


class PairFolder(Buffer):
    """Pairs wait in lists and reach the table in batches, unless waiting could change the answer.

    A mapper may change a mutable value after it has yielded it. So from the first such value on,
    a fold that computes with its values takes each pair at once, into states of its own.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.settings = table, table._settings
        requests = self.settings.requests
        self.ops = [request.op for request in requests]
        self.op, self.names = self.ops[0], set(map(catalogue_name, self.ops))
        self.keys, self.values, self.capacity = [], [], TUNING.buffered_pairs
        self.wants_values = self.names != {"count"} or any(r.columns for r in requests)
        computes = self.op.typed is None or self.op.name == "add" or self.names <= _ON_ARRAYS
        self.can_fold_at_once = computes and self.settings.form == "one"
        self.takes_sets = self.names <= _SET_FOLDS and self.settings.form == "one"
        self.pair_takers = [op for op in self.ops if 2 in op.arity]
        self.starts: list[int] = []  # of each input's pairs in the lists
        self.positions: list[Any] = []
        self.blamed: Any = None

    def add(self, output: Any, position: Any) -> None:
        """Fold all that the mapper gave for the input at `position`."""
        if self.starts and self.starts[-1] == len(self.keys):
            self.positions[-1] = position
        else:
            self.starts.append(len(self.keys))
            self.positions.append(position)
        try:
            self.extend(output if type(output) in _PLAIN else self._items(output))
        except Exception as error:
            if error is not self.blamed:
                error.add_note(f"while folding the input at position {position}")
            raise

    def _items(self, output: Any) -> Any:
        if isinstance(output, Batch):
            return (output,)
        if isinstance(output, Mapping):
            return output.items()
        if isinstance(output, str | bytes) or not hasattr(output, "__iter__"):
            raise TypeError(
                "mapper must yield or return (key, value) pairs or a Batch, "
                f"not {type(output).__name__}"
            )
        return output

    def unpack(self, item: Any) -> tuple[Any, Any] | None:
        if isinstance(item, Batch):
            self.flush()
            self.table.update(item.keys, item.values)
            return None
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise TypeError(
                f"mapper must give (key, value) pairs, and gave {item!r:.80}; "
                "yield a single pair, or return it in a list"
            )
        return item[0], item[1]

    def holder_for(self, kind: type) -> Callable[[Any], Any] | bool:
        """What gives a value of this type a form that can wait; or whether it needs `hold`."""
        if self.takes_sets and issubclass(kind, COLLECTIONS):
            return tuple  # which, unlike a list, the garbage collector soon forgets
        if self.takes_sets and issubclass(kind, tuple) and "union" in self.names:
            return lambda element: (element,)
        if issubclass(kind, _IMMUTABLE):
            return False
        if self.names <= _SET_FOLDS and issubclass(kind, COLLECTIONS):
            return list
        return True  # kept by the buffer, a bound method would make a cycle

    def hold(self, value: Any) -> Any:
        if _is_immutable(value):
            return value
        if self.settings.form == "named" and isinstance(value, dict):
            return {name: own(item) for name, item in value.items()}
        if self.pair_takers and isinstance(value, tuple | list) and len(value) == 2:
            return own(value[0]), own(value[1])
        if not self.can_fold_at_once:
            return own(value)
        self.flush_lists()
        self.codebook = Codebook(self.settings.key)
        assert isinstance(self.op.objects, ObjectFold)
        self.states, self.n_rows = ObjectStates(self.op.objects), 0
        self.folds_at_once = True
        return value

    def add_now(self, key: Any, value: Any) -> None:
        value = None if self.settings.skip_nan and is_nan(value) else unwrapped(value)
        self.states.of_values.add(self.codebook.number(key), value)
        self.n_rows += 1

    def flush_lists(self) -> None:
        keys, values, starts, positions = self.keys, self.values, self.starts, self.positions
        if not keys:
            return
        self.keys, self.values, self.starts, self.positions = [], [], [0], positions[-1:]
        try:
            self.table._running.update(self._rows(keys, values))
        except Exception as error:
            groups = self.table._running.groups
            if groups is not None and groups.failed_rows:
                positions = [positions[bisect.bisect(starts, groups.failed_rows[0]) - 1]]
            first, last = positions[0], positions[-1]
            where = (
                f"the input at position {first}"
                if first == last
                else f"the inputs at positions {first} to {last}"
            )
            error.add_note(f"while folding {where}")
            self.blamed = error
            raise

    def _rows(self, keys: list[Any], values: list[Any]) -> Rows:
        rows = read_rows(self.settings, keys, self._columns(values), 1)
        if self.settings.form == "list":
            # Beside other folds too, `count` counts the pairs whose values are missing.
            for i, slot in enumerate(rows.schema.slots):
                if catalogue_name(self.ops[slot.request]) == "count":
                    rows.inputs[i] = presence([Column(BOOL, np.ones(len(keys), bool))])
        return rows

    def _columns(self, values: list[Any]) -> Any:
        if not self.wants_values:
            return None
        if self.settings.form == "named":
            names = {name for request in self.settings.requests for name in request.columns or ()}
            return {name: [None if v is None else v[name] for v in values] for name in names}
        if "intersection" in self.names:
            for kind in set(map(type, values)):
                if not issubclass(kind, (*COLLECTIONS, tuple, type(None))):
                    raise TypeError(
                        f"intersection needs collections as values, not {kind.__name__}"
                    )
        if self.takes_sets:
            return sets([read_objects(values)])[0]
        return _two_columns(values, self.pair_takers[0]) if self.pair_takers else values

    def flush(self) -> None:
        """Bring the table up to date."""
        self.flush_lists()
        if self.folds_at_once:
            self.folds_at_once = False
            keys = read_objects(self.codebook.keys)
            outputs, slots = (Output(self.op.name, None),), (Slot(0, (OBJECT,)),)
            schema = Schema(ONE_COLUMN, (keys.type,), outputs, False, slots)
            states = objects(self.states.states).data
            self.table._absorb(Partial(self.settings, schema, [keys], [states], self.n_rows))
