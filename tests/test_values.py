"""Values that break group-by libraries, and the dtypes of results."""

import datetime
import operator
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import permutations
from math import inf

import numpy as np
import oracle
import pandas as pd
import pytest
from oracle import NAN, column

import hashfold as hf

NAT, FIVE_SECONDS = np.timedelta64("NaT", "s"), np.timedelta64(5, "s")


def results(op, values, skip_nan=False):
    """One group's result: folded whole, a row at a time, and merged from single rows."""
    keys = np.full(len(values), 77)
    yield hf.fold(keys, values, op, skip_nan=skip_nan)
    updated, merged = hf.Table(op, skip_nan=skip_nan), hf.Table(op, skip_nan=skip_nan)
    for row in range(len(values)):
        batch = keys[:1], values[row : row + 1]
        updated.update(*batch)
        merged.merge(hf.Table(op, skip_nan=skip_nan).update(*batch))
    yield updated.result()
    yield merged.result()


@pytest.mark.parametrize(
    ("op", "dtype", "values", "expected"),
    [
        ("sum", "i4", [2**30] * 2, 2**31),
        ("sum", "i8", [2**62, 2**62, -(2**62)], 2**62),
        ("sum", "i8", [-(2**63), -(2**63), 2**63 - 1, 1], -(2**63)),
        ("sum", "i8", [2**53, 1], 2**53 + 1),
        ("sum", "u8", [2**63, 2**63 - 1], 2**64 - 1),
        ("sum", "f4", [2**24, 1, 1, 1, 1], 16777220.0),
        *[("sum", "f8", order, inf) for order in permutations([inf, 1, 2])],
        ("sum", "f8", [inf, -inf], NAN),
        ("sum", "i8", [100, None, 1, None], 101),
        ("sum", "m8[s]", [NAT, FIVE_SECONDS], NAT),
        ("sum", "c16", [1 + 2j, 3j], 1 + 5j),
        ("sum", object, [2**62] * 4, 2**64),
        ("sum", object, [Decimal("0.1")] * 3, Decimal("0.3")),
        ("mean", "i8", [2**62] * 4, 2.0**62),
        ("mean", "u8", [2**64 - 1] * 3, 2.0**64),
        ("mean", "f2", [60000] * 2, 60000.0),
        ("mean", "f8", [inf, 1, 2], inf),
        ("mean", "M8[ns]", [2**62 + 1, 2**62 + 3], np.datetime64(2**62 + 2, "ns")),
        ("median", "M8[ns]", [2**62 + 1, 2**62 + 3], np.datetime64(2**62 + 2, "ns")),
        ("median", "i8", [2**63 - 1] * 2, 2.0**63),
        ("median", "f8", [1, inf, inf], inf),
        ("var", "f8", [1e9 + 1, 1e9 + 2, 1e9 + 3], 1.0),
        ("var", "i8", [2**60 + 1, 2**60 + 2, 2**60 + 3], 1.0),
        ("var", "u8", [2**64 - 1, 2**64 - 2, 2**64 - 3], 1.0),
        ("var", "i8", [-(2**63), 2**63 - 1], 2.0**127),
        ("var", object, [2**70 + 1, 2**70 + 2, 2**70 + 3], 1.0),
        ("var", "f8", [0.1] * 3, 0.0),
        ("var", "f8", [5], NAN),
        ("max", "u8", [2**64 - 1, 2**64 - 2], 2**64 - 1),
        ("max", "f8", [-inf, -inf], -inf),
        ("min", "i8", [2**63 - 1], 2**63 - 1),
        *[(op, "f8", xs, NAN) for xs in permutations([1, NAN, 3]) for op in ("min", "max")],
        ("min", object, ["a\0", "a", "a\0b"], "a"),
        ("argmax", "i8", [-(2**63)], 0),
        ("argmin", "f8", [None, inf, inf], 1),
        ("argmin", "f8", [1, NAN, -inf, NAN], 1),
        ("prod", "i8", [2**62, 2**62, 0], 0),
        ("prod", "i8", [2**62, 2, -1], -(2**63)),
        ("prod", "u8", [2**32 + 1, 2**32 - 1], 2**64 - 1),
        ("prod", object, [2**62] * 2, 2**124),
        ("nunique", "f8", [0.0, -0.0, NAN, -NAN], 2),
        ("mode", "i8", [3, 2, 2, 3], 3),
        (np.lcm, "i1", [64, 3], int(np.lcm(np.int8(64), np.int8(3)))),
    ],
)
def test_hard_values(op, dtype, values, expected):
    for result in results(op, column(values, dtype)):
        oracle.assert_column(result.values, [expected])


