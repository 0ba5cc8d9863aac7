"""The path for tables that fit the cache: each lane folds a slice of rows into its own table.

Lane 0 is the store's. The others' keys are merged into it after each round. If the order of values
does not matter, states may wait through many rounds, so that a stream of small batches does not pay
for a merge after each.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport calloc, free

from hashfold._crew cimport atomic_exchange, atomic_load, run_tasks
from hashfold._keys cimport can_misfit, encode_keys
from hashfold._merge cimport Lane, merge_keys, merge_states
from hashfold._native cimport BATCH, Cells, arena_rewind, prefetch_write, share
from hashfold._probe cimport KeyTable, in_runs
from hashfold._store cimport (
    CROWDED,
    DONE,
    MISFIT,
    NO_MEMORY,
    Feed,
    Inputs,
    Outcome,
    Shape,
    Shard,
    Store,
    Workspace,
    close_shard,
    close_workspace,
    fold_rows,
    group_rows,
    open_shard,
    open_workspace,
    read_values,
    share_found,
    state_of,
)


cdef struct Round:
    const Shape* shape
    const Inputs* inputs
    Lane* lanes
    int n_lanes
    size_t group_limit
    bint states_wait  # then a lane cannot be dropped, so none may stop early
    int64_t* codes
    int64_t start


cdef inline bint read_keys(
    const Round* round, int64_t start, int n, Workspace* space, Cells* keys
) noexcept nogil:
    arena_rewind(&space.arena)
    return encode_keys(
        &round.shape.packing, round.inputs.keys, start, n, space.key_words, &space.arena, keys, NULL
    )


cdef struct Growth:
    # Of a lane's table, in this round.
    int64_t start
    size_t first_count
    bint was_sampled


cdef inline bint is_crowded(
    const Round* round, const Lane* lane, Growth* growth, const Cells* keys, int n, Workspace* space
) noexcept nogil:
    """Whether the rest of the rows had better go to shards."""
    cdef const KeyTable* table = &lane.shard.table
    cdef double count = table.count, limit = round.group_limit
    cdef double opening = (count - growth.first_count) / (lane.position - growth.start)
    cdef double final = count + opening * (lane.stop - lane.position)
    if lane.shard.heap.arena.held // 32 > round.group_limit:
        limit /= 64  # records and long texts fill the cache too, and once large each takes a page
    elif round.n_lanes == 1 or not round.states_wait:
        # Sharding would cost more than a table that ends a little too large; and if most rows
        # have common keys, then the rare ones need no room in the cache.
        if final <= limit * (2.5 if opening < 0.25 else 1.5):
            return False
        if lane == round.lanes and count > limit / 8 and opening > 0.8 and not (
            growth.was_sampled or table.ascending or lane.position == lane.stop
        ):
            growth.was_sampled = True  # keys that come round again look new at first
            return count > 1.5 * limit * share_found(
                round.shape, table, round.inputs, lane.position, lane.stop, space, False
            )
    # Sorted and clustered keys touch the table rarely, so its size does not matter.
    return count > limit and not (
        table.ascending
        or in_runs(keys, round.shape.key.width, n, 16)
        or in_runs(keys, round.shape.key.width, n, n - 1)
    )


cdef Outcome fold_slice(const Round* round, Lane* lane, Workspace* space) noexcept nogil:
    cdef const Shape* shape = round.shape
    cdef Shard* shard = lane.shard
    cdef uint32_t[BATCH] ids
    cdef Growth growth = Growth(lane.position, shard.table.count, False)
    cdef Outcome outcome = DONE
    cdef Cells keys
    cdef int i, n, fold
    while lane.position < lane.stop and not atomic_load(&lane.cancelled):
        n = min(lane.stop - lane.position, round.inputs.batch)
        if not read_keys(round, lane.position, n, space, &keys):
            return MISFIT
        outcome = group_rows(shape, shard, &keys, n, ids, False)
        if outcome != DONE:
            return outcome
        if shard.table.count > round.group_limit:  # keys come in runs, whose states are far apart
            for fold in range(shape.n_folds):
                for i in range(n // 4):
                    prefetch_write(state_of(shape, shard, fold, ids[4 * i]))
        read_values(round.inputs, lane.position, n, space)
        fold_rows(shape, round.inputs.wires, shard, ids, n, space.values)
        if shard.heap.arena.failed or space.arena.failed:
            return NO_MEMORY
        if round.codes != NULL:
            for i in range(n):
                round.codes[lane.position - round.start + i] = ids[i] - 1
        lane.position += n
        if shard.table.count > round.group_limit // 64 and is_crowded(
            round, lane, &growth, &keys, n, space
        ):
            outcome = CROWDED
            if not round.states_wait:
                break
    return outcome


cdef void run_lane(void* context, int64_t index) noexcept nogil:
    cdef const Round* round = <Round*>context
    cdef Lane* lane = round.lanes + index
    cdef Workspace space
    cdef int later
    if lane.shard == NULL and open_shard(round.shape, &lane.own):
        lane.shard = &lane.own
    lane.outcome = NO_MEMORY
    if lane.shard != NULL and open_workspace(round.shape, round.inputs, &space):
        lane.outcome = fold_slice(round, lane, &space)
        close_workspace(&space)
    if lane.position < lane.stop:  # only a prefix of the rows may be folded
        for later in range(index + 1, round.n_lanes):
            atomic_exchange(&round.lanes[later].cancelled, True)


cdef void check_lane(void* context, int64_t index) noexcept nogil:
    """Find out, before anything is folded, whether the lane's keys fit the layout."""
    cdef const Round* round = <Round*>context
    cdef Lane* lane = round.lanes + index
    cdef int64_t start = lane.position
    cdef Workspace space
    cdef Cells keys
    if open_workspace(round.shape, round.inputs, &space):
        while start < lane.stop and read_keys(
            round, start, min(lane.stop - start, BATCH), &space, &keys
        ):
            start += BATCH
        close_workspace(&space)
    lane.outcome = MISFIT if start < lane.stop else DONE


