"""Every source and layout of a column reads as the Python values that it holds."""

import array
import datetime
import pickle
import tracemalloc
from decimal import Decimal

import duckdb
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import ANSWERS, NAN, column

import hashfold as hf

INTS = [3, 0, 100, 7, 1]
FLOATS = [0.5, -2.0, 1024.0, 0.0, float("inf")]
BOOLS = [True, False]
TEXT = ["", "a", "é日本😀", "twelve bytes", "thirteen byte", "x" * 15, "x" * 16, "y" * 70]
BYTES = [text.encode() for text in TEXT] + [b"\xff\0\xfe"]
STAMPS = list(np.array([0, -86_400_000, 1_700_000_000_123], "M8[ms]"))
SPANS = list(np.array([0, -5, 90_000], "m8[ms]"))
DAYS = [datetime.date(1969, 12, 31), datetime.date(2024, 2, 29)]
DECIMALS = [Decimal("0.10"), Decimal("-3.25"), Decimal("12345678901234567890.01")]
STRING = np.dtypes.StringDType


def unaligned(data):
    records = np.zeros(len(data), [("pad", "u1"), ("field", data.dtype)])
    records["field"] = data
    return records["field"]


def read_only(data):
    return np.frombuffer(data.tobytes(), data.dtype)


def numpy_of(dtype):
    return lambda values: column(values, dtype)


def pandas_of(dtype):
    return lambda values: pd.Series(values, index=range(len(values), 0, -1), dtype=dtype)


def arrow_of(kind):
    return lambda values: pa.array(values, kind)


def polars_of(dtype):
    return lambda values: pl.Series("name", values, dtype)


def arrow_times(kind, unit):
    return lambda values: pa.array(column(values, unit)).cast(kind)


def only(protocol):
    """A column that offers one method of the Arrow interface and nothing else."""

    def build(values):
        data = pa.array(values) if "array" in protocol else pa.chunked_array([values])
        return type("Foreign", (), {protocol: staticmethod(getattr(data, protocol))})()

    return build


