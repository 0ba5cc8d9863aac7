"""Folds whose state is a growing array of records: lists, sets, tallies and the top k.

A record is cell a, then cell b. Rows are appended unexamined; a full array is first settled (its
repeats or its losers dropped), and grows only if that freed too little. So the work is done a
group at a time, in the cache, and memory follows what the fold keeps.
"""

from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset

from hashfold._core cimport KeyShape, KeyTable, assign_ids, build_index, drop_index, find_ids
from hashfold._kernels.kernel cimport (
    FoldRows,
    Heap,
    Kernel,
    Options,
    Records,
    Rows,
    Settle,
    make_kernel,
    rank_of,
)
from hashfold._native cimport (
    BATCH,
    Arena,
    Cells,
    allocate,
    arena_clear,
    arena_take,
    as_float,
    canonical_float,
    compare_text,
    is_long,
    point_text,
    prefetch_at,
    text_bytes,
    text_size,
)

import os


cdef struct List:  # b, if any, says whether a is missing
    char unused
cdef struct Set:
    char unused
cdef struct Tally:  # b counts a
    char unused
cdef struct Top:
    char unused
cdef struct Champion:  # one record, with its long texts behind it; k is 0, or 1 first, -1 last
    char unused

ctypedef fused Rule:
    List
    Set
    Tally
    Top
    Champion

cdef enum:
    AHEAD = 24  # rows; their records are far apart
    ROOMY_BYTES = 8 << 20
    FEW = 16  # records that are quicker to scan than to hash or merge

cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")
cdef KeyShape number_shape = KeyShape(1, 0, seed, 1 << 17)
cdef KeyShape text_shape = KeyShape(2, 1, seed, 1 << 17)


cdef inline int words_of(char kind) noexcept nogil:
    return 2 if kind == b"T" else kind != b"-"


cdef inline void copy_record(uint64_t* to, const uint64_t* record, size_t width) noexcept nogil:
    to[0] = record[0]
    if width > 1:
        to[1] = record[1]
        if width > 2:
            to[2] = record[2]
            to[width - 1] = record[width - 1]


cdef inline Cells elements(const Options* options, const uint64_t* records, int n) noexcept nogil:
    cdef Cells cells = Cells(records, options.record_words, NULL, 0, False, 0)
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


cdef inline bint beats(const Options* options, const uint64_t* a, const uint64_t* b) noexcept nogil:
    if options.kind_a != b"T":
        return rank_of(options, a[0]) > rank_of(options, b[0])
    return compare_text(a, b) < 0 if options.flip else compare_text(a, b) > 0


cdef inline bint surely_loses(const Options* options, uint64_t word, uint64_t rival) noexcept nogil:
    """A quick test that turns most rows away from a top k."""
    if options.kind_a == b"f":
        return as_float(word) <= as_float(rival)
    return options.kind_a == b"i" and <int64_t>word <= <int64_t>rival


cdef void sort_records(
    const Options* options, uint64_t* words, size_t count, uint64_t* spare
) noexcept nogil:
    """Best first, and stable. Merging needs room for half the records in `spare`."""
    cdef size_t i, j, k, half = count // 2, width = options.record_words
    cdef uint64_t[4] record
    if count <= FEW:
        for i in range(1, count):
            copy_record(record, words + i * width, width)
            j = i
            while j and beats(options, record, words + (j - 1) * width):
                copy_record(words + j * width, words + (j - 1) * width, width)
                j -= 1
            copy_record(words + j * width, record, width)
        return
    sort_records(options, words, half, spare)
    sort_records(options, words + half * width, count - half, spare)
    memcpy(spare, words, 8 * half * width)
    i, j, k = 0, half * width, 0
    while i < half * width:
        if j < count * width and beats(options, words + j, spare + i):
            copy_record(words + k, words + j, width)
            j += width
        else:
            copy_record(words + k, spare + i, width)
            i += width
        k += width


cdef bint drop_losers(const Options* options, Records* state) noexcept nogil:
    cdef uint64_t* spare = NULL
    if state.count > FEW:
        spare = <uint64_t*>allocate(<size_t>4 * state.count * options.record_words)
        if spare == NULL:
            return False
    sort_records(options, state.words, state.count, spare)
    free(spare)
    state.count = min(<int64_t>state.count, options.k)
    return True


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


