"""Folds whose state is a growing array of records: lists, sets, tallies and the top k.

A record is cell a, then cell b. Rows are appended unexamined; a full array is first settled (its
repeats or its losers dropped), and grows only if that freed too little. So the work is done a
group at a time, in the cache, and memory follows what the fold keeps.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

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
from hashfold._kernels.sets cimport FEW, copy_record, drop_repeats, intern_texts, resize
from hashfold._native cimport (
    BATCH,
    Cells,
    allocate,
    as_float,
    canonical_float,
    compare_text,
    is_long,
    point_text,
    prefetch_at,
    text_bytes,
    text_size,
)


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
    NEAR_BYTES = 32 << 10  # records that take less are in the cache
    ROOMY_BYTES = 8 << 20


cdef inline int words_of(char kind) noexcept nogil:
    return 2 if kind == b"T" else kind != b"-"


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
    Rule* rule, const Options* options, Records* state, const uint64_t* record, Heap* heap,
    bint is_interned,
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
    if options.kind_a == b"T" and not is_interned and is_long(stored):
        intern_texts(stored, 1, heap)
    if Rule is Top:
        if options.kind_b == b"T" and is_long(stored + width - 2):
            intern_texts(stored + width - 2, 1, heap)
        if state.count == options.k:
            heap.arena.failed |= not drop_losers(options, state)


cdef inline void add(
    Rule* rule, const Options* options, Records* state, const uint64_t* record, Heap* heap
) noexcept nogil:
    if Rule is not Champion:
        append(rule, options, state, record, heap, False)
    elif not state.count or options.k < 0 or not options.k and beats(options, record, state.words):
        crown(options, state, record, heap)


cdef inline void prefetch_end(const Records* state, size_t width) noexcept nogil:
    prefetch_at(state.words, state.count * width)


cdef inline void append_words(
    Rule* rule, const Options* options, Records* states, const Rows* rows, Heap* heap, size_t width
) noexcept nogil:
    """The commonest case, made short: numbers, with their flags or their tallies of 1."""
    cdef const uint64_t* values = rows.a.values
    cdef const uint32_t* ids = rows.ids
    cdef size_t i = 0, count, stop, stride = rows.a.stride, n = rows.n
    cdef bint is_far = heap.arena.held > NEAR_BYTES, in_runs = rows.in_runs
    cdef const uint8_t* missing = rows.a.missing
    cdef size_t flag_stride = rows.a.missing_stride
    cdef uint64_t[BATCH] canonical
    cdef uint64_t* words
    cdef Records* state
    cdef uint32_t id
    if Rule is not List and options.kind_a == b"f":
        for count in range(n):
            canonical[count] = canonical_float(values[count * stride])
        values, stride = canonical, 1
    while i < n:
        if is_far and i + AHEAD < n:
            prefetch_end(states + ids[i + AHEAD], width)
        id = ids[i]
        state = states + id
        if id == 0 or state.count == state.capacity and not make_room(rule, options, state, heap):
            i += 1
            continue
        words, count = state.words, state.count
        # In a run, each row would otherwise wait for the last one's store of the count.
        stop = min(n, i + state.capacity - count) if in_runs else 0
        while True:
            words[count * width] = values[i * stride]
            if width == 2:
                words[2 * count + 1] = Rule is Tally or missing != NULL and missing[i * flag_stride]
            count += 1
            i += 1
            if i >= stop or ids[i] != id:
                break
        state.count = count


cdef void append_texts(
    Rule* rule, const Options* options, Records* states, const Rows* rows, Heap* heap
) noexcept nogil:
    """Every text will be kept, so the long ones are interned together."""
    cdef const uint32_t* ids = rows.ids
    cdef Cells a = rows.a
    cdef uint64_t[2 * BATCH] long_texts
    cdef uint64_t[4] record
    cdef const uint64_t* cell
    cdef size_t i, n = rows.n, n_long = 0
    cdef bint is_far = heap.arena.held > NEAR_BYTES
    for i in range(n):
        memcpy(long_texts + 2 * n_long, a.values + i * a.stride, 16)
        n_long += is_long(a.values + i * a.stride) & (ids[i] != 0)
    if n_long:
        intern_texts(long_texts, n_long, heap)
    n_long = 0
    for i in range(n):
        if is_far and i + AHEAD < n:
            prefetch_end(states + ids[i + AHEAD], options.record_words)
        if ids[i] == 0:
            continue
        cell = a.values + i * a.stride
        if is_long(cell):
            cell = long_texts + 2 * n_long
            n_long += 1
        memcpy(record, cell, 16)
        record[2] = Rule is Tally or a.missing != NULL and a.missing[i * a.missing_stride]
        append(rule, options, states + ids[i], record, heap, True)


cdef inline void add_contenders(
    Rule* rule, const Options* options, Records* states, const Rows* rows, Heap* heap
) noexcept nogil:
    """For the folds that turn most rows away."""
    cdef Cells a = rows.a, b = rows.b
    cdef const uint32_t* ids = rows.ids
    cdef int a_words = words_of(options.kind_a)
    cdef uint64_t[4] record = [0, 0, 0, 0]
    cdef size_t i, last_kept = (options.k - 1) * options.record_words
    cdef bint is_far = heap.arena.held > NEAR_BYTES
    cdef Records* state
    for i in range(<size_t>rows.n):
        if is_far and i + AHEAD < <size_t>rows.n:
            state = states + ids[i + AHEAD]
            prefetch_at(state.words, 0 if Rule is Champion else options.record_words * min(
                options.k - 1, <int64_t>state.count
            ))
        if ids[i] == 0:
            continue
        state = states + ids[i]
        if Rule is Top:
            if state.count >= options.k and surely_loses(
                options, a.values[i * a.stride], state.words[last_kept]
            ):
                continue
        copy_record(record, a.values + i * a.stride, a_words)
        if options.kind_b != b"-":
            copy_record(record + a_words, b.values + i * b.stride, words_of(options.kind_b))
        add(rule, options, state, record, heap)


cdef void update(const Options* shared, Rule* states, const Rows* rows, Heap* heap) noexcept nogil:
    cdef Options options = shared[0]
    cdef size_t one = 1, two = 2  # a constant width makes the loop short
    if Rule is Top or Rule is Champion:
        add_contenders(states, &options, <Records*>states, rows, heap)
    elif options.kind_a == b"T":
        append_texts(states, &options, <Records*>states, rows, heap)
    elif options.record_words == 1:
        append_words(states, &options, <Records*>states, rows, heap, one)
    else:
        append_words(states, &options, <Records*>states, rows, heap, two)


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
