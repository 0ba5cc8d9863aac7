"""Reading a `Folded`: look-ups, `largest`, conversions and display."""

import contextlib
import datetime
import pickle
from decimal import Decimal

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import NAN, column

import hashfold as hf

UTC_NOON = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
ZONED = pa.array([UTC_NOON], pa.timestamp("us", "Asia/Tokyo"))


@pytest.fixture(params=["Folded", "Table"])
def searchable(request):
    """Both things that have `lookup`."""
    if request.param == "Folded":
        return hf.fold
    return lambda keys, values=None, op="sum": hf.Table(op).update(keys, values)


def test_a_result_unpacks_but_is_no_tuple():
    result = hf.fold(["a", "b", "a"])
    keys, values = result
    assert (keys.tolist(), values.tolist()) == (["a", "b"], [2, 1])
    assert not isinstance(result, tuple)


def test_a_result_pickles():
    result = hf.fold(["a", None, "a"], [1, 2, 3], ["sum", "union"])
    result.lookup(["a"])
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("keys", "wanted", "rows"),
    [
        (np.array([5, 7]), [7, 6, 5, 7], [1, None, 0, 1]),
        (np.array([5, 7]), [], []),
        (np.array([], int), [1], [None]),
        (np.int8([1, -1]), np.array([257, 255, -1]), [None, None, 1]),
        (np.array([-1, 3]), np.uint64([2**64 - 1, 3]), [None, 1]),
        (np.array([1, 2]), np.array([1.5, 2.0, NAN]), [None, 1, None]),
        (np.array([2**53 + 1]), np.array([2.0**53]), [None]),
        (np.array([2.0**53]), np.array([2**53 + 1, 2**53]), [None, 0]),
        (np.float32([0.1, 0.5]), np.array([0.1, 0.5]), [None, 1]),
        (np.array([1, 2]), ["1", 2, 2**70, None], [None, 1, None, None]),
        (np.array([1, 2]), np.array(["1"]), [None]),
        (np.array(["ab", "c"]), np.array(["abc", "c"]), [None, 1]),
        (np.array(["ab", "c"]), np.array([b"c"]), [None]),
        (np.array(["ab", "c"]), pd.Categorical(["c", "z"]), [1, None]),
        (pa.array(["x" * 30, None]), [None, "x" * 30, "x" * 31], [1, 0, None]),
        (np.array([0.0, NAN]), np.array([-NAN, -0.0]), [1, 0]),
        (np.array([1], "M8[s]"), np.array([1000, 1001, 1], "M8[ms]"), [0, None, None]),
        (np.array([1], "M8[s]"), np.array([1]), [None]),
        (([1, 1], ["a", "b"]), ([1, 2, 1], ["b", "b", "a"]), [1, None, 0]),
        ({"x": [1, 2], "y": [2, 1]}, {"y": [1], "x": [2]}, [1]),
    ],
)
def test_lookup_matches_equal_keys_only(searchable, keys, wanted, rows):
    found = searchable(keys, hf.factorize(keys)[0], "first").lookup(wanted)
    assert oracle.plain(found) == rows


@pytest.mark.parametrize("default", [0, -1, 0.5, 1000, "none"])
def test_lookup_gives_the_default_unchanged(searchable, default):
    found = searchable(["a"], np.int8([7]), "max").lookup(["z", "a"], default=default)
    assert oracle.plain(found) == [default, 7]


def test_a_default_does_not_stand_for_a_missing_value(searchable):
    found = searchable(["a"], column([None], "f8"), "max").lookup(["a", "z"], default=0.0)
    assert oracle.plain(found) == [None, 0.0]


def test_lookup_has_the_form_of_the_values(searchable):
    found = searchable(["a", "b", "a"], [1, 2, 3], ["sum", "list"]).lookup(["b", "a", "b"])
    assert oracle.plain(found) == [(2, [2]), (4, [1, 3]), (2, [2])]
    found = searchable(["a", "b"], np.array([[1, 2], [3, 4]])).lookup(["b", "z"])
    assert oracle.plain(found) == [(3, 4), (None, None)]


