/* The ledger's counts, and followers against the window that they should hold. */
#include "ledger/ledger.h"
#include "support/unit.h"

enum { CAPACITY = 300 };

/* Marks the indices that it holds, and takes in at most `appetite` at a time. */
typedef struct {
    follower follower;
    size_t appetite;
    size_t n_absorbed;
    bool holds[CAPACITY];
} marker;

static size_t absorb(follower *f, const ledger_entry *entries, ledger_range range) {
    marker *m = (marker *)f;
    assert_int_equal(range.begin, f->held.end);
    const size_t n_taken = size_min(ledger_range_count(range), m->appetite);
    for (size_t i = range.begin; i < range.begin + n_taken; i++) {
        assert_true(!m->holds[i] && entries[i] == i * 3);
        m->holds[i] = true;
    }
    m->n_absorbed += n_taken;
    return n_taken;
}

static void forget(follower *f, const ledger_entry *entries, ledger_range range) {
    (void)entries;
    assert_true(range.begin == f->held.begin || range.end == f->held.end);
    for (size_t i = range.begin; i < range.end; i++) {
        assert_true(((marker *)f)->holds[i]);
        ((marker *)f)->holds[i] = false;
    }
}

static const follower_verbs VERBS = {absorb, forget};

static ledger *full_ledger(void) {
    ledger *l = NULL;
    error_info err;
    assert_ok(ledger_create(NULL, 0, CAPACITY, &l, &err));
    while (ledger_room(l) > 0) {
        ledger_append(l, (ledger_entry)ledger_count(l) * 3);
    }
    return l;
}

TEST(test_entries_are_pending_until_they_are_committed) {
    const ledger_entry prompt[] = {5, 6, 7};
    ledger *l = NULL;
    error_info err;
    assert_ok(ledger_create(prompt, 3, 5, &l, &err));
    ledger_commit(l, 2);
    ledger_append(l, 8);
    assert_int_equal(ledger_pending(l).begin, 2);
    assert_int_equal(ledger_pending(l).end, 4);
    assert_int_equal(ledger_room(l), 1);
    ledger_uncommit_all(l);
    assert_int_equal(ledger_range_count(ledger_pending(l)), 4);
    assert_memory_equal(ledger_entries(l), ((ledger_entry[]){5, 6, 7, 8}), 4 * sizeof *prompt);
    ledger_destroy(l);
}

TEST(test_the_common_count_ends_at_the_first_difference) {
    ledger_entry a[CAPACITY] = {0};
    ledger_entry b[CAPACITY] = {0};
    for (size_t i = 0; i < CAPACITY; i++) {
        b[i] = 1;
        assert_int_equal(ledger_common_count(a, b, CAPACITY), i);
        assert_int_equal(ledger_common_count(a, b, i / 2), i / 2);
        b[i] = 0;
    }
}

TEST(test_a_follower_holds_its_window_after_any_moves) {
    ledger *l = full_ledger();
    const size_t windows[] = {0, 1, 10, 100, SIZE_MAX};
    uint64_t seed = 1;
    for (size_t w = 0; w < COUNT_OF(windows); w++) {
        marker m = {.follower = {.verbs = &VERBS, .window = windows[w]}};
        for (size_t round = 0, end = 0; round < 3000; round++) {
            end = (end + CAPACITY - 5 + unit_random_below(&seed, round % 9 ? 14 : 200)) % CAPACITY;
            m.appetite = unit_random_below(&seed, 4) ? SIZE_MAX : unit_random_below(&seed, 5);
            const bool is_ready = ledger_follow(l, end, &m.follower);
            assert_int_equal(m.follower.held.begin, end - size_min(end, windows[w]));
            assert_int_equal(is_ready, m.follower.held.end == end);
            assert_true(is_ready || m.appetite < SIZE_MAX);
            for (size_t i = 0; i < CAPACITY; i++) {
                assert_int_equal(m.holds[i], i >= m.follower.held.begin && i < m.follower.held.end);
            }
        }
    }
    ledger_destroy(l);
}

TEST(test_a_sliding_follower_absorbs_each_entry_once) {
    ledger *l = full_ledger();
    marker m = {.follower = {.verbs = &VERBS, .window = 10}, .appetite = SIZE_MAX};
    for (size_t end = 100; end <= CAPACITY; end++) {
        assert_true(ledger_follow(l, end, &m.follower));
    }
    assert_int_equal(m.n_absorbed, 10 + CAPACITY - 100);
    ledger_destroy(l);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_entries_are_pending_until_they_are_committed),
        cmocka_unit_test(test_the_common_count_ends_at_the_first_difference),
        cmocka_unit_test(test_a_follower_holds_its_window_after_any_moves),
        cmocka_unit_test(test_a_sliding_follower_absorbs_each_entry_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