# name: (the values to draw from, how to make the column). `None` is drawn too.
SOURCES = {
    **{f"list of {type(pool[0]).__name__}": (pool, list) for pool in (INTS, FLOATS, TEXT, BYTES)},
    "masked int": (INTS, numpy_of("i2")),
    "masked text": (TEXT, numpy_of("U70")),
    "object text": (TEXT, numpy_of(object)),
    "object int": (INTS, numpy_of(object)),
    "StringDType": (TEXT, lambda values: np.array(values, STRING(na_object=None))),
    "StringDType, reversed": (TEXT, lambda vs: np.array(vs[::-1], STRING(na_object=None))[::-1]),
    "StringDType with NaN": (
        TEXT,
        lambda vs: np.array([NAN if v is None else v for v in vs], STRING(na_object=NAN)),
    ),
    "pandas float": (FLOATS, pandas_of("float64")),
    "pandas Int16": (INTS, pandas_of("Int16")),
    "pandas Float32": (FLOATS, pandas_of("Float32")),
    "pandas boolean": (BOOLS, pandas_of("boolean")),
    "pandas str": (TEXT, pandas_of("str")),
    "pandas string[python]": (TEXT, pandas_of("string[python]")),
    "pandas int64[pyarrow]": (INTS, pandas_of("int64[pyarrow]")),
    "pandas objects with NaN": (
        TEXT,
        lambda vs: pd.Series([NAN if v is None else v for v in vs], dtype=object),
    ),
    "pandas objects with NA": (
        INTS,
        lambda vs: pd.Series([pd.NA if v is None else v for v in vs], dtype=object),
    ),
    "pandas datetime": (STAMPS, pandas_of("M8[ms]")),
    "pandas timedelta": (SPANS, pandas_of("m8[ms]")),
    "pandas zoned": (
        STAMPS,
        lambda vs: pandas_of("M8[ms]")(vs).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ),
    "pandas period": (
        list(pd.period_range("1969-11", "1970-02", freq="M")),
        pandas_of("period[M]"),
    ),
    "pandas category": (TEXT, pandas_of("category")),
    "pandas Categorical": (INTS, lambda values: pd.Categorical(values, [55, *INTS])),
    "pandas Index": (TEXT, pd.Index),
    "pandas CategoricalIndex": (TEXT, pd.CategoricalIndex),
    **{f"arrow {kind}": (INTS, arrow_of(kind)) for kind in ("int8", "uint16", "int32", "uint64")},
    **{f"arrow {kind}": (FLOATS, arrow_of(kind)) for kind in ("float16", "float32", "float64")},
    **{f"arrow {k}": (TEXT, arrow_of(k)) for k in ("string", "large_string", "string_view")},
    **{f"arrow {k}": (BYTES, arrow_of(k)) for k in ("binary", "large_binary", "binary_view")},
    "arrow fixed binary": ([b"ab", b"a\0", b"\0\0"], arrow_of(pa.binary(2))),
    "arrow bool": (BOOLS, arrow_of("bool")),
    "arrow timestamp": (STAMPS, arrow_times(pa.timestamp("ms"), "M8[ms]")),
    "arrow zoned": (STAMPS, arrow_times(pa.timestamp("us", "Europe/Oslo"), "M8[ms]")),
    "arrow duration": (SPANS, arrow_times(pa.duration("ms"), "m8[ms]")),
    "arrow date32": (DAYS, arrow_of("date32")),
    "arrow time": ([datetime.time(1, 2, 3), datetime.time(23)], arrow_of(pa.time64("us"))),
    "arrow time32": ([datetime.time(1, 2, 3), datetime.time()], arrow_of(pa.time32("s"))),
    "arrow time in ns": ([datetime.time(1, 2, 3, 4), datetime.time()], arrow_of(pa.time64("ns"))),
    "arrow decimal": (DECIMALS, arrow_of(pa.decimal128(30, 2))),
    "arrow decimal256": (DECIMALS, arrow_of(pa.decimal256(50, 2))),
    "arrow dictionary": (TEXT, lambda values: pa.array(values, pa.string()).dictionary_encode()),
    "arrow int dictionary": (INTS, lambda values: pa.array(values, pa.int32()).dictionary_encode()),
    "only __arrow_c_array__": (INTS, only("__arrow_c_array__")),
    "only __arrow_c_stream__": (TEXT, only("__arrow_c_stream__")),
    "polars int": (INTS, polars_of(pl.Int32)),
    "polars bool": (BOOLS, polars_of(pl.Boolean)),
    "polars string": (TEXT, polars_of(pl.String)),
    "polars categorical": (TEXT, polars_of(pl.Categorical)),
    "polars enum": (TEXT, polars_of(pl.Enum(sorted(TEXT)))),
    "polars date": (DAYS, polars_of(pl.Date)),
    "polars decimal": (DECIMALS, polars_of(pl.Decimal(30, 2))),
}
LAYOUTS = {
    "contiguous": np.copy,
    "reversed": lambda data: data[::-1].copy()[::-1],
    "strided": lambda data: np.repeat(data, 3)[::3],
    "big-endian": lambda data: data.astype(data.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": read_only,
}
DTYPES = {
    **dict.fromkeys(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"], INTS),
    **dict.fromkeys(["f2", "f4", "f8"], FLOATS),
    **{"?": BOOLS, "M8[ms]": STAMPS, "m8[ms]": SPANS, "U70": TEXT, "S70": BYTES},
}


def assert_reads_as(data, values):
    """Use the column as keys, as one of two key columns, and as values."""
    oracle.assert_folded(hf.fold(data), oracle.counts(values), "as keys")
    thirds = np.arange(len(values)) % 3
    pairs = list(zip(values, thirds.tolist(), strict=True))
    oracle.assert_folded(hf.fold((data, thirds)), oracle.counts(pairs), "in a pair")
    counts = oracle.counts(values)
    assert hf.fold(data).lookup(data).tolist() == [counts[oracle.canonical(v)] for v in values]
    for op in ("list", "max", "count", "union"):
        expected = oracle.fold(thirds.tolist(), values, ANSWERS[op])
        oracle.assert_folded(hf.fold(thirds, data, op), expected, op)


@pytest.mark.parametrize("name", SOURCES)
def test_sources(name, rng, thresholds):
    pool, build = SOURCES[name]
    for choices in (pool, [*pool, None]):
        values = rng.choices(choices, k=300)
        assert_reads_as(build(values), values)
        counts = oracle.counts(values)
        in_order = {key: counts[key] for key in sorted(counts, key=oracle.sort_order)}
        oracle.assert_folded(hf.fold(build(values), sort=True), in_order, "sorted")


@pytest.mark.parametrize("name", [name for name in SOURCES if name.startswith("arrow")])
def test_arrow_slices_and_chunks(name, rng, thresholds):
    pool, build = SOURCES[name]
    chunks, values = [], []
    for offset in range(1, 10):
        drawn = rng.choices([*pool, None], k=offset + rng.randint(1, 70))
        chunks += [build(drawn)[offset:], build(drawn)[offset:offset]]
        values += drawn[offset:]
    assert_reads_as(chunks[0], values[: len(chunks[0])])
    assert_reads_as(pa.chunked_array(chunks), values)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_layouts(layout, dtype, rng, thresholds):
    values = rng.choices(DTYPES[dtype], k=300)
    data = LAYOUTS[layout](np.array(values, dtype))
    before = data.tobytes()
    assert_reads_as(data, values)
    assert hf.fold(data).keys.dtype == np.dtype(dtype)
    assert data.tobytes() == before


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (np.broadcast_to(np.int16(4), 300), [4] * 300),
        (np.broadcast_to(np.array("ab", "T"), 300), ["ab"] * 300),
        (np.ma.MaskedArray([1, 2, 1]), [1, 2, 1]),
        (np.ma.MaskedArray([1, 9, 2, 9, 3, 9], [0, 1, 1, 0, 0, 1])[::-2], [None, 9, None]),
        (np.array([b"ab", b"a\0", b"ab"], "V2"), [b"ab", b"a\0", b"ab"]),
        (np.frombuffer(array.array("q", [5, 6, 5]), np.longlong), [5, 6, 5]),
        (range(10, -20, -3), list(range(10, -20, -3))),
        (range(2**63 - 2, 2**63 + 2), list(range(2**63 - 2, 2**63 + 2))),
        (pd.RangeIndex(2, 9), list(range(2, 9))),
        (pd.Series([1, 2, 1, 9]).iloc[::-2], [9, 2]),
        (pa.nulls(4), [None] * 4),
        (pl.Series([None] * 4), [None] * 4),
        (pa.chunked_array([], pa.int8()), []),
        (np.array([], "U1"), []),
        ([], []),
    ],
)
def test_other_columns(data, values):
    assert_reads_as(data, values)


