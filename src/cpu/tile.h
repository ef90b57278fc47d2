/* tile.h: one KV head's part of a page, an entry at a time. kernels.h gives its layout. */
#pragma once
#include "cpu/kernels.h"

size_t tile_bytes(size_t head_width);
/* Rounds an entry's key and value into the tile. */
void tile_store(const kernels *k, size_t head_width, const float *key, const float *val,
                uint8_t *tile, size_t slot);

/* An entry as plain bytes, which may be put back into any slot. */
size_t tile_entry_bytes(size_t head_width);
void tile_extract(size_t head_width, const uint8_t *tile, size_t slot, uint8_t *entry);
void tile_insert(size_t head_width, const uint8_t *entry, uint8_t *tile, size_t slot);
