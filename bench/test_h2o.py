"""The ten group-by questions of db-benchmark (H2O)."""

from functools import lru_cache

import numpy as np
import pytest

from . import data
from .frame import Frame
from .groupby import Query

N_ROWS = 10_000_000
QUESTIONS = {
    "q01": Query.parse("sum v1 by id1"),
    "q02": Query.parse("sum v1 by id1 id2"),
    "q03": Query.parse("sum v1, mean v3 by id3"),
    "q04": Query.parse("mean v1, mean v2, mean v3 by id4"),
    "q05": Query.parse("sum v1, sum v2, sum v3 by id6"),
    "q06": Query.parse("median v3, std v3 by id4 id5"),
    "q07": Query.parse("max v1, min v2 by id3", lambda high, low: high - low),
    "q08": Query.parse("top v3 by id6"),
    "q09": Query.parse("corr v1 v2 by id2 id4", lambda r: r**2),
    "q10": Query.parse("sum v3, rows by id1 id2 id3 id4 id5 id6"),
}
VARIANTS = {"k100": 100, "k10": 10, "k2": 2, "sorted": 100, "missing": 100}
STRING_WIDTHS = {"id1": 3, "id2": 3, "id3": 10}


@lru_cache(maxsize=1)
def table(variant, strings, n_rows):
    few = VARIANTS[variant]
    many = max(1, n_rows // few)
    sizes = dict(id1=few, id2=few, id3=many, id4=few, id5=few, id6=many, v1=5, v2=15)
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(0, size, n_rows, np.int32) for name, size in sizes.items()}
    if variant == "sorted":
        # The values are independent of the keys, so only the keys need to move.
        keys = Frame(**columns).polars.select(list(sizes)[:6])
        columns |= {key.name: key.to_numpy() for key in keys.sort(keys.columns)}
    for name, numbers in columns.items():
        if name in STRING_WIDTHS:
            vocabulary = data.labels(np.arange(sizes[name]) + 1, STRING_WIDTHS[name])
            form = "category" if strings == "categories" else "arrow"
            columns[name] = data.spell(vocabulary, numbers, form)
        else:
            columns[name] = numbers + 1
    columns["v3"] = data.floats(n_rows).round(6)
    if variant == "missing":
        for seed, (name, column) in enumerate(columns.items(), start=1):
            columns[name] = data.with_missing(column, seed)
    return Frame(**columns)


CASES = [
    pytest.param(
        variant,
        strings,
        question,
        marks=[] if (variant, strings) == ("k100", "plain") else pytest.mark.extended,
    )
    for variant in VARIANTS
    for strings in ("plain", "categories")
    for question, query in QUESTIONS.items()
    # A question with no string key is the same case in both forms.
    if strings == "plain" or STRING_WIDTHS.keys() & query.keys
]


@pytest.mark.parametrize(("variant", "strings", "question"), CASES)
def test_h2o(case, variant, strings, question):
    frame = table(variant, strings, case.rows(N_ROWS))
    case.group_by("db-benchmark", frame, QUESTIONS[question], target=2)