def test_memory_mapped_column(tmp_path):
    np.save(tmp_path / "column.npy", INTS * 9)
    assert_reads_as(np.load(tmp_path / "column.npy", mmap_mode="r"), INTS * 9)


@pytest.mark.parametrize("build", [pa.array, pl.Series, np.array, list])
def test_nan_is_not_missing_outside_pandas(build):
    assert hf.fold([0, 0], build([1.0, NAN]), "count").to_dict() == {0: 2}


@pytest.mark.parametrize("build", [pa.array, pl.Series, pd.Series, pd.Categorical])
def test_frame_strings_come_back_as_string_dtype(build):
    assert isinstance(hf.fold(build(["a", "b"])).keys.dtype, STRING)


def test_columns_pair_by_position():
    keys, values = pd.Series(["a", "b"], index=[0, 1]), pd.Series([1, 2], index=[1, 0])
    assert hf.fold(keys, values).to_dict() == {"a": 1, "b": 2}


def test_columns_may_be_chunked_differently(rng, thresholds):
    keys, values = ([rng.randrange(40) for _ in range(900)] for _ in range(2))
    chunked = [
        pa.chunked_array([data[rows] for rows in oracle.random_slices(rng, 900, 6)], pa.int64())
        for data in (keys, values)
    ]
    oracle.assert_folded(hf.fold(*chunked, "list"), oracle.fold(keys, values, ANSWERS["list"]))


