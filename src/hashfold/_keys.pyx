"""Key columns to packed words, and back."""

from libc.stdint cimport INT64_MAX, INT64_MIN, uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from hashfold._native cimport ALL_ONES, BATCH, arena_clear, canonical_float, is_long, text_size
from hashfold._reader cimport TEXT_CELLS, read_cells
from hashfold._source cimport Source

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
    Field field, const uint64_t* cells, int n, uint64_t* codes
) noexcept nogil:
    """A text that breaks the pattern gets all ones, and then so does the result."""
    cdef size_t i, size_bits = field.size_bits, first_byte = min(field.window_start // 8, 8)
    cdef uint64_t bits, window = ~too_wide(&field) >> size_bits
    cdef uint64_t all_low = ALL_ONES, all_high = ALL_ONES, any_low = 0, any_high = 0
    cdef int shift = field.window_start - 8 * first_byte
    for i in range(<size_t>n):
        memcpy(&bits, <const char*>(cells + 2 * i) + first_byte, 8)
        codes[i] = bits >> shift & window
        all_low &= cells[2 * i]
        all_high &= cells[2 * i + 1]
        any_low |= cells[2 * i]
        any_high |= cells[2 * i + 1]
    if size_bits:
        for i in range(<size_t>n):
            codes[i] = codes[i] << 4 | cells[2 * i + 1] >> 56 & 15
    if not strays(&field, all_low, all_high) | strays(&field, any_low, any_high):
        return 0
    for i in range(<size_t>n):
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
    const Field* field, const Cells* cells, int n, uint64_t* codes
) noexcept nogil:
    """Turn each cell into the number that its field stores. Returns them all, ored."""
    cdef const uint64_t* values = cells.values
    cdef uint64_t seen = 0, base = field.base
    cdef size_t i
    if field.kind == b"f":
        for i in range(<size_t>n):
            codes[i] = canonical_float(values[i])
    elif field.kind == b"s":
        seen = number_texts(field[0], values, n, codes)
    else:
        for i in range(<size_t>n):
            codes[i] = values[i] - base
            seen |= codes[i]
    if cells.missing != NULL:
        seen = 0
        for i in range(<size_t>n):
            codes[i] &= <uint64_t>cells.missing[i] - 1
            seen |= codes[i]
    return seen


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


cdef inline bint put_stand_ins(
    uint64_t* codes, const uint8_t* missing, int n, uint8_t* misfits
) noexcept nogil:
    """False if a real key is the stand-in."""
    cdef uint64_t clash = 0
    cdef size_t i
    for i in range(<size_t>n):
        clash |= codes[i] == stand_in
    if clash and misfits != NULL:
        for i in range(<size_t>n):
            misfits[i] |= codes[i] == stand_in
    if missing != NULL:
        for i in range(<size_t>n):
            codes[i] |= stand_in & -<uint64_t>missing[i]
    return not clash or misfits != NULL


cdef inline void place_texts(
    const Cells* cells, int n, uint64_t* words, size_t width
) noexcept nogil:
    cdef const uint64_t* values = cells.values
    cdef const uint8_t* missing = cells.missing
    cdef uint64_t keep
    cdef size_t i
    if missing == NULL:
        for i in range(<size_t>n):
            memcpy(words + i * width, values + 2 * i, 16)
        return
    for i in range(<size_t>n):
        keep = <uint64_t>missing[i] - 1
        words[i * width] = values[2 * i] & keep | ~keep  # no empty text has such bytes
        words[i * width + 1] = values[2 * i + 1] & keep


