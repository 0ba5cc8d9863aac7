"""hashfold.dask.fold against hf.fold, in this process and on a cluster of worker processes."""

import doctest
import operator
import os
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import hashfold as hf
import hashfold.dask as hd

N_ROWS = 600
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "k": RNG.integers(0, 40, N_ROWS) * 10**10,
        "s": RNG.choice(["ada", "bo", "a name longer than fifteen bytes"], N_ROWS),
        "x": RNG.integers(-3, 4, N_ROWS),
        "y": RNG.random(N_ROWS),
    }
)
ONE_COLUMN = [
    *["count", "sum", "prod", "min", "max", "first", "last", "argmin", "argmax", "mean", "var"],
    *["std", "median", "any", "all", "bit_and", "bit_or", "bit_xor", "union", "intersection"],
    *["list", "nunique", "mode", hf.folds.quantile(0.9), hf.folds.top(2), np.gcd],
]
EVERY_FOLD = {
    **{str(fold): ("x", fold) for fold in ONE_COLUMN},
    **{fold: (("x", "y"), fold) for fold in ["weighted_mean", "corr", "min_by", "max_by"]},
    "joined": ("s", lambda a, b: a + b),
    "spelled": ("x", hf.Fold(operator.add, prepare=str, finish=str.upper)),
    "rows": "count",
}


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def cluster():
    # The scheduler serves HTTP even with no dashboard, and by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def frame():
    return dd.from_pandas(FRAME, npartitions=7)


def assert_same(found, expected):
    """The same groups in the same order, with the same dtypes; floats may round differently."""
    assert list(found.to_dict()) == list(expected.to_dict())
    found, expected = (pd.DataFrame(result.to_pandas()) for result in (found, expected))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)
    exact = [name for name, dtype in expected.dtypes.items() if dtype.kind != "f"]
    pd.testing.assert_frame_equal(found[exact], expected[exact], check_exact=True)


@pytest.mark.parametrize("split_out", [1, 3])
@pytest.mark.parametrize("keys", ["k", ["s", "k"]])
def test_every_fold_on_a_cluster(cluster, frame, keys, split_out):
    lazy = hd.fold(frame[keys], frame, EVERY_FOLD, split_out=split_out)
    assert_same(lazy.compute(scheduler=cluster), hf.fold(FRAME[keys], FRAME, EVERY_FOLD))


@pytest.mark.parametrize("split_out", [1, 3])
def test_a_worker_killed_in_mid_job(cluster, frame, tmp_path, split_out):
    def die_once(partition, partition_info):
        if partition_info["number"] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(9)
        return partition

    frame = frame.map_partitions(die_once, meta=frame)
    found = hd.fold(frame.k, frame, EVERY_FOLD, split_out=split_out).compute(scheduler=cluster)
    assert (tmp_path / "died").exists()
    assert_same(found, hf.fold(FRAME.k, FRAME, EVERY_FOLD))
    cluster.wait_for_workers(2)


def test_python_keys_from_every_worker_meet(cluster):
    keys = np.empty(60, object)
    keys[:] = ["w", None, ("w", None), 1, 1.0, frozenset("ab")] * 10
    lazy = hd.fold(da.from_array(keys, chunks=7), split_out=4)
    assert_same(lazy.compute(scheduler=cluster), hf.fold(keys))


