# What every compiled module needs: intrinsics, memory, and text as two words.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy


cdef extern from *:
    """
    #include <stdint.h>
    #ifdef _MSC_VER
    #include <intrin.h>
    #define hf_swap_bytes _byteswap_uint64
    #ifdef _M_ARM64
    #define hf_prefetch(p) __prefetch(p)
    #else
    #define hf_prefetch(p) _mm_prefetch((const char *)(p), _MM_HINT_T0)
    #endif
    static inline int hf_lowest_bit(uint64_t a) {
        unsigned long bit;
        _BitScanForward64(&bit, a);
        return bit;
    }
    #define hf_prefetch_write hf_prefetch
    #define hf_prefetch_far hf_prefetch
    static inline uint64_t hf_mix(uint64_t a, uint64_t b) { return a * b ^ __umulh(a, b); }
    static inline int hf_add_wraps(int64_t a, int64_t b, int64_t *sum) {
        *sum = (int64_t)((uint64_t)a + (uint64_t)b);
        return ((a ^ *sum) & (b ^ *sum)) < 0;
    }
    #else
    #define hf_add_wraps(a, b, sum) __builtin_expect(__builtin_add_overflow(a, b, sum), 0)
    #define hf_swap_bytes __builtin_bswap64
    #define hf_lowest_bit __builtin_ctzll
    #define hf_prefetch(p) __builtin_prefetch(p)
    #define hf_prefetch_far(p) __builtin_prefetch(p, 0, 2)
    #define hf_prefetch_write(p) __builtin_prefetch(p, 1)
    static inline uint64_t hf_mix(uint64_t a, uint64_t b) {
        __uint128_t product = (__uint128_t)a * b;
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    #endif
    #define hf_read_once(p) (*(const volatile uint64_t *)(p))
    static const uint64_t hf_ones_then_zeros[4] = {~0ULL, ~0ULL, 0, 0};
    #ifdef __linux__
    #include <sys/mman.h>
    #define hf_want_huge_pages(p, n) madvise((void *)((uintptr_t)(p) & ~4095ULL), n, MADV_HUGEPAGE)
    #else
    #define hf_want_huge_pages(p, n) 0
    #endif
    """
    bint add_wraps "hf_add_wraps"(int64_t a, int64_t b, int64_t* total) nogil
    uint64_t swap_bytes "hf_swap_bytes"(uint64_t) nogil
    int lowest_bit "hf_lowest_bit"(uint64_t) nogil
    void prefetch "hf_prefetch"(const void*) nogil
    void prefetch_far "hf_prefetch_far"(const void*) nogil  # into the L2 cache
    void prefetch_write "hf_prefetch_write"(const void*) nogil
    uint64_t mix "hf_mix"(uint64_t, uint64_t) nogil  # the halves of the 128-bit product, xored
    uint64_t read_once "hf_read_once"(const uint64_t*) nogil  # the compiler cannot read it again
    int want_huge_pages "hf_want_huge_pages"(void*, size_t) nogil

    const char* ONES_THEN_ZEROS "((const char *)hf_ones_then_zeros)"
    const bint COLLIDE "HASHFOLD_COLLIDE"
    const uint64_t SIGN "(1ULL << 63)"
    const uint64_t ALL_ONES "(~0ULL)"
    const uint64_t QUIET_NAN "(0x7FF8ULL << 48)"
    const uint64_t LONG_TEXT "(0xFFULL << 56)"

cdef extern from "xxhash.h":
    """
    XXH_NO_INLINE uint64_t hf_hash_bytes(const void *p, size_t n) { return XXH3_64bits(p, n); }
    """
    uint64_t hash_bytes "hf_hash_bytes"(const void*, size_t) nogil  # inlined, it crowds every loop

cdef enum:
    BATCH = 512  # rows handled at a time, so that every step's output stays in the L1 cache
    STRIP = 8  # rows that a hot loop unrolls; their words fill a cache line
    SHORT_TEXT = 15


cdef inline double as_float(uint64_t word) noexcept nogil:
    cdef double value
    memcpy(&value, &word, 8)
    return value


cdef inline uint64_t as_word(double value) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, &value, 8)
    return word


cdef inline uint64_t canonical_float(uint64_t word) noexcept nogil:
    """One word for both zeros, and one for every NaN."""
    cdef double value = as_float(word) + 0.0
    return as_word(value) if value == value else QUIET_NAN


