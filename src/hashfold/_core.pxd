from libc.stdint cimport uint8_t, uint32_t

from hashfold._native cimport Arena, Cells
from hashfold._probe cimport KeyShape, KeyTable


cdef enum:
    N_SHARDS = 256

cdef bint assign_ids(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, Arena* arena
) noexcept nogil
cdef void append_absent(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, Arena* arena
) noexcept nogil
cdef bint build_index(KeyTable* table, size_t n_keys) noexcept nogil
cdef bint grow_index(KeyTable* table, size_t wanted) noexcept nogil
cdef void drop_index(KeyTable* table) noexcept nogil
cdef void find_ids(
    const KeyTable* table, const Cells* keys, int n, uint32_t* ids, bint at_home
) noexcept nogil
cdef void choose_shards(
    const KeyShape* shape, const Cells* keys, int n, uint8_t* shards
) noexcept nogil
