# The part of the reader that turns each layout of text into cells. Each `read_` function returns
# whether any text was long.

from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy, memset

from hashfold._crew cimport atomic_exchange, atomic_replace, sched_yield
from hashfold._native cimport (
    SHORT_TEXT,
    arena_take,
    keep_text,
    make_short_texts,
    make_text,
    prefetch,
    same_long_text,
)


ctypedef fused Offset:
    int32_t
    int64_t

cdef enum:
    TEXT_AHEAD = 2048  # bytes; a heap's texts usually lie in the order of their rows

cdef struct Text:
    const char* data
    size_t size


cdef inline bint next_text(
    uint64_t* cell, const char* data, size_t size, size_t readable, Text* latest
) noexcept nogil:
    """A long text that repeats the one before takes its cell, and so needs no hash or comparing."""
    cdef uint64_t end, latest_end
    cdef size_t line
    prefetch(<const char*>(<size_t>data + TEXT_AHEAD))
    for line in range(1, (size + 63) // 64):
        prefetch(<const char*>(<size_t>data + TEXT_AHEAD + 64 * line))
    if min(size, latest.size) > SHORT_TEXT:
        memcpy(&end, data + size - 8, 8)
        memcpy(&latest_end, latest.data + latest.size - 8, 8)
        if (end ^ latest_end | size ^ latest.size) == 0 and same_long_text(data, latest.data, size):
            memcpy(cell, cell - 2, 16)
            return True
    latest[0] = Text(data, size)
    return make_text(cell, data, size, readable)


cdef bint read_offsets(
    const Offset* offsets, const Chunk* chunk, int n, uint64_t* words
) noexcept nogil:
    """Each offset is bounded as it is used, since the buffer may be damaged, or changing."""
    cdef const char* heap = chunk.heap
    cdef size_t i, stop, start = offsets[0], heap_size = chunk.heap_size, last = heap_size - 16
    cdef bint has_long = False
    cdef Text latest = Text(NULL, 0)
    cdef Offset sizes = 0, common = -1
    for i in range(<size_t>n):
        sizes |= offsets[i + 1] - offsets[i]
        common &= offsets[i + 1] - offsets[i]
    if 0 <= sizes <= SHORT_TEXT < heap_size and max(start, <size_t>offsets[n]) <= last:
        if sizes == common and start + n * sizes <= last:  # codes and ids: one mask serves all
            make_short_texts(words, heap + start, sizes, n)
        else:
            for i in range(<size_t>n):
                start = min(<size_t>offsets[i], last)
                stop = offsets[i + 1]
                make_short_texts(words + 2 * i, heap + start, stop - start & SHORT_TEXT, 1)
        prefetch_after(<const char*>(<size_t>heap + offsets[0]), <size_t>offsets[n] - offsets[0])
        return False
    for i in range(<size_t>n):
        stop = min(<size_t>offsets[i + 1], heap_size)
        start = min(<size_t>offsets[i], stop)
        has_long |= next_text(words + 2 * i, heap + start, stop - start, heap_size - start, &latest)
    return has_long


cdef bint read_views(const Chunk* chunk, int64_t row, int n, uint64_t* words) noexcept nogil:
    cdef const Text* heaps = <const Text*>chunk.heap
    cdef const uint32_t* view
    cdef size_t i, size, heap, start
    cdef bint has_long = False
    cdef Text latest = Text(NULL, 0)
    for i in range(<size_t>n):
        view = <const uint32_t*>chunk.data + 4 * (row + i)
        size = view[0]
        if size <= 12:  # reading 16 bytes from its text goes into the next view
            make_text(words + 2 * i, <const char*>(view + 1), size, 16 * (n - i) - 4)
            latest.size = 0
            continue
        heap, start = view[2], view[3]
        if heap < chunk.heap_size and start + size <= heaps[heap].size and (
            chunk.validity == NULL or bit_at(chunk.validity, chunk.first_bit + row + i)
        ):
            has_long |= next_text(words + 2 * i, heaps[heap].data + start, size, size, &latest)
        else:  # the view of a null may point anywhere
            words[2 * i] = words[2 * i + 1] = latest.size = 0
    return has_long


cdef inline size_t encode_utf8(const char* points, size_t length, uint8_t* out) noexcept nogil:
    """Lone surrogates are encoded like any other code point. `out` takes 4 bytes for each."""
    cdef size_t i, size = 0
    cdef uint32_t point
    cdef int tail
    for i in range(length):
        memcpy(&point, points + 4 * i, 4)
        if point < 0x80:
            out[size] = point
            size += 1
            continue
        tail = 1 + (point >= 0x800) + (point >= 0x10000)
        out[size] = 0xFF80 >> tail | point >> 6 * tail
        size += 1
        while tail:
            tail -= 1
            out[size] = 0x80 | point >> 6 * tail & 63
            size += 1
    return size


cdef inline size_t unpadded(const void* text, size_t size) noexcept nogil:
    while size and (<const char*>text)[size - 1] == 0:
        size -= 1
    return size


cdef bint read_padded(
    const Reader* reader, const char* data, Py_ssize_t stride, int n, uint64_t* words, Arena* arena
) noexcept nogil:
    """What is kept is a copy, whose own padding is dropped: the array may be changing."""
    cdef size_t size, readable, itemsize = reader.itemsize
    cdef Py_ssize_t i
    cdef const char* item
    cdef uint64_t last
    cdef bint has_long = False
    cdef uint8_t* utf8 = NULL
    cdef uint64_t* cell
    cdef void* copy
    if reader.format == PADDED_UCS4:
        utf8 = <uint8_t*>arena_take(arena, itemsize + 16)
        if utf8 == NULL:
            memset(words, 0, 16 * n)
            return False
    for i in range(n):
        item, size, cell = data + i * stride, itemsize, words + 2 * i
        if reader.format != FIXED_BYTES:
            while size >= 8 and (memcpy(&last, item + size - 8, 8) != NULL and last == 0):
                size -= 8
            size = unpadded(item, size)
        readable = itemsize * (n - i) if <size_t>stride == itemsize else itemsize
        if reader.format == FIXED_BYTES:
            has_long |= make_text(cell, item, size, readable)
        elif reader.format == PADDED_UCS4:
            size = unpadded(utf8, encode_utf8(item, (size + 3) // 4, utf8))
            if make_text(cell, <char*>utf8, size, 16):
                keep_text(cell, arena)
                has_long = True
        elif size <= SHORT_TEXT:
            make_text(cell, item, size, readable)
            (<uint8_t*>cell)[15] = unpadded(cell, size)
        else:
            copy = arena_take(arena, size)
            size = 0 if copy == NULL else unpadded(memcpy(copy, item, size), size)
            has_long |= make_text(cell, <char*>copy, size, size)
    return has_long


cdef bint read_string_dtype(
    const Reader* reader, const char* data, Py_ssize_t stride, int n, uint64_t* words,
    uint8_t* flags, Arena* arena,
) noexcept nogil:
    cdef npy_string_allocator* allocator
    cdef npy_static_string text
    cdef const char* item
    cdef Py_ssize_t i
    cdef bint has_long = False
    # Our own threads wait awake: NumPy's lock would put them to sleep at every batch.
    while not atomic_replace(&reader.chunks.in_use, False, True):
        sched_yield()
    allocator = NpyString_acquire_allocator(reader.string_dtype)
    for i in range(n):
        item = data + i * stride
        if NpyString_load(allocator, <const npy_packed_static_string*>item, &text):
            text.size = 0
            if reader.nullable:
                flags[i] = True
        arena.failed |= text.size >> 32 != 0
        # A short string lies in its 16-byte item. A long one may move once the lock is gone.
        if make_text(words + 2 * i, text.buf, text.size, 16 if text.buf == item else text.size):
            keep_text(words + 2 * i, arena)
            has_long = True
    NpyString_release_allocator(allocator)
    atomic_exchange(&reader.chunks.in_use, False)
    return has_long
