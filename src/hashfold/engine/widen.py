"""Brings a table and a later batch to one schema, or refuses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from hashfold.columns.cast import cast
from hashfold.columns.column import Column, object_array
from hashfold.columns.nested import Lists, scalars
from hashfold.columns.types import ColumnType, shared_types
from hashfold.engine.partial import Partial
from hashfold.engine.plan import Schema, Slot, op_of, plan_for
from hashfold.engine.rows import Rows
from hashfold.engine.settings import Settings
from hashfold.folds.base import Bound, Input, States, Types
from hashfold.folds.objects import ObjectFold

Later = TypeVar("Later", Rows, Partial)
Vacancies = frozenset[tuple[int, int]]
KEYS = -1
"""In place of a slot, in a set of vacancies."""


def _is_vacant(column: Input, slot: int) -> bool:
    if slot != KEYS and column.type.kind == "O":
        return False  # their states cannot become a kernel's, and can hold whatever comes later
    return (column.elements if isinstance(column, Lists) else column).is_vacant()


def vacancies(rows: Rows, among: Vacancies | None = None) -> Vacancies:
    """The columns, of all or of those `among`, that have no value in these rows."""
    columns: dict[int, Any] = dict(enumerate([rows.keys, *rows.inputs], KEYS))
    if among is None:
        among = frozenset((slot, i) for slot, parts in columns.items() for i in range(len(parts)))
    return frozenset((slot, i) for slot, i in among if _is_vacant(columns[slot][i], slot))


def aligned(later: Later, schema: Schema) -> Later:
    """`later` with its columns in the schema's order, and under its names."""
    given = later.schema
    assert given is not None
    if (given.key_form, given.outputs, given.as_dict) == (
        schema.key_form,
        schema.outputs,
        schema.as_dict,
    ):
        return later
    key_places = schema.key_form.places_in(given.key_form)
    starts, start = {}, 0
    for name, width in given.outputs:
        starts[name if given.as_dict else None, width] = start
        start += width or 1
    wanted = [(name if schema.as_dict else None, width) for name, width in schema.outputs]
    if set(wanted) != set(starts):
        raise ValueError(
            f"values must have the form of earlier ones: {_form(schema)}, not {_form(given)}"
        )
    places = [starts[output] + i for output in wanted for i in range(output[1] or 1)]
    places += range(start, len(given.slots))
    keys = [later.keys[i] for i in key_places]
    schema = schema._replace(
        key_types=tuple(given.key_types[i] for i in key_places),
        slots=tuple(given.slots[i] for i in places),
    )
    if isinstance(later, Rows):
        return Rows(schema, keys, [later.inputs[i] for i in places])
    vacant = frozenset(
        (KEYS, key_places.index(i)) if slot == KEYS else (places.index(slot), i)
        for slot, i in later.vacant
    )
    return Partial(
        later.settings, schema, keys, [later.states[i] for i in places], later.rows, vacant
    )


def _form(schema: Schema) -> str:
    widths = {name: "1-D" if width is None else f"{width} wide" for name, width in schema.outputs}
    return str(widths) if schema.as_dict else f"one column, {next(iter(widths.values()))}"


def _choices(slot: int, old: Types, new: Types, vacant: tuple[Vacancies, Vacancies]) -> list[Types]:
    """A first and a second choice of types for the columns of one slot, or of the keys."""
    argument = "keys" if slot == KEYS else "values"
    if len(old) != len(new):
        raise TypeError("values must be a pair of columns in every batch, or in none")
    each = []
    for i, (a, b) in enumerate(zip(old, new, strict=True)):
        types = (
            [a] if (slot, i) in vacant[1] else [b] if (slot, i) in vacant[0] else shared_types(a, b)
        )
        if not types:
            raise TypeError(f"{argument} of dtype {b} cannot follow {argument} of dtype {a}")
        keeps_missing = (a.keeps_missing or b.keeps_missing) and types[0].kind != "O"
        each.append([type._replace(keeps_missing=keeps_missing) for type in (types[0], types[-1])])
    return list(zip(*each, strict=True))


