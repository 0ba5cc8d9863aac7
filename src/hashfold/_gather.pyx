"""Reads a store: its groups in first-seen order, and the place of given keys in that order."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy, memset

from hashfold._core cimport N_SHARDS, KeyTable, build_index, find_ids, find_in_shards
from hashfold._crew cimport run_tasks
from hashfold._kernels.kernel cimport Loops, Records
from hashfold._keys cimport NO_FLAG, decode_keys, encode_keys
from hashfold._native cimport BATCH, Cells, arena_clear, prefetch, share
from hashfold._store cimport (
    Feed,
    Inputs,
    Shape,
    Shard,
    Store,
    Workspace,
    close_workspace,
    open_workspace,
    reserve,
)

import numpy as np

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int n_dims, const cnp.npy_intp* shape, cnp.dtype dtype, int fortran)

cdef enum:
    TASK_ROWS = 1 << 14  # the least work that is worth a thread

NO_ROOM = "out of memory for the result"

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

cdef struct Places:
    int n
    const uint8_t* shards  # NULL if the ids count up from ids[0] in one shard
    uint32_t[BATCH] ids


cdef inline int64_t tasks_for(int64_t work, int threads) noexcept nogil:
    return max(min(work // TASK_ROWS, 8 * threads), 1)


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
            raise MemoryError(NO_ROOM)
    for shard in range(N_SHARDS):
        count = store.shards[shard].table.count
        ranks = <uint32_t*>realloc(store.ranks[shard], (count + 1) * sizeof(uint32_t))
        if ranks == NULL:
            raise MemoryError(NO_ROOM)
        store.ranks[shard], cursors[shard] = ranks, ranks + count
        ranks[0] = 0
    with nogil:
        for rank in range(store.n_ordered, store.n_ranked, -1):
            shard = store.order[rank - 1]
            cursors[shard][0] = rank  # from 1, like an id
            cursors[shard] -= 1
    store.n_ranked = store.n_ordered
    return 0


cdef inline uint32_t id_of_rank(const uint32_t* ranks, size_t count, size_t rank) noexcept nogil:
    cdef size_t middle, low = 1, high = count
    while low < high:
        middle = (low + high) // 2
        if ranks[middle] <= rank:
            low = middle + 1
        else:
            high = middle
    return low


cdef void copy_entries(
    const Gather* job, const Places* places, size_t offset, size_t words, uint64_t* out
) noexcept nogil:
    cdef const Shard* shard = job.shards
    cdef const uint64_t* entry
    cdef size_t i, word
    if places.shards == NULL:
        entry = shard.table.keys + shard.capacity * offset + places.ids[0] * words
        memcpy(out, entry, 8 * words * places.n)
        return
    for i in range(<size_t>places.n):
        shard = job.shards + places.shards[i]
        entry = shard.table.keys + shard.capacity * offset + places.ids[i] * words
        prefetch(entry + words + 8)
        out[i * words] = entry[0]
        for word in range(1, words):
            out[i * words + word] = entry[word]


cdef bint settle(const Gather* job, const Places* places, int fold) noexcept nogil:
    cdef const Loops* loops = job.shape.folds[fold]
    cdef const Shard* shard = job.shards
    cdef size_t id
    cdef int i
    for i in range(places.n):
        if places.shards == NULL:
            id = places.ids[0] + i
        else:
            shard, id = job.shards + places.shards[i], places.ids[i]
        if not loops.settle(
            &loops.options,
            shard.table.keys + shard.capacity * job.shape.offsets[fold] + id * loops.state_words,
        ):
            return False
    return True


cdef void count_shards(void* context, int64_t task) noexcept nogil:
    cdef const Gather* job = <Gather*>context
    cdef uint32_t* counts = job.first_ids + (task + 1) * N_SHARDS
    cdef int64_t rank
    for rank in range(
        share(job.n_groups, task, job.n_tasks), share(job.n_groups, task + 1, job.n_tasks)
    ):
        counts[job.order[rank]] += 1


cdef void gather_range(void* context, int64_t task) noexcept nogil:
    cdef Gather* job = <Gather*>context
    cdef const Shape* shape = job.shape
    cdef int64_t start = share(job.n_groups, task, job.n_tasks)
    cdef int64_t stop = share(job.n_groups, task + 1, job.n_tasks)
    cdef int i, column, n_keys = shape.packing.n_fields * (shape.dense_size < 0)
    cdef uint64_t* keys = <uint64_t*>malloc(8 * BATCH * shape.key.width)
    cdef uint32_t* latest
    cdef uint8_t[BATCH] shards
    cdef const Target* target
    cdef Places places
    cdef size_t shard
    cdef bint ok = keys != NULL
    while ok and start < stop:
        places.n = min(stop - start, BATCH)
        places.shards, places.ids[0] = NULL, start + 1
        if job.chosen != NULL:
            places.shards = shards
            for i in range(places.n):
                shards[i], places.ids[i] = 0, job.chosen[start + i] + 1
                if job.order != NULL:
                    shard = shards[i] = job.order[job.chosen[start + i]]
                    places.ids[i] = id_of_rank(
                        job.ranks[shard], job.shards[shard].table.count, job.chosen[start + i]
                    )
        elif job.order != NULL:
            places.shards, latest = job.order + start, job.first_ids + task * N_SHARDS
            for i in range(places.n):
                latest[places.shards[i]] += 1
                places.ids[i] = latest[places.shards[i]]
        if n_keys:
            copy_entries(job, &places, 0, shape.key.width, keys)
        for column in range(n_keys):
            target = job.targets + column
            decode_keys(
                shape.packing.fields + column, keys, shape.key.width, places.n,
                target.data + start * target.itemsize, target.itemsize,
                NULL if target.missing == NULL else target.missing + start,
            )
        for i in range(shape.n_folds):
            target = job.targets + n_keys + i
            ok = ok and (shape.folds[i].settle == NULL or settle(job, &places, i))
            copy_entries(
                job, &places, shape.offsets[i], shape.folds[i].state_words,
                <uint64_t*>(target.data + start * target.itemsize),
            )
        start += places.n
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
            raise MemoryError(NO_ROOM)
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
        raise MemoryError(NO_ROOM)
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
        if job.states[i].count:
            memcpy(
                job.words + job.offsets[i] * job.width, job.states[i].words,
                8 * job.width * job.states[i].count,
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
        arena_clear(&space.arena)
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
            run_tasks(index_shard, &job, n_tables, threads if unindexed > TASK_ROWS else 1)
        if not job.failed:
            run_tasks(find_range, &job, job.n_tasks, threads)
    if job.failed:
        raise MemoryError(NO_ROOM)
    return codes
