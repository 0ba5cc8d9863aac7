"""What a plain loop over a dict answers, and how to compare a result with that.

The oracle works on lists of Python values: `None` is missing, times are NumPy scalars, and
arithmetic is done in integers and fractions. It shares no code with the library.
"""

import functools
import math
from collections import Counter
from fractions import Fraction
from itertools import pairwise

import numpy as np

import hashfold as hf

NAN = math.nan
TIMES = (np.datetime64, np.timedelta64)
TWO_COLUMNS = ("weighted_mean", "corr", "min_by", "max_by")


def is_nan(value):
    return isinstance(value, (float, *TIMES)) and bool(value != value)


def canonical(key):
    """The dict key that stands for `key`: every NaN becomes one object."""
    if isinstance(key, tuple):
        return tuple(map(canonical, key))
    return NAN if is_nan(key) else key


def sort_order(key):
    """A sort key that puts NaN, and then missing, last."""
    if isinstance(key, tuple):
        return tuple(map(sort_order, key))
    return (2,) if key is None else (1,) if is_nan(key) else (0, key)


def group_rows(keys):
    """Each distinct key's row numbers, in first-seen order."""
    groups = {}
    for row, key in enumerate(keys):
        groups.setdefault(canonical(key), []).append(row)
    return groups


def counts(keys):
    return {key: len(rows) for key, rows in group_rows(keys).items()}


def fold(keys, values, answer, skip_nan=False):
    """Map each key to `answer({row: value})`. A two-column fold's values are pairs."""

    def blank(value):
        if isinstance(value, tuple | list):
            return type(value)(map(blank, value))
        return None if is_nan(value) else value

    values = [blank(value) for value in values] if skip_nan else values
    groups = group_rows(keys)
    return {key: answer({row: values[row] for row in rows}) for key, rows in groups.items()}


# Answers for one group.


def present(group):
    """The rows whose value, or both of whose values, are not missing."""
    return {
        row: value
        for row, value in group.items()
        if not any(part is None for part in (value if isinstance(value, tuple) else [value]))
    }


def of_values(function, empty=None, nan_wins=False):
    """An answer made from a function of the list of values that are not missing."""

    def answer(group):
        values = list(present(group).values())
        nans = [value for value in values if nan_wins and is_nan(value)]
        return nans[0] if nans else function(values) if values else empty

    return answer


def reduce(function):
    return of_values(lambda values: functools.reduce(function, values))


def in_fractions(function):
    """An answer worked out exactly, and then rounded to a float or to the values' time unit."""

    def rounded(values):
        if isinstance(values[0], TIMES):
            ticks = [Fraction(int(value.astype(np.int64))) for value in values]
            return Between(function(ticks), values[0].dtype)
        return float(function([Fraction(value) for value in values]))

    return of_values(rounded, nan_wins=True)


class Between:
    """Equals the tick on either side of an exact time."""

    def __init__(self, ticks, dtype):
        self.sides = np.array([math.floor(ticks), math.ceil(ticks)]).astype(dtype)

    def __eq__(self, other):
        return isinstance(other, TIMES) and other in self.sides

    def __repr__(self):
        return f"Between({self.sides})"


def scatter(xs, ys):
    return sum(x * y for x, y in zip(xs, ys, strict=True)) - sum(xs) * sum(ys) / len(xs)


def var(ddof):
    return in_fractions(lambda xs: scatter(xs, xs) / (len(xs) - ddof) if len(xs) > ddof else NAN)


def std(ddof):
    def answer(group):
        variance = var(ddof)(group)
        return None if variance is None else math.sqrt(variance)

    return answer


def quantile(q):
    def interpolate(xs):
        xs = sorted(xs)
        position = Fraction(q) * (len(xs) - 1)
        below, above = xs[math.floor(position)], xs[math.ceil(position)]
        return below + (above - below) * (position % 1)

    return in_fractions(interpolate)


def of_two_columns(function):
    def exactly(pairs):
        if any(is_nan(x) or is_nan(y) for x, y in pairs):
            return NAN
        return float(function(*([Fraction(pair[i]) for pair in pairs] for i in (0, 1))))

    return of_values(exactly)


@of_two_columns
def weighted_mean(xs, weights):
    return sum(x * w for x, w in zip(xs, weights, strict=True)) / sum(weights)


@of_two_columns
def corr(xs, ys):
    spread = scatter(xs, xs) * scatter(ys, ys)
    return scatter(xs, ys) / math.sqrt(spread) if spread else NAN


def arg(best):
    def answer(group):
        values = present(group)
        nans = [row for row, value in values.items() if is_nan(value)]
        return nans[0] if nans else best(values, key=values.get, default=None)

    return answer


def by(best):
    def answer(group):
        row = arg(best)({row: pair[1] for row, pair in present(group).items()})
        return None if row is None else group[row][0]

    return answer


def top(k):
    return of_values(lambda values: sorted(values, key=sort_order, reverse=True)[:k], empty=[])