@pytest.mark.parametrize("build", [pd.Series, pa.array, lambda data: data])
def test_an_ordered_categorical_compares_in_category_order(build):
    sizes = ["small", "medium", "large"]
    data = build(pd.Categorical(["large", None, "small", "medium"], sizes, ordered=True))
    assert oracle.plain(hf.fold(data, sort=True).keys) == [*sizes, None]
    result = hf.fold([0] * 4, data, ["min", "max", "argmax"])
    assert result.to_dict() == {0: {"min": "small", "max": "large", "argmax": 0}}


def test_nested_arrow_values_go_through_objects():
    values = pa.array([{"x": 1}, None, {"x": 2}])
    assert hf.fold([0, 1, 1], values, "first").to_dict() == {0: {"x": 1}, 1: {"x": 2}}


def test_fixed_size_lists_are_a_matrix():
    rows = pa.array([[9, 9], [1, 2], None, [3, None], [5, 6]], pa.list_(pa.int32(), 2))[1:]
    assert hf.fold(["a", "a", "a", "b"], rows).values.tolist() == [[4, 2], [5, 6]]


@pytest.mark.parametrize("arrange", [np.asfortranarray, lambda m: np.repeat(m, 2, axis=1)[:, ::2]])
def test_matrix_layouts(arrange):
    matrix = arrange(np.array([[1, 2], [3, 4], [1, 2]]))
    assert hf.fold(matrix).to_dict() == {(1, 2): 2, (3, 4): 1}
    assert hf.fold([0, 0, 1], matrix).values.tolist() == [[4, 6], [1, 2]]


FRAME = {"city": ["b", "a", "b", None, "b"], "day": [1, 1, 1, 2, 2], "rain": [1, 2, 3, 4, 5]}
FRAMES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow table": pa.table,
    "record batch": pa.record_batch,
    "sliced batch": lambda d: pa.record_batch({name: d[name][:3] + d[name] for name in d})[3:],
    "batch reader": lambda data: pa.table(data).to_reader(max_chunksize=2),
    "duckdb": lambda data: duckdb.connect().from_arrow(pa.table(data)),
}


@pytest.mark.parametrize("name", FRAMES)
def test_frames_as_keys_and_values(name):
    keys = FRAMES[name]({"city": FRAME["city"], "day": FRAME["day"]})
    result = hf.fold(keys, FRAMES[name](FRAME), {"total": ("rain", "sum")})
    assert list(result.keys) == ["city", "day"]
    oracle.assert_folded(result, {("b", 1): (4,), ("a", 1): (2,), (None, 2): (4,), ("b", 2): (5,)})


@pytest.mark.parametrize(
    ("keys", "form"),
    [
        ((np.int8([1, 1, 2]), np.float32([5, 5, 6])), lambda k: [c.dtype for c in k]),
        ((np.int8([1, 1, 2]),), len),
        ({"a": np.int8([1, 1, 2])}, list),
        (np.int16([[1, 5], [1, 5], [2, 6]]), lambda k: (k.dtype, k.shape[1])),
        (np.array([["a"], ["a"], ["b"]]), lambda k: (k.dtype, k.shape[1])),
        (np.array([(1, "x"), (1, "x"), (2, "y")], [("n", "i2"), ("s", "U3")]), lambda k: k.dtype),
    ],
)
def test_several_key_columns_keep_their_form(keys, form):
    for uniques in (hf.fold(keys).keys, hf.factorize(keys)[1]):
        assert type(uniques) is type(keys)
        assert form(uniques) == form(keys)
        assert oracle.plain(uniques) == oracle.plain(keys)[1:]


