/* entry_tile.c: rounds a key and a value into an entry. */
#include "exec/numerics/entry_tile.h"

#include "exec/numerics/tile_rounding.h"

void entry_prepare_head(const kernels *k, const tile_side *side, size_t head_width,
                        const float *head, float factor, float *out) {
    k->scale(head, factor, NULL, false, head_width, out);
    if (side_is_quantised(side)) {
        memset(out + head_width, 0, (side->width - head_width) * sizeof *out);
        k->hadamard(out, side->width);
    }
}

static void pack_codes(size_t bits, const int16_t *codes, uint8_t *out) {
    uint8_t raised[RUN_VALUES];
    uint32_t fifth = 0;
    for (size_t i = 0; i < RUN_VALUES; i++) {
        raised[i] = (uint8_t)(codes[i] + (1 << (bits - 1)));
        fifth |= (uint32_t)(raised[i] >> 4 & 1) << i;
    }
    if (bits == 8) {
        memcpy(out, raised, sizeof raised);
        return;
    }
    for (size_t i = 0; i < RUN_PAIRS; i++) {
        out[i] = (uint8_t)((raised[i] & 15) | raised[i + RUN_PAIRS] << 4);
    }
    if (bits == 5) {
        memcpy(out + RUN_PAIRS, &fifth, sizeof fifth);
    }
}

static void store_codes(const kernels *k, const tile_side *side, size_t head_width,
                        const float *head, uint8_t *out) {
    float rotated[MAX_HEAD_WIDTH];
    rounded_run rounded[MAX_HEAD_RUNS];
    entry_prepare_head(k, side, head_width, head, 1.0f, rotated);
    tile_round_head(k, side, rotated, rounded);
    for (size_t r = 0; r < side->width / RUN_VALUES; r++, out += entry_run_bytes(side)) {
        memcpy(out, rounded[r].header, entry_header_bytes(side));
        pack_codes(side->bits, rounded[r].codes, out + entry_header_bytes(side));
    }
}

static void store_side(const kernels *k, const tile_side *side, size_t head_width,
                       const float *head, uint8_t *out) {
    if (side_is_quantised(side)) {
        store_codes(k, side, head_width, head, out);
    } else if (side->type == CACHE_F16) {
        k->to_f16(head, side->width, (uint16_t *)out);
    } else {
        tile_round_bf16(head, side->width, (uint16_t *)out);
    }
}

void entry_store(const kernels *k, const tile_format *format, const float *key, const float *val,
                 uint8_t *entry) {
    store_side(k, &format->keys, format->head_width, key, entry);
    store_side(k, &format->values, format->head_width, val,
               entry + entry_side_bytes(&format->keys));
}
