"""Groups in memory: shards of keys and states, and the steps that fold one batch into a shard."""

from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from hashfold._core cimport N_SHARDS, append_absent, assign_ids, drop_index, find_ids
from hashfold._kernels.kernel cimport Kernel, Rows
from hashfold._keys cimport encode_keys
from hashfold._native cimport BATCH, allocate, arena_clear, mix, share
from hashfold._reader cimport PADDED_BYTES, read_cells
from hashfold._source cimport Source

import os

MAX_GROUPS = GROUP_LIMIT

cdef uint64_t next_seed = int.from_bytes(os.urandom(8), "little")
cdef uint64_t no_value = 0


cdef bint open_shard(const Shape* shape, Shard* shard) noexcept nogil:
    memset(shard, 0, sizeof(Shard))
    shard.table.shape = &shape.key
    shard.table.ascending = True
    if shape.dense_size >= 0:
        if not reserve(shape, shard, shape.dense_size):
            return False
        shard.table.count = shape.dense_size
        clear_states(shape, shard, 1, shape.dense_size + 1)
    return True


cdef void close_shard(Shard* shard) noexcept nogil:
    if not shard.borrowed:
        free(shard.table.keys)
    drop_index(&shard.table)
    drop_index(&shard.heap.texts)
    arena_clear(&shard.heap.arena)
    memset(shard, 0, sizeof(Shard))


cdef void move_shard(
    const Shape* shape, Shard* shard, uint64_t* memory, size_t capacity, bint borrowed
) noexcept nogil:
    cdef size_t start = 0, words
    cdef int part
    for part in range(shape.n_folds + 1):
        words = shape.offsets[part] - start
        if shard.table.keys == NULL:
            memset(memory + capacity * start, 0, 8 * words)
        else:
            memcpy(
                memory + capacity * start, shard.table.keys + shard.capacity * start,
                8 * words * (shard.table.count + 1),
            )
        start += words
    if not shard.borrowed:
        free(shard.table.keys)
    shard.table.keys, shard.capacity, shard.borrowed = memory, capacity, borrowed


cdef bint reserve(const Shape* shape, Shard* shard, size_t n_groups) noexcept nogil:
    if n_groups < shard.capacity:
        return True
    if n_groups > GROUP_LIMIT:
        return False
    cdef size_t capacity = max(n_groups + 1, 2 * shard.capacity + 8)
    cdef uint64_t* memory = <uint64_t*>allocate(8 * capacity * shape.offsets[shape.n_folds])
    if memory != NULL:
        move_shard(shape, shard, memory, capacity, False)
    return memory != NULL


cdef void clear_states(const Shape* shape, Shard* shard, size_t start, size_t stop) noexcept nogil:
    cdef int fold
    for fold in range(shape.n_folds):
        memset(
            state_of(shape, shard, fold, start), 0,
            8 * (stop - start) * shape.folds[fold].state_words,
        )


cdef Outcome group_rows(
    const Shape* shape, Shard* shard, const Cells* keys, int n, uint32_t* ids, bint were_found
) noexcept nogil:
    """Give each row the id of its group, and each new group empty states.

    If they `were_found`, the keys all differ, and `ids` are those that a look-up gave.
    """
    cdef size_t before = shard.table.count
    cdef const uint64_t* words = keys.values
    cdef uint64_t key, last = shape.dense_size - 1, outside = 0
    cdef int i
    if shape.dense_size >= 0:
        for i in range(n):
            key = words[i]
            outside |= key | (last - key)
            ids[i] = <uint32_t>key + 1
        return MISFIT if outside >> 63 else DONE
    if not reserve(shape, shard, before + n):
        return NO_MEMORY
    if were_found:
        append_absent(&shard.table, keys, n, ids, &shard.heap.arena)
    elif not assign_ids(&shard.table, keys, n, ids, &shard.heap.arena):
        return NO_MEMORY
    if shard.table.count > before:
        clear_states(shape, shard, before + 1, shard.table.count + 1)
    return DONE


