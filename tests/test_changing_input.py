"""Another thread writes to the input during a fold.

Which keys are seen is a race, and a refusal is fair. A crash, a lost row or a repeated key is not.
"""

import contextlib
import itertools
import operator
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from isolation import in_subprocess
from numpy.lib.stride_tricks import as_strided

import hashfold as hf
from hashfold.engine import tuning


@contextlib.contextmanager
def repeating(write):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            write()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        writer.result()


def flickering(array, other):
    """Swap the first items of `array` with `other` and back, millions of times a second.

    One NumPy call writes the same memory over and over, so the GIL does not slow it down.
    """
    states = np.stack([other, array[: len(other)]]).view(np.uint32)
    shape = (2_000_000 // states.size + 1, *states.shape)
    target = as_strided(array.view(np.uint32), shape, (0, 0, 4))
    return repeating(lambda: np.copyto(target, states))


def changing_offsets(rows):
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * 4
    buffers = map(pa.py_buffer, (offsets, (rows % 3).astype("S4")))
    keys = pa.Array.from_buffers(pa.binary(), len(rows), [None, *buffers])
    return offsets, np.array([2**30], np.int32), keys


def changing_views(rows):
    given = pa.array((rows % 3 + 10**17).astype("S20").tolist(), pa.binary_view()).buffers()
    views = np.frombuffer(given[1], np.int32).copy()
    keys = pa.Array.from_buffers(
        pa.binary_view(), len(rows), [None, pa.py_buffer(views), *given[2:]]
    )
    return views, np.array([18, 0, 0, 2**30], np.int32), keys


def long_bytes(rows):
    keys = (rows % 3 + 10**17).astype("S20")
    return keys, keys[1:9].copy(), keys


def changing_length(dtype, size):
    keys = np.full(512, "a" * size, dtype)
    return keys, np.full(8, "a" * (size - 1), dtype), keys


def in_place(keys, other):
    return keys, other, keys


# Each gives the memory that changes, what it changes to, and the keys that lie in it.
FLICKERS = {
    "the first of rising keys": lambda rows: in_place(2 * rows, np.array([1])),
    "few keys": lambda rows: in_place(rows % 3, rows[:64] % 5 << 40),
    "many keys": lambda rows: in_place(rows % 200 << 40, rows[:400] % 190 << 40),
    "long bytes": long_bytes,
    "a length of bytes": lambda _: changing_length("S4", 4),
    "a length of long bytes": lambda _: changing_length("S20", 20),
    "a length of str": lambda _: changing_length("U4", 4),
    "Arrow offsets": changing_offsets,
    "Arrow views": changing_views,
}


@pytest.mark.parametrize("name", FLICKERS)
@in_subprocess
@pytest.mark.large
def test_keys_that_change_between_two_reads(name):
    rows = np.arange(512)
    memory, other, keys = FLICKERS[name](rows)
    folds = [(None, "sum", lambda values: values), (rows, "list", operator.attrgetter("lengths"))]
    with flickering(memory, other):
        for thresholds in (contextlib.nullcontext, tuning.lowered):
            for values, op, counts_in in folds:
                deadline = time.monotonic() + 0.3
                while time.monotonic() < deadline:
                    with thresholds():
                        distinct, folded = hf.fold(keys, values, op, threads=2)
                    assert len(set(distinct.tolist())) == len(distinct)
                    assert (counts_in(folded).sum(), counts_in(folded).all()) == (len(rows), True)


@in_subprocess
@pytest.mark.large
def test_new_keys_that_change_to_the_first_in_a_large_index():
    keys = np.r_[np.arange(1024) % 7, 100:164, np.zeros(448, int)] << 40
    deadline = time.monotonic() + 1
    with flickering(keys[1024:], np.zeros(64, int)), tuning.lowered():
        tuning.TUNING.cache_bytes = 2**20
        while time.monotonic() < deadline:
            assert hf.fold(keys, threads=1).values.sum() == len(keys)


@in_subprocess
@pytest.mark.large
def test_factorize_gives_no_code_without_a_key():
    keys, numbers = np.arange(200_000) % 1000, itertools.count(1000)
    with repeating(lambda: keys.put(100_000, next(numbers))):
        for _ in range(40):
            with contextlib.suppress(ValueError):
                assert hf.factorize(keys, threads=1)[0].min() == 0


@pytest.mark.parametrize("lowered", [False, True])
@in_subprocess
@pytest.mark.large
def test_every_kind_of_column_changing(lowered):
    n_rows = 4000 if lowered else 200_000
    small = np.arange(n_rows) % 50
    wide = np.random.default_rng(0).integers(-(2**63), 2**63, n_rows)
    short, long = small.astype("U24"), wide.astype("U24")
    numbers, text, strings, boxed = small.copy(), short.copy(), short.astype("T"), short.astype("O")
    masked = np.ma.MaskedArray(numbers, small < 5)
    ragged = hf.Ragged(np.arange(n_rows + 1), small)

    def scribble():
        for new_numbers, new_text in ((wide, long), (small, short)):
            numbers[:], masked.mask[:], text[:] = new_numbers, new_numbers % 2, new_text
            strings[:500] = boxed[:500] = new_text[:500]

    calls = [
        lambda: hf.fold(numbers, threads=2).values.sum(),
        lambda: hf.fold(numbers, size=50, threads=2).values.sum(),
        lambda: hf.fold((numbers, masked), threads=2).values.sum(),
        lambda: hf.fold(small, masked, ["median", "list"], threads=2).values["list"].lengths.sum(),
        lambda: hf.fold(numbers, ragged, "list", threads=2).values.lengths.sum(),
        lambda: len(hf.factorize(numbers, threads=2)[0]),
        *[lambda k=keys: hf.fold(k, threads=2).values.sum() for keys in (text, strings, boxed)],
    ]
    with tuning.lowered() if lowered else contextlib.nullcontext(), repeating(scribble):
        for call in calls * 4:
            with contextlib.suppress(ValueError):
                assert call() == n_rows
