"""Key columns to packed words, and back."""

from libc.stdint cimport uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from hashfold._native cimport (
    ALL_ONES,
    BATCH,
    STRIP,
    any_bits,
    canonical_float,
    cells_at,
    lowest_bit,
    pack_flags,
)
from hashfold._reader cimport read_cells

cdef uint64_t stand_in = 0xFFFD9C3A7E1DB647ULL  # as a float, a NaN that is not the canonical one


cdef class Layout:
    """How key columns are packed. `fields` are those of `engine.layout`."""

    def __cinit__(self, fields, int width, int n_texts, size_t direct_size, extents):
        cdef Field* field
        self.packing = Packing(<Field*>calloc(len(fields), sizeof(Field)), len(fields), width, 0)
        if self.packing.fields == NULL:
            raise MemoryError
        for i, given in enumerate(fields):
            field = self.packing.fields + <int>i
            field.kind, field.bits, field.base = ord(given.kind), given.bits, given.base % 2**64
            field.word, field.shift = given.place
            field.flag_word, field.flag_shift = given.flag
            field.size_bits, field.window_start = given.size_bits, given.window_start
            field.fixed_mask[1], field.fixed_mask[0] = divmod(given.fixed_mask, 2**64)
            field.fixed[1], field.fixed[0] = divmod(given.base & given.fixed_mask, 2**64)
            self.packing.is_shared |= field.shift > 0 or field.flag_word >= 0
        self.n_texts, self.direct_size, self.extents = n_texts, direct_size, extents

    def __dealloc__(self):
        free(self.packing.fields)

    @property
    def width(self):
        return self.packing.width


cdef inline uint64_t too_wide(const Field* field) noexcept nogil:
    return 0 if field.bits == 64 else ALL_ONES << field.bits


cdef inline uint64_t strays(const Field* field, uint64_t low, uint64_t high) noexcept nogil:
    return low & field.fixed_mask[0] ^ field.fixed[0] | high & field.fixed_mask[1] ^ field.fixed[1]