def top_by(k):
    def largest(pairs):
        ranked = sorted(pairs, key=lambda pair: sort_order(pair[1]), reverse=True)
        return [value for value, _ in ranked[:k]]

    return of_values(largest, empty=[])


def elements(value):
    """A row's elements: a list is a collection, and anything else is one element."""
    return value if isinstance(value, list) else [value]


def distinct(values):
    flat = (element for value in values for element in elements(value))
    return list(dict.fromkeys(canonical(element) for element in flat if element is not None))


def common(values):
    sets = [set(distinct([value])) for value in values]
    return [element for element in distinct(values[:1]) if all(element in s for s in sets)]


ANSWERS = {
    "count": of_values(len, empty=0),
    "sum": of_values(sum, empty=0),
    "prod": of_values(math.prod, empty=1),
    "min": of_values(min, nan_wins=True),
    "max": of_values(max, nan_wins=True),
    "first": of_values(lambda values: values[0]),
    "last": of_values(lambda values: values[-1]),
    "argmin": arg(min),
    "argmax": arg(max),
    "mean": in_fractions(lambda xs: sum(xs) / len(xs)),
    "var": var(1),
    "std": std(1),
    "median": quantile(0.5),
    "any": of_values(any, empty=False),
    "all": of_values(all, empty=True),
    "bit_and": reduce(lambda a, b: a & b),
    "bit_or": reduce(lambda a, b: a | b),
    "bit_xor": reduce(lambda a, b: a ^ b),
    "union": of_values(distinct, empty=[]),
    "intersection": of_values(common, empty=[]),
    "list": lambda group: [element for value in group.values() for element in elements(value)],
    "nunique": of_values(lambda values: len(distinct(values)), empty=0),
    "mode": of_values(lambda values: Counter(map(canonical, values)).most_common(1)[0][0]),
    "weighted_mean": weighted_mean,
    "corr": corr,
    "min_by": by(min),
    "max_by": by(max),
}


# Between Python values and columns.


def column(values, dtype=None):
    """A NumPy column that is masked where a value is `None`, with a real value beneath."""
    if dtype is object:
        return np.fromiter(values, object, len(values))
    mask = [value is None for value in values]
    decoy = next((value for value in values if value is not None), 1)
    data = np.array([decoy if value is None else value for value in values], dtype)
    return np.ma.MaskedArray(data, mask) if any(mask) else data


def plain(array):
    """A result's keys or values as a list. Several columns give a tuple a row."""
    if isinstance(array, hf.Ragged):
        flat = plain(array.values)
        return [flat[start:stop] for start, stop in pairwise(array.offsets.tolist())]
    if isinstance(array, dict):
        return plain(tuple(array.values()))
    if isinstance(array, tuple):
        return list(zip(*map(plain, array), strict=True))
    if array.dtype.names:
        return plain({name: array[name] for name in array.dtype.names})
    if array.ndim == 2:
        return plain(tuple(array.T))
    data = np.ma.getdata(array)
    items = list(data) if data.dtype.kind in "mM" else data.tolist()
    mask = np.ma.getmaskarray(array).tolist()
    return [None if hidden else item for item, hidden in zip(items, mask, strict=True)]


def same(actual, expected, tolerance=0.0):
    """Equality under which NaN is itself. Only floats get the tolerance."""
    if isinstance(expected, list | tuple):
        return (
            type(actual) is type(expected)
            and len(actual) == len(expected)
            and all(same(a, e, tolerance) for a, e in zip(actual, expected, strict=True))
        )
    if actual is None or expected is None:
        return actual is expected
    if is_nan(actual) or is_nan(expected):
        return is_nan(actual) and is_nan(expected)
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
    return bool(expected == actual)


def assert_column(array, expected, tolerance=0.0, note=""):
    actual, expected = plain(array), list(expected)
    assert len(actual) == len(expected), note
    if actual != expected:
        for row, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert same(got, wanted, tolerance), f"{note} row {row}: {got!r} is not {wanted!r}"


def assert_folded(result, expected, note=""):
    """Check a `Folded` against a dict: the same keys in the same order, and the same values."""
    assert_column(result.keys, expected.keys(), note=f"{note} keys")
    assert_column(result.values, expected.values(), 1e-9, note=f"{note} values")


def random_slices(rng, n_rows, n_cuts):
    """Slices that cover the rows in order. One is empty and one is a single row."""
    cuts = [rng.randrange(n_rows) for _ in range(n_cuts)]
    return [slice(*ends) for ends in pairwise(sorted([0, *cuts, cuts[0], cuts[0] + 1, n_rows]))]


def take(columns, rows):
    """Slice one column or a tuple or dict of them."""
    if isinstance(columns, tuple):
        return tuple(part[rows] for part in columns)
    if isinstance(columns, dict):
        return {name: part[rows] for name, part in columns.items()}
    if isinstance(columns, hf.Ragged):
        offsets = columns.offsets[rows.start : rows.stop + 1]
        return hf.Ragged(offsets - offsets[0], columns.values[offsets[0] : offsets[-1]])
    return columns[rows]