cdef class Lanes:
    cdef Store store
    cdef Lane* lanes
    cdef readonly int capacity
    cdef readonly int n_waiting  # lanes, with the store's, whose states are not merged yet

    def __cinit__(self, Store store, int capacity):
        self.store = store
        self.lanes = <Lane*>calloc(capacity, sizeof(Lane))
        if self.lanes == NULL:
            raise MemoryError
        self.capacity = capacity
        self.lanes[0].shard = &store.head

    def __dealloc__(self):
        self.reset()
        free(self.lanes)

    cdef void reset(self) noexcept nogil:
        cdef Lane* lane
        cdef int i
        for i in range(1, self.capacity):
            lane = self.lanes + i
            close_shard(&lane.own)
            free(lane.merged_ids)
            lane.shard, lane.merged_ids, lane.n_merged = NULL, NULL, 0
        self.n_waiting = 0

    cpdef settle(self):
        """Merge the states that wait."""
        cdef bint ok
        if self.n_waiting:
            with nogil:
                ok = merge_states(&self.store.shape, self.lanes, self.n_waiting)
                self.reset()
            if not ok:
                raise MemoryError("out of memory for the table")

    def fold(
        self, Feed feed, int64_t start, int64_t stop, int n_lanes, size_t group_limit,
        bint may_wait=False, int64_t[::1] codes=None,
    ):
        """Fold a prefix of the rows `start` to `stop`. Returns `(where it ends, Outcome)`.

        With one lane, `codes` can take each row's group number.
        """
        cdef Round round = Round(
            &self.store.shape, &feed.inputs, self.lanes, n_lanes, group_limit, may_wait, NULL,
            start,
        )
        cdef Lane* last = self.lanes
        cdef int i, n_used = 1
        cdef bint ok
        if codes is not None:
            round.codes = &codes[0]
        for i in range(n_lanes):
            self.lanes[i].position = start + share(stop - start, i, n_lanes)
            self.lanes[i].stop = start + share(stop - start, i + 1, n_lanes)
            self.lanes[i].cancelled = False
        if may_wait and n_lanes > 1 and can_misfit(&round.shape.packing, feed.inputs.keys):
            with nogil:
                run_tasks(check_lane, &round, n_lanes, n_lanes)
            for i in range(n_lanes):
                round.states_wait &= self.lanes[i].outcome == DONE
        if not round.states_wait:
            self.settle()

        with nogil:
            run_tasks(run_lane, &round, n_lanes, n_lanes)
            while n_used < n_lanes and last.position == last.stop and last.outcome != NO_MEMORY:
                last += 1
                n_used += 1
            ok = merge_keys(round.shape, self.lanes, n_used)
        if not ok:
            raise MemoryError("out of memory for the table")
        if n_used < n_lanes and round.states_wait:
            raise RuntimeError("keys were changed by another thread while they were being folded")
        result = last.position, <int>last.outcome
        self.store.rows += last.position - start
        if n_lanes > 1:
            self.n_waiting = max(self.n_waiting, n_used)
            if not round.states_wait:
                self.settle()
        return result
