/* entry_tile.h: tiles in which each entry's bytes lie together, so that a few can be read alone.
 *
 * An entry is its key and then its value. A side of floats is its halves in order. A quantised side
 * is padded and rotated as in any tile, and has for each RUN_VALUES of it:
 *
 *   f16 scale
 *   f16 centre     if the type has one
 *   u8  codes[]    less the lowest. Under 8 bits, byte i has the low four of codes i and i + 16
 *   u32 fifth      with 5 bits, the fifth of each code */
#pragma once
#include "exec/numerics/kernels.h"

static inline size_t entry_side_bytes(const tile_side *side) {
    return side_halves(side) / TILE_KEYS * sizeof(uint16_t);
}

static inline size_t entry_bytes_of(const tile_format *format) {
    return entry_side_bytes(&format->keys) + entry_side_bytes(&format->values);
}

static inline size_t entry_offset(const tile_format *format, size_t index) {
    const size_t step = format->entry_step;
    return (index % step * (TILE_KEYS / step) + index / step) * entry_bytes_of(format);
}

static inline size_t entry_header_bytes(const tile_side *side) {
    return (side->has_centre ? 2 : 1) * sizeof(uint16_t);
}

static inline size_t entry_run_bytes(const tile_side *side) {
    return entry_header_bytes(side) + side->bits * RUN_VALUES / 8;
}

/* `val` is not read if the format has no values. */
void entry_store(const kernels *k, const tile_format *format, const float *key, const float *val,
                 uint8_t *entry);
/* out[side's width] = a head times `factor`, in the basis of that side. */
void entry_prepare_head(const kernels *k, const tile_side *side, size_t head_width,
                        const float *head, float factor, float *out);
