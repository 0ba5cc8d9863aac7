"""Jobs give the answer of one loop over a dict, wherever they run."""

import dataclasses
import datetime
import decimal
import enum
import gc
import itertools
import json
import operator
import os
import pickle
import subprocess
import sys
import time
import traceback
import weakref
from fractions import Fraction

import cloudpickle
import numpy as np
import pytest

import hashfold as hf
from hashfold.engine.tuning import TUNING
from hashfold.jobs import chunks, exchange, list_jobs, parallel

# Workers cannot import this module, so its functions and classes go to them whole.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["here", "processes", "cluster"])
def where(request):
    if request.param == "cluster":
        return {"client": request.getfixturevalue("client")}
    return {"workers": 1 if request.param == "here" else 2}


@pytest.fixture
def short_waves(monkeypatch):
    monkeypatch.setattr(exchange, "MAX_WAVE_TASKS", 3)
    monkeypatch.setattr(parallel, "MIN_TYPED_BUCKETS", 2)


def same(pairs):
    return pairs


def one_key(*values):
    return [[("k", value)] for value in values]


def total(key, values):
    yield key, sum(values)


def grouped(inputs):
    groups = {}
    for key, value in itertools.chain.from_iterable(inputs):
        groups.setdefault(key, []).append(value)
    return groups


def expected(inputs, reduce):
    return [(key, reduce(values)) for key, values in grouped(inputs).items()]


def random_inputs(rng, n_inputs=8):
    return [
        [(f"k{rng.randrange(40)}", rng.randrange(-9, 9)) for _ in range(rng.choice([0, 5, 60]))]
        for _ in range(n_inputs)
    ]


def report(error):
    return "".join(traceback.format_exception(error))


