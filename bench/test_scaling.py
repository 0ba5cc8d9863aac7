"""How time grows with rows and keys, and how much of it more cores cannot shorten."""

from functools import partial

import numpy as np
import pytest
from loky import cpu_count

import hashfold as hf

from . import answers, data, groupby
from .data import COUNTS
from .frame import Frame
from .groupby import Query
from .params import each
from .report import milliseconds

pytestmark = pytest.mark.extended
N_ROWS = 10_000_000
# Each makes keys for so many rows, and names a fold.
LARGE = {
    "sum-100": (lambda n: data.random_keys(n, 100), "sum"),
    "sum-100k": (lambda n: data.random_keys(n, 100_000), "sum"),
    "sum-1M": (lambda n: data.random_keys(n, 1_000_000), "sum"),
    "sum-10M": (lambda n: data.random_keys(n, 10_000_000), "sum"),
    "sum-zipf": (lambda n: data.scramble(data.zipf(n, 2**62)), "sum"),
    "sum-urls-1M": (lambda n: data.spell(data.urls(10**6), data.uniform(n, 10**6)), "sum"),
    "sum-two-columns": (lambda n: tuple(data.random_keys(n, 1000, i) for i in (0, 1)), "sum"),
    "median-10k": (lambda n: data.random_keys(n, 10_000), "median"),
    "union-100k": (lambda n: data.random_keys(n, 100_000), "union"),
}


@each("pool", ["100", "10k", "1M"])
@each("rows", ["100k", "1M"])
def test_sort_and_hash(case, rows, pool):
    """With the numeric cases, which have ten million rows, this is the grid of test_memory.py."""
    n_rows = case.rows(COUNTS[rows])
    frame = Frame(k=data.random_keys(n_rows, COUNTS[pool]), v=data.floats(n_rows))

    def sort(frame, query):
        return {"numpy-sort": groupby.with_numpy(frame, query)}

    case.group_by("sort, fewer rows", frame, Query.parse("sum v by k"), peers=sort)


@each("pool", ["100", "10k", "1M"])
def test_tenfold(case, pool):
    n_rows = case.rows(N_ROWS)
    keys, values = data.random_keys(n_rows, COUNTS[pool]), data.floats(n_rows)
    more = partial(hf.fold, np.tile(keys, 10), np.tile(values / 10, 10))
    case.slowdown("ten times the rows", more, partial(hf.fold, keys, values), "a tenth", limit=11)


@each("name", LARGE)
def test_serial_share(case, name):
    """The serial share in Amdahl's law that would explain the speed-up on all cores."""
    n_cores, n_rows = cpu_count(), case.rows(N_ROWS)
    if n_cores == 1:
        pytest.skip("needs several cores")
    make_keys, op = LARGE[name]
    keys = make_keys(n_rows)
    fold = partial(hf.fold, keys, data.floats(n_rows), op)
    digest = partial(answers.digest, n_keys=len(keys) if isinstance(keys, tuple) else 1)
    together, alone = case.against_self(fold, partial(fold, threads=1), "one thread", digest)
    share = (n_cores * together / alone - 1) / (n_cores - 1)
    detail = f"{milliseconds(together)} on {n_cores} cores, {milliseconds(alone)} on one"
    case.cost("serial share", 100 * share, "%", None, detail)
