/* test_chosen_blocks.c: the kernels of attention over a list of entries, on every cache type and
 * instruction set, and the choice of the best blocks. */
#include "support/unit.h"

#include "exec/cpu/choose.h"
#include "exec/cpu/kernel_sets.h"
#include "exec/numerics/elements.h"
#include "exec/numerics/entry_tile.h"
#include "exec/numerics/tile.h"

enum { WIDEST = 160, QUERIES = 15, MAX_SCORES = 700 };

static uint64_t seed = 1;

typedef struct {
    tile_format format;
    size_t n_keys, n_queries;
    float keys[TILE_KEYS][WIDEST], values[TILE_KEYS][WIDEST], queries[QUERIES][WIDEST];
} list_case;

static void fill(float *values, size_t n) {
    for (size_t i = 0; i < n; i++) {
        values[i] = unit_random_float(&seed);
    }
}

/* The entries lie in falling order, and those that are not listed hold NaN. */
static void attend(const kernels *k, const list_case *c, float out[QUERIES][WIDEST]) {
    static uint16_t tile[TILE_KEYS * 2 * WIDEST];
    const tile_format *f = &c->format;
    const uint8_t *entries[TILE_KEYS];
    memset(tile, 0xFF, sizeof tile);
    for (size_t i = 0; i < c->n_keys; i++) {
        tile_store(k, f, c->keys[i], c->values[i], (uint8_t *)tile, TILE_KEYS - 1 - i);
        entries[i] = (uint8_t *)tile + entry_offset(f, TILE_KEYS - 1 - i);
    }
    float queries[QUERIES * WIDEST];
    float outputs[QUERIES * WIDEST];
    float rows[LIST_KEYS * WIDEST];
    float scores[QUERIES * TILE_KEYS];
    softmax_state states[QUERIES];
    memset(rows, 0xFF, sizeof rows);
    for (size_t q = 0; q < c->n_queries; q++) {
        entry_prepare_head(k, &f->keys, f->head_width, c->queries[q], 0.5f,
                           queries + q * f->keys.width);
    }
    for (size_t first = 0; first < c->n_keys; first += LIST_KEYS) {
        const entry_list list = {entries + first, size_min(LIST_KEYS, c->n_keys - first),
                                 entry_bytes_of(f)};
        k->expand(&f->keys, list, 0, rows);
        k->score_list(&(list_job){rows, list.n_entries, f->keys.width, c->n_queries, list}, queries,
                      scores + first);
    }
    for (size_t q = 0; q < c->n_queries; q++) {
        k->weigh_list(scores + q * TILE_KEYS, c->n_keys, &states[q]);
    }
    for (size_t first = 0; first < c->n_keys; first += LIST_KEYS) {
        const entry_list list = {entries + first, size_min(LIST_KEYS, c->n_keys - first),
                                 entry_bytes_of(f)};
        k->expand(&f->values, list, entry_side_bytes(&f->keys), rows);
        k->gather_list(&(list_job){rows, list.n_entries, f->values.width, c->n_queries, list},
                       scores + first, first == 0, outputs);
    }
    memset(out, 0, QUERIES * sizeof *out);
    for (size_t q = 0; q < c->n_queries; q++) {
        tile_finish_output(k, f, outputs + q * f->values.width, 1 / lanes_sum(states[q].weights),
                           out[q]);
    }
}

/* As a share of the size of the exact result. */
static double error_of(const list_case *c, const float *query, const float *got) {
    const size_t width = c->format.head_width;
    double wanted[WIDEST] = {0};
    double total = 0;
    for (size_t i = 0; i < c->n_keys; i++) {
        double score = 0;
        for (size_t d = 0; d < width; d++) {
            score += 0.5 * query[d] * c->keys[i][d];
        }
        total += exp(score);
        for (size_t d = 0; d < width; d++) {
            wanted[d] += exp(score) * c->values[i][d];
        }
    }
    double error = 0;
    double size = 0;
    for (size_t d = 0; d < width; d++) {
        error += pow(got[d] - wanted[d] / total, 2);
        size += pow(wanted[d] / total, 2);
    }
    return sqrt(error / size);
}

