"""The path for tables past the cache: rounds of scatter and drain over 256 shards.

Threads own whole shards, so nothing is merged. Records may wait between calls, which lets a
stream of small batches share one round.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from hashfold._core cimport N_SHARDS, build_index, choose_shards, drop_index
from hashfold._crew cimport run_tasks
from hashfold._drain cimport drain_pieces
from hashfold._native cimport BATCH, Cells, allocate, arena_clear, arena_rewind, copy_words, share
from hashfold._scatter cimport Buffer, Piece, RecordShape, Scatter, scatter_piece
from hashfold._reader cimport LISTS
from hashfold._store cimport (
    DONE,
    NO_MEMORY,
    Feed,
    Shape,
    Shard,
    Store,
    Wire,
    Workspace,
    close_shard,
    close_workspace,
    keys_of,
    merge_groups,
    move_shard,
    open_shard,
    open_workspace,
    reserve,
    share_found,
)


cdef enum:
    MAX_PIECES = 512

cdef str NO_ROOM = "out of memory for the table"


cdef bint deal_groups(
    const Shape* shape, const Shard* head, Shard* shards, uint8_t* order
) noexcept nogil:
    """Copy each group of the head to its shard. Texts and records stay in the head's heap."""
    cdef size_t i, id, part, start, words, count = head.table.count
    cdef size_t[N_SHARDS] counts
    cdef Shard* shard
    cdef Cells keys
    memset(counts, 0, sizeof(counts))
    i = 0
    while i < count:
        keys = keys_of(shape, head, i + 1)
        choose_shards(&shape.key, &keys, min(count - i, <size_t>BATCH), order + i)
        i += BATCH
    for i in range(count):
        counts[order[i]] += 1
    for i in range(N_SHARDS):
        if not (open_shard(shape, shards + i) and reserve(shape, shards + i, counts[i])):
            return False
        shards[i].table.ascending, shards[i].table.known_bits = False, 8
        shards[i].table.has_long = head.table.has_long
    for i in range(count):
        shard = shards + order[i]
        shard.table.count += 1
        id, start = shard.table.count, 0
        for part in range(<size_t>shape.n_folds + 1):
            words = shape.offsets[part] - start
            copy_words(
                shard.table.keys + shard.capacity * start + id * words,
                head.table.keys + head.capacity * start + (i + 1) * words, words,
            )
            start += words
    return True


def shard(Store store, size_t n_hot):
    """Move the groups to 256 shards. The head keeps the first `n_hot` keys, as the hot ones."""
    cdef Shard* head = &store.head
    cdef size_t i, count = head.table.count
    n_hot = min(n_hot, count)
    cdef Shard* shards = <Shard*>calloc(N_SHARDS, sizeof(Shard))
    cdef uint8_t* order = <uint8_t*>malloc(count + 1)
    cdef uint64_t* small = <uint64_t*>allocate(8 * (n_hot + 1) * <size_t>store.group_words)
    cdef bint ok
    with nogil:
        ok = shards and order and small and deal_groups(&store.shape, head, shards, order)
    if not ok:
        for i in range(N_SHARDS * (shards != NULL)):
            close_shard(shards + i)
        free(shards)
        free(order)
        free(small)
        raise MemoryError(NO_ROOM)
    store.shards, store.order, store.n_ordered = shards, order, count
    head.table.count = n_hot
    move_shard(&store.shape, head, small, n_hot + 1, False)
    drop_index(&head.table)
    # Which keys are found at home decides how floats round, so it must not depend on chance.
    store.hot_shape = store.shape.key
    store.hot_shape.seed = 0x2545F4914F6CDD1DULL
    head.table.shape = &store.hot_shape


