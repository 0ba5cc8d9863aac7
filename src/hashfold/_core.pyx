"""The key table: batches of key words in, dense group ids out. It knows no fold."""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from hashfold._native cimport BATCH, STRIP, allocate, keep_text, prefetch_strip, read_once
from hashfold._probe cimport (
    ASSIGN,
    CHOOSE_SHARDS,
    FIND,
    FIND_AT_HOME,
    INDEX,
    Request,
    dispatch,
    draw_multiplier,
)


cdef inline bint is_one_run(const Cells* keys, size_t width, size_t n) noexcept nogil:
    cdef const uint64_t* words = keys.values
    return (
        n > 16 and keys.stride == width and words[0] == words[(n - 1) * width]
        and memcmp(words, words + width, 8 * (n - 1) * width) == 0
    )


cdef bint append_ascending(KeyTable* table, const Cells* keys, int n, uint32_t* ids) noexcept nogil:
    """Give ids by comparing neighbours alone. If a key falls, change nothing and say so."""
    cdef const uint64_t* words = keys.values
    cdef int64_t* stored = <int64_t*>table.keys
    cdef size_t i, stride = keys.stride, first = max(table.count, <uint32_t>1), count = first
    cdef int64_t key, before = stored[count] if table.count else <int64_t>read_once(words)
    cdef int64_t latest = before
    cdef bint fell = False
    ids[0] = 1
    for i in range(<size_t>(table.count == 0), <size_t>n):  # an empty table has read row 0
        key = read_once(words + i * stride)
        fell |= key < latest
        count += key != latest
        stored[count] = latest = key
        ids[i] = count
    stored[first] = before
    if not fell:
        table.count = count
    return not fell


cdef inline void read_slots(
    const uint32_t* slots, size_t shift, const uint64_t* words, size_t stride, size_t n,
    uint32_t* ids,
) noexcept nogil:
    cdef size_t i
    for i in range(n):
        ids[i] = slots[words[i * stride] >> shift]


cdef inline bint has_zero(const uint32_t* ids, size_t n) noexcept nogil:
    cdef uint32_t least = 1
    cdef size_t i, quarter = n // 4
    for i in range(quarter):  # four at a time, as each step waits for the last
        least = min(least, min(
            min(ids[i], ids[quarter + i]), min(ids[2 * quarter + i], ids[3 * quarter + i])
        ))
    for i in range(4 * quarter, n):
        least = min(least, ids[i])
    return least == 0