FOLDS = {
    "sum": ("sum", sum),
    "count": ("count", len),
    "last": ("last", lambda values: values[-1]),
    "list": ("list", list),
    "union": ("union", set),
    "add": (operator.add, sum),
    "lambda": (lambda left, right: left, lambda values: values[0]),
    "Fold": (
        hf.Fold(operator.add, prepare=str, finish=str.encode),
        lambda values: "".join(map(str, values)).encode(),
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_run_matches_a_dict(name, where, rng, short_waves):
    op, reduce = FOLDS[name]
    inputs = random_inputs(rng)
    table = hf.run(iter(inputs), same, op, **where)
    assert list(table.items()) == expected(inputs, reduce)
    assert table.rows == sum(map(len, inputs))


def test_argmin_counts_rows_across_tasks(where, rng, short_waves):
    inputs = random_inputs(rng)
    rows = enumerate(itertools.chain.from_iterable(inputs))
    numbered = [[(key, (value, row)) for row, (key, value) in rows]]
    table = hf.run(inputs, same, "argmin", **where)
    assert list(table.items()) == expected(numbered, lambda values: min(values)[1])


def test_count_counts_pairs_beside_other_folds(where):
    inputs = one_key(1.0, None, float("nan"), 2.0)
    table = hf.run(inputs, same, ["sum", "count"], skip_nan=True, **where)
    assert table["k"] == {"sum": 3, "count": 4}


def test_folds_of_named_columns(where):
    inputs = one_key({"x": 1}, {"x": None}, None)
    table = hf.run(inputs, same, {"xs": ("x", "count"), "pairs": "count"}, **where)
    assert table["k"] == {"xs": 1, "pairs": 3}


def test_a_function_is_not_the_named_fold_of_its_name():
    def count(left, right):
        return left + right

    def intersection(left, right):
        return left & right

    assert hf.run(one_key(2, 3), same, count)["k"] == 5
    assert hf.run(one_key(6, 3), same, intersection)["k"] == 2


def test_two_column_folds(where):
    inputs = one_key(None, ("a", 2), ["b", 1], None)
    assert hf.run(inputs, same, "min_by", **where)["k"] == "b"
    inputs = one_key((None, None), ("a", 1), ("b", 3), ("c", 2))
    assert hf.run(inputs, same, hf.folds.top(2), **where)["k"] == ["b", "c"]


@pytest.mark.parametrize("other", [None, ("b", 3, 0)])
def test_top_refuses_a_mix_of_pairs_and_other_values(other, where):
    with pytest.raises(TypeError, match="or in none"):
        hf.run(one_key(("a", 1), other, ("c", 2)), same, hf.folds.top(2), **where)


@pytest.mark.parametrize(
    ("op", "result"),
    [
        (operator.add, [0, 1, 2]),
        ("list", [[0], [1], [2]]),
        ("union", {0, 1, 2}),
        ("first", [0]),
        ("min", [0]),
    ],
)
def test_a_mapper_may_reuse_a_value(op, result, where):
    def mapper(n):
        value = []
        for i in range(n):
            value[:] = [i]
            yield "k", value

    assert hf.run([3], mapper, op, **where)["k"] == result


@pytest.mark.parametrize("make", [list, bytearray, np.array])
def test_a_reader_may_reuse_its_buffer(make, where):
    def read(buffer):
        for buffer[0] in range(100):
            yield buffer

    table = hf.run(read(make([0])), lambda buffer: [("k", int(buffer[0]))], "list", **where)
    assert table["k"] == list(range(100))


def test_batches_mappings_and_pairs_mix(where):
    def mapper(n):
        keys, values = [n % 4, 9], [n, 1]
        pairs = list(zip(keys, values, strict=True))
        return [hf.Batch(np.array(keys), np.array(values)), dict(pairs), pairs][n % 3]

    inputs = [[(n % 4, n), (9, 1)] for n in range(9)]
    assert list(hf.run(range(9), mapper, "sum", **where).items()) == expected(inputs, sum)


@pytest.mark.parametrize("inputs", [[], [[], [], []]])
def test_no_pairs(inputs, where):
    assert dict(hf.run(inputs, same, "sum", **where)) == {}
    assert dict(hf.run(inputs, same, lambda a, b: a + b, **where)) == {}
    assert hf.map_reduce(inputs, same, total, **where) == []
    assert hf.map_reduce(inputs, same, total, partial=True, **where) == []


def test_grouping_rule_keeps_the_first_spelling(where):
    inputs = [[("Ab", 1)], [("c", 2), ("AB", 3)], [("C", 4), ("ab", 5)]]
    options = {"key": lambda word: word.lower(), **where}
    table = hf.run(inputs, same, "sum", **options)
    assert list(table.items()) == [("Ab", 9), ("c", 6)]
    assert table["aB"] == 9
    for partial in (False, True):
        pairs = hf.map_reduce(inputs, same, total, partial=partial, **options)
        assert pairs == [("Ab", 9), ("c", 6)]


def test_skip_nan(where):
    inputs = [[("a", 1.0)], [("a", float("nan"))], [("a", 2.0)]]
    assert hf.run(inputs, same, "sum", skip_nan=True, **where)["a"] == 3


def test_an_in_place_fold_changes_no_input(where):
    shared = {1}
    inputs = [[("a", shared), ("b", shared)], [("a", {2})]]
    assert dict(hf.run(inputs, same, operator.ior, **where)) == {"a": {1, 2}, "b": {1}}
    assert shared == {1}


def test_a_fold_may_keep_state_of_its_own(where, rng):
    calls = []

    def add(left, right):
        calls.append(right)
        return left + right

    inputs = random_inputs(rng)
    assert list(hf.run(inputs, same, add, **where).items()) == expected(inputs, sum)


def test_a_slow_first_input_stays_first(where):
    def mapper(letter):
        time.sleep(0.2 * (letter == "a"))
        yield "k", letter

    assert hf.run("abcdefgh", mapper, operator.add, **where)["k"] == "abcdefgh"


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


class Parity:
    """A key whose equality only its own methods know."""

    def __init__(self, n):
        self.n = n

    def __hash__(self):
        return self.n % 2

    def __eq__(self, other):
        return isinstance(other, Parity) and self.n % 2 == other.n % 2


def test_equal_keys_meet_from_every_worker(where):
    keys = ["w", None, ("w", None), datetime.date(2020, 1, 2), Colour.RED, frozenset("ab")]
    inputs = [[(key, 1) for key in [*keys, Point(1), one]] for one in (1, 1.0, True, Fraction(1))]
    assert list(hf.run(inputs, same, lambda a, b: a + b, **where).items()) == expected(inputs, sum)
    assert hf.map_reduce(inputs, same, total, **where) == expected(inputs, sum)


@pytest.mark.parametrize("position", [0, 4, 7])
def test_a_key_that_cannot_be_routed(position, where, rng, short_waves):
    inputs = random_inputs(rng)
    inputs[position].append((Parity(1), 1))
    inputs[7].append((Parity(3), 2))
    assert list(hf.run(inputs, same, lambda a, b: a + b, **where).items()) == expected(inputs, sum)
    assert hf.map_reduce(inputs, same, total, **where) == expected(inputs, sum)


def test_values_outgrow_their_type_in_mid_job(where):
    stretches = [[1] * 1_000_000, [2**70], [3], [-(2**70)], [0.5], [Fraction(1, 4)], [2]]
    table = hf.run(stretches, lambda values: (("k", value) for value in values), "sum", **where)
    assert table["k"] == 1_000_005.75


def test_float_bits_repeat(where, rng):
    values = [rng.uniform(-1, 1) * 10 ** rng.randrange(12) for _ in range(40)]
    totals = {hf.run(values, lambda x: [("k", x)], "sum", **where)["k"] for _ in range(3)}
    assert len(totals) == 1


def test_reducers_yield_any_number_of_pairs(where, rng, short_waves):
    def spread(key, values):
        for n in range(len(values) % 3):
            yield (key, n), values

    inputs = random_inputs(rng)
    pairs = [pair for group in grouped(inputs).items() for pair in spread(*group)]
    assert hf.map_reduce(inputs, same, spread, **where) == pairs


def test_partial_reducers_see_parts_in_order(where, rng, short_waves, monkeypatch):
    def concatenate(key, texts):
        assert len(texts) < 100
        yield key, "".join(texts)

    monkeypatch.setattr(list_jobs, "MAX_RAW_VALUES", 10)
    monkeypatch.setattr(TUNING, "buffered_pairs", 10)
    inputs = [[(rng.randrange(3), rng.choice("abc")) for _ in range(20)] for _ in range(30)]
    pairs = hf.map_reduce(inputs, same, concatenate, partial=True, **where)
    assert pairs == expected(inputs, "".join)


@pytest.mark.parametrize("output", [[], [("other", 1)]])
def test_a_broken_partial_promise_raises(output):
    with pytest.raises(ValueError, match="keep the key and filter nothing"):
        hf.map_reduce([[("k", 1)]], same, lambda key, values: output, partial=True)


@pytest.mark.parametrize("output", [None, ("ab", 1), [(1, 2, 3)]])
def test_a_reducer_must_give_pairs(output):
    with pytest.raises(TypeError, match="yield key, value"):
        hf.map_reduce([[("k", 1)]], same, lambda key, values: output)


def test_into_supplies_its_settings(where):
    table = hf.Table("list", key=str.lower).update(["A"], [0])
    assert hf.run([[("a", 1)], [("b", 2)]], same, "list", into=table, **where) is table
    assert dict(table) == {"A": [0, 1], "b": [2]}


@pytest.mark.parametrize(
    ("op", "own"), [(operator.add, "sum"), ("sum", operator.add), (np.add, "sum")]
)
def test_into_takes_any_spelling_of_its_fold(op, own, where):
    table = hf.Table(own).update(["k"], [1])
    assert dict(hf.run(one_key(2, 3), same, op, into=table, **where)) == {"k": 6}


def test_into_may_come_from_a_pickle():
    def add(left, right):
        return left + right

    table = pickle.loads(pickle.dumps(hf.run([[("a", 1)]], same, add)))
    assert hf.run([[("a", 2)]], same, add, into=table)["a"] == 3


def test_into_may_be_any_sink():
    class Sink:
        _settings = hf.Table("sum")._settings

        def merge(self, table):
            self.merged = dict(table)

    assert hf.run([[("a", 1), ("a", 2)]], same, "sum", into=Sink()).merged == {"a": 3}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"inputs": 3}, TypeError, "inputs"),
        ({"mapper": "words"}, TypeError, "mapper"),
        ({"op": "summ", "workers": 2}, ValueError, "sum"),
        ({"workers": 0}, ValueError, "workers"),
        ({"workers": 1.5}, TypeError, "workers"),
        ({"client": "scheduler"}, TypeError, "client"),
        ({"into": {}}, TypeError, "into"),
        ({"into": hf.Table("max")}, ValueError, "op="),
        ({"into": hf.Table("sum"), "key": str.lower}, ValueError, "key="),
        ({"into": hf.Table("sum"), "skip_nan": True}, ValueError, "skip_nan="),
    ],
)
def test_bad_arguments_raise_before_any_work(arguments, error, message):
    with pytest.raises(error, match=message):
        hf.run(**{"inputs": [1], "mapper": pytest.fail, "op": "sum", **arguments})


