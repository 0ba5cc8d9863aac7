"""The loop over a mapper's Python pairs."""

from cpython.object cimport PyObject_Hash


cdef class Buffer:
    """Collects pairs in `keys` and `values`, and leaves all that is unusual to a subclass."""

    cdef public list keys, values
    cdef public Py_ssize_t capacity
    cdef public bint wants_values
    cdef public bint folds_at_once  # pairs go to `add_now`, not to the lists
    cdef dict holders

    def __cinit__(self):
        self.holders = {}

    def extend(self, items):
        for item in items:
            if (type(item) is tuple and len(<tuple>item) == 2):
                key, value = <tuple>item
            else:
                pair = self.unpack(item)
                if pair is None:
                    continue
                key, value = pair
            if type(key) is not str and type(key) is not int:
                PyObject_Hash(key)  # so that an error comes from the input that caused it
            kind = type(value)
            if self.wants_values and not (kind is int or kind is float or self.folds_at_once):
                if kind not in self.holders:
                    self.holders[kind] = self.holder_for(kind)
                holder = self.holders[kind]
                if holder is not False:
                    value = self.hold(value) if holder is True else holder(value)
            if self.folds_at_once:
                self.add_now(key, value)
                continue
            self.keys.append(key)
            if self.wants_values:
                self.values.append(value)
            if len(self.keys) >= self.capacity:
                self.flush_lists()
