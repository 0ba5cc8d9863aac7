"""The column that `hashfold.words` gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from hashfold.columns.column import Column


class Words:
    """The words of a text. It reads as a sequence, and NumPy and Arrow take it as a column."""

    def __init__(self, column: Column) -> None:
        self.column = column

    def __len__(self) -> int:
        return len(self.column)

    def __iter__(self) -> Any:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        self.column = self.column.load()
        if isinstance(index, slice):
            return Words(self.column.take(np.arange(*index.indices(len(self)))))
        return self.column.take(np.array([index])).to_python()[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.column.to_numpy(), dtype)

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        from hashfold.columns.arrow import export_column

        return export_column(self.column).__arrow_c_array__()

    def tolist(self) -> list[Any]:
        return self.column.to_python()

    def __repr__(self) -> str:
        return f"<{len(self):,} words>"
