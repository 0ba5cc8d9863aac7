"""Damage, exhaustion, signals, forks and threads end in an error or an answer, never a crash."""

import contextlib
import gc
import operator
import os
import pickle
import pickletools
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pytest
from isolation import in_subprocess

import hashfold as hf
from hashfold.engine import tuning

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")
measures_memory = pytest.mark.skipif(
    "HASHFOLD_SANITIZE" in os.environ or sys.platform != "linux",
    reason="needs Linux and the ordinary allocator",
)


def split_at_payload(table):
    """A table's pickle as what precedes its largest bytes object, that object, and the rest."""
    data = pickle.dumps(table, protocol=3)  # the last protocol with no frames to keep in step
    blobs = [(arg, op, at) for op, arg, at in pickletools.genops(data) if isinstance(arg, bytes)]
    payload, op, start = max(blobs, key=lambda blob: len(blob[0]))
    header = {"SHORT_BINBYTES": 2, "BINBYTES": 5}[op.name]
    return data[:start], payload, data[start + header + len(payload) :]


def damaged(rng, payload):
    at = rng.randrange(rng.choice([min(64, len(payload)), len(payload)]))
    head, tail = payload[:at], payload[at:]
    return rng.choice(
        [
            head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
            head + rng.choice([b"\0" * 8, b"\xff" * 8, rng.randbytes(8)]) + tail[8:],
            head + rng.randbytes(3) + tail,
            head + tail[1:],
            head,
            payload + b"\0",
        ]
    )


@in_subprocess
def test_a_damaged_pickle_is_refused():
    def load(before, payload, after):
        size = len(payload).to_bytes(4, "little")
        return pickle.loads(before + pickle.BINBYTES + size + payload + after)

    numbers = np.arange(300)
    tables = [
        hf.Table().update(numbers % 70, numbers),
        hf.Table(["union", "var", "list"]).update(["k" * (n % 40) for n in range(300)], numbers),
        hf.Table(operator.add).update([(n % 9, None) for n in range(300)], numbers.astype(str)),
    ]
    rng = random.Random(0)
    for table in tables:
        before, payload, after = split_at_payload(table)
        assert load(before, payload, after) == table
        deadline = time.monotonic() + 2
        for _ in range(1500):
            if (broken := damaged(rng, payload)) != payload:
                with pytest.raises((ValueError, pickle.UnpicklingError)):
                    load(before, broken, after)
            if time.monotonic() > deadline:
                break


@contextlib.contextmanager
def spare_memory(megabytes):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    cap = psutil.Process().memory_info().vms + megabytes * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@measures_memory
@pytest.mark.parametrize(
    ("text", "op", "threads"), [(False, "sum", 1), (False, "union", 2), (True, "list", 2)]
)
@in_subprocess
@pytest.mark.large
def test_running_out_of_memory(text, op, threads):
    values = np.arange(1_500_000)
    keys = np.strings.add(b"a long common prefix", values.astype("S7")) if text else values << 33
    failures = 0
    for megabytes in (1, 4, 12, 24, 48, 96):
        table = hf.Table(op, threads=threads)
        try:
            with spare_memory(megabytes):
                table.update(keys, values).result()
        except MemoryError:
            failures += 1
        try:
            result = table.result()
        except RuntimeError as error:
            assert "MemoryError" in str(error)
        else:
            assert result.keys.tolist() == keys[: table.rows].tolist()
    assert failures
    assert hf.fold([1, 1]).to_dict() == {1: 2}


@posix_only
@pytest.mark.parametrize(
    ("n_keys", "threads", "python"), [(10, 1, False), (300_000, 2, False), (10, 1, True)]
)
@in_subprocess
@pytest.mark.large
def test_ctrl_c_leaves_a_whole_prefix(n_keys, threads, python):
    period = np.arange(3_000_000) % n_keys
    endless = pa.chunked_array([pa.array(period << 33)] * 3000)
    ones = np.broadcast_to(1, len(endless))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for cpu_seconds in (0.3, 0.37):
        table = hf.Table((lambda a, b: a + b) if python else "sum", threads=threads)
        signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
        with pytest.raises(KeyboardInterrupt):
            table.update(endless, ones)
        assert 0 < table.rows < len(endless)
        laps, rest = divmod(table.rows, n_keys)
        totals = laps + (np.arange(min(n_keys, table.rows)) < rest)
        assert np.array_equal(table.result().values, totals)
        assert table.update(np.array([0]), np.array([1]))[0] == totals[0] + 1


