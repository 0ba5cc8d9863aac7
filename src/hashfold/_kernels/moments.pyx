"""Variance and correlation, from sums of distances to an origin.

The origin moves to the mean whenever the count doubles. That is about as accurate as Welford's
update, without its division in every row. Integers are subtracted as integers, so that a small
spread around a large value keeps every digit.
"""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int64_t, uint8_t, uint64_t

from hashfold._kernels.kernel cimport EMPTY, Options
from hashfold._native cimport as_float, as_word


cdef struct Axis:
    uint64_t origin
    double total, squares

cdef struct Variance:
    int64_t count
    Axis x

cdef struct Correlation:
    int64_t count
    Axis x, y
    double products

ctypedef fused State:
    Variance
    Correlation


cdef inline double distance(char kind, uint64_t value, uint64_t origin) noexcept nogil:
    cdef uint64_t gap = value - origin
    cdef bint above
    if kind == b"f":
        return as_float(value) - as_float(origin)
    above = value >= origin if kind == b"u" else <int64_t>value >= <int64_t>origin
    if above == (<int64_t>gap >= 0):
        return <double><int64_t>gap
    return <double>gap if above else -<double>-gap


cdef inline uint64_t mean_of(char kind, const Axis* axis, int64_t count) noexcept nogil:
    cdef double offset = axis.total / count
    if kind == b"f":
        return as_word(as_float(axis.origin) + offset)
    # Stop a little short, so that rounding cannot carry the origin out of its type's range.
    return axis.origin + <int64_t>max(min(offset * (1 - 1e-9), 4e18), -4e18)


cdef inline double move_axis(char kind, Axis* axis, int64_t count, uint64_t origin) noexcept nogil:
    cdef double moved = distance(kind, origin, axis.origin), total = axis.total - count * moved
    axis[0] = Axis(origin, total, axis.squares - moved * (axis.total + total))
    return moved


cdef inline void move(State* state, uint64_t x, uint64_t y, const Options* options) noexcept nogil:
    cdef double moved = move_axis(options.kind_a, &state.x, state.count, x)
    if State is Correlation:
        state.products -= moved * state.y.total
        state.products -= move_axis(options.kind_b, &state.y, state.count, y) * state.x.total


cdef void centre(State* state, const Options* options) noexcept nogil:
    cdef uint64_t y = 0
    if State is Correlation:
        y = mean_of(options.kind_b, &state.y, state.count)
    move(state, mean_of(options.kind_a, &state.x, state.count), y, options)


cdef inline void add(State* state, State* other) noexcept nogil:
    """Both must have the same origin."""
    state.count += other.count
    state.x.total += other.x.total
    state.x.squares += other.x.squares
    if State is Correlation:
        state.y.total += other.y.total
        state.y.squares += other.y.squares
        state.products += other.products


cdef inline void join(State* state, State* later, const Options* options) noexcept nogil:
    cdef State smaller = later[0]
    cdef uint64_t y = 0
    if later.count > state.count:
        smaller, state[0] = state[0], later[0]
    if smaller.count:
        if State is Correlation:
            y = state.y.origin
        move(&smaller, state.x.origin, y, options)
        add(state, &smaller)
        centre(state, options)


cdef inline void step(State* state, uint64_t a, uint64_t b, const Options* options) noexcept nogil:
    cdef State one
    cdef double x, y
    cdef uint64_t is_first = -<uint64_t>(state.count == 0)  # a mask; the origin is 0 until then
    state.x.origin |= a & is_first
    x = distance(options.kind_a, a, state.x.origin)
    one.count, one.x = 1, Axis(0, x, x * x)
    if State is Correlation:
        state.y.origin |= b & is_first
        y = distance(options.kind_b, b, state.y.origin)
        one.y, one.products = Axis(0, y, y * y), x * y
    add(state, &one)
    if state.count & (state.count - 1 | 15) == 0:  # 16, 32, 64, ...
        one = state[0]
        centre(&one, options)
        state[0] = one


cdef inline double spread(const Axis* axis, double count) noexcept nogil:
    cdef double squares = axis.squares - axis.total / count * axis.total
    return 0 if squares < 0 else squares


cdef inline uint8_t result(State* state, const Options* options, uint64_t* word) noexcept nogil:
    cdef double value, scale
    if State is Variance:
        value = spread(&state.x, state.count) / (state.count - options.ddof)
        value = NAN if state.count <= options.ddof else sqrt(value) if options.flip else value
    else:
        scale = sqrt(spread(&state.x, state.count)) * sqrt(spread(&state.y, state.count))
        value = (state.products - state.x.total / state.count * state.y.total) / scale
        value = NAN if not scale > 0 else 1 if value > 1 else -1 if value < -1 else value
    word[0] = as_word(value)
    return EMPTY * (state.count == 0)


include "loops.pxi"


def moments(str kinds, double ddof, bint root):
    """For one column its variance, or the `root` of that; for two their correlation."""
    if len(kinds) == 2:
        return kernel_for(<Correlation*>NULL, kinds, root)
    cdef Kernel kernel = kernel_for(<Variance*>NULL, kinds, root)
    kernel.loops.options.ddof = ddof
    return kernel
