"""Carrying an exception from a worker to the caller, even one that does not pickle."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cloudpickle

# Dask rebuilds an exception whose message is much longer than this, and loses its fields.
MAX_TRACEBACK_CHARS = 8000


class WorkerTraceback(Exception):
    """A worker's traceback: it carries the exception home, and is then shown as its cause."""

    summary: str
    notes: list[str]
    pickled: bytes = b""

    def original(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:
            error = RuntimeError(f"a worker raised {self.summary}, which does not survive pickling")
        # An exception with its own __reduce__ drops its notes.
        vars(error)["__notes__"] = self.notes
        return error


@contextmanager
def packing_errors() -> Iterator[None]:
    """In a worker: turn any exception into one that is sure to reach the caller."""
    try:
        yield
    except BaseException as error:
        packed = WorkerTraceback("\n" + traceback.format_exc()[-MAX_TRACEBACK_CHARS:].rstrip())
        packed.summary = repr(error)
        packed.notes = getattr(error, "__notes__", [])
        with suppress(Exception):
            packed.pickled = cloudpickle.dumps(error)
    else:
        return
    # Raised out here so as to have no context, which Dask would try to pickle too.
    raise packed


class UnpackingErrors:
    """In the caller: raise a worker's own exception. A generator could not raise StopIteration."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, WorkerTraceback):
            raise error.original() from WorkerTraceback(*error.args)
