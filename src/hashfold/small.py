"""A short way to the kernels for small NumPy arrays, on which the Python around them costs most."""

from __future__ import annotations

from typing import Any

from hashfold._gather import gather
from hashfold._lanes import Lanes
from hashfold._source import array_source
from hashfold._store import Feed, Store
from hashfold.columns.column import NO_BLANK, Column
from hashfold.engine.driver import NO_LIMIT
from hashfold.engine.plan import Plan
from hashfold.engine.tuning import TUNING
from hashfold.folds.base import TooLarge
from hashfold.result import Folded

_ONE_INPUT, _NO_INPUT = ((0, -1, False),), ((-1, -1, False),)


def fold_small(plan: Plan, keys: Any, values: Any, threads: int | None) -> Folded | None:
    """For a plan that `plain_plan` gave. None leaves the call, and its errors, to the engine."""
    if len(keys) >= TUNING.small_rows or not plan.is_one_kernel:
        return None
    sources = [] if values is None else [array_source(values, None, NO_BLANK, False, None)]
    wires = _NO_INPUT if values is None else _ONE_INPUT
    feed = Feed([array_source(keys, None, NO_BLANK, False, None)], sources, wires)
    store = Store(plan.wide_layout, plan.kernels, TUNING.sparse_slots)
    Lanes(store, 1).fold(feed, 0, len(keys), 1, NO_LIMIT)
    ((distinct, _),), (states,) = gather(store, plan.stored_key_dtypes, plan.state_dtypes, 1)
    fold, schema = plan.typed[0][1], plan.schema
    try:
        columns = {schema.outputs[0].name: fold.finish(fold.export(states, 1), 1)}
    except TooLarge:
        return None
    key_columns = [Column(schema.key_types[0], distinct)]
    return Folded(schema.key_form, key_columns, columns, False, None, threads)  # type: ignore[arg-type]
