"""A running `Table`: mapping reads, the key rule, snapshots, merges and changes of dtype."""

import copy
import datetime
import operator
import pickle
from collections.abc import Mapping, MutableMapping

import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pytest
from oracle import NAN, column

import hashfold as hf

REFUSED = (TypeError, ValueError)
ZONED = pa.array([1], pa.timestamp("s", "Asia/Tokyo"))


def update(table, op, keys, values=None):
    return table.update(keys, values)


def merge(table, op, keys, values=None):
    return table.merge(hf.Table(op).update(keys, values))


either_way = pytest.mark.parametrize("add", [update, merge])


def test_an_empty_table():
    table = hf.Table()
    assert (len(table), table.rows, list(table), table.result().to_dict()) == (0, 0, [], {})
    assert "a" not in table
    assert oracle.plain(table.lookup(["a"])) == [None]


def test_a_table_is_a_read_only_mapping():
    table = hf.Table().update(["b", "a", "b"], [1, 2, 3])
    assert isinstance(table, Mapping)
    assert not isinstance(table, MutableMapping)
    assert list(table.items()) == [("b", 4), ("a", 2)]
    assert table == dict(table) == {"a": 2, "b": 4}
    assert (len(table), table.rows, table.get("z"), table.get("z", 0)) == (2, 3, None, 0)
    with pytest.raises(KeyError, match="z"):
        table["z"]
    with pytest.raises(TypeError):
        table["a"] = 1


@pytest.mark.parametrize("op", ["sum", "mean", "median", "union", "list", ["min", "nunique"]])
@pytest.mark.parametrize(
    "keys",
    [
        column([1, None, 1], "i1"),
        np.array([2**64 - 1, 0, 0], "u8"),
        column([NAN, 0.1, None], "f4"),
        pa.array(["a", "b" * 30, None]),
        np.array([b"a", b"b", b"a"]),
        column([1000, 1001, "NaT"], "M8[ns]"),
        np.array([1, 2, 1], "M8[D]"),
        np.array([1, 2, 1], "m8[s]"),
        pa.array([1, 2, 1], pa.timestamp("s", "Asia/Tokyo")),
        [(1, NAN), "a", None],
        {"x": [1, 1, None], "y": ["a", "b", "a"]},
        {"x": [1, 2, 1]},
    ],
)
def test_each_key_of_to_dict_reads_its_value(keys, op):
    table = hf.Table(op).update(keys, column([1, 2, None]))
    expected = table.result().to_dict()
    assert repr(list(table)) == repr(list(expected))
    assert all(key in table for key in expected)
    assert repr([table[key] for key in expected]) == repr(list(expected.values()))


@pytest.mark.parametrize(
    ("keys", "present", "absent"),
    [
        (np.int8([1]), [1, 1.0, True, np.uint64(1)], [257, 1.5, "1", 2**70, None, (1,), NAN]),
        (np.uint64([2**64 - 1]), [2**64 - 1], [-1, 2.0**64]),
        (np.array([2.0**53, NAN]), [2**53, float("nan")], [2**53 + 1, None]),
        (np.array(["ab"]), ["ab", np.str_("ab")], ["abc", "ab\0", b"ab", "\ud800", 1]),
        (
            np.array([1], "M8[s]"),
            [np.datetime64(1000, "ms"), datetime.datetime(1970, 1, 1, 0, 0, 1)],
            [np.datetime64(1001, "ms"), 1, np.timedelta64(1, "s")],
        ),
        (([1], ["a"]), [(1, "a"), (1.0, "a")], [1, (1,), (1, "a", 2), ("a", 1)]),
    ],
)
def test_no_read_casts_a_key_to_make_it_match(keys, present, absent):
    table = hf.Table().update(keys)
    assert [key for key in present if key not in table] == []
    assert [key for key in absent if key in table] == []


def test_reading_one_key_finishes_one_state():
    finished = []
    op = hf.Fold(operator.add, finish=lambda state: finished.append(state) or state)
    assert hf.Table(op).update(range(100), range(100))[42] == 42
    assert finished == [42]


def test_an_overflow_leaves_the_table_usable():
    table = hf.Table().update(["big", "big", "small"], np.array([2**62, 2**62, 1]))
    for read in (table.result, lambda: table["big"], lambda: table.lookup(["big"])):
        with pytest.raises(OverflowError, match="big"):
            read()
    assert (table["small"], "big" in table, len(table)) == (1, True, 2)
    assert table.update(["big"], np.array([-1]))["big"] == 2**63 - 1


