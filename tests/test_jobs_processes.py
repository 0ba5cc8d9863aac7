"""The process pool: its bounds, its files, and what is left when something dies."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import BrokenExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import hashfold as hf
from hashfold.jobs import chunks, exchange, schedule, store

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and process groups")


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    """Stand-ins for shared memory and the temporary directory, which must end up empty."""
    memory, disk = tmp_path / "memory", tmp_path / "disk"
    memory.mkdir()
    disk.mkdir()
    monkeypatch.setattr(store, "SHARED_MEMORY", str(memory))
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    yield memory, disk
    assert not list(tmp_path.glob("*/hashfold-*"))


def wait_until(condition):
    for _ in range(1500):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("waited in vain")


def assert_a_job_works():
    assert hf.run(range(10), lambda n: [("k", n)], "sum", workers=2)["k"] == 45


def test_folds_and_reducers_run_in_the_workers():
    def mapper(n):
        return [(key, 0) for key in range(50)]

    folders = hf.run(range(4), mapper, lambda a, b: os.getpid(), workers=2).values()
    reducers = hf.map_reduce(range(4), mapper, lambda key, _: [(os.getpid(), key)], workers=2)
    assert os.getpid() not in {*folders, *dict(reducers)}


def test_a_slow_input_does_not_idle_the_other_worker(tmp_path):
    def mapper(n):
        (tmp_path / str(n)).touch()
        while n == 0 and not (tmp_path / "199").exists():
            time.sleep(0.01)
        yield "k", n

    assert hf.run((n for n in range(200)), mapper, "list", workers=2)["k"] == list(range(200))


def test_reading_ahead_of_a_slow_input_is_bounded(monkeypatch):
    def mapper(n):
        if n == 0:
            time.sleep(0.5)
            raise LookupError
        return []

    monkeypatch.setattr(chunks, "MAX_INPUTS", 10)
    monkeypatch.setattr(schedule, "MAX_WAITING_TASKS", 4)
    inputs = itertools.count()
    with pytest.raises(LookupError):
        hf.run(inputs, mapper, "sum", workers=2)
    assert next(inputs) <= 10 * 2 * (4 + schedule.TASKS_IN_FLIGHT)


@pytest.mark.parametrize("op", ["max", lambda a, b: max(a, b)], ids=["typed", "objects"])
def test_files_do_not_pile_up(op, tmp_path, monkeypatch):
    def mapper(_):
        n_files = sum(len(os.listdir(folder)) for folder in tmp_path.glob("*/hashfold-*"))
        return [(key, n_files) for key in range(100)]

    monkeypatch.setattr(chunks, "MAX_INPUTS", 1)
    monkeypatch.setattr(schedule, "MAX_WAITING_TASKS", 2)
    monkeypatch.setattr(exchange, "MIN_WAVE_BYTES", 0)
    assert hf.run(range(150), mapper, op, workers=2)[0] < 40


@pytest.mark.large
def test_a_large_shuffle_without_shared_memory(places):
    places[0].rmdir()
    keys = np.arange(1_600_000)
    table = hf.run(range(4), lambda n: hf.Batch(keys, keys + n), "sum", workers=2)
    np.testing.assert_array_equal(table.result().keys, keys)
    np.testing.assert_array_equal(table.result().values, 4 * keys + 6)


@pytest.mark.parametrize(("free", "fails"), [(64, False), (33, False), (64, True)])
def test_full_shared_memory_spills_to_disk(free, fails, places, monkeypatch):
    """The device may be seen to be short of room, or fill up in mid-write."""
    usage = psutil.disk_usage(".")._replace(total=64 << 20, free=free << 20)
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: usage)
    real_open = Path.open

    def open_until_full(path, mode):
        if fails and mode == "wb" and places[0] in path.parents:
            path.touch()
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode)

    monkeypatch.setattr(Path, "open", open_until_full)
    value = bytes(2 << 20)
    with store.open_store() as files:
        path = files.put(value)
        assert path.parent == (files.memory if free == 64 and not fails else files.disk)
        assert store.take(path) == value
        assert not list(files.memory.iterdir())


def test_a_dead_worker_raises():
    def mapper(n):
        return os._exit(9) if n == 1 else time.sleep(3600)

    with pytest.raises(BrokenExecutor):
        hf.run(range(4), mapper, "sum", workers=2)
    assert_a_job_works()


def test_a_failure_stops_busy_workers():
    def mapper(entry):
        return 1 / 0 if entry[0] == 0 else time.sleep(3600)

    # Inputs this large are still on their way down the pipe when the workers are stopped.
    with pytest.raises(ZeroDivisionError):
        hf.run([(n, bytes(1 << 20)) for n in range(8)], mapper, "sum", workers=2)
    assert_a_job_works()


@pytest.mark.parametrize("locked", [False, True], ids=["loading", "dumping"])
def test_an_exception_that_does_not_pickle(locked):
    class Awkward(Exception):
        def __init__(self, message, detail):
            super().__init__(message)
            self.detail = detail

        def __reduce__(self):
            return type(self), (self.detail,)

    def mapper(n):
        raise Awkward("it broke", threading.Lock() if locked else 0)

    with pytest.raises(RuntimeError, match=r"Awkward.*it broke") as caught:
        hf.run([1], mapper, "sum", workers=2)
    assert "position 0" in caught.value.__notes__[0]
    assert "in mapper" in str(caught.value.__cause__)


def test_an_input_that_does_not_pickle():
    with pytest.raises(TypeError, match="positions 1 to 1"):
        hf.run([0, threading.Lock()], lambda _: [], "sum", workers=2)


def test_workers_follow_the_working_directory(tmp_path, monkeypatch):
    assert_a_job_works()
    monkeypatch.chdir(tmp_path)
    Path("note").write_text("here")
    table = hf.run(["note"], lambda name: [(Path(name).read_text(), 1)], "sum", workers=-1)
    assert dict(table) == {"here": 1}


@posix_only
def test_a_forked_child_can_run_jobs():
    script = """if True:
        import os, sys, hashfold as hf
        job = lambda: hf.run(range(10), lambda n: [("k", n)], "sum", workers=2)["k"]
        assert job() == 45
        if os.fork() == 0:
            os._exit(job())
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 45 == job()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


