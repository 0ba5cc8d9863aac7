"""Keeping the workers busy with a bounded stretch of inputs, and their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import takewhile
from typing import Any

from hashfold.jobs.backend import Backend, Output
from hashfold.jobs.chunks import cut
from hashfold.jobs.progress import Progress
from hashfold.jobs.steps import map_step

# For each worker: one task running and one ready.
TASKS_IN_FLIGHT = 2
# For each worker: how much may finish, and wait, behind a slow task.
MAX_WAITING_TASKS = 64
MAX_WAITING_BYTES = 32 << 20

TICK_SECONDS = 0.5
FAILURE_GRACE_SECONDS = 2.0


def map_inputs(
    backend: Backend, inputs: Iterable[Any], progress: Progress, *, split_typed: bool
) -> Iterator[tuple[range, Output]]:
    """Fold the inputs chunk by chunk; yield each chunk's positions and output, in input order."""
    chunks = cut(inputs, backend.workers)
    window: deque[Future[Output]] = deque()
    positions: dict[Future[Output], range] = {}
    n_submitted = 0
    while True:
        running = {task for task in window if not task.done()}
        _raise_any_failure(window)
        progress.reach(n_submitted - sum(len(positions[task]) for task in running))
        if _has_room(window, running, backend.workers) and (chunk := next(chunks, None)):
            window.append(backend.submit(map_step, [], chunk, backend.buckets, split_typed))
            positions[window[-1]] = chunk.positions
            n_submitted = chunk.positions.stop
        elif not window:
            return
        elif window[0] in running:
            wait(running, TICK_SECONDS, FIRST_COMPLETED)
        else:
            yield positions.pop(window[0]), window.popleft().result()


def _has_room(window: Sequence[Future[Output]], running: set[Future[Output]], workers: int) -> bool:
    if len(window) < TASKS_IN_FLIGHT * workers:
        return True
    if window[0] not in running or len(running) >= TASKS_IN_FLIGHT * workers:
        return False
    waiting = [task.result().nbytes for task in window if task not in running]
    return len(waiting) < MAX_WAITING_TASKS * workers and sum(waiting) < MAX_WAITING_BYTES * workers


def _raise_any_failure(window: Sequence[Future[Output]]) -> None:
    earlier = list(takewhile(lambda task: not _has_failed(task), window))
    if len(earlier) < len(window):
        # One loop would stop at the first bad input, so give earlier tasks a moment to fail.
        wait(earlier, FAILURE_GRACE_SECONDS)
        next(filter(_has_failed, window)).result()


def _has_failed(task: Future[Output]) -> bool:
    return task.done() and task.exception() is not None
