/* test_attention.c: tiles of every cache type. Each instruction set stores and attends as the
 * scalar kernels do, bit for bit, and those agree with double precision on the decoded entries. */
#include "support/unit.h"

#include "exec/cpu/kernel_sets.h"
#include "exec/numerics/elements.h"
#include "exec/numerics/tile.h"

enum { WIDEST = 160, QUERIES = 15, N_TILES = 2, ENTRY_BYTES = 4 * WIDEST + 4 };

/* GGUF's type of the same name. */
static const weight_type namesakes[CACHE_TYPE_COUNT] = {
    WEIGHT_F16, WEIGHT_BF16, WEIGHT_Q8_0, WEIGHT_Q5_0, WEIGHT_Q5_1, WEIGHT_Q4_0, WEIGHT_Q4_1};

static uint64_t seed = 1;

typedef struct {
    _Alignas(uint32_t) uint8_t bytes[TILE_KEYS * ENTRY_BYTES];
} any_tile;

typedef struct {
    double key[WIDEST], val[WIDEST];
} decoded_entry;

static void fill_head(float *head, size_t width) {
    const float size = 0.6f + 0.5f * unit_random_float(&seed);
    for (size_t d = 0; d < width; d++) {
        head[d] = size * unit_random_float(&seed);
    }
}

static void fill_noise(any_tile *tile) {
    for (size_t i = 0; i < sizeof tile->bytes; i++) {
        tile->bytes[i] = (uint8_t)unit_random(&seed);
    }
}

/* Every type is on each side once, beside another type; then beside itself. */
static tile_format nth_format(size_t width, size_t n) {
    const size_t gap = n < CACHE_TYPE_COUNT ? 3 : 0;
    return tile_format_of(width, (cache_type)(n % CACHE_TYPE_COUNT),
                          (cache_type)((n + gap) % CACHE_TYPE_COUNT));
}

/* Decoding, from the exported bytes and by the definitions */

static void rotate_exactly(const double *in, size_t width, double *out) {
    const size_t order = (size_t)1 << __builtin_ctzl(width);
    for (size_t i = 0; i < width; i++) {
        out[i] = 0;
        for (size_t j = 0; j < order; j++) {
            out[i] += (__builtin_parityl(i & j) ? -1 : 1) * in[i / order * order + j];
        }
        out[i] /= sqrt((double)order);
    }
}

static uint16_t half_at(const uint8_t *bytes, size_t index) {
    return (uint16_t)(bytes[2 * index] | bytes[2 * index + 1] << 8);
}

static int code_at(size_t bits, const uint8_t *words, size_t index) {
    int code = 0;
    for (size_t b = 0; b < bits; b++) {
        const size_t place = index % 16 * bits + b;
        const int bit = half_at(words, place / 16 * 2 + index / 16) >> place % 16 & 1;
        code += (b + 1 == bits ? -bit : bit) * (1 << b);
    }
    return code;
}

/* Returns the end of the side's bytes. */
static const uint8_t *decode_side(const tile_side *side, size_t head_width, const uint8_t *bytes,
                                  double *out) {
    if (!side_is_quantised(side)) {
        const double scale = fp_from_bf16(half_at(bytes, 0));
        for (size_t d = 0; d < head_width; d++) {
            out[d] = scale * (int16_t)half_at(bytes, 1 + d);
        }
        return bytes + 2 + 2 * head_width;
    }
    double turned[WIDEST] = {0};
    for (size_t begin = 0; begin < side->width; begin += RUN_VALUES) {
        const double scale = fp_from_f16(half_at(bytes, 0));
        const double centre = side->has_centre ? fp_from_f16(half_at(bytes, 1)) : 0;
        bytes += side->has_centre ? 4 : 2;
        for (size_t i = 0; i < RUN_VALUES; i++) {
            turned[begin + i] = scale * code_at(side->bits, bytes, i) + centre;
        }
        bytes += 4 * side->bits;
    }
    rotate_exactly(turned, side->width, out);
    return bytes;
}

static void decode_entry(const tile_format *format, const any_tile *tile, size_t slot,
                         decoded_entry *out) {
    uint8_t entry[ENTRY_BYTES];
    tile_extract(format, tile->bytes, slot, entry);
    const uint8_t *rest = decode_side(&format->keys, format->head_width, entry, out->key);
    rest = decode_side(&format->values, format->head_width, rest, out->val);
    assert_int_equal(rest - entry, tile_entry_bytes(format));
}

/* Storing */

