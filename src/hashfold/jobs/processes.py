"""The back end for `workers=`: a loky pool, whose values travel through a `Store`."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky

from hashfold.jobs.backend import Output, Step
from hashfold.jobs.failures import packing_errors
from hashfold.jobs.job import Job
from hashfold.jobs.store import Store, open_store, read, take

IDLE_SECONDS = 10
PARENT_POLL_SECONDS = 0.25

_kept_pool_is_taken = threading.Lock()


@dataclass
class Processes:
    executor: Executor
    store: Store
    job_path: Path
    workers: int
    buckets: int
    is_local: bool = True

    def submit(self, step: Step, runs: list[list[Path]], *args: Any) -> Future[Output]:
        return self.executor.submit(_call, self.store, self.job_path, step, runs, *args)

    def fetch(self, parts: list[Path]) -> list[Any]:
        return [take(path) for path in parts]


@contextmanager
def open_processes(job: Job, workers: int) -> Iterator[Processes]:
    if workers == -1:
        workers = loky.cpu_count()
    with open_store() as store:
        try:
            job_path = store.put(job)
        except Exception as error:
            error.add_note("while pickling the job's functions for the workers")
            raise
        with _pool(workers) as executor:
            try:
                yield Processes(executor, store, job_path, workers, buckets=workers)
            except BaseException:
                # Running tasks cannot be cancelled, and must not outlive the store.
                executor.shutdown(kill_workers=True)
                raise


@contextmanager
def _pool(workers: int) -> Iterator[Any]:
    """The kept pool; or a new one while another job has that, as a failure kills its pool."""
    if not _kept_pool_is_taken.acquire(blocking=False):
        with _start_pool(loky.ProcessPoolExecutor, workers) as executor:
            yield executor
        return
    try:
        yield _start_pool(loky.get_reusable_executor, workers)
    finally:
        _kept_pool_is_taken.release()


def _start_pool(make: Any, workers: int) -> Any:
    return make(
        workers,
        timeout=IDLE_SECONDS,
        initializer=_start_worker,
        # loky starts new workers when these change, so paths mean the same on both sides.
        initargs=(os.getpid(), os.getcwd(), tuple(sys.path)),
        # loky would take a large table for a leak, and restart its worker with a warning.
        env={"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)},
    )


# A mapper may close over a lot of data, so a worker loads it once.
_read_job = functools.lru_cache(maxsize=1)(read)


def _call(store: Store, job_path: Path, step: Step, runs: list[list[Path]], *args: Any) -> Output:
    with packing_errors():
        job: Job = _read_job(job_path)
        values = job.perform(step, [[take(path) for path in run] for run in runs], *args)
        paths = [store.put(value) for value in values]
        return Output(paths, sum(path.stat().st_size for path in paths))


def _start_worker(parent_pid: int, *_: object) -> None:
    # Ctrl-C reaches the whole process group; the parent answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    parent = multiprocessing.parent_process()
    if os.name == "nt" and parent is not None:
        parent.join()
    else:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