cdef inline bint in_long_runs(const uint32_t* ids, int n) noexcept nogil:
    cdef int i, step = (n - 8) // 8, n_same = 0
    if n < 64:
        return False
    for i in range(8):
        n_same += (ids[i * step] == ids[i * step + 3]) & (ids[i * step] == ids[i * step + 7])
    return n_same >= 6


cdef inline const uint32_t* skip_missing(
    const uint32_t* ids, int n, const Cells* cells, uint32_t* kept
) noexcept nogil:
    cdef const uint8_t* missing = cells.missing
    cdef size_t i, stride = cells.missing_stride
    if missing == NULL:
        return ids
    if stride == 1:  # a constant stride lets the compiler use vectors
        for i in range(<size_t>n):
            kept[i] = ids[i] & <uint32_t>missing[i] - 1
    else:
        for i in range(<size_t>n):
            kept[i] = ids[i] & <uint32_t>missing[i * stride] - 1
    return kept


cdef void fold_rows(
    const Shape* shape, const Wire* wires, Shard* shard, const uint32_t* ids, int n,
    const Cells* values,
) noexcept nogil:
    cdef Cells nothing = cells_at(&no_value, 0, False)
    cdef uint32_t[BATCH] kept
    cdef const Loops* loops
    cdef Rows rows
    cdef int fold
    rows.n, rows.in_runs = n, in_long_runs(ids, n)
    for fold in range(shape.n_folds):
        loops = shape.folds[fold]
        rows.a = nothing if wires[fold].a < 0 else values[wires[fold].a]
        rows.b = nothing if wires[fold].b < 0 else values[wires[fold].b]
        rows.ids = ids
        if wires[fold].merges or not loops.options.keeps_missing:
            rows.ids = skip_missing(skip_missing(ids, n, &rows.a, kept), n, &rows.b, kept)
        (loops.merge if wires[fold].merges else loops.update)(
            &loops.options, state_of(shape, shard, fold, 0), &rows, &shard.heap
        )


cdef void merge_groups(
    const Shape* shape, Shard* shard, const uint32_t* ids, int n, const Shard* later, size_t first
) noexcept nogil:
    """Join `later`'s states, from id `first` on, to the groups `ids`."""
    cdef const Loops* loops
    cdef Rows rows
    cdef int fold
    rows.ids, rows.n = ids, n
    for fold in range(shape.n_folds):
        loops = shape.folds[fold]
        rows.a = cells_at(state_of(shape, later, fold, first), loops.state_words, False)
        loops.merge(&loops.options, state_of(shape, shard, fold, 0), &rows, &shard.heap)


cdef bint open_workspace(const Shape* shape, const Inputs* inputs, Workspace* space) noexcept nogil:
    cdef size_t words = shape.key.width + 1
    cdef int i
    for i in range(inputs.n_values):
        words += inputs.values[i].width
    memset(space, 0, sizeof(Workspace))
    space.key_words = <uint64_t*>malloc(
        8 * BATCH * words + inputs.n_values * (BATCH + sizeof(Cells))
    )
    if space.key_words == NULL:
        return False
    space.value_words = space.key_words + BATCH * shape.key.width
    space.values = <Cells*>(space.key_words + BATCH * words)
    space.flags = <uint8_t*>(space.values + inputs.n_values)
    return True


cdef void close_workspace(Workspace* space) noexcept nogil:
    free(space.key_words)
    arena_clear(&space.arena)


cdef void read_values(const Inputs* inputs, int64_t start, int n, Workspace* space) noexcept nogil:
    cdef uint64_t* words = space.value_words
    cdef size_t i
    for i in range(<size_t>inputs.n_values):
        read_cells(
            inputs.values[i], start, n, words, space.flags + i * BATCH, &space.arena,
            space.values + i,
        )
        words += BATCH * inputs.values[i].width


cdef double share_found(
    const Shape* shape, const KeyTable* table, const Inputs* inputs, int64_t start, int64_t stop,
    Workspace* space, bint at_home,
) noexcept nogil:
    """The share of a sample of the rows whose keys an indexed table has."""
    cdef uint32_t[BATCH] ids
    cdef Cells keys
    cdef int i, sample, n_found = 0, n = min(stop - start, 32)
    for sample in range(16):
        if encode_keys(
            &shape.packing, inputs.keys, start + share(stop - start - n, sample, 16), n,
            space.key_words, &space.arena, &keys, NULL,
        ):
            find_ids(table, &keys, n, ids, at_home)
            for i in range(n):
                n_found += ids[i] != 0
    return n_found / (16.0 * n)


