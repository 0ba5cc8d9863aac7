from typing import Any

from numpy.typing import NDArray

def pack(
    items: list[Any] | NDArray[Any], threads: int
) -> tuple[type, NDArray[Any], NDArray[Any] | None, list[Any]] | None: ...
