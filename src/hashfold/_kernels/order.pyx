"""Finds each group's quantile or mode, without sorting its values."""

from libc.math cimport cbrt, isfinite, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from hashfold._crew cimport run_tasks
from hashfold._kernels.kernel cimport Kernel, Options, rank_of, to_double, value_of
from hashfold._native cimport ALL_ONES, allocate, as_word, mix, share

import os

import numpy as np

cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")

cdef enum:
    SAMPLED = 2048  # the fewest values that repay a sample

cdef struct Job:
    Options options
    const int64_t* offsets
    const uint64_t* words
    double q
    bint is_span
    uint64_t* results
    int64_t n_groups, n_tasks
    bint failed


cdef inline size_t move_below(uint64_t* ranks, size_t n, uint64_t bound) noexcept nogil:
    """Bring the ranks below `bound` to the front, with no branch to mispredict."""
    cdef size_t i, n_below = 0
    cdef uint64_t rank
    for i in range(n):
        rank = ranks[i]
        ranks[i] = ranks[n_below]
        ranks[n_below] = rank
        n_below += rank < bound
    return n_below


cdef void select(
    uint64_t* ranks, size_t n, size_t place, uint64_t* lower, uint64_t* upper
) noexcept nogil:
    """Quickselect. `upper` gets the next rank in order, and holds the greatest on entry."""
    cdef uint64_t a, b, pivot, random = seed
    cdef size_t i, j, n_below
    while n > 12:
        random = mix(random + n, 0x9E3779B97F4A7C15ULL)
        a, b, pivot = ranks[random % n], ranks[(random >> 21) % n], ranks[(random >> 42) % n]
        pivot = max(min(a, b), min(max(a, b), pivot))
        n_below = move_below(ranks, n, pivot)
        if place < n_below:
            n, upper[0] = n_below, pivot
            continue
        if n_below == 0:
            n_below = move_below(ranks, n, pivot + 1)
            if place < n_below:
                lower[0] = pivot
                for i in range(place + 1, n):
                    upper[0] = min(upper[0], ranks[i])
                return
        ranks += n_below
        n -= n_below
        place -= n_below
    for i in range(n):
        n_below = 0
        for j in range(n):
            n_below += ranks[j] < ranks[i] + (j < i)
        lower[0] = ranks[i] if n_below == place else lower[0]
        upper[0] = ranks[i] if n_below == place + 1 else upper[0]


cdef inline bint is_undefined(const Options* options, uint64_t greatest) noexcept nogil:
    """Whether there was a NaN or NaT."""
    return greatest == ALL_ONES and (options.kind_a == b"f" or options.kind_a == b"M")


