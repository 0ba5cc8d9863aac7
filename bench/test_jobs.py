"""Mappers that yield Python pairs, in one process and in two, and `hf.words`."""

import operator
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from multiprocessing import get_context

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import hashfold as hf

from . import answers, data
from . import mapreduce as mr
from .frame import Frame
from .params import each

run = partial(hf.run, progress=False)


@pytest.fixture
def documents(case):
    return data.gcide(case.options.scale)


@each("op", ["add", "lambda"])
def test_word_count(case, documents, op):
    function = operator.add if op == "add" else lambda a, b: a + b
    peers = {
        "dict loop": partial(mr.dict_loop, documents, mr.words, None if op == "add" else function),
        "cytoolz": partial(mr.reduce_by, documents, mr.words),
    }
    if op == "add":
        peers["sorting"] = partial(mr.by_sorting, documents, mr.words)
    ours = partial(run, documents, mr.words, function)
    case.against("Python pairs", ours, peers, target=2 if op == "add" else 1.3)


def test_words(case, documents):
    text = "\n".join(documents)

    def peers():
        frame = Frame(line=pa.array(text.split("\n")))
        word = pl.col("line").str.split(" ").explode(empty_as_null=False)
        counts = (
            frame.polars.lazy().select(word).filter(pl.col("line") != "").group_by("line").len()
        )
        split = "SELECT unnest(string_split(line, ' ')) AS word FROM t"
        sql = f"SELECT word, count(*) FROM ({split}) WHERE word != '' GROUP BY word"
        connection = frame.duckdb

        def with_pyarrow():
            words = pa.table({"word": pc.list_flatten(pc.ascii_split_whitespace(frame.arrow[0]))})
            counted = words.group_by("word").aggregate([([], "count_all")])
            return counted.filter(pc.field("word") != "")

        return {
            "polars-streaming": lambda: counts.collect(engine="streaming"),
            "polars-eager": lambda: counts.collect(engine="in-memory"),
            "duckdb": lambda: connection.sql(sql).to_arrow_table(),
            "pyarrow": with_pyarrow,
            "Counter": lambda: Counter(text.split()),
        }

    def digest(answer):
        if isinstance(answer, Counter):
            answer = pl.DataFrame({"word": list(answer), "count": list(answer.values())})
        return answers.digest(answer)

    case.against("words", lambda: hf.fold(hf.words(text)), peers, 2, digest)


def test_cpu_bound_mapper(case):
    def mapper(number):
        yield number % 100, sum(i * i % 7 for i in range(number, number + 20_000))

    job = partial(run, range(case.rows(1000)), mapper, operator.add)
    case.against_self(partial(job, workers=2), job, "one worker")
    case.ratio("processes", "one worker", target=1.7)


def test_two_workers(case, documents):
    # Like hashfold, Dask keeps its processes from one call to the next.
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        bag = partial(mr.bag_foldby, scheduler="processes", pool=pool, chunksize=1)
        bag(["warm", "up"], mr.words, 2)
        peers = {"dask.bag.foldby": partial(bag, documents, mr.words, 2)}
        ours = partial(run, documents, mr.words, operator.add, workers=2)
        case.against("processes", ours, peers, target=8)


@pytest.mark.extended
@each("pairs", [300_000, 3_000_000])
def test_fixed_keys(case, pairs):
    inputs = range(max(1, case.rows(pairs) // mr.PAIRS_AN_INPUT))
    peers = {"sorting": partial(mr.by_sorting, inputs, mr.fixed_keys)}
    case.against("sorting MapReduce", partial(run, inputs, mr.fixed_keys, operator.add), peers)


def word_pairs(document):
    for pair in pairwise(document.split()):
        yield pair, 1


def postings(numbered):
    number, document = numbered
    for word in document.split():
        yield word, {number}


@pytest.mark.extended
def test_ten_items(case):
    lines = ["the quick brown fox jumps over the lazy dog"] * 10
    peers = {"dict loop": partial(mr.dict_loop, lines, mr.words)}
    case.against("other jobs", partial(hf.run, lines, mr.words, operator.add), peers)


@pytest.mark.extended
def test_tuple_keys(case, documents):
    some = documents[::5]
    peers = {"dict loop": partial(mr.dict_loop, some, word_pairs)}
    case.against("other jobs", partial(run, some, word_pairs, operator.add), peers)


@pytest.mark.extended
def test_set_values(case, documents):
    some = list(enumerate(documents[::5]))
    peers = {"dict loop": partial(mr.dict_loop, some, postings, operator.ior)}
    case.against("other jobs", partial(run, some, postings, "union"), peers)


@pytest.mark.extended
def test_map_reduce(case, documents):
    job = documents[::5], mr.words, mr.total
    peers = {"dict of lists": partial(mr.by_lists, *job), "sorting": partial(mr.by_sorting, *job)}
    case.against("other jobs", partial(hf.map_reduce, *job, progress=False), peers)