cdef class Feed:
    """Rows to fold: key sources, value sources, and for each fold `(a, b, merges)`."""

    def __cinit__(self, list keys, list values, wires):
        cdef Source source
        cdef Py_ssize_t i = 0, n_sources = len(keys) + len(values)
        self.keys, self.values, self.wires = keys, values, wires
        self.inputs.keys = <const Reader**>malloc(
            n_sources * sizeof(Reader*) + len(wires) * sizeof(Wire)
        )
        if self.inputs.keys == NULL:
            raise MemoryError
        self.inputs.values, self.inputs.n_values = self.inputs.keys + len(keys), len(values)
        self.inputs.wires = <Wire*>(self.inputs.keys + n_sources)
        self.n_rows = (<Source?>keys[0]).length
        for source in keys + values:
            if source.length != self.n_rows:
                raise ValueError("columns must be equally long")
            self.inputs.keys[i] = &source.reader
            self.row_words += source.reader.width
            i += 1
        self.inputs.batch = max(min(8 * BATCH // self.row_words, BATCH), 64)
        for i in range(len(wires)):
            a, b, merges = wires[i]
            self.inputs.wires[i] = Wire(a, b, merges)

    def __dealloc__(self):
        free(self.inputs.keys)


cdef class Store:
    """Every group's key and states: in one shard while that fits the cache, then in 256."""

    def __cinit__(self, Layout layout, tuple kernels, size_t sparse_slots, int64_t dense_size=-1):
        global next_seed
        cdef Shape* shape = &self.shape
        cdef int fold, n_folds = len(kernels)
        self.layout, self.kernels = layout, kernels
        next_seed += 1
        shape.key = KeyShape(
            layout.packing.width, layout.n_texts, mix(next_seed, 0xD6E8FEB86659FD93ULL),
            sparse_slots, layout.direct_size, False,
        )
        shape.packing, shape.n_folds, shape.dense_size = layout.packing, n_folds, dense_size
        shape.offsets = <size_t*>calloc(n_folds + 1, sizeof(size_t) + sizeof(Loops*))
        if shape.offsets == NULL:
            raise MemoryError
        shape.folds = <const Loops**>(shape.offsets + n_folds + 1)
        shape.offsets[0] = shape.key.width if dense_size < 0 else 0
        for fold in range(n_folds):
            shape.folds[fold] = &(<Kernel?>kernels[fold]).loops
            shape.offsets[fold + 1] = shape.offsets[fold] + shape.folds[fold].state_words
        if not open_shard(shape, &self.head):
            raise MemoryError(f"out of memory for {dense_size} groups")

    def __dealloc__(self):
        cdef int shard
        for shard in range(N_SHARDS * (self.shards != NULL)):
            close_shard(self.shards + shard)
            if self.ranks != NULL:
                free(self.ranks[shard])
        close_shard(&self.head)
        free(self.shards)
        free(self.slab)
        free(self.order)
        free(self.ranks)
        free(self.shape.offsets)

    cdef size_t count(self) noexcept nogil:
        return self.head.table.count if self.shards == NULL else self.n_ordered

    def borrow(self, list keys):
        """From now on, leave long keys in these sources, if they lie there as cells need them."""
        cdef Source source
        for source in keys:
            if source.reader.format >= PADDED_BYTES:
                return
        self.lenders, self.shape.key.borrows = keys, True

    @property
    def n_groups(self):
        return self.count()

    @property
    def group_words(self):
        return self.shape.offsets[self.shape.n_folds]

    @property
    def holds_text(self):
        """Whether a key's cell may point to memory that this store keeps."""
        cdef bint has_long = self.head.table.has_long
        cdef int shard
        for shard in range(N_SHARDS * (self.shards != NULL)):
            has_long |= self.shards[shard].table.has_long
        return has_long

    @property
    def sharded(self):
        return self.shards != NULL

    @property
    def ascending(self):
        return self.head.table.ascending
