"""What a few rows of a column say about the rest."""

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t, uint64_t

from hashfold._native cimport ALL_ONES, BATCH, Arena, Cells, arena_clear, is_long, text_size
from hashfold._reader cimport TEXT_CELLS, read_cells
from hashfold._source cimport Source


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