cdef bint make_room(Rule* rule, const Options* options, Records* state, Heap* heap) noexcept nogil:
    cdef size_t wanted = max(<size_t>state.count * (4 if state.count < 256 else 2), <size_t>2)
    if Rule is Set or Rule is Tally:
        if state.count > FEW:
            heap.arena.failed |= not drop_repeats(options, state)
            # Each settling hashes the survivors again, so be roomy while memory is no concern.
            wanted = state.count * <size_t>(8 if heap.arena.held < ROOMY_BYTES else 3)
            if wanted <= state.capacity:
                return True
            wanted = state.capacity * <size_t>(4 if wanted > 2 * <size_t>state.capacity else 2)
    elif Rule is Top:
        if state.count >= 2 * options.k:
            heap.arena.failed |= not drop_losers(options, state)
            return not heap.arena.failed
        wanted = min(max(wanted, <size_t>4), <size_t>(2 * options.k))
    return resize(state, wanted, options.record_words, heap)


cdef void intern_text(uint64_t* cell, Heap* heap) noexcept nogil:
    """Point a long text at the heap's one copy of it."""
    cdef KeyTable* texts = &heap.texts
    cdef Cells cells = Cells(cell, 2, NULL, 0, True, 0)
    cdef Records room = Records(texts.keys, texts.count + (texts.count > 0), 0)
    cdef uint32_t id = 0
    texts.shape = &text_shape
    if texts.count + 2 > heap.text_capacity and resize(&room, 2 * texts.count + 16, 2, heap):
        texts.keys, heap.text_capacity = room.words, room.capacity
        texts.keys[0] = texts.keys[1] = 0
    if not heap.arena.failed and assign_ids(texts, &cells, 1, &id, &heap.arena):
        cell[1] = texts.keys[2 * <size_t>id + 1]
    else:
        heap.arena.failed = True
        cell[0] = cell[1] = 0


