/* tile.h: one KV head's part of a page, an entry at a time. tile_format.h gives its layout. */
#pragma once
#include "exec/numerics/kernels.h"

tile_format tile_format_of(size_t head_width, cache_type key_type, cache_type value_type);
/* The same by entry, where entries that are `step` apart are neighbours. */
tile_format entry_format_of(size_t head_width, cache_type key_type, cache_type value_type,
                            size_t step);

/* Rounds an entry's key and value into the tile. No other entry has a say, or changes. */
void tile_store(const kernels *k, const tile_format *format, const float *key, const float *val,
                uint8_t *tile, size_t index);

/* An entry as plain bytes, which may be put back at any index. */
size_t tile_entry_bytes(const tile_format *format);
void tile_extract(const tile_format *format, const uint8_t *tile, size_t index, uint8_t *entry);
void tile_insert(const tile_format *format, const uint8_t *entry, uint8_t *tile, size_t index);

/* A query times `scale`, in the form that meets these keys. It is no larger than the floats of the
 * widest side. */
size_t tile_query_bytes(const tile_format *format);
void tile_prepare_query(const kernels *k, const tile_format *format, const float *query,
                        float scale, void *out);
/* out[a value's width] = gathered values, rotated back, times `factor`. It overwrites `gathered`.
 */
void tile_finish_output(const kernels *k, const tile_format *format, float *gathered, float factor,
                        float *out);