@pytest.mark.parametrize("build", [list, np.array, pa.array, pd.Categorical])
def test_a_key_rule_groups_under_the_first_spelling(build):
    table = hf.Table(key=str.casefold).update(build(["Ada", "bob", "ADA"]), [1, 2, 3])
    table = pickle.loads(pickle.dumps(table))
    table.merge(hf.Table(key=str.casefold).update(build(["BOB", "Cy"]), [10, 20]))
    table.update(build(["cy"]), [1])
    assert list(table.items()) == [("Ada", 4), ("bob", 12), ("Cy", 21)]
    assert table["aDa"] == 4
    assert oracle.plain(table.lookup(["CY", "dee"])) == [21, None]
    assert oracle.plain(table.result().lookup(["CY", "dee"])) == [21, None]


def test_a_key_rule_on_many_keys(rng, thresholds):
    keys = [rng.randrange(5000) for _ in range(2000)]
    table = hf.Table("list", key=lambda key: key % 700)
    for rows in oracle.random_slices(rng, len(keys), 3):
        table.update(np.array(keys)[rows], np.array(keys)[rows])
    groups = oracle.fold([key % 700 for key in keys], keys, oracle.ANSWERS["list"])
    oracle.assert_folded(table.result(), {group[0]: group for group in groups.values()})


@pytest.mark.parametrize("op", oracle.ANSWERS)
def test_snapshots_copies_and_merged_tables_stand_still(op, rng, thresholds):
    def batch(low):
        keys, values = (np.array(rng.choices(range(low, low + n), k=300)) for n in (200, 3))
        return keys, (values, values) if op in oracle.TWO_COLUMNS else values

    source = hf.Table(op).update(*batch(1))
    table = hf.Table(op).merge(source)
    snapshot, clone = table.result(), copy.copy(table)
    before = repr(snapshot.to_dict())
    table.update(*batch(0)).merge(source).update(*batch(2))
    for still in (snapshot, source.result(), clone.result()):
        assert repr(still.to_dict()) == before
    assert (source.rows, table.rows) == (300, 1200)


def test_writing_to_a_snapshot_does_not_reach_the_table():
    table = hf.Table("max").update(np.array([1, 2]), np.array([3.0, 4.0]))
    for array in table.result():
        if array.flags.writeable:
            array[:] = 0
    assert table == {1: 3.0, 2: 4.0}


def test_a_table_keeps_no_view_of_a_batch():
    keys, values = np.array([1, 2]), np.array([3, 4])
    table = hf.Table(["list", "median", "first"]).update(keys, values)
    keys[:] = values[:] = 0
    assert oracle.plain(table.lookup([1, 2])) == [([3], 3.0, 3), ([4], 4.0, 4)]


def test_a_table_merges_with_itself():
    table = hf.Table(["list", "argmax"]).update(["a", "a"], [1, 2])
    assert table.merge(table) is table
    assert (table.rows, table["a"]) == (4, {"list": [1, 2, 1, 2], "argmax": 1})


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"op": "sum"}, {"op": "max"}),
        ({"op": ["min"]}, {"op": ["min", "max"]}),
        ({"op": hf.folds.quantile(0.1)}, {"op": hf.folds.quantile(0.2)}),
        ({"op": lambda a, b: a + b}, {"op": lambda a, b: a * b}),
        ({}, {"skip_nan": True}),
        ({}, {"key": str.lower}),
        ({"key": str.upper}, {"key": str.lower}),
    ],
)
def test_tables_with_different_settings_do_not_merge(ours, theirs):
    table = hf.Table(**ours).update(["a"], [1])
    with pytest.raises(REFUSED):
        table.merge(hf.Table(**theirs).update(["a"], [1]))
    assert table.rows == 1


@pytest.mark.parametrize("op", ["sum", "var", "nunique", "mode", hf.folds.top(3), operator.add])
def test_stored_size_follows_keys_not_rows(op):
    keys = np.arange(1000) % 10
    table = hf.Table(op).update(keys, keys)
    size = len(pickle.dumps(table))
    for _ in range(30):
        table.update(keys, keys)
    assert len(pickle.dumps(table)) < size * 1.2


