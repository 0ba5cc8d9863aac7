"""`map_reduce`: the classic form, whose reducer sees all of a key's values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from hashfold.jobs.checks import check_callable, check_job, usable_workers
from hashfold.jobs.list_jobs import Pair, Reducer, reducing_job
from hashfold.jobs.progress import Progress


def map_reduce(
    inputs: Iterable[Any],
    mapper: Callable[[Any], Any],
    reducer: Reducer,
    *,
    key: Callable[[Any], Any] | None = None,
    partial: bool = False,
    workers: int = 1,
    client: Any = None,
    progress: bool | None = None,
) -> list[Pair]:
    """Call `mapper` on each input, then `reducer` on each key's list of values.

    Returns the reducer's pairs, in first-seen order of their groups. Where a fold can
    do the work, `run` is faster and keeps no lists.

    Parameters
    ----------
    inputs, mapper, key, workers, client, progress
        As for `run`.
    reducer
        Takes a key and all its values in input order, and yields any number of
        `(key, value)` pairs.
    partial
        A promise that the reducer keeps the key, filters nothing and can reduce its own
        output. It then also runs before the shuffle, and no key's whole list is held.

    Examples
    --------
    >>> import hashfold as hf
    >>> def by_letters(word):
    ...     yield "".join(sorted(word)), word
    >>> def anagrams(letters, words):
    ...     if len(words) > 1:
    ...         yield words[0], words[1:]
    >>> hf.map_reduce(["tea", "cup", "eat", "ate"], by_letters, anagrams)
    [('tea', ['eat', 'ate'])]
    """
    check_job(inputs, mapper, workers, client)
    workers = usable_workers(workers)
    check_callable("reducer", reducer)
    job = reducing_job(mapper, reducer, key, early=partial)
    with Progress(inputs, progress) as bar:
        if workers == 1 and client is None:
            pairs, _ = job.reduce(job.fold(enumerate(bar.track(inputs))))
            return pairs
        from hashfold.jobs.parallel import reduce_on_workers

        return reduce_on_workers(job, inputs, workers, client, bar)
