"""The progress bar, which costs no import until it shows."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Any

QUIET_SECONDS = 2.0


def _is_watched() -> bool:
    in_notebook = "ipykernel" in sys.modules
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Progress:
    """Counts finished inputs on standard error. `show` is the user's `progress` argument."""

    def __init__(self, inputs: Iterable[Any], show: bool | None) -> None:
        self._enabled = _is_watched() if show is None else bool(show)
        self._total = length_hint(inputs) or None
        self._due = time.monotonic() + (QUIET_SECONDS if show is None else 0)
        self._bar: Any = None

    def __enter__(self) -> Progress:
        self.reach(0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def reach(self, n_done: int) -> None:
        if self._bar is not None:
            self._bar.update(n_done - self._bar.n)
        elif self._enabled and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=self._total, initial=n_done, unit=" inputs")

    def track(self, inputs: Iterable[Any]) -> Iterable[Any]:
        """The same inputs, each counted when the next is asked for."""
        return self._counted(inputs) if self._enabled else inputs

    def _counted(self, inputs: Iterable[Any]) -> Iterator[Any]:
        for n_done, item in enumerate(inputs, 1):
            yield item
            self.reach(n_done)
