cpdef bint is_nan(value) except -1
cpdef canonical(key)
cpdef own(value)