def shared_schemas(
    old: Schema, old_vacant: Vacancies, new: Schema, new_vacant: Vacancies
) -> Iterator[Schema]:
    """Schemas that might hold both, the best first."""
    vacant = _by_matrix(old, old_vacant), _by_matrix(old, new_vacant)
    keys = _choices(KEYS, old.key_types, new.key_types, vacant)
    slots = [
        [Slot(a.request, types) for types in _choices(i, a.types, b.types, vacant)]
        for i, (a, b) in enumerate(zip(old.slots, new.slots, strict=True))
    ]
    candidates = (
        old._replace(key_types=key_types, slots=tuple(slot[choice] for slot in slots))
        for choice in (0, 1)
        for key_types in keys
    )
    return iter(dict.fromkeys(candidates))


def _by_matrix(schema: Schema, vacant: Vacancies) -> Vacancies:
    """The places of a 2-D array have one dtype, so they are vacant only all together."""
    matrices, start = [], 0
    if schema.key_form.kind == "matrix":
        matrices.append({(KEYS, i) for i in range(len(schema.key_types))})
    for _, width in schema.outputs:
        slots = range(start, start + (width or 1))
        matrices += [{(slot, i) for slot in slots} for i in range(2)]
        start = slots.stop
    return vacant.difference(*(places for places in matrices if not places <= vacant))


def _refusing(argument: str, convert: Callable[[], list[States]]) -> list[States]:
    try:
        return convert()
    except (ValueError, OverflowError) as error:
        cause = error if isinstance(error, ValueError) else "a total is too large to convert"
        raise ValueError(
            f"{argument} cannot be widened to one dtype with the table's: {cause}"
        ) from None


def cast_rows(settings: Settings, rows: Rows, schema: Schema) -> Rows:
    def cast_input(column: Input, type: ColumnType, exact: bool) -> Input:
        if isinstance(column, Lists):
            return replace(column, elements=cast(column.elements, type, exact))
        return cast(column, type, exact)

    def cast_slot(columns: list[Input], old: Slot, new: Slot) -> list[Input]:
        exact = op_of(settings, new).exact
        pairs = zip(columns, new.types, strict=False)
        return columns if old == new else [cast_input(c, type, exact) for c, type in pairs]

    keys = _cast_keys(list(map(scalars, rows.keys)), schema)
    inputs = _refusing(
        "values", lambda: list(map(cast_slot, rows.inputs, rows.schema.slots, schema.slots))
    )
    return Rows(schema, list(keys), inputs)


def _cast_keys(keys: list[Column], schema: Schema) -> list[Column]:
    return _refusing("keys", lambda: list(map(cast, keys, schema.key_types)))


def cast_partial(partial: Partial, schema: Schema) -> Partial:
    given = partial.schema
    assert given is not None
    if given == schema:
        return partial
    old, new = plan_for(partial.settings, given), plan_for(partial.settings, schema)

    def convert(slot: int, states: States, before: Bound, after: Bound) -> States:
        if given.slots[slot] == schema.slots[slot]:
            return states
        vacant = any(place[0] == slot for place in partial.vacant)
        if vacant and not old.ops[slot].collects:  # a list of missing values is still a list
            return after.empty(len(partial))
        if isinstance(after, ObjectFold):
            return object_array(before.to_objects(states))
        if isinstance(before, ObjectFold):
            raise ValueError("states that are Python objects cannot be merged into NumPy's times")
        return before.convert(states, after)

    keys = _cast_keys(partial.keys, schema)
    slots = range(len(schema.slots))
    states = _refusing(
        "values", lambda: list(map(convert, slots, partial.states, old.folds, new.folds))
    )
    return replace(partial, schema=schema, keys=keys, states=states)
