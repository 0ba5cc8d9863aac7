"""The loops that hash a batch of keys and probe a table's index, for each form of key."""

from libc.stdint cimport uint16_t
from libc.string cimport memset

from hashfold._native cimport (
    BATCH,
    COLLIDE,
    LONG_TEXT,
    STRIP,
    cells_at,
    keep_text,
    lowest_bit,
    prefetch,
    prefetch_at,
    prefetch_row,
    prefetch_strip,
    read_once,
    same_text,
    swap_bytes,
    text_bytes,
    text_size,
)


# Each loop is compiled once for each of these forms of key.
cdef struct OneWord:
    char unused
cdef struct TwoWords:
    char unused
cdef struct ThreeWords:
    char unused
cdef struct FourWords:
    char unused
cdef struct ManyWords:
    char unused
cdef struct OneText:  # which may be long
    char unused
cdef struct LongTexts:  # and any other words
    char unused

ctypedef fused Form:
    OneWord
    TwoWords
    ThreeWords
    FourWords
    ManyWords
    OneText
    LongTexts

cdef enum:
    NEAR_KEYS = 2048  # a table of no more is probed in the L1 cache, or nearly


cdef inline size_t width_of(Form* form, const KeyShape* shape) noexcept nogil:
    if Form is OneWord:
        return 1
    elif Form is TwoWords or Form is OneText:
        return 2
    elif Form is ThreeWords:
        return 3
    elif Form is FourWords:
        return 4
    else:
        return shape.width


cdef inline size_t long_texts_of(Form* form, const KeyShape* shape) noexcept nogil:
    if Form is LongTexts:
        return shape.n_texts
    else:
        return Form is OneText


cdef inline const uint64_t* steady(Form* form, const uint64_t* key, uint64_t* copy) noexcept nogil:
    """A key of one word may lie in the input, where another thread can change it."""
    if Form is OneWord:
        copy[0] = read_once(key)
        return copy
    else:
        return key