@pytest.mark.parametrize("n", [0, 1, 7, 500])
@pytest.mark.parametrize(
    ("pool", "dtype"),
    [
        ([-(2**63), 0, 5, 2**63 - 1], "i8"),
        ([0, 2**64 - 2, 2**64 - 1], "u8"),
        ([-np.inf, 1.5, np.inf, NAN], "f8"),
        (list(np.array([1, 2, "NaT"], "M8[s]")), "M8[s]"),
        ([True, False], "?"),
        (["a", "b", "ab"], "U2"),
        ([1, 2**70, NAN], object),
    ],
)
def test_largest(pool, dtype, n, rng):
    values = rng.choices([*pool, None], k=60)
    ranked = [row for row in enumerate(values) if oracle.sort_order(row[1])[0] == 0]
    ranked.sort(key=lambda row: row[1], reverse=True)
    result = hf.fold(np.arange(60), column(values, dtype), "first")
    oracle.assert_folded(result.largest(n), dict(ranked[:n]))


def test_largest_by_one_of_several_folds():
    result = hf.fold({"k": ["a", "b", "a"]}, [1, 5, 2], ["count", "sum", "list"])
    assert oracle.plain(result.largest(1, by="sum").values) == [(1, 5, [5])]
    assert oracle.plain(result.largest(1, by="count").keys) == [("a",)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((np.int8([1]), np.float32([2])), {1: 2.0}),
        ((np.array([True]),), {True: 1}),
        (((np.int8([1]), np.array(["a"])),), {(1, "a"): 1}),
        ((column([None, 1]), column([2, None]), "max"), {None: 2, 1: None}),
        (([1], np.int8([2]), ["min", "count"]), {1: {"min": 2, "count": 1}}),
        (([1], np.int8([2]), "union"), {1: {2}}),
        (([1], np.int8([2]), "intersection"), {1: {2}}),
        (([1, 1], column([2, None]), "list"), {1: [2, None]}),
        (([1], np.int8([2]), hf.folds.top(2)), {1: [2]}),
        ((np.array(["2024-01-01"], "M8[D]"),), {datetime.date(2024, 1, 1): 1}),
        ((np.array([1000], "M8[ns]"),), {datetime.datetime(1970, 1, 1, 0, 0, 0, 1): 1}),
        ((np.array([1], "M8[ns]"),), {np.datetime64(1, "ns"): 1}),
        ((np.array([2**40], "M8[s]"),), {np.datetime64(2**40, "s"): 1}),
        ((np.array([5], "m8[s]"),), {datetime.timedelta(seconds=5): 1}),
        ((ZONED, ZONED, "min"), {UTC_NOON: UTC_NOON}),
    ],
)
def test_to_dict_gives_python_objects(arguments, expected):
    assert repr(hf.fold(*arguments).to_dict()) == repr(expected)


def test_to_dict_keeps_near_times_apart():
    keys = column([1000, 1001, 1002, "NaT", None], "M8[ns]")
    assert len(hf.fold(keys).to_dict()) == 5


@pytest.mark.parametrize("by", [["city"], ["day"], ["when"], ["city", "day"]])
def test_to_pandas_matches_a_pandas_group_by(by, rng):
    frame = pd.DataFrame(
        {
            "city": rng.choices(["Oslo", "Rome", "Lima"], k=50),
            "day": rng.choices(range(4), k=50),
            "when": pd.to_datetime(rng.choices(range(3), k=50), unit="D", utc=True),
            "temp": rng.choices([1.5, 2.0, NAN], k=50),
        }
    )
    frame["when"] = frame["when"].dt.tz_convert("Asia/Tokyo")
    folds = {"low": ("temp", "min"), "n": ("temp", "count"), "latest": ("when", "max")}
    expected = frame.groupby(by, sort=False).agg(**folds)
    pd.testing.assert_frame_equal(hf.fold(frame[by], frame, folds).to_pandas(), expected)


