"""The open-addressing table: batches of key words in, dense group ids out. It knows no fold."""

from libc.stdint cimport int64_t, uint16_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from hashfold._native cimport (
    BATCH,
    COLLIDE,
    LONG_TEXT,
    STRIP,
    allocate,
    cells_at,
    keep_text,
    mix,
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

cdef enum Action:
    ASSIGN, FIND, FIND_AT_HOME, INDEX, CHOOSE_SHARDS

cdef struct Request:
    Action action
    const KeyShape* shape
    KeyTable* table
    uint32_t* ids
    uint8_t* shards
    Arena* arena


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


cdef inline uint64_t draw_multiplier(const KeyShape* shape, uint64_t draw) noexcept nogil:
    """Draw 0 chooses shards, and the later ones slots."""
    return mix(mix(shape.seed + draw, 0xA0761D6478BD642FULL), 0xE7037ED1A0B428DBULL) | 1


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


cdef inline size_t try_homes(
    Form* form, const KeyShape* shape, const KeyTable* table, const Cells* keys, size_t start,
    size_t count, uint32_t* ids, bint has_ids, uint16_t* misses, size_t n_misses,
) noexcept nogil:
    """Try each key's home slot, with no branch to mispredict, and add the misses to their list.

    An empty slot leads to key 0, which copies key 1; and as that key's home slot is never empty,
    it cannot match there.
    """
    cdef const uint64_t* key
    cdef size_t step, i, missed
    cdef uint64_t copy
    cdef uint32_t id
    for step in range(count):
        i = start + step
        key = steady(form, keys.values + i * keys.stride, &copy)
        id = ids[i] if has_ids else table.slots[home_slot(form, shape, table, key)]
        missed = not same_key(form, shape, key, table.keys + id * width_of(form, shape))
        if not has_ids:
            ids[i] = id
        misses[n_misses] = i
        n_misses += missed
    return n_misses


cdef void probe(Form* form, const Request* request, const Cells* given, int n) noexcept nogil:
    # Local copies, which the compiler can keep in registers while ids are stored.
    cdef KeyShape shape = request.shape[0]
    cdef KeyTable table = request.table[0]
    cdef Cells keys = given[0]
    cdef size_t i, j, word, n_misses = 0, width = width_of(form, &shape), rows = n
    cdef size_t strip = STRIP, rest = rows % STRIP
    cdef uint32_t* ids = request.ids
    cdef uint16_t[BATCH] misses
    cdef const uint64_t* key
    cdef uint64_t* stored
    cdef uint64_t copy, hashed
    cdef size_t slot
    cdef bint has_ids = False

    if table.count == 0:
        for i in range(rows):
            misses[i] = i
        n_misses = rows
    elif not table.tag_mask and (Form is OneWord or Form is TwoWords and table.count <= NEAR_KEYS):
        for i in range(rows // STRIP):
            prefetch_strip(&keys, i * STRIP)
            n_misses = try_homes(
                form, &shape, &table, &keys, i * strip, strip, ids, has_ids, misses, n_misses
            )
        n_misses = try_homes(
            form, &shape, &table, &keys, rows - rest, rest, ids, has_ids, misses, n_misses
        )
    else:  # in two short loops, more of the cache misses overlap
        if table.tag_mask:
            follow_tags(form, &shape, &table, &keys, rows, ids)
        else:
            for i in range(rows):
                prefetch_row(&keys, i)
                ids[i] = table.slots[home_slot(form, &shape, &table, keys.values + i * keys.stride)]
        if long_texts_of(form, &shape) and table.count > NEAR_KEYS:
            warm_texts(&shape, &table, &keys, n, ids)
        i, has_ids = 0, True
        n_misses = try_homes(form, &shape, &table, &keys, i, rows, ids, has_ids, misses, n_misses)
    if request.action == FIND_AT_HOME:
        for j in range(n_misses):
            ids[misses[j]] = 0
        return

    for j in range(n_misses):
        key = steady(form, keys.values + misses[j] * keys.stride, &copy)
        hashed = hash_key(form, &shape, table.multiplier, key)
        slot = search(form, &shape, &table, key, hashed)
        ids[misses[j]] = id_at(&table, slot)
        if table.slots[slot] == 0 and request.action == ASSIGN:
            table.count += 1
            table.slots[slot] = table.count | tag_of(&table, hashed)
            ids[misses[j]] = table.count
            stored = table.keys + table.count * width
            for word in range(width):
                stored[word] = key[word]
            for word in range(long_texts_of(form, &shape) * (not shape.borrows)):
                keep_text(stored + 2 * word, request.arena)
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
        mirror_first_key(table)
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
