"""Describes a column's memory to the reader, and keeps that memory alive."""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset
from numpy cimport PyArray_StringDTypeObject

from hashfold._native cimport BATCH, Cells, arena_clear
from hashfold._reader cimport (
    BLANK_NEGATIVE,
    BOOL,
    FLOAT,
    LISTS,
    NO_BLANK,
    NOTHING,
    PADDED_BYTES,
    PADDED_UCS4,
    SIGNED,
    STRING_DTYPE,
    TEXT_CELLS,
    UNSIGNED,
    WORDS,
    Blank,
    Format,
    read_cells,
)

import numpy as np

cnp.import_array()


cdef class Memory:
    """Owns the bytes that text cells point to."""

    def __dealloc__(self):
        arena_clear(&self.arena)


cdef class Source:
    """Where a column's chunks lie and how they are encoded. It keeps their owners alive."""

    def __cinit__(self, Format format, size_t itemsize, Blank blank=NO_BLANK):
        self.owners = []
        self.reader.format = format
        self.reader.itemsize = itemsize
        self.reader.blank = blank
        self.reader.nullable = blank != NO_BLANK
        if format == WORDS:
            self.reader.width = itemsize // 8
        elif format != NOTHING:
            self.reader.width = 2 if format >= LISTS else 1

    def __dealloc__(self):
        free(self.reader.chunks)

    def __len__(self):
        return self.length

    @property
    def nullable(self):
        return self.reader.nullable

    cdef Chunk* add_chunk(self, int64_t length, owner) except NULL:
        cdef Py_ssize_t n = self.reader.n_chunks
        cdef Chunk* chunk
        if n & (n + 1) == 0:
            chunk = <Chunk*>realloc(self.reader.chunks, (2 * n + 1) * sizeof(Chunk))
            if chunk == NULL:
                raise MemoryError
            self.reader.chunks = chunk
        self.owners.append(owner)
        chunk = <Chunk*>memset(self.reader.chunks + n, 0, sizeof(Chunk))
        chunk.start = self.length
        chunk.stop = self.length = self.length + length
        self.reader.n_chunks += 1
        return chunk

    cdef Source copy(self):
        cdef Source copy = Source(self.reader.format, self.reader.itemsize, self.reader.blank)
        cdef const Chunk* chunk
        for i in range(self.reader.n_chunks):
            chunk = self.reader.chunks + <Py_ssize_t>i
            copy.add_chunk(chunk.stop - chunk.start, None)[0] = chunk[0]
            copy.reader.chunks[i].in_use = False
        copy.owners.append(self)
        copy.length, copy.reader.codes = self.length, self.reader.codes
        copy.reader.entries, copy.reader.last_entry = self.reader.entries, self.reader.last_entry
        copy.reader.swapped = self.reader.swapped
        copy.reader.nullable = self.reader.nullable
        copy.reader.string_dtype = self.reader.string_dtype
        return copy

    def add(
        self, owner, int64_t length, size_t data, Py_ssize_t stride, size_t validity=0,
        int64_t first_bit=0, size_t heap=0, size_t heap_size=0,
    ):
        """Add a chunk, by the addresses of buffers that `owner` keeps alive."""
        if length == 0:
            return
        cdef Chunk* chunk = self.add_chunk(length, owner)
        chunk.data, chunk.stride = <const char*>data, stride
        chunk.validity, chunk.first_bit = <const uint8_t*>validity, first_bit
        chunk.heap, chunk.heap_size = <const char*>heap, heap_size
        self.reader.nullable |= validity != 0

    def with_blank(self, Blank blank):
        """The same column, in which `blank` values are missing too."""
        cdef Source copy = self.copy()
        copy.reader.blank, copy.reader.nullable = blank, True
        return copy

    def presence(self):
        """A source that tells which rows are missing, and reads no more than that takes."""
        if self.reader.blank != NO_BLANK or self.reader.format == STRING_DTYPE:
            return self
        cdef Source copy = self.copy()
        copy.reader.format, copy.reader.width = NOTHING, 0
        return copy

    def without_flags(self):
        """A source that is not nullable if no row is missing, where that is quick to read."""
        cdef uint64_t[2 * BATCH] words
        cdef uint8_t[BATCH] flags
        cdef int64_t start = 0
        cdef Cells cells
        cells.missing = NULL
        if not (self.reader.nullable and (self.reader.width == 1 or self.reader.codes != NULL)):
            return self
        with nogil:
            while start < self.length and cells.missing == NULL:
                read_cells(
                    &self.reader, start, min(self.length - start, BATCH), words, flags, NULL, &cells
                )
                start += BATCH
        if cells.missing != NULL:
            return self
        cdef Source copy = self.with_blank(NO_BLANK)
        copy.reader.nullable = False
        return copy

    def recoded(self, list recodings):
        """Integers looked up in one int64 array for each chunk. A negative result is missing."""
        cdef Source copy = self.with_blank(BLANK_NEGATIVE)
        cdef const int64_t[::1] recoding
        for i, recoding in zip(range(self.reader.n_chunks), recodings, strict=True):
            copy.owners.append(recoding)
            copy.reader.chunks[i].recoding = &recoding[0]
            copy.reader.chunks[i].n_codes = len(recoding)
        return copy

    def looked_up(self, const uint64_t[:, ::1] entries, bint is_text, owner):
        """The cells that these recoded integers stand for. There must be an entry."""
        cdef Source source = Source(TEXT_CELLS if is_text else WORDS, 8 * entries.shape[1])
        source.owners += [self, entries, owner]
        source.length, source.reader.codes = self.length, &self.reader
        source.reader.entries, source.reader.last_entry = &entries[0, 0], len(entries) - 1
        source.reader.nullable = True
        return source

    def load(self):
        """Copy out `(cells, missing or None, owner of the cells' text)`."""
        cdef size_t width = self.reader.width
        cdef cnp.ndarray words = np.empty((self.length, width), np.uint64)
        cdef cnp.ndarray flags = np.zeros(self.length if self.reader.nullable else 0, bool)
        cdef Memory memory = Memory()
        cdef uint8_t[BATCH] unused
        cdef uint64_t* out
        cdef Cells cells
        cdef int64_t start = 0
        cdef int n
        cdef bint any_missing = False
        with nogil:
            while start < self.length:
                n = min(self.length - start, BATCH)
                out = <uint64_t*>words.data + start * width
                read_cells(
                    &self.reader, start, n, out,
                    <uint8_t*>flags.data + start if self.reader.nullable else unused,
                    &memory.arena, &cells,
                )
                if cells.values != out:
                    memcpy(out, cells.values, 8 * n * width)
                any_missing |= cells.missing != NULL
                start += n
        if memory.arena.failed:
            raise MemoryError("out of memory for text")
        return words, flags if any_missing else None, (self, memory)


