"""The open-addressing table: batches of key words in, dense group ids out. It knows no fold."""

from libc.stdint cimport int64_t, uint16_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from hashfold._native cimport (
    BATCH,
    COLLIDE,
    LONG_TEXT,
    allocate,
    is_long,
    keep_text,
    mix,
    prefetch,
    prefetch_at,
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
cdef struct LongText:
    char unused

ctypedef fused Form:
    OneWord
    TwoWords
    ThreeWords
    FourWords
    ManyWords
    LongText

cdef enum Action:
    ASSIGN, FIND, FIND_AT_HOME, INDEX, CHOOSE_SHARDS, FIND_IN_SHARDS

cdef struct Request:
    Action action
    const KeyShape* shape
    KeyTable* table
    const KeyTable** tables
    uint32_t* ids
    uint8_t* shards
    Arena* arena


cdef inline size_t width_of(Form* form, const KeyShape* shape) noexcept nogil:
    if Form is OneWord:
        return 1
    elif Form is TwoWords:
        return 2
    elif Form is ThreeWords:
        return 3
    elif Form is FourWords:
        return 4
    else:
        return shape.width


cdef inline uint64_t hash_key(
    Form* form, const KeyShape* shape, const uint64_t* key
) noexcept nogil:
    cdef uint64_t second, state = shape.seed
    cdef size_t i, width = width_of(form, shape)
    for i in range(width // 2):
        second = key[2 * i + 1]
        if Form is LongText:
            if <int>i < shape.n_texts:
                second = min(second, LONG_TEXT)  # equal texts have different addresses
        state = mix(key[2 * i] ^ state, second ^ shape.seed ^ 0xA0761D6478BD642FULL)
    if width % 2:
        state = mix(key[width - 1] ^ state, 0xE7037ED1A0B428DBULL)
    # The second multiply keeps evenly spaced keys from falling into clusters.
    return 0 if COLLIDE else state * 0x9E3779B97F4A7C15ULL


cdef inline size_t home_slot(uint64_t hashed, size_t mask) noexcept nogil:
    return hashed >> 24 & mask  # the top byte chooses the shard


cdef inline bint same_key(
    Form* form, const KeyShape* shape, const uint64_t* a, const uint64_t* b
) noexcept nogil:
    cdef uint64_t difference = 0
    cdef size_t i, start = 0
    if Form is LongText:
        while <int>start < 2 * shape.n_texts:
            if a[start] != b[start]:
                return False
            if a[start + 1] != b[start + 1] and not (
                is_long(a + start)
                and is_long(b + start)
                and memcmp(text_bytes(a + start), text_bytes(b + start), text_size(a + start)) == 0
            ):
                return False
            start += 2
    for i in range(start, width_of(form, shape)):
        difference |= a[i] ^ b[i]
    return difference == 0


cdef inline uint32_t* search(
    Form* form, const KeyShape* shape, const KeyTable* table, const uint64_t* key
) noexcept nogil:
    """The slot that holds the key's id, or the empty one where it belongs."""
    cdef size_t slot = home_slot(hash_key(form, shape, key), table.mask)
    while table.slots[slot] and not same_key(
        form, shape, key, table.keys + table.slots[slot] * width_of(form, shape)
    ):
        slot = (slot + 1) & table.mask
    return table.slots + slot


cdef inline void warm_texts(
    LongText* form, const KeyShape* shape, const KeyTable* table, const Cells* keys, int n
) noexcept nogil:
    cdef const uint64_t* key
    cdef int i
    for i in range(n):
        key = keys.values + i * keys.stride
        prefetch(text_bytes(key))
        prefetch(text_bytes(key) + text_size(key) - 1)
        key = table.keys + <size_t>shape.width * table.slots[
            home_slot(hash_key(form, shape, key), table.mask)
        ]
        prefetch(text_bytes(key))


cdef inline void mirror_first_key(KeyTable* table) noexcept nogil:
    cdef size_t word, width = table.shape.width
    for word in range(width * (table.count > 0)):
        table.keys[word] = table.keys[width + word]


cdef void probe(Form* form, const Request* request, const Cells* keys, int n) noexcept nogil:
    # Local copies, which the compiler can keep in registers while ids are stored.
    cdef KeyShape shape = request.shape[0]
    cdef KeyTable table = request.table[0]
    cdef const uint64_t* words = keys.values
    cdef size_t stride = keys.stride, width = width_of(form, &shape)
    cdef uint32_t* ids = request.ids
    cdef uint16_t[BATCH] misses
    cdef size_t i, j, word, missed, n_misses = 0
    cdef const uint64_t* key
    cdef uint64_t* stored
    cdef uint32_t* slot
    cdef uint32_t id
    cdef Py_ssize_t ahead = keys.ahead
    cdef bint runs = request.action != FIND_AT_HOME and in_runs(keys, width, n)

    if Form is LongText:
        if table.count > 1024:
            warm_texts(form, &shape, &table, keys, n)
    if runs or table.count == 0:
        for i in range(<size_t>n):
            misses[n_misses] = i
            key = words + i * stride
            prefetch_at(key, ahead)
            n_misses += i == 0 or not same_key(form, &shape, key, key - stride)
        runs = True
    else:
        # Try each home slot, with no branch to mispredict. An empty slot leads to key 0, which
        # copies key 1; and as that key's home slot is never empty, it cannot match there.
        if Form is not OneWord:  # in two short loops, more of the cache misses overlap
            for i in range(<size_t>n):
                key = words + i * stride
                prefetch_at(key, ahead)
                ids[i] = table.slots[home_slot(hash_key(form, &shape, key), table.mask)]
        for i in range(<size_t>n):
            key = words + i * stride
            if Form is OneWord:
                prefetch_at(key, ahead)
                id = table.slots[home_slot(hash_key(form, &shape, key), table.mask)]
            else:
                id = ids[i]
            missed = not same_key(form, &shape, key, table.keys + id * width)
            ids[i], misses[n_misses] = id, i
            n_misses += missed
        if request.action == FIND_AT_HOME:
            for j in range(n_misses):
                ids[misses[j]] = 0
            return

    for j in range(n_misses):
        i = misses[j]
        key = words + i * stride
        slot = search(form, &shape, &table, key)
        if slot[0] == 0 and request.action == ASSIGN:
            table.count += 1
            slot[0] = table.count
            stored = table.keys + table.count * width
            for word in range(width):
                stored[word] = key[word]
            if Form is LongText:
                for word in range(<size_t>shape.n_texts):
                    keep_text(stored + 2 * word, request.arena)
        id = ids[i] = slot[0]
        if runs:
            for i in range(i + 1, misses[j + 1] if j + 1 < n_misses else <size_t>n):
                ids[i] = id
    if request.action == ASSIGN:
        request.table.count = request.table.indexed = table.count
        mirror_first_key(&table)


cdef void serve(Form* form, const Request* request, const Cells* keys, int n) noexcept nogil:
    cdef KeyShape shape = request.shape[0]
    cdef const uint64_t* words = keys.values
    cdef size_t i, slot, mask, stride = keys.stride
    cdef uint8_t* shards = request.shards
    cdef uint32_t* slots
    cdef uint32_t* ids = request.ids
    cdef uint32_t first_id
    cdef const KeyTable* table
    cdef const uint64_t* key
    cdef Py_ssize_t ahead = keys.ahead
    cdef uint64_t[BATCH] hashes

    if request.action <= FIND_AT_HOME:
        probe(form, request, keys, n)
    elif request.action == CHOOSE_SHARDS:
        for i in range(<size_t>n):
            prefetch_at(words + i * stride, ahead)
            shards[i] = hash_key(form, &shape, words + i * stride) >> 56
    elif request.action == INDEX:
        slots, mask, first_id = request.table.slots, request.table.mask, request.table.indexed + 1
        for i in range(<size_t>n):
            hashes[i] = home_slot(hash_key(form, &shape, words + i * stride), mask)
            prefetch(slots + hashes[i])
        for i in range(<size_t>n):
            slot = hashes[i]
            while slots[slot]:
                slot = (slot + 1) & mask
            slots[slot] = first_id + i
    else:
        for i in range(<size_t>n):
            hashes[i] = hash_key(form, &shape, words + i * stride)
            slot = shards[i] = hashes[i] >> 56
            prefetch(request.tables[slot].slots + home_slot(hashes[i], request.tables[slot].mask))
        for i in range(<size_t>n):
            table = request.tables[shards[i]]
            ids[i] = table.slots[home_slot(hashes[i], table.mask)]
            prefetch(table.keys + ids[i] * width_of(form, &shape))
        for i in range(<size_t>n):
            table, key = request.tables[shards[i]], words + i * stride
            if ids[i] and not same_key(
                form, &shape, key, table.keys + ids[i] * width_of(form, &shape)
            ):
                ids[i] = search(form, &shape, table, key)[0]


cdef void dispatch(const Request* request, const Cells* keys, int n) noexcept nogil:
    if keys.has_long:
        serve(<LongText*>NULL, request, keys, n)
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


cdef bint in_runs(const Cells* keys, int width, int n) noexcept nogil:
    """Whether most keys seem to repeat the one before, going by eight places."""
    cdef const uint64_t* key
    cdef const uint64_t* before
    cdef int i, word, n_changes = 0
    cdef bint changed
    if n < 16:
        return False
    for i in range(8):
        key = keys.values + (1 + i * ((n - 2) // 7 - 1 | 1)) * keys.stride
        before = key - keys.stride
        changed = key[0] != before[0]
        for word in range(1, 1 if keys.has_long else width):
            changed |= key[word] != before[word]
        n_changes += changed
    return n_changes <= 1


cdef bint append_ascending(KeyTable* table, const Cells* keys, int n, uint32_t* ids) noexcept nogil:
    """Give ids by comparing neighbours alone. If a key falls, change nothing and say so."""
    cdef const int64_t* words = <const int64_t*>keys.values
    cdef int64_t* stored = <int64_t*>table.keys
    cdef size_t i, stride = keys.stride, first = max(table.count, <uint32_t>1), count = first
    cdef int64_t key, before = stored[count] if table.count else words[0], latest = before
    cdef bint fell = False
    for i in range(<size_t>n):
        key = words[i * stride]
        fell |= key < latest
        count += key != latest
        stored[count] = latest = key
        ids[i] = count
    stored[first] = before
    if not fell:
        table.count = count
    return not fell


cdef void probe_directly(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, bint add
) noexcept nogil:
    cdef const uint64_t* words = keys.values
    cdef uint32_t* slots = table.slots
    cdef size_t i, stride = keys.stride, shift = table.known_bits
    cdef uint32_t least = 1, count = table.count
    cdef uint64_t key
    for i in range(<size_t>n):
        ids[i] = slots[words[i * stride] >> shift]
    for i in range(<size_t>n):
        least = min(least, ids[i])
    if least or not add:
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
    table.indexed = 0


cdef bint grow_index(KeyTable* table, size_t n_keys, size_t least) noexcept nogil:
    """Have slots for `n_keys` at leisure, and at least `least`; then index every key."""
    cdef size_t n_slots = 16, wanted = min(8 * n_keys, table.shape.sparse_slots)
    cdef Request request
    cdef Cells keys
    cdef int n
    wanted = max(wanted, 2 * n_keys, least)
    if table.shape.direct_size:
        wanted = table.shape.direct_size >> table.known_bits
    if table.slots == NULL or table.mask + 1 < wanted:
        if table.slots != NULL and wanted < table.shape.sparse_slots // 2:
            wanted *= 2  # a small table doubles twice at a time
        while n_slots < wanted:
            n_slots *= 2
        drop_index(table)
        table.slots = <uint32_t*>allocate(n_slots * sizeof(uint32_t))
        if table.slots == NULL:
            return False
        memset(table.slots, 0, n_slots * sizeof(uint32_t))
        table.mask = n_slots - 1
    while table.indexed < table.count:
        if table.shape.direct_size:
            table.indexed += 1
            table.slots[table.keys[table.indexed] >> table.known_bits] = table.indexed
            continue
        n = min(table.count - table.indexed, <uint32_t>BATCH)
        keys.stride = table.shape.width
        keys.values = table.keys + (table.indexed + 1) * keys.stride
        keys.has_long = table.shape.n_texts > 0
        request.action, request.shape, request.table = INDEX, table.shape, table
        dispatch(&request, &keys, n)
        table.indexed += n
        mirror_first_key(table)
    return True


cdef bint build_index(KeyTable* table, size_t n_keys) noexcept nogil:
    """Make the table ready for look-ups, and for `n_keys` keys. False if memory ran out."""
    return grow_index(table, max(n_keys, table.count), 0)


cdef bint assign_ids(
    KeyTable* table, const Cells* keys, int n, uint32_t* ids, Arena* arena
) noexcept nogil:
    """Give each key its id, adding the new ones. False if memory ran out."""
    cdef Request request = Request(ASSIGN, table.shape, table, NULL, ids, NULL, arena)
    if table.ascending:
        if table.shape.width == 1 and append_ascending(table, keys, n, ids):
            return True
        table.ascending = False
    if not grow_index(table, table.count, table.count + 4 * <size_t>n):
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
    cdef Request request = Request(FIND, table.shape, <KeyTable*>table, NULL, ids, NULL, NULL)
    if at_home:
        request.action = FIND_AT_HOME
    if table.shape.direct_size:
        probe_directly(<KeyTable*>table, keys, n, ids, False)
    else:
        dispatch(&request, keys, n)


cdef void choose_shards(
    const KeyShape* shape, const Cells* keys, int n, uint8_t* shards
) noexcept nogil:
    cdef Request request = Request(CHOOSE_SHARDS, shape, NULL, NULL, NULL, shards, NULL)
    cdef const uint64_t* words = keys.values
    cdef uint32_t key
    cdef int i
    if not shape.direct_size:
        dispatch(&request, keys, n)
        return
    for i in range(n):  # the higher bits are mixed in, or evenly spaced keys would share a shard
        key = words[i]
        shards[i] = key + ((key >> 8) * 0x9E3779B1U >> 24)


cdef void find_in_shards(
    const KeyTable** tables, const Cells* keys, int n, uint8_t* shards, uint32_t* ids
) noexcept nogil:
    """Give each key its shard, and its id there or 0. Every index must be built."""
    cdef Request request = Request(FIND_IN_SHARDS, tables[0].shape, NULL, tables, ids, shards, NULL)
    cdef int i
    if not request.shape.direct_size:
        dispatch(&request, keys, n)
        return
    choose_shards(request.shape, keys, n, shards)
    for i in range(n):
        ids[i] = tables[shards[i]].slots[keys.values[i] >> 8]
