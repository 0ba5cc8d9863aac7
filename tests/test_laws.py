"""Every fold, however its input is split, gives what the plain loop gives.

A new fold needs one row in `FOLDS`.
"""

import math
import operator
import pickle
from fractions import Fraction
from itertools import accumulate

import numpy as np
import oracle
import pyarrow as pa
import pytest
from oracle import ANSWERS, NAN

import hashfold as hf

N_ROWS = 400
WORDS = ["", "a", "ab", "b", "é", "日本", "z" * 15, "z" * 16, "z" * 40 + "a", "z" * 40 + "b"]

# kind: (dtype, or `list` for a list; a random value; its NaN, if it has one)
KINDS = {
    "bool": (bool, lambda r: r.random() < 0.7, None),
    "int8": (np.int8, lambda r: r.choice([-128, -3, 0, 1, 7, 127]), None),
    "int64": (np.int64, lambda r: r.choice([-1, 1]) * (2**54 + r.randrange(9)), None),
    "uint32": (np.uint32, lambda r: 2**32 - r.randint(1, 40), None),
    "uint64": (np.uint64, lambda r: r.choice([0, 2**63, 2**64 - 9]) + r.randrange(9), None),
    "positive": (np.int32, lambda r: 6 * r.randint(1, 20), None),
    "float32": (np.float32, lambda r: r.randint(-9, 9) / 4, NAN),
    "float64": (np.float64, lambda r: r.randint(-40, 40) / 8, NAN),
    "factor": (np.int16, lambda r: r.choice([1, -1] * 9 + [2, 3]), None),
    "float_factor": (np.float32, lambda r: r.choice([0.5, -1.0, 1.5, 2.0]), NAN),
    "datetime": (
        "M8[ns]",
        lambda r: np.datetime64(1_700_000_000 * 10**9 + r.randrange(50), "ns"),
        np.datetime64("NaT", "ns"),
    ),
    "timedelta": (
        "m8[s]",
        lambda r: np.timedelta64(r.randint(-20, 20), "s"),
        np.timedelta64("NaT", "s"),
    ),
    "unicode": ("U41", lambda r: r.choice(WORDS), None),
    "bytes": ("S41", lambda r: r.choice(WORDS).encode(), None),
    "text": (list, lambda r: r.choice(WORDS), None),
    "big": (list, lambda r: r.choice([-5, 1, 2**62, 2**70, -(2**70)]), None),
    "fraction": (object, lambda r: Fraction(r.randint(-6, 6), 3), None),
    "boxed_float": (object, lambda r: r.randint(-9, 9) / 4, NAN),
}
NUMBERS = ["int8", "int64", "uint32", "float32", "float64", "boxed_float", "fraction"]
TIMES = ["datetime", "timedelta"]
BITS = ["bool", "int8", "int64", "uint64", "big"]
ORDERED = ["bool", "int8", "int64", "uint64", "float32", "float64", *TIMES]
ORDERED += ["unicode", "bytes", "text", "big", "fraction", "boxed_float"]
LISTS = ["ragged int8", "ragged float64", "ragged unicode", "arrow int64", "arrow text"]
RANKED = ["int64 float64", "text int8", "float32 datetime", "fraction unicode", "uint64 uint64"]
MATRICES = ["matrix int64", "matrix float32"]

MEAN = hf.Fold(
    lambda a, b: (a[0] + b[0], a[1] + b[1]),
    prepare=lambda value: (value, 1),
    finish=lambda state: state[0] / state[1],
)
JOINED = hf.Fold(
    operator.iadd,
    prepare=lambda value: [value],
    step=lambda state, value: operator.iadd(state, [value]),
    finish="|".join,
)


def named(name, kinds):
    return name, name, ANSWERS[name], kinds


