"""Cutting the inputs into contiguous runs, one for each task.

The cuts follow the inputs' number and size and never a clock: they decide how float
sums are bracketed, and the same call must give the same bits.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import length_hint
from typing import Any

import cloudpickle

from hashfold.jobs.identity import PLAIN

MAX_INPUTS = 1 << 17
MAX_BYTES = 4 << 20
BLOCK_INPUTS = 256


@dataclass(frozen=True)
class Chunk:
    """Consecutive inputs, pickled in blocks."""

    positions: range
    blocks: list[bytes] = field(repr=False)

    def numbered(self) -> Iterator[tuple[int, Any]]:
        inputs = chain.from_iterable(map(pickle.loads, self.blocks))
        return enumerate(inputs, self.positions.start)


def cut(inputs: Iterable[Any], workers: int) -> Iterator[Chunk]:
    total = length_hint(inputs)
    remaining, start = iter(inputs), 0
    read = _read_stored if isinstance(inputs, list | tuple | range) else _read_lazy
    next_block = partial(read, remaining)
    while (chunk := _take(next_block, start, _chunk_length(start, total, workers))).positions:
        yield chunk
        start = chunk.positions.stop


def _chunk_length(start: int, total: int, workers: int) -> int:
    """Long chunks fold more before the shuffle; short ones let the workers end together."""
    if start < total:
        length = max((total - start) // (3 * workers), total // (12 * workers))
    else:
        # The end may come at any moment, so stay a small share of the work done so far.
        length = start // (4 * workers)
    return min(max(length, 1), MAX_INPUTS)


def _read_stored(inputs: Iterator[Any], count: int) -> list[Any]:
    return list(islice(inputs, count))


def _read_lazy(inputs: Iterator[Any], count: int) -> list[Any]:
    """Stops after an input that reading the next might change, as `itertools.groupby` does."""
    block = []
    for item in islice(inputs, count):
        block.append(item)
        if type(item) not in PLAIN and not (
            type(item) is tuple and PLAIN.issuperset(map(type, item))
        ):
            break
    return block


def _take(next_block: Callable[[int], list[Any]], start: int, length: int) -> Chunk:
    blocks = []
    count = nbytes = 0
    while count < length and nbytes < MAX_BYTES:
        # Blocks double from one input, so large inputs are noticed before many are read.
        block = next_block(min(count or 1, BLOCK_INPUTS, length - count))
        if not block:
            break
        blocks.append(_pickle(block, start + count))
        count += len(block)
        nbytes += len(blocks[-1])
    return Chunk(range(start, start + count), blocks)


def _pickle(block: list[Any], start: int) -> bytes:
    try:
        return cloudpickle.dumps(block)
    except Exception as error:
        last = start + len(block) - 1
        error.add_note(f"while pickling the inputs at positions {start} to {last} for a worker")
        raise
