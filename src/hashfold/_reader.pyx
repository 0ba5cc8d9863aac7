"""Reads any column in place, a batch at a time, as cells: 64-bit numbers or two-word texts."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from hashfold._native cimport (
    BATCH,
    SHORT_TEXT,
    SIGN,
    STRIP,
    any_bits,
    as_float,
    as_word,
    cells_at,
    copy_words,
    prefetch_far,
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


include "_reader_text.pxi"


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
