from typing import Any

from numpy.typing import NDArray

def take(data: NDArray[Any], rows: NDArray[Any], threads: int) -> NDArray[Any]: ...
