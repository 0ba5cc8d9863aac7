"""Keys that break group-by libraries: what is one key, and what is two."""

import contextlib
import dataclasses
import datetime
import enum
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pytest
from oracle import NAN, column

import hashfold as hf

NULS = ["a", "a\0", "a\0b", "a\0c"]
NAN_BITS = np.array([0x7FF8 << 48, (0x7FF8 << 48) + 1, 0xFFF8 << 48, (0x7FF0 << 48) + 1], "u8")
NULLS_OVER_DIFFERENT_BYTES = pa.Array.from_buffers(
    pa.int64(), 3, [pa.py_buffer(b"\0"), pa.py_buffer(np.arange(3))]
)
NULLS_OVER_DIFFERENT_TEXT = pa.Array.from_buffers(
    pa.string(), 2, [pa.py_buffer(b"\0"), pa.py_buffer(np.int32([0, 1, 3])), pa.py_buffer(b"abc")]
)


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


class Colliding(str):
    def __hash__(self):
        return 1


class Caseless(str):
    def __hash__(self):
        return hash(self.lower())

    def __eq__(self, other):
        return self.lower() == other.lower()


def dictionary(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), values)


# name: (keys, the size of each group)
GROUPS = {
    "zeros": (np.array([0.0, -0.0]), [2]),
    "float16 zeros and NaNs": (np.array([0.0, -0.0, NAN, -NAN], "f2"), [2, 2]),
    "complex zeros": (np.array([0j, complex(-0.0, -0.0), 1j]), [2, 1]),
    "NaN bits": (NAN_BITS.view("f8"), [4]),
    "NaN bits in two columns": ((NAN_BITS.view("f8"), np.array([0.0, -0.0] * 2)), [4]),
    "NaN objects": ([float("nan"), "x", float("nan"), np.float32("nan")], [3, 1]),
    "NaN in tuples": ([(1, (float("nan"),)), (1, (float("nan"),))], [2]),
    "NaN and missing": (column([NAN, None, NAN]), [2, 1]),
    "NaT and missing": (column(["NaT", None, "NaT"], "M8[s]"), [2, 1]),
    "long doubles": (1 + np.finfo(np.longdouble).eps * np.array([0, 1, 0], "g"), [2, 1]),
    "no reserved key": (np.array([0, -1, -(2**63), 2**63 - 1]), [1] * 4),
    "no reserved unsigned key": (np.array([0, 2**64 - 1, 2**63, 0], "u8"), [2, 1, 1]),
    "top of the range": (np.array([2**63 - 1, 2**63 - 2, 2**63 - 1]), [2, 1]),
    "bools of any byte": (np.array([1, 2, 0, 255], "u1").view(bool), [3, 1]),
    "missing by column": ((column([None, 0, 0]), column([0, None, 0])), [1] * 3),
    "masks over different values": (np.ma.MaskedArray([1, 2, 1], [1, 1, 0]), [2, 1]),
    "nulls over different bytes": (NULLS_OVER_DIFFERENT_BYTES, [3]),
    "nulls over different text": (NULLS_OVER_DIFFERENT_TEXT, [2]),
    "empty and missing": (pa.array(["", None, ""]), [2, 1]),
    "column boundaries": ((["a", "ab"], ["bc", "c"]), [1, 1]),
    "long column boundaries": ((["a" * 20, "a" * 21], ["a" * 21, "a" * 20]), [1, 1]),
    "equal numbers": ([1, 1.0, True, "1", Fraction(1), Decimal(1), np.int8(1)], [6, 1]),
    "integers beside floats": ([2**53 + 1, 2.0**53, 2**53], [1, 2]),
    "integers past 64 bits": ([2**64, 0, -1, 2**64 - 1, 2**64], [2, 1, 1, 1]),
    "text and bytes": (["a", b"a", "a"], [2, 1]),
    "NULs in a list": (NULS, [1] * 4),
    "NULs in objects": (column(NULS, object), [1] * 4),
    "NULs in StringDType": (np.array(NULS, "T"), [1] * 4),
    "NULs in Arrow": (pa.array(NULS), [1] * 4),
    "NULs in bytes": ([text.encode() for text in NULS], [1] * 4),
    "inner NULs in U": (np.array(["a", "a\0b", "a\0c"]), [1] * 3),
    "surrogates": (column(["\ud800", "\ud801", "\ud800"], object), [2, 1]),
    "surrogates in U": (np.array(["\ud800", "\ud801", "\ud800"]), [2, 1]),
    "a surrogate pair": (["\ud83d\ude00", "\U0001f600"], [1, 1]),
    "colliding hashes": ([Colliding(n % 50) for n in range(100)], [2] * 50),
    "a str subclass's equality": ([Caseless("a"), Caseless("A")], [2]),
    "65 bool columns": (np.vstack([np.zeros(65, bool), np.eye(65, dtype=bool)]), [1] * 66),
    "a repeated dictionary entry": (dictionary([0, 1, 2], ["x", "y", "x"]), [2, 1]),
    "a null dictionary entry": (dictionary([0, 1, None], ["x", None]), [1, 2]),
    "Arrow lists": (pa.array([[1], [1], None, [1, 2], []]), [2, 1, 1, 1]),
    "Arrow structs": (pa.chunked_array([[{"a": 1}, {"a": 1}, None, {"a": 2}]]), [2, 1, 1]),
    "different dictionaries": (
        pa.chunked_array([dictionary([0, 1], ["x", "y"]), dictionary([0, 0, 1], ["y", "z"])]),
        [1, 3, 1],
    ),
}


