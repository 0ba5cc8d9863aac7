"""The back end for `client=`: Dask holds the values, and recomputes any that it loses."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from weakref import WeakSet

import cloudpickle

from hashfold.jobs.backend import Output, Step
from hashfold.jobs.failures import packing_errors
from hashfold.jobs.job import Job

# Every piece is a Dask task, so the scheduler's work grows as chunks times buckets.
MAX_BUCKETS = 32

# A job this small goes with each task. Held once, it would draw the first tasks to one worker.
MAX_COPIED_BYTES = 1 << 16

# A Dask future of a step's values, and the index of one of them.
Place = tuple[Any, int]


class Cluster:
    is_local = False

    def __init__(self, job: Job, client: Any) -> None:
        threads = client.nthreads()
        # A cluster that scales on demand may have no workers yet.
        self.workers = sum(threads.values()) or 2
        self.buckets = min(len(threads) or 2, MAX_BUCKETS)
        self._client = client
        self._tasks: WeakSet[Any] = WeakSet()
        self._job: Any = cloudpickle.dumps(job)
        if len(self._job) > MAX_COPIED_BYTES:
            # A task, because scattered data would be lost with the worker that held it.
            self._job = self._start(pickle.loads, self._job)

    def submit(self, step: Step, runs: list[list[Place]], *args: Any) -> Future[Output]:
        parts = iter(self._parts([place for run in runs for place in run]))
        values = self._start(
            _call, step, self._job, [[next(parts) for _ in r] for r in runs], *args
        )
        output: Future[Output] = Future()
        # Dask keeps a callback after it has run, and that must not pin the values.
        pending = [(values, output)]

        def finish(sizes: Any) -> None:
            values, output = pending.pop()
            try:
                nbytes = sizes.result()
            except BaseException as error:
                output.set_exception(error)
            else:
                output.set_result(Output([(values, i) for i in range(len(nbytes))], sum(nbytes)))

        self._start(_sizes, values).add_done_callback(finish)
        return output

    def fetch(self, parts: list[Place]) -> list[Any]:
        return list(map(pickle.loads, self._client.gather(self._parts(parts))))

    def close(self) -> None:
        """Drop every task, even those that a traceback still refers to."""
        # Not Client.cancel: given tasks that depend on each other, it can cost the connection.
        for task in list(self._tasks):
            task.release()

    def _start(self, function: Callable[..., Any], *args: Any) -> Any:
        task = self._client.submit(function, *args, pure=False)
        self._tasks.add(task)
        return task

    def _parts(self, places: list[Place]) -> list[Any]:
        """Each part becomes a task's whole result, so that only it travels to its bucket."""
        if not places:
            return []
        tasks = self._client.map(operator.getitem, *zip(*places, strict=True), pure=False)
        self._tasks.update(tasks)
        return list(tasks)


def _call(step: Step, job: Job | bytes, runs: list[list[bytes]], *args: Any) -> list[bytes]:
    """Values are pickled within the task: Dask would retry for ever to send one that cannot be."""
    with packing_errors():
        loaded: Job = pickle.loads(job) if isinstance(job, bytes) else job
        values = loaded.perform(step, [list(map(pickle.loads, run)) for run in runs], *args)
        return list(map(cloudpickle.dumps, values))


def _sizes(values: list[bytes]) -> list[int]:
    return list(map(len, values))