@pytest.mark.parametrize(
    ("op", "values", "expected"),
    [
        *[("max", order, 3.0) for order in permutations([1, NAN, 3])],
        ("argmax", [NAN, 2, 9], 2),
        ("argmax", [NAN], None),
        ("sum", [NAT, FIVE_SECONDS], FIVE_SECONDS),
        ("count", [NAN, 1], 1),
    ],
)
def test_skip_nan(op, values, expected):
    for result in results(op, np.array(values), skip_nan=True):
        oracle.assert_column(result.values, [expected])


def test_what_lies_beneath_a_mask_is_not_read():
    assert hf.fold([0, 0], np.ma.MaskedArray([1, 100], [False, True])).to_dict() == {0: 1}


@pytest.mark.parametrize(
    ("op", "dtype", "values"),
    [
        ("sum", "i8", [2**62] * 2),
        ("sum", "i8", [-(2**63), -1]),
        ("sum", "i8", [2**62] * 4),
        ("sum", "u8", [2**64 - 1, 1]),
        ("sum", "m8[ns]", [2**62] * 2),
        ("sum", "m8[ns]", [-(2**62)] * 2),  # the bits of NaT
        (np.add, "i8", [2**62] * 2),
        ("prod", "i8", [2**62, 2]),
        ("prod", "i8", [2**32] * 5),
        ("prod", "u8", [2**32] * 2),
    ],
)
def test_a_total_that_does_not_fit_names_its_key(op, dtype, values):
    with pytest.raises(OverflowError, match="Oslo"):
        hf.fold(["Rome"] + ["Oslo"] * len(values), np.array([1, *values], dtype), op).to_dict()


@pytest.mark.parametrize("threads", [1, 3])
def test_partial_totals_may_overflow_on_any_path(threads, rng, thresholds):
    half = [(rng.randrange(300) << 33, 2**63 - rng.randint(1, 99)) for _ in range(1500)]
    rows = half + [(key, 5 - value) for key, value in half]
    keys, values = zip(*rows, strict=True)
    result = hf.fold(np.array(keys), np.array(values), threads=threads)
    oracle.assert_folded(result, oracle.fold(keys, values, oracle.ANSWERS["sum"]))


@pytest.mark.parametrize("op", ["sum", operator.add])
@pytest.mark.parametrize(
    "values", [[2**62] * 4, [2**53, 1], [2**63, -1], [1, 2**70, 0.5, Fraction(1, 3)], [True, 2]]
)
def test_a_list_adds_as_python_does(op, values):
    for result in results(op, values):
        assert result.to_dict() == {77: sum(values)}


@pytest.mark.parametrize(
    ("ops", "dtypes"),
    [
        ("count nunique argmin argmax", {"u1": "i8", "f4": "i8", "U2": "i8"}),
        ("sum prod", {"?": "i8", "i1": "i8", "u1": "u8", "f2": "f8", "f4": "f8"}),
        ("sum mean median", {"m8[ms]": "m8[ms]"}),
        ("mean median", {"M8[D]": "M8[D]"}),
        ("mean var std median", {"i1": "f8", "u8": "f8", "f4": "f8"}),
        ("any all", {"?": "?", "i4": "?", "f8": "?"}),
        ("bit_and bit_or bit_xor", {"?": "?", "i1": "i1", "u2": "u2"}),
        (
            "min max first last mode union intersection list",
            {same: same for same in ["?", "i1", "u4", "f2", "f4", "M8[D]", "m8[h]", "U2", "S2"]},
        ),
        ("min list", {">i4": "=i4", "T": "T"}),
    ],
)
def test_result_dtypes(ops, dtypes):
    for op in ops.split():
        for given, expected in dtypes.items():
            for n_rows in (3, 0):
                keys, values = np.arange(n_rows), np.arange(n_rows).astype(given)
                result = hf.fold(keys, values, op).values
                flat = result.values if isinstance(result, hf.Ragged) else result
                assert type(flat) is np.ndarray, (op, given, n_rows)
                assert flat.dtype == np.dtype(expected), (op, given, n_rows)


