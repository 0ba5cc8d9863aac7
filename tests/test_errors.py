"""Bad input raises `TypeError` or `ValueError` that names the argument or the mend."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hashfold as hf

K, V = np.array([1, 2, 1]), np.array([1.0, 2.0, 3.0])
TEXT, DAYS = np.array(["a", "b", "c"]), K.astype("M8[D]")

# name: (the call, a pattern that its message must match)
BAD = {
    "short values": (lambda: hf.fold(K, V[:2]), "values.*(2.*3|3.*2)|3.*values.*2"),
    "long Arrow values": (lambda: hf.fold(K, pa.chunked_array([V, V])), "values"),
    "unequal key columns": (lambda: hf.fold((K, K[:2])), "key"),
    "unequal pair": (lambda: hf.fold(K, (V, V[:2]), "corr"), "values"),
    "no key columns": (lambda: hf.fold(()), "keys"),
    "an empty dict of keys": (lambda: hf.fold({}), "keys"),
    "a matrix of no columns": (lambda: hf.fold(np.zeros((3, 0))), "keys"),
    "None as keys": (lambda: hf.fold(None), "keys"),
    "a number as keys": (lambda: hf.fold(5), "keys"),
    "a string as keys": (lambda: hf.fold("abc"), "keys"),
    "a set as keys": (lambda: hf.fold({1, 2}), "keys"),
    "a tuple of numbers as keys": (lambda: hf.fold((1, 2, 1)), "keys"),
    "0-D keys": (lambda: hf.fold(np.array(1)), "keys"),
    "3-D keys": (lambda: hf.fold(np.zeros((2, 2, 2))), "keys"),
    "3-D values": (lambda: hf.fold(K, np.zeros((3, 2, 2))), "values"),
    "repeated column names": (lambda: hf.fold(pd.DataFrame([[1, 2]], columns=["a", "a"])), "'a'"),
    "unhashable keys": (lambda: hf.fold([[1], [2]]), "unhashable"),
    "keys with no order": (lambda: hf.fold([1, "a"], sort=True), "sort|not supported"),
    "a string as values": (lambda: hf.fold(K, "abc"), "values"),
    "a fold as values": (lambda: hf.fold(K, "count"), "op="),
    "no values": (lambda: hf.fold(K, op="mean"), "values"),
    "a misspelt fold": (lambda: hf.fold(K, V, "meen"), "meen.*'mean'"),
    "a misspelt fold for a table": (lambda: hf.Table("uniom"), "uniom.*'union'"),
    "a number as op": (lambda: hf.fold(K, V, 3), "op"),
    "no folds": (lambda: hf.fold(K, V, []), "op"),
    "a repeated fold": (lambda: hf.fold(K, V, ["min", "min"]), "min"),
    "two lambdas": (lambda: hf.fold(K, V, [lambda a, b: a, lambda a, b: b]), "lambda"),
    "an unknown column": (lambda: hf.fold(K, {"x": V}, {"y": ("rain", "sum")}), "rain"),
    "named folds of one column": (lambda: hf.fold(K, V, {"y": ("x", "sum")}), "values"),
    "a named fold with no column": (lambda: hf.fold(K, {"x": V}, {"y": "sum"}), "column"),
    "one column for two": (lambda: hf.fold(K, V, "corr"), "corr"),
    "two columns for one": (lambda: hf.fold(K, (V, V), "mean"), "mean|values"),
    "sum of text": (lambda: hf.fold(K, TEXT), "sum"),
    "sum of dates": (lambda: hf.fold(K, DAYS), "sum"),
    "mean of text": (lambda: hf.fold(K, TEXT, "mean"), "mean"),
    "prod of durations": (lambda: hf.fold(K, K.astype("m8[s]"), "prod"), "prod"),
    "bits of floats": (lambda: hf.fold(K, V, "bit_or"), "bit_or"),
    "union of a matrix": (lambda: hf.fold(K, np.ones((3, 2)), "union"), "union"),
    "a unary ufunc": (lambda: hf.fold(K, V, np.sqrt), "sqrt"),
    "a ufunc with no such loop": (lambda: hf.fold(K, V, np.gcd), "gcd"),
    "np.sum": (lambda: hf.fold(K, V, np.sum), "[\"']sum[\"']"),
    "np.max": (lambda: hf.fold(K, V, np.max), "[\"']max[\"']"),
    "np.mean": (lambda: hf.fold(K, V, np.mean), "[\"']mean[\"']"),
    "len": (lambda: hf.fold(K, V, len), "[\"']count[\"']"),
    "sum": (lambda: hf.fold(K, V, sum), "[\"']sum[\"']"),
    "set": (lambda: hf.fold(K, V, set), "[\"']union[\"']"),
    "a fold that returns None": (lambda: hf.fold(K, [{1}, {2}, {3}], set.update), "None"),
    "a Fold of no function": (lambda: hf.Fold("sum"), "combine"),
    "a quantile past 1": (lambda: hf.folds.quantile(1.5), r"\bq\b"),
    "a NaN quantile": (lambda: hf.folds.quantile(float("nan")), r"\bq\b"),
    "a negative top": (lambda: hf.folds.top(-1), r"\bk\b"),
    "a fractional top": (lambda: hf.folds.top(1.5), r"\bk\b"),
    "text as ddof": (lambda: hf.folds.var("1"), "ddof"),
    "no threads": (lambda: hf.fold(K, threads=0), "threads"),
    "fractional threads": (lambda: hf.factorize(K, threads=1.5), "threads"),
    "a negative size": (lambda: hf.fold(K, size=-1), "size"),
    "a fractional size": (lambda: hf.fold(K, size=3.5), "size"),
    "size with floats": (lambda: hf.fold(V / 2, size=9), "size"),
    "size with text": (lambda: hf.fold(TEXT, size=9), "size"),
    "size with two columns": (lambda: hf.fold((K, K), size=9), "size"),
    "a key rule that is no function": (lambda: hf.Table(key="lower"), "key"),
    "merging a dict": (lambda: hf.Table().merge({1: 2}), "Table"),
    "a negative largest": (lambda: hf.fold(K).largest(-1), r"\bn\b"),
    "largest of several": (lambda: hf.fold(K, V, ["min", "max"]).largest(1), "by"),
    "largest by an unknown name": (lambda: hf.fold(K, V, ["min"]).largest(1, by="top"), "top"),
    "largest of sets": (lambda: hf.fold(K, V, "union").largest(1), "largest"),
    "a look-up with too few columns": (lambda: hf.fold((K, K)).lookup(K), "key"),
    "a number as the default set": (lambda: hf.fold(K, V, "union").lookup([9], 0), "default"),
    "words of a number": (lambda: hf.words(5), "text"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named(name):
    call, pattern = BAD[name]
    with pytest.raises((TypeError, ValueError), match=pattern):
        call()


@pytest.mark.parametrize(
    "name",
    ["np.sum", "len", "set", "a fold as values", "a fold that returns None", "unhashable keys"],
)
def test_common_slips_are_type_errors(name):
    with pytest.raises(TypeError):
        BAD[name][0]()