/* Stores with every instruction set, which must leave the same bytes. */
static void store_everywhere(const tile_format *format, const float *key, const float *val,
                             any_tile *tile, size_t slot) {
    static any_tile before;
    static any_tile got;
    before = *tile;
    tile_store(&kernels_scalar, format, key, val, tile->bytes, slot);
    for (size_t s = 0; s < n_sets; s++) {
        got = before;
        tile_store(sets[s], format, key, val, got.bytes, slot);
        assert_int_equal(memcmp(&got, tile, sizeof got), 0);
    }
}

/* With 16 bits, it has a scale as well. */
TEST(test_a_type_takes_the_memory_of_its_gguf_namesake) {
    for (cache_type type = 0; type < CACHE_TYPE_COUNT; type++) {
        const tile_format format = tile_format_of(128, type, CACHE_Q8_0);
        const size_t scale_bytes = side_is_quantised(&format.keys) ? 0 : 2;
        assert_int_equal(tile_entry_bytes(&format),
                         weight_row_bytes(namesakes[type], 128) + scale_bytes + 136);
        assert_int_equal(tile_bytes(&format), TILE_KEYS * tile_entry_bytes(&format));
    }
}

static double squared_distance(const double *a, const float *b, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    }
    return sum;
}

/* Of GGUF's encoding, after the same rotation. */
static double namesake_error(const tile_side *side, const float *head) {
    float values[WIDEST];
    memcpy(values, head, side->width * sizeof *head);
    if (side_is_quantised(side)) {
        kernels_scalar.hadamard(values, side->width);
    }
    uint8_t blocks[ENTRY_BYTES];
    float decoded[WIDEST];
    weight_format_of(namesakes[side->type])->encode(values, blocks, side->width);
    weight_format_of(namesakes[side->type])->decode(blocks, decoded, side->width);
    double exact[WIDEST];
    for (size_t d = 0; d < side->width; d++) {
        exact[d] = values[d];
    }
    return squared_distance(exact, decoded, side->width);
}

TEST(test_rounding_errs_less_than_the_gguf_namesake) {
    enum { WIDTH = 96 };
    static any_tile tile;
    for (cache_type type = 0; type < CACHE_TYPE_COUNT; type++) {
        const tile_format format = tile_format_of(WIDTH, type, type);
        double ours = 0;
        double theirs = 0;
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            float head[WIDTH];
            fill_head(head, WIDTH);
            head[slot] *= 8;
            store_everywhere(&format, head, head, &tile, slot);
            decoded_entry entry;
            decode_entry(&format, &tile, slot, &entry);
            const double key_error = squared_distance(entry.key, head, WIDTH);
            assert_true(squared_distance(entry.val, head, WIDTH) <= key_error * 1.5);
            ours += key_error;
            theirs += namesake_error(&format.keys, head);
        }
        assert_true(ours <= 0.93 * theirs);
    }
}

TEST(test_extreme_entries_stay_finite_and_nan_stays_nan) {
    static const float sizes[] = {0, 1e-38f, 1e-20f, 1e-6f, 1, 4e3f, 1e20f, NAN};
    static any_tile tile;
    for (size_t i = 0; i < CACHE_TYPE_COUNT * COUNT_OF(sizes); i++) {
        const float size = sizes[i / CACHE_TYPE_COUNT];
        const tile_format format = nth_format(64, i % CACHE_TYPE_COUNT);
        /* Rotated, the key is the same in every element, and the value zero in all but one. */
        float key[64] = {size};
        float val[64];
        for (size_t d = 0; d < COUNT_OF(val); d++) {
            val[d] = -size;
        }
        store_everywhere(&format, key, val, &tile, 3);
        decoded_entry entry;
        decode_entry(&format, &tile, 3, &entry);
        if (isnan(size)) {
            assert_true(isnan(entry.key[0]) && isnan(entry.val[0]));
            continue;
        }
        const double tolerance = (size <= F16_MAX ? 0.01 : 1.0) * size + 1e-5;
        assert_near(entry.key[0], size, tolerance);
        assert_near(entry.val[0], -size, tolerance);
    }
}