@either_way
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.int32([1, -1]), np.int64([2**40, -1]), {1: 1, -1: 2, 2**40: 1}),
        (np.int64([2**40, -1]), np.int8([-1]), {2**40: 1, -1: 2}),
        (np.uint8([255]), np.int8([-1]), {255: 1, -1: 1}),
        (np.array([1, 2]), np.array([2.0, 2.5]), {1.0: 1, 2.0: 2, 2.5: 1}),
        (np.float32([0.5, NAN]), np.array([0.5, 0.1, NAN]), {0.5: 2, NAN: 2, 0.1: 1}),
        (np.array(["abc"]), np.array(["abcdefghij", "abc"]), {"abc": 2, "abcdefghij": 1}),
        (np.array(["abc"]), pa.array(["abc", "x" * 30, None]), {"abc": 2, "x" * 30: 1, None: 1}),
        (pd.Categorical(["a", "b"]), pd.Categorical(["c", "b"]), {"a": 1, "b": 2, "c": 1}),
        (np.array([1], "M8[s]"), np.array([1000], "M8[ms]"), {np.datetime64(1, "s"): 2}),
        (np.array([1000], "m8[ms]"), np.array([1], "m8[s]"), {np.timedelta64(1, "s"): 2}),
        (np.array([1]), column([None, 1]), {1: 2, None: 1}),
        (np.array([], "f8"), np.array([2**62 + 1]), {2**62 + 1: 1}),
        (column([None], "f8"), np.array(["a"]), {None: 1, "a": 1}),
        (np.array(["a"]), column([None], "f8"), {"a": 1, None: 1}),
        ([1, 2], ["a", 1, 2**70], {1: 2, 2: 1, "a": 1, 2**70: 1}),
        ([2**53 + 1], [0.5], {2**53 + 1: 1, 0.5: 1}),
        ({"x": [1], "y": [2]}, {"y": [2, 1], "x": [1, 2]}, {(1, 2): 2, (2, 1): 1}),
        ((np.int8([1]), ["a"]), ([1, 999], ["a", "b"]), {(1, "a"): 2, (999, "b"): 1}),
    ],
)
def test_keys_widen(add, first, second, expected):
    table = add(hf.Table().update(first), "sum", second)
    oracle.assert_folded(table.result(), expected)


@either_way
@pytest.mark.parametrize("op", ["sum", "min", "last", "argmax", "var", "median", "union", "list"])
@pytest.mark.parametrize(
    "dtypes", [("i1", "i8"), ("u1", "i2"), ("i4", "f8"), ("f8", "i4"), ("f4", "f8"), ("?", "i8")]
)
def test_keys_and_values_widen_in_a_large_table(add, op, dtypes, rng, thresholds):
    keys = [np.array(rng.choices(range(-99, 99), k=300), dtype) for dtype in ("i2", "f8")]
    values = [(np.array(rng.choices(range(90), k=300)) * 1.25).astype(dtype) for dtype in dtypes]
    table = add(hf.Table(op).update(keys[0], values[0]), op, keys[1], values[1])
    whole = [np.concatenate(parts).tolist() for parts in (keys, values)]
    oracle.assert_folded(table.result(), oracle.fold(*whole, oracle.ANSWERS[op]))


@either_way
@pytest.mark.parametrize(
    ("op", "first", "second", "expected"),
    [
        ("sum", np.array([1], "m8[s]"), np.array([5], "m8[ms]"), np.timedelta64(1005, "ms")),
        ("mean", np.array([1], "M8[s]"), np.array([2], "M8[ms]"), np.datetime64(501, "ms")),
        ("nunique", np.array([1], "M8[s]"), np.array([1000], "M8[ms]"), 1),
        ("max", np.array(["b"]), pa.array(["b" * 30]), "b" * 30),
        ("sum", column([None], "f8"), np.array([2**62 + 1]), 2**62 + 1),
        ("sum", np.array([2**62 + 1]), column([None], "f8"), 2**62 + 1),
        ("min", [None], np.array(["a"]), "a"),
        ("list", column([None], "f8"), np.array(["a"]), [None, "a"]),
    ],
)
def test_values_widen(add, op, first, second, expected):
    table = add(hf.Table(op).update([0], first), op, [0], second)
    oracle.assert_folded(table.result(), {0: expected})


@either_way
@pytest.mark.parametrize(
    ("op", "first", "second"),
    [
        ("sum", [np.array([-1])], [np.uint64([2**64 - 1])]),
        ("sum", [np.array([2**53 + 1])], [np.array([0.5])]),
        ("sum", [np.array([0.5])], [np.array([2**53 + 1])]),
        ("sum", [np.array([1])], [np.array(["1"])]),
        ("sum", [np.array(["a"])], [np.array([b"a"])]),
        ("sum", [np.array([1], "M8[s]")], [np.array([1], "m8[s]")]),
        ("sum", [np.array([2**40], "M8[s]")], [np.array([1], "M8[ns]")]),
        ("sum", [np.array([1], "M8[ns]")], [np.array([2**40], "M8[s]")]),
        ("sum", [np.array([1], "M8[s]")], [ZONED]),
        ("sum", [([1], [2])], [([1], [2], [3])]),
        ("sum", [{"x": [1]}], [{"y": [1]}]),
        ("sum", [[0], np.array([2**53 + 1])], [[1], np.array([0.5])]),
        ("max", [[0], np.array([2**53 + 1])], [[1], np.array([0.5])]),
        ("union", [[0], np.array([2**53 + 1])], [[1], np.array([0.5])]),
        ("max", [[0], np.array([1])], [[1], np.array(["a"])]),
        ("max", [np.int8([0]), np.array([1])], [np.array([0.5]), np.array(["a"])]),
        ("sum", [[0], np.ones((1, 2))], [[1], np.ones((1, 3))]),
        ("sum", [[0], {"x": [1]}], [[1], {"y": [1]}]),
        (
            "max",
            [[0], {"x": np.int8([1]), "y": np.int8([1])}],
            [[0], {"x": np.array([2.5]), "y": np.array(["a"])}],
        ),
    ],
)
def test_a_refused_batch_changes_nothing(add, op, first, second):
    table = hf.Table(op).update(*first)
    before = repr(table.result().to_dict())
    with pytest.raises(REFUSED):
        add(table, op, *second)
    assert (table.rows, repr(table.result().to_dict())) == (1, before)
    assert table.update(*first).rows == 2


