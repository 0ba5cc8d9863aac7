"""The handle by which Python gives a kernel to the engine, and finishes its states."""

cimport numpy as cnp

from hashfold._crew cimport run_tasks, tasks_for
from hashfold._native cimport share

import numpy as np

cnp.import_array()

cdef struct Job:
    const Loops* loops
    const uint64_t* states
    uint64_t* words
    uint8_t* flags
    int64_t n_groups, n_tasks
    bint flagged


cdef void finish_range(void* context, int64_t task) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t start = share(job.n_groups, task, job.n_tasks)
    if job.loops.finish(
        &job.loops.options, job.states + start * job.loops.state_words,
        share(job.n_groups, task + 1, job.n_tasks) - start, job.words + start, job.flags + start,
    ):
        job.flagged = True


cdef class Kernel:
    @property
    def state_words(self):
        return self.loops.state_words

    @property
    def record_words(self):
        return self.loops.options.record_words

    def finish(self, states, int threads):
        """A word for each state, and each one's flags unless there are none."""
        cdef cnp.ndarray given = cnp.PyArray_FROM_OF(states, cnp.NPY_ARRAY_IN_ARRAY)
        if self.loops.finish == NULL or given.itemsize != 8 * self.loops.state_words:
            raise TypeError("these are not the states of this kernel")
        cdef int64_t n = len(given)
        cdef cnp.ndarray words = np.empty(n, np.uint64), flags = np.empty(n, np.uint8)
        cdef Job job = Job(
            &self.loops, <uint64_t*>given.data, <uint64_t*>words.data, <uint8_t*>flags.data, n,
            tasks_for(n, threads), False,
        )
        with nogil:
            run_tasks(finish_range, &job, job.n_tasks, threads)
        return words, flags if job.flagged else None


cdef Kernel make_kernel(size_t state_size, FoldRows update, FoldRows merge, str kinds, bint flip):
    cdef Kernel kernel = Kernel()
    kinds = kinds.ljust(2, "-")
    kernel.loops.options = Options(ord(kinds[0]), ord(kinds[1]), ALL_ONES * flip, 0, 0, False, 0)
    kernel.loops.state_words = state_size // 8
    kernel.loops.update, kernel.loops.merge = update, merge
    return kernel
