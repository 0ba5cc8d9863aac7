from libc.stdint cimport int64_t, uint8_t, uint64_t
from numpy cimport PyArray_StringDTypeObject, npy_packed_static_string, npy_string_allocator

from hashfold._native cimport Arena, Cells


cdef extern from "numpy/arrayobject.h" nogil:
    ctypedef struct npy_static_string:
        size_t size
        const char* buf
    npy_string_allocator* NpyString_acquire_allocator(const PyArray_StringDTypeObject*)
    void NpyString_release_allocator(npy_string_allocator*)
    int NpyString_load(npy_string_allocator*, const npy_packed_static_string*, npy_static_string*)
    int NpyString_pack(npy_string_allocator*, npy_packed_static_string*, const char*, size_t)

cpdef enum Format:
    NOTHING  # only whether each row is missing
    SIGNED
    UNSIGNED
    FLOAT
    BOOL
    BITS
    COUNTER  # data + stride * row
    WORDS  # cells or states, as the engine holds them
    LISTS  # int64 offsets into records of `itemsize` bytes
    # The rest are text.
    TEXT_CELLS
    OFFSETS  # of `itemsize` bytes each, into a heap
    VIEWS
    FIXED_BYTES
    # The last three can change, and are copied as they are read.
    PADDED_BYTES
    PADDED_UCS4
    STRING_DTYPE

cpdef enum Blank:
    # Values that stand for "missing"
    NO_BLANK
    BLANK_NAN
    BLANK_NAT
    BLANK_NEGATIVE

cdef struct Chunk:
    int64_t start
    int64_t stop
    const char* data
    Py_ssize_t stride
    const uint8_t* validity  # Arrow's bitmap
    int64_t first_bit
    const uint8_t* mask  # NumPy's bytes
    Py_ssize_t mask_stride
    const char* heap  # for views, the address and size of each heap
    size_t heap_size
    const int64_t* recoding
    size_t n_codes
    int64_t in_use  # a thread is reading its StringDType items

cdef struct Reader:
    Format format
    Blank blank
    size_t itemsize
    int width
    bint swapped
    bint nullable
    PyArray_StringDTypeObject* string_dtype
    Chunk* chunks
    Py_ssize_t n_chunks
    # A dictionary column has no chunks: `codes` reads each row's place among the `entries`.
    const Reader* codes
    const uint64_t* entries
    size_t last_entry

cdef void read_cells(
    const Reader* reader, int64_t start, int n, uint64_t* words, uint8_t* flags, Arena* arena,
    Cells* cells,
) noexcept nogil
