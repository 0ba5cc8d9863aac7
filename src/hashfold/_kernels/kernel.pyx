"""The handle by which Python gives a kernel to the engine."""


cdef class Kernel:
    @property
    def state_words(self):
        return self.loops.state_words

    @property
    def record_words(self):
        return self.loops.options.record_words


cdef Kernel make_kernel(size_t state_size, FoldRows update, FoldRows merge, str kinds, bint flip):
    cdef Kernel kernel = Kernel()
    kinds = kinds.ljust(2, "-")
    kernel.loops.options = Options(ord(kinds[0]), ord(kinds[1]), ALL_ONES * flip, 0, 0, False)
    kernel.loops.state_words = state_size // 8
    kernel.loops.update, kernel.loops.merge = update, merge
    return kernel
