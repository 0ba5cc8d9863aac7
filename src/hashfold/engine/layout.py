"""Chooses how key columns are packed into words.

A layout is a guess from a sample. The encoder checks each row against it, and a row that does not
fit leads to a wider layout.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from hashfold._keys import Layout, measure
from hashfold._source import Source
from hashfold.columns.types import ColumnType

_SAMPLES = 32
_PACKED_TEXT = 7  # bytes that fit one word, beside their number


class Extent(NamedTuple):
    """The range of a column's numbers, or of its texts' sizes."""

    low: int
    high: int
    nullable: bool


def full_extent(type: ColumnType, nullable: bool = False) -> Extent:
    bits = 1 if type.kind == "b" else 8 * type.dtype.itemsize if type.kind in "iu" else 64
    low = -(1 << bits - 1) if type.kind == "i" and bits < 64 else 0
    return Extent(low, low + (1 << bits) - 1, nullable)


def sample_extent(type: ColumnType, source: Source, start: int, known: Extent | None) -> Extent:
    """An extent for the rows from `start` on, which covers `known` too."""
    low, high, nullable = measure(source, start, _SAMPLES)
    nullable |= known is not None and known.nullable
    full = full_extent(type, nullable)
    if type.kind == "f":
        return full
    if low > high:  # all missing
        return Extent(0, 0, nullable) if known is None else known._replace(nullable=nullable)
    if known is not None and known.low <= low and high <= known.high:
        return known._replace(nullable=nullable)
    if known is not None:
        low, high = min(low, known.low), max(high, known.high)
    if type.kind in "TS":
        return Extent(0, high, nullable)
    margin = (high - low) // (16 if known is None else 2)  # a sample misses the extremes
    low, high = 0 if 0 <= low <= margin + 1 else low - margin, high + margin
    return full if high - low >= full.high - full.low else Extent(low, high, nullable)


def _bits(type: ColumnType, extent: Extent) -> int | None:
    """None for text that takes a cell of its own."""
    if type.kind in "TS":
        return 8 * extent.high + 3 if extent.high <= _PACKED_TEXT else None
    return max((extent.high - extent.low).bit_length(), 1)


def _place(sizes: list[int], first_word: int) -> tuple[list[tuple[int, int]], int]:
    """A word and a shift for each size, and the words used.

    Earlier columns get higher bits, so that sorted rows give ascending words.
    """
    used: list[int] = []
    places = []
    for size in reversed(sizes):
        word = next((i for i, bits in enumerate(used) if bits + size <= 64), len(used))
        if word == len(used):
            used.append(0)
        places.append((first_word + word, used[word]))
        used[word] += size
    return places[::-1], first_word + len(used)


@lru_cache(64)
def make_layout(
    types: tuple[ColumnType, ...], extents: tuple[Extent, ...], direct_slots: int
) -> Layout:
    needed = [_bits(type, extent) for type, extent in zip(types, extents, strict=True)]
    numbers = [bits for bits in needed if bits is not None]
    n_texts, flags = needed.count(None), [1] * sum(extent.nullable for extent in extents)
    direct_size = 1 << sum(numbers + flags)
    if n_texts or direct_size > direct_slots:
        direct_size = 0
    places, width = _place(flags + numbers, 2 * n_texts)
    for spare in () if direct_size else (64, 16, 8, 2):  # free bits make a misfit less likely
        roomier = [min(bits + spare, 64) for bits in numbers]
        placed = _place(flags + roomier, 2 * n_texts)
        if placed[1] == width:
            numbers, places = roomier, placed[0]
            break

    flag_places, number_places = iter(places), zip(places[len(flags) :], numbers, strict=True)
    fields, text_word = [], 0
    for type, extent, least in zip(types, extents, needed, strict=True):
        flag = next(flag_places) if extent.nullable else (-1, 0)
        if least is None:
            fields.append(("T", text_word, 0, 64, 0, *flag))
            text_word += 2
            continue
        place, bits = next(number_places)
        if type.kind in "TS":
            fields.append(("s", *place, min(bits, 8 * _PACKED_TEXT + 3), 0, *flag))
        else:
            base = 0 if bits == 64 else extent.low - ((1 << bits) - (1 << least)) // 2
            fields.append(("f" if type.kind == "f" else "i", *place, bits, base, *flag))
    return Layout(fields, width, n_texts, direct_size, extents)