cdef void probe_directly(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, bint add
) noexcept nogil:
    cdef const uint64_t* words = keys.values
    cdef uint32_t* slots = table.slots
    cdef size_t i, stride = keys.stride, shift = table.known_bits
    cdef Cells local = keys[0]
    cdef uint32_t count = table.count
    cdef uint64_t key
    for i in range(<size_t>n // STRIP):
        prefetch_strip(&local, i * STRIP)
        read_slots(slots, shift, words + i * STRIP * stride, stride, STRIP, ids + i * STRIP)
    i = n - n % STRIP
    read_slots(slots, shift, words + i * stride, stride, n % STRIP, ids + i)
    if not (add and has_zero(ids, n)):
        return
    for i in range(<size_t>n):
        if ids[i] == 0:
            key = words[i * stride]
            if slots[key >> shift] == 0:
                count += 1
                slots[key >> shift] = count
                table.keys[count] = key
            ids[i] = slots[key >> shift]
    table.count = table.indexed = count


cdef void drop_index(KeyTable* table) noexcept nogil:
    free(table.slots)
    table.slots = NULL
    table.indexed = table.n_draws = 0


cdef void empty_index(KeyTable* table) noexcept nogil:
    memset(table.slots, 0, (table.mask + 1) * sizeof(uint32_t))
    table.indexed = table.strain = 0
    table.n_draws += 1
    table.multiplier = draw_multiplier(table.shape, table.n_draws)


cdef inline bint is_unlucky(const KeyTable* table) noexcept nogil:
    """Whether collisions have cost more than a new index would. Each draw doubles the patience."""
    return table.strain >> table.n_draws > table.count + table.mask // 8 + 64


cdef inline size_t roomy_slots(const KeyTable* table, size_t n_keys) noexcept nogil:
    return max(min(8 * n_keys, table.shape.sparse_slots), 2 * n_keys)


cdef bint grow_index(KeyTable* table, size_t wanted) noexcept nogil:
    """Have at least `wanted` slots, and index every key. False if memory ran out."""
    cdef Request request
    cdef Cells keys
    cdef int bits = 4
    if table.shape.direct_size:
        wanted = table.shape.direct_size >> table.known_bits
    elif table.slots != NULL and table.mask < table.shape.sparse_slots // 16 and is_unlucky(table):
        wanted = max(wanted, 2 * table.mask)  # few keys touch few lines, however sparse the index
    if table.slots == NULL or table.mask + 1 < wanted:
        if table.slots != NULL and wanted < table.shape.sparse_slots // 2:
            wanted *= 2  # a small table doubles twice at a time
        while <size_t>1 << bits < wanted:
            bits += 1
        drop_index(table)
        table.slots = <uint32_t*>allocate(sizeof(uint32_t) << bits)
        if table.slots == NULL:
            return False
        table.mask, table.shift = (<size_t>1 << bits) - 1, 64 - bits
        table.tag_mask = ~table.mask if table.mask >= table.shape.sparse_slots else 0
        empty_index(table)
    while table.indexed < table.count or is_unlucky(table):
        if table.shape.direct_size:
            table.indexed += 1
            table.slots[table.keys[table.indexed] >> table.known_bits] = table.indexed
            continue
        if is_unlucky(table):
            empty_index(table)
        keys.stride = table.shape.width
        keys.values = table.keys + (table.indexed + 1) * keys.stride
        keys.has_long = table.has_long
        request.action, request.shape, request.table = INDEX, table.shape, table
        dispatch(&request, &keys, min(table.count - table.indexed, <uint32_t>BATCH))
    return True


cdef bint build_index(KeyTable* table, size_t n_keys) noexcept nogil:
    """Make the table ready for look-ups, and for `n_keys` keys. False if memory ran out."""
    return grow_index(table, roomy_slots(table, max(n_keys, table.count)))


cdef void append_absent(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, Arena* arena
) noexcept nogil:
    """Add the keys whose id is 0, which must all differ. They are indexed when that is needed."""
    cdef size_t i, word, width = table.shape.width, count = table.count
    cdef size_t n_texts = table.shape.n_texts * keys.has_long
    cdef uint64_t* stored
    for i in range(<size_t>n):
        stored = table.keys + (count + 1) * width
        for word in range(width):
            stored[word] = keys.values[i * keys.stride + word]
        for word in range(n_texts * (ids[i] == 0)):
            keep_text(stored + 2 * word, arena)
        count += ids[i] == 0
        ids[i] |= count & -<size_t>(ids[i] == 0)
    table.count = count
    table.has_long |= keys.has_long


cdef bint assign_ids(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, Arena* arena
) noexcept nogil:
    """Give each key its id, adding the new ones. False if memory ran out."""
    cdef Request request = Request(ASSIGN, table.shape, table, ids, NULL, arena)
    cdef uint32_t id
    cdef size_t i
    if is_one_run(keys, table.shape.width, n):
        if not assign_ids(table, keys, 1, &id, arena):
            return False
        for i in range(<size_t>n // STRIP):
            prefetch_strip(keys, i * STRIP)
        for i in range(<size_t>n):
            ids[i] = id
        return True
    table.has_long |= keys.has_long
    if table.ascending:
        if table.shape.width == 1 and append_ascending(table, keys, n, ids):
            return True
        table.ascending = False
    if not grow_index(table, max(roomy_slots(table, table.count), table.count + 4 * <size_t>n)):
        return False
    if table.shape.direct_size:
        probe_directly(table, keys, n, ids, True)
    else:
        dispatch(&request, keys, n)
    return not arena.failed


cdef void find_ids(
    const KeyTable* table, const Cells* keys, int n, uint32_t* ids, bint at_home
) noexcept nogil:
    """Give each key its id, or 0. The index must be built.

    `at_home` is quicker, and overlooks the few keys that are not in their home slot.
    """
    cdef Request request = Request(FIND, table.shape, <KeyTable*>table, ids, NULL, NULL)
    if at_home:
        request.action = FIND_AT_HOME
    if table.shape.direct_size:
        probe_directly(<KeyTable*>table, keys, n, ids, False)
    else:
        dispatch(&request, keys, n)


cdef void choose_shards(
    const KeyShape* shape, const Cells* keys, int n, uint8_t* shards
) noexcept nogil:
    cdef Request request = Request(CHOOSE_SHARDS, shape, NULL, NULL, shards, NULL)
    cdef const uint64_t* words = keys.values
    cdef uint32_t key
    cdef int i
    if not shape.direct_size:
        dispatch(&request, keys, n)
        return
    for i in range(n):  # the higher bits are mixed in, or evenly spaced keys would share a shard
        key = words[i]
        shards[i] = key + ((key >> 8) * 0x9E3779B1U >> 24)
