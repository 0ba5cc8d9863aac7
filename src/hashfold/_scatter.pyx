"""The first half of a radix round: rows go, as records, to the shard that their key hashes to."""

from libc.stdint cimport uint16_t
from libc.string cimport memcpy

from hashfold._core cimport choose_shards, find_ids
from hashfold._keys cimport encode_keys
from hashfold._native cimport (
    BATCH,
    Cells,
    allocate,
    arena_rewind,
    arena_take,
    is_long,
    keep_text,
    point_text,
    prefetch_write,
    text_bytes,
    text_size,
)
from hashfold._store cimport (
    DONE,
    MISFIT,
    NO_MEMORY,
    Workspace,
    clear_states,
    close_workspace,
    fold_rows,
    open_workspace,
    read_values,
    reserve,
)


cdef enum:
    TEXT_BLOCK_WORDS = 520
    AT_ONCE = 5  # words of a record; more would not find registers


cdef bint open_buffer(const Scatter* job, Buffer* buffer) noexcept nogil:
    cdef size_t words = (buffer.capacity // job.record.block_rows + N_SHARDS + 1)
    words *= block_words(job.record)
    if buffer.memory == NULL:
        buffer.memory = <uint64_t*>allocate(8 * words + 2 * buffer.capacity + 256)
        if buffer.memory == NULL:
            return False
        buffer.shards = <uint8_t*>(buffer.memory + words)
        buffer.opened = buffer.shards + buffer.capacity
    if job.hot != NULL and buffer.hot.table.count == 0:
        if not reserve(job.shape, &buffer.hot, job.hot.count):
            return False
        buffer.hot.table.count = job.hot.count
        clear_states(job.shape, &buffer.hot, 0, job.hot.count + 1)
    return True


cdef void add_block(const RecordShape* record, Buffer* buffer, size_t shard) noexcept nogil:
    cdef uint64_t* block = buffer.memory + buffer.n_blocks * block_words(record)
    cdef Chain chain = Chain(block, block + record.block_rows * record.words)
    if buffer.write[shard].end == NULL:
        buffer.read[shard] = chain
    else:
        buffer.write[shard].end[0] = <size_t>block
    buffer.write[shard] = chain
    buffer.n_blocks += 1
    buffer.blocks[shard] += 1


cdef inline size_t rows_in_chain(
    const RecordShape* record, const Buffer* buffer, size_t shard
) noexcept nogil:
    cdef size_t free_words = buffer.write[shard].end - buffer.write[shard].cursor
    return buffer.blocks[shard] * record.block_rows - free_words // record.words


cdef inline void spread(
    uint64_t** records, int n, size_t offset, const Cells* cells
) noexcept nogil:
    """Write those of the cells' words that come after a record's first ones."""
    cdef const uint64_t* values = cells.values
    cdef size_t i, width = cells.stride, word = max(offset, <size_t>AT_ONCE) - offset
    while word + 1 < width:
        for i in range(<size_t>n):
            memcpy(records[i] + offset + word, values + i * width + word, 16)
        word += 2
    if word < width:
        for i in range(<size_t>n):
            records[i][offset + word] = values[i * width + word]


cdef void carry_texts(
    uint64_t** records, const uint8_t* shards, int n, size_t offset, Buffer* buffer
) noexcept nogil:
    """Copy long texts along with their records: the input may go, and is far from the cache."""
    cdef uint64_t* cell
    cdef Chain* block
    cdef size_t words
    cdef int i
    for i in range(n):
        cell, block = records[i] + offset, buffer.text_blocks + shards[i]
        if not is_long(cell):
            continue
        words = (text_size(cell) + 7) // 8
        if words > <size_t>(block.end - block.cursor):
            if words <= TEXT_BLOCK_WORDS // 4:
                block.cursor = <uint64_t*>arena_take(&buffer.texts, 8 * TEXT_BLOCK_WORDS)
                block.end = NULL if block.cursor == NULL else block.cursor + TEXT_BLOCK_WORDS
            if words > <size_t>(block.end - block.cursor):
                keep_text(cell, &buffer.texts)
                continue
        point_text(cell, memcpy(block.cursor, text_bytes(cell), text_size(cell)))
        block.cursor += words
        prefetch_write(block.cursor + 8)
        prefetch_write(block.cursor + words + 8)


cdef struct Words:
    # Where the first words of a batch's records come from.
    (const uint64_t*)[AT_ONCE] starts
    size_t[AT_ONCE] strides
    size_t count


cdef inline void take_words(Words* words, const Cells* cells) noexcept nogil:
    """Add as many of the cells' words as there is room for."""
    cdef size_t word
    for word in range(min(cells.stride, AT_ONCE - words.count)):
        words.starts[words.count], words.strides[words.count] = cells.values + word, cells.stride
        words.count += 1


cdef inline void open_records(
    const RecordShape* record, Buffer* buffer, Words first, size_t n_words, size_t n,
    uint64_t** records,
) noexcept nogil:
    """Give each row a record, and write its first words while its line is sure to be near."""
    cdef const uint8_t* shards = buffer.shards + buffer.n_rows
    cdef Chain* chains = buffer.write
    cdef uint64_t* cursor
    cdef size_t i, word, shard, words = record.words
    for i in range(n):
        shard = shards[i]
        if chains[shard].cursor == chains[shard].end:
            add_block(record, buffer, shard)
        cursor = records[i] = chains[shard].cursor
        chains[shard].cursor = cursor + words
        prefetch_write(cursor + words + 8)
        for word in range(n_words):
            cursor[word] = first.starts[word][i * first.strides[word]]


cdef void scatter_rows(
    const Scatter* job, Buffer* buffer, const Cells* keys, const Cells* values, int n
) noexcept nogil:
    cdef const RecordShape* record = job.record
    cdef uint8_t* shards = buffer.shards + buffer.n_rows
    cdef (uint64_t*)[BATCH] records
    cdef const uint8_t* missing
    cdef size_t i, offset
    cdef int column
    cdef Words first
    first.count = 0
    take_words(&first, keys)
    for column in range(record.n_values):
        take_words(&first, values + column)
    choose_shards(&job.shape.key, keys, n, shards)
    if first.count == 1:  # a constant count unrolls the copy
        open_records(record, buffer, first, 1, n, records)
    elif first.count == 2:
        open_records(record, buffer, first, 2, n, records)
    elif first.count == 3:
        open_records(record, buffer, first, 3, n, records)
    elif first.count == 4:
        open_records(record, buffer, first, 4, n, records)
    else:
        open_records(record, buffer, first, AT_ONCE, n, records)
    buffer.n_rows += n

    spread(records, n, 0, keys)
    if keys.has_long:
        buffer.has_long = True
        for column in range(job.shape.key.n_texts * (not job.shape.key.borrows)):
            carry_texts(records, shards, n, 2 * column, buffer)
    for column in range(record.n_values):
        spread(records, n, record.offsets[column], values + column)
        if values[column].has_long:
            carry_texts(records, shards, n, record.offsets[column], buffer)
        if record.flag_offsets[column] >= 0:
            offset, missing = record.flag_offsets[column], values[column].missing
            for i in range(<size_t>n):
                (<uint8_t*>records[i])[offset] = missing != NULL and missing[i]


cdef inline void select_rows(
    Cells* cells, const uint16_t* rows, int n, uint64_t* words
) noexcept nogil:
    """Keep only `rows`, which ascend; so `words` may be where the cells already are."""
    cdef const uint64_t* values = cells.values
    cdef uint8_t* missing = <uint8_t*>cells.missing
    cdef size_t i, word, width = cells.stride
    for word in range(width):
        for i in range(<size_t>n):
            words[i * width + word] = values[rows[i] * width + word]
    if missing != NULL:
        for i in range(<size_t>n):
            missing[i] = missing[rows[i]]
    cells.values = words


cdef int fold_hot_rows(
    const Scatter* job, Buffer* buffer, Cells* keys, Workspace* space, int n
) noexcept nogil:
    """Fold the rows with hot keys here, and leave the others. Returns how many are left."""
    cdef uint32_t[BATCH] ids
    cdef uint16_t[BATCH] cold
    cdef uint64_t* words = space.value_words
    cdef int i, n_cold = 0
    find_ids(job.hot, keys, n, ids, True)
    fold_rows(job.shape, job.inputs.wires, &buffer.hot, ids, n, space.values)
    for i in range(n):
        cold[n_cold] = i
        n_cold += ids[i] == 0
    select_rows(keys, cold, n_cold, space.key_words)
    for i in range(job.inputs.n_values):
        select_rows(space.values + i, cold, n_cold, words)
        words += BATCH * space.values[i].stride
    return n_cold


cdef Outcome scatter_slice(const Scatter* job, Piece* piece, Workspace* space) noexcept nogil:
    cdef Buffer* buffer = piece.buffer
    cdef Cells keys
    cdef int n, n_cold
    while piece.position < piece.stop:
        n = n_cold = min(piece.stop - piece.position, job.inputs.batch)
        if not encode_keys(
            &job.shape.packing, job.inputs.keys, piece.position, n, space.key_words, &space.arena,
            &keys, NULL,
        ):
            return MISFIT
        if job.shape.key.width == 1 and keys.values != space.key_words:  # they are read twice
            keys.values = <uint64_t*>memcpy(space.key_words, keys.values, 8 * n)
        read_values(job.inputs, piece.position, n, space)
        if job.hot != NULL:
            n_cold = fold_hot_rows(job, buffer, &keys, space, n)
        scatter_rows(job, buffer, &keys, space.values, n_cold)
        if space.arena.failed or buffer.texts.failed or buffer.hot.heap.arena.failed:
            return NO_MEMORY
        arena_rewind(&space.arena)
        piece.position += n
    return DONE


cdef void scatter_piece(void* context, int64_t index) noexcept nogil:
    cdef const Scatter* job = <Scatter*>context
    cdef Piece* piece = job.pieces + index
    cdef Buffer* buffer = piece.buffer
    cdef Workspace space
    cdef size_t shard
    piece.outcome = NO_MEMORY
    if not (open_buffer(job, buffer) and open_workspace(job.shape, job.inputs, &space)):
        return
    for shard in range(N_SHARDS):
        piece.counts[shard] -= rows_in_chain(job.record, buffer, shard)
    piece.outcome = scatter_slice(job, piece, &space)
    for shard in range(N_SHARDS):
        piece.counts[shard] += rows_in_chain(job.record, buffer, shard)
    piece.n_rows = buffer.n_rows - piece.start
    close_workspace(&space)
