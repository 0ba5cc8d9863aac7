from typing import Any

from numpy.typing import NDArray

from hashfold._kernels.kernel import Kernel

def quantiles(
    kernel: Kernel,
    offsets: NDArray[Any],
    words: NDArray[Any],
    q: float,
    is_span: bool,
    threads: int,
) -> NDArray[Any]: ...
def first_greatest(offsets: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]: ...