cdef class Rounds:
    """Scratch for rounds of up to `n_buffers * buffer_rows` rows that are shaped like `feed`'s."""

    cdef Store store
    cdef RecordShape record
    cdef Wire* wires
    cdef Buffer* buffers
    cdef Piece* pieces
    cdef int n_pieces, threads
    cdef bint use_hot, points_to_input
    cdef int n_buffers
    cdef int64_t buffer_rows
    cdef readonly int64_t n_waiting
    cdef object signature

    def __cinit__(self, Store store, Feed feed, int n_buffers, size_t buffer_rows, int threads):
        cdef RecordShape* record = &self.record
        cdef int i, n_flags = 0, n_values = feed.inputs.n_values
        cdef size_t wire_bytes = store.shape.n_folds * sizeof(Wire)
        self.store, self.threads, self.signature = store, threads, signature_of(feed)
        self.buffers = <Buffer*>calloc(n_buffers, sizeof(Buffer))
        self.pieces = <Piece*>malloc((MAX_PIECES + n_buffers) * sizeof(Piece))
        self.wires = <Wire*>malloc(wire_bytes + 1)
        record.offsets = <int*>malloc((2 * n_values + 1) * sizeof(int))
        if not (self.buffers and self.pieces and self.wires and record.offsets):
            raise MemoryError(NO_ROOM)
        self.n_buffers, self.buffer_rows = n_buffers, buffer_rows
        for i in range(n_buffers):
            self.buffers[i].capacity = buffer_rows
        memcpy(self.wires, feed.inputs.wires, wire_bytes)
        record.n_values, record.flag_offsets = n_values, record.offsets + n_values
        record.words = store.shape.key.width
        for i in range(n_values):
            record.offsets[i] = record.words
            record.words += feed.inputs.values[i].width
            self.points_to_input |= feed.inputs.values[i].format == LISTS
        for i in range(n_values):
            record.flag_offsets[i] = -1
            if feed.inputs.values[i].nullable:
                record.flag_offsets[i] = 8 * record.words + n_flags
                n_flags += 1
        record.words += (n_flags + 7) // 8
        record.block_rows = max(min(1024 // record.words, buffer_rows // N_SHARDS, 256), 4)

    def __dealloc__(self):
        for i in range(self.n_buffers):
            arena_clear(&self.buffers[i].texts)
            close_shard(&self.buffers[i].hot)
            free(self.buffers[i].memory)
        free(self.buffers)
        free(self.pieces)
        free(self.wires)
        free(self.record.offsets)

    @property
    def capacity(self):
        return self.n_buffers * self.buffer_rows

    def suits(self, int64_t round_rows, int64_t n_rows):
        """Whether the scratch is near enough to `round_rows`, or more than `n_rows` can fill."""
        cdef int64_t capacity = self.capacity
        return 3 * capacity >= 2 * round_rows and min(capacity, n_rows) <= 2 * round_rows

    def takes(self, Feed feed):
        return self.signature == signature_of(feed)

    cdef void empty(self) noexcept nogil:
        cdef Buffer* buffer
        cdef int i
        for i in range(self.n_buffers):
            buffer = self.buffers + i
            buffer.n_rows = buffer.n_blocks = buffer.has_long = 0
            memset(buffer.write, 0, sizeof(buffer.write))
            memset(buffer.blocks, 0, sizeof(buffer.blocks))
            memset(buffer.text_blocks, 0, sizeof(buffer.text_blocks))
            arena_rewind(&buffer.texts)
            close_shard(&buffer.hot)
        self.n_pieces = self.n_waiting = 0

    cdef bint looks_skewed(self, Feed feed, int64_t start, int64_t stop) noexcept nogil:
        """Whether most of a sample of the rows have hot keys."""
        cdef const Shape* shape = &self.store.shape
        cdef Workspace space
        cdef double found
        if not (
            build_index(&self.store.head.table, 0) and open_workspace(shape, &feed.inputs, &space)
        ):
            return False
        found = share_found(shape, &self.store.head.table, &feed.inputs, start, stop, &space, True)
        close_workspace(&space)
        return found > 0.5

    cdef bint merge_hot(self, const Buffer* buffer) noexcept nogil:
        cdef uint32_t[N_SHARDS] ids  # hot keys were the first to be dealt to their shards
        cdef size_t rank, shard
        cdef bint failed = False
        memset(ids, 0, sizeof(ids))
        for rank in range(buffer.hot.table.count):
            shard = self.store.order[rank]
            ids[shard] += 1
            merge_groups(
                &self.store.shape, self.store.shards + shard, ids + shard, 1, &buffer.hot, rank + 1
            )
            failed |= self.store.shards[shard].heap.arena.failed
        return not failed

    cpdef drain(self, int64_t rows_to_come=0):
        """Fold the waiting records."""
        cdef bint ok = True
        cdef int i
        if self.n_pieces == 0:
            return
        with nogil:
            ok = drain_pieces(
                self.store, &self.record, self.wires, self.pieces, self.n_pieces, rows_to_come,
                self.threads,
            )
            for i in range(self.n_pieces):
                ok = ok and self.merge_hot(self.pieces[i].buffer)
                self.pieces[i].buffer.hot.table.count = 0
            self.empty()
        if not ok:
            raise MemoryError(NO_ROOM)

    cdef int first_buffer(self, int64_t n_rows, int n_pieces) noexcept:
        """Where `n_pieces` more pieces can go without a drain, or -1."""
        cdef int i, first = 0
        if self.n_pieces == 0:
            return 0
        if self.n_pieces >= MAX_PIECES:
            return -1
        if n_pieces == 1:
            first = self.pieces[self.n_pieces - 1].buffer - self.buffers
            first += self.buffers[first].n_rows + n_rows > self.buffers[first].capacity
        for i in range(first, first + n_pieces):
            if i == self.n_buffers or (
                self.buffers[i].n_rows + share(n_rows, 1, n_pieces) > self.buffers[i].capacity
            ):
                return -1
        return first

    def scatter(
        self, Feed feed, int64_t start, int64_t stop, int n_pieces, bint may_wait, bint commutes
    ):
        """Take in a prefix of the rows `start` to `stop`. Returns `(where it ends, Outcome)`."""
        n_pieces = min(n_pieces, self.n_buffers)
        if self.use_hot and self.n_pieces and not commutes:
            # A buffer has one set of hot states, which must then stand for one stretch of rows.
            if may_wait:
                n_pieces = 1
            else:
                self.drain(feed.n_rows - start)
        stop = min(stop, start + n_pieces * self.buffer_rows)
        may_wait &= not self.points_to_input
        cdef int i, first = self.first_buffer(stop - start, n_pieces)
        if first < 0:
            self.drain(feed.n_rows - start)
            first = 0
        if self.n_pieces == 0:
            self.use_hot = self.looks_skewed(feed, start, stop)
        cdef Piece* piece = self.pieces + self.n_pieces - 1
        if not (n_pieces == 1 and self.n_pieces and piece.buffer == self.buffers + first):
            piece += 1
            memset(piece, 0, n_pieces * sizeof(Piece))
            for i in range(n_pieces):
                piece[i].buffer = self.buffers + first + i
                piece[i].start = piece[i].buffer.n_rows
        for i in range(n_pieces):
            piece[i].position = start + share(stop - start, i, n_pieces)
            piece[i].stop = start + share(stop - start, i + 1, n_pieces)
        cdef Scatter job = Scatter(&self.store.shape, &feed.inputs, &self.record, NULL, piece)
        if self.use_hot:
            job.hot = &self.store.head.table
        with nogil:
            run_tasks(scatter_piece, &job, n_pieces, self.threads)
        while piece.outcome == DONE and piece.stop < stop:  # pieces after a misfit are dropped
            piece += 1
        if piece.outcome == NO_MEMORY:
            raise MemoryError(NO_ROOM)
        self.n_pieces = piece + 1 - self.pieces
        self.n_waiting += piece.position - start
        self.store.rows += piece.position - start
        result = piece.position, <int>piece.outcome
        if not may_wait or piece.outcome != DONE:
            self.drain(feed.n_rows - piece.position)
        return result


cdef signature_of(Feed feed):
    return feed.wires, [
        (feed.inputs.values[i].width, feed.inputs.values[i].nullable)
        for i in range(feed.inputs.n_values)
    ]
