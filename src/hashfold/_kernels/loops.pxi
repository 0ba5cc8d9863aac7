# The loops of every state of fixed size. The including module defines a fused `State`,
# `step(state, a, b, options)` for a row's cells, `join(state, later, options)`, and
# `result(state, options, word)`, which returns the flags.

from libc.stdint cimport uint8_t, uint32_t

from hashfold._kernels.kernel cimport Finish, FoldRows, Heap, Kernel, Rows, make_kernel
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


cdef uint8_t finish(
    const Options* shared, State* states, size_t n, uint64_t* words, uint8_t* flags
) noexcept nogil:
    cdef Options options = shared[0]
    cdef uint8_t flag, all_flags = 0
    cdef size_t i
    for i in range(n):
        flags[i] = flag = result(states + i, &options, words + i)
        all_flags |= flag
    return all_flags


cdef Kernel kernel_for(State* state, str kinds, bint flip):
    cdef Kernel kernel = make_kernel(
        sizeof(State), <FoldRows>update[State], <FoldRows>merge[State], kinds, flip
    )
    kernel.loops.finish = <Finish>finish[State]
    return kernel
