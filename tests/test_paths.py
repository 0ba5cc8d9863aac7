"""Whatever the keys' distribution and layout make the engine do, the answer is the same."""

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