cdef bint select_by_sample(
    const Options* options, const uint64_t* words, size_t n, size_t place, uint64_t* ranks,
    uint64_t* lower, uint64_t* upper,
) noexcept nogil:
    """Keep only the values between two from a sample (Floyd and Rivest). False if those missed."""
    cdef size_t i, step = <size_t>cbrt(n), n_samples = n // step, n_below = 0, n_kept = 0
    cdef size_t middle = min(place // step, n_samples - 1)
    cdef size_t margin = <size_t>(1.25 * sqrt(n_samples))  # 2.5 standard deviations
    cdef uint64_t rank, low = 0, high = ALL_ONES - 1, greatest = 0, unused = 0
    for i in range(n_samples):
        ranks[i] = min(rank_of(options, words[i * step]), high)
    if middle > margin:
        select(ranks, n_samples, middle - margin, &low, &unused)
    if middle + margin < n_samples:
        select(ranks, n_samples, middle + margin, &high, &unused)
    for i in range(n):
        ranks[n_kept] = rank = rank_of(options, words[i])
        greatest = max(greatest, rank)
        n_below += rank < low
        n_kept += rank - low <= high - low
    lower[0] = upper[0] = greatest
    if is_undefined(options, greatest):
        return True
    if not n_below <= place < n_below + n_kept - 1:
        return False
    select(ranks, n_kept, place - n_below, lower, upper)
    return True


cdef void select_among_all(
    const Options* options, const uint64_t* words, size_t n, size_t place, uint64_t* ranks,
    uint64_t* lower, uint64_t* upper,
) noexcept nogil:
    cdef uint64_t greatest = 0
    cdef size_t i
    for i in range(n):
        ranks[i] = rank_of(options, words[i])
        greatest = max(greatest, ranks[i])
    lower[0] = upper[0] = greatest
    if is_undefined(options, greatest):
        return
    if greatest == ALL_ONES:
        n = move_below(ranks, n, ALL_ONES)  # so that adding 1 to a rank cannot wrap
    if place < n:
        select(ranks, n, place, lower, upper)


cdef inline uint64_t interpolate(
    const Job* job, uint64_t lower, uint64_t upper, double fraction
) noexcept nogil:
    """As NumPy does it, but with no overflow between values that are far apart."""
    cdef uint64_t ticks = upper - lower
    cdef double low = to_double(job.options.kind_a, lower)
    cdef double high = to_double(job.options.kind_a, upper), gap = high - low
    if job.options.kind_a == b"M":
        if fraction != 0.5:
            return lower + <uint64_t>(ticks * fraction)
        lower += ticks // 2  # moments round down; spans toward zero, like their mean
        return lower + (ticks & lower >> 63 & <uint64_t>job.is_span)
    if isfinite(gap):
        return as_word(low + gap * fraction if fraction < 0.5 else high - gap * (1 - fraction))
    return as_word(low if fraction == 0 else low * (1 - fraction) + high * fraction)


cdef void select_groups(void* context, int64_t task) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Options options = job.options
    cdef int64_t group, first = share(job.n_groups, task, job.n_tasks)
    cdef int64_t stop = share(job.n_groups, task + 1, job.n_tasks)
    cdef size_t place, n = 0
    cdef const uint64_t* words
    cdef uint64_t lower, upper
    cdef double position
    for group in range(first, stop):
        n = max(n, <size_t>(job.offsets[group + 1] - job.offsets[group]))
    cdef uint64_t* ranks = <uint64_t*>allocate(8 * n)
    if ranks == NULL:
        job.failed = True
        return
    for group in range(first, stop):
        words, n = job.words + job.offsets[group], job.offsets[group + 1] - job.offsets[group]
        position = job.q * (n - (n > 0))
        place = <size_t>position
        if n < SAMPLED or not select_by_sample(&options, words, n, place, ranks, &lower, &upper):
            select_among_all(&options, words, n, place, ranks, &lower, &upper)
        job.results[group] = interpolate(
            job, value_of(&options, lower), value_of(&options, upper), position - place
        )
    free(ranks)


def quantiles(
    Kernel kernel, const int64_t[::1] offsets, const uint64_t[::1] words, double q, bint is_span,
    int threads,
):
    """Each group's quantile, as the word of a float or a time. NaN and NaT propagate."""
    result = np.zeros(len(offsets) - 1, np.uint64)
    if len(words) == 0:
        return result
    cdef uint64_t[::1] results = result
    cdef Job job = Job(
        kernel.loops.options, &offsets[0], &words[0], q, is_span, &results[0], len(results),
        min(len(results), 16 * threads), False,
    )
    with nogil:
        run_tasks(select_groups, &job, job.n_tasks, threads)
    if job.failed:
        raise MemoryError("out of memory for a quantile")
    return result


def first_greatest(const int64_t[::1] offsets, const int64_t[:] counts):
    """The row of each group's greatest count, the first on a tie; -1 for an empty group."""
    result = np.empty(len(offsets) - 1, np.int64)
    cdef int64_t[::1] rows = result
    cdef int64_t group, row, best, greatest
    for group in range(len(rows)):
        best, greatest = -1, 0
        for row in range(offsets[group], offsets[group + 1]):
            best = row if counts[row] > greatest else best
            greatest = max(greatest, counts[row])
        rows[group] = best
    return result
