from collections.abc import Sequence
from enum import IntEnum
from typing import final

from hashfold._kernels.kernel import Kernel
from hashfold._keys import Layout
from hashfold._source import Source

MAX_GROUPS: int

class Outcome(IntEnum):
    DONE = 0
    MISFIT = 1
    CROWDED = 2
    NO_MEMORY = 3

@final
class Feed:
    def __new__(
        cls, keys: list[Source], values: list[Source], wires: Sequence[tuple[int, int, bool]]
    ) -> Feed: ...
    @property
    def keys(self) -> list[Source]: ...
    @property
    def values(self) -> list[Source]: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def row_words(self) -> int: ...

@final
class Store:
    rows: int
    def __new__(
        cls, layout: Layout, kernels: tuple[Kernel, ...], sparse_slots: int, dense_size: int = -1
    ) -> Store: ...
    def borrow(self, keys: list[Source]) -> None: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def n_groups(self) -> int: ...
    @property
    def group_words(self) -> int: ...
    @property
    def holds_text(self) -> bool: ...
    @property
    def sharded(self) -> bool: ...
    @property
    def ascending(self) -> bool: ...
