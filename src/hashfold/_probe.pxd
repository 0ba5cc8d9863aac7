from libc.stdint cimport uint8_t, uint32_t, uint64_t

from hashfold._native cimport Arena, Cells, mix


cdef struct KeyShape:
    int width  # words in a key
    int n_texts  # text cells, which come first
    uint64_t seed
    size_t sparse_slots  # an index smaller than this is kept nearly empty; a larger one has tags
    size_t direct_size  # if not 0, every key is below it, and needs no hash to find its slot
    bint borrows  # long texts stay in the input, which outlives the table

cdef struct KeyTable:
    # Ids count from 1, in first-seen order. Id 0 means "no group".
    const KeyShape* shape
    uint64_t* keys  # the owner keeps room here for every key that it assigns
    uint32_t* slots
    size_t mask
    uint32_t tag_mask  # the bits of a slot, above its id, that hold more of its key's hash
    uint64_t multiplier  # of the hash that finds a slot
    int shift
    size_t strain  # slots stepped over since the multiplier was drawn
    int n_draws
    uint32_t count
    uint32_t indexed  # keys up to this id are in `slots`
    int known_bits  # of a direct key: in a shard, the others determine its lowest 8
    bint has_long  # some key may have a long text
    bint ascending  # each key so far was new or the latest, so no index has been needed

cdef enum Action:
    ASSIGN, FIND, FIND_AT_HOME, INDEX, CHOOSE_SHARDS

cdef struct Request:
    Action action
    const KeyShape* shape
    KeyTable* table
    uint32_t* ids
    uint8_t* shards
    Arena* arena

cdef bint in_runs(const Cells* keys, int width, int n, int n_samples) noexcept nogil
cdef void dispatch(const Request* request, const Cells* keys, int n) noexcept nogil


cdef inline uint64_t draw_multiplier(const KeyShape* shape, uint64_t draw) noexcept nogil:
    """Draw 0 chooses shards, and the later ones slots."""
    return mix(mix(shape.seed + draw, 0xA0761D6478BD642FULL), 0xE7037ED1A0B428DBULL) | 1
