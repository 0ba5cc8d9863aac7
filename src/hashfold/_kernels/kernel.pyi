from typing import Any, final

from numpy.typing import NDArray

EMPTY: int
WRAPPED: int

@final
class Kernel:
    @property
    def state_words(self) -> int: ...
    @property
    def record_words(self) -> int: ...
    def finish(
        self, states: NDArray[Any], threads: int
    ) -> tuple[NDArray[Any], NDArray[Any] | None]: ...
