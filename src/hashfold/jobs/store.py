"""Files through which the processes of one job exchange values, in shared memory if they fit."""

from __future__ import annotations

import mmap
import os
import pickle
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from loky.backend import resource_tracker

from hashfold.engine.partial import Partial

SHARED_MEMORY = "/dev/shm"

# A mapping holds a file descriptor, and a merge may read thousands of small pieces.
MIN_MAPPED_BYTES = 1 << 20


@dataclass(frozen=True)
class Store:
    """A job's two directories. The caller owns them, as a worker may exit at any time."""

    memory: Path | None
    disk: Path

    def put(self, value: Any) -> Path:
        if isinstance(value, Partial):
            buffers, suffix = value.dump(), ".partial"
        else:
            buffers, suffix = [cloudpickle.dumps(value)], ".pickle"
        name = uuid.uuid4().hex + suffix
        if self.memory is not None:
            nbytes = sum(memoryview(buffer).nbytes for buffer in buffers)
            # Another writer may take the space after the check; then the disk serves.
            with suppress(OSError):
                # Half is left for others, the pool's own semaphores among them.
                usage = shutil.disk_usage(self.memory)
                if usage.free - nbytes > usage.total // 2:
                    return _write(self.memory / name, buffers)
        return _write(self.disk / name, buffers)


def _write(path: Path, buffers: list[Any]) -> Path:
    # A write to a full device raises, where a store to a mapping would be a SIGBUS.
    try:
        with path.open("wb") as file:
            file.writelines(buffers)
    except OSError:
        path.unlink(missing_ok=True)
        raise
    return path


def read(path: Path) -> Any:
    with path.open("rb") as file:
        if path.suffix == ".pickle":
            return pickle.load(file)
        # Windows cannot remove a file while it is mapped.
        if os.name == "nt" or path.stat().st_size < MIN_MAPPED_BYTES:
            return Partial.load(file.read())
        return Partial.load(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def take(path: Path) -> Any:
    """Read a value for the last time. Its memory is freed with the last view of it."""
    value = read(path)
    path.unlink()
    return value


@contextmanager
def open_store() -> Iterator[Store]:
    with ExitStack() as stack:
        memory = None
        with suppress(OSError):
            memory = stack.enter_context(_directory(SHARED_MEMORY))
        yield Store(memory, stack.enter_context(_directory(None)))


@contextmanager
def _directory(parent: str | None) -> Iterator[Path]:
    path = tempfile.mkdtemp(prefix="hashfold-", dir=parent)
    # The tracker is a process of its own, and removes the directory if this one is killed.
    resource_tracker.register(path, "folder")
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
        resource_tracker.unregister(path, "folder")
