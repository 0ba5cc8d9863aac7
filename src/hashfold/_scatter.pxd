from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hashfold._core cimport N_SHARDS
from hashfold._native cimport Arena
from hashfold._probe cimport KeyTable
from hashfold._store cimport Inputs, Outcome, Shape, Shard


cdef struct RecordShape:
    # A scattered row: key words, each input's cell, then a byte for each input that can be missing.
    size_t words
    size_t block_rows
    int n_values
    int* offsets  # in words
    int* flag_offsets  # in bytes, or -1

cdef struct Chain:
    # A place in one shard's records. The word at `end` points to the next block.
    uint64_t* cursor
    uint64_t* end

cdef struct Buffer:
    # The records that one thread writes, as a chain of blocks for each shard.
    uint64_t* memory
    size_t capacity, n_rows, n_blocks
    uint8_t* shards  # of each row
    uint8_t* opened  # whether each row opened a group; shard by shard within a piece
    Chain[N_SHARDS] write
    Chain[N_SHARDS] read
    uint32_t[N_SHARDS] blocks
    Arena texts  # copies of long texts, in blocks that each serve one shard
    Chain[N_SHARDS] text_blocks
    Shard hot  # states for the hot keys, whose rows are never scattered
    bint has_long

cdef struct Piece:
    # Consecutive input rows, and where in a buffer they went.
    Buffer* buffer
    size_t start, n_rows
    int64_t position, stop
    Outcome outcome
    uint32_t[N_SHARDS] counts
    uint32_t[N_SHARDS] offsets
    uint32_t[N_SHARDS] n_opened
    size_t first_rank, total_opened

cdef struct Scatter:
    const Shape* shape
    const Inputs* inputs
    const RecordShape* record
    const KeyTable* hot  # or NULL
    Piece* pieces

cdef void scatter_piece(void* context, int64_t index) noexcept nogil


cdef inline size_t block_words(const RecordShape* record) noexcept nogil:
    return record.block_rows * record.words + 8  # the spare line also staggers the cache sets
