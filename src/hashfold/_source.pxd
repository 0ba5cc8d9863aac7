from libc.stdint cimport int64_t

from hashfold._native cimport Arena
from hashfold._reader cimport Chunk, Reader


cdef class Source:
    cdef Reader reader
    cdef readonly int64_t length
    cdef list owners
    cdef Chunk* add_chunk(self, int64_t length, owner) except NULL
    cdef Source copy(self)

cdef class Memory:
    cdef Arena arena
