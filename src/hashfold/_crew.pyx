"""Threads that run numbered tasks without the GIL.

An executor takes 0.1 ms to hand work over, as long as folding 50,000 rows. These threads stay
awake briefly after a job, so that the next phase or batch reaches them in a microsecond. The
caller works too and never waits for a thread that has not started.
"""

import os

from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)


cdef extern from "pythread.h":
    PyThread_type_lock PyThread_allocate_lock() nogil
    unsigned long PyThread_start_new_thread(void (*)(void*) noexcept nogil, void*) nogil

cdef enum:
    MAX_WORKERS = 255
    AWAKE_YIELDS = 1000

cdef enum:
    IDLE, ASLEEP, CALLED, WORKING

cdef struct Worker:
    int64_t state
    PyThread_type_lock alarm
    char[112] padding  # a cache line each

cdef struct Job:
    Task task
    void* context
    int64_t n_tasks
    int64_t next_task

cdef Worker[MAX_WORKERS] workers
cdef int n_workers = 0
cdef int64_t in_use = False
cdef Job* current_job


cdef void claim_tasks(Job* job) noexcept nogil:
    cdef int64_t index = atomic_increment(&job.next_task)
    while index < job.n_tasks:
        job.task(job.context, index)
        index = atomic_increment(&job.next_task)


cdef void work(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef int yields = 0
    while True:
        if atomic_replace(&worker.state, CALLED, WORKING):
            claim_tasks(current_job)
            atomic_exchange(&worker.state, IDLE)
            yields = 0
        elif yields < AWAKE_YIELDS:
            sched_yield()
            yields += 1
        elif atomic_replace(&worker.state, IDLE, ASLEEP):
            PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
            yields = 0


cdef int hire(int wanted) noexcept nogil:
    """Start threads until there are `wanted`, or the system refuses."""
    global n_workers
    cdef Worker* worker
    while n_workers < min(wanted, MAX_WORKERS):
        worker = &workers[n_workers]
        worker.state = IDLE
        worker.alarm = PyThread_allocate_lock()
        if worker.alarm == NULL:
            break
        PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
        if PyThread_start_new_thread(work, worker) == <unsigned long>-1:
            break
        n_workers += 1
    return min(wanted, n_workers)


cdef void run_tasks(Task task, void* context, int64_t n_tasks, int threads) noexcept nogil:
    """Call `task` once for each index. What a task does must not depend on who runs it."""
    global current_job
    cdef Job job = Job(task, context, n_tasks, 0)
    cdef int i, n_helpers = min(threads, n_tasks) - 1
    if n_helpers < 1 or not atomic_replace(&in_use, False, True):
        claim_tasks(&job)
        return
    current_job = &job
    n_helpers = hire(n_helpers)
    for i in range(n_helpers):
        if atomic_exchange(&workers[i].state, CALLED) == ASLEEP:
            PyThread_release_lock(workers[i].alarm)
    claim_tasks(&job)
    for i in range(n_helpers):
        if not atomic_replace(&workers[i].state, CALLED, IDLE):
            while atomic_load(&workers[i].state) == WORKING:
                sched_yield()
    atomic_exchange(&in_use, False)


def _forget_threads():
    global n_workers, in_use
    n_workers = 0
    in_use = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
