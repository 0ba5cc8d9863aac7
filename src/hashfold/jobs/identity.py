"""Refuses keys that would lose their identity on the way between processes."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from itertools import chain
from typing import Any

import cloudpickle

from hashfold._objects import canonical
from hashfold.engine.partial import Partial
from hashfold.engine.plan import plan_for
from hashfold.folds.objects import ObjectFold

PLAIN = frozenset([str, int, float, bool, bytes, type(None)])
_NESTED = frozenset([tuple, frozenset])


def check_copies_are_equal(partial: Partial) -> None:
    """Each task's copy of such a key, or of such an element of a set, would count by itself."""
    if partial.schema is None:
        return
    rule = partial.settings.key
    if rule is not None:
        keys = partial.schema.key_form.to_python(partial.keys)
        _check("key", (rule(key) for key in keys if key is not None))
    for column in partial.keys:
        if rule is None and column.type.kind == "O":
            _check("key", column.to_python())
    folds = plan_for(partial.settings, partial.schema).folds
    for fold, states in zip(folds, partial.states, strict=True):
        if isinstance(fold, ObjectFold) and fold.holds_sets:
            _check("value", chain.from_iterable(filter(None, states.tolist())))


def _check(role: str, given: Iterable[Any]) -> None:
    items = list(given)
    kinds = set(map(type, items)) - PLAIN
    if kinds & _NESTED:
        _check(role, chain.from_iterable(item for item in items if type(item) in _NESTED))
    if others := kinds - _NESTED:
        items = [canonical(item) for item in items if type(item) in others]
        for item, copy in zip(items, pickle.loads(cloudpickle.dumps(items)), strict=True):
            if (item,) != (canonical(copy),):  # as in a dict, identity is tried first
                raise TypeError(
                    f"the {role} {item!r:.80} does not equal its own copy, so it cannot be "
                    "folded across processes; give it __eq__ and __hash__, or stay in one process"
                )
