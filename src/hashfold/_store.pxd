from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hashfold._kernels.kernel cimport Heap, Loops
from hashfold._keys cimport Layout, Packing
from hashfold._native cimport Arena, Cells, cells_at
from hashfold._probe cimport KeyShape, KeyTable
from hashfold._reader cimport Reader


cdef extern from *:
    const size_t GROUP_LIMIT "((size_t)4000000000U)"  # ids and ranks take 32 bits

cpdef enum Outcome:
    # Why a round ended.
    DONE
    MISFIT  # the next batch has a key that the layout cannot hold
    CROWDED  # the table has outgrown the cache
    NO_MEMORY

cdef struct Shape:
    # What a store keeps for each group.
    KeyShape key
    Packing packing
    int n_folds
    const Loops** folds
    size_t* offsets  # words before each fold's state; the last is the total
    int64_t dense_size  # if not -1, keys are the integers below it, and none is stored

cdef struct Shard:
    # One allocation holds the keys, then each fold's states, with `capacity` entries of each.
    KeyTable table
    size_t capacity
    bint borrowed
    Heap heap

cdef struct Wire:
    # The inputs of one fold, or -1.
    int a, b
    bint merges

cdef struct Inputs:
    const Reader** keys
    const Reader** values
    int n_values
    Wire* wires
    int batch  # rows at a time: fewer when they are wide, so that they stay in the L1 cache

cdef struct Workspace:
    # One task's copy of a batch.
    uint64_t* key_words
    uint64_t* value_words
    uint8_t* flags
    Cells* values
    Arena arena

cdef class Feed:
    cdef Inputs inputs
    cdef readonly int64_t n_rows
    cdef readonly size_t row_words
    cdef object wires
    cdef readonly list keys, values

cdef class Store:
    cdef Shape shape
    cdef Shard head
    cdef KeyShape hot_shape
    cdef Shard* shards  # NULL while the head holds every group
    cdef void* slab
    cdef uint8_t* order  # the shard of each group, in first-seen order
    cdef size_t n_ordered
    cdef uint32_t** ranks  # for each shard, the place of its groups in that order
    cdef size_t n_ranked
    cdef readonly Layout layout
    cdef object kernels, lenders
    cdef public int64_t rows
    cdef size_t count(self) noexcept nogil

cdef bint open_shard(const Shape* shape, Shard* shard) noexcept nogil
cdef void close_shard(Shard* shard) noexcept nogil
cdef void move_shard(
    const Shape* shape, Shard* shard, uint64_t* memory, size_t capacity, bint borrowed
) noexcept nogil
cdef bint reserve(const Shape* shape, Shard* shard, size_t n_groups) noexcept nogil
cdef void clear_states(const Shape* shape, Shard* shard, size_t start, size_t stop) noexcept nogil
cdef Outcome group_rows(
    const Shape* shape, Shard* shard, const Cells* keys, int n, uint32_t* ids, bint were_found
) noexcept nogil
cdef void fold_rows(
    const Shape* shape, const Wire* wires, Shard* shard, const uint32_t* ids, int n,
    const Cells* values,
) noexcept nogil
cdef void merge_groups(
    const Shape* shape, Shard* shard, const uint32_t* ids, int n, const Shard* later, size_t first
) noexcept nogil
cdef bint open_workspace(const Shape* shape, const Inputs* inputs, Workspace* space) noexcept nogil
cdef void close_workspace(Workspace* space) noexcept nogil
cdef double share_found(
    const Shape* shape, const KeyTable* table, const Inputs* inputs, int64_t start, int64_t stop,
    Workspace* space, bint at_home,
) noexcept nogil
cdef void read_values(const Inputs* inputs, int64_t start, int n, Workspace* space) noexcept nogil


cdef inline uint64_t* state_of(
    const Shape* shape, const Shard* shard, int fold, size_t id
) noexcept nogil:
    return (
        shard.table.keys + shard.capacity * shape.offsets[fold] + id * shape.folds[fold].state_words
    )


cdef inline Cells keys_of(const Shape* shape, const Shard* shard, size_t first_id) noexcept nogil:
    cdef size_t width = shape.key.width
    return cells_at(shard.table.keys + first_id * width, width, shard.table.has_long)