TEST(test_an_entry_moves_to_any_slot_and_disturbs_no_other) {
    static any_tile from;
    static any_tile to;
    static uint8_t entries[TILE_KEYS][ENTRY_BYTES];
    for (size_t n = 0; n < 2 * CACHE_TYPE_COUNT; n++) {
        const tile_format format = nth_format(n % 2 == 0 ? 40 : WIDEST, n);
        fill_noise(&from);
        fill_noise(&to);
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            float heads[2][WIDEST];
            fill_head(heads[0], WIDEST);
            fill_head(heads[1], WIDEST);
            tile_store(sets[n_sets - 1], &format, heads[0], heads[1], from.bytes, slot);
            tile_extract(&format, from.bytes, slot, entries[slot]);
            tile_insert(&format, entries[slot], to.bytes, (slot * 27 + 5) % TILE_KEYS);
        }
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            uint8_t entry[ENTRY_BYTES];
            tile_extract(&format, from.bytes, slot, entry);
            assert_memory_equal(entry, entries[slot], tile_entry_bytes(&format));
            tile_extract(&format, to.bytes, (slot * 27 + 5) % TILE_KEYS, entry);
            assert_memory_equal(entry, entries[slot], tile_entry_bytes(&format));
        }
    }
}

/* Attention */

typedef struct {
    tile_format format;
    size_t n_queries;
    float queries[QUERIES][WIDEST];
    uint8_t begins[N_TILES][QUERIES], ends[N_TILES][QUERIES];
    any_tile tiles[N_TILES];
    decoded_entry entries[N_TILES][TILE_KEYS];
} attention_case;

typedef float attention_results[QUERIES][WIDEST];

#define QUERY_SCALE 1.5f

static void run_attention(const kernels *k, const attention_case *c, attention_results out) {
    const tile_format *format = &c->format;
    _Alignas(float) static uint8_t queries[sizeof c->queries];
    softmax_state states[QUERIES];
    float gathered[QUERIES * WIDEST] = {0};
    for (size_t q = 0; q < c->n_queries; q++) {
        states[q] = (softmax_state){.top_score = -INFINITY};
        tile_prepare_query(k, format, c->queries[q], QUERY_SCALE,
                           queries + q * tile_query_bytes(format));
    }
    for (size_t t = 0; t < N_TILES; t++) {
        k->attend(&(tile_queries){c->n_queries, format, queries, c->begins[t], c->ends[t], states,
                                  gathered},
                  (const uint16_t *)c->tiles[t].bytes,
                  t == 0 ? (const uint16_t *)c->tiles[1].bytes : NULL);
    }
    memset(out, 0, sizeof(attention_results));
    for (size_t q = 0; q < c->n_queries; q++) {
        tile_finish_output(k, format, gathered + q * format->values.width,
                           1.0f / lanes_sum(states[q].weights), out[q]);
    }
}

static void check_attention_formula(const attention_case *c, size_t q, const float *got) {
    const size_t width = c->format.head_width;
    double total = 0;
    double outputs[WIDEST] = {0};
    for (size_t t = 0; t < N_TILES; t++) {
        for (size_t key = c->begins[t][q]; key < c->ends[t][q]; key++) {
            const decoded_entry *entry = &c->entries[t][key];
            double score = 0;
            for (size_t d = 0; d < width; d++) {
                score += (double)QUERY_SCALE * c->queries[q][d] * entry->key[d];
            }
            total += exp(score);
            for (size_t d = 0; d < width; d++) {
                outputs[d] += exp(score) * entry->val[d];
            }
        }
    }
    /* Queries and weights are rounded to 16 bits. Widening a quantised key errs by a twentieth of
     * what its rounding to 8 bits has. */
    for (size_t d = 0; d < width; d++) {
        assert_near(got[d], outputs[d] / total, side_is_quantised(&c->format.keys) ? 4e-3 : 1e-3);
    }
}

static void make_attention_case(attention_case *c) {
    for (size_t t = 0; t < N_TILES; t++) {
        fill_noise(&c->tiles[t]);
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            float heads[2][WIDEST];
            fill_head(heads[0], WIDEST);
            fill_head(heads[1], WIDEST);
            tile_store(sets[n_sets - 1], &c->format, heads[0], heads[1], c->tiles[t].bytes, slot);
            decode_entry(&c->format, &c->tiles[t], slot, &c->entries[t][slot]);
        }
    }
    /* The first tile is the start of a window; the second may be all of a narrow one. */
    size_t n_keys = 1 + unit_random_below(&seed, TILE_KEYS - QUERIES - 1);
    const size_t window = unit_random_below(&seed, 2) == 0 ? 2 : TILE_KEYS;
    for (size_t q = 0; q < QUERIES; q++) {
        fill_head(c->queries[q], WIDEST);
        c->begins[0][q] = (uint8_t)(n_keys - 1);
        c->ends[0][q] = TILE_KEYS;
        c->begins[1][q] = (uint8_t)(n_keys - size_min(n_keys, window));
        c->ends[1][q] = (uint8_t)n_keys;
        n_keys += unit_random_below(&seed, 2);
    }
}

