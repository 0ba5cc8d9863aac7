"""Copies a store's groups out, in first-seen order."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from hashfold._core cimport N_SHARDS
from hashfold._crew cimport run_tasks, tasks_for
from hashfold._find cimport rank_groups
from hashfold._kernels.kernel cimport Loops, Records
from hashfold._keys cimport NO_FLAG, decode_keys
from hashfold._native cimport BATCH, allocate, copy_words, prefetch, prefetch_at, share
from hashfold._store cimport Shape, Shard, Store

import numpy as np

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int n_dims, const cnp.npy_intp* shape, cnp.dtype dtype, int fortran)

cdef enum:
    BLOCK = 16384

cdef struct Target:
    char* data
    size_t itemsize
    uint8_t* missing

cdef struct Gather:
    const Shape* shape
    Shard* shards
    const uint8_t* order  # NULL if there is one shard
    uint32_t** ranks
    const int64_t* chosen  # the ranks to read, or NULL for all
    int64_t n_groups, n_tasks
    uint32_t* first_ids  # for each task and shard
    Target* targets  # key columns, then folds
    bint failed

cdef struct Run:
    # Adjacent groups of one shard.
    const Shard* shard
    size_t first_id, count

cdef struct Block:
    # Groups that are adjacent in the result. Reading them a shard at a time keeps to few pages.
    int n, n_runs
    Run[N_SHARDS] runs
    bint is_mixed  # else the runs follow each other in the result
    uint16_t[BLOCK] places  # of the runs' groups, within the block


cdef inline uint32_t id_of_rank(const uint32_t* ranks, size_t count, size_t rank) noexcept nogil:
    cdef size_t middle, low = 1, high = count
    while low < high:
        middle = (low + high) // 2
        if ranks[middle] <= rank:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline void copy_run(
    const uint64_t* entries, const uint16_t* places, size_t count, size_t words, uint64_t* out
) noexcept nogil:
    cdef size_t i
    for i in range(count):
        copy_words(out + places[i] * words, entries + i * words, words)


cdef inline uint64_t* entries_of(const Run* run, size_t offset, size_t words) noexcept nogil:
    return run.shard.table.keys + run.shard.capacity * offset + run.first_id * words


cdef void copy_entries(
    const Block* block, size_t offset, size_t words, uint64_t* out
) noexcept nogil:
    cdef const uint64_t* entries
    cdef size_t line, count, done = 0
    cdef int i
    if block.is_mixed:  # written in order, its lines reach the cache without being read
        memset(out, 0, 8 * words * block.n)
    for i in range(block.n_runs):
        entries, count = entries_of(block.runs + i, offset, words), block.runs[i].count
        if i + 4 < block.n_runs:
            for line in range(min(block.runs[i + 4].count * words // 8 + 1, <size_t>16)):
                prefetch_at(entries_of(block.runs + i + 4, offset, words), 8 * line)
        if not block.is_mixed:
            memcpy(out + done * words, entries, 8 * words * count)
        elif words == 1:  # a constant size makes each copy one instruction
            copy_run(entries, block.places + done, count, 1, out)
        elif words == 2:
            copy_run(entries, block.places + done, count, 2, out)
        else:
            copy_run(entries, block.places + done, count, words, out)
        done += count


cdef bint settle(const Block* block, const Loops* loops, size_t offset) noexcept nogil:
    cdef size_t i, words = loops.state_words
    cdef uint64_t* states
    cdef int run
    for run in range(block.n_runs):
        states = entries_of(block.runs + run, offset, words)
        for i in range(block.runs[run].count):
            if not loops.settle(&loops.options, states + i * words):
                return False
    return True


cdef void plan_block(
    const Gather* job, int64_t start, int64_t stop, uint32_t* latest_ids, Block* block
) noexcept nogil:
    cdef uint16_t[N_SHARDS] cursors
    cdef const uint8_t* order
    cdef size_t i, shard, rank, place = 0
    block.n, block.is_mixed = min(stop - start, BLOCK), False
    if job.chosen != NULL:
        block.n = block.n_runs = min(block.n, N_SHARDS)
        for i in range(<size_t>block.n):
            rank = job.chosen[start + i]
            block.runs[i] = Run(job.shards, rank + 1, 1)
            if job.order != NULL:
                shard = job.order[rank]
                block.runs[i].shard += shard
                block.runs[i].first_id = id_of_rank(
                    job.ranks[shard], job.shards[shard].table.count, rank
                )
    elif job.order == NULL:
        block.n_runs, block.runs[0] = 1, Run(job.shards, start + 1, block.n)
    else:
        block.n_runs, block.is_mixed, order = N_SHARDS, True, job.order + start
        memset(cursors, 0, sizeof(cursors))
        for i in range(<size_t>block.n):
            cursors[order[i]] += 1
        for shard in range(N_SHARDS):
            block.runs[shard] = Run(job.shards + shard, latest_ids[shard] + 1, cursors[shard])
            latest_ids[shard] += cursors[shard]
            place, cursors[shard] = place + cursors[shard], place
        for i in range(<size_t>block.n):
            block.places[cursors[order[i]]] = i
            cursors[order[i]] += 1


cdef void count_shards(void* context, int64_t task) noexcept nogil:
    cdef const Gather* job = <Gather*>context
    cdef uint32_t* counts = job.first_ids + (task + 1) * N_SHARDS
    cdef int64_t rank
    for rank in range(
        share(job.n_groups, task, job.n_tasks), share(job.n_groups, task + 1, job.n_tasks)
    ):
        counts[job.order[rank]] += 1


cdef void write_keys(const Gather* job, const uint64_t* keys, int64_t start, int n) noexcept nogil:
    cdef const Target* target
    cdef int column
    for column in range(job.shape.packing.n_fields):
        target = job.targets + column
        decode_keys(
            job.shape.packing.fields + column, keys, job.shape.key.width, n,
            target.data + start * target.itemsize, target.itemsize,
            NULL if target.missing == NULL else target.missing + start,
        )


cdef void gather_range(void* context, int64_t task) noexcept nogil:
    cdef Gather* job = <Gather*>context
    cdef const Shape* shape = job.shape
    cdef int64_t start = share(job.n_groups, task, job.n_tasks)
    cdef int64_t stop = share(job.n_groups, task + 1, job.n_tasks)
    cdef int i, done, n_keys = shape.packing.n_fields * (shape.dense_size < 0)
    cdef size_t width = shape.key.width
    cdef uint64_t* keys = <uint64_t*>allocate(8 * min(stop - start, BLOCK) * width)
    cdef uint32_t* latest_ids = NULL if job.first_ids == NULL else job.first_ids + task * N_SHARDS
    cdef const Target* target
    cdef Block block
    cdef bint ok = keys != NULL
    while ok and start < stop:
        plan_block(job, start, stop, latest_ids, &block)
        if n_keys:
            copy_entries(&block, 0, width, keys)
            for i in range((block.n + BATCH - 1) // BATCH):
                done = i * BATCH
                write_keys(job, keys + done * width, start + done, min(block.n - done, BATCH))
        for i in range(shape.n_folds):
            target = job.targets + n_keys + i
            if shape.folds[i].settle != NULL:
                ok = ok and settle(&block, shape.folds[i], shape.offsets[i])
            copy_entries(
                &block, shape.offsets[i], shape.folds[i].state_words,
                <uint64_t*>(target.data + start * target.itemsize),
            )
        start += block.n
    free(keys)
    if not ok:
        job.failed = True


cdef cnp.ndarray new_target(Target* target, cnp.npy_intp length, cnp.dtype dtype):
    Py_INCREF(dtype)  # the next call takes this reference
    cdef cnp.ndarray array = PyArray_Empty(1, &length, dtype, 0)
    target[0] = Target(array.data, dtype.itemsize, NULL)
    return array


def gather(
    Store store, key_dtypes, state_dtypes, int threads, const int64_t[::1] chosen=None
):
    """Copy out `([(key column, missing or None)], [states])`, of all groups or of `chosen` ranks.

    States of varying size come as references into the store: `flatten` them before it changes.
    """
    cdef Gather job
    cdef int i, n_keys = len(key_dtypes) * (store.shape.dense_size < 0)
    cdef int64_t task, work = store.count() if chosen is None else len(chosen)
    cdef cnp.ndarray flags
    memset(&job, 0, sizeof(job))
    job.shape, job.order, job.n_groups = &store.shape, store.order, work
    job.shards = &store.head if store.shards == NULL else store.shards
    for i in range(store.shape.n_folds):
        if store.shape.folds[i].settle != NULL:
            work = max(work, store.rows)
    job.n_tasks = min(tasks_for(work, threads), max(job.n_groups, 1))
    if chosen is not None and job.n_groups:
        rank_groups(store)
        # One task, as two could settle the same state at once.
        job.chosen, job.ranks, job.n_tasks = &chosen[0], store.ranks, 1
    keys, states = [], []
    try:
        job.targets = <Target*>malloc((n_keys + store.shape.n_folds + 1) * sizeof(Target))
        if job.order != NULL:
            job.first_ids = <uint32_t*>calloc((job.n_tasks + 1) * N_SHARDS, sizeof(uint32_t))
        if job.targets == NULL or job.order != NULL and job.first_ids == NULL:
            raise MemoryError("out of memory for the result")
        for i in range(n_keys):
            data, flags = new_target(job.targets + i, job.n_groups, key_dtypes[i]), None
            if store.shape.packing.fields[i].flag_word != NO_FLAG:
                flags = np.empty(job.n_groups, bool)
                job.targets[i].missing = <uint8_t*>flags.data
            keys.append((data, flags))
        for i in range(store.shape.n_folds):
            states.append(new_target(job.targets + n_keys + i, job.n_groups, state_dtypes[i]))
        with nogil:
            if job.order != NULL and job.chosen == NULL:
                run_tasks(count_shards, &job, job.n_tasks - 1, threads)
                for task in range(N_SHARDS, job.n_tasks * N_SHARDS):
                    job.first_ids[task] += job.first_ids[task - N_SHARDS]
            run_tasks(gather_range, &job, job.n_tasks, threads)
    finally:
        free(job.targets)
        free(job.first_ids)
    if job.failed:
        raise MemoryError("out of memory for the result")
    return keys, states


cdef struct Flatten:
    const Records* states
    const int64_t* offsets
    uint64_t* words
    size_t width
    int64_t n_groups, n_tasks


cdef void flatten_range(void* context, int64_t task) noexcept nogil:
    cdef const Flatten* job = <Flatten*>context
    cdef int64_t i, stop = share(job.n_groups, task + 1, job.n_tasks)
    for i in range(share(job.n_groups, task, job.n_tasks), stop):
        prefetch(job.states[min(i + 16, stop - 1)].words)
        copy_words(
            job.words + job.offsets[i] * job.width, job.states[i].words,
            job.width * job.states[i].count,
        )


def flatten(cnp.ndarray states, size_t width, int threads):
    """Gathered states of varying size as `(offsets, records)`."""
    cdef Flatten job
    cdef int64_t i, n = len(states)
    cdef cnp.ndarray offsets = np.zeros(n + 1, np.int64)
    cdef int64_t* ends = <int64_t*>offsets.data
    job.states, job.offsets, job.width, job.n_groups = <Records*>states.data, ends, width, n
    for i in range(n):
        ends[i + 1] = ends[i] + job.states[i].count
    cdef cnp.ndarray words = np.empty((ends[n], width), np.uint64)
    job.words, job.n_tasks = <uint64_t*>words.data, tasks_for(n + ends[n], threads)
    with nogil:
        run_tasks(flatten_range, &job, job.n_tasks, threads)
    return offsets, words