cdef inline uint64_t number_texts(
    Field field, const uint64_t* cells, size_t n, uint64_t* codes
) noexcept nogil:
    """A text that breaks the pattern gets all ones, and then so does the result."""
    cdef size_t i, word, size_bits = field.size_bits, first_byte = min(field.window_start // 8, 8)
    cdef uint64_t bits, window = ~too_wide(&field) >> size_bits
    cdef uint64_t[STRIP] fixed, changed
    cdef int shift = field.window_start - 8 * first_byte
    for word in range(STRIP):
        fixed[word], changed[word] = field.fixed[word % 2], 0
    for i in range(2 * n // STRIP):
        for word in range(STRIP):
            changed[word] |= cells[i * STRIP + word] ^ fixed[word]
    for word in range(2 * n % STRIP):
        changed[word] |= cells[2 * n - 2 * n % STRIP + word] ^ fixed[word]
    for i in range(n):
        memcpy(&bits, <const char*>(cells + 2 * i) + first_byte, 8)
        codes[i] = bits >> shift & window
    if size_bits:
        for i in range(n):
            codes[i] = codes[i] << 4 | cells[2 * i + 1] >> 56 & 15
    bits = 0
    for word in range(STRIP):
        bits |= changed[word] & field.fixed_mask[word % 2]
    if bits == 0:
        return 0
    for i in range(n):
        codes[i] |= -<uint64_t>(strays(&field, cells[2 * i], cells[2 * i + 1]) != 0)
    return ALL_ONES


cdef inline void spell_text(const Field* field, uint64_t code, uint64_t* cell) noexcept nogil:
    cdef uint64_t window = code >> field.size_bits, start = field.window_start % 64
    cell[0] = field.fixed[0]
    cell[1] = field.fixed[1] | (code ^ window << field.size_bits) << 56
    if field.window_start >= 64:
        cell[1] |= window << start
    else:
        cell[0] |= window << start
        cell[1] |= window >> 1 >> 63 - start


cdef uint64_t number_rows(
    const Field* field, const uint64_t* values, size_t n, uint64_t* codes
) noexcept nogil:
    """Turn each cell into the number that its field stores. Returns them all, ored."""
    cdef uint64_t base = field.base
    cdef size_t i
    if field.kind == b"s":
        return number_texts(field[0], values, n, codes)
    if field.kind == b"f":
        for i in range(n):
            codes[i] = canonical_float(values[i])
        return 0
    if base or values != codes:  # a copy even of base 0: another thread may change the input
        for i in range(n):
            codes[i] = values[i] - base
    return 0 if field.bits == 64 else any_bits(codes, n)


cdef inline void place(
    const uint64_t* codes, int n, int shift, uint64_t* words, size_t width, bint is_shared
) noexcept nogil:
    cdef size_t i
    if not is_shared:
        for i in range(<size_t>n):
            words[i * width] = codes[i]
    elif width == 1:  # a constant stride lets the compiler use vectors
        for i in range(<size_t>n):
            words[i] |= codes[i] << shift
    else:
        for i in range(<size_t>n):
            words[i * width] |= codes[i] << shift


cdef bint can_misfit(const Packing* packing, const Reader** readers) noexcept nogil:
    cdef const Field* field
    cdef int i
    for i in range(packing.n_fields):
        field = packing.fields + i
        if field.bits < 64 or (field.flag_word == STAND_IN and field.kind == b"i") or (
            field.flag_word == NO_FLAG and readers[i].nullable
        ):
            return True
    return False


cdef struct Gaps:
    # The rows whose key is missing. They are usually few, so patching them beats masking all.
    size_t count
    uint16_t[BATCH] rows


cdef void list_gaps(uint8_t* flags, size_t n, Gaps* gaps) noexcept nogil:
    """`flags` must have room for a whole batch."""
    cdef size_t start, count = 0
    cdef uint64_t bits
    memset(flags + n, 0, -n % 64)
    for start in range(0, n, 64):
        bits = pack_flags(flags + start)
        while bits:
            gaps.rows[count] = start + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    gaps.count = count


cdef inline void fill_gaps(
    const Gaps* gaps, uint64_t* words, size_t width, uint64_t value
) noexcept nogil:
    cdef size_t i
    for i in range(gaps.count):
        words[gaps.rows[i] * width] = value


cdef inline bint is_misfit(const Field* field, uint64_t code) noexcept nogil:
    return code & too_wide(field) != 0 or field.flag_word == STAND_IN and code == stand_in


cdef bint number_keys(
    const Field* field, const Cells* cells, const Gaps* gaps, int n, uint64_t* codes,
    uint8_t* misfits,
) noexcept nogil:
    cdef uint64_t seen = number_rows(field, cells.values, n, codes), clash = 0
    cdef size_t i
    fill_gaps(gaps, codes, 1, 0)
    if seen & too_wide(field) and gaps.count:  # anything may lie beneath a mask
        seen = any_bits(codes, n)
    if field.flag_word == STAND_IN and field.kind != b"f":
        for i in range(<size_t>n):
            clash |= -<uint64_t>(codes[i] == stand_in)
    if seen & too_wide(field) or clash:
        if misfits == NULL:
            return False
        for i in range(<size_t>n):
            misfits[i] |= is_misfit(field, codes[i])
            codes[i] &= ~too_wide(field)
    if field.flag_word == STAND_IN:
        fill_gaps(gaps, codes, 1, stand_in)
    return True


cdef bint encode_keys(
    const Packing* packing, const Reader** readers, int64_t start, int n, uint64_t* words,
    Arena* arena, Cells* keys, uint8_t* misfits,
) noexcept nogil:
    """Point `keys` at the packed keys of `n` rows. False if one does not fit the layout.

    A look-up passes `misfits`, in which such rows are flagged instead. Keys of one word may be
    left in the input, which another thread can change: whoever keeps one must read it only once.
    """
    cdef uint64_t[2 * BATCH] buffer
    cdef uint64_t[BATCH] numbers
    cdef uint8_t[BATCH] flags
    cdef const Field* field = packing.fields
    cdef size_t i, width = packing.width
    cdef Cells cells
    cdef Gaps gaps
    cdef uint64_t* codes
    cdef int column
    # A key that is one field is written once, or not at all.
    cdef bint is_whole, alone = packing.n_fields == 1 and field.flag_word <= 0
    keys[0] = cells_at(words, width, False)
    if packing.is_shared and not alone:
        memset(words, 0, 8 * n * width)

    for column in range(packing.n_fields):
        field = packing.fields + column
        is_whole = field.kind == b"T" or (
            field.kind == b"i" and field.bits == 64 and field.flag_word == NO_FLAG
        )
        codes = words if alone else <uint64_t*>numbers
        if field.kind == b"s" or field.kind == b"T" and not alone:
            read_cells(readers[column], start, n, buffer, flags, arena, &cells)
        else:
            read_cells(readers[column], start, n, codes, flags, arena, &cells)
        keys.has_long |= cells.has_long and field.kind == b"T"
        if cells.upcoming_row_bytes > keys.upcoming_row_bytes:
            keys.upcoming, keys.upcoming_row_bytes = cells.upcoming, cells.upcoming_row_bytes
        gaps.count = 0
        if cells.missing != NULL:
            list_gaps(flags, n, &gaps)
        if gaps.count and field.flag_word == NO_FLAG:
            if misfits == NULL:
                return False
            for i in range(gaps.count):
                misfits[gaps.rows[i]] = True

        if alone and is_whole and (gaps.count == 0 or cells.values == words):
            keys.values = cells.values
        elif field.kind == b"T":
            for i in range(<size_t>n):
                memcpy(words + i * width + field.word, cells.values + 2 * i, 16)
        elif is_whole:
            place(cells.values, n, 0, words + field.word, width, False)
        elif not number_keys(field, &cells, &gaps, n, codes, misfits):
            return False
        elif not alone:
            place(codes, n, field.shift, words + field.word, width, packing.is_shared)

        if field.kind == b"T":
            fill_gaps(&gaps, words + field.word, width, ALL_ONES)  # no empty text has such bytes
            fill_gaps(&gaps, words + field.word + 1, width, 0)
        elif field.flag_word >= 0:
            for i in range(gaps.count):
                words[gaps.rows[i] * width + field.flag_word] |= 1ULL << field.flag_shift
    return True


cdef void decode_keys(
    const Field* field, const uint64_t* keys, size_t width, int n, char* out, size_t itemsize,
    uint8_t* missing,
) noexcept nogil:
    """Write one column of `n` keys, as text cells or as numbers of `itemsize` bytes."""
    cdef uint64_t[BATCH] narrow
    cdef uint64_t* values = <uint64_t*>out if itemsize >= 8 else narrow
    cdef uint64_t mask = ~too_wide(field), base = field.base
    cdef Field local = field[0]
    cdef int shift = field.shift
    cdef size_t i
    if field.flag_word >= 0:
        for i in range(<size_t>n):
            missing[i] = keys[i * width + field.flag_word] >> field.flag_shift & 1
    keys += field.word
    if field.flag_word == STAND_IN:
        for i in range(<size_t>n):
            if field.kind == b"T":
                missing[i] = keys[i * width] == ALL_ONES and keys[i * width + 1] == 0
            else:
                missing[i] = keys[i * width] == stand_in
    if field.kind == b"T":
        for i in range(<size_t>n):
            memcpy(values + 2 * i, keys + i * width, 16)
            if field.flag_word == STAND_IN and missing[i]:
                values[2 * i] = 0
    elif field.kind == b"s":
        for i in range(<size_t>n):
            spell_text(&local, keys[i * width] >> shift & mask, values + 2 * i)
    else:
        for i in range(<size_t>n):
            values[i] = (keys[i * width] >> shift & mask) + base
    if itemsize == 4:
        for i in range(<size_t>n):
            (<uint32_t*>out)[i] = narrow[i]
    elif itemsize == 2:
        for i in range(<size_t>n):
            (<uint16_t*>out)[i] = narrow[i]
    elif itemsize == 1:
        for i in range(<size_t>n):
            out[i] = narrow[i]
