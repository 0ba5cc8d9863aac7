"""Value columns that suit each fold, so that all libraries have one right answer to agree on."""

from functools import partial

import numpy as np

from . import answers, data
from .groupby import Query

COLUMNS = {
    "x": data.floats,
    "y": lambda n: data.floats(n, seed=101),
    "near_one": lambda n: 1 + (data.floats(n) - 50) / 1e5,
    "flag": lambda n: data.floats(n) < 50,
    "whole": lambda n: data.uniform(n, 1000, seed=102),
    "i": np.arange,
}
ARGUMENTS = {
    "rows": [],
    "prod": ["near_one"],
    **dict.fromkeys(["any", "all"], ("flag",)),
    **dict.fromkeys(["bit_and", "bit_or", "bit_xor"], ("whole",)),
    **dict.fromkeys(["nunique", "union", "intersection", "mode"], ("whole",)),
    **dict.fromkeys(["weighted_mean", "corr", "min_by", "max_by"], ("x", "y")),
}


def query(fold, keys):
    return Query(keys, [(fold, *ARGUMENTS.get(fold, ["x"]))])


def digest(fold, n_keys=1):
    if fold == "mode":  # libraries break ties differently, so only the groups are compared
        return lambda answer: answers.digest(answer, n_keys) | {"sums": []}
    if fold in ("quantile", "corr"):  # DataFusion's have fewer correct digits
        return partial(answers.digest, n_keys=n_keys, tolerance=1e-4)
    return partial(answers.digest, n_keys=n_keys)