@pytest.mark.parametrize("op", ["min", "first", "mean", "median", "mode"])
@pytest.mark.parametrize("dtype", ["f4", "m8[s]"])
def test_nan_lies_beneath_a_missing_result(op, dtype):
    result = hf.fold([0, 1], column([1, None], dtype), op).values
    assert result.mask.tolist() == [False, True]
    assert np.isnan(result.data[1])


@pytest.mark.parametrize("op", ["argmin", "argmax"])
def test_a_missing_row_number_cannot_be_used_as_an_index(op):
    values = column([1.0, None])
    rows = hf.fold([0, 1], values, op).values
    assert rows.mask.tolist() == [False, True]
    with pytest.raises(IndexError):
        values[rows.data]


NOON = datetime.datetime(2020, 1, 1, 12)
DAY, SECOND = np.datetime64("2020-01-01"), np.datetime64("2020-01-03T00:00:00")
EAST = datetime.timezone(datetime.timedelta(hours=2))


@pytest.mark.parametrize("op", ["mean", "median"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([NOON, None, NOON.replace(hour=14)], NOON.replace(hour=13)),
        ([NOON.date(), NOON], NOON.replace(hour=6)),
        ([datetime.date(2020, 1, 1), datetime.date(2020, 1, 3)], datetime.date(2020, 1, 2)),
        (
            [NOON.replace(tzinfo=EAST), NOON.replace(tzinfo=datetime.UTC)],
            NOON.replace(hour=11, tzinfo=datetime.UTC),
        ),
        ([datetime.timedelta(1), datetime.timedelta(2)], datetime.timedelta(1.5)),
        ([DAY, None, DAY + 2], datetime.date(2020, 1, 2)),
        ([DAY, SECOND], datetime.datetime(2020, 1, 2)),
    ],
)
def test_time_objects_have_a_middle(op, values, expected):
    assert [result.to_dict() for result in results(op, values)] == [{77: expected}] * 3


@pytest.mark.parametrize("other", [5, "a", datetime.timedelta(1), NOON.replace(tzinfo=EAST)])
def test_a_time_is_not_averaged_with_something_else(other):
    with pytest.raises(TypeError, match="do not mix"):
        hf.fold([0, 0], [NOON, other], "mean")


@pytest.mark.parametrize(
    "items",
    [
        [DAY, "a", 3, DAY],
        [DAY, DAY.astype("M8[s]"), None, DAY.item(), SECOND, SECOND.item()],
        [DAY, None, DAY],
        [FIVE_SECONDS, FIVE_SECONDS.astype("m8[ms]"), DAY],
    ],
)
def test_numpy_times_in_lists_keep_their_meaning_in_any_batches(items):
    counts, lists = hf.Table("count"), hf.Table("list")
    for item in items:
        counts.update([item])
        lists.update([0], [item])
    expected = repr(dict(Counter(items)))
    assert repr(counts.result().to_dict()) == repr(hf.fold(items).to_dict()) == expected
    assert repr(lists[0]) == repr(items)


def test_decimals_are_added_without_rounding():
    values = [Decimal(10**30), Decimal("0.01"), Decimal(-(10**30))]
    assert [result.values[0] for result in results("sum", values)] == [Decimal("0.01")] * 3


@pytest.mark.parametrize("op", ["min", "max", "mean", "median"])
@pytest.mark.parametrize("time", [pd.Timestamp(NOON), pd.Timestamp(NOON, tz="UTC")])
def test_the_nat_of_pandas_is_a_nan(op, time):
    for values in ([time, pd.NaT], [pd.NaT, time]):
        assert [r.to_dict()[77] for r in results(op, values, skip_nan=True)] == [time] * 3
    assert all(pd.isna(r.values[0]) for r in results(op, [time.tz_localize(None), pd.NaT]))


def test_time_objects_are_refused_by_a_table_of_numpy_times_without_harm():
    table = hf.Table("max").update([0], np.array([0], "M8[s]"))
    with pytest.raises(ValueError, match="cannot be merged"):
        table.merge(hf.Table("max").update([0], [NOON]))
    assert table.update([0], [NOON])[0] == NOON


@pytest.mark.parametrize(
    ("op", "values"),
    [
        ("max", [np.datetime64("9999-12-31"), np.datetime64(1, "ns")]),
        ("sum", [np.timedelta64(73_000, "D")] * 2 + [np.timedelta64(1, "ns")]),
    ],
)
def test_numpy_times_in_two_units_do_not_wrap(op, values):
    with pytest.raises((ValueError, OverflowError)):
        hf.fold([0] * len(values), values, op)
