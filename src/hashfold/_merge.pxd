from libc.stdint cimport int64_t, uint32_t

from hashfold._native cimport Arena
from hashfold._store cimport Outcome, Shape, Shard


cdef struct Lane:
    Shard own
    Shard* shard
    uint32_t* merged_ids  # of its groups, in the lane that it merges into
    size_t n_merged
    Arena new_memory  # that the merging task of this number took
    int64_t position, stop
    Outcome outcome
    int64_t cancelled
    char[128] padding

cdef bint merge_keys(const Shape* shape, Lane* lanes, int n_lanes) noexcept nogil
cdef bint merge_states(const Shape* shape, Lane* lanes, int n_lanes) noexcept nogil
