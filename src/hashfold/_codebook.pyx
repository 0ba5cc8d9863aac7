"""Numbers for Python keys.

A dict would wait for each key's cache misses in turn. Here a batch's hashes go through the core
table together, and only then are objects compared. A key whose hash belongs to another key tries
the next word of a fixed sequence, so each key owns one word, and that word's id numbers it.
"""

from cpython.object cimport Py_EQ, PyObject, PyObject_Hash, PyObject_RichCompareBool
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc

from hashfold._core cimport assign_ids, build_index, drop_index, find_ids
from hashfold._native cimport Arena, Cells, cells_at, prefetch
from hashfold._objects cimport canonical
from hashfold._probe cimport KeyShape, KeyTable

import os

import numpy as np

cdef enum:
    RUN = 64  # keys whose objects are fetched together

cdef uint64_t seed = int.from_bytes(os.urandom(8), "little")
cdef KeyShape shape = KeyShape(1, 0, seed, 1 << 17, 0, False)
cdef str NO_ROOM = "out of memory for the keys"


cdef inline void prefetch_parts(PyObject* key) noexcept:
    if type(<object>key) is tuple and len(<tuple>key) >= 2:
        prefetch(PySequence_Fast_ITEMS(<object>key)[0])
        prefetch(PySequence_Fast_ITEMS(<object>key)[1])


cdef class Codebook:
    """Numbers Python keys in first-seen order. Keys with equal `rule(key)` share a number."""

    cdef KeyTable table
    cdef size_t capacity
    cdef object rule
    cdef list forms  # what is compared
    cdef readonly list keys

    def __cinit__(self, rule=None):
        self.rule, self.forms, self.keys, self.capacity = rule, [], [], 16
        self.table.shape = &shape
        self.table.keys = <uint64_t*>calloc(self.capacity, sizeof(uint64_t))
        if self.table.keys == NULL:
            raise MemoryError(NO_ROOM)

    def __dealloc__(self):
        drop_index(&self.table)
        free(self.table.keys)

    cdef form_of(self, key):
        return canonical(key if self.rule is None or key is None else self.rule(key))

    cdef int find(self, const uint64_t* words, int n, uint32_t* ids) except -1:
        cdef Cells cells = cells_at(words, 1, False)
        if not build_index(&self.table, 0):
            raise MemoryError(NO_ROOM)
        find_ids(&self.table, &cells, n, ids, False)
        return 0

    cdef int claim(self, uint64_t word, uint32_t* id) except -1:
        cdef Cells cells = cells_at(&word, 1, False)
        cdef Arena unused = Arena(NULL, 0, 0, NULL, False)
        cdef void* words
        if self.table.count + <size_t>2 > self.capacity:
            words = realloc(self.table.keys, 2 * self.capacity * sizeof(uint64_t))
            if words == NULL:
                raise MemoryError(NO_ROOM)
            self.table.keys, self.capacity = <uint64_t*>words, 2 * self.capacity
        if not assign_ids(&self.table, &cells, 1, id, &unused):
            raise MemoryError(NO_ROOM)
        return 0

    cdef inline bint has(self, uint32_t id, form) except -1:
        # A key's own code runs between the steps here, and may have used this codebook.
        return 0 < id <= len(self.forms) and PyObject_RichCompareBool(
            self.forms[id - 1], form, Py_EQ
        )

    cdef Py_ssize_t search(self, key, form, uint64_t word, bint add) except -2:
        cdef uint32_t id
        while True:
            if add:
                self.claim(word, &id)
            else:
                self.find(&word, 1, &id)
            if id > len(self.forms):
                self.forms.append(form)
                self.keys.append(key)
                return len(self.keys) - 1
            if id == 0 or self.has(id, form):
                return <Py_ssize_t>id - 1
            word += seed | 1

    def number(self, key):
        """The key's number; the next one, if it is new."""
        form = self.form_of(key)
        return self.search(key, form, PyObject_Hash(form), True)

    def encode(self, list keys, bint add):
        """Each key's number. A new one takes the next if `add`, and else gets -1."""
        result = np.full(len(keys), -1, np.int64)
        cdef int64_t[::1] codes = result
        cdef uint64_t[RUN] words
        cdef uint32_t[RUN] ids
        cdef Py_ssize_t i, start
        cdef list run, forms
        for start in range(0, len(codes), <Py_ssize_t>RUN):
            run = keys[start:min(start + RUN, len(codes))]
            forms = [self.form_of(key) for key in run]
            for i in range(len(run)):
                words[i] = PyObject_Hash(forms[i])
            self.find(words, len(run), ids)
            self.fetch(ids, len(run))
            for i in range(len(run)):
                if self.has(ids[i], forms[i]):
                    codes[start + i] = ids[i] - 1
                else:
                    codes[start + i] = self.search(run[i], forms[i], words[i], add)
        return result

    cdef void fetch(self, const uint32_t* ids, int n) noexcept:
        cdef PyObject** forms = PySequence_Fast_ITEMS(self.forms)
        cdef int i
        for i in range(n):
            if 0 < ids[i] <= len(self.forms):
                prefetch(forms[ids[i] - 1])
        for i in range(n):
            if 0 < ids[i] <= len(self.forms):
                prefetch_parts(forms[ids[i] - 1])

    def forget(self, uint32_t n_kept):
        """Drop the keys that came after the first `n_kept`."""
        if n_kept < self.table.count:
            self.table.count = n_kept
            drop_index(&self.table)
        del self.forms[n_kept:], self.keys[n_kept:]
