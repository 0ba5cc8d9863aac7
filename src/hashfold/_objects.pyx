"""Python objects as columns, as keys and as fold states."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from hashfold._native cimport as_word, is_long, make_text, prefetch

import array
import collections
import copy
import math
import sys

import numpy as np

cnp.import_array()

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object)
    const char* PyUnicode_DATA(object)
    Py_ssize_t PyUnicode_GET_LENGTH(object)

cdef object NAN = math.nan
cdef object NUMPY_SCALAR = np.generic
cdef tuple CONTAINERS = (list, set, dict, collections.deque, bytearray, array.array, np.ndarray)


cdef inline bint make_own_text(uint64_t* cell, const char* data, size_t size) noexcept:
    """For text that follows an object's header, so that it can be read backwards from its end."""
    cdef uint64_t low, high
    cdef Py_ssize_t short_by = min(size, <size_t>8) - 8
    if size > 15 or size == 0:
        return make_text(cell, data, size, size)
    memcpy(&high, data + size - 8, 8)
    memcpy(&low, data + short_by, 8)
    cell[0] = low >> 8 * (8 - min(size, <size_t>8))
    cell[1] = (high >> 8 * (16 - size & 7) & -<uint64_t>(size > 8)) | <uint64_t>size << 56
    return False


def pack(items):
    """A list or 1-D object array as `(type, cells, missing or None, owners of the cells' text)`.

    The type is the one of bool, int, float, str and bytes that all items but None have exactly.
    Returns None if there is no such type, or if cells cannot hold the items.
    """
    cdef Py_ssize_t i, size, n = len(items), stride = <Py_ssize_t>sizeof(size_t)
    cdef const char* pointers
    cdef const char* data
    cdef PyObject* pointer
    cdef int overflow = 0
    cdef uint8_t* flags = NULL
    kind = type(None)
    for item in items:
        if item is not None:
            kind = type(item)
            break
    if kind not in (str, int, float, bool, bytes, type(None)):
        return None
    cdef bint is_text = kind is str or kind is bytes
    cdef cnp.ndarray cells = np.empty((n, 2), np.uint64) if is_text else np.empty(n, np.uint64)
    cdef cnp.ndarray missing = None
    cdef uint64_t* cell = <uint64_t*>cells.data
    cdef list owners = []
    for i in range(n):
        # Allocation can run other code, which may change the list; so look at it afresh.
        if type(items) is list:
            if len(<list>items) != n:
                raise ValueError("a list changed while it was being read")
            pointers = <const char*>PySequence_Fast_ITEMS(items)
        else:
            pointers, stride = (<cnp.ndarray>items).data, (<cnp.ndarray>items).strides[0]
        memcpy(&pointer, pointers + min(i + 16, n - 1) * stride, sizeof(pointer))
        prefetch(pointer)
        prefetch(<char*>pointer + 63)
        memcpy(&pointer, pointers + i * stride, sizeof(pointer))
        item = None if pointer == NULL else <object>pointer
        if item is None:
            if missing is None:
                missing = np.zeros(n, bool)
                flags = <uint8_t*>missing.data
            flags[i] = True
            cell[0] = cell[is_text] = 0
        elif type(item) is not kind:
            return None
        elif kind is str and PyUnicode_IS_COMPACT_ASCII(item):
            if make_own_text(cell, <const char*>PyUnicode_DATA(item), PyUnicode_GET_LENGTH(item)):
                owners.append(item)
        elif kind is str:
            try:
                data = PyUnicode_AsUTF8AndSize(item, &size)
            except UnicodeEncodeError:
                return None
            if make_text(cell, data, size, size):
                owners.append(item)
        elif kind is bytes:
            if make_own_text(cell, PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item)):
                owners.append(item)
        elif kind is float:
            cell[0] = as_word(PyFloat_AS_DOUBLE(item))
        else:
            cell[0] = PyLong_AsLongLongAndOverflow(item, &overflow)
            if overflow:
                return None
        if is_text and is_long(cell) and len(item) >> 30:  # its bytes may not fit 32 bits
            return None
        cell += 1 + is_text
    return kind, cells, missing, owners


