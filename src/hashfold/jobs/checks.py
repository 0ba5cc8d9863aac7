"""Checks on the arguments that `run` and `map_reduce` share, made before any work starts."""

from __future__ import annotations

import os
import warnings
from numbers import Integral
from typing import Any


def check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {type(function).__name__}")


def usable_workers(workers: int) -> int:
    """1 where a pool cannot start: on Linux, its locks need a writable /dev/shm."""
    if workers != 1:
        import multiprocessing

        try:
            multiprocessing.get_context("fork" if os.name == "posix" else None).Lock()
        except OSError as error:
            warnings.warn(f"running in one process, as no lock can be made: {error}", stacklevel=3)
            return 1
    return workers


def check_job(inputs: Any, mapper: Any, workers: Any, client: Any) -> None:
    if not hasattr(inputs, "__iter__") and not hasattr(inputs, "__getitem__"):
        raise TypeError(f"inputs must be iterable, not {type(inputs).__name__}")
    check_callable("mapper", mapper)
    if isinstance(workers, bool) or not isinstance(workers, Integral):
        raise TypeError(f"workers must be an integer, not {type(workers).__name__}")
    if int(workers) < 1 and workers != -1:
        raise ValueError(f"workers must be positive, or -1 for one per CPU, not {workers}")
    if client is not None:
        if not hasattr(client, "nthreads"):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        if workers != 1:
            raise ValueError("give workers or client, not both: a cluster has its own workers")
