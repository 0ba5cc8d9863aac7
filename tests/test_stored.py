"""Tables pickled in format version 1 open, and go on folding. Never regenerate the stored file."""

import base64
import operator
import pickle
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import hashfold as hf

KEYS = {
    "name": np.array(["a", "a long name, held in the heap", "a", "é", "a"], "T"),
    "day": np.ma.MaskedArray(np.array([1, 2, 1, 3, 1], "M8[D]"), [0, 0, 0, 1, 0]),
}
VALUES = {
    "int": np.array([2**62, -3, 5, 0, 5]),
    "float": np.ma.MaskedArray([1.5, -2.0, 4.0, 9.0, 0.25], [0, 0, 0, 1, 0]),
    "span": np.array([1, 2, 3, 4, 5], "m8[s]"),
    "text": ["x", "y" * 20, "z", None, "x"],
    "object": [Fraction(1, 2), 2, Fraction(3, 2), None, 4],
}
PICKS = ["min", "max", "first", "last", "argmin", "union", "intersection", "list", "mode"]
FOLDS = {
    "int": [*PICKS, "count", "mean", "var", "any", "all", "bit_and", "bit_xor", np.gcd],
    "float": [*PICKS, "sum", "prod", "mean", "median", hf.folds.std(0), hf.folds.top(2)],
    "span": ["sum", "mean", hf.folds.quantile(0.25)],
    "text": [*PICKS, "nunique"],
    "object": [*PICKS, "sum", "mean", operator.mul],
    ("int", "float"): ["corr", "weighted_mean", "min_by"],
    ("text", "float"): ["max_by", hf.folds.top(1)],
}


def update(tables):
    tables[0].update(KEYS, VALUES)
    tables[1].update(["Ada", "ADA", "Bo"], np.array([3, -2, 7]))
    return tables


def fresh_tables():
    op = {f"{c} {i}": (c, fold) for c, folds in FOLDS.items() for i, fold in enumerate(folds)}
    return update([hf.Table(op), hf.Table(["sum", "prod"], key=str.casefold)])


@pytest.fixture
def stored():
    text = Path(__file__).with_name("stored_v1.txt").read_text()
    return pickle.loads(zlib.decompress(base64.b64decode(text)))


def contents(tables):
    return [(table.rows, repr(table.result().to_pandas().to_dict())) for table in tables]


def test_version_1_opens_whole(stored):
    assert dict(stored[1]) == {"Ada": {"sum": 1, "prod": -6}, "Bo": {"sum": 7, "prod": 7}}
    assert contents(stored) == contents(fresh_tables())


def test_version_1_goes_on_folding(stored):
    assert contents(update(stored)) == contents(update(fresh_tables()))
