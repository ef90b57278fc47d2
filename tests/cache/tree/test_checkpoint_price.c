/* test_checkpoint_price.c: what a prompt's checkpoints copy from a device, at real models' sizes.
 */
#include "cache/tree/checkpoint_price.h"
#include "support/unit.h"

enum { TURN = 1, N_PROMPT = 16000, HEADER_TOKENS = 3 };

typedef struct {
    executor base;
    size_t recurrent_bytes, window, entry_bytes;
} sized;

static size_t export_bytes(const executor *ex, size_t n_tokens) {
    const sized *s = (const sized *)ex;
    return s->recurrent_bytes + size_min(n_tokens, s->window) * s->entry_bytes;
}

static sized on_device(size_t recurrent_bytes, size_t window, size_t entry_bytes) {
    static const executor_verbs verbs = {.checkpoint_export_bytes = export_bytes};
    const executor base = {.verbs = &verbs,
                           .limits = {.context_tokens = 32768, .max_step_rows = 512},
                           .copies_checkpoints = true,
                           .has_cheap_rows = true};
    return (sized){base, recurrent_bytes, window, entry_bytes};
}

/* Gemma 4 31B with q5_0 and q4_1, Qwen3-Coder-Next, and gpt-oss-20b. */
#define GEMMA on_device(0, 1024, 268800)
#define QWEN on_device((size_t)75 * MIB, 0, 0)
#define GPT_OSS on_device(0, 128, 24576)

static bool is_users(const void *loop_begin, size_t index) {
    return index < *(const size_t *)loop_begin;
}

/* Messages are `n_message` tokens long, and those from `loop_begin` on are a tool loop. */
static checkpoint_places find_in(const sized *s, size_t n_message, size_t loop_begin,
                                 size_t n_resumed, size_t n_shared) {
    static ledger_entry entries[N_PROMPT];
    for (size_t i = 0; i < N_PROMPT; i++) {
        entries[i] = i % n_message == 0 || i == N_PROMPT - HEADER_TOKENS ? TURN : 7;
    }
    const place_query query = {.entries = entries,
                               .n_prompt = N_PROMPT,
                               .n_resumed = n_resumed,
                               .n_shared = n_shared,
                               .n_room = 128,
                               .turn_starts = (ledger_entry[]){TURN},
                               .n_turn_starts = 1,
                               .is_users = is_users,
                               .context = &loop_begin};
    checkpoint_places places;
    checkpoint_places_find(&query, &places);
    checkpoint_price_thin(&s->base, &query, &places);
    return places;
}

static checkpoint_places find(const sized *s, size_t n_message, size_t n_resumed) {
    return find_in(s, n_message, N_PROMPT / 2, n_resumed, n_resumed);
}

static size_t copied_bytes(const sized *s, const checkpoint_places *places) {
    size_t n_bytes = 0;
    for (size_t i = 0, before = 0; i < places->count; before = places->items[i++].n_entries) {
        n_bytes += export_bytes(&s->base, places->items[i].n_entries - before);
    }
    return n_bytes;
}

static size_t count_kind(const checkpoint_places *places, place_kind kind) {
    size_t count = 0;
    for (size_t i = 0; i < places->count; i++) {
        count += places->items[i].kind == kind;
    }
    return count;
}

TEST(test_a_cold_prompt_copies_under_a_gibibyte_and_keeps_what_the_next_turn_needs) {
    const sized models[] = {GEMMA, QWEN};
    const size_t message_tokens[] = {40, 300, 2500, N_PROMPT};
    for (const sized *s = models; s < models + COUNT_OF(models); s++) {
        sized on_cpu = *s;
        on_cpu.base.copies_checkpoints = on_cpu.base.has_cheap_rows = false;
        for (size_t i = 0; i < COUNT_OF(message_tokens); i++) {
            const checkpoint_places all = find(&on_cpu, message_tokens[i], 0);
            const checkpoint_places kept = find(s, message_tokens[i], 0);
            assert_true(copied_bytes(s, &all) > (size_t)2048 * MIB);
            assert_true(copied_bytes(s, &kept) < (size_t)1024 * MIB && kept.count <= 13);
            for (place_kind kind = PLACE_FIRST_END; kind <= PLACE_HEADER; kind++) {
                assert_int_equal(count_kind(&kept, kind), count_kind(&all, kind));
            }
        }
    }
}

TEST(test_the_start_of_a_question_stays_even_past_the_budget) {
    const sized s = QWEN;
    const checkpoint_places places = find_in(&s, 300, N_PROMPT, 14000, 14010);
    assert_int_equal(places.count, 4); /* with the first message's end, the branch and the header */
    assert_int_equal(places.items[2].n_entries, 15900);
}

TEST(test_on_a_gpu_only_the_header_cuts_a_long_message) {
    const sized models[] = {GEMMA, QWEN, GPT_OSS};
    for (const sized *s = models; s < models + COUNT_OF(models); s++) {
        const checkpoint_places places = find(s, N_PROMPT, 0);
        assert_true(places.count > 1);
        for (size_t i = 0; i + 1 < places.count; i++) {
            assert_int_equal(places.items[i].n_entries % 512, 0);
        }
        assert_int_equal(places.items[places.count - 1].n_entries, N_PROMPT - HEADER_TOKENS);
    }
}

TEST(test_small_checkpoints_are_all_kept_where_rows_are_dear) {
    sized s = GPT_OSS;
    s.base.has_cheap_rows = false;
    sized on_cpu = s;
    on_cpu.base.copies_checkpoints = false;
    assert_int_equal(find(&s, 300, 0).count, find(&on_cpu, 300, 0).count);
    assert_int_equal(checkpoint_price_interval(&s.base, 128), 128);
}

TEST(test_a_reply_has_fewer_large_checkpoints_only_where_they_are_copied) {
    sized s = QWEN;
    assert_int_equal(checkpoint_price_interval(&s.base, 128), 2400);
    s.base.copies_checkpoints = false;
    assert_int_equal(checkpoint_price_interval(&s.base, 128), 128);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            test_a_cold_prompt_copies_under_a_gibibyte_and_keeps_what_the_next_turn_needs),
        cmocka_unit_test(test_the_start_of_a_question_stays_even_past_the_budget),
        cmocka_unit_test(test_on_a_gpu_only_the_header_cuts_a_long_message),
        cmocka_unit_test(test_small_checkpoints_are_all_kept_where_rows_are_dear),
        cmocka_unit_test(test_a_reply_has_fewer_large_checkpoints_only_where_they_are_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
