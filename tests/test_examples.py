"""The examples run as a user would run them."""

import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hashfold as hf

EXAMPLES = Path(__file__).parents[1] / "examples"
TEXTS = ["the tea The cat\nate the act\n", "a cat and\nthe dog\n", "The god\n"]


def output(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments, "--workers", "2"]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{n}.txt" for n in range(len(TEXTS))]
    for path, text in zip(paths, TEXTS, strict=True):
        path.write_text(text)
    return [str(path) for path in paths]


def test_word_count(files):
    commonest = Counter("".join(TEXTS).split()).most_common(4)
    assert output("word_count.py", *files, "--top", "4") == [f"{n} {w}" for w, n in commonest]


def test_inverted_index(files):
    assert output("inverted_index.py", "THE cat", *files) == files[:2]


def test_anagrams(files):
    assert output("anagrams.py", *files) == ["tea ate", "cat act", "dog god"]


def test_mutual_friends(tmp_path):
    edges = tmp_path / "edges.txt"
    edges.write_text("# two triangles and a tail\na b\nb c\nc a\nb d\nc d\nd e\n")
    lines = output("mutual_friends.py", edges)
    assert lines[:2] == ["6 friendships, 6 mutual friends in all", "b c share 2"]


def test_parquet_stream_resumes(tmp_path, rng):
    rows = [{"user": rng.choice("abcde"), "bytes": rng.randrange(1000)} for _ in range(100)]
    path = tmp_path / "log.parquet"
    arguments = [path, "user", "bytes", tmp_path / "checkpoint", "--every", "3"]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10)
    totals = Counter()
    for row in rows:
        totals[row["user"]] += row["bytes"]
    expected = [f"{user} {total}" for user, total in totals.most_common()]
    assert output("parquet_stream.py", *arguments) == expected

    # The checkpoint that a crash half way would have left.
    checkpoint, half = tmp_path / "checkpoint", pa.Table.from_pylist(rows[:50])
    task, *_ = pickle.loads(checkpoint.read_bytes())
    checkpoint.write_bytes(pickle.dumps((task, 5, hf.Table().update(half["user"], half["bytes"]))))
    assert output("parquet_stream.py", *arguments) == ["resuming after 5 row groups", *expected]

    pq.write_table(half, path)
    with pytest.raises(subprocess.CalledProcessError):
        output("parquet_stream.py", *arguments)
