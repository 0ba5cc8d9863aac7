"""What a job needs from the place where its tasks run."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

# A reference to a value that stays with the workers. Each is used once.
Handle = Any

# `step(job, runs, *args)` runs in a worker and returns the values to keep there.
Step = Callable[..., list[Any]]


class Output(NamedTuple):
    """What a step left with the workers."""

    parts: list[Handle]
    nbytes: int


class Backend(Protocol):
    """Runs the steps of one job."""

    workers: int  # how many steps can run at once
    buckets: int  # how many ways a partial is split
    is_local: bool  # whether the caller shares memory with the workers

    def submit(self, step: Step, runs: list[list[Handle]], *args: Any) -> Future[Output]:
        """Start `step`, with the handles in `runs` replaced by their values."""

    def fetch(self, parts: list[Handle]) -> list[Any]:
        """Bring values to the caller."""
