"""One array for each group."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Ragged:
    """Arrays of different lengths, laid out as in CSR matrices and Arrow lists.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`. The set and list folds return one, and take
    one as their values.

    >>> rows = Ragged([0, 2, 2, 3], [7, 8, 9])
    >>> rows[0], rows.lengths
    (array([7, 8]), array([2, 0, 1]))
    >>> rows.tolist()
    [[7, 8], [], [9]]
    """

    __slots__ = ("offsets", "values")

    def __init__(self, offsets: ArrayLike, values: ArrayLike) -> None:
        given = np.asarray(offsets)
        self.values: NDArray[Any] = np.asanyarray(values)
        if isinstance(values, list) and len(set(map(type, values))) > 1:
            self.values = np.fromiter(values, object)  # NumPy would turn [1, "1"] into strings
        if given.ndim != 1 or len(given) == 0 or self.values.ndim != 1:
            raise ValueError("offsets and values must be 1-D, with at least one offset")
        if given.dtype.kind not in "iu":
            raise TypeError(f"offsets must be integers, not {given.dtype}")
        if given[0] < 0 or given[-1] > len(self.values) or (given[1:] < given[:-1]).any():
            raise ValueError(f"offsets must not fall, and must lie in 0 to {len(self.values)}")
        self.offsets: NDArray[np.int64] = given.astype(np.int64, copy=False)

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The length of each row."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise ValueError("a slice of a Ragged cannot have a step")
            return Ragged(self.offsets[start : max(start, stop) + 1], self.values)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"row {index} is out of range for {len(self)} rows")
        row = operator.index(index) % len(self)
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def tolist(self) -> list[list[Any]]:
        """The rows as lists, with None for masked elements."""
        items = self.values.tolist()
        return [items[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def __repr__(self) -> str:
        return f"Ragged(offsets={self.offsets!r}, values={self.values!r})"
