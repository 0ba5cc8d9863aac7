"""Whatever the keys' distribution and layout make the engine do, the answer is the same."""

from collections import Counter

import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pytest

import hashfold as hf

# Each gives the number of the key in row i of n.
SHAPES = {
    "constant": lambda r, i, n: 7,
    "few": lambda r, i, n: r.randrange(5),
    "uniform": lambda r, i, n: r.randrange(n // 3),
    "zipf": lambda r, i, n: int(r.paretovariate(0.4)) % 10**6,
    "one hot key": lambda r, i, n: r.randrange(n) if r.random() < 0.3 else 3,
    "sorted": lambda r, i, n: i // 7,
    "descending": lambda r, i, n: (n - i) // 3,
    "clustered": lambda r, i, n: (i // 23) ** 2 % 61,
    "drifting": lambda r, i, n: i // 4 + r.randrange(30),
    "distinct": lambda r, i, n: i * 7919 % 100_003,
    "few, then many": lambda r, i, n: r.randrange(4 if i < n // 2 else n),
    "many, then few": lambda r, i, n: r.randrange(n if i < n // 2 else 4),
    "widens late": lambda r, i, n: r.randrange(20) if i < n - 9 else r.randint(-(2**22), 2**22),
    "widens both ways": lambda r, i, n: r.randint(-i, i) // 4,
}


def columns(*dtypes):
    return lambda keys: tuple(map(oracle.column, zip(*keys, strict=True), dtypes))


# Each gives the key for a number, and the column for a list of such keys.
LAYOUTS = {
    "small range": (lambda k: k, np.array),
    "int32 with missing": (lambda k: k if k % 5 else None, lambda ks: oracle.column(ks, np.int32)),
    "high bits": (lambda k: k << 40, np.array),
    "floats": (lambda k: 1e9 + k if k % 11 else oracle.NAN, np.array),
    "short strings": (str, np.array),
    "long strings": (lambda k: "p" * 200 + str(k), pa.array),
    "mixed strings": (
        lambda k: "é" * (k % 13) + str(k) if k % 17 else None,
        lambda ks: np.array(ks, np.dtypes.StringDType(na_object=None)),
    ),
    "categories": (str, pd.Categorical),
    "objects": (lambda k: (k, "x") if k % 2 else k, list),
    "two integers": (lambda k: (k // 8, k % 8), columns(np.int64, np.int8)),
    "three columns": (
        lambda k: (k % 3 or None, "s" * (k % 20), k << 35),
        columns(np.int16, np.dtypes.StringDType(), np.int64),
    ),
}
OPS = ["sum", "last", "argmin", "union", "list"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_path_equals_the_plain_loop(shape, layout, rng, thresholds):
    n_rows = rng.choice([200, 1000, 2500, 5000 if layout == "small range" else 600])
    to_key, to_column = LAYOUTS[layout]
    key_list = [to_key(SHAPES[shape](rng, row, n_rows)) for row in range(n_rows)]
    value_list = [rng.randrange(50) for _ in range(n_rows)]
    keys, values = to_column(key_list), np.array(value_list)
    groups = oracle.group_rows(key_list)
    answers = {op: oracle.fold(key_list, value_list, oracle.ANSWERS[op]) for op in OPS}
    expected = {key: tuple(answers[op][key] for op in OPS) for key in groups}
    threads = rng.randint(2, 4)

    for count in (1, threads):
        oracle.assert_folded(hf.fold(keys, threads=count), oracle.counts(key_list))
        oracle.assert_folded(hf.fold(keys, values, threads=count), answers["sum"])
        oracle.assert_folded(hf.fold(keys, values, OPS, threads=count), expected)

    table, merged = hf.Table(OPS, threads=threads), hf.Table(OPS, threads=threads)
    for rows in oracle.random_slices(rng, n_rows, 3):
        batch = oracle.take(keys, rows), values[rows]
        table.update(*batch)
        merged.merge(hf.Table(OPS, threads=threads).update(*batch))
    oracle.assert_folded(table.result(), expected, "batches")
    oracle.assert_folded(merged.result(), expected, "merges")
    totals = [answers["sum"][oracle.canonical(key)] for key in key_list]
    oracle.assert_column(table.lookup(keys)["sum"], totals)

    codes, uniques = hf.factorize(keys, threads=threads)
    oracle.assert_column(uniques, groups)
    assert oracle.group_rows(codes.tolist()) == dict(enumerate(groups.values()))

    if layout != "objects":
        in_order = {key: expected[key] for key in sorted(groups, key=oracle.sort_order)}
        oracle.assert_folded(hf.fold(keys, values, OPS, sort=True, threads=threads), in_order)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_call_gives_the_same_bits(shape, threads, rng, thresholds):
    keys = np.array([SHAPES[shape](rng, row, 4000) << 33 for row in range(4000)])
    values = np.array([rng.gauss(0, 1) * 10 ** rng.randrange(12) for _ in keys])
    results = [hf.fold(keys, values, ["sum", "var"], threads=threads).values for _ in range(5)]
    assert len({result["sum"].tobytes() + result["var"].tobytes() for result in results}) == 1


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda g, n: g.integers(0, 1000, n), id="small range"),
        pytest.param(lambda g, n: g.integers(0, 5000, n) << 40, id="in cache"),
        pytest.param(lambda g, n: g.integers(0, n, n) << 40, id="mostly distinct"),
        pytest.param(lambda g, n: g.zipf(1.1, n), id="zipf"),
        pytest.param(lambda g, n: np.arange(n) // 3 << 20, id="sorted"),
    ],
)
@pytest.mark.large
def test_input_large_enough_for_the_shipped_thresholds(draw):
    generator = np.random.default_rng(0)
    keys = draw(generator, 1_500_000)
    values = generator.integers(-1000, 1000, len(keys))
    uniques, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    for threads in (1, 3):
        result = hf.fold(keys, values, ["sum", "first"], threads=threads)
        assert np.array_equal(result.keys, uniques[order])
        assert np.array_equal(result.values["sum"], np.bincount(codes, values)[order])
        assert np.array_equal(result.values["first"], values[first_rows[order]])


@pytest.mark.large
@pytest.mark.parametrize("n_keys", [70_000, 10**9])
def test_long_keys_outlive_their_input(n_keys):
    """Keys that are nearly all distinct are folded where they lie, and others are copied."""
    numbers = np.random.default_rng(0).integers(0, n_keys, 300_000).tolist()
    key_list = [f"https://example.org/{number}" for number in numbers]
    keys = np.array(key_list, "S")
    result, (codes, uniques) = hf.fold(keys, threads=2), hf.factorize(keys, threads=2)
    table = hf.Table("count", threads=2).update(keys)
    keys[:] = b"overwritten, and as long as the keys"
    expected = [(key.encode(), count) for key, count in Counter(key_list).items()]
    assert list(result.to_dict().items()) == list(table.items()) == expected
    assert uniques[codes].tolist() == [key.encode() for key in key_list]


@pytest.mark.large
def test_a_look_up_of_more_rows_than_one_window():
    generator = np.random.default_rng(0)
    keys = generator.permutation(200_000) << 30
    result = hf.fold(keys, keys + 1, "first")
    wanted = generator.integers(0, 400_000, 2_500_000) << 30
    expected = np.where(wanted < 200_000 << 30, wanted + 1, -1)
    assert np.array_equal(result.lookup(wanted, default=-1), expected)


@pytest.mark.large
@pytest.mark.parametrize("step", [1, 3 << 20, 1 << 44, 86_400 * 10**9])
def test_evenly_spaced_keys_whatever_multiplier_is_drawn(step):
    keys = np.random.default_rng(0).permutation(np.arange(12_000) % 3000) * step + (1 << 62)
    expected = list(Counter(keys.tolist()).items())
    for _ in range(60):
        assert list(hf.fold(keys).to_dict().items()) == expected


@pytest.mark.parametrize("q", [0, 0.001, 0.5, 0.9, 1])
@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda g, n: g.normal(size=n), id="floats"),
        pytest.param(lambda g, n: g.integers(0, 3, n), id="ties"),
        pytest.param(lambda g, n: np.arange(n)[::-1], id="descending"),
        pytest.param(lambda g, n: np.arange(n) % 21 * 100 + g.random(n), id="fools the sample"),
        pytest.param(lambda g, n: np.where(np.arange(n) == 77, np.nan, 1), id="one NaN"),
        pytest.param(lambda g, n: np.uint64(2**64 - 1) >> g.integers(0, 2, n, "u8"), id="greatest"),
    ],
)
def test_the_quantile_of_a_group_large_enough_to_be_sampled(draw, q):
    values = draw(np.random.default_rng(0), 10_000)
    (found,) = hf.fold(np.zeros(10_000), values, hf.folds.quantile(q)).values
    np.testing.assert_allclose(found, np.quantile(values.astype(float), q), rtol=1e-12)


@pytest.mark.parametrize("odd_one", [None, "é", "long " * 9, "\ud800", 1, b"x"])
@pytest.mark.parametrize("place", [0, 20_000, 49_999])
def test_a_list_read_on_several_threads(odd_one, place):
    keys = [f"k{row % 50}" for row in range(50_000)]
    keys[place] = odd_one
    assert list(hf.fold(keys, threads=3).to_dict().items()) == list(Counter(keys).items())


def test_object_keys_with_equal_hashes():
    keys = [(-1, -2), (-2, -1), (-1, -1), (-2, -1), (-2, -2), (-1, -2)] * 30
    assert len(set(map(hash, keys))) == 1
    table = hf.Table("count").update(keys[:3])
    with pytest.raises(TypeError, match="unhashable"):
        table.update([*keys, []])
    assert (-2, -2) not in table
    assert list(table.update(keys[3:]).items()) == list(Counter(keys).items())
