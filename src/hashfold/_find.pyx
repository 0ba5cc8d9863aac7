"""Finds keys in a store, as their places in first-seen order."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset

from hashfold._core cimport N_SHARDS, build_index, choose_shards, find_ids, grow_index
from hashfold._crew cimport run_tasks, tasks_for
from hashfold._keys cimport encode_keys
from hashfold._native cimport (
    BATCH,
    Cells,
    allocate,
    any_bits,
    arena_rewind,
    cells_at,
    prefetch_at,
    share,
)
from hashfold._probe cimport KeyTable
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

cdef enum:
    WINDOW_BYTES = 24 << 20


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
    bint has_absent

cdef struct Window:
    # One task's rows, to be looked up a shard at a time: at random, every probe would miss the TLB.
    size_t n_rows
    uint64_t* keys
    uint64_t* sorted_keys
    uint32_t* sorted_ranks
    uint8_t* shards
    uint8_t* misfits
    bint has_long
    size_t[N_SHARDS + 1] starts


cdef void index_shard(void* context, int64_t shard) noexcept nogil:
    cdef Find* job = <Find*>context
    cdef KeyTable* table = job.tables[shard]
    # An index that has the cache to itself can be sparse; 256 of them cannot.
    if not (
        build_index(table, 0) if job.ranks == NULL else grow_index(table, 3 * <size_t>table.count)
    ):
        job.failed = True


cdef inline int64_t code_of(uint32_t rank, uint8_t misfit) noexcept nogil:
    return <int64_t>(rank & <uint32_t>misfit - 1) - 1


cdef inline void note_absent(Find* job, const int64_t* codes, size_t n) noexcept nogil:
    if not job.has_absent and any_bits(<const uint64_t*>codes, n) >> 63:
        job.has_absent = True


cdef void find_in_one_table(
    Find* job, int64_t start, int64_t stop, Workspace* space
) noexcept nogil:
    cdef uint32_t[BATCH] ids
    cdef uint8_t[BATCH] misfits
    cdef int64_t* codes
    cdef Cells keys
    cdef int i, n
    while start < stop:
        n, codes = min(stop - start, BATCH), job.codes + start
        memset(misfits, 0, n)
        encode_keys(
            &job.shape.packing, job.inputs.keys, start, n, space.key_words, &space.arena, &keys,
            misfits,
        )
        find_ids(job.tables[0], &keys, n, ids, False)
        for i in range(n):
            codes[i] = code_of(ids[i], misfits[i])
        note_absent(job, codes, n)
        arena_rewind(&space.arena)
        start += n


cdef void sort_by_shard(
    const Find* job, int64_t start, Window* window, Workspace* space
) noexcept nogil:
    cdef size_t i = 0, word, place, width = job.shape.key.width
    cdef size_t[N_SHARDS] cursors
    cdef uint64_t* copies = window.keys
    cdef uint64_t* sorted_keys = window.sorted_keys
    cdef uint8_t* shards = window.shards
    cdef Cells keys
    cdef int n
    memset(window.misfits, 0, window.n_rows)
    while i < window.n_rows:
        n = min(window.n_rows - i, <size_t>BATCH)
        encode_keys(
            &job.shape.packing, job.inputs.keys, start + i, n, space.key_words, &space.arena, &keys,
            window.misfits + i,
        )
        keys.values = <uint64_t*>memcpy(copies + i * width, keys.values, 8 * n * width)
        choose_shards(&job.shape.key, &keys, n, shards + i)
        window.has_long |= keys.has_long
        i += n
    memset(cursors, 0, sizeof(cursors))
    for i in range(window.n_rows):
        cursors[shards[i]] += 1
    for i in range(N_SHARDS):
        window.starts[i + 1] = window.starts[i] + cursors[i]
    memcpy(cursors, window.starts, sizeof(cursors))
    for i in range(window.n_rows):
        place = cursors[shards[i]]
        cursors[shards[i]] = place + 1
        prefetch_at(sorted_keys + place * width, 8 + width)
        for word in range(width):
            sorted_keys[place * width + word] = copies[i * width + word]


cdef void find_by_shard(const Find* job, Window* window, int64_t* codes) noexcept nogil:
    cdef size_t i, shard, place = 0, width = job.shape.key.width
    cdef uint32_t* ranks = window.sorted_ranks
    cdef Cells keys
    cdef int n
    for shard in range(N_SHARDS):
        while place < window.starts[shard + 1]:
            n = min(window.starts[shard + 1] - place, <size_t>BATCH)
            keys = cells_at(window.sorted_keys + place * width, width, window.has_long)
            find_ids(job.tables[shard], &keys, n, ranks + place, False)
            for i in range(place, place + n):
                ranks[i] = job.ranks[shard][ranks[i]]
            place += n
    for i in range(window.n_rows):
        place = window.starts[window.shards[i]]
        window.starts[window.shards[i]] = place + 1
        prefetch_at(<uint64_t*>ranks, place // 2 + 8)
        codes[i] = code_of(ranks[place], window.misfits[i])


cdef bint find_in_shards(Find* job, int64_t start, int64_t stop, Workspace* space) noexcept nogil:
    cdef size_t width = job.shape.key.width
    cdef int64_t i, n_windows = (stop - start) * (16 * width + 6) // WINDOW_BYTES + 1
    cdef size_t most = share(stop - start, 1, n_windows)
    cdef Window window
    window.keys = <uint64_t*>allocate(most * (16 * width + 6))
    if window.keys == NULL:
        return False
    window.sorted_keys = window.keys + most * width
    window.sorted_ranks = <uint32_t*>(window.sorted_keys + most * width)
    window.shards = <uint8_t*>(window.sorted_ranks + most)
    window.misfits = window.shards + most
    for i in range(n_windows):
        window.n_rows = share(stop - start, 1, n_windows - i)
        window.starts[0] = window.has_long = 0
        sort_by_shard(job, start, &window, space)
        find_by_shard(job, &window, job.codes + start)
        note_absent(job, job.codes + start, window.n_rows)
        arena_rewind(&space.arena)
        start += window.n_rows
    free(window.keys)
    return True


cdef void find_range(void* context, int64_t task) noexcept nogil:
    cdef Find* job = <Find*>context
    cdef int64_t start = share(job.n_rows, task, job.n_tasks)
    cdef int64_t stop = share(job.n_rows, task + 1, job.n_tasks)
    cdef Workspace space
    cdef bint ok = open_workspace(job.shape, job.inputs, &space)
    if ok and job.ranks == NULL:
        find_in_one_table(job, start, stop, &space)
    elif ok:
        ok = find_in_shards(job, start, stop, &space)
    if not ok or space.arena.failed:
        job.failed = True
    close_workspace(&space)


def find(Store store, Feed feed, int threads):
    """Each row's group number or -1, and whether there is a -1."""
    cdef cnp.ndarray codes = np.empty(feed.n_rows, np.int64)
    cdef Find job
    cdef int shard, n_tables = 1 if store.shards == NULL else N_SHARDS
    cdef size_t unindexed = 0
    rank_groups(store)
    job.shape, job.inputs, job.ranks, job.failed = &store.shape, &feed.inputs, store.ranks, False
    job.codes, job.n_rows, job.has_absent = <int64_t*>codes.data, feed.n_rows, False
    job.n_tasks = min(tasks_for(feed.n_rows, threads), threads)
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
    return codes, job.has_absent
