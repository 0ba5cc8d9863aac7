"""The second half of a radix round: each shard folds its records, and new groups get their order.

No sort restores first-seen order. Each row's shard was noted as it was scattered, and each record
that opens a group is flagged; replaying the notes meets the flags in input order.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy, memset

from hashfold._core cimport N_SHARDS, build_index, drop_index
from hashfold._crew cimport run_tasks
from hashfold._native cimport BATCH, Cells, allocate, cells_at, prefetch, prefetch_row
from hashfold._scatter cimport Chain
from hashfold._store cimport DONE, GROUP_LIMIT, Shape, Shard, fold_rows, group_rows, move_shard


cdef struct Drain:
    const Shape* shape
    const RecordShape* record
    const Wire* wires
    Piece* pieces
    int n_pieces
    Shard* shards
    int n_pilots  # shards that are folded first, to show how large the others will grow
    size_t expected  # groups in a shard after this round, if known
    uint64_t* slab  # where the shards move to, or NULL
    size_t slab_capacity
    uint8_t* order
    bint failed


cdef inline void warm(const uint64_t* words, size_t n_words) noexcept nogil:
    cdef size_t line
    for line in range((n_words + 7) // 8):
        prefetch(words + 8 * line)


cdef inline void flag_openers(
    const uint32_t* ids, int n, uint32_t latest, uint8_t* opened
) noexcept nogil:
    cdef int i
    for i in range(n):
        opened[i] = ids[i] > latest
        latest = max(latest, ids[i])


cdef bint fold_piece(const Drain* job, Piece* piece, size_t index, Cells* values) noexcept nogil:
    cdef const RecordShape* record = job.record
    cdef Shard* shard = job.shards + index
    cdef Chain chain = piece.buffer.read[index]
    cdef size_t words = record.words, left = piece.counts[index]
    cdef uint8_t* opened = piece.buffer.opened + piece.offsets[index]
    cdef uint32_t before, first = shard.table.count
    cdef uint32_t[BATCH] ids
    cdef Cells keys
    cdef int i, n
    while left:
        if chain.cursor == chain.end:
            chain.cursor = <uint64_t*><size_t>chain.end[0]
            chain.end = chain.cursor + record.block_rows * words
        n = min(left, <size_t>(chain.end - chain.cursor) // words)
        keys = cells_at(chain.cursor, words, piece.buffer.has_long)
        if left > <size_t>n:
            keys.upcoming, keys.upcoming_row_bytes = chain.end[0], 8 * words
            prefetch_row(&keys, record.block_rows)  # its link
        for i in range(record.n_values):
            values[i] = cells_at(chain.cursor + record.offsets[i], words, False)
            values[i].missing_stride = 8 * words
            values[i].upcoming, values[i].upcoming_row_bytes = keys.upcoming + 16 * words, 8 * words
            if record.flag_offsets[i] >= 0:
                values[i].missing = <uint8_t*>chain.cursor + record.flag_offsets[i]
        before = shard.table.count
        if group_rows(job.shape, shard, &keys, n, ids, False) != DONE:
            return False
        fold_rows(job.shape, job.wires, shard, ids, n, values)
        if shard.table.count == before:
            memset(opened, 0, n)
        else:
            flag_openers(ids, n, before, opened)
        chain.cursor += n * words
        opened += n
        left -= n
    piece.buffer.read[index] = chain
    piece.n_opened[index] = shard.table.count - first
    return not shard.heap.arena.failed


cdef size_t rows_for(const Drain* job, size_t index) noexcept nogil:
    cdef size_t total = 0
    cdef int i
    for i in range(job.n_pieces):
        total += job.pieces[i].counts[index]
    return total


cdef void enter_slab(const Drain* job, size_t index) noexcept nogil:
    cdef Shard* shard = job.shards + index
    cdef size_t words = job.slab_capacity * job.shape.offsets[job.shape.n_folds]
    if job.slab != NULL and (shard.borrowed or shard.table.count < job.slab_capacity):
        move_shard(job.shape, shard, job.slab + index * words, job.slab_capacity, True)


cdef void fold_shard(void* context, int64_t index) noexcept nogil:
    cdef Drain* job = <Drain*>context
    cdef Shard* shard = job.shards + index
    cdef size_t n_rows = rows_for(job, index), count = shard.table.count
    cdef int i
    # For many rows, an index made afresh in the cache beats one kept in main memory.
    cdef bint many = n_rows > BATCH and 4 * n_rows > count
    if n_rows == 0:
        return
    cdef Cells* values = <Cells*>malloc((job.record.n_values + 1) * sizeof(Cells))
    cdef bint ok = values != NULL
    if many:
        ok = ok and build_index(&shard.table, min(job.expected, count + n_rows))
        for i in range(job.shape.n_folds):
            warm(
                shard.table.keys + shard.capacity * job.shape.offsets[i],
                count * job.shape.folds[i].state_words,
            )
    for i in range(job.n_pieces):
        ok = ok and fold_piece(job, job.pieces + i, index, values)
    if many:
        drop_index(&shard.table)
    free(values)
    if not ok:
        job.failed = True


cdef void fold_other_shard(void* context, int64_t index) noexcept nogil:
    enter_slab(<Drain*>context, index)
    if index >= (<Drain*>context).n_pilots:
        fold_shard(context, index)


cdef void replay(void* context, int64_t index) noexcept nogil:
    cdef const Drain* job = <Drain*>context
    cdef const Piece* piece = job.pieces + index
    cdef const uint8_t* shards = piece.buffer.shards + piece.start
    cdef const uint8_t* opened = piece.buffer.opened
    cdef uint8_t* order = job.order + piece.first_rank
    cdef uint8_t* end = order + piece.total_opened
    cdef uint32_t[N_SHARDS] cursors
    cdef size_t shard, cursor
    memcpy(cursors, piece.offsets, sizeof(cursors))
    while order < end:
        shard = shards[0]
        shards += 1
        cursor = cursors[shard]
        cursors[shard] = cursor + 1
        prefetch(opened + cursor + 64)
        order[0] = shard
        order += opened[cursor]


cdef void plan_slab(Drain* job, size_t before, double rounds_to_come) noexcept nogil:
    """Size all the shards by the first. In one large block they get huge pages."""
    cdef size_t count = job.shards.table.count, words = job.shape.offsets[job.shape.n_folds]
    cdef double opened = count - before, n_rows = rows_for(job, 0) + 1
    cdef double final = count + opened * opened / n_rows * min(rounds_to_come, 2.0)
    job.expected = count + count // 8
    if job.expected + BATCH < job.shards[N_SHARDS - 1].capacity or 8 * words * final < 16 << 10:
        return
    job.slab_capacity = max(<size_t>(final * 1.125), count + count // 4) + 2 * BATCH + 8
    for count in range(N_SHARDS):
        if job.shards[count].borrowed:
            job.slab_capacity = max(job.slab_capacity, job.shards[count].capacity)
    job.slab = <uint64_t*>allocate(8 * words * job.slab_capacity * N_SHARDS)


cdef bint drain_pieces(
    Store store, const RecordShape* record, const Wire* wires, Piece* pieces, int n_pieces,
    int64_t rows_to_come, int threads,
) noexcept nogil:
    """Fold the pieces into the store's shards. False if memory ran out."""
    cdef Drain job = Drain(
        &store.shape, record, wires, pieces, n_pieces, store.shards, 0, 0, NULL, 0, NULL, False
    )
    cdef size_t shard, offset, n_rows = 0, rank = store.n_ordered
    cdef size_t before = store.shards.table.count
    cdef Piece* piece
    cdef int i
    for i in range(n_pieces):
        offset = pieces[i].start
        n_rows += pieces[i].n_rows
        for shard in range(N_SHARDS):
            pieces[i].offsets[shard] = offset
            offset += pieces[i].counts[shard]
    if n_rows < 8 * BATCH:
        threads = 1

    job.expected = before + before // 8
    job.n_pilots = min(threads, N_SHARDS // 4)
    run_tasks(fold_shard, &job, job.n_pilots, threads)
    plan_slab(&job, before, rows_to_come / (n_rows + 1.0))
    run_tasks(fold_other_shard, &job, N_SHARDS, threads)
    if job.slab != NULL:
        free(store.slab)
        store.slab = job.slab
    if job.failed:
        return False

    for i in range(n_pieces):
        piece = pieces + i
        piece.first_rank = rank
        for shard in range(N_SHARDS):
            rank += piece.n_opened[shard]
        piece.total_opened = rank - piece.first_rank
    job.order = NULL if rank > GROUP_LIMIT else <uint8_t*>realloc(store.order, rank + 1)
    if job.order == NULL:
        return False
    store.order, store.n_ordered = job.order, rank
    run_tasks(replay, &job, n_pieces, threads)
    return True
