"""The types of a table's keys and values, and the folds and kernels that follow from them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hashfold.columns.keys import KeyForm
from hashfold.columns.types import INT, ColumnType
from hashfold.engine.layout import full_extent, make_layout
from hashfold.engine.settings import Settings
from hashfold.folds.base import Bound, Hosted, Op, Typed, Types
from hashfold.folds.picks import NumberPick

RANK = -1
"""In place of a request: the slot that holds each group's first-seen position, in a shuffle."""
_RANK_OP = Op("rank", "i", lambda types: NumberPick(types, "first"), numbers_rows=True)
_TEXT_CELL = np.dtype((np.uint64, 2))


class Output(NamedTuple):
    """A column of the result."""

    name: Any
    width: int | None
    """If it is 2-D, the number of its slots; otherwise it has one."""


class Slot(NamedTuple):
    """One fold of one column: a state for each group."""

    request: int
    types: Types


class Schema(NamedTuple):
    key_form: KeyForm
    key_types: tuple[ColumnType, ...]
    outputs: tuple[Output, ...]
    as_dict: bool
    slots: tuple[Slot, ...]


class Plan:
    def __init__(self, settings: Settings, schema: Schema) -> None:
        self.settings, self.schema = settings, schema
        self.ops = [op_of(settings, slot) for slot in schema.slots]
        self.folds: list[Bound] = [
            op.bind(slot.types) for op, slot in zip(self.ops, schema.slots, strict=True)
        ]
        self.numbers_rows = any(op.numbers_rows for op in self.ops)
        self.typed = [(i, fold) for i, fold in enumerate(self.folds) if isinstance(fold, Typed)]
        self.hosted = [(i, fold) for i, fold in enumerate(self.folds) if isinstance(fold, Hosted)]
        self.commutes = all(fold.commutes for _, fold in self.typed)
        self.kernels = tuple(fold.kernel for _, fold in self.typed)
        self.is_one_kernel = len(self.folds) == len(self.typed) == 1 and not (
            self.numbers_rows or schema.as_dict
        )
        self.has_records = any(kernel.record_words for kernel in self.kernels)
        self.state_dtypes = [fold.dtype for _, fold in self.typed]
        self.merge_wires = tuple((i, -1, True) for i in range(len(self.typed)))

        # Python keys are stored as their numbers in a codebook; under a rule, whole rows are.
        self.has_codebooks = settings.key is not None or any(
            t.kind == "O" for t in schema.key_types
        )
        stored = tuple(INT if type.kind == "O" else type for type in schema.key_types)
        self.stored_key_types = stored if settings.key is None else (INT,)
        self.stored_key_dtypes = [
            _TEXT_CELL if type.kind in "TS" else type.dtype if type.kind in "biu" else type.wide
            for type in self.stored_key_types
        ]
        extents = tuple(map(full_extent, self.stored_key_types))
        self.wide_layout = make_layout(self.stored_key_types, extents, 0)


def op_of(settings: Settings, slot: Slot) -> Op:
    return _RANK_OP if slot.request == RANK else settings.requests[slot.request].op


def plan_for(settings: Settings, schema: Schema) -> Plan:
    plan: Plan | None = settings.plans.get(schema)
    if plan is None:
        if len(settings.plans) >= 32:
            settings.plans.clear()
        plan = settings.plans[schema] = Plan(settings, schema)
    return plan
