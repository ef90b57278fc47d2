/* latent_tile.c: entries into and out of latent tiles, and queries into their basis. */
#include "exec/numerics/latent_tile.h"

#include "exec/numerics/tile.h"

enum { WORD_BYTES = 4, N_STEPS = 6 };

typedef int16_t run_pairs[RUN_PAIRS][2];

tile_format latent_format_of(size_t head_width, size_t latent_width, cache_type type) {
    ASSERT(latent_width % RUN_VALUES == 0 && latent_width <= MAX_HEAD_WIDTH);
    ASSERT(latent_width <= head_width && head_width - latent_width <= MAX_LATENT_TAIL);
    tile_format format = tile_format_of(latent_width, type, type);
    format.head_width = head_width;
    format.keys.width = tile_widest_side(head_width);
    format.latent_width = latent_width;
    return format;
}

static void pad_and_rotate(const kernels *k, const tile_format *format, const float *head,
                           float *out) {
    const size_t width = format->keys.width;
    memcpy(out, head, format->head_width * sizeof *out);
    memset(out + format->head_width, 0, (width - format->head_width) * sizeof *out);
    if (side_is_quantised(&format->keys)) {
        k->hadamard(out, format->latent_width);
        if (width > format->latent_width) {
            k->hadamard(out + format->latent_width, width - format->latent_width);
        }
    }
}

static float nearest_code(float exact, float highest) {
    exact = exact > highest ? highest : exact < -highest - 1 ? -highest - 1 : exact;
    return exact + ROUNDING_BIAS - ROUNDING_BIAS;
}

/* Of a few steps, from the one that clips nothing to half of that, the one that errs least. */
static float best_step(const float *values, size_t n, float peak, float highest) {
    float best = 0;
    float least_error = INFINITY;
    for (size_t s = 0; s < N_STEPS; s++) {
        const float step = peak / highest * (1.0f - 0.1f * (float)s);
        const float factor = 1.0f / step;
        float errors[SUM_LANES] = {0};
        for (size_t i = 0; i < n; i++) {
            const float error = values[i] - nearest_code(values[i] * factor, highest) * step;
            errors[i % SUM_LANES] += error * error;
        }
        if (s == 0 || lanes_sum(errors) < least_error) {
            best = step;
            least_error = lanes_sum(errors);
        }
    }
    return best;
}

/* Returns the scale. */
static float round_part(const kernels *k, size_t bits, const float *values, size_t n,
                        run_pairs *out) {
    const float scale = k->round_pairs(values, n, KEY_LENGTH, **out);
    if (bits == HALF_BITS || !(scale > 0)) {
        return scale;
    }
    float peak = 0;
    for (size_t i = 0; i < n; i++) {
        peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
    }
    const float highest = (float)((1 << (bits - 1)) - 1);
    const float step = best_step(values, n, peak, highest);
    for (size_t i = 0; i < n; i++) {
        out[i / RUN_VALUES][i % RUN_PAIRS][i % RUN_VALUES / RUN_PAIRS] =
            (int16_t)nearest_code(values[i] * (1.0f / step), highest);
    }
    return step;
}

static void pack_run(size_t bits, run_pairs pairs, uint8_t *words) {
    uint16_t halves[HALF_BITS + 1][2] = {{0}};
    for (size_t pair = 0; pair < RUN_PAIRS; pair++) {
        const size_t word = pair * bits / HALF_BITS;
        for (size_t half = 0; half < 2; half++) {
            const uint32_t code = ((uint32_t)pairs[pair][half] & ((1u << bits) - 1))
                                  << pair * bits % HALF_BITS;
            halves[word][half] |= (uint16_t)code;
            halves[word + 1][half] |= (uint16_t)(code >> HALF_BITS);
        }
    }
    memcpy(words, halves, bits * WORD_BYTES);
}

void latent_store(const kernels *k, const tile_format *format, const float *key, uint8_t *tile,
                  size_t index) {
    const size_t bits = format->keys.bits;
    float values[MAX_LATENT_RUNS * RUN_VALUES];
    run_pairs pairs[MAX_LATENT_RUNS + 1];
    uint8_t entry[LATENT_PARTS * sizeof(float) + sizeof pairs];
    pad_and_rotate(k, format, key, values);
    for (size_t part = 0; part < LATENT_PARTS; part++) {
        const ledger_range runs = latent_part_runs(format, part);
        const float scale = round_part(k, bits, values + runs.begin * RUN_VALUES,
                                       ledger_range_count(runs) * RUN_VALUES, pairs + runs.begin);
        memcpy(entry + part * sizeof scale, &scale, sizeof scale);
    }
    for (size_t run = 0; run < format->keys.width / RUN_VALUES; run++) {
        pack_run(bits, pairs[run], entry + (LATENT_PARTS + run * bits) * WORD_BYTES);
    }
    latent_insert(format, entry, tile, index);
}

/* Where an entry's words lie in its tile, in bytes. */
static size_t word_offset(size_t n_words, size_t index, size_t word) {
    if (word < LATENT_PARTS) {
        return (word * TILE_KEYS + index) * WORD_BYTES;
    }
    const size_t row = index / RUN_VALUES * (n_words - LATENT_PARTS) + word - LATENT_PARTS;
    return (LATENT_PARTS * TILE_KEYS + row * RUN_VALUES + index % RUN_VALUES) * WORD_BYTES;
}

