from typing import Any, final

from numpy.typing import NDArray

from hashfold._store import Feed, Store

@final
class Lanes:
    def __new__(cls, store: Store, capacity: int) -> Lanes: ...
    @property
    def capacity(self) -> int: ...
    @property
    def n_waiting(self) -> int: ...
    def settle(self) -> None: ...
    def fold(
        self,
        feed: Feed,
        start: int,
        stop: int,
        n_lanes: int,
        group_limit: int,
        may_wait: bool = False,
        codes: NDArray[Any] | None = None,
    ) -> tuple[int, int]: ...
