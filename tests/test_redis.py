"""RedisTable against a real server on a Unix socket."""

import doctest
import math
import multiprocessing
import operator
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

import hashfold as hf
from hashfold.redis import RedisTable, store

FOLDS = ["count", "sum", "min", "max", "mean", "union"]
SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module")
def socket_path():
    if shutil.which("redis-server") is None:
        report = pytest.fail if os.environ.get("HASHFOLD_REQUIRE_REDIS") else pytest.skip
        report("redis-server is not installed")
    # Not pytest's tmp_path: a socket's path may be only about 100 bytes long.
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "redis.sock")
        command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
            try:
                while not os.path.exists(path):
                    assert server.poll() is None, "redis-server did not start"
                    time.sleep(0.01)
                yield path
            finally:
                server.terminate()


@pytest.fixture
def client(socket_path):
    with redis.Redis(unix_socket_path=socket_path) as client:
        client.flushall()
        yield client


def faulty_client(path, step, fault, retries=0):
    """A client that calls `fault` when the server has applied a step, before the reply is used."""

    class Connection(redis.UnixDomainSocketConnection):
        def read_response(self, *args, **kwargs):
            nonlocal step
            reply = super().read_response(*args, **kwargs)
            if reply == step:
                step = object()  # no later reply equals it
                fault()
            return reply

    pool = redis.ConnectionPool(
        connection_class=Connection,
        path=path,
        retry=Retry(NoBackoff(), retries),
        retry_on_error=[redis.ConnectionError],
    )
    return redis.Redis(connection_pool=pool)


def drop():
    raise redis.ConnectionError("dropped")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def oracle(keys, values, fold):
    groups = {}
    for key, value in zip(keys, values, strict=True):
        groups.setdefault(key, []).append(value)
    finish = {
        "count": len,
        "sum": sum,
        "min": min,
        "max": max,
        "mean": lambda group: float(sum(map(Fraction, group)) / len(group)),
        "union": set,
    }[fold]
    return {key: finish(groups[key]) for key in sorted(groups)}


def assert_holds(table, expected, fold):
    found = table.result().to_dict()
    assert list(found) == list(expected)
    assert found == (pytest.approx(expected, rel=1e-14, abs=0) if fold == "mean" else expected)


# Answers


@pytest.mark.parametrize("fold", FOLDS)
@pytest.mark.parametrize(
    "make_key",
    [int, "k{}".format, lambda i: b"\xfd\xfe\xff\0%d" % i, lambda i: (i % 7, str(i), b"\xff")],
    ids=["int", "str", "bytes", "tuple"],
)
def test_matches_a_dict(client, fold, make_key):
    rng = random.Random(1)
    keys = [make_key(rng.randrange(-800, 800)) for _ in range(6000)]
    values = [rng.randrange(-(2**56), 2**56) for _ in keys]
    table = RedisTable(client, "t", fold)
    table.update(keys[:3000], np.array(values[:3000]))
    table.merge(hf.Table(fold).update(keys[3000:], values[3000:]))
    assert_holds(table, oracle(keys, values, fold), fold)


