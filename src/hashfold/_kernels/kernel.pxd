from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hashfold._native cimport ALL_ONES, QUIET_NAN, SIGN, Arena, Cells, as_float, canonical_float
from hashfold._probe cimport KeyTable


cpdef enum:
    # Why a finished word is not the group's result
    EMPTY = 1
    WRAPPED = 2

cdef struct Rows:
    const uint32_t* ids  # id 0 takes the rows to skip; its state is never read
    int n
    bint in_runs
    Cells a
    Cells b

cdef struct Heap:
    # Where states of varying size keep their records and their long texts.
    Arena arena
    KeyTable texts
    size_t text_capacity

cdef struct Options:
    char kind_a  # of the cells: "i" signed, "u" unsigned, "f" float, "M" time, "T" text, "-" none
    char kind_b
    uint64_t flip  # all ones to seek the least value, 0 for the greatest
    int64_t k
    int record_words  # 0 for a state of fixed size
    bint keeps_missing
    double ddof

ctypedef void (*FoldRows)(const Options*, void* states, const Rows*, Heap*) noexcept nogil
ctypedef bint (*Settle)(const Options*, void* state) noexcept nogil
ctypedef uint8_t (*Finish)(
    const Options*, const void* states, size_t n, uint64_t* words, uint8_t* flags
) noexcept nogil

cdef struct Loops:
    # A state of all zeros has seen no value.
    Options options
    size_t state_words
    FoldRows update  # the rows hold values
    FoldRows merge  # the rows hold states
    Settle settle  # finishes put-off work before a state is read; may be NULL
    Finish finish  # for a state of fixed size; returns the flags, ored

cdef struct Records:
    # A state of varying size.
    uint64_t* words
    uint32_t count
    uint32_t capacity

cdef class Kernel:
    cdef Loops loops

cdef Kernel make_kernel(size_t state_size, FoldRows update, FoldRows merge, str kinds, bint flip)


cdef inline uint64_t rank_of_integer(const Options* options, uint64_t word) noexcept nogil:
    """A number that is greatest for the wanted value. NaT, the least time, always wins."""
    cdef uint64_t bias = options.kind_a == b"M" and not options.flip
    return word - bias ^ (options.flip if options.kind_a == b"u" else options.flip ^ SIGN)


cdef inline uint64_t rank_of_float(const Options* options, uint64_t word) noexcept nogil:
    """Likewise; NaN always wins, and no rank is 0."""
    cdef uint64_t rank = word ^ (<uint64_t>(<int64_t>word >> 63) | SIGN) ^ options.flip
    return rank if as_float(word) == as_float(word) else ALL_ONES


cdef inline uint64_t rank_of(const Options* options, uint64_t word) noexcept nogil:
    """Equal for values that tie."""
    if options.kind_a == b"f":
        return rank_of_float(options, canonical_float(word))
    return rank_of_integer(options, word)


cdef inline uint64_t value_of(const Options* options, uint64_t rank) noexcept nogil:
    cdef uint64_t word = rank ^ options.flip, bias = options.kind_a == b"M" and not options.flip
    if options.kind_a != b"f":
        return (rank ^ rank_of_integer(options, bias)) + bias
    return QUIET_NAN if rank == ALL_ONES else word ^ (<uint64_t>(<int64_t>~word >> 63) | SIGN)


cdef inline double to_double(char kind, uint64_t word) noexcept nogil:
    if kind == b"f":
        return as_float(word)
    return <double>word if kind == b"u" else <double><int64_t>word