static size_t stored_offset(const tile_format *format, size_t n_words, size_t index, size_t word) {
    const size_t n = format->latent_block;
    return n > 0 ? ((index & ~(n - 1)) * n_words + word * n + (index & (n - 1))) * WORD_BYTES
                 : word_offset(n_words, index, word);
}

void latent_extract(const tile_format *format, const uint8_t *tile, size_t index, uint8_t *entry) {
    const size_t n_words = tile_entry_bytes(format) / WORD_BYTES;
    for (size_t word = 0; word < n_words; word++) {
        memcpy(entry + word * WORD_BYTES, tile + stored_offset(format, n_words, index, word),
               WORD_BYTES);
    }
}

void latent_insert(const tile_format *format, const uint8_t *entry, uint8_t *tile, size_t index) {
    const size_t n_words = tile_entry_bytes(format) / WORD_BYTES;
    for (size_t word = 0; word < n_words; word++) {
        memcpy(tile + stored_offset(format, n_words, index, word), entry + word * WORD_BYTES,
               WORD_BYTES);
    }
}

/* With a constant `n_bytes`, each copy is one or a few moves. */
static inline void copy_words(size_t n_bytes, size_t n_words, const uint8_t *block, uint8_t *tile,
                              size_t index) {
    for (size_t word = 0; word < LATENT_PARTS; word++) {
        memcpy(tile + word_offset(n_words, index, word), block + word * n_bytes, n_bytes);
    }
    uint8_t *codes = tile + word_offset(n_words, index, LATENT_PARTS);
    for (size_t word = LATENT_PARTS; word < n_words; word++, codes += RUN_VALUES * WORD_BYTES) {
        memcpy(codes, block + word * n_bytes, n_bytes);
    }
}

void latent_gather_block(const tile_format *format, const uint8_t *block, uint8_t *tile,
                         size_t index) {
    const size_t n_words = tile_entry_bytes(format) / WORD_BYTES;
    switch (format->latent_block) {
    case 1:
        copy_words(WORD_BYTES, n_words, block, tile, index);
        break;
    case 4:
        copy_words(4 * WORD_BYTES, n_words, block, tile, index);
        break;
    case 16:
        copy_words(16 * WORD_BYTES, n_words, block, tile, index);
        break;
    default:
        copy_words(format->latent_block * WORD_BYTES, n_words, block, tile, index);
    }
}

typedef uint32_t four_words __attribute__((vector_size(4 * WORD_BYTES)));

static void transpose_four(const uint8_t *const *pieces, size_t at, uint8_t *out) {
    four_words in[4];
    for (size_t i = 0; i < 4; i++) {
        memcpy(&in[i], pieces[i] + at, sizeof *in);
    }
    const four_words a = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
    const four_words b = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
    const four_words c = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
    const four_words d = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
    four_words *rows = (four_words *)out;
    rows[0] = __builtin_shufflevector(a, b, 0, 1, 4, 5);
    rows[RUN_VALUES / 4] = __builtin_shufflevector(a, b, 2, 3, 6, 7);
    rows[2 * RUN_VALUES / 4] = __builtin_shufflevector(c, d, 0, 1, 4, 5);
    rows[3 * RUN_VALUES / 4] = __builtin_shufflevector(c, d, 2, 3, 6, 7);
}

/* Entries that fill a cache line of each row go together. */
void latent_insert_many(const tile_format *format, const uint8_t *const *pieces, size_t n_entries,
                        ledger_range bytes, uint8_t *tile) {
    const size_t n_words = tile_entry_bytes(format) / WORD_BYTES;
    const size_t end = bytes.end / WORD_BYTES;
    for (size_t first = 0; first < n_entries; first += SUM_LANES) {
        const size_t count = size_min(SUM_LANES, n_entries - first);
        for (size_t word = bytes.begin / WORD_BYTES; word < end;) {
            const size_t at = word * WORD_BYTES - bytes.begin;
            uint8_t *out = tile + word_offset(n_words, first, word);
            const bool is_whole = count == SUM_LANES && word >= LATENT_PARTS && word + 4 <= end;
            for (size_t i = 0; is_whole && i < SUM_LANES; i += 4) {
                transpose_four(pieces + first + i, at, out + i * WORD_BYTES);
            }
            for (size_t i = 0; !is_whole && i < count; i++) {
                memcpy(out + i * WORD_BYTES, pieces[first + i] + at, WORD_BYTES);
            }
            word += is_whole ? 4 : 1;
        }
    }
}

void latent_prepare_query(const kernels *k, const tile_format *format, const float *query,
                          float scale, latent_query *out) {
    float values[MAX_LATENT_RUNS * RUN_VALUES];
    pad_and_rotate(k, format, query, values);
    for (size_t part = 0; part < LATENT_PARTS; part++) {
        const ledger_range runs = latent_part_runs(format, part);
        out->scales[part] = scale * k->round_pairs(values + runs.begin * RUN_VALUES,
                                                   ledger_range_count(runs) * RUN_VALUES,
                                                   QUERY_LENGTH, *out->pairs[runs.begin]);
    }
}
