from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfold._store import Store

def gather(
    store: Store,
    key_dtypes: Sequence[np.dtype[Any]],
    state_dtypes: Sequence[np.dtype[Any]],
    threads: int,
    chosen: NDArray[Any] | None = None,
) -> tuple[list[tuple[NDArray[Any], NDArray[Any] | None]], list[NDArray[Any]]]: ...
def flatten(
    states: NDArray[Any], width: int, threads: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...