STUCK_IN_THE_SHUFFLE = """
import pathlib, sys, time
import hashfold as hf
from hashfold.jobs import store

def stuck(left, right):
    pathlib.Path(sys.argv[2]).touch()
    time.sleep(3600)

store.SHARED_MEMORY = sys.argv[1]
hf.run(range(4), lambda n: [("k", n)], stuck, workers=2)
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@posix_only
@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_nothing_outlives_the_parent(ending, places, tmp_path):
    memory, disk = places
    parent = subprocess.Popen(
        [sys.executable, "-c", STUCK_IN_THE_SHUFFLE, memory, tmp_path / "merging"],
        env={**os.environ, "TMPDIR": str(disk)},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        # A shell starts background commands with Ctrl-C ignored, and that is inherited.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until((tmp_path / "merging").exists)
        children = psutil.Process(parent.pid).children(recursive=True)
        assert len(children) >= 2 and list(memory.iterdir())
        if ending == "ctrl-c":
            os.killpg(parent.pid, signal.SIGINT)
        else:
            parent.kill()
        wait_until(lambda: parent.poll() is not None and all(map(is_gone, children)))
    finally:
        parent.kill()
    assert not [*memory.iterdir(), *disk.iterdir()]


def test_without_locks_a_job_warns_and_runs_in_this_process(monkeypatch):
    def no_lock(*args, **kwargs):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def mapper(_):
        yield os.getpid(), 1

    monkeypatch.setattr("multiprocessing.context.BaseContext.Lock", no_lock)
    with pytest.warns(UserWarning, match="running in one process") as caught:
        table = hf.run(range(3), mapper, "sum", workers=2)
        pairs = hf.map_reduce(range(3), mapper, lambda pid, ones: [(pid, sum(ones))], workers=2)
    assert list(table.items()) == pairs == [(os.getpid(), 3)]
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_a_failure_spares_another_running_job():
    def inputs():
        yield 1
        with pytest.raises(ZeroDivisionError):
            hf.run([0], lambda n: 1 / n, "sum", workers=2)
        yield hf.run([1, 1], lambda n: [("k", n)], "sum", workers=3)["k"]

    assert hf.run(inputs(), lambda n: [("k", n)], "sum", workers=2)["k"] == 3
