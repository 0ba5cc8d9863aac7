"""Chooses how key columns are packed into words.

A layout is a guess from a sample. The encoder checks each row against it, and a row that does not
fit leads to a wider layout.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from hashfold._keys import NO_FLAG, STAND_IN, Layout
from hashfold._sample import measure
from hashfold._source import Source
from hashfold.columns.types import ColumnType

_SAMPLES = 32
_TEXT_BITS = 120  # of a cell; its size comes after them
_WINDOW_BITS = 56  # what one load can reach, from any bit
_DIRECT_TEXT_SLOTS = 1 << 14
_CELL = (1 << 128) - 1


class Extent(NamedTuple):
    """The range of a column's numbers; for text, the bits that all cells have and that any has."""

    low: int
    high: int
    nullable: bool


class Field(NamedTuple):
    """See `Field` in `_keys.pxd`."""

    kind: str
    place: tuple[int, int]
    flag: tuple[int, int]
    bits: int = 64
    base: int = 0
    size_bits: int = 0
    window_start: int = 0
    fixed_mask: int = 0


def full_extent(type: ColumnType, nullable: bool = False) -> Extent:
    if type.kind in "TS":
        return Extent(0, _CELL, nullable)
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
    if type.kind in "TS":
        if known is not None:
            low, high = low & known.low, high | known.high
        return full if high >> _TEXT_BITS > 15 else Extent(low, high, nullable)
    if known is not None and known.low <= low and high <= known.high:
        return known._replace(nullable=nullable)
    if known is not None:
        low, high = min(low, known.low), max(high, known.high)
    margin = (high - low) // (16 if known is None else 2)  # a sample misses the extremes
    low, high = 0 if 0 <= low <= margin + 1 else low - margin, high + margin
    return full if high - low >= full.high - full.low else Extent(low, high, nullable)


def _window(extent: Extent) -> tuple[int, int, int]:
    """The bits needed for a text's size, and the start and end of those in which texts differ."""
    sizes, varying = divmod(extent.low ^ extent.high, 1 << _TEXT_BITS)
    start = max((varying & -varying).bit_length() - 1, 0)
    return 4 if sizes else 0, start, max(varying.bit_length(), start + 1)


def _bits(type: ColumnType, extent: Extent) -> int | None:
    """None for text that takes a cell of its own."""
    if type.kind not in "TS":
        return max((extent.high - extent.low).bit_length(), 1)
    size_bits, start, stop = _window(extent)
    return size_bits + stop - start if stop - start <= _WINDOW_BITS else None


def _text_field(extent: Extent, bits: int, place: tuple[int, int], flag: tuple[int, int]) -> Field:
    size_bits, start, stop = _window(extent)
    width = min(bits - size_bits, _WINDOW_BITS)
    start = min(max(start - (width - (stop - start) + 1) // 2, 0), _TEXT_BITS - width)
    free = ((1 << width) - 1) << start | ((1 << size_bits) - 1) << _TEXT_BITS
    return Field("s", place, flag, width + size_bits, extent.low, size_bits, start, _CELL ^ free)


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
    types: tuple[ColumnType, ...],
    extents: tuple[Extent, ...],
    direct_slots: int,
    may_guess: bool = True,
) -> Layout:
    needed = [_bits(type, extent) for type, extent in zip(types, extents, strict=True)]
    numbers = [bits for bits in needed if bits is not None]
    # A flag beside a full word would take a word of its own.
    stand_ins = [bits is None or (bits == 64 and may_guess) for bits in needed]
    flags = [
        1 for extent, stands in zip(extents, stand_ins, strict=True) if extent.nullable > stands
    ]
    n_texts = needed.count(None)
    direct_size = 1 << sum(numbers + flags)
    if any(type.kind in "TS" for type in types):  # their codes are sparse, and share cache sets
        direct_slots = min(direct_slots, _DIRECT_TEXT_SLOTS)
    if n_texts or direct_size > direct_slots:
        direct_size = 0
    places, width = _place(flags + numbers, 2 * n_texts)
    for spare in (
        () if direct_size else (64, 32, 20, 12, 8, 4, 2)
    ):  # free bits make a misfit less likely
        roomier = [min(bits + spare, 64) for bits in numbers]
        placed = _place(flags + roomier, 2 * n_texts)
        if placed[1] == width:
            numbers, places = roomier, placed[0]
            break

    flag_places, number_places = iter(places), zip(places[len(flags) :], numbers, strict=True)
    fields, text_word = [], 0
    for type, extent, least, stands in zip(types, extents, needed, stand_ins, strict=True):
        flag = (
            (NO_FLAG, 0) if not extent.nullable else (STAND_IN, 0) if stands else next(flag_places)
        )
        if least is None:
            fields.append(Field("T", (text_word, 0), flag))
            text_word += 2
            continue
        place, bits = next(number_places)
        if type.kind in "TS":
            fields.append(_text_field(extent, bits, place, flag))
        else:
            base = 0 if bits == 64 else extent.low - ((1 << bits) - (1 << least)) // 2
            fields.append(Field("f" if type.kind == "f" else "i", place, flag, bits, base))
    return Layout(fields, width, n_texts, direct_size, extents)
