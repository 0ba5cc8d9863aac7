# The loops of every state of fixed size. The including module defines a fused `State`,
# `step(state, a, b, options)` for a row's cells, and `join(state, later, options)`.

from libc.stdint cimport uint32_t

from hashfold._kernels.kernel cimport FoldRows, Heap, Kernel, Rows, make_kernel
from hashfold._native cimport STRIP, Cells, prefetch_row


cdef inline void step_rows(
    const Options* options, State* states, const uint32_t* ids, const Cells* a, const Cells* b,
    size_t start, size_t count,
) noexcept nogil:
    cdef size_t i, offset
    for offset in range(count):
        i = start + offset
        step(&states[ids[i]], a.values[i * a.stride], b.values[i * b.stride], options)


cdef void update(const Options* shared, State* states, const Rows* rows, Heap* heap) noexcept nogil:
    # Local copies, which the compiler can keep in registers while states are stored.
    cdef Options options = shared[0]
    cdef const uint32_t* ids = rows.ids
    cdef Cells a = rows.a, b = rows.b
    cdef size_t i = 0, n = rows.n
    cdef State state
    cdef uint32_t id
    if rows.in_runs:  # each step would otherwise wait for the last one's store
        while i < n:
            id = ids[i]
            state = states[id]
            while i < n and ids[i] == id:
                step(&state, a.values[i * a.stride], b.values[i * b.stride], &options)
                i += 1
            states[id] = state
        return
    while i + STRIP <= n:
        prefetch_row(&a, i)
        prefetch_row(&b, i)
        step_rows(&options, states, ids, &a, &b, i, STRIP)
        i += STRIP
    step_rows(&options, states, ids, &a, &b, i, n - i)


cdef void merge(const Options* shared, State* states, const Rows* rows, Heap* heap) noexcept nogil:
    cdef Options options = shared[0]
    cdef size_t i
    for i in range(<size_t>rows.n):
        join(&states[rows.ids[i]], <State*>(rows.a.values + i * rows.a.stride), &options)


cdef Kernel kernel_for(State* state, str kinds, bint flip):
    return make_kernel(sizeof(State), <FoldRows>update[State], <FoldRows>merge[State], kinds, flip)