cdef void crown(
    const Options* options, Records* state, const uint64_t* record, Heap* heap
) noexcept nogil:
    """Replace the one record. Its memory is used again, or `last` would grow with the rows."""
    cdef size_t i, size = 8 * options.record_words
    cdef size_t[2] starts
    cdef size_t n_long = 0
    cdef char* tail
    for i in range(2):
        starts[n_long] = i * words_of(options.kind_a)
        if (options.kind_b if i else options.kind_a) == b"T" and is_long(record + starts[n_long]):
            size += text_size(record + starts[n_long])
            n_long += 1
    state.count = 0
    if size > 8 * <size_t>state.capacity and not resize(
        state, max((size + 7) // 8, 2 * <size_t>state.capacity), 1, heap
    ):
        return
    state.count = 1
    copy_record(state.words, record, options.record_words)
    tail = <char*>(state.words + options.record_words)
    for i in range(n_long):
        size = text_size(record + starts[i])
        point_text(state.words + starts[i], memcpy(tail, text_bytes(record + starts[i]), size))
        tail += size


cdef inline void append(
    Rule* rule, const Options* options, Records* state, const uint64_t* record, Heap* heap
) noexcept nogil:
    cdef size_t width = options.record_words
    cdef uint64_t* stored
    if Rule is Top:  # the first k records are kept sorted, so the k-th is the one to beat
        if state.count >= options.k and not beats(
            options, record, state.words + (options.k - 1) * width
        ):
            return
    if state.count == state.capacity and not make_room(rule, options, state, heap):
        return
    stored = state.words + state.count * width
    state.count += 1
    copy_record(stored, record, width)
    if Rule is Set or Rule is Tally:
        if options.kind_a == b"f":
            stored[0] = canonical_float(stored[0])
    if options.kind_a == b"T" and is_long(stored):
        intern_text(stored, heap)
    if Rule is Top:
        if options.kind_b == b"T" and is_long(stored + width - 2):
            intern_text(stored + width - 2, heap)
        if state.count == options.k:
            heap.arena.failed |= not drop_losers(options, state)


cdef inline void add(
    Rule* rule, const Options* options, Records* state, const uint64_t* record, Heap* heap
) noexcept nogil:
    if Rule is not Champion:
        append(rule, options, state, record, heap)
    elif not state.count or options.k < 0 or not options.k and beats(options, record, state.words):
        crown(options, state, record, heap)


cdef void update(const Options* shared, Rule* states, const Rows* rows, Heap* heap) noexcept nogil:
    cdef Options options = shared[0]
    cdef Cells a = rows.a, b = rows.b
    cdef const uint32_t* ids = rows.ids
    cdef int a_words = words_of(options.kind_a)
    cdef uint64_t[4] record
    cdef size_t i
    cdef Records* state
    cdef size_t last_kept = (options.k - 1) * options.record_words
    cdef bint is_narrow = options.record_words == 1
    record[0] = record[1] = record[2] = record[3] = 0
    for i in range(<size_t>rows.n):
        if i + AHEAD < <size_t>rows.n:
            state = <Records*>states + ids[i + AHEAD]
            prefetch_at(state.words, 0 if Rule is Champion else options.record_words * (
                min(options.k - 1, <int64_t>state.count) if Rule is Top else <int64_t>state.count
            ))
        if ids[i] == 0:
            continue
        if Rule is List or Rule is Set:
            state = <Records*>states + ids[i]
            if is_narrow and state.count < state.capacity:  # the commonest case, made short
                record[0] = a.values[i * a.stride]
                if Rule is Set:
                    record[0] = canonical_float(record[0]) if options.kind_a == b"f" else record[0]
                state.words[state.count] = record[0]
                state.count += 1
                continue
        elif Rule is Top:
            state = <Records*>states + ids[i]
            if state.count >= options.k and surely_loses(
                &options, a.values[i * a.stride], state.words[last_kept]
            ):
                continue
        copy_record(record, a.values + i * a.stride, a_words)
        if Rule is Tally:
            record[a_words] = 1
        elif Rule is List:
            if options.keeps_missing:
                record[a_words] = a.missing != NULL and a.missing[i * a.missing_stride]
        elif Rule is not Set:
            if options.kind_b != b"-":
                copy_record(record + a_words, b.values + i * b.stride, words_of(options.kind_b))
        add(states, &options, <Records*>states + ids[i], record, heap)


cdef void merge(const Options* shared, Rule* states, const Rows* rows, Heap* heap) noexcept nogil:
    cdef Options options = shared[0]
    cdef size_t i, j, total, width = options.record_words
    cdef const Records* later
    cdef Records* state
    for i in range(<size_t>rows.n):
        later = <const Records*>(rows.a.values + i * rows.a.stride)
        state = <Records*>states + rows.ids[i]
        if rows.ids[i] == 0 or later.count == 0:
            continue
        if Rule is List:
            total = <size_t>state.count + later.count
            if total > state.capacity and not resize(
                state, max(total, 2 * <size_t>state.count), width, heap
            ):
                return
            if options.kind_a != b"T":
                memcpy(state.words + state.count * width, later.words, 8 * later.count * width)
                state.count = total
                continue
        for j in range(later.count):
            add(states, &options, state, later.words + j * width, heap)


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
        for i in range(later.count):
            add(<List*>NULL, options, state, later.words + i * width, heap)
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


cdef Kernel kernel_for(Rule* rule, str kinds, Settle settle, bint flip, int64_t k):
    cdef Kernel kernel = make_kernel(
        sizeof(Records), <FoldRows>update[Rule], <FoldRows>merge[Rule], kinds, flip
    )
    cdef Options* options = &kernel.loops.options
    options.record_words = words_of(options.kind_a) + words_of(options.kind_b)
    options.k = k
    kernel.loops.settle = settle
    return kernel


def listing(str kind, bint keeps_missing):
    cdef Kernel kernel = kernel_for(<List*>NULL, kind + "u" * keeps_missing, NULL, False, 0)
    kernel.loops.options.keeps_missing = keeps_missing
    return kernel


def distinct(str kind):
    return kernel_for(<Set*>NULL, kind, <Settle>drop_repeats, False, 0)


def tally(str kind):
    return kernel_for(<Tally*>NULL, kind + "i", <Settle>drop_repeats, False, 0)


def top(str kinds, int64_t k):
    return kernel_for(<Top*>NULL, kinds, <Settle>drop_losers, False, k)


def champion(str kinds, str rule):
    cdef bint flip = rule == "min"
    cdef int64_t end = {"first": 1, "last": -1}.get(rule, 0)
    return kernel_for(<Champion*>NULL, kinds, NULL, flip, end)


def common(str kind):
    cdef Kernel kernel = kernel_for(<List*>NULL, kind, NULL, False, 0)
    kernel.loops.update, kernel.loops.merge = <FoldRows>intersect_scalars, <FoldRows>intersect_sets
    return kernel
