/* tile.c: entries into and out of tiles. */
#include "cpu/tile.h"

enum { HALF_BYTES = 2 };

static size_t key_offset(size_t slot, size_t index) {
    return (index * TILE_KEYS + slot) * HALF_BYTES;
}

static size_t value_offset(size_t head_width, size_t slot) {
    return (head_width * TILE_KEYS + slot * tile_value_stride(head_width)) * HALF_BYTES;
}

size_t tile_bytes(size_t head_width) {
    return tile_halves(head_width) * HALF_BYTES;
}

void tile_store(const kernels *k, size_t head_width, const float *key, const float *val,
                uint8_t *tile, size_t slot) {
    uint16_t entry[2 * MAX_HEAD_WIDTH];
    k->to_f16(key, head_width, entry);
    k->to_f16(val, head_width, entry + head_width);
    tile_insert(head_width, (const uint8_t *)entry, tile, slot);
}

size_t tile_entry_bytes(size_t head_width) {
    return 2 * head_width * HALF_BYTES;
}

void tile_extract(size_t head_width, const uint8_t *tile, size_t slot, uint8_t *entry) {
    for (size_t d = 0; d < head_width; d++, entry += HALF_BYTES) {
        memcpy(entry, tile + key_offset(slot, d), HALF_BYTES);
    }
    memcpy(entry, tile + value_offset(head_width, slot), head_width * HALF_BYTES);
}

void tile_insert(size_t head_width, const uint8_t *entry, uint8_t *tile, size_t slot) {
    for (size_t d = 0; d < head_width; d++, entry += HALF_BYTES) {
        memcpy(tile + key_offset(slot, d), entry, HALF_BYTES);
    }
    memcpy(tile + value_offset(head_width, slot), entry, head_width * HALF_BYTES);
}
