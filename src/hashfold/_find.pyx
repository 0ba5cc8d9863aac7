"""Finds keys in a store, as their places in first-seen order."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, realloc
from libc.string cimport memset

from hashfold._core cimport N_SHARDS, KeyTable, build_index, find_ids, find_in_shards
from hashfold._crew cimport run_tasks, tasks_for
from hashfold._keys cimport encode_keys
from hashfold._native cimport BATCH, Cells, arena_rewind, share
from hashfold._store cimport (
    Feed,
    Inputs,
    Shape,
    Store,
    Workspace,
    close_workspace,
    open_workspace,
    reserve,
)

import numpy as np

cnp.import_array()


cdef int rank_groups(Store store) except -1:
    """Bring `store.ranks` up to date."""
    cdef (uint32_t*)[N_SHARDS] cursors
    cdef uint32_t* ranks
    cdef size_t shard, rank, count
    if store.shards == NULL or store.ranks != NULL and store.n_ranked == store.n_ordered:
        return 0
    if store.ranks == NULL:
        store.ranks = <uint32_t**>calloc(N_SHARDS, sizeof(uint32_t*))
        if store.ranks == NULL:
            raise MemoryError("out of memory for a look-up")
    for shard in range(N_SHARDS):
        count = store.shards[shard].table.count
        ranks = <uint32_t*>realloc(store.ranks[shard], (count + 1) * sizeof(uint32_t))
        if ranks == NULL:
            raise MemoryError("out of memory for a look-up")
        store.ranks[shard], cursors[shard] = ranks, ranks + count
        ranks[0] = 0
    with nogil:
        for rank in range(store.n_ordered, store.n_ranked, -1):
            shard = store.order[rank - 1]
            cursors[shard][0] = rank  # from 1, like an id
            cursors[shard] -= 1
    store.n_ranked = store.n_ordered
    return 0


cdef struct Find:
    const Shape* shape
    const Inputs* inputs
    (KeyTable*)[N_SHARDS] tables
    uint32_t** ranks  # NULL if there is one table
    int64_t* codes
    int64_t n_rows, n_tasks
    bint failed


cdef void index_shard(void* context, int64_t shard) noexcept nogil:
    if not build_index((<Find*>context).tables[shard], 0):
        (<Find*>context).failed = True


cdef void find_range(void* context, int64_t task) noexcept nogil:
    cdef Find* job = <Find*>context
    cdef int64_t start = share(job.n_rows, task, job.n_tasks)
    cdef int64_t stop = share(job.n_rows, task + 1, job.n_tasks)
    cdef int64_t* codes
    cdef uint32_t[BATCH] ids
    cdef uint8_t[BATCH] shards, misfits
    cdef Workspace space
    cdef Cells keys
    cdef int i, n
    if not open_workspace(job.shape, job.inputs, &space):
        job.failed = True
        return
    while start < stop:
        n, codes = min(stop - start, BATCH), job.codes + start
        memset(misfits, 0, n)
        encode_keys(
            &job.shape.packing, job.inputs.keys, start, n, space.key_words, &space.arena, &keys,
            misfits,
        )
        if job.ranks == NULL:
            find_ids(job.tables[0], &keys, n, ids, False)
        else:
            find_in_shards(<const KeyTable**>job.tables, &keys, n, shards, ids)
            for i in range(n):
                ids[i] = job.ranks[shards[i]][ids[i]]
        for i in range(n):
            codes[i] = <int64_t>(ids[i] & <uint32_t>misfits[i] - 1) - 1
        arena_rewind(&space.arena)
        start += n
    if space.arena.failed:
        job.failed = True
    close_workspace(&space)


def find(Store store, Feed feed, int threads):
    """Each row's group number, or -1."""
    cdef cnp.ndarray codes = np.empty(feed.n_rows, np.int64)
    cdef Find job
    cdef int shard, n_tables = 1 if store.shards == NULL else N_SHARDS
    cdef size_t unindexed = 0
    rank_groups(store)
    job.shape, job.inputs, job.ranks, job.failed = &store.shape, &feed.inputs, store.ranks, False
    job.codes, job.n_rows = <int64_t*>codes.data, feed.n_rows
    job.n_tasks = tasks_for(feed.n_rows, threads)
    for shard in range(n_tables):
        job.tables[shard] = &store.head.table if n_tables == 1 else &store.shards[shard].table
        unindexed += job.tables[shard].count - job.tables[shard].indexed
        unindexed += job.tables[shard].slots == NULL
    job.failed = not reserve(&store.shape, &store.head, 0)
    with nogil:
        if unindexed:
            run_tasks(index_shard, &job, n_tables, min(threads, tasks_for(unindexed, threads)))
        if not job.failed:
            run_tasks(find_range, &job, job.n_tasks, threads)
    if job.failed:
        raise MemoryError("out of memory for a look-up")
    return codes