@pytest.mark.parametrize("lazy", [False, True])
def test_a_failing_mapper(lazy, where):
    def parse(n):
        return [("k", json.loads("{" if n >= 5 else "1"))]

    def parse_lazily(n):
        yield from parse(n)

    table = hf.Table("sum").update(["k"], [7])
    with pytest.raises(json.JSONDecodeError) as caught:
        hf.run(itertools.count(), parse_lazily if lazy else parse, "sum", into=table, **where)
    assert "position 5" in caught.value.__notes__[0]
    assert "in parse" in report(caught.value)
    assert dict(table) == {"k": 7}


def test_a_failing_fold_or_reducer(where):
    inputs = [[("k", 1)], [("k", 0)]]
    with pytest.raises(ZeroDivisionError) as caught:
        hf.run(inputs, same, lambda a, b: a / b, **where)
    assert "position" in caught.value.__notes__[0]
    with pytest.raises(ZeroDivisionError) as caught:
        hf.map_reduce(inputs, same, lambda key, values: [(key, 1 / values[1])], **where)
    assert "'k'" in caught.value.__notes__[0]


def test_bad_keys(where):
    class Touchy:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            raise LookupError("no comparing")

    with pytest.raises(LookupError, match="no comparing"):
        hf.run(range(4), lambda n: [(Touchy(), n)], "sum", **where)
    with pytest.raises(TypeError, match="unhashable"):
        hf.run(range(4), lambda n: [([n], n)], "sum", **where)


