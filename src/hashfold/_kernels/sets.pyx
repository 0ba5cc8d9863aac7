"""Arrays of records as sets: dropping repeats, intersecting, and keeping one copy of each text."""

from libc.stdint cimport UINT32_MAX, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset

from hashfold._core cimport assign_ids, build_index, drop_index, find_ids
from hashfold._kernels.kernel cimport FoldRows, Kernel, Rows, make_kernel
from hashfold._native cimport (
    BATCH,
    Arena,
    Cells,
    allocate,
    arena_clear,
    arena_take,
    canonical_float,
    cells_at,
    compare_text,
    is_long,
)
from hashfold._probe cimport KeyShape, KeyTable

import os

cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")
cdef KeyShape number_shape = KeyShape(1, 0, seed, 1 << 17, 0, False)
cdef KeyShape text_shape = KeyShape(2, 1, seed, 1 << 17, 0, False)


cdef bint resize(Records* state, size_t capacity, size_t width, Heap* heap) noexcept nogil:
    cdef uint64_t* words = NULL
    if capacity <= UINT32_MAX:
        words = <uint64_t*>arena_take(&heap.arena, 8 * capacity * width)
    if words == NULL:
        heap.arena.failed = True
        return False
    if state.count:
        memcpy(words, state.words, 8 * state.count * width)
    state.words, state.capacity = words, capacity
    return True


cdef void intern_texts(uint64_t* cells, int n, Heap* heap) noexcept nogil:
    """Point up to BATCH long texts at the heap's one copy of each."""
    cdef KeyTable* texts = &heap.texts
    cdef Cells keys = cells_at(cells, 2, True)
    cdef Records room = Records(texts.keys, texts.count + (texts.count > 0), 0)
    cdef size_t i, most = <size_t>texts.count + n + 1
    cdef uint32_t[BATCH] ids
    texts.shape = &text_shape
    if most > heap.text_capacity and resize(&room, 2 * most + 16, 2, heap):
        texts.keys, heap.text_capacity = room.words, room.capacity
        if texts.count == 0:
            texts.keys[0] = texts.keys[1] = 0
    if heap.arena.failed or not assign_ids(texts, &keys, n, ids, &heap.arena):
        heap.arena.failed = True
        memset(cells, 0, 16 * n)
        return
    for i in range(<size_t>n):
        cells[2 * i + 1] = texts.keys[2 * <size_t>ids[i] + 1]


cdef inline Cells elements(const Options* options, const uint64_t* records, int n) noexcept nogil:
    cdef Cells cells = cells_at(records, options.record_words, False)
    cdef int i
    if options.kind_a == b"T":
        for i in range(n):
            cells.has_long |= is_long(records + i * cells.stride)
    return cells


