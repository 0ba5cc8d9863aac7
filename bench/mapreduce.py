"""Mappers, and the ways to run them without hashfold. Worker processes import this module."""

from collections import defaultdict
from functools import cache
from itertools import chain, groupby
from operator import add, itemgetter

PAIRS_AN_INPUT = 10_000
N_FIXED_KEYS = 50_000
first, second = itemgetter(0), itemgetter(1)


def words(document):
    for word in document.split():
        yield word, 1


@cache
def vocabulary():
    return [f"word{i * 7919 % N_FIXED_KEYS}" for i in range(N_FIXED_KEYS)]


def fixed_keys(number):
    """Input `number` of an endless job on the same keys."""
    start = number * PAIRS_AN_INPUT % N_FIXED_KEYS
    for word in vocabulary()[start : start + PAIRS_AN_INPUT]:
        yield word, 1


def total(key, values):
    yield key, sum(values)


def dict_loop(inputs, mapper, op=None):
    """What one would write by hand; with no `op`, it adds in line."""
    table = {}
    pairs = chain.from_iterable(map(mapper, inputs))
    if op is None:
        for key, value in pairs:
            table[key] = table.get(key, 0) + value
    else:
        for key, value in pairs:
            table[key] = op(table[key], value) if key in table else value
    return table


def reduce_by(inputs, mapper):
    from cytoolz import reduceby

    pairs = chain.from_iterable(map(mapper, inputs))
    return reduceby(0, lambda so_far, pair: so_far + pair[1], pairs, 0)


def by_sorting(inputs, mapper, reducer=total):
    """Classic MapReduce at its best in Python: in memory, with the sort and grouping done in C."""
    pairs = list(chain.from_iterable(map(mapper, inputs)))
    pairs.sort(key=first)
    return [out for key, run in groupby(pairs, first) for out in reducer(key, map(second, run))]


def by_lists(inputs, mapper, reducer):
    lists = defaultdict(list)
    for key, value in chain.from_iterable(map(mapper, inputs)):
        lists[key].append(value)
    return [out for key, values in lists.items() for out in reducer(key, values)]


def bag_foldby(inputs, mapper, n_partitions, **scheduler):
    import dask.bag

    pairs = dask.bag.from_sequence(inputs, npartitions=n_partitions).map(mapper).flatten()
    folded = pairs.foldby(first, lambda so_far, pair: so_far + pair[1], 0, add, 0)
    # A cluster sends back one dict much sooner than a list of pairs.
    return folded.map_partitions(lambda totals: [dict(totals)]).compute(**scheduler)[0]