cdef bint encode_keys(
    const Packing* packing, const Reader** readers, int64_t start, int n, uint64_t* words,
    Arena* arena, Cells* keys, uint8_t* misfits,
) noexcept nogil:
    """Point `keys` at the packed keys of `n` rows. False if one does not fit the layout.

    A look-up passes `misfits`, in which such rows are flagged instead.
    """
    cdef uint64_t[2 * BATCH] buffer
    cdef uint64_t[BATCH] numbers
    cdef uint8_t[BATCH] flags
    cdef const Field* field = packing.fields
    cdef size_t i, width = packing.width
    cdef uint64_t overflow
    cdef Cells cells
    cdef int column
    # A key that is one field and nothing else is written once, or not at all.
    cdef bint alone = packing.n_fields == 1 and field.flag_word < 0
    cdef bint as_read = alone and (
        field.kind == b"T" or field.kind == b"i" and field.bits == 64 and field.flag_word == NO_FLAG
    )
    cdef uint64_t* codes = numbers
    keys[0] = Cells(words, width, NULL, 0, False, 0)
    if alone:
        codes = words
    elif packing.is_shared:
        memset(words, 0, 8 * n * width)

    for column in range(packing.n_fields):
        field = packing.fields + column
        read_cells(readers[column], start, n, words if as_read else buffer, flags, arena, &cells)
        if cells.missing != NULL and field.flag_word >= 0:
            for i in range(<size_t>n):
                words[i * width + field.flag_word] |= <uint64_t>flags[i] << field.flag_shift
        elif cells.missing != NULL and field.flag_word == NO_FLAG:
            if misfits == NULL:
                return False
            for i in range(<size_t>n):
                misfits[i] |= flags[i]

        if field.kind == b"T":
            keys.has_long |= cells.has_long
        if as_read and (cells.missing == NULL or field.kind != b"T"):
            keys.values, keys.ahead = cells.values, cells.ahead
        elif field.kind == b"T":
            place_texts(&cells, n, words + field.word, width)
        else:
            overflow = too_wide(field)
            if number_rows(field, &cells, n, codes) & overflow:
                if misfits == NULL:
                    return False
                for i in range(<size_t>n):
                    misfits[i] |= codes[i] & overflow != 0
                    codes[i] &= ~overflow
            if field.flag_word == STAND_IN and not put_stand_ins(codes, cells.missing, n, misfits):
                return False
            if not alone:
                place(codes, n, field.shift, words + field.word, width, packing.is_shared)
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


def text_load(Source source, int64_t start):
    """The bytes of long text in an average row, going by the batch at `start`."""
    cdef uint64_t[2 * BATCH] words
    cdef uint8_t[BATCH] flags
    cdef Arena arena = Arena(NULL, 0, 0, NULL, False)
    cdef Cells cells
    cdef int i, n = min(source.length - start, 128)
    cdef size_t total = 0
    if source.reader.format < TEXT_CELLS or n <= 0:
        return 0
    read_cells(&source.reader, start, n, words, flags, &arena, &cells)
    for i in range(n):
        total += is_long(cells.values + 2 * i) * (text_size(cells.values + 2 * i) + 7)
    arena_clear(&arena)
    return total // n


def measure(Source source, int64_t start, int n_samples):
    """Sample a column from `start` on: `(least, greatest, any missing)`.

    For text, those are the cells anded and ored, as numbers of 128 bits.
    The batch at `start` is read whole, so a layout made for the answer always makes progress.
    """
    cdef uint64_t[2 * BATCH] words
    cdef uint8_t[BATCH] flags
    cdef Arena arena = Arena(NULL, 0, 0, NULL, False)
    cdef Cells cells
    cdef int64_t row, value, least = INT64_MAX, greatest = INT64_MIN
    cdef int64_t spare = max(source.length - start - 32, 0)
    cdef uint64_t[2] anded = [ALL_ONES, ALL_ONES], ored = [0, 0]
    cdef size_t word
    cdef int i, n, sample
    cdef bint any_missing = False
    for sample in range(n_samples + 1):
        row = start + <int64_t>(<double>spare * sample / max(n_samples, 1))
        n = min(source.length - row, 32 if sample else BATCH)
        if n <= 0:
            break
        read_cells(&source.reader, row, n, words, flags, &arena, &cells)
        any_missing |= cells.missing != NULL
        for i in range(n):
            if cells.missing != NULL and flags[i]:
                continue
            value = cells.values[i * cells.stride]
            least, greatest = min(least, value), max(greatest, value)
            for word in range(cells.stride):
                anded[word] &= cells.values[i * cells.stride + word]
                ored[word] |= cells.values[i * cells.stride + word]
    arena_clear(&arena)
    if source.reader.width == 2:
        return <object>anded[1] << 64 | anded[0], <object>ored[1] << 64 | ored[0], any_missing
    return least, greatest, any_missing