@pytest.mark.parametrize("name", GROUPS)
def test_groups(name, thresholds):
    keys, sizes = GROUPS[name]
    result = hf.fold(keys)
    assert result.values.tolist() == sizes
    assert list(result.to_dict().values()) == sizes
    assert result.lookup(result.keys).tolist() == sizes
    assert np.bincount(hf.factorize(keys)[0]).tolist() == sizes
    twice = hf.Table().update(keys).merge(hf.Table().update(keys))
    assert list(twice.values()) == [2 * size for size in sizes]


@pytest.mark.parametrize("keys", [[1, 1.0, True, "1"], [True, 1, 1.0, "1"], [1.0, True, 1, "1"]])
def test_the_first_of_equal_objects_stands_for_the_group(keys):
    assert repr(hf.fold(keys).to_dict()) == repr({keys[0]: 3, "1": 1})


def test_times_of_day_a_nanosecond_apart_are_two_keys_or_refused():
    with contextlib.suppress(TypeError, ValueError):
        assert hf.fold(pa.array([1, 2], pa.time64("ns"))).values.tolist() == [1, 1]


def test_any_hashable_is_a_key():
    keys = ["w", None, ("w", None), datetime.date(2020, 1, 1), Colour.RED, frozenset("a"), Point(1)]
    assert hf.fold(keys * 2).to_dict() == dict.fromkeys(keys, 2)


@pytest.mark.parametrize("source", [list, np.array, pa.array, lambda keys: np.array(keys, "T")])
def test_strings_that_differ_in_one_byte_or_in_length(source, thresholds):
    keys = ["x" * length for length in range(40)]
    keys += [text[:at] + "y" + text[at + 1 :] for text in keys for at in range(len(text))]
    oracle.assert_folded(hf.fold(source(keys * 2)), dict.fromkeys(keys, 2))


def test_many_categories_take_little_memory():
    keys = (pd.Categorical.from_codes([0, 9999], range(10_000)),) * 3
    tracemalloc.start()
    try:
        result = hf.fold(keys)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.to_dict() == {(0, 0, 0): 1, (9999, 9999, 9999): 1}
    assert peak < 20e6


def test_more_rows_than_32_bits_count():
    keys = np.broadcast_to(np.int8(0), 2**32 + 1)
    assert hf.fold(keys, op="count").to_dict() == {0: 2**32 + 1}
