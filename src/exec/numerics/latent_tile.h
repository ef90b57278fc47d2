/* latent_tile.h: the tiles of a cache whose values are the first part of its keys.
 *
 *   f32 scale [LATENT_PARTS][TILE_KEYS]
 *   u16 codes [TILE_SQUARES][runs][bits][RUN_VALUES][2]      squares of keys: see tile_format.h
 *
 * The two parts of a key, its latent and its padded tail, differ in size, so each has a scale. With
 * 16 bits, a part's codes have a length of KEY_LENGTH, which rounds about as finely as f16 does,
 * and keeps every dot product within 32 bits. With fewer bits, each part is rotated first.
 *
 * Where rows choose blocks, each block's bytes lie together: its entries' first words side by side,
 * then their second, and so on. A kernel reads such blocks once they are gathered into a tile.
 *
 * As plain bytes, an entry is its scales and then its lane of each square. The functions are those
 * of tile.h. */
#pragma once
#include "exec/numerics/pairs.h"
#include "ledger/range.h"

enum { MAX_LATENT_RUNS = (MAX_HEAD_WIDTH + MAX_LATENT_TAIL) / RUN_VALUES };

/* Of a latent without a tail. */
enum { MAX_BARE_LATENT_TILE_BYTES = TILE_KEYS * (LATENT_PARTS * 4 + MAX_HEAD_WIDTH * 2) };

/* Element i of run r is its part's scale times pairs[r][i % 16][i / 16]. */
typedef struct {
    float scales[LATENT_PARTS];
    int16_t pairs[][RUN_PAIRS][2];
} latent_query;

static inline size_t latent_query_bytes(const tile_format *format) {
    return sizeof(latent_query) + format->keys.width * sizeof(int16_t);
}

static inline ledger_range latent_part_runs(const tile_format *format, size_t part) {
    const size_t n_latent = format->latent_width / RUN_VALUES;
    return part == 0 ? (ledger_range){0, n_latent}
                     : (ledger_range){n_latent, format->keys.width / RUN_VALUES};
}

/* Both offsets are in halves. This one is from the tile's start. */
enum { LATENT_CODES_OFFSET = LATENT_PARTS * TILE_KEYS * 2 };

static inline size_t latent_square_offset(size_t bits, size_t n_runs, size_t square, size_t run) {
    return (square * n_runs + run) * bits * SQUARE_ROW_HALVES;
}

tile_format latent_format_of(size_t head_width, size_t latent_width, cache_type type);
void latent_store(const kernels *k, const tile_format *format, const float *key, uint8_t *tile,
                  size_t index);
void latent_extract(const tile_format *format, const uint8_t *tile, size_t index, uint8_t *entry);
void latent_insert(const tile_format *format, const uint8_t *entry, uint8_t *tile, size_t index);
/* Copies a block to its place in a tile that kernels read, as the entries from `index` on. */
void latent_gather_block(const tile_format *format, const uint8_t *block, uint8_t *tile,
                         size_t index);
/* These `bytes` of the tile's first entries, each of whose `pieces` begins with them. They are
 * whole words, and have both scales or neither. */
void latent_insert_many(const tile_format *format, const uint8_t *const *pieces, size_t n_entries,
                        ledger_range bytes, uint8_t *tile);
void latent_prepare_query(const kernels *k, const tile_format *format, const float *query,
                          float scale, latent_query *out);
