"""Every typed fold against its fastest peer, and a 2-D mean against pandas."""

from functools import lru_cache

import pandas as pd
import pytest

import hashfold as hf

from . import answers, data, values
from .data import COUNTS
from .folds import FOLDS
from .frame import Frame
from .params import each

pytestmark = pytest.mark.extended
N_ROWS = 4_000_000


@lru_cache(maxsize=1)
def table(n_keys, n_rows):
    columns = {name: make(n_rows) for name, make in values.COLUMNS.items()}
    return Frame(k=data.random_keys(n_rows, n_keys), **columns)


@each("fold", FOLDS)
@each("pool", ["100", "1M"])
def test_fold(case, pool, fold):
    frame = table(COUNTS[pool], case.rows(N_ROWS))
    case.group_by("every fold", frame, values.query(fold, ["k"]), 1, digest=values.digest(fold))


@each("width", [3, 32])
@each("pool", ["100", "100k"])
def test_mean_2d(case, pool, width):
    n_rows = case.rows(32_000_000 // max(width, 8))
    keys = data.random_keys(n_rows, COUNTS[pool])
    points = data.floats(n_rows * width).reshape(n_rows, width)
    frame = pd.DataFrame(points)

    def digest(answer):
        is_ours = isinstance(answer, hf.Folded)
        return answers.digest((answer.keys, *answer.values.T) if is_ours else answer)

    peers = {"pandas": lambda: frame.groupby(keys, sort=False).mean()}
    case.against("2-D mean", lambda: hf.fold(keys, points, "mean"), peers, 2, digest)
