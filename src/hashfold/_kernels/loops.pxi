# The loops of every state of fixed size. The including module defines a fused `State`,
# `step(state, a, b, options)` for a row's cells, and `join(state, later, options)`.

from libc.stdint cimport uint32_t

from hashfold._kernels.kernel cimport FoldRows, Heap, Kernel, Rows, make_kernel


cdef void update(const Options* shared, State* states, const Rows* rows, Heap* heap) noexcept nogil:
    # Local copies, which the compiler can keep in registers while states are stored.
    cdef Options options = shared[0]
    cdef const uint32_t* ids = rows.ids
    cdef const uint64_t* a = rows.a.values
    cdef const uint64_t* b = rows.b.values
    cdef size_t i = 0, n = rows.n, a_stride = rows.a.stride, b_stride = rows.b.stride
    cdef State state
    cdef uint32_t id
    if rows.in_runs:  # each step would otherwise wait for the last one's store
        while i < n:
            id = ids[i]
            state = states[id]
            while i < n and ids[i] == id:
                step(&state, a[i * a_stride], b[i * b_stride], &options)
                i += 1
            states[id] = state
    else:
        for i in range(n):
            step(&states[ids[i]], a[i * a_stride], b[i * b_stride], &options)


cdef void merge(const Options* shared, State* states, const Rows* rows, Heap* heap) noexcept nogil:
    cdef Options options = shared[0]
    cdef size_t i
    for i in range(<size_t>rows.n):
        join(&states[rows.ids[i]], <State*>(rows.a.values + i * rows.a.stride), &options)


cdef Kernel kernel_for(State* state, str kinds, bint flip):
    return make_kernel(sizeof(State), <FoldRows>update[State], <FoldRows>merge[State], kinds, flip)
