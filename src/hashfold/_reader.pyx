"""Reads any column in place, a batch at a time, as cells: 64-bit numbers or two-word texts."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from hashfold._crew cimport atomic_exchange, atomic_replace, sched_yield
from hashfold._native cimport (
    BATCH,
    SHORT_TEXT,
    SIGN,
    STRIP,
    any_bits,
    arena_take,
    as_float,
    as_word,
    cells_at,
    copy_words,
    keep_text,
    make_short_texts,
    make_text,
    prefetch,
    prefetch_far,
    same_long_text,
)

cnp.import_array()

cdef struct Half:
    uint16_t bits
cdef struct Boolean:
    uint8_t byte

ctypedef fused Number:
    int8_t
    int16_t
    int32_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    Half
    Boolean

ctypedef fused Offset:
    int32_t
    int64_t


cdef inline uint64_t widen(Number value) noexcept nogil:
    cdef int exponent, fraction
    cdef double size
    if Number is Half:
        exponent, fraction = value.bits >> 10 & 31, value.bits & 1023
        if exponent == 31:
            size = NAN if fraction else INFINITY
        else:
            size = ldexp(fraction + 1024 * (exponent > 0), max(exponent, 1) - 25)
        return as_word(-size if value.bits >> 15 else size)
    elif Number is Boolean:
        return value.byte != 0
    elif Number is float:
        return as_word(value)
    else:
        return <uint64_t><int64_t>value


cdef void widen_all(
    Number* kind, const char* data, Py_ssize_t stride, int n, uint64_t* words
) noexcept nogil:
    cdef Number value
    cdef Py_ssize_t i
    if stride == sizeof(Number):  # a constant stride lets the compiler use vectors
        for i in range(n):
            memcpy(&value, data + i * sizeof(Number), sizeof(Number))
            words[i] = widen(value)
    else:
        for i in range(n):
            memcpy(&value, data + i * stride, sizeof(Number))
            words[i] = widen(value)


cdef void read_numbers(
    const Reader* reader, const char* data, Py_ssize_t stride, int n, uint64_t* words
) noexcept nogil:
    cdef char[BATCH * 8] native
    cdef Py_ssize_t i, j, size = reader.itemsize
    if reader.swapped:
        for i in range(n):
            for j in range(size):
                native[i * size + j] = data[i * stride + size - 1 - j]
        data, stride = native, size
    if size == 8:
        widen_all(<uint64_t*>NULL, data, stride, n, words)
    elif reader.format == BOOL:
        widen_all(<Boolean*>NULL, data, stride, n, words)
    elif reader.format == FLOAT and size == 4:
        widen_all(<float*>NULL, data, stride, n, words)
    elif reader.format == FLOAT:
        widen_all(<Half*>NULL, data, stride, n, words)
    elif reader.format == SIGNED and size == 4:
        widen_all(<int32_t*>NULL, data, stride, n, words)
    elif reader.format == SIGNED and size == 2:
        widen_all(<int16_t*>NULL, data, stride, n, words)
    elif reader.format == SIGNED:
        widen_all(<int8_t*>NULL, data, stride, n, words)
    elif size == 4:
        widen_all(<uint32_t*>NULL, data, stride, n, words)
    elif size == 2:
        widen_all(<uint16_t*>NULL, data, stride, n, words)
    else:
        widen_all(<uint8_t*>NULL, data, stride, n, words)


cdef inline bint bit_at(const uint8_t* bits, int64_t index) noexcept nogil:
    return bits[index >> 3] >> (index & 7) & 1


cdef void spread_bits(
    const uint8_t* bits, int64_t first, int n, uint8_t flip, uint8_t* flags
) noexcept nogil:
    cdef int64_t i = 0
    cdef uint64_t eight
    while i < n and (first + i) % 8:
        flags[i] = bit_at(bits, first + i) ^ flip & 1
        i += 1
    while i + 8 <= n:
        eight = <uint8_t>(bits[first + i >> 3] ^ flip) * 0x0101010101010101ULL
        eight = (eight & 0x8040201008040201ULL) + 0x7F7F7F7F7F7F7F7FULL
        eight = eight >> 7 & 0x0101010101010101ULL
        memcpy(flags + i, &eight, 8)
        i += 8
    for i in range(i, n):
        flags[i] = bit_at(bits, first + i) ^ flip & 1


cdef inline void prefetch_after(const char* data, size_t size) noexcept nogil:
    """Ask for the next batch's bytes. The processor loses track of a stream between batches."""
    cdef size_t line
    for line in range(min(size, <size_t>16 * BATCH) // 64 + 1):
        prefetch_far(<const char*>(<size_t>data + size + 64 * line))


cdef inline void prefetch_rows(const Chunk* chunk, int64_t row, int n) noexcept nogil:
    cdef size_t i, address = <size_t>chunk.data + <size_t>row * chunk.stride
    if 0 < chunk.stride <= 16:
        prefetch_after(<const char*>address, n * chunk.stride)
    elif address % 64 < 8:  # of a matrix's columns, one in each cache line
        for i in range(<size_t>n, <size_t>2 * n):
            prefetch_far(<const char*>(address + i * chunk.stride))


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


cdef bint read_values(
    const Reader* reader, const Chunk* chunk, int64_t row, int n, uint64_t* words, uint8_t* flags,
    Arena* arena,
) noexcept nogil:
    """Write the cells of `n` rows of one chunk. True if any is a long text."""
    cdef const char* data = <const char*>(<size_t>chunk.data + <size_t>row * chunk.stride)
    cdef uint8_t[BATCH] truths
    cdef uint64_t number = <size_t>data, step = chunk.stride
    cdef Py_ssize_t i
    if SIGNED <= reader.format <= BOOL:
        read_numbers(reader, data, chunk.stride, n, words)
        if chunk.recoding != NULL:
            for i in range(n):
                words[i] = chunk.recoding[words[i]] if words[i] < chunk.n_codes else -1
    elif reader.format == BITS:
        spread_bits(<const uint8_t*>chunk.data, chunk.first_bit + row, n, 0, truths)
        widen_all(<uint8_t*>NULL, <const char*>truths, 1, n, words)
    elif reader.format == COUNTER:
        for i in range(n):
            words[i] = number
            number += step
    elif reader.format == WORDS or reader.format == TEXT_CELLS:
        for i in range(n):
            memcpy(words + i * reader.width, data + i * chunk.stride, reader.itemsize)
    elif reader.format == LISTS:
        for i in range(n):
            words[2 * i] = <size_t>chunk.heap + (<const int64_t*>data)[i] * reader.itemsize
            words[2 * i + 1] = (<const int64_t*>data)[i + 1] - (<const int64_t*>data)[i]
    elif reader.format == OFFSETS and reader.itemsize == 4:
        return read_offsets(<const int32_t*>data, chunk, n, words)
    elif reader.format == OFFSETS:
        return read_offsets(<const int64_t*>data, chunk, n, words)
    elif reader.format == VIEWS:
        return read_views(chunk, row, n, words)
    elif reader.format == STRING_DTYPE:
        return read_string_dtype(reader, data, chunk.stride, n, words, flags, arena)
    elif reader.format != NOTHING:
        return read_padded(reader, data, chunk.stride, n, words, arena)
    return False


cdef void read_flags(const Chunk* chunk, int64_t row, int n, uint8_t* flags) noexcept nogil:
    cdef int64_t i
    cdef const uint8_t* mask = chunk.mask
    if mask != NULL and chunk.mask_stride == 1:  # a constant stride lets the compiler use vectors
        for i in range(n):
            flags[i] = mask[row + i] != 0
    elif mask != NULL:
        for i in range(n):
            flags[i] = chunk.mask[(row + i) * chunk.mask_stride] != 0
    elif chunk.validity == NULL:
        memset(flags, 0, n)
    else:
        spread_bits(chunk.validity, chunk.first_bit + row, n, 0xFF, flags)


cdef bint may_have_blanks(Blank blank, const uint64_t* words, size_t n) noexcept nogil:
    """Far quicker than flagging each row, and pandas' columns seldom have any."""
    cdef double[STRIP] totals
    cdef double total = 0
    cdef size_t i, j
    if blank != BLANK_NAN:  # NaT is negative too
        return any_bits(words, n) >> 63
    memset(totals, 0, sizeof(totals))
    for i in range(n // STRIP):
        for j in range(STRIP):
            totals[j] += as_float(words[i * STRIP + j])
    for j in range(STRIP):
        total += totals[j]
    for i in range(n - n % STRIP, n):
        total += as_float(words[i])
    return total != total


cdef bint flag_blanks(Blank blank, const uint64_t* words, int n, uint8_t* flags) noexcept nogil:
    """Add the rows whose value means "missing". True if any row is missing."""
    cdef int i
    cdef uint8_t any_missing = 0
    if blank == BLANK_NAN:
        for i in range(n):
            flags[i] |= as_float(words[i]) != as_float(words[i])
    elif blank == BLANK_NAT:
        for i in range(n):
            flags[i] |= words[i] == SIGN
    elif blank == BLANK_NEGATIVE:
        for i in range(n):
            flags[i] |= words[i] >> 63
    for i in range(n):
        any_missing |= flags[i]
    return any_missing


cdef inline const Chunk* chunk_at(const Reader* reader, int64_t row) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = reader.n_chunks - 1
    while low < high:
        middle = (low + high) // 2
        if reader.chunks[middle].stop <= row:
            low = middle + 1
        else:
            high = middle
    return reader.chunks + low


cdef inline bint holds_cells(const Reader* reader, const Chunk* chunk) noexcept nogil:
    return (
        (reader.format == WORDS or reader.format == TEXT_CELLS
         or SIGNED <= reader.format <= FLOAT and reader.itemsize == 8)
        and <size_t>chunk.stride == reader.itemsize
        and <size_t>chunk.data % 8 == 0
        and not reader.swapped
        and chunk.recoding == NULL
    )


cdef void read_entries(
    const Reader* reader, int64_t start, int n, uint64_t* words, uint8_t* flags
) noexcept nogil:
    cdef const uint64_t* entries = reader.entries
    cdef size_t i, width = reader.width, last = reader.last_entry
    cdef uint64_t[BATCH] buffer
    cdef Cells codes
    read_cells(reader.codes, start, n, buffer, flags, NULL, &codes)
    for i in range(<size_t>n):
        copy_words(words + i * width, entries + min(codes.values[i], last) * width, width)


cdef void read_chunks(
    const Reader* reader, int64_t start, int n, uint64_t* words, uint8_t* flags, Arena* arena,
    Cells* cells,
) noexcept nogil:
    cdef const Chunk* chunk = chunk_at(reader, start)
    cdef int step, done = 0
    cdef int64_t row
    if reader.format != NOTHING and reader.format != COUNTER:
        cells.upcoming = <size_t>chunk.data + <size_t>(start + n - chunk.start) * chunk.stride
        cells.upcoming_row_bytes = chunk.stride
    while done < n:
        row = start + done - chunk.start
        step = min(n - done, chunk.stop - start - done)
        if reader.nullable:
            read_flags(chunk, row, step, flags + done)
        if step == n and holds_cells(reader, chunk):
            cells.values = <const uint64_t*>chunk.data + row * reader.width
        else:
            cells.has_long |= read_values(
                reader, chunk, row, step, words + done * reader.width, flags + done, arena
            )
            if reader.format != NOTHING and reader.format != COUNTER:
                prefetch_rows(chunk, row, step)
        done += step
        chunk += 1


cdef void read_cells(
    const Reader* reader, int64_t start, int n, uint64_t* words, uint8_t* flags, Arena* arena,
    Cells* cells,
) noexcept nogil:
    """Point `cells` at up to BATCH rows: where they lie if possible, else at copies in `words`."""
    cdef uint64_t tags = 0
    cdef int i
    cells[0] = cells_at(words, reader.width, False)
    if reader.codes == NULL:
        read_chunks(reader, start, n, words, flags, arena, cells)
    else:
        read_entries(reader, start, n, words, flags)
    if reader.format == TEXT_CELLS:
        for i in range(n):
            tags |= cells.values[2 * i + 1]
        cells.has_long = tags >> 56 > SHORT_TEXT
    cdef Blank blank = reader.blank
    if blank != NO_BLANK and not may_have_blanks(blank, cells.values, n):
        blank = NO_BLANK
    if reader.nullable and flag_blanks(blank, cells.values, n, flags):
        cells.missing = flags
