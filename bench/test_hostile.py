"""Key patterns that defeat weak hashes, each against random keys of its type and number."""

import numpy as np
import pytest

import hashfold as hf

from . import data
from .data import COUNTS
from .params import each

pytestmark = pytest.mark.extended
N_ROWS = 4_000_000


def long_strings(numbers, prefix="", suffix=""):
    distinct = np.arange(numbers.max() + 1) * 2654435761 % 10**10
    return data.spell(data.labels(distinct, 10, prefix, suffix), numbers)


def midnights(numbers):
    """Nanoseconds reach about 100,000 days on each side of 1970."""
    return (numbers % 200_000 - 100_000).astype("M8[D]").astype("M8[ns]")


# From group numbers: the hostile keys, then random keys that form the same groups.
PATTERNS = {
    "shifted": lambda i: (i << 40, data.scramble(i)),
    "offset-floats": lambda i: (1e9 + i, data.scramble(i) / 3),
    "midnights": lambda i: (midnights(i), (data.scramble(i % 200_000) >> 1).view("M8[ns]")),
    "equal-columns": lambda i: ((i, i), (data.scramble(i), data.scramble(~i))),
    "equal-wide-columns": lambda i: (
        (data.scramble(i),) * 2,
        (data.scramble(i), data.scramble(~i)),
    ),
    "common-prefix": lambda i: (long_strings(i, "x" * 200), long_strings(i, suffix="x" * 200)),
}


def race(case, hostile, random, n_rows):
    values = data.floats(n_rows)
    case.slowdown(
        "hostile keys",
        lambda: hf.fold(hostile, values).values,
        lambda: hf.fold(random, values).values,
        "random keys",
        limit=2,
    )


@each("pattern", PATTERNS)
@each("pool", ["1k", "1M"])
def test_hostile(case, pool, pattern):
    n_rows = case.rows(N_ROWS // 2 if pattern == "common-prefix" else N_ROWS)
    race(case, *PATTERNS[pattern](data.uniform(n_rows, COUNTS[pool])), n_rows)


def test_own_keys_fed_back(case):
    keys = hf.fold(data.random_keys(case.rows(N_ROWS), 10**9)).keys
    race(case, keys, np.random.default_rng(0).permutation(keys), len(keys))
