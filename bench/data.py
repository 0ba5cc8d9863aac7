"""Seeded inputs. Keys are drawn as group numbers and then spelled in the type a case needs."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

GCIDE = Path("/usr/share/dictd/gcide.dict.dz")
COUNTS = {"100": 100, "1k": 10**3, "10k": 10**4, "100k": 10**5, "1M": 10**6, "10M": 10**7}


def uniform(n_rows, n_keys, seed=0):
    return np.random.default_rng(seed).integers(0, n_keys, n_rows)


def zipf(n_rows, n_keys, seed=0):
    return np.random.default_rng(seed).zipf(1.2, n_rows) % n_keys


def ascending(n_rows, n_keys, seed=0):
    return np.sort(uniform(n_rows, n_keys, seed))


def clustered(n_rows, n_keys, seed=0):
    """Runs of equal keys, eight rows long on average."""
    run = np.cumsum(uniform(n_rows, 8, seed + 1) == 0)
    return uniform(run[-1] + 1, n_keys, seed)[run]


def drifting(n_rows, n_keys, seed=0):
    """A window of a twentieth of the keys that moves along them."""
    return (np.arange(n_rows) * n_keys // n_rows + uniform(n_rows, n_keys // 20 + 1, seed)) % n_keys


def scramble(numbers):
    """A random-looking int64 for each number, one to one: a pool of keys that needs no storage."""
    bits = numbers.astype(np.uint64)
    bits += 1
    for multiplier in 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9:
        bits *= multiplier
        bits ^= bits >> 31
    return bits.view(np.int64)


def random_keys(n_rows, n_keys, seed=0):
    return scramble(uniform(n_rows, n_keys, seed))


def floats(n_rows, seed=100):
    return np.random.default_rng(seed).random(n_rows) * 100


def labels(numbers, width, prefix="id", suffix=""):
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")
    return pc.binary_join_element_wise(prefix, digits, suffix, "")


def short_strings(n_keys):
    """Distinct strings of twelve bytes."""
    return labels(np.arange(n_keys) * 2654435761 % 10**10, 10)


def urls(n_keys):
    """Distinct strings of 35 to 60 bytes."""
    numbers = np.arange(n_keys)
    sites = labels(scramble(numbers) % 5000, 1, "https://www.site", ".example/")
    sections = pa.array(["a/", "news/world/", "shop/catalogue/item/"]).take(numbers % 3)
    return pc.binary_join_element_wise(sites, sections, labels(numbers, 1, "", ".html"), "")


def spell(vocabulary, numbers, form="arrow"):
    """The strings `vocabulary[numbers]` as an Arrow, dictionary or NumPy column."""
    if form == "category":
        return pa.DictionaryArray.from_arrays(pa.array(numbers, pa.int32()), vocabulary)
    if form in ("U", "StringDType"):
        dtype = str if form == "U" else np.dtypes.StringDType()
        return np.array(vocabulary.to_pylist(), dtype).take(numbers)
    if len(numbers) * pc.max(pc.binary_length(vocabulary)).as_py() >= 2**31:
        vocabulary = vocabulary.cast(pa.large_string())
    column = vocabulary.take(numbers)
    # Each row gets an object of its own, as it would from a parser.
    return column.to_numpy(zero_copy_only=False) if form == "object" else column


def with_missing(column, seed):
    """The column with 5% of its rows missing."""
    missing = uniform(len(column), 20, seed) == 0
    if isinstance(column, np.ndarray):
        return np.ma.MaskedArray(column, missing)
    return column.take(pa.array(np.arange(len(column)), mask=missing))


@cache
def gcide(scale):
    """Debian's copy of Webster's dictionary (40 MB), as documents of 1,000 lines."""
    if not GCIDE.exists():
        pytest.skip("needs the Debian package dict-gcide")
    lines = gzip.decompress(GCIDE.read_bytes()).decode("latin-1").split("\n")
    starts = range(0, min(len(lines), int(len(lines) * scale)), 1000)
    return ["\n".join(lines[start : start + 1000]) for start in starts]