@pytest.mark.parametrize("fold", FOLDS[:-1])
@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "float64", "bool"])
def test_missing_keys_and_values_match_fold(client, fold, dtype):
    rng = np.random.default_rng(2)
    keys = np.ma.array(rng.integers(0, 200, 400), mask=rng.random(400) < 0.1)
    values = np.ma.array(rng.integers(0, 9, 400).astype(dtype), mask=rng.random(400) < 0.5)
    table = RedisTable(client, "t", fold)
    for rows in np.array_split(np.arange(400), 3):
        table.update(keys[rows], values[rows])
    expected = hf.fold(keys, values, fold, sort=True).to_dict()
    assert list(table.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("fold", "batches", "expected"),
    [
        ("sum", [[2**53], [1]], 2**53 + 1),
        ("sum", [[2**62, 2**62], [-(2**62)]], 2**62),
        ("sum", [[2**63 - 1] * 3, [-(2**63)] * 4, [3]], -(2**63)),
        ("sum", [[2**63], [2**63], [0.0]], 2.0**64),
        ("sum", [[2**103 + 1], [2**60 + 1], [-(2**103)]], 2**60 + 2),
        ("sum", [[1e-20], [2e-20]], 1e-20 + 2e-20),
        ("sum", [[5e-324], [5e-324]], 1e-323),
        ("sum", [[1.0], [math.inf], [2.0]], math.inf),
        ("sum", [[1e308], [1e308]], math.inf),
        ("sum", [[math.inf], [-math.inf]], math.nan),
        ("sum", [[1], [0.5], [1]], 2.5),
        ("mean", [[2**62] * 3, [2**62]], 2.0**62),
        ("max", [[2**64 - 2], [2**64 - 1], [2**64 - 3]], 2**64 - 1),
        ("min", [[2**53 + 1], [2**53], [2**53 + 2]], 2**53),
        ("max", [[2.0**53], [2**53 + 1]], 2**53 + 1),
        ("max", [[-math.inf], [-math.inf]], -math.inf),
        ("max", [[1.0], [math.nan], [3.0]], math.nan),
        ("min", [[math.nan], [1.0]], math.nan),
    ],
)
@pytest.mark.parametrize("column", [list, np.array])
def test_numbers_are_exact(client, fold, batches, expected, column):
    table = RedisTable(client, "t", fold)
    for batch in batches:
        table.update(["k"] * len(batch), column(batch))
    assert repr(table["k"]) == repr(expected)


@pytest.mark.parametrize("values", [[2**63 - 1] * 4, [-(2**63)] * 3 + [-1], [2**63, 2**63]])
def test_a_total_of_arrays_must_fit_when_it_is_read(client, values):
    lists, arrays = (RedisTable(client, name, "sum") for name in ["lists", "arrays"])
    for value in values:
        lists.update(["k"], [value])
        arrays.update(["k"], np.array([value]))
    assert lists["k"] == sum(values)
    arrays.update(["fits"], np.array(values[:1]))
    for read in [arrays.result, lambda: arrays["k"], lambda: arrays.lookup(["k"])]:
        with pytest.raises(OverflowError, match=f"key 'k' does not fit {np.array(values).dtype}"):
            read()
    assert (arrays["fits"], list(arrays), "k" in arrays) == (values[0], ["fits", "k"], True)
    assert arrays.update(["k"], [0])["k"] == sum(values)


def test_floats_under_one_key_do_not_round_integers_under_another(client):
    table = RedisTable(client, "t", "sum").update(["a"], [2**53 + 1]).update(["b"], [0.5])
    assert dict(table) == table.result().to_dict() == {"a": 2**53 + 1, "b": 0.5}


def test_integers_past_the_limit_are_refused(client):
    table = RedisTable(client, "t", "sum").update(["k"], [2**103])
    for value in [2**103, 2**104, -(10**400)]:
        with pytest.raises(OverflowError, match=r"2\*\*104"):
            table.update(["other", "k"], [1, value])
    assert dict(table) == {"k": 2**103}


@pytest.mark.parametrize("fold", ["count", "sum"])
def test_no_values_counts_rows(client, fold):
    assert dict(RedisTable(client, "t", fold).update(["b", "a", "b"])) == {"a": 1, "b": 2}


def test_sets(client):
    table = RedisTable(client, "t", "union")
    table.update(["a", "ab", "a", "none"], [10, 3, 2, None]).update(["a", "a"], [-1, 2])
    assert table.result().values.tolist() == [[-1, 2, 10], [3], []]
    assert (table["a"], table["none"]) == ({-1, 2, 10}, set())
    assert table.lookup(["ab", "a"]).tolist() == [[3], [-1, 2, 10]]
    with pytest.raises(TypeError, match="element type int, not str"):
        table.update(["a"], ["2"])
    pairs = RedisTable(client, "pairs", "union").update([1, 1], [("x", 2), ("x", None)])
    assert pairs[1] == {("x", 2), ("x", None)}


