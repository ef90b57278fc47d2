/* test_latent_attention.c: latent tiles of every cache type. Each instruction set stores and
 * attends as the scalar kernels do, bit for bit, and those agree with double precision. */
#include "support/unit.h"

#include "exec/cpu/kernel_sets.h"
#include "exec/numerics/latent_tile.h"
#include "exec/numerics/tile.h"

enum { WIDEST = 576, QUERIES = 15, ENTRY_BYTES = 2 * WIDEST + 8 };

static uint64_t seed = 1;

typedef struct {
    tile_format format;
    float keys[TILE_KEYS][WIDEST], queries[QUERIES][WIDEST];
    uint8_t begins[QUERIES], ends[QUERIES];
    _Alignas(uint32_t) uint8_t tile[TILE_KEYS * ENTRY_BYTES];
} latent_case;

typedef float results[QUERIES][MAX_HEAD_WIDTH];

static void attend_with(const kernels *k, latent_case *c, results out) {
    const tile_format *format = &c->format;
    _Alignas(float) static uint8_t queries[QUERIES * ENTRY_BYTES];
    softmax_state states[QUERIES];
    float gathered[QUERIES * MAX_HEAD_WIDTH] = {0};
    for (size_t q = 0; q < QUERIES; q++) {
        states[q] = (softmax_state){.top_score = -INFINITY};
        tile_prepare_query(k, format, c->queries[q], 0.5f, queries + q * tile_query_bytes(format));
    }
    k->attend_latent(
        &(tile_queries){QUERIES, format, queries, c->begins, c->ends, states, gathered},
        (const uint16_t *)c->tile, NULL);
    memset(out, 0, sizeof(results));
    for (size_t q = 0; q < QUERIES; q++) {
        tile_finish_output(k, format, gathered + q * format->latent_width,
                           1.0f / lanes_sum(states[q].weights), out[q]);
    }
}

static void store_with(const kernels *k, latent_case *c) {
    for (size_t slot = 0; slot < TILE_KEYS; slot++) {
        tile_store(k, &c->format, c->keys[slot], NULL, c->tile, slot);
    }
}

/* Of all results, as a share of their size. */
static double error_of(const latent_case *c, results got) {
    double error = 0;
    double size = 0;
    for (size_t q = 0; q < QUERIES; q++) {
        double total = 0;
        double outputs[MAX_HEAD_WIDTH] = {0};
        for (size_t key = c->begins[q]; key < c->ends[q]; key++) {
            double score = 0;
            for (size_t d = 0; d < c->format.head_width; d++) {
                score += 0.5 * c->queries[q][d] * c->keys[key][d];
            }
            const double weight = exp(score);
            total += weight;
            for (size_t d = 0; d < c->format.latent_width; d++) {
                outputs[d] += weight * c->keys[key][d];
            }
        }
        for (size_t d = 0; d < c->format.latent_width; d++) {
            error += pow(got[q][d] - outputs[d] / total, 2);
            size += pow(outputs[d] / total, 2);
        }
    }
    return sqrt(error / size);
}

/* As in trained models, the tail is far larger than the latent, and a few values stand out. */
static void make_case(latent_case *c) {
    const size_t n_latent = c->format.latent_width;
    const float query_size = 4 / sqrtf((float)c->format.head_width);
    for (size_t d = 0; d < c->format.head_width; d++) {
        const float size = (d < n_latent ? 0.01f : 30.0f) * (d % 50 == 7 ? 4.0f : 1.0f);
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            c->keys[slot][d] = size * unit_random_float(&seed);
        }
        for (size_t q = 0; q < QUERIES; q++) {
            c->queries[q][d] = query_size / size * unit_random_float(&seed);
        }
    }
    for (size_t q = 0; q < QUERIES; q++) {
        c->begins[q] = (uint8_t)(q / 2);
        c->ends[q] = (uint8_t)(TILE_KEYS - 3 * (QUERIES - 1 - q));
    }
    memset(c->tile, 0xFF, sizeof c->tile);
}

