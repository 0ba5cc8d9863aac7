"""Merges the tables of lanes into the first, in order, as a tree."""

from libc.stdlib cimport realloc
from libc.string cimport memset

from hashfold._core cimport find_ids, grow_index
from hashfold._crew cimport run_tasks, tasks_for
from hashfold._native cimport BATCH, Cells, arena_adopt, share
from hashfold._probe cimport KeyTable
from hashfold._store cimport DONE, NO_MEMORY, group_rows, keys_of, merge_groups


cdef struct Level:
    # Of the tree. In each pair, the lane `distance` after the target merges into it.
    const Shape* shape
    Lane* lanes
    int n_lanes, distance, n_pairs
    int n_parts  # tasks for each pair

ctypedef void (*MergeLevel)(Level*) noexcept nogil


cdef inline Lane* target_of(const Level* level, int64_t pair) noexcept nogil:
    return level.lanes + 2 * pair * level.distance


cdef inline bint is_hashed(const Shape* shape, const Lane* lane) noexcept nogil:
    return shape.dense_size < 0 and not lane.shard.table.ascending


cdef void prepare_pair(void* context, int64_t pair) noexcept nogil:
    cdef const Level* level = <Level*>context
    cdef Lane* target = target_of(level, pair)
    cdef Lane* lane = target + level.distance
    cdef KeyTable* table = &target.shard.table
    cdef void* ids = realloc(lane.merged_ids, (lane.shard.table.count + 1) * sizeof(uint32_t))
    if ids != NULL:
        lane.merged_ids = <uint32_t*>ids
    if ids == NULL or is_hashed(level.shape, target) and not grow_index(
        table, table.count + <size_t>table.count // 2 + 1
    ):
        target.outcome = NO_MEMORY


cdef void find_keys(void* context, int64_t task) noexcept nogil:
    """The costly half of a merge of keys changes no table, so all threads can share it."""
    cdef const Level* level = <Level*>context
    cdef Lane* target = target_of(level, task // level.n_parts)
    cdef const Lane* lane = target + level.distance
    cdef size_t n_new = lane.shard.table.count - lane.n_merged
    cdef size_t done = lane.n_merged + share(n_new, task % level.n_parts, level.n_parts)
    cdef size_t stop = lane.n_merged + share(n_new, task % level.n_parts + 1, level.n_parts)
    cdef Cells keys
    cdef int n
    while done < stop and is_hashed(level.shape, target):
        n, keys = min(stop - done, <size_t>BATCH), keys_of(level.shape, lane.shard, done + 1)
        find_ids(&target.shard.table, &keys, n, lane.merged_ids + done, False)
        done += n


cdef void add_keys(void* context, int64_t pair) noexcept nogil:
    cdef const Level* level = <Level*>context
    cdef const Shape* shape = level.shape
    cdef Lane* target = target_of(level, pair)
    cdef Lane* lane = target + level.distance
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


cdef void merge_level_keys(Level* level) noexcept nogil:
    cdef const Lane* later = level.lanes + level.distance
    level.n_parts = tasks_for(16 * (later.shard.table.count - later.n_merged), level.n_lanes)
    run_tasks(prepare_pair, level, level.n_pairs, level.n_lanes)
    if not has_failed(level):
        run_tasks(find_keys, level, level.n_pairs * level.n_parts, level.n_lanes)
        run_tasks(add_keys, level, level.n_pairs, level.n_lanes)


cdef void join_states(void* context, int64_t task) noexcept nogil:
    """Each part of a pair's groups is a task, so that the last merges too have work for all."""
    cdef const Level* level = <Level*>context
    cdef Lane* target = target_of(level, task // level.n_parts)
    cdef const Lane* lane = target + level.distance
    cdef size_t done = share(lane.n_merged, task % level.n_parts, level.n_parts)
    cdef size_t stop = share(lane.n_merged, task % level.n_parts + 1, level.n_parts)
    cdef Shard* shard = target.shard
    cdef Shard view = shard[0]
    cdef int n
    if level.n_parts > 1:  # the same states, with a heap of its own
        memset(&view.heap, 0, sizeof(view.heap))
        shard = &view
    while done < stop:
        n = min(stop - done, <size_t>BATCH)
        merge_groups(level.shape, shard, lane.merged_ids + done, n, lane.shard, done + 1)
        done += n
    if level.n_parts > 1:
        level.lanes[task].new_memory = view.heap.arena


cdef int parts_for(const Level* level) noexcept nogil:
    cdef size_t work = 0
    cdef int i
    for i in range(level.n_lanes):
        if level.lanes[i].shard.heap.texts.count:  # a heap keeps one copy of each text
            return 1
        work += level.lanes[i].n_merged + level.lanes[i].shard.heap.arena.held // 16
    return min(tasks_for(work, level.n_lanes), level.n_lanes // level.n_pairs)


cdef void merge_level_states(Level* level) noexcept nogil:
    cdef Lane* target
    cdef int i
    level.n_parts = parts_for(level)
    run_tasks(join_states, level, level.n_pairs * level.n_parts, level.n_lanes)
    for i in range(level.n_pairs * level.n_parts * (level.n_parts > 1)):
        target = target_of(level, i // level.n_parts)
        arena_adopt(&target.shard.heap.arena, &level.lanes[i].new_memory)


cdef bint has_failed(const Level* level) noexcept nogil:
    cdef int i
    for i in range(level.n_lanes):
        if level.lanes[i].outcome == NO_MEMORY or level.lanes[i].shard.heap.arena.failed:
            return True
    return False


cdef bint merge_as_tree(
    MergeLevel merge, const Shape* shape, Lane* lanes, int n_lanes
) noexcept nogil:
    cdef Level level = Level(shape, lanes, n_lanes, 1, 0, 1)
    while not has_failed(&level):
        if level.distance >= n_lanes:
            return True
        level.n_pairs = (n_lanes + level.distance - 1) // (2 * level.distance)
        merge(&level)
        level.distance *= 2
    return False


cdef bint merge_keys(const Shape* shape, Lane* lanes, int n_lanes) noexcept nogil:
    """Give lane 0 every key, which fixes first-seen order. False if memory ran out."""
    return merge_as_tree(merge_level_keys, shape, lanes, n_lanes)


cdef bint merge_states(const Shape* shape, Lane* lanes, int n_lanes) noexcept nogil:
    """Give lane 0 every state, once the keys are merged. False if memory ran out."""
    return merge_as_tree(merge_level_states, shape, lanes, n_lanes)
