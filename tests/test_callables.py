"""The user's own folds: what they are given, and what their changes may reach."""

import copy
import datetime
import operator
from collections import deque

import numpy as np
import oracle
import pyarrow as pa
import pytest

import hashfold as hf


class Bag:
    def __init__(self, item):
        self.inner = [[item]]

    def absorb(self, other):
        self.inner[0] += other.inner[0]
        return self


# (a first value, a second, a fold that changes its left argument, the two joined)
IN_PLACE = [
    ({1}, {2}, operator.ior, {1, 2}),
    ([1], [2], operator.iadd, [1, 2]),
    ({1: 1}, {2: 2}, operator.ior, {1: 1, 2: 2}),
    (deque([1]), deque([2]), operator.iadd, deque([1, 2])),
    (bytearray(b"1"), bytearray(b"2"), operator.iadd, bytearray(b"12")),
    (np.array([1]), np.array([2]), operator.iadd, np.array([3])),
]


def objects(*values):
    return oracle.column(values, object)


@pytest.mark.parametrize(("first", "second", "op", "joined"), IN_PLACE)
def test_changes_reach_neither_the_caller_nor_another_key(first, second, op, joined, thresholds):
    shared = copy.copy(first)
    result = hf.fold(["a", "b", "a"], objects(shared, shared, second), op)
    assert result.to_dict() == {"a": joined, "b": first}
    assert shared == first


@pytest.mark.parametrize(("first", "second", "op", "joined"), IN_PLACE)
def test_changes_reach_neither_a_snapshot_nor_a_merged_table(first, second, op, joined):
    source = hf.Table(op).update(["a"], objects(first))
    target = hf.Table(op).merge(source)
    snapshot, item, found = target.result(), target["a"], target.lookup(["a"])
    target.update(["a"], objects(second))
    assert target["a"] == joined
    assert source["a"] == snapshot.values[0] == item == found[0] == first


def test_prepared_states_are_copied_deeply():
    op = hf.Fold(Bag.absorb, prepare=Bag)
    source = hf.Table(op).update(["a"], [1])
    target = hf.Table(op).merge(source)
    snapshot = target.result()
    target.update(["a"], [2]).merge(source)
    assert target["a"].inner == [[1, 2, 1]]
    assert source["a"].inner == snapshot.values[0].inner == [[1]]


def test_a_finish_that_consumes_its_state_leaves_the_table_whole():
    table = hf.Table(hf.Fold(operator.iadd, prepare=lambda value: [value], finish=list.pop))
    table.update(["a", "a"], [1, 2])
    assert [table["a"], table["a"], table.result().values[0]] == [2, 2, 2]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.int8([1, 2]), int),
        (np.float32([1, 2]), float),
        (np.array([True, False]), bool),
        (np.array(["a", "b"]), str),
        (pa.array([b"a", b"b"]), bytes),
        (np.array([1, 2], "M8[s]"), datetime.datetime),
    ],
)
def test_a_callable_gets_python_values(values, kind):
    seen = []
    hf.fold([0, 0], values, lambda a, b: seen.extend([type(a), type(b)]) or a)
    assert seen == [kind, kind]


def test_a_first_value_starts_the_state():
    assert hf.fold(["a", "b"], [5, None], lambda a, b: 1 / 0).to_dict() == {"a": 5, "b": None}


@pytest.mark.parametrize("stage", ["combine", "prepare", "step", "finish"])
def test_errors_in_a_fold_come_through(stage):
    error = LookupError("mine")

    def fail(*_):
        raise error

    stages = {"combine": operator.add, stage: fail}
    with pytest.raises(LookupError) as caught:
        hf.fold([0, 0], [1, 2], hf.Fold(stages.pop("combine"), **stages)).to_dict()
    assert caught.value is error


@pytest.mark.parametrize("method", ["__hash__", "__eq__"])
def test_errors_in_a_key_come_through(method):
    error = TypeError("mine")

    def fail(*_):
        raise error

    key = type("Key", (), {"__hash__": lambda self: 1, method: fail})
    with pytest.raises(TypeError) as caught:
        hf.fold([key(), key()])
    assert caught.value is error