def test_a_cluster_counts_a_retried_input_once(client, tmp_path, rng, short_waves):
    inputs = random_inputs(rng, 12)

    def die_once(n):
        if n == 9 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(9)
        return inputs[n]

    table = hf.run(range(12), die_once, "list", client=client)
    assert (tmp_path / "died").exists()
    assert list(table.items()) == expected(inputs, list)


def test_a_cluster_keeps_nothing_after_a_job(client, rng):
    hf.run(random_inputs(rng), same, "sum", client=client)
    with pytest.raises(ZeroDivisionError):
        hf.run(range(9), lambda n: [("k", 1 / (n - 7))], "sum", client=client)
    for _ in range(200):
        if not any(client.has_what().values()):
            return
        time.sleep(0.05)
    pytest.fail(f"left on the cluster: {client.has_what()}")


@pytest.mark.parametrize("wrap", [list, iter, lambda items: (item for item in items)])
def test_chunks_cover_the_inputs_in_order(wrap):
    parts = list(chunks.cut(wrap(range(5000)), workers=3))
    assert [entry for part in parts for entry in part.numbered()] == [(n, n) for n in range(5000)]
    assert 9 <= len(parts) < 200


def test_large_inputs_get_a_chunk_each():
    inputs = [bytes(chunks.MAX_BYTES)] * 30
    assert [len(part.positions) for part in chunks.cut(inputs, workers=2)] == [1] * 30


@pytest.mark.parametrize("workers", [1, 2])
def test_progress(workers, capsys):
    hf.run([[]] * 5, same, "sum", workers=workers)
    assert capsys.readouterr().err == ""
    hf.run([[]] * 5, same, "sum", workers=workers, progress=True)
    assert "5/5" in capsys.readouterr().err


