"""Finds the words of a UTF-8 or bytes text, as Arrow string views into it."""

cimport numpy as cnp
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from hashfold._crew cimport run_tasks
from hashfold._native cimport lowest_bit, pack_flags, share

import numpy as np

cnp.import_array()

cdef extern from "Python.h":
    bint is_space "Py_UNICODE_ISSPACE"(Py_UCS4) nogil

cdef enum:
    BLOCK = 4096

cdef struct Job:
    const uint8_t* text
    int64_t size
    bint is_str
    int64_t n_tasks
    int64_t* counts  # words that start in each task's stretch; then, words before it
    uint32_t* views  # NULL while counting


cdef inline int wide_space_at(const Job* job, int64_t i) noexcept nogil:
    """The length of the non-ASCII space that starts at byte `i`, or 0."""
    cdef const uint8_t* at = job.text + i
    if at[0] == 0xC2 and i + 1 < job.size:
        return 2 * is_space(at[1])
    if 0xE1 <= at[0] <= 0xE3 and i + 2 < job.size:
        return 3 * is_space((at[0] & 15) << 12 | (at[1] & 63) << 6 | at[2] & 63)
    return 0


cdef void flag_letters(const Job* job, int64_t start, int64_t n, uint8_t* flags) noexcept nogil:
    """Set `flags[i]` where byte `start + i` is part of a word, and pad to 64 with zeros."""
    cdef const uint8_t* text = job.text + start
    cdef uint8_t byte, seen = 0, separators = 0x1C if job.is_str else 0x20
    cdef int64_t i, j
    for i in range(n):
        byte = text[i]
        seen |= byte
        flags[i] = (<uint8_t>(byte - 9) > 4) & ((byte < separators) | (byte > 0x20))
    memset(flags + n, 0, 64)
    if job.is_str and seen >= 0x80:
        for i in range(max(-2, -start), n):
            if text[i] >= 0xC2:
                for j in range(max(i, 0), min(i + wide_space_at(job, start + i), n)):
                    flags[j] = 0


cdef inline void write_view(
    const Job* job, uint32_t* view, int64_t start, int64_t stop
) noexcept nogil:
    cdef uint64_t low = 0, size = stop - start
    cdef uint32_t high = 0
    if start + 12 <= job.size:
        memcpy(&low, job.text + start, 8)
        memcpy(&high, job.text + start + 8, 4)
    else:
        memcpy(&low, job.text + start, min(size, <uint64_t>8))
        if size > 8:
            memcpy(&high, job.text + start + 8, size - 8)
    low &= ((<uint64_t>1 << (8 * size & 63)) - 1) | -<uint64_t>(size >= 8)
    high &= (<uint64_t>1 << 8 * (min(max(size, <uint64_t>8), <uint64_t>12) - 8)) - 1
    view[0], view[1], view[2], view[3] = size, low, low >> 32, high
    if size > 12:
        view[2], view[3] = 0, start


cdef void scan(void* context, int64_t task) noexcept nogil:
    """Count or write the words that start in one stretch, following the last one to its end."""
    cdef Job job = (<Job*>context)[0]
    cdef int64_t start = share(job.size, task, job.n_tasks)
    cdef int64_t stop = share(job.size, task + 1, job.n_tasks)
    cdef uint32_t* view = NULL if job.views == NULL else job.views + 4 * job.counts[task]
    cdef uint8_t[BLOCK + 64] flags
    cdef int64_t[BLOCK + 2] edges  # where words start and stop, by turns
    cdef int64_t i, n, n_edges = 0, n_words = 0
    cdef uint64_t bits, changes, inside = 0
    cdef bint borrowed  # the first edge ends a word of the stretch before
    if start:
        flag_letters(&job, start - 1, 1, flags)
        inside = flags[0]
    borrowed = n_edges = inside
    edges[0] = -1
    while start < stop or view != NULL and n_edges and not borrowed:
        n = min((stop if start < stop else job.size) - start, BLOCK)
        flag_letters(&job, start, n, flags)
        if view == NULL:
            n_words += flags[0] > inside
            for i in range(1, n):
                n_words += flags[i] > flags[i - 1]
            inside = flags[n - 1]
            start += n
            continue
        for i in range(0, max(n, 1), 64):
            bits = pack_flags(flags + i)
            changes = bits ^ (bits << 1 | inside)
            if 0 < n - i < 64:
                changes &= (<uint64_t>1 << n - i) - 1
            inside = flags[max(min(i + 63, n - 1), 0)]
            while changes:
                edges[n_edges] = start + i + lowest_bit(changes)
                n_edges += 1
                changes &= changes - 1
        if start >= stop:
            n_edges = min(n_edges, 2)
        for i in range(2 * borrowed, n_edges - 1, 2):
            write_view(&job, view, edges[i], edges[i + 1])
            view += 4
        borrowed &= n_edges < 2
        edges[0] = edges[max(n_edges - 1, 0)]
        n_edges %= 2
        start += n
    if view == NULL:
        job.counts[task + 1] = n_words


def utf8_of(str text):
    """The text's own UTF-8, as an array. It is valid while `text` lives."""
    cdef Py_ssize_t size
    cdef const char* data = PyUnicode_AsUTF8AndSize(text, &size)
    cdef cnp.npy_intp length = size
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(1, &length, cnp.NPY_UINT8, <void*>data)
    cnp.set_array_base(array, text)
    array.flags.writeable = False
    return array


def word_views(const uint8_t[::1] text, bint is_str, int threads):
    """A view for each word. The text is their one heap, and must be shorter than 2**32 bytes."""
    cdef int64_t n_tasks = max(min(len(text) >> 17, 4 * threads), 1)
    counts = np.zeros(n_tasks + 1, np.int64)
    if len(text) == 0:
        return np.empty((0, 4), np.uint32)
    cdef int64_t[::1] counts_view = counts
    cdef Job job = Job(&text[0], len(text), is_str, n_tasks, &counts_view[0], NULL)
    with nogil:
        run_tasks(scan, &job, n_tasks, threads)
    np.cumsum(counts, out=counts)
    cdef cnp.ndarray views = np.empty((counts_view[n_tasks], 4), np.uint32)
    job.views = <uint32_t*>views.data
    with nogil:
        run_tasks(scan, &job, n_tasks, threads)
    return views
