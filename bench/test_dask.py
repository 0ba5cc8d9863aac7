"""A local Dask cluster of two worker processes, with the data already on the workers."""

import operator
from functools import partial

import pandas as pd
import pytest

import hashfold as hf

from . import data
from . import mapreduce as mr
from .data import COUNTS
from .params import each

N_PARTITIONS = 20


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        yield client


@each("pool", ["100", "1M"])
def test_frame(case, client, pool):
    import dask.dataframe as dd
    from distributed import wait

    import hashfold.dask

    n_rows = case.rows(1_000_000)

    def partition(seed):
        keys = data.random_keys(n_rows, COUNTS[pool], seed)
        return pd.DataFrame({"k": keys, "v": data.floats(n_rows, seed + 100)})

    frame = dd.from_map(partition, range(N_PARTITIONS)).persist()
    wait(frame)

    def group_by(split_out):
        return frame.groupby("k", sort=False)["v"].sum(split_out=split_out).compute()

    peers = {"dask.dataframe": partial(group_by, 1), "dask.dataframe, split": partial(group_by, 2)}
    case.against("Dask", lambda: hashfold.dask.fold(frame["k"], frame["v"]).compute(), peers, 3)


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_pairs(case, client):
    documents = data.gcide(case.options.scale)
    peers = {"dask.bag.foldby": partial(mr.bag_foldby, documents, mr.words, 2, scheduler=client)}
    ours = partial(hf.run, documents, mr.words, operator.add, client=client, progress=False)
    case.against("Dask", ours, peers, target=5)
