"""The one form in which groups travel: between tables, processes and machines, and to disk."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hashfold.columns.column import Array, Column, object_array, unflatten
from hashfold.columns.keys import KeyForm
from hashfold.columns.types import ColumnType
from hashfold.engine.plan import Output, Schema, Slot
from hashfold.engine.settings import Settings
from hashfold.folds.base import States
from hashfold.folds.records import Records

FORMAT_VERSION = 1
_MAGIC = b"hashfold"
_HEADER = struct.Struct("<8sQQQ")  # magic, version, checksum of all that follows, number of parts


@dataclass(frozen=True)
class Partial:
    """Keys and states, in first-seen order, of `rows` rows. It shares nothing with a table."""

    settings: Settings
    schema: Schema | None
    """None if no batch has been seen."""
    keys: list[Column]
    states: list[States]
    rows: int = 0
    vacant: frozenset[tuple[int, int]] = frozenset()
    """The `(slot, column)` inputs that have had no value, and so have fixed no type."""

    def __len__(self) -> int:
        return len(self.keys[0]) if self.keys else 0

    def __sizeof__(self) -> int:
        return self.nbytes

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        data = b"".join(self.dump())
        return Partial.load, (pickle.PickleBuffer(data) if protocol >= 5 else data,)

    @property
    def typed(self) -> bool:
        """Whether no state is a Python object."""
        return not any(isinstance(s, np.ndarray) and s.dtype == object for s in self.states)

    @property
    def nbytes(self) -> int:
        """An estimate: it leaves out long texts, and what objects refer to."""
        return sum(map(_size, [*self.keys, *self.states]))

    def take(self, groups: Array) -> Partial:
        keys = [column.take(groups) for column in self.keys]
        states = [part.take(groups) for part in self.states]
        return Partial(self.settings, self.schema, keys, states, self.rows, self.vacant)

    def dump(self) -> list[Any]:
        """Buffers that `load` reads when they are written end to end."""
        import cloudpickle
        import xxhash

        buffers: list[pickle.PickleBuffer] = []
        content = {
            "settings": self.settings.__reduce__()[1],
            "schema": _plain_schema(self.schema),
            "keys": list(map(_plain, self.keys)),
            "states": list(map(_plain, self.states)),
            "rows": self.rows,
            "vacant": sorted(self.vacant),
        }
        first = cloudpickle.dumps(content, 5, buffers.append)
        parts = [memoryview(first), *(buffer.raw() for buffer in buffers)]
        body: list[Any] = [struct.pack(f"<{len(parts)}Q", *map(len, parts))]
        for part in parts:
            body += [part, bytes(-len(part) % 8)]
        checksum = xxhash.xxh3_64(seed=len(parts))
        for part in body:
            checksum.update(part)
        return [_HEADER.pack(_MAGIC, FORMAT_VERSION, checksum.intdigest(), len(parts)), *body]

    @staticmethod
    def load(buffer: Any) -> Partial:
        """Typed keys and states stay in `buffer`. As with any pickle, you must trust its source."""
        first, *buffers = _checked_parts(memoryview(buffer).cast("B"))
        content = pickle.loads(first, buffers=buffers)
        return Partial(
            Settings(*content["settings"]),
            _restored_schema(content["schema"]),
            list(map(_restored, content["keys"])),
            list(map(_restored, content["states"])),
            content["rows"],
            frozenset(content["vacant"]),
        )


def _checked_parts(data: memoryview) -> Iterator[memoryview]:
    import xxhash

    if len(data) < _HEADER.size or data[:8] != _MAGIC:
        raise ValueError("this is not a stored hashfold table, or it is damaged")
    _, version, checksum, n_parts = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"the stored table has format version {version}, but this hashfold reads "
            f"{FORMAT_VERSION}: it is from a later release, or damaged"
        )
    if xxhash.xxh3_64_intdigest(data[_HEADER.size :], seed=n_parts) != checksum:
        raise ValueError("the stored table is damaged: its checksum does not match")
    start = _HEADER.size + 8 * n_parts
    for size in struct.unpack_from(f"<{n_parts}Q", data, _HEADER.size):
        yield data[start : start + size]
        start += size + -size % 8


def _size(part: Any) -> int:
    if isinstance(part, Records):
        return int(part.offsets.nbytes) + sum(map(_size, part.columns))
    if isinstance(part, Column):
        return len(part) * {"T": 16, "S": 16, "O": 64}.get(part.type.kind, 8)
    return int(part.nbytes) * (8 if part.dtype == object else 1)


# The stored form holds plain tuples, lists and arrays, so that classes here may change freely.


def _plain(part: Any) -> tuple[Any, ...]:
    if isinstance(part, Records):
        return "records", part.offsets, list(map(_plain, part.columns))
    if isinstance(part, Column):
        return "column", _plain_type(part.type), part.flatten()
    return ("objects", part.tolist()) if part.dtype == object else ("array", part)


def _restored(plain: tuple[Any, ...]) -> Any:
    if plain[0] == "records":
        return Records(plain[1], list(map(_restored, plain[2])))
    if plain[0] == "column":
        return unflatten(_restored_type(plain[1]), plain[2])
    return object_array(plain[1]) if plain[0] == "objects" else plain[1]


def _plain_type(type: ColumnType) -> dict[str, Any]:
    return type._asdict() | {"label": type.label and _plain_type(type.label)}


def _restored_type(plain: dict[str, Any]) -> ColumnType:
    return ColumnType(**plain)._replace(label=plain["label"] and _restored_type(plain["label"]))


def _plain_schema(schema: Schema | None) -> tuple[Any, ...] | None:
    return schema and (
        tuple(schema.key_form),
        list(map(_plain_type, schema.key_types)),
        list(map(tuple, schema.outputs)),
        schema.as_dict,
        [(slot.request, list(map(_plain_type, slot.types))) for slot in schema.slots],
    )


def _restored_schema(plain: tuple[Any, ...] | None) -> Schema | None:
    if plain is None:
        return None
    form, key_types, outputs, as_dict, slots = plain
    return Schema(
        KeyForm(*form),
        tuple(map(_restored_type, key_types)),
        tuple(Output(*output) for output in outputs),
        as_dict,
        tuple(Slot(request, tuple(map(_restored_type, types))) for request, types in slots),
    )