def test_progress_shows_on_a_terminal_once_a_job_is_slow(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for quiet_seconds, shows in [(3600, False), (0, True)]:
        monkeypatch.setattr("hashfold.jobs.progress.QUIET_SECONDS", quiet_seconds)
        hf.run([[]] * 5, same, "sum")
        assert ("5/5" in capsys.readouterr().err) == shows


def test_one_worker_imports_no_machinery():
    script = """if True:
        import sys, hashfold as hf
        hf.run("ab", lambda x: [(x, 1)], lambda a, b: a + b)
        hf.map_reduce("ab", lambda x: [(x, 1)], lambda key, values: [(key, values)])
        assert not {"loky", "tqdm", "cloudpickle", "distributed"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("value", [1, (1, 2), [1]])
def test_a_result_is_freed_without_the_garbage_collector(value):
    gc.disable()
    try:
        result = weakref.ref(hf.run([0], lambda _: [("k", value)], "first"))
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("pair", "op"),
    [
        (lambda item: (item, 1), "sum"),
        (lambda item: (("k", frozenset([item])), 1), "sum"),
        (lambda item: ("k", item), "nunique"),
        (lambda item: ("k", item), "mode"),
    ],
)
def test_workers_refuse_what_compares_by_identity(pair, op):
    item = object()
    assert len(hf.run(range(6), lambda _: [pair(item)], op)) == 1
    with pytest.raises(TypeError, match="does not equal its own copy"):
        hf.run(range(6), lambda _: [pair(item)], op, workers=2)


def test_workers_take_objects_that_are_one_in_every_process():
    counts = hf.run(range(6), lambda _: [(int, 1), (len, 1), (..., 1)], "sum", workers=2)
    assert dict(counts) == {int: 6, len: 6, ...: 6}


def test_workers_get_each_input_as_it_was_yielded():
    def refilled():
        buffer = np.zeros(1, int)
        for buffer[0] in range(100):
            yield buffer

    totals = hf.run(enumerate(refilled()), lambda row: [("k", row[1][0])], "sum", workers=2)
    assert totals["k"] == 4950


def test_a_fold_that_fails_in_the_last_merge_leaves_into_as_it_was():
    table = hf.Table(operator.add).update(["a", "b"], [1, "x"])
    with pytest.raises(TypeError, match="concatenate"):
        hf.run([0], lambda _: [("a", 1), ("b", 1)], operator.add, into=table)
    assert (dict(table), table.rows) == ({"a": 1, "b": "x"}, 2)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_chunk_of_only_missing_values_adds_nothing_to_objects(workers):
    values = [None, (1,), None, (2,)]
    assert hf.run(values, lambda value: [("k", value)], "sum", workers=workers)["k"] == (1, 2)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_numpy_time_among_other_keys_is_found(workers):
    keys = [np.datetime64("2020-01-01"), "a", 3]
    table = hf.run(keys, lambda key: [(key, 1)], "sum", workers=workers)
    assert dict(table) == dict.fromkeys(keys, 1)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("op", "expected"), [(np.maximum, [3, 0]), ("min", [0, -3])])
def test_arrays_are_compared_element_by_element(workers, op, expected):
    def mapper(i):
        vector = np.array([i, -i])
        yield "k", vector
        vector[:] = 99

    assert hf.run(range(4), mapper, op, workers=workers)["k"].tolist() == expected


def test_stop_iteration_from_a_worker_comes_through():
    with pytest.raises(StopIteration):
        hf.run(range(4), lambda _: next(iter(())), "sum", workers=2)


def test_a_mapper_too_large_to_send_with_each_task(client):
    names = [f"name {i}" for i in range(20_000)]
    counts = hf.run(range(8), lambda i: [(names[i % 2], 1)], "sum", client=client)
    assert dict(counts) == {"name 0": 4, "name 1": 4}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("op", "dtype", "items", "expected"),
    [
        ("mean", "u1", [200, 200], np.array([200.0])),
        ("mean", "f2", [60000, 60000], np.array([60000.0])),
        ("mean", "i8", [2**62] * 4, np.array([2.0**62])),
        ("sum", "?", [True] * 3, np.array([3])),
        ("sum", "i1", [100], np.array([100])),
        ("sum", "i8", [2**62] * 4, np.array([2**64])),
        ("sum", "i8", [2**62, 2**62, -(2**62)], np.array([2**62])),
        ("sum", "u8", [2**64 - 1, 1], np.array([2**64])),
        ("prod", "u1", [16, 16], np.array([256])),
    ],
)
def test_arrays_as_values_do_not_wrap(workers, op, dtype, items, expected):
    total = hf.run(items, lambda item: [("k", np.array([item], dtype))], op, workers=workers)["k"]
    assert (total.dtype, total.tolist()) == (expected.dtype, expected.tolist())


def test_a_buffer_that_is_reused_within_a_value_is_copied():
    def mapper(wrap):
        buffer = [0]
        for buffer[0] in range(3):
            yield "k", wrap(buffer, buffer[0])

    assert hf.run([lambda *pair: pair], mapper, "min_by")["k"] == [0]
    named = hf.run([lambda x, _: {"x": x}], mapper, {"x": ("x", "first")})
    assert named["k"] == {"x": [0]}


def test_workers_round_decimals_as_the_caller_does(client):
    with decimal.localcontext(prec=3):
        for where in ({"workers": 2}, {"client": client}):
            thirds = hf.run([3], lambda n: [("k", 1 / decimal.Decimal(n))], "sum", **where)
            assert str(thirds["k"]) == "0.333"


@pytest.mark.parametrize("reducer", [lambda key, values: (key, values), lambda _, values: 7])
def test_a_reducer_that_returns_one_thing_is_told_to_yield(reducer):
    with pytest.raises(TypeError, match="yield key, value"):
        hf.map_reduce([3, 4], lambda n: [((1, 2), n)], reducer)


def test_a_value_that_cannot_travel_fails_the_job_on_a_cluster(client):
    with pytest.raises(TypeError, match="cannot pickle"):
        hf.run(range(8), lambda _: [(1, (letter for letter in "ab"))], "first", client=client)
