"""`Ragged`: reading it, folding it again, and offsets that make no sense."""

import pickle
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import hashfold as hf

ROWS = [[1, 2], [], [2, 3, 3]]


def test_reads():
    ragged = hf.Ragged([0, 2, 2, 5], np.array([1, 2, 2, 3, 3]))
    assert len(ragged) == 3
    assert ragged.offsets.tolist() == [0, 2, 2, 5]
    assert ragged.lengths.tolist() == [2, 0, 3]
    assert ragged.tolist() == [row.tolist() for row in ragged] == ROWS
    assert [ragged[row].tolist() for row in range(-3, 3)] == ROWS * 2
    assert pickle.loads(pickle.dumps(ragged)).tolist() == ROWS
    for row in (3, -4):
        with pytest.raises(IndexError):
            ragged[row]


@pytest.mark.parametrize(
    "values",
    [
        hf.Ragged(np.int32([0, 2, 2, 5]), np.int8([1, 2, 2, 3, 3])),
        pa.array(ROWS),
        pa.array([[9], *ROWS], pa.large_list(pa.int8()))[1:],
        pa.chunked_array([ROWS[:1], ROWS[1:]], pa.list_(pa.int8())),
        pl.Series(ROWS),
        [set(row) for row in ROWS],
    ],
)
def test_set_folds_take_collections(values):
    assert hf.fold(["a", "b", "a"], values, ["union", "intersection"]).to_dict() == {
        "a": {"union": {1, 2, 3}, "intersection": {2}},
        "b": {"union": set(), "intersection": set()},
    }


def test_a_result_folds_again(rng, thresholds):
    keys, values = (np.array(rng.choices(range(limit), k=2000)) for limit in (60, 300))
    fine = hf.fold(keys, values, "union")
    coarse = hf.fold(fine.keys % 7, fine.values, "union")
    assert coarse.to_dict() == hf.fold(keys % 7, values, "union").to_dict()


@pytest.mark.parametrize(
    "offsets", [[], [0, 4], [-1, 3], [0, 2, 1, 3], [0.0, 1.5, 3.0], [[0, 3]], [0, 2**64, 3], None]
)
def test_bad_offsets_are_refused(offsets):
    with pytest.raises((TypeError, ValueError), match="offsets"):
        hf.Ragged(offsets, np.arange(3))


def random_offsets(rng, n_values):
    offsets = [0, *sorted(rng.choices(range(n_values + 1), k=4)), n_values]
    if rng.random() < 0.7:
        strays = [-1, 0, 3, n_values, n_values + 1, 2**31, 2**63 - 1, -(2**63)]
        offsets[rng.randrange(len(offsets))] = rng.choice(strays)
    return offsets


@pytest.mark.parametrize("changed_later", [False, True])
def test_fuzzed_offsets_are_refused_or_read_rightly(changed_later, rng):
    values = list(range(8))
    for _ in range(400):
        offsets = random_offsets(rng, len(values))
        try:
            if changed_later:
                ragged = hf.Ragged(np.array([0, 0, 0, 0, 0, 8]), np.array(values))
                ragged.offsets[:] = offsets
            else:
                ragged = hf.Ragged(np.array(offsets), np.array(values))
            result = hf.fold(np.arange(5), ragged, "union")
        except ValueError:
            whole = offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, 8)
            assert changed_later or not whole, offsets
        else:
            assert [0, *offsets, 8] == sorted([0, *offsets, 8])
            assert result.values.tolist() == [values[a:b] for a, b in pairwise(offsets)]