cdef inline uint64_t hash_key(
    Form* form, const KeyShape* shape, uint64_t multiplier, const uint64_t* key
) noexcept nogil:
    """Only its top bits are good. An unlucky multiplier crowds evenly spaced keys together."""
    cdef size_t i, width = width_of(form, shape)
    cdef uint64_t second, state = shape.seed ^ swap_bytes(multiplier) if width > 1 else 0
    for i in range(width // 2):
        second = key[2 * i + 1]
        if i < long_texts_of(form, shape):
            second = min(second, LONG_TEXT)  # equal texts have different addresses
        state = mix(key[2 * i] ^ state, second ^ multiplier)
    if width % 2:
        state = (key[width - 1] ^ state) * multiplier
    return 0 if COLLIDE else state


cdef inline size_t home_slot(
    Form* form, const KeyShape* shape, const KeyTable* table, const uint64_t* key
) noexcept nogil:
    return hash_key(form, shape, table.multiplier, key) >> table.shift


cdef inline uint32_t tag_of(const KeyTable* table, uint64_t hashed) noexcept nogil:
    return (hashed >> 32) << (64 - table.shift) & table.tag_mask


cdef inline uint32_t id_at(const KeyTable* table, size_t slot) noexcept nogil:
    return table.slots[slot] & ~table.tag_mask


cdef inline bint same_key(
    Form* form, const KeyShape* shape, const uint64_t* a, const uint64_t* b
) noexcept nogil:
    cdef uint64_t difference = 0
    cdef size_t i, n_texts = long_texts_of(form, shape)
    for i in range(n_texts):
        if not same_text(a + 2 * i, b + 2 * i):
            return False
    for i in range(2 * n_texts, width_of(form, shape)):
        difference |= a[i] ^ b[i]
    return difference == 0


cdef inline size_t search(
    Form* form, const KeyShape* shape, KeyTable* table, const uint64_t* key, uint64_t hashed
) noexcept nogil:
    """The slot that holds the key's id, or the empty one where it belongs."""
    cdef size_t slot = hashed >> table.shift
    while table.slots[slot] and not (
        table.slots[slot] & table.tag_mask == tag_of(table, hashed)
        and same_key(form, shape, key, table.keys + id_at(table, slot) * width_of(form, shape))
    ):
        slot = (slot + 1) & table.mask
        table.strain += 1
    return slot


cdef inline void follow_tags(
    Form* form, const KeyShape* shape, KeyTable* table, const Cells* keys, size_t n, uint32_t* ids
) noexcept nogil:
    """Give each key its likely id, or 0, and read no stored key: each would be a cache miss."""
    cdef uint64_t[BATCH] hashes
    cdef size_t i, slot
    for i in range(n):
        prefetch_row(keys, i)
        hashes[i] = hash_key(form, shape, table.multiplier, keys.values + i * keys.stride)
        prefetch(table.slots + (hashes[i] >> table.shift))
    for i in range(n):
        slot = hashes[i] >> table.shift
        while table.slots[slot] and table.slots[slot] & table.tag_mask != tag_of(table, hashes[i]):
            slot = (slot + 1) & table.mask
            table.strain += 1
        ids[i] = id_at(table, slot)
        prefetch_at(table.keys, ids[i] * width_of(form, shape))


cdef inline void warm_texts(
    const KeyShape* shape, const KeyTable* table, const Cells* keys, int n, const uint32_t* ids
) noexcept nogil:
    cdef const uint64_t* key
    cdef int i
    for i in range(n):
        key = table.keys + <size_t>shape.width * ids[i]
        prefetch(text_bytes(key))
        prefetch(text_bytes(key) + text_size(key) - 1)
        key = keys.values + i * keys.stride
        prefetch(text_bytes(key))
        prefetch(text_bytes(key) + text_size(key) - 1)


cdef inline void mirror_first_key(KeyTable* table) noexcept nogil:
    cdef size_t word, width = table.shape.width
    for word in range(width * (table.count > 0)):
        table.keys[word] = table.keys[width + word]


cdef inline uint8_t try_strip(
    Form* form, const KeyShape* shape, const KeyTable* table, const Cells* keys, size_t start,
    size_t count, uint32_t* ids, bint has_ids,
) noexcept nogil:
    """Try each key's likely id, with no branch to mispredict. Returns a bit for each miss.

    An empty slot leads to key 0, which copies key 1; and as that key's home slot is never empty,
    it cannot match there.
    """
    cdef const uint64_t* key
    cdef size_t step, i, missed, misses = 0
    cdef uint64_t copy
    cdef uint32_t id
    for step in range(count):
        i = start + step
        key = steady(form, keys.values + i * keys.stride, &copy)
        id = ids[i] if has_ids else table.slots[home_slot(form, shape, table, key)]
        missed = not same_key(form, shape, key, table.keys + id * width_of(form, shape))
        if Form is OneWord and has_ids:  # the key may have changed since it found an empty slot
            missed |= id == 0
        if not has_ids:
            ids[i] = id
        misses |= missed << step
    return misses


cdef inline void try_homes(
    Form* form, const KeyShape* shape, const KeyTable* table, const Cells* keys, size_t n,
    uint32_t* ids, bint has_ids, uint8_t* misses,
) noexcept nogil:
    """Misses are bits: a list's stores, whose addresses come late, can hold up the loads."""
    cdef size_t i, start, strip = STRIP, rest = n % STRIP
    for i in range(n // STRIP):
        if not has_ids:
            prefetch_strip(keys, i * STRIP)
        misses[i] = try_strip(form, shape, table, keys, i * strip, strip, ids, has_ids)
    if rest:
        start = n - rest
        misses[n // STRIP] = try_strip(form, shape, table, keys, start, rest, ids, has_ids)


cdef inline uint32_t settle_miss(
    Form* form, const KeyShape* shape, KeyTable* table, const uint64_t* given, Arena* arena
) noexcept nogil:
    """The key's id after a full search. With an `arena`, a new key is added."""
    cdef uint64_t copy
    cdef const uint64_t* key = steady(form, given, &copy)
    cdef uint64_t hashed = hash_key(form, shape, table.multiplier, key)
    cdef size_t word, width = width_of(form, shape), slot = search(form, shape, table, key, hashed)
    cdef uint64_t* stored
    if table.slots[slot] or arena == NULL:
        return id_at(table, slot)
    table.count += 1
    table.slots[slot] = table.count | tag_of(table, hashed)
    stored = table.keys + table.count * width
    for word in range(width):
        stored[word] = key[word]
    for word in range(long_texts_of(form, shape) * (not shape.borrows)):
        keep_text(stored + 2 * word, arena)
    return table.count


cdef void probe(Form* form, const Request* request, const Cells* given, int n) noexcept nogil:
    # Local copies, which the compiler can keep in registers while ids are stored.
    cdef KeyShape shape = request.shape[0]
    cdef KeyTable table = request.table[0]
    cdef Cells keys = given[0]
    cdef size_t i, word, rows = n
    cdef uint32_t* ids = request.ids
    cdef Arena* arena = request.arena
    cdef uint64_t[(BATCH >> 6) + 1] misses
    cdef uint8_t* strips = <uint8_t*>&misses[0]
    cdef uint64_t bits
    cdef bint has_ids = False, searches = request.action != FIND_AT_HOME

    misses[rows // 64] = 0
    if table.count == 0:
        memset(strips, 0xFF, rows // 64 * 8)
        misses[rows // 64] = (1ULL << rows % 64) - 1
    elif not table.tag_mask and (Form is OneWord or Form is TwoWords and table.count <= NEAR_KEYS):
        try_homes(form, &shape, &table, &keys, rows, ids, has_ids, strips)
    else:  # in two short loops, more of the cache misses overlap
        if table.tag_mask:
            follow_tags(form, &shape, &table, &keys, rows, ids)
        else:
            for i in range(rows):
                prefetch_row(&keys, i)
                ids[i] = table.slots[home_slot(form, &shape, &table, keys.values + i * keys.stride)]
        if long_texts_of(form, &shape) and table.count > NEAR_KEYS:
            warm_texts(&shape, &table, &keys, n, ids)
        has_ids = True
        try_homes(form, &shape, &table, &keys, rows, ids, has_ids, strips)

    for word in range((rows + 63) // 64):
        bits = misses[word]
        while bits:
            i = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            if searches:
                ids[i] = settle_miss(form, &shape, &table, keys.values + i * keys.stride, arena)
            else:
                ids[i] = 0
    if request.action == ASSIGN:
        request.table.count = request.table.indexed = table.count
        request.table.strain = table.strain
        mirror_first_key(&table)


cdef void probe_runs(Form* form, const Request* request, const Cells* keys, int n) noexcept nogil:
    """Probe once for each run of equal keys."""
    cdef KeyShape shape = request.shape[0]
    cdef size_t i, word, stride = keys.stride, width = width_of(form, &shape), n_runs = 1
    cdef const uint64_t* words = keys.values
    cdef Cells local = keys[0]
    cdef uint32_t* ids = request.ids
    cdef uint64_t[BATCH] first_keys
    cdef uint32_t[BATCH] run_ids
    cdef uint16_t[BATCH + 1] starts
    cdef Request of_runs = request[0]
    cdef Cells firsts = cells_at(first_keys, width, keys.has_long)
    starts[0] = ids[0] = 0
    for i in range(1, <size_t>n):
        prefetch_row(&local, i)
        starts[n_runs] = i
        n_runs += not same_key(form, &shape, words + i * stride, words + (i - 1) * stride)
        ids[i] = n_runs - 1
    if n_runs * width > BATCH:
        probe(form, request, keys, n)
        return
    for i in range(n_runs):
        for word in range(width):
            first_keys[i * width + word] = words[starts[i] * stride + word]
    of_runs.ids = run_ids
    probe(form, &of_runs, &firsts, <int>n_runs)
    for i in range(<size_t>n):
        ids[i] = run_ids[ids[i]]


cdef void index_keys(Form* form, KeyTable* shared, const Cells* keys, int n) noexcept nogil:
    cdef KeyTable table = shared[0]
    cdef KeyShape shape = table.shape[0]
    cdef uint64_t[BATCH] hashes
    cdef size_t i, slot
    for i in range(<size_t>n):
        hashes[i] = hash_key(form, &shape, table.multiplier, keys.values + i * keys.stride)
        prefetch(table.slots + (hashes[i] >> table.shift))
    for i in range(<size_t>n):
        slot = hashes[i] >> table.shift
        while table.slots[slot]:
            slot = (slot + 1) & table.mask
            table.strain += 1
        table.slots[slot] = table.indexed + 1 + i | tag_of(&table, hashes[i])
    shared.strain, shared.indexed = table.strain, table.indexed + n
    mirror_first_key(shared)


cdef void serve(Form* form, const Request* request, const Cells* keys, int n) noexcept nogil:
    cdef KeyShape shape = request.shape[0]
    cdef const uint64_t* words = keys.values
    cdef size_t i, stride = keys.stride
    cdef uint8_t* shards = request.shards
    cdef Cells local = keys[0]
    cdef uint64_t multiplier
    if request.action == CHOOSE_SHARDS:
        multiplier = draw_multiplier(&shape, 0)
        for i in range(<size_t>n):
            prefetch_row(&local, i)
            shards[i] = hash_key(form, &shape, multiplier, words + i * stride) >> 56
    elif request.action == INDEX:
        index_keys(form, request.table, keys, n)
    elif (
        request.action != FIND_AT_HOME
        and (Form is not OneWord or request.table.count > NEAR_KEYS)  # else a probe costs as little
        and in_runs(keys, shape.width, n, 16)
    ):
        probe_runs(form, request, keys, n)
    else:
        probe(form, request, keys, n)


cdef void dispatch(const Request* request, const Cells* keys, int n) noexcept nogil:
    if keys.has_long and request.shape.width == 2:
        serve(<OneText*>NULL, request, keys, n)
    elif keys.has_long:
        serve(<LongTexts*>NULL, request, keys, n)
    elif request.shape.width == 1:
        serve(<OneWord*>NULL, request, keys, n)
    elif request.shape.width == 2:
        serve(<TwoWords*>NULL, request, keys, n)
    elif request.shape.width == 3:
        serve(<ThreeWords*>NULL, request, keys, n)
    elif request.shape.width == 4:
        serve(<FourWords*>NULL, request, keys, n)
    else:
        serve(<ManyWords*>NULL, request, keys, n)


cdef bint in_runs(const Cells* keys, int width, int n, int n_samples) noexcept nogil:
    """Whether two keys in three repeat the one before, going by evenly spaced samples."""
    cdef const uint64_t* key
    cdef const uint64_t* before
    cdef int i, word, n_left = n_samples // 3
    cdef bint changed
    if n <= n_samples or n < 16:
        return False
    for i in range(n_samples):
        key = keys.values + (1 + i * ((n - 1) // n_samples - 1 | 1)) * keys.stride
        before = key - keys.stride
        changed = key[0] != before[0]
        for word in range(1, 1 if keys.has_long else width):
            changed |= key[word] != before[word]
        n_left -= changed
        if n_left < 0:
            return False
    return True
