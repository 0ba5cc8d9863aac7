"""Text cells to the forms that users hold, and their order and hashes."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from numpy cimport PyArray_StringDTypeObject, npy_packed_static_string, npy_string_allocator

from hashfold._crew cimport run_tasks
from hashfold._native cimport (
    hash_bytes,
    is_long,
    keep_text,
    prefetch,
    share,
    swap_bytes,
    text_bytes,
    text_size,
)
from hashfold._reader cimport (
    NpyString_acquire_allocator,
    NpyString_pack,
    NpyString_release_allocator,
)
from hashfold._source cimport Memory

import numpy as np

cnp.import_array()

ctypedef const uint64_t[:, ::1] TextCells


def detach(uint64_t[:, ::1] cells):
    """Point the cells at copies of their texts. Returns the owner of those."""
    cdef Memory memory = Memory()
    cdef Py_ssize_t i, n = len(cells)
    with nogil:
        for i in range(n):
            prefetch(text_bytes(&cells[min(i + 16, n - 1), 0]))
            keep_text(&cells[i, 0], &memory.arena)
    if memory.arena.failed:
        raise MemoryError("out of memory for text")
    return memory


cdef struct Packing:
    const uint64_t* cells
    char* items
    size_t itemsize
    npy_string_allocator* allocator
    int64_t n_rows, n_tasks
    bint has_long, failed


cdef inline void pack_row(Packing* job, int64_t row) noexcept nogil:
    cdef const uint64_t* cell = job.cells + 2 * row
    cdef void* item = job.items + row * job.itemsize
    if NpyString_pack(
        job.allocator, <npy_packed_static_string*>item, text_bytes(cell), text_size(cell)
    ):
        job.failed = True


cdef void pack_short_texts(void* context, int64_t task) noexcept nogil:
    """These lie in their items (NEP 55) and leave the allocator alone, so threads can share it."""
    cdef Packing* job = <Packing*>context
    cdef int64_t row, stop = share(job.n_rows, task + 1, job.n_tasks)
    for row in range(share(job.n_rows, task, job.n_tasks), stop):
        if not is_long(job.cells + 2 * row):
            pack_row(job, row)
        elif not job.has_long:
            job.has_long = True


def to_string_dtype(TextCells cells, int threads):
    cdef cnp.ndarray result = np.empty(len(cells), np.dtypes.StringDType())
    cdef int64_t row, n = len(cells)
    if n == 0:
        return result
    cdef Packing job = Packing(
        &cells[0, 0], result.data, cnp.PyArray_ITEMSIZE(result), NULL, n, threads, False, False
    )
    cdef PyArray_StringDTypeObject* dtype = <PyArray_StringDTypeObject*>cnp.PyArray_DESCR(result)
    with nogil:
        job.allocator = NpyString_acquire_allocator(dtype)
        run_tasks(pack_short_texts, &job, threads, threads)
        for row in range(n * job.has_long):
            if is_long(job.cells + 2 * row):
                prefetch(text_bytes(job.cells + 2 * min(row + 16, n - 1)))
                pack_row(&job, row)
        NpyString_release_allocator(job.allocator)
    if job.failed:
        raise MemoryError("out of memory for text")
    return result


def to_padded(TextCells cells, cnp.dtype dtype):
    """A `U` or `S` array. Each text must fit."""
    cdef cnp.ndarray result = np.zeros(len(cells), dtype)
    cdef Py_ssize_t i, n = len(cells)
    cdef size_t j, size, itemsize = dtype.itemsize
    cdef bint wide = dtype.kind == b"U"
    cdef const uint8_t* data
    cdef uint32_t* point
    cdef uint32_t* end
    with nogil:
        for i in range(n):
            data, size = <const uint8_t*>text_bytes(&cells[i, 0]), text_size(&cells[i, 0])
            if not wide:
                memcpy(result.data + i * itemsize, data, min(size, itemsize))
                continue
            point = <uint32_t*>(result.data + i * itemsize)
            end = point + itemsize // 4
            for j in range(size):
                if data[j] & 0xC0 == 0x80 and j:
                    (point - 1)[0] = (point - 1)[0] << 6 | data[j] & 0x3F
                elif point == end:
                    break
                else:
                    point[0] = data[j] & (
                        0x7F if data[j] < 0xC0 else 0x1F if data[j] < 0xF0 else 0x07
                    )
                    point += 1
    return result


cdef inline to_object(const uint64_t* cell, bint as_bytes):
    if as_bytes:
        return PyBytes_FromStringAndSize(text_bytes(cell), text_size(cell))
    return PyUnicode_DecodeUTF8(text_bytes(cell), text_size(cell), "surrogatepass")


def to_objects(TextCells cells, bint as_bytes):
    """An array of `str` or `bytes` objects."""
    cdef cnp.npy_intp i, n = len(cells)
    cdef cnp.ndarray result = cnp.PyArray_SimpleNew(1, &n, cnp.NPY_OBJECT)  # all NULL
    for i in range(n):
        prefetch(text_bytes(&cells[min(i + 16, n - 1), 0]))
        item = to_object(&cells[i, 0], as_bytes)
        Py_INCREF(item)
        (<void**>result.data)[i] = <void*>item
    return result


def to_list(TextCells cells, bint as_bytes):
    cdef Py_ssize_t i
    return [to_object(&cells[i, 0], as_bytes) for i in range(len(cells))]


def to_heap(TextCells cells):
    """Arrow's layout: `(int64 offsets, bytes)`."""
    cdef Py_ssize_t i, n = len(cells)
    cdef cnp.ndarray offsets = np.zeros(n + 1, np.int64)
    cdef int64_t* ends = <int64_t*>offsets.data
    for i in range(n):
        ends[i + 1] = ends[i] + text_size(&cells[i, 0])
    cdef cnp.ndarray heap = np.empty(ends[n] + 16, np.uint8)
    with nogil:
        for i in range(n):
            if is_long(&cells[i, 0]):
                memcpy(heap.data + ends[i], text_bytes(&cells[i, 0]), text_size(&cells[i, 0]))
            else:
                memcpy(heap.data + ends[i], &cells[i, 0], 16)
    return offsets, heap[:ends[n]]


def hashes(TextCells cells):
    """XXH3 of each text's bytes."""
    result = np.empty(len(cells), np.uint64)
    cdef uint64_t[::1] hashed = result
    cdef Py_ssize_t i
    for i in range(len(cells)):
        hashed[i] = hash_bytes(text_bytes(&cells[i, 0]), text_size(&cells[i, 0]))
    return result


def hash_words(const uint64_t[::1] words):
    """XXH3 of each word."""
    result = np.empty(len(words), np.uint64)
    cdef uint64_t[::1] hashed = result
    cdef Py_ssize_t i
    for i in range(len(words)):
        hashed[i] = hash_bytes(&words[i], 8)
    return result


def sort_words(TextCells cells, const int64_t[::1] rows, size_t depth):
    """As one number: seven bytes of a text from `depth` on, and how many are left, up to 8."""
    result = np.empty(len(rows), np.uint64)
    cdef uint64_t[::1] words = result
    cdef const uint64_t* cell
    cdef uint64_t word
    cdef size_t left
    cdef Py_ssize_t i
    for i in range(len(rows)):
        cell = &cells[rows[i], 0]
        word, left = 0, min(text_size(cell) - min(depth, text_size(cell)), <size_t>8)
        if left == 8:
            memcpy(&word, text_bytes(cell) + depth, 8)
        elif left:
            memcpy(&word, text_bytes(cell) + depth, left)
        words[i] = swap_bytes(word) & ~<uint64_t>0xFF | left
    return result
