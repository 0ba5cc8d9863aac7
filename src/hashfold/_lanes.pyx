"""The path for tables that fit the cache: each lane folds a slice of rows into its own table.

Lane 0 is the store's. The others are merged into it in order, as a tree: first their keys, which
fixes first-seen order, then their states. If the order of values does not matter, states may wait
through many rounds, so that a stream of small batches does not pay for a merge after each.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memset

from hashfold._core cimport KeyTable, find_ids, grow_index, in_runs
from hashfold._crew cimport atomic_exchange, atomic_load, run_tasks, tasks_for
from hashfold._keys cimport can_misfit, encode_keys
from hashfold._native cimport BATCH, Arena, Cells, arena_adopt, arena_rewind, prefetch_write, share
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
    keys_of,
    merge_groups,
    open_shard,
    open_workspace,
    read_values,
    share_found,
    state_of,
)


cdef struct Lane:
    Shard own
    Shard* shard
    uint32_t* merged_ids  # of its groups, in the lane that it merges into
    size_t n_merged
    Arena new_memory  # that the merging task of this number took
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
    bint states_wait  # then a lane cannot be dropped, so none may stop early
    int64_t* codes
    int64_t start
    int distance, n_parts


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
        if shard.table.count > round.group_limit:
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


cdef inline bint is_hashed(const Shape* shape, const Lane* lane) noexcept nogil:
    return shape.dense_size < 0 and not lane.shard.table.ascending


cdef void prepare_pair(void* context, int64_t pair) noexcept nogil:
    cdef const Round* round = <Round*>context
    cdef Lane* target = round.lanes + 2 * pair * round.distance
    cdef Lane* lane = target + round.distance
    cdef KeyTable* table = &target.shard.table
    cdef void* ids = realloc(lane.merged_ids, (lane.shard.table.count + 1) * sizeof(uint32_t))
    if ids != NULL:
        lane.merged_ids = <uint32_t*>ids
    if ids == NULL or is_hashed(round.shape, target) and not grow_index(
        table, table.count + <size_t>table.count // 2 + 1
    ):
        target.outcome = NO_MEMORY


cdef void find_keys(void* context, int64_t task) noexcept nogil:
    """The costly half of a merge of keys changes no table, so all threads can share it."""
    cdef const Round* round = <Round*>context
    cdef Lane* target = round.lanes + 2 * (task // round.n_parts) * round.distance
    cdef const Lane* lane = target + round.distance
    cdef size_t n_new = lane.shard.table.count - lane.n_merged
    cdef size_t done = lane.n_merged + share(n_new, task % round.n_parts, round.n_parts)
    cdef size_t stop = lane.n_merged + share(n_new, task % round.n_parts + 1, round.n_parts)
    cdef Cells keys
    cdef int n
    while done < stop and is_hashed(round.shape, target):
        n, keys = min(stop - done, <size_t>BATCH), keys_of(round.shape, lane.shard, done + 1)
        find_ids(&target.shard.table, &keys, n, lane.merged_ids + done, False)
        done += n


cdef void add_keys(void* context, int64_t pair) noexcept nogil:
    cdef const Round* round = <Round*>context
    cdef const Shape* shape = round.shape
    cdef Lane* target = round.lanes + 2 * pair * round.distance
    cdef Lane* lane = target + round.distance
    cdef size_t done = lane.n_merged, count = lane.shard.table.count
    cdef bint were_found = is_hashed(shape, target)
    cdef Outcome outcome = DONE
    cdef uint32_t* ids
    cdef Cells keys
    cdef int i, n
    while done < count and outcome == DONE:
        n, ids = min(count - done, <size_t>BATCH), lane.merged_ids + done
        keys = keys_of(shape, lane.shard, done + 1)
        if shape.dense_size >= 0:
            for i in range(n):
                ids[i] = done + i + 1
        else:
            outcome = group_rows(shape, target.shard, &keys, n, ids, were_found)
        done += n
    lane.n_merged = done
    if outcome != DONE:
        target.outcome = NO_MEMORY


cdef void merge_keys(Round* round, int n_pairs, int n_lanes) noexcept nogil:
    cdef const Lane* later = round.lanes + round.distance
    round.n_parts = tasks_for(16 * (later.shard.table.count - later.n_merged), n_lanes)
    run_tasks(prepare_pair, round, n_pairs, n_lanes)
    if not has_failed(round, n_lanes):
        run_tasks(find_keys, round, n_pairs * round.n_parts, n_lanes)
        run_tasks(add_keys, round, n_pairs, n_lanes)


cdef void join_states(void* context, int64_t task) noexcept nogil:
    """Each part of a pair's groups is a task, so that the last merges too have work for all."""
    cdef const Round* round = <Round*>context
    cdef Lane* target = round.lanes + 2 * (task // round.n_parts) * round.distance
    cdef const Lane* lane = target + round.distance
    cdef size_t done = share(lane.n_merged, task % round.n_parts, round.n_parts)
    cdef size_t stop = share(lane.n_merged, task % round.n_parts + 1, round.n_parts)
    cdef Shard* shard = target.shard
    cdef Shard view = shard[0]
    cdef int n
    if round.n_parts > 1:  # the same states, with a heap of its own
        memset(&view.heap, 0, sizeof(view.heap))
        shard = &view
    while done < stop:
        n = min(stop - done, <size_t>BATCH)
        merge_groups(round.shape, shard, lane.merged_ids + done, n, lane.shard, done + 1)
        done += n
    if round.n_parts > 1:
        round.lanes[task].new_memory = view.heap.arena


cdef int parts_for(const Round* round, int n_lanes, int n_pairs) noexcept nogil:
    cdef size_t work = 0
    cdef int i
    for i in range(n_lanes):
        if round.lanes[i].shard.heap.texts.count:  # a heap keeps one copy of each text
            return 1
        work += round.lanes[i].n_merged + round.lanes[i].shard.heap.arena.held // 16
    return min(tasks_for(work, n_lanes), n_lanes // n_pairs)


cdef void merge_states(Round* round, int n_pairs, int n_lanes) noexcept nogil:
    cdef Lane* target
    cdef int i
    round.n_parts = parts_for(round, n_lanes, n_pairs)
    run_tasks(join_states, round, n_pairs * round.n_parts, n_lanes)
    for i in range(n_pairs * round.n_parts * (round.n_parts > 1)):
        target = round.lanes + 2 * (i // round.n_parts) * round.distance
        arena_adopt(&target.shard.heap.arena, &round.lanes[i].new_memory)


cdef bint has_failed(const Round* round, int n_lanes) noexcept nogil:
    cdef int i
    for i in range(n_lanes):
        if round.lanes[i].outcome == NO_MEMORY or round.lanes[i].shard.heap.arena.failed:
            return True
    return False


ctypedef void (*MergeLevel)(Round*, int n_pairs, int n_lanes) noexcept nogil

cdef bint merge_as_tree(MergeLevel merge, Round* round, int n_lanes) noexcept nogil:
    round.distance = 1
    while not has_failed(round, n_lanes):
        if round.distance >= n_lanes:
            return True
        merge(round, (n_lanes + round.distance - 1) // (2 * round.distance), n_lanes)
        round.distance *= 2
    return False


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
        cdef Round round
        cdef bint ok
        if self.n_waiting:
            round.shape, round.lanes = &self.store.shape, self.lanes
            with nogil:
                ok = merge_as_tree(merge_states, &round, self.n_waiting)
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
            start, 1, 1,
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
            ok = merge_as_tree(merge_keys, &round, n_used)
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