def test_to_pandas_keeps_masked_integers_exact():
    values = column([2**62 + 1, None])
    frame = pd.DataFrame(hf.fold(values, values, "max").to_pandas())
    assert [frame.index.dtype, frame["max"].dtype] == ["Int64", "Int64"]
    assert frame.index.tolist() == frame["max"].tolist() == [2**62 + 1, pd.NA]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (([1, 1], [2, 3]), {"key": [1], "sum": [5]}),
        ((([1], ["a"]), [2.5], "max"), {"key_0": [1], "key_1": ["a"], "max": [2.5]}),
        ((pd.Series(["a"], name="city"), [2], ["min"]), {"city": ["a"], "min": [2]}),
        ((pl.Series("city", ["a"]), {"rain": [2]}), {"city": ["a"], "rain": [2]}),
        (({"k": ["a", None]}, column([None, 1]), "min"), {"k": ["a", None], "min": [None, 1]}),
        (([1, 1, 2], ["a", None, "b"], "list"), {"key": [1, 2], "list": [["a", None], ["b"]]}),
        (([1, 1], np.array([[1, 2], [3, 4]])), {"key": [1], "sum": [[4, 6]]}),
        ((np.array([], "i8"), np.array([], "f8")), {"key": [], "sum": []}),
    ],
)
def test_arrow_export(arguments, expected):
    result = hf.fold(*arguments)
    table = pa.table(result)
    table.validate(full=True)
    assert list(table.to_pydict().items()) == list(expected.items())
    assert pl.DataFrame(result).to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    "data",
    [
        *[pa.array([1, None, 0], kind) for kind in ("int8", "uint64", "float32", "date32")],
        *[pa.array([1, None], kind) for kind in (pa.duration("ms"), pa.timestamp("ns"))],
        pa.array([True, None, False]),
        ZONED,
    ],
    ids=lambda data: str(data.type),
)
def test_arrow_types_survive_a_round_trip(data):
    assert pa.table(hf.fold(data, data, "first")).equals(pa.table({"key": data, "first": data}))


@pytest.mark.parametrize("values", [["é" * 20, "", "a\0"], [b"\xff", b"a\0"], [Decimal("1.25")]])
def test_arrow_values_survive_a_round_trip(values):
    assert pa.table(hf.fold(pa.array([*values, None])))["key"].to_pylist() == [*values, None]


@pytest.mark.parametrize(
    ("ticks", "dtype"), [([0, 2**40], "M8[D]"), ([0, 2**62], "M8[h]"), ([1, 2], "M8[ps]")]
)
@pytest.mark.parametrize(
    "export",
    [lambda r: pa.table(r)["key"].unique(), lambda r: r.to_pandas().index.unique()],
    ids=["arrow", "pandas"],
)
def test_an_export_keeps_times_apart_or_refuses(export, ticks, dtype):
    result = hf.fold(np.array(ticks, dtype))
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        assert len(export(result)) == 2


@pytest.mark.parametrize("show", [repr, lambda result: result._repr_html_()], ids=["text", "html"])
class TestDisplay:
    def test_names_keys_and_values_appear(self, show):
        text = show(hf.fold({"city": ["Oslo", None]}, [417, None], ["max", "list"]))
        assert all(part in text for part in ("city", "Oslo", "max", "list", "417"))

    @pytest.mark.parametrize(
        "arguments",
        [
            (np.arange(20_000),),
            (["x" * 20_000],),
            (np.zeros(20_000), np.arange(20_000), "list"),
            ([0], np.ones((1, 20_000))),
            ([],),
        ],
    )
    def test_it_is_short(self, show, arguments):
        assert 0 < len(show(hf.fold(*arguments))) < 4000

    def test_control_characters_are_escaped(self, show):
        text = show(hf.fold({"\x1b[1m": ["\x1b[2J", "a\rb", "\ud800"]}))
        assert all(line.isprintable() for line in text.split("\n"))


def test_html_escapes_names_keys_and_values():
    result = hf.fold({"<u>": ["<i>&"]}, {"<b>": ["<s>"]}, "list")
    html = result._repr_html_()
    for tag in "uibs":
        assert f"<{tag}>" not in html
        assert f"&lt;{tag}&gt;" in html