def test_a_list_of_tuples_is_one_column():
    result = hf.fold([(1, 2), (1, 2), (3, 4)])
    assert result.keys.shape == (2,)
    assert result.to_dict() == {(1, 2): 2, (3, 4): 1}


@pytest.mark.parametrize("build", [np.asarray, np.flip, pa.array, pd.Series, pl.Series])
def test_input_is_not_copied_whole(build):
    data = build(np.arange(4_000_000) % 10)
    tracemalloc.start()
    try:
        hf.fold(data, data, threads=2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4_000_000 * 8 / 2


def test_polars_categories_that_other_columns_share(thresholds):
    other = pl.Series([f"unused {i}" for i in range(500)], dtype=pl.Categorical)
    first = pl.Series(["z", None, "unused 7"] * 50, dtype=pl.Categorical)
    second = pl.Series(["unused 7", "a"] * 50, dtype=pl.Categorical(pl.Categories.random()))
    table = hf.Table().update(first).update(second).update(first.slice(1, 1)).update(other[:0])
    assert list(table.items()) == [("z", 50), (None, 51), ("unused 7", 100), ("a", 50)]
    assert table.lookup(other[6:9], default=0).tolist() == [0, 100, 0]
    codes, distinct = hf.factorize(pl.concat([first[2:3], first], rechunk=False), sort=True)
    assert (codes[:4].tolist(), distinct.tolist()) == ([0, 1, 2, 0], ["unused 7", "z", None])


def test_periods_go_back_to_pandas():
    months = pd.Series(pd.to_datetime(["2024-03-05", "2023-12-31", "2024-03-31"]), name="month")
    frame = pd.DataFrame({"month": months.dt.to_period("M"), "rain": [1, 2, 4]})
    result = hf.fold(frame["month"], frame["rain"], sort=True).to_pandas()
    pd.testing.assert_series_equal(result, frame.groupby("month")["rain"].sum())
    by_day = hf.Table().update(frame["month"]).update(months.dt.to_period("D"))
    assert len(by_day) == 5


@pytest.mark.parametrize("null_rows", [False, True])
def test_struct_keys_beside_another_column(null_rows, rng, thresholds):
    pool = [(n, text) for n in (1, 2, None) for text in ("a", "b" * 20, None)] + [None] * null_rows
    tuples, thirds = rng.choices(pool, k=300), np.arange(300) % 3
    structs = pa.array(tuples, pa.struct({"n": pa.int8(), "text": pa.string()}))
    counts = oracle.counts(list(zip(thirds.tolist(), tuples, strict=True)))
    assert list(hf.fold((thirds, structs)).to_dict().items()) == list(counts.items())
    table = hf.Table().update((thirds[:9], structs[:9])).update((thirds[9:], structs[9:]))
    assert list(table.items()) == list(counts.items())
    assert table.lookup((thirds, structs)).tolist() == [
        counts[pair] for pair in zip(thirds.tolist(), tuples, strict=True)
    ]


CODED = {
    "decimal": lambda n: pa.array([Decimal("1.5")] * n, pa.decimal128(5, 1)),
    "period": lambda n: pd.Series(["2024-03"] * n, dtype="period[M]"),
    "polars": lambda n: pl.Series(["a"] * n, dtype=pl.Categorical),
    "pandas": lambda n: pd.Categorical(["a"] * n),
}


@pytest.mark.parametrize("name", CODED)
def test_values_are_widened_before_coded_keys_fold_them(name, thresholds):
    keys, ones = CODED[name](100), np.ones(100, np.int64)
    table = hf.Table(np.lcm).update(keys, ones).update(keys, np.array([100, 77] * 50, np.int8))
    assert list(table.values()) == [7700]
    table = hf.Table("prod").update(keys, ones / 1).update(keys, np.r_[10**10, 10**10, ones[2:]])
    assert list(table.update(keys, pa.nulls(100, pa.string())).values()) == [1e20]


@pytest.mark.parametrize("name", CODED)
def test_empty_coded_keys_fix_no_dtype(name):
    table = hf.Table().update(CODED[name](0)).update(np.array([1], np.int32))
    assert table.result().keys.dtype == np.int32


@pytest.mark.parametrize("rule", [None, repr])
@pytest.mark.parametrize("dtype", ["i4", "f4", "U3", "S3", "M8[s]"])
def test_null_decimal_keys_fix_no_dtype(dtype, rule):
    nulls, keys = pa.nulls(2, pa.decimal128(5, 1)), np.ones(1, dtype)
    result = hf.Table(key=rule).update(nulls).update(keys).update(nulls).result()
    assert (result.keys.dtype, result.keys.tolist()) == (keys.dtype, [None, *keys.tolist()])
    assert result.values.tolist() == [4, 1]


def test_a_rule_sees_each_entry_of_a_dictionary(thresholds):
    zeros = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 50), pa.array([0.0, -0.0]))
    assert hf.Table(key=repr).update([0.0]).lookup(zeros).tolist() == [1, None] * 50


