"""The path for tables that fit the cache: each lane folds a slice of rows into its own table.

Lane 0 is the store's. The others are merged into it in order, as a tree. They keep their keys
between rounds, so a later merge joins states without probing again.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport calloc, free, realloc

from hashfold._core cimport in_runs
from hashfold._crew cimport atomic_exchange, atomic_load, run_tasks
from hashfold._keys cimport encode_keys
from hashfold._native cimport BATCH, Cells, arena_clear, share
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
    clear_states,
    close_shard,
    close_workspace,
    fold_rows,
    group_rows,
    merge_groups,
    open_shard,
    open_workspace,
    read_values,
)


cdef struct Lane:
    Shard own
    Shard* shard
    uint32_t* merged_ids  # of its groups, in the lane that it merges into
    size_t n_merged
    int64_t position, stop
    Outcome outcome
    int64_t cancelled
    char[128] padding

cdef struct Round:
    const Shape* shape
    const Inputs* inputs
    Lane* lanes
    int n_lanes
    size_t group_limit
    int64_t* codes
    int64_t start
    int distance


cdef Outcome fold_slice(const Round* round, Lane* lane, Workspace* space) noexcept nogil:
    cdef const Shape* shape = round.shape
    cdef Shard* shard = lane.shard
    cdef uint32_t[BATCH] ids
    cdef Outcome outcome
    cdef Cells keys
    cdef int i, n
    while lane.position < lane.stop and not atomic_load(&lane.cancelled):
        n = min(lane.stop - lane.position, BATCH)
        if not encode_keys(
            &shape.packing, round.inputs.keys, lane.position, n, space.key_words, &space.arena,
            &keys, NULL,
        ):
            return MISFIT
        outcome = group_rows(shape, shard, &keys, n, ids)
        if outcome != DONE:
            return outcome
        read_values(round.inputs, lane.position, n, space)
        fold_rows(shape, round.inputs.wires, shard, ids, n, space.values)
        if shard.heap.arena.failed or space.arena.failed:
            return NO_MEMORY
        if round.codes != NULL:
            for i in range(n):
                round.codes[lane.position - round.start + i] = ids[i] - 1
        lane.position += n
        # Sorted and clustered keys touch the table rarely, so its size does not matter.
        if shard.table.count > round.group_limit and not (
            shard.table.ascending or in_runs(&keys, shape.key.width, n)
        ):
            return CROWDED
        arena_clear(&space.arena)
    return DONE


cdef void run_lane(void* context, int64_t index) noexcept nogil:
    cdef const Round* round = <Round*>context
    cdef Lane* lane = round.lanes + index
    cdef Workspace space
    cdef int later
    cdef size_t direct_size = round.lanes.shard.table.direct_size
    if lane.shard == NULL and open_shard(round.shape, &lane.own, direct_size):
        lane.shard = &lane.own
    elif index and lane.shard != NULL:
        clear_states(round.shape, lane.shard, 0, lane.shard.table.count + 1)
    lane.outcome = NO_MEMORY
    if lane.shard != NULL and open_workspace(round.shape, round.inputs, &space):
        lane.outcome = fold_slice(round, lane, &space)
        close_workspace(&space)
    if lane.position < lane.stop:  # only a prefix of the rows may be folded
        for later in range(index + 1, round.n_lanes):
            atomic_exchange(&round.lanes[later].cancelled, True)


cdef bint merge_lane(const Shape* shape, Shard* target, Lane* lane) noexcept nogil:
    cdef const Shard* shard = lane.shard
    cdef size_t done = 0, count = shard.table.count, width = shape.key.width
    cdef uint32_t* ids = <uint32_t*>realloc(lane.merged_ids, (count + 1) * sizeof(uint32_t))
    cdef Cells keys
    cdef int i, n
    if ids == NULL:
        return False
    lane.merged_ids = ids
    while done < count:
        n = min((lane.n_merged if done < lane.n_merged else count) - done, <size_t>BATCH)
        if done >= lane.n_merged and shape.dense_size >= 0:
            for i in range(n):
                ids[done + i] = done + i + 1
        elif done >= lane.n_merged:
            keys = Cells(shard.table.keys + (done + 1) * width, width, NULL, 0, shape.key.n_texts)
            if group_rows(shape, target, &keys, n, ids + done) != DONE:
                return False
        merge_groups(shape, target, ids + done, n, shard, done + 1)
        done += n
    lane.n_merged = count
    return not target.heap.arena.failed


cdef void merge_pair(void* context, int64_t index) noexcept nogil:
    cdef const Round* round = <Round*>context
    cdef Lane* target = round.lanes + 2 * index * round.distance
    if not merge_lane(round.shape, target.shard, target + round.distance):
        target.outcome = NO_MEMORY


cdef class Lanes:
    cdef Store store
    cdef Lane* lanes
    cdef readonly int capacity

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

    cdef bint worth_keeping(self, int64_t lane_rows) noexcept nogil:
        cdef const Shard* shard = &self.lanes[1].own
        return (
            shard.table.count <= lane_rows
            and shard.heap.arena.held < 1 << 20
            and (self.store.shape.dense_size >= 0 or not shard.table.ascending)
        )

    def fold(
        self, Feed feed, int64_t start, int64_t stop, int n_lanes, size_t group_limit,
        int64_t[::1] codes=None,
    ):
        """Fold a prefix of the rows `start` to `stop`. Returns `(where it ends, Outcome)`.

        With one lane, `codes` can take each row's group number.
        """
        cdef Round round = Round(
            &self.store.shape, &feed.inputs, self.lanes, min(n_lanes, self.capacity), group_limit,
            NULL, start, 1,
        )
        if codes is not None:
            round.codes = &codes[0]
        cdef Lane* lane
        cdef Lane* last = self.lanes
        cdef int i, n_used = 1
        n_lanes = round.n_lanes
        with nogil:
            for i in range(n_lanes):
                lane = self.lanes + i
                lane.position = start + share(stop - start, i, n_lanes)
                lane.stop = start + share(stop - start, i + 1, n_lanes)
                lane.cancelled = False
            run_tasks(run_lane, &round, n_lanes, n_lanes)
            while n_used < n_lanes and last.position == last.stop and last.outcome != NO_MEMORY:
                last += 1
                n_used += 1
            while round.distance < n_used and last.outcome != NO_MEMORY:
                i = (n_used + round.distance - 1) // (2 * round.distance)
                run_tasks(merge_pair, &round, i, n_lanes)
                round.distance *= 2
            for i in range(n_used):
                if self.lanes[i].outcome == NO_MEMORY:
                    last.outcome = NO_MEMORY
            if n_lanes > 1 and (
                last.outcome != DONE or not self.worth_keeping((stop - start) // n_lanes)
            ):
                self.reset()
        if last.outcome == NO_MEMORY:
            raise MemoryError("out of memory for the table")
        self.store.rows += last.position - start
        return last.position, <int>last.outcome
