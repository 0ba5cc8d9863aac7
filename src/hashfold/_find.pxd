from hashfold._store cimport Store


cdef int rank_groups(Store store) except -1
