"""A first look: a group-by on five million rows, then a word count on two processes."""

import operator
import sysconfig
import time
from pathlib import Path

import numpy as np

import hashfold as hf


def best_of_three(function, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, min(times)


def sum_by_sorting(keys, values):
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    return keys[starts], np.add.reduceat(values[order], starts)


def group_by(n_rows=5_000_000, n_users=10_000):
    rng = np.random.default_rng(0)
    user = rng.choice(rng.integers(10**11, 10**12, n_users), n_rows)
    spent = rng.integers(1, 500, n_rows)

    totals, hash_time = best_of_three(hf.fold, user, spent, "sum")
    (users, sums), sort_time = best_of_three(sum_by_sorting, user, spent)
    assert np.array_equal(totals.lookup(users), sums)

    print(f"Spending by user, {n_rows:,} rows: hf.fold(user, spent, 'sum').largest(5)\n")
    print(totals.largest(5))
    print(f"\nhashfold        {hash_time * 1000:7.1f} ms")
    print(f"NumPy's sort    {sort_time * 1000:7.1f} ms ({sort_time / hash_time:.0f} times as long)")


def words(path):
    for word in path.read_text(encoding="utf-8", errors="replace").split():
        yield word, 1


def word_count():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    counts = hf.run(paths, words, operator.add, workers=2)

    print(
        f"\nWords in {len(paths)} files of Python's library: hf.run(paths, words, add, workers=2)\n"
    )
    for word, count in sorted(counts.items(), key=operator.itemgetter(1), reverse=True)[:5]:
        print(f"{word:8}{count:8,}")


if __name__ == "__main__":
    group_by()
    word_count()
