from typing import Any

from numpy.typing import NDArray

from hashfold._kernels.kernel import Kernel

def neighbours(
    ranking: Kernel, offsets: NDArray[Any], words: NDArray[Any], places: NDArray[Any], threads: int
) -> NDArray[Any]: ...
def first_greatest(offsets: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]: ...
