"""Folds that keep one number: the least, the greatest, the first or the last."""

from libc.stdint cimport uint8_t, uint64_t

from hashfold._kernels.kernel cimport (
    EMPTY,
    Options,
    rank_of,
    rank_of_float,
    rank_of_integer,
    value_of,
)

import numpy as np


cdef struct FloatExtreme:
    uint64_t rank
cdef struct IntExtreme:
    uint64_t rank, seen
cdef struct Best:  # b, from the first row where a ranks highest
    uint64_t rank, value, seen
cdef struct First:
    uint64_t value, seen
cdef struct Last:
    uint64_t value, seen

ctypedef fused State:
    FloatExtreme
    IntExtreme
    Best
    First
    Last


cdef inline void join(State* state, State* later, const Options* options) noexcept nogil:
    cdef uint64_t replace  # a mask: in small groups a branch would often be mispredicted
    if State is Best:
        replace = -(later.seen & (<uint64_t>(later.rank > state.rank) | state.seen ^ 1))
    elif State is First:
        replace = state.seen - 1
    elif State is Last:
        replace = -later.seen
    if State is Best or State is First or State is Last:
        state.value ^= (state.value ^ later.value) & replace
    if State is Best or State is FloatExtreme or State is IntExtreme:
        state.rank = max(state.rank, later.rank)
    if State is not FloatExtreme:
        state.seen |= later.seen


cdef inline void step(State* state, uint64_t a, uint64_t b, const Options* options) noexcept nogil:
    cdef State one
    if State is FloatExtreme:
        one = FloatExtreme(rank_of_float(options, a))
    elif State is IntExtreme:
        one = IntExtreme(rank_of_integer(options, a), 1)
    elif State is Best:
        one = Best(rank_of(options, a), b, 1)
        if one.rank < state.rank:  # most rows lose, and `join` is long
            return
    else:
        one.value, one.seen = a, 1
    join(state, &one, options)


cdef inline uint8_t result(State* state, const Options* options, uint64_t* word) noexcept nogil:
    if State is FloatExtreme or State is IntExtreme:
        word[0] = value_of(options, state.rank)
    else:
        word[0] = state.value
    if State is FloatExtreme:
        return EMPTY * (state.rank == 0)
    else:
        return EMPTY * (state.seen == 0)


include "loops.pxi"


def extreme(str kind, bint least):
    if kind == "f":
        return kernel_for(<FloatExtreme*>NULL, kind, least)
    return kernel_for(<IntExtreme*>NULL, kind, least)


def best(str kinds, bint least):
    return kernel_for(<Best*>NULL, kinds, least)


def end(bint first):
    if first:
        return kernel_for(<First*>NULL, "u", False)
    return kernel_for(<Last*>NULL, "u", False)


def to_ranks(Kernel kernel, const uint64_t[:] words):
    cdef Options options = kernel.loops.options
    result = np.empty(len(words), np.uint64)
    cdef uint64_t[::1] ranks = result
    cdef Py_ssize_t i
    for i in range(len(words)):
        ranks[i] = rank_of(&options, words[i])
    return result


def from_ranks(Kernel kernel, const uint64_t[:] ranks):
    cdef Options options = kernel.loops.options
    result = np.empty(len(ranks), np.uint64)
    cdef uint64_t[::1] words = result
    cdef Py_ssize_t i
    for i in range(len(ranks)):
        words[i] = value_of(&options, ranks[i])
    return result