cdef bint open_table(const Options* options, KeyTable* table, size_t count) noexcept nogil:
    memset(table, 0, sizeof(KeyTable))
    table.shape = &text_shape if options.kind_a == b"T" else &number_shape
    table.keys = <uint64_t*>allocate(8 * table.shape.width * (count + 1))
    if table.keys == NULL:
        return False
    memset(table.keys, 0, 8 * table.shape.width)
    return build_index(table, count // 4)


cdef void close_table(KeyTable* table, Arena* arena) noexcept nogil:
    drop_index(table)
    free(table.keys)
    arena_clear(arena)


cdef bint drop_repeats(const Options* options, Records* state) noexcept nogil:
    cdef size_t i, j, width = options.record_words, start = 0, kept = 0
    cdef bint tallied = options.kind_b != b"-", few = state.count <= FEW and options.kind_a != b"T"
    cdef uint64_t* words = state.words
    cdef uint32_t[BATCH] ids
    cdef Arena arena = Arena(NULL, 0, 0, NULL, False)
    cdef KeyTable table
    cdef Cells cells
    cdef int n
    cdef bint ok = state.count < 2 or few or open_table(options, &table, state.count)
    if state.count < 2:
        return True
    while ok and start < state.count:
        n = min(state.count - start, <size_t>BATCH)
        if not few:
            cells = elements(options, words + start * width, n)
            ok = assign_ids(&table, &cells, n, ids, &arena)
        for i in range(start, start + n * ok):
            if few:
                j = 0
                while j < kept and words[j * width] != words[i * width]:
                    j += 1
            else:
                j = ids[i - start] - 1
            if tallied and j < kept:
                words[j * width + width - 1] += words[i * width + width - 1]
            else:
                copy_record(words + kept * width, words + i * width, width)
                kept += j == kept
        start += n
    if not few:
        close_table(&table, &arena)
    if ok:
        state.count = kept
    return ok


# An intersection's first record is a marker, which tells "nothing left" from "nothing seen".

cdef bint keep_common(const Options* options, Records* state, const Records* later) noexcept nogil:
    cdef size_t i, start = 1, kept = 1, width = options.record_words
    cdef uint32_t[BATCH] ids
    cdef Arena arena = Arena(NULL, 0, 0, NULL, False)
    cdef KeyTable table
    cdef Cells cells
    cdef int n
    cdef bint ok = open_table(options, &table, later.count)
    while ok and start < later.count:
        n = min(later.count - start, <size_t>BATCH)
        cells = elements(options, later.words + start * width, n)
        ok = assign_ids(&table, &cells, n, ids, &arena)
        start += n
    start = 1
    while ok and start < state.count:
        n = min(state.count - start, <size_t>BATCH)
        cells = elements(options, state.words + start * width, n)
        find_ids(&table, &cells, n, ids, False)
        for i in range(<size_t>n):
            memmove(state.words + kept * width, cells.values + i * width, 8 * width)
            kept += ids[i] != 0
        start += n
    close_table(&table, &arena)
    state.count = kept
    return ok


cdef void start_common(
    const Options* options, Records* state, const Records* later, Heap* heap
) noexcept nogil:
    cdef size_t i, width = options.record_words
    cdef Records members
    if resize(state, later.count, width, heap):
        memcpy(state.words, later.words, 8 * width * later.count)
        state.count = later.count
        for i in range(later.count * (options.kind_a == b"T")):
            if is_long(state.words + 2 * i):
                intern_texts(state.words + 2 * i, 1, heap)
        members = Records(state.words + width, state.count - 1, 0)
        heap.arena.failed |= not drop_repeats(options, &members)
        state.count = members.count + 1


cdef void intersect_sets(
    const Options* options, Records* states, const Rows* rows, Heap* heap
) noexcept nogil:
    cdef const Records* later
    cdef Records* state
    cdef size_t i
    for i in range(<size_t>rows.n):
        later, state = <const Records*>(rows.a.values + i * rows.a.stride), states + rows.ids[i]
        if rows.ids[i] == 0 or later.count == 0 or state.count == 1:
            continue
        if state.count:
            heap.arena.failed |= not keep_common(options, state, later)
        else:
            start_common(options, state, later, heap)


cdef inline bint same(const Options* options, const uint64_t* a, const uint64_t* b) noexcept nogil:
    return compare_text(a, b) == 0 if options.kind_a == b"T" else a[0] == b[0]


cdef void intersect_scalars(
    const Options* options, Records* states, const Rows* rows, Heap* heap
) noexcept nogil:
    cdef size_t i, j, width = options.record_words
    cdef uint64_t[4] words = [0, 0, 0, 0]
    cdef Records single = Records(&words[0], 2, 0)
    cdef Records* state
    for i in range(<size_t>rows.n):
        state = states + rows.ids[i]
        if rows.ids[i] == 0 or state.count == 1:
            continue
        copy_record(words + width, rows.a.values + i * rows.a.stride, width)
        if options.kind_a == b"f":
            words[1] = canonical_float(words[1])
        if state.count == 0:
            start_common(options, state, &single, heap)
            continue
        j = 1
        while j < state.count and not same(options, state.words + j * width, words + width):
            j += 1
        if j < state.count:
            copy_record(state.words + width, state.words + j * width, width)
        state.count = 1 + (j < state.count)


def common(str kind):
    cdef Kernel kernel = make_kernel(
        sizeof(Records), <FoldRows>intersect_scalars, <FoldRows>intersect_sets, kind, False
    )
    kernel.loops.options.record_words = 2 if kind == "T" else 1
    return kernel
