from libc.stdint cimport int64_t

from hashfold._scatter cimport Piece, RecordShape
from hashfold._store cimport Store, Wire


cdef bint drain_pieces(
    Store store, const RecordShape* record, const Wire* wires, Piece* pieces, int n_pieces,
    int64_t rows_to_come, int threads,
) noexcept nogil
