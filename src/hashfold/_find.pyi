from typing import Any

from numpy.typing import NDArray

from hashfold._store import Feed, Store

def find(store: Store, feed: Feed, threads: int) -> tuple[NDArray[Any], bool]: ...