def test_a_time_of_day_past_midnight_is_refused():
    with pytest.raises(ValueError, match="24 hours"):
        hf.fold(pa.array([0, 86_400], pa.int32()).view(pa.time32("s")))


@pytest.mark.parametrize("offset", [-1, 0, 2**20, -(2**63)])
def test_damaged_list_offsets_are_refused(offset):
    offsets = np.arange(11)
    lists = pa.LargeListArray.from_arrays(pa.array(offsets), pa.array(range(10)))
    offsets[5] = offset
    with pytest.raises(ValueError, match="offsets must rise"):
        hf.fold(np.arange(10) % 3, lists, "union")


@pytest.mark.parametrize("code", [-2, 3])
def test_a_code_outside_its_dictionary_makes_no_second_group(code):
    codes = pa.array([0, 1, 2, code] * 2000, pa.int32())
    with pytest.raises(ValueError, match="has a code outside it"):
        hf.fold(pa.DictionaryArray.from_arrays(codes, pa.array(["a", "b", "c"]), safe=False))


@pytest.mark.parametrize(
    "type", [pa.decimal32(9, 2), pa.decimal64(18, 3), pa.decimal128(38, 2), pa.decimal256(50, 4)]
)
def test_decimal_totals_are_exact_in_any_chunks(type):
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 7, 500).tolist()
    values = [Decimal(n) / 100 if n % 5 else None for n in rng.integers(-999, 999, 500).tolist()]
    whole = pa.array([Decimal(1), *values], type)
    result = hf.fold(keys, pa.chunked_array([whole[1:200], whole[200:]]), ["sum", "mean", "max"])
    for key, found in result.to_dict().items():
        given = [v for k, v in zip(keys, values, strict=True) if k == key and v is not None]
        mean = pytest.approx(float(sum(given) / len(given)))
        assert found == {"sum": sum(given), "mean": mean, "max": max(given)}
        assert found["sum"].as_tuple().exponent == -type.scale


@pytest.mark.parametrize(
    "later",
    [
        pa.array([Decimal(2**63 - 1) / 100], pa.decimal128(38, 2)),
        pa.array([Decimal(2**63) / 100], pa.decimal128(38, 2)),
        pa.array([Decimal(-(2**64)) / 100], pa.decimal256(50, 2)),
        pa.array([Decimal("0.001")], pa.decimal128(5, 3)),
        pa.array([Decimal("3E+2")], pa.decimal128(5, -2)),
        pa.array([7]),
        pa.array([None], pa.float64()),
    ],
)
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_decimals_meet_other_scales_and_sizes(later, op):
    earlier = pa.array([Decimal("1.25")], pa.decimal128(38, 2))
    given = [value for value in earlier.to_pylist() + later.to_pylist() if value is not None]
    expected = sum(given) if op == "sum" else pytest.approx(float(sum(given) / len(given)))
    for first, second in ((earlier, later), (later, earlier)):
        stored = pickle.dumps(hf.Table(op).update([0], first))
        assert pickle.loads(stored).update([0], second)[0] == expected
        assert hf.Table(op).update([0], second).merge(pickle.loads(stored))[0] == expected