def test_a_refused_first_batch_fixes_no_dtype():
    table = hf.Table()
    for values in (np.array(["x"]), np.array([1, 2])):
        with pytest.raises(REFUSED):
            table.update(np.array([1]), values)
    assert table.update(np.array(["a"]), np.array([1])) == {"a": 1}


def test_rows_left_half_applied_make_reads_raise():
    table = hf.Table(lambda a, b: a // b).update(["a", "b"], [8, 8])
    with pytest.raises(ZeroDivisionError):
        table.update(["a", "b"], [2, 0])
    for read in (table.result, lambda: table["a"], lambda: pickle.dumps(table)):
        with pytest.raises(Exception, match=r"ZeroDivisionError|by zero"):
            read()


@either_way
def test_category_order_lasts_and_may_not_change(add):
    def ordered(values, categories="cba"):
        return pd.Categorical(list(values), list(categories), ordered=True)

    table = pickle.loads(pickle.dumps(hf.Table("min").update(ordered("a"), ordered("b"))))
    add(table, "min", ordered("ab"), ordered("ac"))
    assert list(table.result(sort=True).to_dict().items()) == [("b", "c"), ("a", "b")]
    with pytest.raises(REFUSED):
        add(table, "min", ordered("a"), ordered("a", "abc"))


def test_repeated_reads_keep_to_the_key_rule():
    table = hf.Table("sum", key=repr).update([1, 1.0, True], [10, 20, 30])
    assert {table[1] for _ in range(100)} == {10}
    with pytest.raises(ValueError, match="key rule"):
        table.result().to_dict()


def test_repeated_reads_see_later_updates():
    table = hf.Table("sum").update([1, 2], [10, 20])
    assert {table[1] for _ in range(100)} == {10}
    assert table.update([1], [5])[1] == 15
    assert table.merge(hf.Table("sum").update([1], [1]))[1] == 16


@pytest.mark.parametrize(
    ("op", "first", "later"),
    [
        ("prod", np.array([-5]), np.array([2**63], "u8")),
        ("var", np.array([0, -100, -100]), np.array([2**63], "u8")),
        ("var", 2**60 + np.array([100, 101]), np.array([2.0**60])),
        ("max", np.array([[1, -2]]), np.array([[2**63 + 1, 2]], "u8")),
    ],
)
def test_a_widening_that_would_change_a_state_is_refused(op, first, later):
    table = hf.Table(op).update(np.zeros(len(first), int), first)
    before = dict(table)
    with pytest.raises(ValueError, match="widened"):
        table.update(np.ones(len(later), int), later)
    assert dict(table) == before


def test_the_variance_of_huge_python_integers_stays_exact_across_batches():
    table = hf.Table("var").update([0, 0], [2**64, 2**64])
    assert table.update([0], np.array([2**64 - 1], "u8"))[0] == pytest.approx(1 / 3)


def test_a_list_of_dates_joins_a_table_of_times():
    table = hf.Table("count").update(np.array([86_400], "M8[s]"))
    table.update([np.datetime64(1, "D").item()])
    assert list(table.values()) == [2]


def test_a_table_finds_its_own_long_spans():
    table = hf.Table("count").update(np.array([10**13], "m8[s]"))
    assert [table[key] for key in table] == [1]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_a_key_that_equals_the_stand_in_for_missing(dtype):
    words = np.array([0, 2**62, 0xFFFD9C3A7E1DB647, 7], "u8").view(dtype)
    table = hf.Table("count").update(np.ma.MaskedArray(words[[0, 1, 3]], [0, 0, 1]))
    assert table.lookup(words[2:3], default=0).tolist() == [0]
    table.update(np.ma.MaskedArray(words[2:], [0, 1]))
    assert dict(table) == {0: 1, 2**62: 1, None: 2, words[2].item(): 1}