# (label, op, the oracle's answer, the kinds of values to try)
FOLDS = [
    named("count", ORDERED + MATRICES),
    named("sum", [*NUMBERS, "bool", "timedelta", "big", *MATRICES]),
    named("prod", ["bool", "factor", "float_factor", "big", "fraction", "matrix factor"]),
    named("min", ORDERED + MATRICES),
    named("max", ORDERED + MATRICES),
    named("first", ORDERED + MATRICES),
    named("last", ORDERED),
    named("argmin", ORDERED + MATRICES),
    named("argmax", ORDERED),
    named("mean", [*NUMBERS, "bool", "uint64", "big", *TIMES, *MATRICES]),
    named("var", NUMBERS + MATRICES),
    named("std", ["int8", "float64"]),
    named("median", ["int8", "uint32", "float32", "float64", "fraction", *TIMES, "matrix int8"]),
    named("any", ["bool", "int8", "float32", "matrix bool"]),
    named("all", ["bool", "int8", "float32"]),
    named("bit_and", BITS),
    named("bit_or", BITS),
    named("bit_xor", BITS),
    named("union", ORDERED + LISTS),
    named("intersection", ["bool", "float32", "text", *LISTS]),
    named("list", [*ORDERED, "ragged int8", "ragged unicode"]),
    named("nunique", ORDERED),
    named("mode", ORDERED),
    named("weighted_mean", ["float64 positive", "int8 uint32"]),
    named("corr", ["float64 float32", "int8 float64", "uint32 int8"]),
    named("min_by", RANKED),
    named("max_by", RANKED),
    ("var(0)", hf.folds.var(0), oracle.var(0), ["int8", "float64"]),
    ("std(2)", hf.folds.std(2), oracle.std(2), ["int8", "float64"]),
    ("quantile(0)", hf.folds.quantile(0), oracle.quantile(0), ["float64"]),
    ("quantile(0.9)", hf.folds.quantile(0.9), oracle.quantile(0.9), ["int8", "float64"]),
    ("quantile(1)", hf.folds.quantile(1), oracle.quantile(1), ["float64"]),
    ("top(1)", hf.folds.top(1), oracle.top(1), ["int8", "float64"]),
    ("top(3)", hf.folds.top(3), oracle.top(3), ORDERED),
    ("top(3) by", hf.folds.top(3), oracle.top_by(3), RANKED),
    ("np.add", np.add, ANSWERS["sum"], ["int8", "float32"]),
    ("np.multiply", np.multiply, ANSWERS["prod"], ["factor"]),
    ("np.minimum", np.minimum, ANSWERS["min"], ["float64"]),
    ("np.maximum", np.maximum, ANSWERS["max"], ["datetime"]),
    ("np.gcd", np.gcd, oracle.reduce(math.gcd), ["positive", "matrix positive"]),
    ("np.fmax", np.fmax, oracle.reduce(np.fmax), ["float64"]),
    ("np.logaddexp", np.logaddexp, oracle.reduce(np.logaddexp), ["float64"]),
    ("np.logical_xor", np.logical_xor, ANSWERS["bit_xor"], ["bool"]),
    ("operator.add", operator.add, oracle.reduce(operator.add), ["int8", "text", "fraction"]),
    ("lambda", lambda a, b: f"{a},{b}", oracle.of_values(",".join), ["unicode", "text"]),
    ("Fold mean", MEAN, ANSWERS["mean"], ["int8", "float64"]),
    ("Fold with step", JOINED, oracle.of_values("|".join), ["text"]),
]


def draw(rng, kind, n_rows, holes):
    """Random values of a kind, as Python values and as a column. `holes` adds NaN and missing."""
    dtype, value, nan = KINDS[kind]
    values = [value(rng) for _ in range(n_rows)]
    for row in range(n_rows if holes else 0):
        if rng.random() < 0.2:
            values[row] = rng.choice([None, None, nan])
    return values, list(values) if dtype is list else oracle.column(values, dtype)


