from collections.abc import Iterable
from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class Buffer:
    keys: list[Any]
    values: list[Any]
    capacity: int
    wants_values: bool
    folds_at_once: bool
    def extend(self, items: Iterable[Any]) -> None: ...
