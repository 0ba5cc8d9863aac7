from libc.stdint cimport uint64_t

from hashfold._kernels.kernel cimport Heap, Options, Records


cdef enum:
    FEW = 16  # records that are quicker to scan than to hash or merge

cdef bint resize(Records* state, size_t capacity, size_t width, Heap* heap) noexcept nogil
cdef void intern_texts(uint64_t* cells, int n, Heap* heap) noexcept nogil
cdef bint drop_repeats(const Options* options, Records* state) noexcept nogil


cdef inline void copy_record(uint64_t* to, const uint64_t* record, size_t width) noexcept nogil:
    to[0] = record[0]
    if width > 1:
        to[1] = record[1]
        if width > 2:
            to[2] = record[2]
            to[width - 1] = record[width - 1]
