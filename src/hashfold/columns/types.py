"""What a column holds, and the type that two columns share."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

MAX_TEXT = 2**32 - 1  # bytes; a cell has 32 bits for the size
STRING = np.dtypes.StringDType()
WIDE: dict[str, np.dtype[Any]] = {
    kind: np.dtype(name)
    for kind, name in [("b", "i8"), ("i", "i8"), ("c", "i8"), ("u", "u8"), ("f", "f8")]
}
CELL_KINDS = dict(zip("biucfMmTS", "iiuifMMTT", strict=True))


class ColumnType(NamedTuple):
    kind: str
    """NumPy's "b", "i", "u", "f", "M", "m" or "O"; "T" str, "S" bytes, "c" category numbers."""
    dtype: np.dtype[Any]
    python: bool = False
    """The items were Python objects, so integers have no limit and never become floats."""
    boxed: bool = False
    """They were in an object array, and go back out in one."""
    zone: str | None = None
    categories: tuple[Any, ...] | None = None
    """The items' order, if it is not their natural one."""
    label: ColumnType | None = None
    """For category numbers, the type of what they stand for."""
    keeps_missing: bool = False
    """A fold stores the missing items too."""
    scale: int | None = None
    """The integers stand for decimals with this many places."""

    @property
    def wide(self) -> np.dtype[Any]:
        """The dtype of this type's 64-bit cells."""
        return WIDE.get(self.kind, self.dtype)

    def __str__(self) -> str:
        if self.kind == "c":
            return f"ordered categorical {self.categories!r:.80}"
        if self.scale is not None:
            return "decimal"
        if self.kind in "TS":
            return "str" if self.kind == "T" else "bytes"
        return f"{self.dtype}, {self.zone}" if self.zone else str(self.dtype)


@lru_cache(256)
def type_of(dtype: np.dtype[Any]) -> ColumnType:
    if dtype.kind in "TU":
        return ColumnType("T", dtype if dtype.isnative else dtype.newbyteorder())
    if dtype.kind in "biuMmS" or (dtype.kind == "f" and dtype.itemsize <= 8):
        return ColumnType(dtype.kind, dtype.newbyteorder("="))
    return OBJECT._replace(dtype=dtype.newbyteorder("=")) if dtype.kind in "fc" else OBJECT


OBJECT = ColumnType("O", np.dtype(object), python=True)
BOOL, INT, UINT, FLOAT, STR = (type_of(np.dtype(d)) for d in ("?", "i8", "u8", "f8", STRING))
BYTES = ColumnType("S", np.dtype(object), boxed=True)  # an `S` array would drop trailing zeros


def shared_types(old: ColumnType, new: ColumnType) -> list[ColumnType]:
    """The types that could hold both, the best first. The values decide whether they do."""
    if old == new:
        return [old]
    python, boxed = old.python or new.python, old.boxed or new.boxed
    kinds = {old.kind, new.kind}
    ordered = None not in (old.categories, new.categories)
    if "c" in kinds or (ordered and old.categories != new.categories):
        return []
    if old.scale != new.scale:
        return [OBJECT]
    if kinds & set("Mm"):
        if old.python and new.python:  # as if both had come in one list
            return [OBJECT]
        python = False
    if old.kind in "Mm" and new.kind == "O":  # as objects, a date and its midnight would differ
        return [old, *shared_types(old, old._replace(dtype=np.dtype(f"{old.kind}8[us]")))]
    if "O" in kinds or (len(kinds) == 2 and old.python and new.python):
        return [OBJECT]
    if kinds == {"T"} and not old.dtype.kind == new.dtype.kind == "U":
        dtypes = [old.dtype if old.dtype == new.dtype else STRING]
    elif kinds == {"S"} or kinds == {"T"} or kinds <= set("biuf"):
        dtypes = [np.promote_types(old.dtype, new.dtype)]
        if kinds == {"i", "u"} and dtypes[0].kind == "f":
            dtypes = [INT.dtype, UINT.dtype]
    elif len(kinds) == 1 and (old.zone is None) == (new.zone is None):
        try:
            dtypes = [np.promote_types(old.dtype, new.dtype)]
        except (TypeError, OverflowError):  # months and days, say
            return []
    else:
        return [OBJECT] if (old.python and old.boxed) or (new.python and new.boxed) else []
    categories = old.categories if ordered else None
    keeps_missing = old.keeps_missing or new.keeps_missing
    shared = ColumnType(
        old.kind, old.dtype, python, boxed, old.zone, categories, None, keeps_missing
    )
    return [shared._replace(kind=old.kind if len(kinds) == 1 else d.kind, dtype=d) for d in dtypes]
