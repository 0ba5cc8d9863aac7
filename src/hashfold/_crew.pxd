from libc.stdint cimport int64_t

ctypedef void (*Task)(void* context, int64_t index) noexcept nogil

cdef void run_tasks(Task task, void* context, int64_t n_tasks, int threads) noexcept nogil

cdef extern from *:
    """
    #ifdef _WIN32
    __declspec(dllimport) int __stdcall SwitchToThread(void);
    #define sched_yield SwitchToThread
    #else
    #include <sched.h>
    #endif
    """
    int sched_yield() nogil

cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    #define hf_load(p) _InterlockedOr64(p, 0)
    #define hf_exchange _InterlockedExchange64
    #define hf_increment(p) _InterlockedExchangeAdd64(p, 1)
    #define hf_replace(p, old, value) (_InterlockedCompareExchange64(p, value, old) == (old))
    #else
    #define hf_load(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define hf_exchange(p, value) __atomic_exchange_n(p, value, __ATOMIC_SEQ_CST)
    #define hf_increment(p) __atomic_fetch_add(p, 1, __ATOMIC_SEQ_CST)
    #define hf_replace __sync_bool_compare_and_swap
    #endif
    """
    int64_t atomic_load "hf_load"(int64_t*) nogil
    int64_t atomic_exchange "hf_exchange"(int64_t*, int64_t) nogil
    int64_t atomic_increment "hf_increment"(int64_t*) nogil
    bint atomic_replace "hf_replace"(int64_t*, int64_t old, int64_t value) nogil


cdef inline int64_t tasks_for(int64_t n_items, int threads) noexcept nogil:
    """Enough tasks to even out the threads' work, and none too small to be worth one."""
    return max(min(n_items >> 14, 8 * threads), 1)
