"""Python objects of one plain type, as cells.

The caller keeps the GIL, so nothing changes or frees an object while the crew reads its fields.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from hashfold._crew cimport run_tasks, tasks_for
from hashfold._native cimport as_word, is_long, make_text, prefetch, share

import numpy as np

cnp.import_array()

cdef extern from "Python.h" nogil:
    const void* Py_TYPE(PyObject*)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject*)
    const char* PyUnicode_DATA(PyObject*)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)
    const char* PyBytes_AS_STRING(PyObject*)
    Py_ssize_t PyBytes_GET_SIZE(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    long long PyLong_AsLongLongAndOverflow(PyObject*, int*)

cdef enum Kind:
    INTEGER, FLOAT, BYTES, STR

cdef enum:
    # What became of a row
    PACKED = 0
    MISSING = 1
    LONG = 2  # its cell points into the object
    NOT_ASCII = 4
    UNFIT = 8

cdef struct Job:
    const char* pointers
    Py_ssize_t stride
    Kind kind
    const void* type
    const void* none
    uint64_t* cells
    uint8_t* marks
    int64_t n_rows, n_tasks
    bint has_missing, needs_gil, is_unfit

cdef dict KINDS = {
    type(None): INTEGER, bool: INTEGER, int: INTEGER, float: FLOAT, bytes: BYTES, str: STR
}


cdef inline PyObject* item_at(const Job* job, int64_t row) noexcept nogil:
    cdef PyObject* item
    memcpy(&item, job.pointers + row * job.stride, sizeof(item))
    return item


cdef inline uint8_t pack_text(uint64_t* cell, const char* data, size_t size) noexcept nogil:
    """For text that follows an object's header, so that it can be read backwards from its end."""
    cdef uint64_t low, high
    cdef Py_ssize_t short_by = min(size, <size_t>8) - 8
    if size > 15 or size == 0:
        return UNFIT if size >> 32 else LONG * make_text(cell, data, size, size)
    memcpy(&high, data + size - 8, 8)
    memcpy(&low, data + short_by, 8)
    cell[0] = low >> 8 * (8 - min(size, <size_t>8))
    cell[1] = (high >> 8 * (16 - size & 7) & -<uint64_t>(size > 8)) | <uint64_t>size << 56
    return PACKED


cdef inline uint8_t pack_item(const Job* job, PyObject* item, uint64_t* cell) noexcept nogil:
    cdef int overflow
    if item == NULL or item == job.none:
        cell[0] = cell[job.kind >= BYTES] = 0
        return MISSING
    if Py_TYPE(item) != job.type:
        return UNFIT
    if job.kind == STR:
        if not PyUnicode_IS_COMPACT_ASCII(item):
            return NOT_ASCII
        return pack_text(cell, PyUnicode_DATA(item), PyUnicode_GET_LENGTH(item))
    if job.kind == BYTES:
        return pack_text(cell, PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item))
    if job.kind == FLOAT:
        cell[0] = as_word(PyFloat_AS_DOUBLE(item))
        return PACKED
    cell[0] = PyLong_AsLongLongAndOverflow(item, &overflow)
    return UNFIT if overflow else PACKED


cdef void pack_range(void* context, int64_t task) noexcept nogil:
    cdef Job* shared = <Job*>context
    cdef Job job = shared[0]
    cdef int64_t row, stop = share(job.n_rows, task + 1, job.n_tasks)
    cdef size_t width = 1 + (job.kind >= BYTES)
    cdef uint8_t mark, marks = UNFIT * job.is_unfit
    cdef PyObject* ahead
    for row in range(share(job.n_rows, task, job.n_tasks), stop):
        if marks & UNFIT:
            break
        ahead = item_at(&job, min(row + 16, stop - 1))
        prefetch(ahead)
        prefetch(<char*><size_t>ahead + 63)
        job.marks[row] = mark = pack_item(&job, item_at(&job, row), job.cells + row * width)
        marks |= mark
    if marks & MISSING:
        shared.has_missing = True
    if marks & (LONG | NOT_ASCII):
        shared.needs_gil = True
    if marks & UNFIT:
        shared.is_unfit = True


cdef bint finish_texts(const Job* job, list owners) except -1:
    """Encode the texts that are not ASCII, and own the long ones. False if one cannot be a cell."""
    cdef const char* data
    cdef Py_ssize_t row, size
    for row in range(job.n_rows):
        if job.marks[min(row + 16, job.n_rows - 1)] > MISSING:
            prefetch(item_at(job, min(row + 16, job.n_rows - 1)))
        if job.marks[row] <= MISSING:
            continue
        item = <object>item_at(job, row)
        if job.marks[row] == NOT_ASCII:
            try:
                data = PyUnicode_AsUTF8AndSize(item, &size)
            except UnicodeEncodeError:
                return False
            if <size_t>size >> 32:
                return False
            make_text(job.cells + 2 * row, data, size, size)
        if is_long(job.cells + 2 * row):
            owners.append(item)
        job.marks[row] = PACKED
    return True


def pack(items, int threads):
    """A list or 1-D object array as `(type, cells, missing or None, owners of the cells' text)`.

    The type is the one of bool, int, float, str and bytes that all items but None have exactly.
    Returns None if there is no such type, or if cells cannot hold the items.
    """
    cdef Py_ssize_t n = len(items)
    item_type = type(None)
    for item in items:
        if item is not None:
            item_type = type(item)
            break
    if item_type not in KINDS:
        return None
    cdef Kind kind = KINDS[item_type]
    cdef cnp.ndarray cells = np.empty([n, 2] if kind >= BYTES else [n], np.uint64)
    cdef cnp.ndarray missing = np.empty(n, bool)
    cdef list owners = []
    if len(items) != n:  # making those could run other code; nothing from here on can
        raise ValueError("a list changed while it was being read")
    cdef Job job = Job(
        NULL, sizeof(size_t), kind, <void*>item_type, <void*>None, <uint64_t*>cells.data,
        <uint8_t*>missing.data, n, tasks_for(n, threads), False, False, False,
    )
    if type(items) is list:
        job.pointers = <const char*>PySequence_Fast_ITEMS(items)
    else:
        job.pointers, job.stride = (<cnp.ndarray?>items).data, (<cnp.ndarray>items).strides[0]
    # An integer is read by a call, which only this thread may make.
    run_tasks(pack_range, &job, job.n_tasks, 1 if kind == INTEGER else threads)
    if job.is_unfit or job.needs_gil and not finish_texts(&job, owners):
        return None
    return item_type, cells, missing if job.has_missing else None, owners