static void check_every_set(latent_case *c, double tolerance) {
    static results wanted;
    static results got;
    static uint8_t stored[sizeof c->tile];
    store_with(&kernels_scalar, c);
    memcpy(stored, c->tile, sizeof stored);
    attend_with(&kernels_scalar, c, wanted);
    assert_near(error_of(c, wanted), 0, tolerance);
    for (size_t s = 0; s < n_sets; s++) {
        store_with(sets[s], c);
        assert_memory_equal(c->tile, stored, sizeof stored);
        attend_with(sets[s], c, got);
        assert_memory_equal(got, wanted, sizeof got);
    }
    /* Bytes of all ones are NaN in a scale. The first query sees neither of these. */
    uint8_t entry[ENTRY_BYTES];
    memset(entry, 0xFF, sizeof entry);
    tile_insert(&c->format, entry, c->tile, c->ends[0]);
    tile_insert(&c->format, entry, c->tile, TILE_KEYS - 1);
    for (size_t s = 0; s <= n_sets; s++) {
        attend_with(s < n_sets ? sets[s] : &kernels_scalar, c, got);
        assert_memory_equal(got[0], wanted[0], sizeof got[0]);
        assert_true(isnan(got[1][0]));
    }
}

TEST(test_attention_agrees_and_ignores_keys_that_a_query_cannot_see) {
    static const double tolerances[CACHE_TYPE_COUNT] = {5e-4, 5e-4, 0.01, 0.08, 0.08, 0.16, 0.16};
    static const size_t widths[][2] = {{576, 512}, {176, 160}, {32, 32}};
    static latent_case c;
    for (cache_type type = 0; type < CACHE_TYPE_COUNT; type++) {
        for (size_t w = type == CACHE_F16 ? 0 : 1; w < COUNT_OF(widths); w++) {
            c.format = latent_format_of(widths[w][0], widths[w][1], type);
            make_case(&c);
            check_every_set(&c, tolerances[type]);
        }
    }
}

/* Keys that equal their query give the largest scores, and a lone value the largest codes. */
TEST(test_the_largest_sums_fit_32_bits) {
    static latent_case c;
    c.format = latent_format_of(WIDEST, MAX_HEAD_WIDTH, CACHE_F16);
    for (size_t n_large = 1; n_large <= WIDEST; n_large *= 24) {
        make_case(&c);
        for (size_t d = 0; d < WIDEST; d++) {
            const float size = d < n_large ? 2 / sqrtf((float)n_large) : 0;
            for (size_t slot = 0; slot < TILE_KEYS; slot++) {
                c.keys[slot][d] = slot == 9 ? -size : size;
            }
            for (size_t q = 0; q < QUERIES; q++) {
                c.queries[q][d] = size;
            }
        }
        check_every_set(&c, 1e-3);
    }
}

TEST(test_an_entry_holds_only_its_key_and_moves_to_any_slot) {
    static latent_case c;
    static uint8_t moved[sizeof c.tile];
    for (cache_type type = 0; type < CACHE_TYPE_COUNT; type++) {
        c.format = latent_format_of(WIDEST, MAX_HEAD_WIDTH, type);
        const size_t n_bytes = tile_entry_bytes(&c.format);
        assert_int_equal(n_bytes, WIDEST * c.format.keys.bits / 8 + 8);
        make_case(&c);
        store_with(sets[n_sets - 1], &c);
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            uint8_t entry[ENTRY_BYTES];
            tile_extract(&c.format, c.tile, slot, entry);
            tile_insert(&c.format, entry, moved, (slot * 27 + 5) % TILE_KEYS);
        }
        for (size_t slot = 0; slot < TILE_KEYS; slot++) {
            tile_store(sets[n_sets - 1], &c.format, c.keys[slot], NULL, c.tile,
                       (slot * 27 + 5) % TILE_KEYS);
        }
        assert_memory_equal(moved, c.tile, TILE_KEYS * n_bytes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_attention_agrees_and_ignores_keys_that_a_query_cannot_see),
        cmocka_unit_test(test_the_largest_sums_fit_32_bits),
        cmocka_unit_test(test_an_entry_holds_only_its_key_and_moves_to_any_slot),
    };
    return cmocka_run_group_tests(tests, find_sets, NULL);
}