def test_any_text_is_a_key_a_name_or_a_token(client):
    keys = ["", "n", "a", "a\0", "\ud800", "é", "\xfd\xff", "\r\nFLUSHALL\r\n", "]]) --", "*"]
    for name in ["", "}", "a}:states", "{a}", "é *"]:
        table = RedisTable(client, name, "sum").update(keys, token="} \r\n\ud800")
        assert dict(table) == dict.fromkeys(keys, 1)
    slots = {redis.crc.key_slot(key) for key in client.scan_iter()}
    assert len(slots) == 5


def test_named_key_columns_match_by_name(client):
    frame = pd.DataFrame({"origin": ["b", "a"], "dest": ["x", "y"]})
    RedisTable(client, "t", "sum").update(frame, 1)
    table = RedisTable(client, "t", "sum").update(frame[["dest", "origin"]], 2)
    table.update((["a"], ["y"]), 4)
    assert list(table.result().keys) == ["origin", "dest"]
    assert dict(table) == {("a", "y"): 7, ("b", "x"): 3}
    assert table.lookup(frame[["dest", "origin"]]).tolist() == [3, 7]
    with pytest.raises(ValueError, match="must have the columns"):
        table.update(frame.rename(columns={"dest": "to"}), 1)


def test_reads(client):
    table = RedisTable(client, "t", "max")
    assert (len(table), dict(table), table.result().to_dict()) == (0, {}, {})
    table.update(np.array([10, 1, 2]), np.array([5, 6, 7]))
    assert (len(table), list(table), list(table.values())) == (3, [1, 2, 10], [6, 7, 5])
    assert table == {1: 6, 2: 7, 10: 5}
    assert table[1] == table[1.0] == table[True] == table[np.int8(1)] == 6
    for absent in [3, "1", b"1", 1.5, (1,), None, math.nan, math.inf, object()]:
        assert absent not in table
    with pytest.raises(KeyError):
        table[3]
    assert table.lookup([2, 3, 2]).tolist() == [7, None, 7]
    assert table.lookup(np.array([3, 4]), default=-1).tolist() == [-1, -1]
    assert table.result().to_pandas().equals(hf.fold([1, 2, 10], [6, 7, 5], "max").to_pandas())


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("fold", ["sum", "union"])
def test_a_client_that_decodes_responses(client, socket_path, protocol, fold):
    with redis.Redis(
        unix_socket_path=socket_path, decode_responses=True, protocol=protocol
    ) as decoding:
        table = RedisTable(decoding, "t", fold).update([("é", 1)], [255])
        assert dict(table) == table.result().to_dict() == oracle([("é", 1)], [255], fold)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("fold", FOLDS)
