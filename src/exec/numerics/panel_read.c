/* panel_read.c: single outputs read back out of a panel, for embeddings and the scalar kernels. */
#include "exec/numerics/panel_quads.h"
#include "quant/codecs.h"
#include "quant/integers.h"

static float read_f16(const uint8_t *halves, size_t index) {
    uint16_t half;
    memcpy(&half, halves + 2 * index, sizeof half);
    return fp_from_f16(half);
}

static uint32_t read_word(const uint8_t *words, size_t word, size_t output) {
    uint32_t bits;
    memcpy(&bits, words + word * PANEL_WORD_BYTES + 4 * output, sizeof bits);
    return bits;
}

static void read_sub_scales(panel_format f, const uint8_t *words, size_t output, panel_cell *cell) {
    uint8_t bytes[16] = {0};
    for (size_t w = 0; w < f.n_scale_words; w++) {
        memcpy(bytes + 4 * w, words + w * PANEL_WORD_BYTES + 4 * output, 4);
    }
    if (!f.has_minimum) {
        for (size_t g = 0; g < 16; g++) {
            cell->sub_scales[g] = (bytes[g] ^ 0x80) - 0x80;
            cell->sub_mins[g] = 0;
        }
        return;
    }
    /* Six bits each. The first four of a kind fill a byte's low bits; the last four are split
     * between a nibble and the top bits of those bytes. */
    for (size_t g = 0; g < 4; g++) {
        cell->sub_scales[g] = bytes[g] & 63;
        cell->sub_mins[g] = bytes[4 + g] & 63;
        cell->sub_scales[4 + g] = (bytes[8 + g] & 15) | bytes[g] >> 6 << 4;
        cell->sub_mins[4 + g] = bytes[8 + g] >> 4 | bytes[4 + g] >> 6 << 4;
    }
}

static void read_verbatim(weight_type type, const uint8_t *block, size_t output, panel_cell *cell) {
    const panel_format f = panel_format_of(type);
    const verbatim_layout layout = panel_verbatim_layout(type);
    uint8_t bytes[LARGE_BLOCK_VALUES];
    memcpy(bytes + layout.scale_at, block + output * layout.scale_bytes, layout.scale_bytes);
    for (size_t w = 0; w < f.verbatim_bytes / 4; w++) {
        uint32_t word = read_word(block + layout.scale_bytes * PANEL_WIDTH, w, output);
        word = exchanges_bits(type) ? exchange_bits(type, (quad){word})[0] : word;
        memcpy(bytes + layout.words_at + 4 * w, &word, sizeof word);
    }
    integer_block b;
    weight_integers_read(type, bytes, &b);
    cell->scale = b.scale;
    cell->minimum = b.minimum;
    for (size_t g = 0; g < INTEGER_BLOCK_GROUPS; g++) {
        cell->sub_scales[g] = b.sub_scales[g];
        cell->sub_mins[g] = (int32_t)b.sub_mins[g];
    }
    for (size_t i = 0; i < f.block_values; i++) {
        cell->codes[i] = (uint8_t)(b.values[i] + f.zero);
    }
}

void panel_read_cell(weight_type type, const uint8_t *block, size_t output, panel_cell *cell) {
    const panel_format f = panel_format_of(type);
    if (f.verbatim_bytes > 0) {
        read_verbatim(type, block, output, cell);
        return;
    }
    cell->scale = read_f16(block, output);
    cell->minimum = f.has_minimum ? read_f16(block + PANEL_HALF_BYTES, output) : 0.0f;
    if (f.n_scale_words > 0) {
        read_sub_scales(f, block + panel_scale_words_offset(f), output, cell);
    }
    for (size_t run = 0; run < f.block_values / RUN_VALUES; run++) {
        const uint8_t *words = block + panel_run_offset(f, run);
        for (size_t step = 0; step < RUN_STEPS; step++) {
            uint32_t codes = 0;
            for (size_t i = 0; i < MAX_STEP_PIECES; i++) {
                const step_piece piece = panel_step_piece(f.bits, step, i);
                codes |= PIECE_OF(read_word(words, piece.word, output), piece);
            }
            memcpy(cell->codes + run * RUN_VALUES + 4 * step, &codes, sizeof codes);
        }
    }
}

float panel_read_float(weight_type type, const uint8_t *panel, size_t input, size_t output) {
    if (type == WEIGHT_F32) {
        return fp_from_bits(read_word(panel, input, output));
    }
    if (type == WEIGHT_F8_E4M3) {
        return e4m3_load(panel[input * PANEL_WIDTH + output]);
    }
    uint16_t half;
    memcpy(&half, panel + input * PANEL_HALF_BYTES + 2 * output, sizeof half);
    return type == WEIGHT_F16 ? fp_from_f16(half) : fp_from_bf16(half);
}

static void decode_cell(panel_format f, const panel_cell *cell, float *values) {
    const bool has_groups = f.group_values < f.block_values;
    for (size_t g = 0; g < f.block_values / f.group_values; g++) {
        const float scale = has_groups ? cell->scale * (float)cell->sub_scales[g] : cell->scale;
        const float bias = has_groups ? -cell->minimum * (float)cell->sub_mins[g] : cell->minimum;
        for (size_t i = g * f.group_values; i < (g + 1) * f.group_values; i++) {
            values[i] = scale * (float)(cell->codes[i] - f.zero) + bias;
        }
    }
}

void panel_decode(weight_type type, const uint8_t *panel, size_t n_inputs, size_t output,
                  float *values) {
    const panel_format f = panel_format_of(type);
    for (size_t b = 0; b < n_inputs / f.block_values; b++) {
        if (f.bits == 0) {
            values[b] = panel_read_float(type, panel, b, output);
        } else {
            panel_cell cell;
            panel_read_cell(type, panel + b * panel_block_bytes(f), output, &cell);
            decode_cell(f, &cell, values + b * f.block_values);
        }
    }
}