/* Bytes of all ones are NaN in both kinds of float, and in scales. */
static void poison_all_that_a_query_cannot_see(attention_case *c, size_t q) {
    uint8_t entry[ENTRY_BYTES];
    memset(entry, 0xFF, sizeof entry);
    for (size_t t = 0; t < N_TILES; t++) {
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            if (slot < c->begins[t][q] || slot >= c->ends[t][q]) {
                tile_insert(&c->format, entry, c->tiles[t].bytes, slot);
            }
        }
    }
}

TEST(test_attention_agrees_and_ignores_keys_that_a_query_cannot_see) {
    static const size_t widths[] = {8, 24, 64, 80, 128, 136};
    static const size_t query_counts[] = {1, 2, 4, 7, QUERIES};
    enum { N_FORMATS = 2 * CACHE_TYPE_COUNT };
    static attention_case c;
    static attention_results wanted;
    static attention_results got;
    for (size_t i = 0; i < COUNT_OF(widths) * N_FORMATS; i++) {
        c.format = nth_format(widths[i / N_FORMATS], i % N_FORMATS);
        c.n_queries = query_counts[i % COUNT_OF(query_counts)];
        make_attention_case(&c);
        run_attention(&kernels_scalar, &c, wanted);
        for (size_t q = 0; q < c.n_queries; q++) {
            check_attention_formula(&c, q, wanted[q]);
        }
        for (size_t s = 0; s < n_sets; s++) {
            run_attention(sets[s], &c, got);
            assert_memory_equal(got, wanted, sizeof got);
        }
        const size_t q = unit_random_below(&seed, c.n_queries);
        poison_all_that_a_query_cannot_see(&c, q);
        for (size_t s = 0; s <= n_sets; s++) {
            run_attention(s < n_sets ? sets[s] : &kernels_scalar, &c, got);
            assert_memory_equal(got[q], wanted[q], sizeof got[q]);
        }
    }
}

/* The longest dot products: a query that is the key, and all weight on a value at its peak. Then
 * scores that rise by little and by much, so that the top stays and moves. */
TEST(test_no_sum_overflows_and_a_rising_score_takes_over) {
    static const float rises[] = {0.5f, 7.0f, 9.0f, 200.0f};
    static attention_case c = {.n_queries = QUERIES};
    static attention_results got;
    for (size_t i = 0; i < CACHE_TYPE_COUNT * COUNT_OF(rises); i++) {
        c.format = nth_format(128, CACHE_TYPE_COUNT + i % CACHE_TYPE_COUNT);
        /* Either is the same in every element of the tile's basis. */
        float head[WIDEST] = {0};
        for (size_t d = 0; d < (side_is_quantised(&c.format.keys) ? 1 : 128); d++) {
            head[d] = side_is_quantised(&c.format.keys) ? 1.0f : 1.0f / sqrtf(128);
        }
        for (size_t t = 0; t < N_TILES; t++) {
            float key[WIDEST];
            float val[WIDEST];
            const float score = 1 + (float)t * rises[i / CACHE_TYPE_COUNT];
            kernels_scalar.scale(head, score / QUERY_SCALE, NULL, false, WIDEST, key);
            kernels_scalar.scale(head, t == 0 ? 1.0f : -1.0f, NULL, false, WIDEST, val);
            for (size_t slot = 0; slot < TILE_KEYS; slot++) {
                tile_store(sets[n_sets - 1], &c.format, key, val, c.tiles[t].bytes, slot);
                decode_entry(&c.format, &c.tiles[t], slot, &c.entries[t][slot]);
            }
            for (size_t q = 0; q < QUERIES; q++) {
                memcpy(c.queries[q], head, sizeof head);
                c.ends[t][q] = (uint8_t)(t == 0 || q > 7 ? TILE_KEYS : 1 + q);
            }
        }
        for (size_t s = 0; s <= n_sets; s++) {
            run_attention(s < n_sets ? sets[s] : &kernels_scalar, &c, got);
            check_attention_formula(&c, 0, got[0]);
            check_attention_formula(&c, QUERIES - 1, got[QUERIES - 1]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_type_takes_the_memory_of_its_gguf_namesake),
        cmocka_unit_test(test_rounding_errs_less_than_the_gguf_namesake),
        cmocka_unit_test(test_extreme_entries_stay_finite_and_nan_stays_nan),
        cmocka_unit_test(test_an_entry_moves_to_any_slot_and_disturbs_no_other),
        cmocka_unit_test(test_attention_agrees_and_ignores_keys_that_a_query_cannot_see),
        cmocka_unit_test(test_no_sum_overflows_and_a_rising_score_takes_over),
    };
    return cmocka_run_group_tests(tests, find_sets, NULL);
}