def test_a_job_folds_into_it(client, fold, workers):
    table = RedisTable(client, "t", fold)

    def words(document):
        for word in document.split():
            yield (word, len(word)), 2**70

    assert hf.run(["b a", "a"], words, fold, into=table, workers=workers) is table
    assert_holds(table, oracle([("b", 1), ("a", 1), ("a", 1)], [2**70] * 3, fold), fold)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_job_adds_all_or_nothing(client, workers):
    def mapper(n):
        yield hf.Batch(np.arange(2500), 6 // n)

    table = RedisTable(client, "t", "sum").update(np.arange(2500))
    with pytest.raises(ZeroDivisionError):
        hf.run([1, 2, 0], mapper, "sum", into=table, workers=workers)
    hf.run([1, 2, 3], mapper, operator.add, into=table, workers=workers)
    assert table == dict.fromkeys(range(2500), 12)


def test_documented_examples(client, socket_path, monkeypatch):
    connect = redis.Redis.__init__
    monkeypatch.setattr(
        redis.Redis, "__init__", lambda self: connect(self, unix_socket_path=socket_path)
    )
    page = (Path(__file__).parents[1] / "docs" / "clusters.md").read_text(encoding="utf-8")
    section = page.partition("\n## Redis\n")[2]
    test = doctest.DocTestParser().get_doctest(section, {}, "clusters.md", None, 0)
    results = [doctest.DocTestRunner().run(test), doctest.testmod(hf.redis.table)]
    assert all(result.attempted and not result.failed for result in results)


def test_the_stored_layout_is_version_1(client):
    RedisTable(client, "a b", "sum").update([("é", -3, b"\xff", None)], [2**53 + 1])
    facts = client.hgetall("{hashfold:a%20b}:facts")
    assert (facts[b"version"], facts[b"fold"], facts[b"key shape"]) == (b"1", b"sum", b"tuple of 4")
    state = np.array([1, 2.0**53, 1], "<f8").tobytes() + b"\0"
    field = b"\xffs\xc3\xa9\xffi-3\xffb\xc3\xbf\xffn"
    assert client.hgetall("{hashfold:a%20b}:states") == {field: state}


def test_a_write_takes_a_few_commands_for_each_thousand_keys(client):
    table = RedisTable(client, "t", "sum")
    client.config_resetstat()
    table.update(np.arange(100_000) % 10_000)
    assert client.info("stats")["total_commands_processed"] < 100


# Refusals


@pytest.mark.parametrize("op", ["first", "median", operator.sub, ["sum", "max"], {"n": "count"}])
def test_other_folds_are_refused(client, op):
    with pytest.raises(ValueError, match="count, sum, min, max, mean"):
        RedisTable(client, "t", op)
    assert client.keys() == []


def test_another_fold_or_version_is_refused(client):
    RedisTable(client, "t", np.add)
    RedisTable(client, "t", "sum")
    with pytest.raises(ValueError, match="fold sum, not max"):
        RedisTable(client, "t", "max")
    client.hset("{hashfold:t}:facts", "version", 2)
    with pytest.raises(ValueError, match="version 2, not 1"):
        RedisTable(client, "t", "sum")


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ([1], [1]),
        ([b"a"], [1]),
        ([("a",)], [1]),
        (["a", 1], [1, 1]),
        ([0.5], [1]),
        ([True], [1]),
        ([("a", 1), ("a",)], [1, 1]),
        ([(("a",), 1)], [1]),
        (np.array([1], "datetime64[ns]"), [1]),
        (["a"], ["text"]),
        (["a"], [Fraction(1, 3)]),
        (["a"], np.array([1], "timedelta64[ns]")),
        (["a"], np.ones((1, 2))),
        (["a"], {"x": [1]}),
    ],
)
def test_a_refused_batch_changes_nothing(client, keys, values):
    table = RedisTable(client, "t", "max").update(["a"], [0])
    before = {key: client.dump(key) for key in client.scan_iter()}
    with pytest.raises(TypeError):
        table.update(keys, values)
    assert {key: client.dump(key) for key in client.scan_iter()} == before


def test_a_missing_key_is_no_tuple(client):
    table = RedisTable(client, "t", "sum").update([None])
    with pytest.raises(TypeError, match="key shape"):
        table.update([(1, 2)])
    assert dict(table.update(["a"])) == {"a": 1, None: 1}


def test_times_are_not_taken_for_integers(client):
    times = np.array([1], "datetime64[ns]")
    table = RedisTable(client, "t", "union").update([1], [1])
    for keys, values in [(times, [1]), ([1], times)]:
        with pytest.raises(TypeError, match="datetime"):
            table.update(keys, values)


