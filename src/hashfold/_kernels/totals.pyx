"""Counts, sums, means, products, and logic."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hashfold._kernels.kernel cimport EMPTY, WRAPPED, Options, to_double
from hashfold._native cimport SIGN, add_wraps, as_float, as_word


cdef struct Count:
    int64_t count
cdef struct FloatSum:
    double total
cdef struct FloatMean:
    double total
    int64_t count
cdef struct IntSum:  # the total is low + wraps * 2**64, so that no partial total overflows
    int64_t low, wraps
cdef struct IntMean:
    int64_t low, count, wraps
cdef struct TimeMean:
    int64_t low, count, wraps, nats
cdef struct WeightedMean:
    double total, weight
    int64_t count
cdef struct FloatProduct:
    double product
    int64_t count
cdef struct IntProduct:
    uint64_t excess  # the size of the nonzero factors, less 1
    uint32_t negative
    uint32_t flags
cdef struct Truth:  # whether any value is true; flipped, whether any is false
    uint64_t found
cdef struct BitOr:  # flipped, the complement of `and`
    uint64_t bits, seen
cdef struct BitXor:
    uint64_t bits, seen

cpdef enum:
    HAS_ZERO = 1
    TOO_LARGE = 2

ctypedef fused State:
    Count
    FloatSum
    FloatMean
    IntSum
    IntMean
    TimeMean
    WeightedMean
    FloatProduct
    IntProduct
    Truth
    BitOr
    BitXor


cdef inline void join(State* state, State* later, const Options* options) noexcept nogil:
    cdef uint64_t x, y
    if State is FloatSum or State is FloatMean or State is WeightedMean:
        state.total += later.total
    if State is IntSum or State is IntMean or State is TimeMean:
        if add_wraps(state.low, later.low, &state.low):
            state.wraps += 1 if later.low > 0 else -1
        if later.wraps:
            state.wraps += later.wraps
    if State is TimeMean:
        state.nats += later.nats
    elif State is WeightedMean:
        state.weight += later.weight
    elif State is FloatProduct:
        if later.count:
            state.product = state.product * later.product if state.count else later.product
    elif State is IntProduct:
        x, y = state.excess + 1, later.excess + 1
        state.flags |= later.flags
        state.negative ^= later.negative
        if state.flags == 0:
            if (x | y) >> 32 and x > <uint64_t>-1 // y:
                state.flags = TOO_LARGE
            else:
                state.excess = x * y - 1
    elif State is Truth:
        state.found |= later.found
    elif State is BitOr:
        state.bits |= later.bits
        state.seen |= later.seen
    elif State is BitXor:
        state.bits ^= later.bits
        state.seen |= later.seen
    if (
        State is Count or State is FloatMean or State is IntMean or State is TimeMean
        or State is WeightedMean or State is FloatProduct
    ):
        state.count += later.count


cdef inline void step(State* state, uint64_t a, uint64_t b, const Options* options) noexcept nogil:
    cdef State one  # the state of this row alone
    cdef uint64_t sign = -(a >> 63) if options.kind_a != b"u" else 0
    cdef int64_t is_huge = a >> 63 if options.kind_a == b"u" else 0
    if State is Count:
        one = Count(1)
    elif State is FloatSum:
        one = FloatSum(as_float(a))
    elif State is FloatMean:
        one = FloatMean(as_float(a), 1)
    elif State is IntSum:
        one = IntSum(a, is_huge)
    elif State is IntMean:
        one = IntMean(a, 1, is_huge)
    elif State is TimeMean:
        one = TimeMean(a, 1, 0, a == SIGN)
    elif State is WeightedMean:
        one = WeightedMean(0, to_double(options.kind_b, b), 1)
        one.total = one.weight * to_double(options.kind_a, a)
    elif State is FloatProduct:
        one = FloatProduct(as_float(a), 1)
    elif State is IntProduct:
        one = IntProduct((a ^ sign) - sign - (a != 0), sign & 1, HAS_ZERO * (a == 0))
    elif State is Truth:
        one = Truth(((a << 1 if options.kind_a == b"f" else a) != 0) ^ options.flip & 1)
    else:
        one.bits, one.seen = a ^ options.flip, 1
    join(state, &one, options)


cdef inline uint8_t result(State* state, const Options* options, uint64_t* word) noexcept nogil:
    if State is FloatMean:
        word[0] = as_word(state.total / state.count)
    elif State is IntMean:
        word[0] = as_word(<double>state.low / state.count)
    elif State is WeightedMean:
        word[0] = as_word(state.total / state.weight)
    elif State is FloatProduct:
        word[0] = as_word(state.product if state.count else 1.0)
    elif State is BitOr or State is BitXor:
        word[0] = state.bits ^ options.flip
    else:
        word[0] = (<uint64_t*>state)[0]
    if State is FloatMean or State is WeightedMean:
        return EMPTY * (state.count == 0)
    elif State is IntMean:
        return EMPTY * (state.count == 0) | WRAPPED * (state.wraps != 0)
    elif State is IntSum:
        return WRAPPED * (state.wraps != (options.kind_a == b"u" and state.low < 0))
    elif State is BitOr or State is BitXor:
        return EMPTY * (state.seen == 0)
    else:
        return 0


include "loops.pxi"


def count():
    return kernel_for(<Count*>NULL, "", False)


def total(str kind, bint counted):
    if kind == "M":
        return kernel_for(<TimeMean*>NULL, kind, False)
    if kind == "f":
        if counted:
            return kernel_for(<FloatMean*>NULL, kind, False)
        return kernel_for(<FloatSum*>NULL, kind, False)
    if counted:
        return kernel_for(<IntMean*>NULL, kind, False)
    return kernel_for(<IntSum*>NULL, kind, False)


def weighted_mean(str kinds):
    return kernel_for(<WeightedMean*>NULL, kinds, False)


def product(str kind):
    if kind == "f":
        return kernel_for(<FloatProduct*>NULL, kind, False)
    return kernel_for(<IntProduct*>NULL, kind, False)


def truth(str kind, bint flip):
    return kernel_for(<Truth*>NULL, kind, flip)


def bits(str operation):
    if operation == "xor":
        return kernel_for(<BitXor*>NULL, "u", False)
    cdef bint flip = operation == "and"
    return kernel_for(<BitOr*>NULL, "u", flip)
