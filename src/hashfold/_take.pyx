"""Picks rows of an array on several threads."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from hashfold._crew cimport run_tasks
from hashfold._native cimport share

import numpy as np

cnp.import_array()

cdef struct Job:
    const char* data
    Py_ssize_t stride
    size_t row_bytes, last
    const int64_t* rows
    char* out
    int64_t n_rows, n_tasks


cdef inline void copy_rows(const Job* shared, int64_t task, size_t size) noexcept nogil:
    cdef Job job = shared[0]
    cdef int64_t i
    cdef Py_ssize_t row
    for i in range(share(job.n_rows, task, job.n_tasks), share(job.n_rows, task + 1, job.n_tasks)):
        row = min(<size_t>job.rows[i], job.last)
        memcpy(job.out + i * size, job.data + row * job.stride, size)


cdef void take_range(void* context, int64_t task) noexcept nogil:
    cdef const Job* job = <Job*>context
    if job.row_bytes == 8:  # a constant size makes each copy one instruction
        copy_rows(job, task, 8)
    elif job.row_bytes == 16:
        copy_rows(job, task, 16)
    elif job.row_bytes == 4:
        copy_rows(job, task, 4)
    elif job.row_bytes == 1:
        copy_rows(job, task, 1)
    else:
        copy_rows(job, task, job.row_bytes)


def take(cnp.ndarray data, const int64_t[::1] rows, int threads):
    """`data[rows]`, for numbers or for contiguous cells. Row -1 is the last."""
    cdef cnp.ndarray out = np.empty((len(rows), *(<object>data).shape[1:]), data.dtype)
    if len(rows) == 0:
        return out
    if len(data) == 0:
        raise IndexError("there is no row to take")
    cdef Job job = Job(
        data.data, data.strides[0], out.nbytes // len(rows), len(data) - 1, &rows[0], out.data,
        len(rows), threads,
    )
    with nogil:
        run_tasks(take_range, &job, threads, threads)
    return out
