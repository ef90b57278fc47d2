/* Where checkpoints go in a prompt. */
#include "cache/tree/checkpoint_places.h"
#include "support/unit.h"

enum { WORD, START, USER, MAX_TOKENS = 200000, HEADER_TOKENS = 3 };

static ledger_entry entries[MAX_TOKENS];

static bool is_users(const void *context, size_t index) {
    return ((const ledger_entry *)context)[index + 1] == USER;
}

/* Messages of one length, and then a header. */
static place_query conversation_of(size_t n_messages, size_t n_each, size_t n_room) {
    static const ledger_entry STARTS[] = {99, START};
    const size_t n_prompt = n_messages * n_each + HEADER_TOKENS;
    for (size_t i = 0; i < n_prompt; i++) {
        entries[i] = i % n_each == 0 ? START : WORD;
    }
    return (place_query){.entries = entries,
                         .n_prompt = n_prompt,
                         .n_room = n_room,
                         .turn_starts = STARTS,
                         .n_turn_starts = COUNT_OF(STARTS),
                         .is_users = is_users,
                         .context = entries};
}

static checkpoint_places find(const place_query *query) {
    checkpoint_places places;
    checkpoint_places_find(query, &places);
    for (size_t i = 0; i < places.count; i++) {
        assert_in_range(places.items[i].n_entries, i > 0 ? places.items[i - 1].n_entries + 1 : 1,
                        query->n_prompt);
    }
    return places;
}

static void assert_places(const place_query *query, const checkpoint_place *wanted, size_t count) {
    const checkpoint_places places = find(query);
    assert_int_equal(places.count, count);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(places.items[i].n_entries, wanted[i].n_entries);
        assert_int_equal(places.items[i].kind, wanted[i].kind);
    }
}

TEST(test_a_short_conversation_has_one_before_every_message) {
    place_query query = conversation_of(5, 10, 128);
    entries[11] = entries[21] = USER;
    query.n_shared = 25;
    const checkpoint_place wanted[] = {
        {10, PLACE_FIRST_END},    {20, PLACE_TURN_START}, {25, PLACE_BRANCH},
        {30, PLACE_FIRST_ANSWER}, {40, PLACE_TURN_START}, {50, PLACE_HEADER},
        {52, PLACE_LAST_TOKEN},   {53, PLACE_PROMPT_END},
    };
    assert_places(&query, wanted, COUNT_OF(wanted));
}

TEST(test_the_reused_part_has_only_those_that_matter_most) {
    place_query query = conversation_of(7, 10, 8);
    entries[21] = USER;
    query.n_resumed = query.n_shared = 50;
    const checkpoint_place wanted[] = {{10, PLACE_FIRST_END},
                                       {30, PLACE_FIRST_ANSWER},
                                       {60, PLACE_TURN_START},
                                       {70, PLACE_HEADER},
                                       {72, PLACE_LAST_TOKEN}};
    assert_places(&query, wanted, COUNT_OF(wanted));
}

TEST(test_a_prompt_of_one_token_has_none_before_it) {
    place_query query = conversation_of(0, 10, 4);
    query.n_prompt = 1;
    assert_int_equal(find(&query).count, 0);
}

/* What an edit recomputes before itself, against all that follows it. */
static void assert_gaps_are_proportionate(const place_query *query, size_t n_slack) {
    const checkpoint_places places = find(query);
    assert_in_range(places.count, 20, 100);
    for (size_t i = 0, n_before = 0; i < places.count; n_before = places.items[i++].n_entries) {
        const size_t n_entries = places.items[i].n_entries;
        assert_true(n_entries - n_before <= (query->n_prompt - n_entries) / 6 + n_slack);
    }
}

TEST(test_thousands_of_messages_are_thinned_and_the_last_are_not) {
    const place_query query = conversation_of(9000, 20, 128);
    assert_gaps_are_proportionate(&query, 60);
    const checkpoint_places places = find(&query);
    for (size_t i = 0; i <= 12; i++) {
        assert_int_equal(places.items[places.count - 3 - i].n_entries, (9000 - i) * 20);
    }
    for (size_t i = 0; i + 2 < places.count; i++) {
        assert_int_equal(entries[places.items[i].n_entries], START);
    }
}

TEST(test_a_prompt_without_turn_starts_has_intervals) {
    place_query query = conversation_of(9000, 20, 128);
    query.n_turn_starts = 0;
    assert_gaps_are_proportionate(&query, 512);
}

TEST(test_little_room_makes_few_cuts) {
    const place_query query = conversation_of(9000, 20, 4);
    assert_in_range(find(&query).count, 8, 20);
}

TEST(test_two_checkpoints_are_not_spent_before_the_last_token) {
    place_query query = conversation_of(1, 10, 2);
    assert_places(&query, (checkpoint_place[]){{10, PLACE_HEADER}}, 1);
    query.n_room = 3;
    assert_places(&query, (checkpoint_place[]){{10, PLACE_HEADER}, {12, PLACE_LAST_TOKEN}}, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_short_conversation_has_one_before_every_message),
        cmocka_unit_test(test_the_reused_part_has_only_those_that_matter_most),
        cmocka_unit_test(test_a_prompt_of_one_token_has_none_before_it),
        cmocka_unit_test(test_thousands_of_messages_are_thinned_and_the_last_are_not),
        cmocka_unit_test(test_a_prompt_without_turn_starts_has_intervals),
        cmocka_unit_test(test_little_room_makes_few_cuts),
        cmocka_unit_test(test_two_checkpoints_are_not_spent_before_the_last_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