cpdef bint is_nan(value) except -1:
    """Whether `value` is a NaN or NaT, of a type that is known to have one."""
    if type(value) is str or type(value) is int or value is None:
        return False
    if isinstance(value, (float, complex)) or isinstance(value, NUMPY_SCALAR):
        return value != value
    decimal = sys.modules.get("decimal")
    return decimal is not None and isinstance(value, decimal.Decimal) and value.is_nan()


cpdef canonical(key):
    """The key with each NaN replaced by one object, which a dict finds by identity."""
    if isinstance(key, tuple):
        for item in <tuple>key:
            if type(item) is not str and type(item) is not int and canonical(item) is not item:
                return tuple([canonical(part) for part in <tuple>key])
        return key
    return NAN if is_nan(key) else key


cdef class Codebook:
    """Numbers Python keys in first-seen order. Keys with equal `rule(key)` share a number."""

    cdef dict numbers
    cdef object rule
    cdef readonly list keys

    def __init__(self, rule=None):
        self.numbers, self.rule, self.keys = {}, rule, []

    cpdef Py_ssize_t number(self, key, bint add) except -2:
        """The key's number; if it is new, the next one when `add`, else -1."""
        grouped = canonical(key if self.rule is None or key is None else self.rule(key))
        cdef PyObject* found = PyDict_GetItemWithError(self.numbers, grouped)
        if found != NULL:
            return <object>found
        if not add:
            return -1
        self.numbers[grouped] = len(self.keys)
        self.keys.append(key)
        return len(self.keys) - 1

    def encode(self, list keys, bint add):
        result = np.empty(len(keys), np.int64)
        cdef int64_t[::1] codes = result
        cdef Py_ssize_t i
        for i, key in zip(range(len(codes)), keys):
            codes[i] = self.number(key, add)
        return result

    def forget(self, Py_ssize_t n_kept):
        """Drop the keys that came after the first `n_kept`."""
        while len(self.numbers) > n_kept:
            self.numbers.popitem()
        del self.keys[n_kept:]


cpdef own(value):
    """A value that a fold may change in place: a shallow copy if it is a known container."""
    kind = type(value)
    if kind is int or kind is float or kind is str:
        return value
    if kind is set or kind is list or kind is dict:
        return value.copy()
    return copy.copy(value) if isinstance(value, CONTAINERS) else value


cdef class Accumulator:
    """A fold over Python objects, and its state for each group: None until it has a value."""

    cdef list states
    cdef object start, step
    cdef bint keeps_missing

    def __init__(self, list states, start, step, bint keeps_missing=False):
        """Without `start`, a group's first value is its state."""
        self.states, self.start, self.step = states, start, step
        self.keeps_missing = keeps_missing

    cpdef add(self, Py_ssize_t group, value):
        while len(self.states) <= group:
            self.states.append(None)
        if value is None and not self.keeps_missing:
            return
        state = self.states[group]
        if state is not None:
            state = self.step(state, value)
        else:
            state = value if self.start is None else self.start(value)
        if state is value:
            state = own(value)
        if state is None:
            raise TypeError(
                "op returned None: a fold must return the new state, "
                "even when it changes its first argument in place"
            )
        self.states[group] = state

    def update(self, const int64_t[::1] groups, list values, list failed_rows):
        """If the fold raises, the row is added to `failed_rows`."""
        cdef Py_ssize_t i, n = min(len(groups), len(values))
        for i in range(n):
            if i + 8 < n and groups[i + 8] < len(self.states):
                prefetch(PySequence_Fast_ITEMS(self.states) + groups[i + 8])
            try:
                self.add(groups[i], values[i])
            except Exception:
                failed_rows.append(i)
                raise