@posix_only
@in_subprocess
@pytest.mark.large
def test_a_fold_after_a_threaded_fold_and_a_fork():
    keys = np.arange(2_000_000) % 1000 << 33
    table = hf.Table(threads=3).update(keys)
    expected = dict(table)
    if (child := os.fork()) == 0:
        signal.alarm(100)
        agree = False
        try:
            agree = hf.fold(keys, threads=3).to_dict() == expected and table.update(keys)[0] == 4000
        finally:
            os._exit(0 if agree else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("python", [False, True])
@in_subprocess
def test_one_table_from_many_threads(python):
    op = operator.add if python else "sum"
    keys, ones = np.arange(1000) << 33, np.ones(1000, int)
    table, other = (hf.Table(op, threads=2).update(keys, ones) for _ in range(2))

    def work(_):
        for _ in range(8):
            table.update(keys, ones).merge(other)
            # Only whole batches are ever seen, so all keys have the same total.
            assert len(set(table.result().values.tolist())) == 1
            assert len(set(table.lookup(keys).tolist())) == 1
            assert len(set(pickle.loads(pickle.dumps(table)).values())) == 1

    sys.setswitchinterval(1e-5)
    with tuning.lowered(), ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert (table.rows, set(table.values())) == (97_000, {97})


@in_subprocess
def test_two_tables_merging_each_other_do_not_deadlock():
    tables = [hf.Table("max").update(np.arange(2000), np.arange(2000)) for _ in range(2)]

    def work(pair):
        for _ in range(15):
            pair[0].merge(pair[1])

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [tables, tables[::-1]]))
    assert tables[0] == tables[1] == {n: n for n in range(2000)}


@in_subprocess
def test_user_code_that_meddles_with_the_fold():
    class Meddler:
        def __hash__(self):
            meddle()
            return 1

    def add(a, b):
        meddle()
        return a + b

    def grow():
        table.update(list(range(len(table), len(table) + 500)), [1] * 500)

    for action in ("clear", "grow", "read"):
        keys, table = [Meddler() for _ in range(20)] * 2, hf.Table(add)
        meddle = {"clear": keys.clear, "grow": grow, "read": table.result}[action]
        with contextlib.suppress(RuntimeError, ValueError):
            table.update(keys, [1] * 40)
            assert sum(table.values()) == table.rows


class Hostile:
    def __hash__(self):
        return 1

    def __eq__(self, other):
        raise KeyError("no comparing")


def exercise(key, value, numbers):
    """Calls that succeed and calls that fail, with Python objects and with arrays."""
    keys, values = [key, (key, 1), None] * 100, [value] * 300
    arrow = pa.array(numbers.astype("U30")).dictionary_encode()
    for op in ("first", "max", "union", "list", "mode", hf.folds.top(2), lambda a, b: b):
        table = hf.Table(op).update(keys, values)
        table.merge(pickle.loads(pickle.dumps(table))).result().lookup(keys)
        table.get(key)
    hf.Table(key=str).update(keys).result()
    pa.table(hf.fold((numbers, arrow), numbers, ["sum", "union", "median"], threads=2))
    hf.fold(numbers, sort=True).__arrow_c_stream__()
    hf.factorize(hf.words("some words " * 2000))
    for error, call in [
        (TypeError, lambda: hf.fold([*keys, []])),
        (KeyError, lambda: hf.fold([*keys, Hostile(), Hostile()])),
        (ZeroDivisionError, lambda: hf.fold(keys, values, lambda a, b: 1 / 0)),
        (TypeError, lambda: hf.fold(keys, values, lambda a, b: None)),
        (ValueError, lambda: hf.fold(arrow, values)),
        (ValueError, lambda: hf.fold(numbers, numbers, size=5)),
        (OverflowError, lambda: hf.fold(numbers * 0, numbers + 2**62).values),
    ]:
        with pytest.raises(error):
            call()


@pytest.mark.parametrize("make", [frozenset, "-".join], ids=["objects", "strings"])
def test_no_reference_is_leaked(make, thresholds):
    watched = make("key"), make("value"), np.arange(1000)

    def census():
        exercise(*watched)
        gc.collect()
        return [sys.getrefcount(item) for item in watched], pa.total_allocated_bytes()

    assert census() == census()


def test_a_table_in_a_cycle_is_collected():
    class Key:
        alive = True

        def __del__(self):
            Key.alive = False

    key = Key()
    key.table = hf.Table("first").update([key], [key])
    del key
    gc.collect()
    assert not Key.alive


@measures_memory
@in_subprocess
def test_no_memory_is_leaked():
    def footprint(n_calls):
        for _ in range(n_calls):
            exercise(frozenset("key"), frozenset("value"), np.arange(4000) << 33)
        gc.collect()
        return np.array([psutil.Process().memory_info().rss, sys.getallocatedblocks()])

    settled = footprint(20)
    resident, blocks = footprint(80) - settled
    assert resident < 2 * 2**20, resident
    assert blocks < 400, blocks
