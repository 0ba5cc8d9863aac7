"""The arguments of `fold` and `factorize`: the forms of `op`, `size` and `sort`."""

import operator

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import ANSWERS, NAN, column

import hashfold as hf

KEYS = ["b", "a", "b"]
DATA = {"x": [1, 2, 4], "w": [3.0, 1.0, 1.0]}


@pytest.mark.parametrize(
    ("values", "op", "expected"),
    [
        (None, "sum", [2, 1]),
        (None, "count", [2, 1]),
        (None, {"rows": "count"}, {"rows": [2, 1]}),
        (3, "sum", [6, 3]),
        (np.float32(0.5), "sum", [1.0, 0.5]),
        (2**70, "sum", [2**71, 2**70]),
        (3, "list", [[3, 3], [3]]),
        (DATA["x"], "max", [4, 2]),
        (DATA["x"], ["max"], {"max": [4, 2]}),
        ((DATA["x"], DATA["w"]), "weighted_mean", [1.75, 2.0]),
        ((DATA["x"], DATA["w"]), ["min_by", "max_by"], {"min_by": [4, 2], "max_by": [1, 2]}),
        (
            DATA["x"],
            ["min", hf.folds.quantile(0.5), hf.folds.top(1), np.gcd, operator.mul],
            {
                "min": [1, 2],
                "quantile(0.5)": [2.5, 2.0],
                "top(1)": [[4], [2]],
                "gcd": [1, 2],
                "mul": [4, 2],
            },
        ),
        *[
            case
            for frame in (DATA, pd.DataFrame(DATA), pl.DataFrame(DATA), pa.table(DATA))
            for case in [
                (frame, "sum", {"x": [5, 2], "w": [4.0, 1.0]}),
                (
                    frame,
                    {"low": ("x", "min"), "rows": "count", "avg": (("x", "w"), "weighted_mean")},
                    {"low": [1, 2], "rows": [2, 1], "avg": [1.75, 2.0]},
                ),
            ]
        ],
        ({"x": [1, None, None]}, {"n": ("x", "count"), "m": "count"}, {"n": [1, 0], "m": [2, 1]}),
        ({"x": DATA["x"], "unread": object()}, {"total": ("x", "sum")}, {"total": [5, 2]}),
    ],
)
def test_forms_of_values_and_op(values, op, expected):
    for result in (hf.fold(KEYS, values, op), hf.Table(op).update(KEYS, values).result()):
        assert result.keys.tolist() == ["b", "a"]
        if isinstance(expected, dict):
            actual = [(name, oracle.plain(part)) for name, part in result.values.items()]
            assert actual == list(expected.items())
        else:
            assert oracle.plain(result.values) == expected


@pytest.mark.parametrize("op", ANSWERS)
def test_size_gives_every_key_a_row(op, rng, thresholds):
    for size, n_rows in [(9, 500), (700, 500), (3, 0)]:
        keys = [rng.randrange(1, size - 1) for _ in range(n_rows)]
        values = [rng.choice([-1, 1, 1, None]) for _ in keys]
        data = column(values, np.int64)
        if op in oracle.TWO_COLUMNS:
            values = [(value, row + 1) for row, value in enumerate(values)]
            data = data, np.arange(n_rows) + 1
        found = oracle.fold(keys, values, ANSWERS[op])
        expected = {key: found.get(key, ANSWERS[op]({})) for key in range(size)}
        result = hf.fold(np.array(keys, np.int32), data, op, size=size, threads=rng.randint(1, 4))
        oracle.assert_folded(result, expected)


@pytest.mark.parametrize("build", [list, np.uint8, np.uint64, pa.array, pd.Series, pl.Series])
def test_size_counts_as_bincount_does(build):
    assert hf.fold(build([2, 0, 2]), size=300).values.tolist() == [1, 0, 2] + [0] * 297


@pytest.mark.parametrize("stray", [-1, 50, 2**32, -(2**63), None])
@pytest.mark.parametrize("row", [0, 2999])
def test_size_refuses_any_other_key(stray, row, thresholds):
    keys = [number % 50 for number in range(3000)]
    keys[row] = stray
    with pytest.raises(ValueError, match="size"):
        hf.fold(column(keys, np.int64), size=50, threads=2)


@pytest.mark.parametrize(
    ("in_order", "build"),
    [
        ([-(2**63), -1, 0, 2**63 - 1, None], column),
        ([0, 2**63, 2**64 - 1], np.uint64),
        ([-np.inf, -1.5, 0.0, np.inf, NAN, None], column),
        ([-1, 0.5, 2**70, NAN, None], list),
        ([*np.array([-5, 3, "NaT"], "M8[s]"), None], column),
        (["", "Z", "a", "a\0", "a\0b", "a\0c", "ab", "é", "\uffff", "😀", None], pa.array),
        ([b"", b"a", b"a\0", b"\x7f", b"\xff"], list),
        ([(1, "a"), (1, "b"), (2, "a")], list),
        (
            [(1.0, "a"), (1.0, None), (2.0, "a"), (NAN, "a"), (None, "a"), (None, "b")],
            lambda rows: tuple(map(pa.array, zip(*rows, strict=True))),
        ),
    ],
)
def test_sort(in_order, build, rng):
    ranks = rng.sample(range(len(in_order)), len(in_order))
    keys = build([in_order[rank] for rank in ranks])
    expected = {key: rank for rank, key in enumerate(in_order)}
    oracle.assert_folded(hf.fold(keys, ranks, sort=True), expected)
    oracle.assert_folded(hf.Table().update(keys, ranks).result(sort=True), expected)
    codes, uniques = hf.factorize(keys, sort=True)
    assert codes.tolist() == ranks
    oracle.assert_column(uniques, in_order)


def test_folding_by_codes_equals_folding_by_keys():
    keys, values = ["b", None, "a", "b", None], [1, 2, 3, 4, 5]
    codes, uniques = hf.factorize(keys)
    assert codes.dtype == np.int64
    assert oracle.plain(uniques) == ["b", None, "a"]
    assert hf.fold(codes, values, size=len(uniques)).values.tolist() == [5, 7, 3]


@pytest.mark.parametrize("op", ["first", "list", "sum"])
def test_a_result_shares_no_memory_with_the_input(op):
    keys, values = np.arange(5), np.arange(5)
    result = hf.fold(keys, values, op)
    before = result.to_dict()
    keys[:] = values[:] = 0
    assert result.to_dict() == before