TEST(test_attention_to_a_list_agrees_with_its_formula_and_on_every_instruction_set) {
    static const size_t widths[] = {16, 48, WIDEST};
    static const size_t key_counts[] = {TILE_KEYS, 1, 37, 16, 63};
    static const size_t query_counts[] = {8, QUERIES, 1, 6};
    static list_case c;
    for (size_t i = 0; i < COUNT_OF(widths) * 2 * CACHE_TYPE_COUNT; i++) {
        const size_t gap = i / CACHE_TYPE_COUNT % 2 * 3;
        c.format =
            entry_format_of(widths[i / CACHE_TYPE_COUNT / 2], (cache_type)(i % CACHE_TYPE_COUNT),
                            (cache_type)((i + gap) % CACHE_TYPE_COUNT), 1 + i % 2 * 3);
        assert_int_equal(tile_bytes(&c.format), TILE_KEYS * tile_entry_bytes(&c.format));
        c.n_keys = key_counts[i % COUNT_OF(key_counts)];
        c.n_queries = query_counts[i % COUNT_OF(query_counts)];
        fill((float *)c.keys, sizeof c.keys / sizeof(float));
        fill((float *)c.values, sizeof c.values / sizeof(float));
        fill((float *)c.queries, sizeof c.queries / sizeof(float));

        float wanted[QUERIES][WIDEST];
        float got[QUERIES][WIDEST];
        attend(&kernels_scalar, &c, wanted);
        const size_t bits = size_min(size_min(c.format.keys.bits, c.format.values.bits), 9);
        for (size_t q = 0; q < c.n_queries; q++) {
            assert_near(error_of(&c, c.queries[q], wanted[q]), 0, 8.0 / (1 << bits));
        }
        for (size_t s = 0; s < n_sets; s++) {
            attend(sets[s], &c, got);
            assert_memory_equal(got, wanted, sizeof got);
        }
    }
}

static float random_score(size_t kind) {
    const float any = fabsf(unit_random_float(&seed));
    const float few[] = {0, 0x1p-140f, 1, nextafterf(1, 2), 1 + 0x1p-11f, INFINITY};
    return kind == 0   ? any
           : kind == 1 ? few[unit_random_below(&seed, COUNT_OF(few))]
           : kind == 2 ? 1 + any * 0x1p-16f
                       : 0;
}

TEST(test_the_best_blocks_come_in_order_and_ties_go_to_the_lower_number) {
    for (size_t round = 0; round < 80; round++) {
        const size_t n_scores = 2 + unit_random_below(&seed, MAX_SCORES - 1);
        const size_t n_wanted = 1 + unit_random_below(&seed, n_scores - 1);
        float scores[MAX_SCORES];
        float numbers[MAX_SCORES] = {0};
        for (size_t i = 0; i < n_scores; i++) {
            scores[i] = random_score(round % 4);
            scores[i] *= round % 8 >= 4 && scores[i] != 0 && i % 3 > 0 ? -1.0f : 1.0f;
        }
        numbers[n_wanted] = -1;
        choose_best(scores, n_scores, n_wanted, numbers);
        size_t n_found = 0;
        for (size_t i = 0; i < n_scores; i++) {
            size_t n_better = 0;
            for (size_t j = 0; j < n_scores; j++) {
                n_better += scores[j] > scores[i] || (scores[j] == scores[i] && j < i);
            }
            if (n_better < n_wanted) {
                assert_int_equal((int)numbers[n_found++], i);
            }
        }
        assert_true(numbers[n_found] == -1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            test_attention_to_a_list_agrees_with_its_formula_and_on_every_instruction_set),
        cmocka_unit_test(test_the_best_blocks_come_in_order_and_ties_go_to_the_lower_number),
    };
    return cmocka_run_group_tests(tests, find_sets, NULL);
}
