/* The positions and cuts that entries with images give. */
#include "ledger/ledger.h"
#include "support/unit.h"

static const uint64_t KEY[2] = {1, 2};

/* Two tokens, a grid 2 high and 3 wide, a grid 4 high and 1 wide, a token, 4 rows, a token. */
static ledger *mixed_ledger(void) {
    ledger_entry entries[18] = {5, 6, [12] = 7, [17] = 8};
    ledger_write_run(KEY, 0, 6, 3, entries + 2);
    ledger_write_run(KEY, 6, 4, 1, entries + 8);
    ledger_write_run(KEY, 10, 4, 0, entries + 13);
    ledger *l = NULL;
    error_info err;
    assert_ok(ledger_create(entries, COUNT_OF(entries), COUNT_OF(entries), &l, &err));
    return l;
}

TEST(test_a_grid_takes_as_many_positions_as_its_longer_side) {
    static const ledger_axes wanted[] = {{0, 0, 0},    {1, 1, 1},    {2, 2, 2},    {2, 2, 3},
                                         {2, 2, 4},    {2, 3, 2},    {2, 3, 3},    {2, 3, 4},
                                         {5, 5, 5},    {5, 6, 5},    {5, 7, 5},    {5, 8, 5},
                                         {9, 9, 9},    {10, 10, 10}, {11, 11, 11}, {12, 12, 12},
                                         {13, 13, 13}, {14, 14, 14}, {15, 15, 15}, {16, 16, 16}};
    ledger *l = mixed_ledger();
    ledger_map map = ledger_map_of(l);
    for (map.origin = 0; map.origin < COUNT_OF(wanted); map.origin++) {
        for (size_t i = map.origin; i < COUNT_OF(wanted); i++) { /* the last two are drafts */
            const ledger_axes got = ledger_axes_at(map, i - map.origin);
            assert_int_equal(got.time + wanted[map.origin].time, wanted[i].time);
            assert_int_equal(got.height + wanted[map.origin].time, wanted[i].height);
            assert_int_equal(got.width + wanted[map.origin].time, wanted[i].width);
        }
    }
    ledger_destroy(l);
}

TEST(test_a_cut_moves_to_an_edge_of_its_run) {
    static const size_t before[] = {0, 1, 2, 2, 2, 2, 2, 2, 8, 8, 8, 8, 12, 13, 13, 13, 13, 17, 18};
    static const size_t after[] = {0,  1,  2,  8,  8,  8,  8,  8,  8, 12,
                                   12, 12, 12, 13, 17, 17, 17, 17, 18};
    ledger *l = mixed_ledger();
    for (size_t n = 0; n <= ledger_count(l); n++) {
        assert_int_equal(ledger_cut_before(ledger_entries(l), n), before[n]);
        assert_int_equal(ledger_cut_after(ledger_entries(l), n, ledger_count(l)), after[n]);
        assert_true(n == 0 || ledger_run_end(ledger_map_of(l), n - 1) == after[n]);
    }
    ledger_destroy(l);
}

TEST(test_any_entries_give_runs_that_cover_their_rows) {
    uint64_t seed = 1;
    for (size_t round = 0; round < 200; round++) {
        ledger_entry entries[24];
        ledger_run runs[COUNT_OF(entries)];
        for (size_t i = 0; i < COUNT_OF(entries); i++) {
            entries[i] = (ledger_entry)unit_random_below(&seed, 8) << 29;
        }
        const ledger_map map = {runs, .n_runs = ledger_find_runs(entries, COUNT_OF(entries), runs)};
        for (size_t i = 0; i < COUNT_OF(entries); i++) {
            assert_int_equal(ledger_run_at(map, i) != NULL, ledger_is_row(entries[i]));
            assert_true(ledger_position(map, i) <= i);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_grid_takes_as_many_positions_as_its_longer_side),
        cmocka_unit_test(test_a_cut_moves_to_an_edge_of_its_run),
        cmocka_unit_test(test_any_entries_give_runs_that_cover_their_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
