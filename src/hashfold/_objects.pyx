"""Python objects as fold states, and the form in which they are compared."""

from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint8_t

from hashfold._native cimport prefetch

import array
import collections
import copy
import decimal
import math
import sys

import numpy as np

cdef object NAN = math.nan
cdef object NUMPY_SCALAR = np.generic
cdef object DECIMAL = decimal.Decimal
cdef tuple CONTAINERS = (list, set, dict, collections.deque, bytearray, array.array, np.ndarray)
cdef object type_with_no_nan = None  # the latest one met; a column seldom has two


cpdef bint is_nan(value) except -1:
    """Whether `value` is a NaN or NaT, of a type that is known to have one."""
    global type_with_no_nan
    if type(value) is str or type(value) is int or value is None or type(value) is type_with_no_nan:
        return False
    if isinstance(value, (float, complex)) or isinstance(value, NUMPY_SCALAR):
        return value != value
    if isinstance(value, DECIMAL):
        return value.is_nan()
    if value is getattr(sys.modules.get("pandas"), "NaT", None):
        return True
    if value.__class__ is type(value):  # a proxy's class varies
        type_with_no_nan = type(value)
    return False


cpdef canonical(key):
    """The key with each NaN replaced by one object, which a dict finds by identity."""
    if isinstance(key, tuple):
        for item in <tuple>key:
            if type(item) is not str and type(item) is not int and canonical(item) is not item:
                return tuple([canonical(part) for part in <tuple>key])
        return key
    return NAN if is_nan(key) else key


def find_none(object[:] items):
    """Which items are None; or None, if none is."""
    result = np.empty(len(items), bool)
    cdef uint8_t[::1] flags = result.view(np.uint8)
    cdef Py_ssize_t i
    for i in range(len(items)):
        flags[i] = items[i] is None
    return result if result.any() else None


cpdef own(value):
    """A value that a fold may change in place: a shallow copy if it is a known container."""
    kind = type(value)
    if kind is int or kind is float or kind is str:
        return value
    if kind is set or kind is list or kind is dict:
        return value.copy()
    return copy.copy(value) if isinstance(value, CONTAINERS) else value


cdef class ByType:
    """A function of two values, and those that stand in for it if either is of a given type."""

    cdef object usual
    cdef list special

    def __init__(self, usual, dict special):
        self.usual, self.special = usual, list(special.items())

    def __call__(self, a, b):
        cdef type kind
        for kind, function in self.special:
            if (
                PyObject_TypeCheck(a, <PyTypeObject*>kind)
                or PyObject_TypeCheck(b, <PyTypeObject*>kind)
            ):
                return function(a, b)
        return self.usual(a, b)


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