def array_source(cnp.ndarray data, cnp.ndarray missing, Blank blank, bint is_text, owner):
    """The source for a NumPy array. Rows of a 2-D array are cells, and so are structured items."""
    cdef cnp.dtype dtype = data.descr
    cdef char kind = dtype.kind
    cdef size_t itemsize = cnp.PyArray_ITEMSIZE(data)
    cdef Format format
    if data.ndim == 2:
        format, itemsize = TEXT_CELLS if is_text else WORDS, 8 * data.shape[1]
    elif kind in b"iMm":
        format = SIGNED
    elif kind in b"ufb":
        format = UNSIGNED if kind == b"u" else FLOAT if kind == b"f" else BOOL
    elif kind in b"USV":
        format = PADDED_UCS4 if kind == b"U" else PADDED_BYTES if kind == b"S" else WORDS
    elif kind == b"T":
        format = STRING_DTYPE
    else:
        raise TypeError(f"dtype {dtype} cannot be read as cells")
    cdef Source source = Source.__new__(Source, format, itemsize, blank)
    source.reader.swapped = cnp.PyArray_ISBYTESWAPPED(data)
    if format == STRING_DTYPE:
        source.reader.string_dtype = <PyArray_StringDTypeObject*>dtype
        source.reader.nullable = hasattr(dtype, "na_object")
    cdef Chunk* chunk = source.add_chunk(data.shape[0], (data, missing, owner, dtype))
    chunk.data, chunk.stride = data.data, data.strides[0]
    if missing is not None:
        chunk.mask, chunk.mask_stride = <const uint8_t*>missing.data, missing.strides[0]
        source.reader.nullable = True
    return source