@pytest.mark.parametrize("split_out", [1, 2, 50])
def test_deep_trees_and_merges_before_the_split(monkeypatch, frame, split_out):
    monkeypatch.setattr(hd.graph, "FAN_IN", 2)
    monkeypatch.setattr(hd.graph, "FEW_PIECES", 20)
    frame = frame[frame.x != 0].map_partitions(lambda part: part[part.index // 100 != 1])
    rows = frame.compute()
    op = {name: EVERY_FOLD[name] for name in ["argmax", "list", "joined", "var", "union"]}
    assert_same(
        hd.fold(frame.k, frame, op, split_out=split_out).compute(), hf.fold(rows.k, rows, op)
    )


@pytest.mark.parametrize(
    "arguments",
    [
        lambda f: (f.s,),
        lambda f: (f.s, 2.5),
        lambda f: (f.index, f.x),
        lambda f: ((f.s, f.k), f.y, ["min", "mean"]),
        lambda f: ({"a": f.s, "b": f.x}, f[["x", "y"]], "max"),
        lambda f: (f.s, (f.x, f.y), "max_by"),
        lambda f: (f.s, {"x": f.x, "y": f.y}, {"low": ("y", "min")}),
        lambda f: (f.s, f, {"rows": "count"}),
        lambda f: (f.s.astype("category"), f.y, "last"),
        lambda f: ((f.k.values, f.s), f.y.values, "first"),
        lambda f: (f[["k", "x"]].values, f.y.values),
        lambda f: (f[f.x > 9].k, f[f.x > 9].y),
    ],
)
def test_forms_of_keys_and_values(frame, arguments):
    assert_same(hd.fold(*arguments(frame)).compute(), hf.fold(*arguments(FRAME)))


def test_arrays_are_rechunked_to_match():
    keys = FRAME.k.to_numpy()
    points = np.ma.masked_less(FRAME[["x", "y"]].to_numpy(), 0)
    lazy = hd.fold(da.from_array(keys, 250), da.from_array(points, (70, 1), asarray=False), "min")
    assert lazy.compute().values.tolist() == hf.fold(keys, points, "min").values.tolist()


def test_skip_nan():
    values = da.from_array(np.array([np.nan, 1, 2]), chunks=1)
    keys = da.zeros(3, dtype=int, chunks=1)
    assert hd.fold(keys, values, skip_nan=True).compute().to_dict() == {0: 3}
    assert np.isnan(hd.fold(keys, values).compute().values[0])


def test_a_partial_total_need_not_fit():
    values = da.from_array(np.array([2**62, 2**62, -(2**62)]), chunks=2)
    assert hd.fold(da.zeros(3, dtype=int), values).compute().to_dict() == {0: 2**62}


def test_equal_keys_of_different_dtypes_share_a_bucket():
    parts = [dask.delayed(np.arange)(20, dtype=dtype) for dtype in ["int32", "int64", "float64"]]
    keys = da.concatenate([da.from_delayed(part, (20,), "int64") for part in parts])
    assert hd.fold(keys, split_out=4).compute().to_dict() == dict.fromkeys(range(20), 3)


def test_columns_of_one_frame_read_it_once_and_only_when_asked():
    reads = []

    def read(start):
        reads.append(start)
        return FRAME[start : start + 200]

    frame = dd.from_map(read, [0, 200, 400], meta=FRAME)
    lazy = hd.fold(frame.k, frame.y, split_out=2)
    lazy.to_delayed(), lazy.to_dask_dataframe(), repr(lazy)
    assert reads == []
    lazy.compute()
    assert sorted(reads) == [0, 200, 400]


def test_it_is_a_dask_collection(cluster, frame):
    total, least = hd.fold(frame.k, frame.x), hd.fold(frame.k, frame.x, "min", split_out=2)
    for found in [dask.compute(total, least), cluster.compute([total, least], sync=True)]:
        assert_same(found[0], hf.fold(FRAME.k, FRAME.x))
        assert_same(found[1], hf.fold(FRAME.k, FRAME.x, "min"))


@pytest.mark.parametrize(
    "arguments",
    [
        lambda f: (f.k, f.x),
        lambda f: (f.k, f[["k", "x"]]),
        lambda f: (f.index, f.x),
        lambda f: (f.k.to_frame().map_partitions(lambda part: part), f.assign(z=f.x + 1).z),
        lambda f: (f.map_partitions(lambda part: part.k), f.x),
    ],
)
def test_columns_come_from_one_run_of_a_shuffle(frame, arguments):
    """Two runs may order their rows differently, and pair keys with the wrong values."""
    shuffled = frame.shuffle("x", shuffle_method="p2p")
    graph = hd.fold(*arguments(shuffled)).__dask_graph__()
    assert sum("barrier" in str(key) for key in graph) == 1


@pytest.mark.parametrize("method", ["p2p", "disk"])
@pytest.mark.parametrize("values", [lambda f: f.x.values, lambda f: f.x])
def test_arrays_from_separate_runs_of_a_shuffle_are_refused(frame, method, values):
    shuffled = frame.shuffle("y", shuffle_method=method)
    with pytest.raises(ValueError, match="different runs of a shuffle"):
        hd.fold(shuffled.k.values, values(shuffled))


def test_arrays_from_one_run_of_a_shuffle_pair_up(frame):
    shuffled = frame.shuffle("y", shuffle_method="disk")
    kept, both = shuffled.persist(), shuffled[["k", "x"]].values
    expected = hf.fold(FRAME.k, FRAME.x).to_dict()
    assert hd.fold(kept.k.values, kept.x.values).compute().to_dict() == expected
    assert hd.fold(both[:, 0], both[:, 1]).compute().to_dict() == expected


@pytest.fixture
def stored(tmp_path, frame):
    frame.to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda f: (f.s, f, {"low": ("y", "argmin"), "rows": "count"}),
        lambda f: (f.s, f, "last"),
        lambda f: (f.k, f[["k", "x"]]),
        lambda f: (f.map_partitions(lambda part: part.k) if hasattr(f, "dask") else f.k, f.x),
        lambda f: (f[f.x > 0].k, f[f.x > 0].y),
    ],
)
def test_parquet_files(stored, arguments):
    assert_same(hd.fold(*arguments(stored)).compute(), hf.fold(*arguments(FRAME)))


