from collections.abc import Sequence
from typing import Any, final

NO_FLAG: int
STAND_IN: int

@final
class Layout:
    def __new__(
        cls, fields: Sequence[Any], width: int, n_texts: int, direct_size: int, extents: Any
    ) -> Layout: ...
    @property
    def width(self) -> int: ...
    @property
    def n_texts(self) -> int: ...
    @property
    def direct_size(self) -> int: ...
    @property
    def extents(self) -> Any: ...