def test_bad_arguments(client):
    table = RedisTable(client, "t", "sum")
    for other in [hf.Table("max"), hf.Table("sum", key=str.lower), hf.Table("sum", skip_nan=True)]:
        with pytest.raises(ValueError, match="settings"):
            table.merge(other)
    with pytest.raises(TypeError, match="other"):
        table.merge({"a": 1})
    with pytest.raises(TypeError, match="token"):
        table.update(["a"], token=1)
    with pytest.raises(TypeError, match="name"):
        RedisTable(client, 1, "sum")
    for wrong in ["a URL", client.pipeline()]:
        with pytest.raises(TypeError, match="redis_client"):
            RedisTable(wrong, "t", "sum")


def test_an_unreachable_server_raises_when_the_table_is_made(socket_path):
    absent = redis.Redis(unix_socket_path=socket_path + "-absent", retry=Retry(NoBackoff(), 0))
    with pytest.raises(redis.ConnectionError, match="absent"):
        RedisTable(absent, "t", "sum")


def test_import_without_the_extra_says_what_to_install():
    code = "import sys; sys.modules['redis'] = None; import hashfold.redis"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install redis" in failed.stderr


# Failures

KEYS = np.arange(3500)  # Four steps.
ONCE = dict.fromkeys(range(3500), 1)


@pytest.mark.parametrize("step", [1, 2, 4])
def test_the_clients_own_retry_applies_nothing_twice(client, socket_path, step):
    table = RedisTable(faulty_client(socket_path, step, drop, retries=1), "t", "sum")
    assert table.update(KEYS) == ONCE


def test_a_token_completes_a_failed_write_in_any_order(client, socket_path):
    table = RedisTable(faulty_client(socket_path, 2, drop), "t", "sum")
    with pytest.raises(redis.ConnectionError):
        table.update(KEYS, token="batch")
    assert len(table) == 2000
    assert table.update(KEYS[::-1], token="batch") == ONCE
    assert table.merge(hf.Table("sum").update(KEYS), token="batch") == ONCE


def test_a_failed_write_with_no_token_names_one(client, socket_path):
    table = RedisTable(faulty_client(socket_path, 2, drop), "t", "sum")
    with pytest.raises(redis.ConnectionError) as failure:
        table.update(KEYS)
    token = failure.value.__notes__[0].split("token='")[1].split("'")[0]
    assert table.update(KEYS, token=token) == ONCE


def test_a_token_is_refused_for_other_data(client):
    table = RedisTable(client, "t", "sum").update(["a"], [1.0], token="batch")
    with pytest.raises(ValueError, match="already used for other data"):
        table.update(["a"], [2.0], token="batch")
    assert dict(table) == {"a": 1.0}


def test_markers_expire(client):
    RedisTable(client, "t", "sum").update(["a"], token="batch").update(["a"])
    short, long = sorted(client.ttl(key) for key in client.keys("*:write:*"))
    assert 0 < short <= store.RETRY_SECONDS < long <= store.TOKEN_SECONDS


def test_a_lost_marker_stops_the_write(client, socket_path):
    def evict():
        client.delete(*client.keys("*:write:*"))

    table = RedisTable(faulty_client(socket_path, 2, evict), "t", "sum")
    with pytest.raises(RuntimeError, match="no longer knows"):
        table.update(KEYS)