def test_only_named_columns_are_read():
    reads = []

    def read(start, columns=None):
        reads.append(columns)
        return FRAME[start : start + 300][columns]

    frame = dd.from_map(read, [0, 300], meta=FRAME)
    hd.fold(frame.k, frame, {"low": ("y", "min")}).compute()
    assert reads == [["k", "y"]] * 2


@pytest.mark.parametrize("split_out", [1, 4])
def test_to_delayed_gives_tables_with_disjoint_keys(cluster, frame, split_out):
    lazy = hd.fold(frame.k, frame.y, "argmax", split_out=split_out)
    tables = dask.compute(*lazy.to_delayed(), scheduler=cluster)
    assert [type(table) for table in tables] == [hf.Table] * split_out
    found = sorted(item for table in tables for item in table.items())
    assert found == sorted(hf.fold(FRAME.k, FRAME.y, "argmax").to_dict().items())


@pytest.mark.parametrize("keys", ["k", "s", ["s", "x"]])
@pytest.mark.parametrize("op", ["sum", "union", ["min", "mean"]])
def test_to_dask_dataframe(frame, keys, op):
    found = hd.fold(frame[keys], frame.x, op, split_out=4).to_dask_dataframe()
    expected = pd.DataFrame(hf.fold(FRAME[keys], FRAME.x, op).to_pandas())
    assert found.npartitions == 4
    assert found.dtypes.equals(expected.dtypes)
    pd.testing.assert_frame_equal(found.compute().sort_index(), expected.sort_index())


def test_a_python_fold_takes_its_declared_dtype_from_meta(frame):
    expected = hf.fold(FRAME.k, FRAME.s, operator.add).to_pandas().to_frame()
    found = hd.fold(frame.k, frame.s, operator.add).to_dask_dataframe(meta=expected)
    assert found.dtypes.equals(expected.dtypes)
    pd.testing.assert_frame_equal(found.compute(), expected)


@pytest.mark.parametrize(("split_out", "tasks_a_partition"), [(1, 1.1), (16, 1.6)])
def test_the_graph_stays_small(split_out, tasks_a_partition):
    keys = da.zeros(10_000, dtype=int, chunks=1)
    graph = hd.fold(keys, split_out=split_out).to_delayed()[0].dask
    assert len(graph.layers) < 5
    assert len(graph) < 10_000 * tasks_a_partition


class Opaque:
    def __eq__(self, other):
        return isinstance(other, Opaque)

    def __hash__(self):
        return 1


def test_keys_that_cannot_be_routed_need_one_bucket():
    keys = da.from_array(np.array([Opaque(), Opaque()]), chunks=1)
    assert hd.fold(keys).compute().values.tolist() == [2]
    with pytest.raises(TypeError, match="split_out=1"):
        hd.fold(keys, split_out=2).compute()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: hd.fold(FRAME.k), TypeError, "keys must be Dask"),
        (lambda f: hd.fold(f.k, FRAME.x), TypeError, "values must be Dask"),
        (lambda f: hd.fold(da.zeros((2, 2, 2))), TypeError, "one or two dimensions"),
        (lambda f: hd.fold(f.k, "count"), TypeError, "op='count'"),
        (lambda f: hd.fold(f.k, f.x, "summ"), ValueError, "sum"),
        (lambda f: hd.fold(f.k, f, {"n": ("z", "sum")}), ValueError, "'z'"),
        (lambda f: hd.fold(f.k, split_out=0), ValueError, "split_out"),
        (lambda f: hd.fold(f.k, split_out=1.5), TypeError, "split_out"),
        (lambda f: hd.fold(f.k, f.x.repartition(npartitions=1)), ValueError, "partitioned alike"),
        (lambda f: hd.fold(f.k, da.zeros(N_ROWS)), ValueError, "partitioned alike"),
        (lambda f: hd.fold(da.zeros(4), da.zeros(1)), ValueError, "one length"),
        (lambda f: hd.fold(f.k, f.x[f.x > 0]).compute(), ValueError, "length|rows"),
    ],
)
def test_bad_input(frame, call, error, message):
    with pytest.raises(error, match=message):
        call(frame)


def test_import_without_the_extra_says_what_to_install():
    code = "import sys; sys.modules['dask'] = None; import hashfold.dask"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install "dask[' in failed.stderr


def test_documented_examples():
    page = (Path(__file__).parents[1] / "docs" / "clusters.md").read_text(encoding="utf-8")
    section = page.partition("\n## Redis\n")[0]
    test = doctest.DocTestParser().get_doctest(section, {}, "clusters.md", None, 0)
    results = [doctest.DocTestRunner().run(test), doctest.testmod(hd.lazy)]
    assert all(result.attempted and not result.failed for result in results)


def test_keys_that_compare_by_identity_are_refused():
    keys = da.from_array(np.array([object()] * 8), 2)
    with pytest.raises(TypeError, match="does not equal its own copy"):
        hd.fold(keys).compute(scheduler="sync")