cdef inline uint64_t any_bits(const uint64_t* words, size_t n) noexcept nogil:
    cdef uint64_t bits = 0
    cdef size_t i, quarter = n // 4
    for i in range(quarter):  # four at a time, as each step waits for the last
        bits |= (words[i] | words[quarter + i]) | (words[2 * quarter + i] | words[3 * quarter + i])
    for i in range(4 * quarter, n):
        bits |= words[i]
    return bits


cdef inline uint64_t pack_flags(const uint8_t* flags) noexcept nogil:
    """64 bytes, each 0 or 1, as bits."""
    cdef uint64_t eight, bits = 0
    cdef int i
    for i in range(8):
        memcpy(&eight, flags + 8 * i, 8)
        bits |= (eight * 0x0102040810204080ULL >> 56) << 8 * i
    return bits


cdef inline void copy_words(uint64_t* to, const uint64_t* words, size_t n) noexcept nogil:
    """For a few words, two pieces that overlap cost less than a call."""
    if n == 1:
        to[0] = words[0]
    elif 2 <= n <= 4:
        memcpy(to, words, 16)
        memcpy(to + n - 2, words + n - 2, 16)
    elif 4 < n <= 8:
        memcpy(to, words, 32)
        memcpy(to + n - 4, words + n - 4, 32)
    elif n:
        memcpy(to, words, 8 * n)


cdef inline void* allocate(size_t size) noexcept nogil:
    cdef void* memory = malloc(size + 1)
    if memory != NULL and size >= 4 << 20:
        want_huge_pages(memory, size)
    return memory


cdef struct Arena:
    # Memory that is freed all at once. All zeros is an empty arena.
    char* next
    size_t left
    size_t held
    void* blocks
    bint failed