def test_a_step_that_outlives_its_marker_is_not_applied(client, monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", 0)
    table = RedisTable(client, "t", "sum")
    with pytest.raises(RuntimeError, match="no longer knows"):
        table.update(KEYS)
    assert len(table) == 0


def test_a_deleted_table_stops_its_writes_and_forgets_its_tokens(client, socket_path):
    def delete():
        client.delete("{hashfold:t}:facts", "{hashfold:t}:states")

    table = RedisTable(faulty_client(socket_path, 2, delete), "t", "sum")
    with pytest.raises(RuntimeError, match="deleted"):
        table.update(KEYS, token="batch")
    assert table.update(KEYS, token="batch") == ONCE


@contextmanager
def full_memory(client):
    client.config_set("maxmemory", 1)
    try:
        yield
    finally:
        client.config_set("maxmemory", 0)


def test_a_full_server_refuses_a_whole_step(client):
    table = RedisTable(client, "t", "sum").update([0], [0])
    with full_memory(client), pytest.raises(redis.ResponseError, match="memory"):
        table.update(KEYS, token="batch")
    client.script_flush()
    assert table.update(KEYS, token="batch") == ONCE


def batches(writer):
    """Integers above 2**53, and floats so tiny or so large that their sums are exact."""
    rng = np.random.default_rng(writer)
    for _ in range(3):
        keys = rng.integers(0, 3000, 6000)
        yield "integers", keys, rng.integers(2**53, 2**55, 6000)
        yield "floats", keys, np.where(keys < 5, np.inf, rng.integers(1, 99, 6000) * 2.0**-1000)


def write(path, writer, fault=None):
    client = (
        faulty_client(path, 2, fault, retries=1)
        if fault
        else redis.Redis.from_url(f"unix://{path}")
    )
    for i, (name, keys, values) in enumerate(batches(writer)):
        RedisTable(client, name, "sum").update(keys, values, token=f"{writer}/{i}")


def test_four_writers_lose_and_repeat_nothing(client, socket_path):
    killed = SPAWN.Process(target=write, args=(socket_path, 0, die))
    killed.start()
    with ProcessPoolExecutor(4, SPAWN) as pool:
        writers = [pool.submit(write, socket_path, 1, drop)]
        writers += [pool.submit(write, socket_path, writer) for writer in (2, 3)]
        killed.join()
        assert killed.exitcode == -signal.SIGKILL
        for writer in [*writers, pool.submit(write, socket_path, 0)]:
            writer.result()
    for name in ["integers", "floats"]:
        written = [batch[1:] for w in range(4) for batch in batches(w) if batch[0] == name]
        keys, values = (np.concatenate(column).tolist() for column in zip(*written, strict=True))
        assert_holds(RedisTable(client, name, "sum"), oracle(keys, values, "sum"), "sum")


@pytest.mark.parametrize("written", [[1, 2], {"a": [1, 2]}])
@pytest.mark.parametrize("wanted", [[2, 3], {"a": [2, 3]}])
def test_one_column_is_found_alone_or_in_a_frame(client, written, wanted):
    table = RedisTable(client, "t", "sum").update(written, [10, 20])
    assert table.lookup(wanted, default=0).tolist() == [20, 0]


def test_a_sum_of_no_values_is_zero_beside_any_others(client):
    table = RedisTable(client, "t", "sum").update(["a", "b", "c"], [None, 1, 2.5])
    assert dict(table) == {"a": 0, "b": 1, "c": 2.5}


def test_a_wholly_missing_batch_rounds_no_integer(client):
    table = RedisTable(client, "t", "sum").update(["a"], np.array([2**53 + 1]))
    table.update(["a", "b"], np.ma.masked_all(2, float))
    assert dict(table) == {"a": 2**53 + 1, "b": 0}


def test_column_names_that_cannot_be_stored_are_refused(client):
    table = RedisTable(client, "t", "count")
    with pytest.raises(TypeError, match="names"):
        table.update({("a", "x"): [1], ("a", "y"): [2]})
    assert list(table.update({np.int64(7): [1], "b": [2]}).result().keys) == [7, "b"]


def test_a_write_refused_for_its_token_records_nothing(client):
    table = RedisTable(client, "t", "count").update(([1], [2]), token="a")
    with pytest.raises(ValueError, match="other data"):
        table.update({"x": [3], "y": [4]}, token="a")
    assert isinstance(table.result().keys, tuple)


def test_numpy_scalars_find_only_keys_that_they_equal(client):
    table = RedisTable(client, "t", "count").update([1])
    assert (np.True_ in table, np.timedelta64(1, "ns") in table) == (True, False)
