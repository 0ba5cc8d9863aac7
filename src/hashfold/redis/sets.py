"""The sets of `union` as Redis stores them: one member for each key and element."""

from typing import Any

import numpy as np

from hashfold.columns.nested import Lists, offsets_of
from hashfold.columns.order import sort_order
from hashfold.columns.python import read_objects
from hashfold.redis import texts


def encode(fields: list[bytes], sets: Any) -> tuple[list[bytes], dict[str, str]]:
    """The members for each field's set in a `Lists`, and the facts about their type."""
    elements, facts = texts.encode(sets.elements.to_python(), "element")
    owners = np.repeat(np.array(fields, object), np.diff(sets.offsets)).tolist()
    return list(map(texts.ELEMENT.join, zip(owners, elements, strict=True))), facts


def decode(fields: list[bytes], members: set[bytes]) -> Lists:
    """Each field's elements, sorted. Keys that came after `fields` was read are left out."""
    places = {field: i for i, field in enumerate(fields)}
    pairs = [member.split(texts.ELEMENT) for member in members]
    pairs = [pair for pair in pairs if pair[0] in places]
    owners = [places[field] for field, _ in pairs]
    elements = [texts.decode(text) for _, text in pairs]
    is_tuple = bool(elements) and isinstance(elements[0], tuple)
    parts = list(map(list, zip(*elements, strict=True))) if is_tuple else [elements]
    order = sort_order([read_objects(column) for column in [owners, *parts]])
    lengths = np.bincount(np.array(owners, np.int64), minlength=len(fields))
    return Lists(offsets_of(lengths), read_objects(elements).take(order), are_sets=True)