cdef inline void* arena_take(Arena* arena, size_t size) noexcept nogil:
    cdef size_t block_size
    cdef void** block
    size = (size + 7) & ~<size_t>7
    if size > arena.left or arena.next == NULL:
        block_size = max(size, min(arena.held // 2, <size_t>32 << 20), <size_t>2048)
        block = <void**>allocate(block_size + 8)
        if block == NULL:
            arena.failed = True
            return NULL
        block[0] = arena.blocks
        arena.blocks = block
        arena.next = <char*>block + 8
        arena.left = block_size
        arena.held += block_size
    arena.next += size
    arena.left -= size
    return arena.next - size


cdef inline void arena_clear(Arena* arena) noexcept nogil:
    cdef void* block
    while arena.blocks != NULL:
        block = arena.blocks
        arena.blocks = (<void**>block)[0]
        free(block)
    arena.next = NULL
    arena.left = arena.held = 0


cdef inline void arena_adopt(Arena* arena, Arena* other) noexcept nogil:
    """Take over the other's memory, which stays where it is."""
    cdef void** link = &other.blocks
    while link[0] != NULL:
        link = <void**>link[0]
    link[0] = arena.blocks
    arena.blocks = other.blocks
    arena.held += other.held
    arena.failed |= other.failed


cdef inline void arena_rewind(Arena* arena) noexcept nogil:
    """Empty it, and keep as much memory as it held in one block, so that no page is fresh."""
    cdef size_t held = arena.held
    if held and (<void**>arena.blocks)[0] != NULL:
        arena_clear(arena)
        arena_take(arena, held + held // 4)
    if arena.blocks != NULL:
        arena.next, arena.left = <char*>arena.blocks + 8, arena.held


# A text cell is two words. Up to 15 bytes lie in the cell, with their number in its last byte.
# Longer text is (hash << 32 | size, LONG_TEXT | address).

cdef inline bint is_long(const uint64_t* cell) noexcept nogil:
    return cell[1] >= LONG_TEXT


cdef inline size_t text_size(const uint64_t* cell) noexcept nogil:
    return cell[0] & 0xFFFFFFFFU if is_long(cell) else cell[1] >> 56


cdef inline const char* text_bytes(const uint64_t* cell) noexcept nogil:
    return <const char*><size_t>(cell[1] ^ LONG_TEXT) if is_long(cell) else <const char*>cell


cdef inline void point_text(uint64_t* cell, const void* data) noexcept nogil:
    cell[1] = LONG_TEXT | <size_t>data


cdef inline void make_short_texts(
    uint64_t* cells, const char* data, size_t size, size_t n
) noexcept nogil:
    """Adjacent texts of one size. Reads 16 bytes of each, and masks: real sizes defeat a branch."""
    cdef uint8_t[16] text, mask
    cdef size_t i, byte
    memcpy(mask, ONES_THEN_ZEROS + 16 - size, 16)
    for i in range(n):
        memcpy(text, data + i * size, 16)
        for byte in range(16):
            text[byte] &= mask[byte]
        memcpy(cells + 2 * i, text, 16)
        (<uint8_t*>cells)[16 * i + 15] = size


cdef inline bint make_text(
    uint64_t* cell, const char* data, size_t size, size_t readable
) noexcept nogil:
    """Write the cell for `data`, of which `readable` bytes may be read. True if it is long."""
    if size > SHORT_TEXT:
        cell[0] = (0 if COLLIDE else hash_bytes(data, size) << 32) | (size & 0xFFFFFFFFU)
        point_text(cell, data)
        return True
    if readable >= 16:
        make_short_texts(cell, data, size, 1)
    else:
        cell[0] = 0
        cell[1] = <uint64_t>size << 56
        if size:
            memcpy(cell, data, size)
    return False


cdef inline bint same_long_text(const char* a, const char* b, size_t size) noexcept nogil:
    """Up to 64 bytes, four overlapping pieces cost less than a call and its branches on size."""
    cdef uint64_t[2] x, y
    cdef uint64_t difference = 0
    cdef size_t piece, start
    if size > 64:
        return memcmp(a, b, size) == 0
    for piece in range(4):
        start = min(16 * piece, size - 16)
        memcpy(x, a + start, 16)
        memcpy(y, b + start, 16)
        difference |= x[0] ^ y[0] | x[1] ^ y[1]
    return difference == 0


cdef inline bint same_text(const uint64_t* a, const uint64_t* b) noexcept nogil:
    if a[0] != b[0]:
        return False
    return a[1] == b[1] or is_long(a) and is_long(b) and same_long_text(
        text_bytes(a), text_bytes(b), text_size(a)
    )


cdef inline void keep_text(uint64_t* cell, Arena* arena) noexcept nogil:
    """Make a cell independent of the memory it was read from."""
    cdef void* copy
    if is_long(cell):
        copy = arena_take(arena, text_size(cell))
        if copy == NULL:
            cell[0] = cell[1] = 0
        else:
            point_text(cell, memcpy(copy, text_bytes(cell), text_size(cell)))


cdef inline int compare_text(const uint64_t* a, const uint64_t* b) noexcept nogil:
    """Negative, zero or positive. The order of UTF-8 bytes is that of code points."""
    cdef int order
    cdef uint64_t x, y
    if is_long(a) or is_long(b):
        x, y = text_size(a), text_size(b)
        order = memcmp(text_bytes(a), text_bytes(b), min(x, y))
        if order:
            return order
    elif a[0] != b[0]:
        x, y = swap_bytes(a[0]), swap_bytes(b[0])
    else:
        x, y = swap_bytes(a[1]), swap_bytes(b[1])
    return (x > y) - (x < y)


cdef struct Cells:
    # A batch of one column. Row i starts at values[i * stride].
    const uint64_t* values
    size_t stride
    const uint8_t* missing  # NULL when no row is missing
    size_t missing_stride
    bint has_long
    # Where the next batch's input lies. Asked for from within a loop that has other work to do,
    # it arrives for free. The addresses may lie outside any array.
    size_t upcoming, upcoming_row_bytes


cdef inline Cells cells_at(const uint64_t* values, size_t stride, bint has_long) noexcept nogil:
    return Cells(values, stride, NULL, 1, has_long, <size_t>values, 0)


cdef inline void prefetch_at(const uint64_t* words, Py_ssize_t offset) noexcept nogil:
    prefetch(<const void*>(<size_t>words + 8 * <size_t>offset))  # it may lie outside any array


cdef inline void prefetch_row(const Cells* cells, size_t row) noexcept nogil:
    prefetch(<const void*>(cells.upcoming + row * cells.upcoming_row_bytes))


cdef inline void prefetch_strip(const Cells* cells, size_t row) noexcept nogil:
    prefetch_row(cells, row)
    prefetch_row(cells, row + STRIP // 2)


cdef inline int64_t share(int64_t total, int64_t part, int64_t n_parts) noexcept nogil:
    """Where part `part` starts when `total` items are cut evenly."""
    return total // n_parts * part + min(part, total % n_parts)
