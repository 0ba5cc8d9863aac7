"""Variance and correlation, by Welford's update and Chan's merge.

Values are measured from the group's first one, and integers are subtracted as integers, so that
a small spread around a large value keeps every digit.
"""

from libc.stdint cimport int64_t, uint64_t

from hashfold._kernels.kernel cimport Options
from hashfold._native cimport as_float


cdef struct Axis:
    uint64_t origin
    double mean, squares

cdef struct Variance:
    double count
    Axis x

cdef struct Correlation:
    double count
    Axis x, y
    double products

ctypedef fused State:
    Variance
    Correlation


cdef inline double distance(char kind, uint64_t value, uint64_t origin) noexcept nogil:
    cdef bint above
    if kind == b"f":
        return as_float(value) - as_float(origin)
    if (value | origin) >> 62 == 0:
        return <double><int64_t>(value - origin)
    above = value >= origin if kind == b"u" else <int64_t>value >= <int64_t>origin
    return <double>(value - origin if above else origin - value) * (1 if above else -1)


cdef inline double move(
    Axis* axis, char kind, const Axis* later, double share, double weight
) noexcept nogil:
    """Take in `later`, which makes up `share` of the values. Returns the gap between the means."""
    cdef double gap = distance(kind, later.origin, axis.origin) + later.mean - axis.mean
    axis.mean += gap * share
    axis.squares += later.squares + gap * gap * weight
    return gap


cdef inline void join(State* state, State* later, const Options* options) noexcept nogil:
    cdef double share, weight, gap
    if later.count == 0:
        return
    if state.count == 0:
        state.x.origin = later.x.origin
        if State is Correlation:
            state.y.origin = later.y.origin
    share = later.count / (state.count + later.count)
    weight = state.count * share
    state.count += later.count
    gap = move(&state.x, options.kind_a, &later.x, share, weight)
    if State is Correlation:
        gap *= move(&state.y, options.kind_b, &later.y, share, weight)
        state.products += later.products + gap * weight


cdef inline void step(State* state, uint64_t a, uint64_t b, const Options* options) noexcept nogil:
    cdef State one
    one.count, one.x = 1, Axis(a, -0.0, -0.0)  # the compiler may drop additions of -0.0
    if State is Correlation:
        one.y, one.products = Axis(b, -0.0, -0.0), -0.0
    join(state, &one, options)


include "loops.pxi"


def moments(str kinds):
    if len(kinds) == 1:
        return kernel_for(<Variance*>NULL, kinds, False)
    return kernel_for(<Correlation*>NULL, kinds, False)
