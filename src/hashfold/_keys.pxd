from libc.stdint cimport int64_t, uint8_t, uint64_t

from hashfold._native cimport Arena, Cells
from hashfold._reader cimport Reader


cpdef enum:
    NO_FLAG = -1
    STAND_IN = -2  # a word that no key has so far means "missing"

cdef struct Field:
    # Where one key column lies in a key's words.
    char kind  # "i" an integer less `base`, "f" a float, "s" short text as a number, "T" a cell
    int word
    int shift
    int bits
    uint64_t base
    int flag_word  # where the bit for "missing" is; or NO_FLAG, or STAND_IN
    int flag_shift
    # Text as a number is its size, if `size_bits`, and the window of bits in which texts differ.
    int size_bits
    int window_start
    uint64_t[2] fixed_mask  # the bits of a cell that all texts share
    uint64_t[2] fixed

cdef struct Packing:
    Field* fields
    int n_fields
    int width
    bint is_shared  # some word holds more than one field or flag

cdef class Layout:
    cdef Packing packing
    cdef readonly int n_texts
    cdef readonly size_t direct_size
    cdef readonly object extents

cdef bint can_misfit(const Packing* packing, const Reader** readers) noexcept nogil
cdef bint encode_keys(
    const Packing* packing, const Reader** readers, int64_t start, int n, uint64_t* words,
    Arena* arena, Cells* keys, uint8_t* misfits,
) noexcept nogil
cdef void decode_keys(
    const Field* field, const uint64_t* keys, size_t width, int n, char* out, size_t itemsize,
    uint8_t* missing,
) noexcept nogil