def draw_lists(rng, layout, kind, holes):
    offsets = [0, *accumulate(rng.choice([0, 1, 3, 12, 12, 12]) for _ in range(N_ROWS))]
    flat, flat_column = draw(rng, kind, offsets[-1], holes)
    rows = [flat[offsets[row] : offsets[row + 1]] for row in range(N_ROWS)]
    if layout == "ragged":
        return rows, hf.Ragged(np.array(offsets), flat_column)
    rows = [None if holes and rng.random() < 0.1 else row for row in rows]
    return rows, pa.array(rows)


def draw_case(rng, keys, kind, answer, holes, skip_nan):
    """A value column of the kind, and the dict that folding it should give."""
    match kind.split():
        case ["matrix", cell]:
            drawn = [draw(rng, cell, N_ROWS, holes) for _ in range(3)]
            answers = [oracle.fold(keys, values, answer, skip_nan) for values, _ in drawn]
            matrix = (np.ma if holes else np).stack([part for _, part in drawn], axis=1)
            return matrix, {key: tuple(each[key] for each in answers) for key in answers[0]}
        case ["ragged" | "arrow" as layout, element]:
            values, column = draw_lists(rng, layout, element, holes)
        case [left, right]:
            (xs, x), (ys, y) = (draw(rng, each, N_ROWS, holes) for each in (left, right))
            values, column = list(zip(xs, ys, strict=True)), (x, y)
        case _:
            values, column = draw(rng, kind, N_ROWS, holes)
    return column, oracle.fold(keys, values, answer, skip_nan)


def reloaded(table):
    return pickle.loads(pickle.dumps(table))


def in_batches(new_table, batches):
    table = new_table()
    for batch in batches:
        table.update(*batch).result()
    return table


def pickled_between(new_table, batches):
    table = new_table()
    for batch in batches:
        table = reloaded(table).update(*batch)
    return table


def merged_as_a_tree(new_table, batches):
    if len(batches) == 1:
        return new_table().update(*batches[0])
    half = len(batches) // 2
    left, right = (merged_as_a_tree(new_table, part) for part in (batches[:half], batches[half:]))
    return left.merge(right)


def merged_then_updated(new_table, batches):
    table = new_table()
    for number, batch in enumerate(batches):
        if number % 2:
            table.update(*batch)
        else:
            table.merge(reloaded(new_table().update(*batch)))
    return table


@pytest.mark.filterwarnings("ignore:invalid value encountered")  # np.logaddexp of NaN
@pytest.mark.parametrize(
    ("op", "answer", "kind"),
    [
        pytest.param(op, answer, kind, id=f"{label} of {kind}")
        for label, op, answer, kinds in FOLDS
        for kind in kinds
    ],
)
def test_any_split_equals_the_plain_loop(op, answer, kind, rng, thresholds):
    for holes, skip_nan in [(False, False), (True, False), (True, True)]:
        # A few large groups, and many of one or two rows that can be wholly missing.
        keys = [rng.randrange(rng.choice([4, 150])) * 2**33 for _ in range(N_ROWS)]
        values, expected = draw_case(rng, keys, kind, answer, holes, skip_nan)
        keys = np.array(keys)
        note = f"{holes=} {skip_nan=}"

        for threads in (1, rng.randint(2, 4)):
            result = hf.fold(keys, values, op, skip_nan=skip_nan, threads=threads)
            oracle.assert_folded(result, expected, f"{note} {threads=}")

        def new_table(skip_nan=skip_nan):
            return hf.Table(op, skip_nan=skip_nan, threads=rng.randint(1, 4))

        for route in (in_batches, pickled_between, merged_as_a_tree, merged_then_updated):
            slices = oracle.random_slices(rng, N_ROWS, 2)
            table = route(new_table, [(keys[rows], oracle.take(values, rows)) for rows in slices])
            assert table.rows == N_ROWS
            oracle.assert_folded(table.result(), expected, f"{note} {route.__name__}")
