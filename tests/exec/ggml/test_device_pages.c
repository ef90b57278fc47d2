/* test_device_pages.c: pages keep their contents as they change device pages, and move only when
 * they must.
 */
#include "base/random.h"
#include "exec/ggml/device_pages.h"
#include "support/unit.h"

enum { N_PAGES = 96, N_SPARE = 4 };

typedef struct {
    driver base;
    layout l;
    device_page_table t;
    size_t contents[N_PAGES + N_SPARE]; /* of each device page: its page's id */
    size_t n_moved, n_calls;
} rig;

static error_code move(driver *d, size_t net, ledger_range from, size_t to, error_info *err) {
    (void)net;
    (void)err;
    rig *r = (rig *)d;
    const size_t n_device_pages = ledger_range_count(from) / PAGE_CELLS;
    assert_true(from.end <= to || to + ledger_range_count(from) <= from.begin);
    assert_true(size_max(from.begin, to) / PAGE_CELLS + n_device_pages <= COUNT_OF(r->contents));
    memcpy(&r->contents[to / PAGE_CELLS], &r->contents[from.begin / PAGE_CELLS],
           n_device_pages * sizeof *r->contents);
    r->n_moved += n_device_pages;
    r->n_calls++;
    return ERROR_NONE;
}

static void start(rig *r) {
    static const driver_verbs verbs = {.move = move};
    *r = (rig){.base.verbs = &verbs, .l = {.n_pages = N_PAGES, .n_spare_pages = N_SPARE}};
    error_info err;
    assert_int_equal(device_pages_init(&r->t, &r->base, 0, &r->l, &err), ERROR_NONE);
}

/* Makes these pages the live ones, fills them, and returns the device pages that attention must
 * read. */
static size_t use(rig *r, size_t *ids, size_t n_ids) {
    const page_list list = {.end = n_ids, .ids = ids};
    error_info err;
    r->n_moved = r->n_calls = 0;
    device_pages_begin(&r->t, &(page_pool){0});
    device_pages_keep_in_front(&r->t, &list);
    assert_int_equal(device_pages_end(&r->t, &err), ERROR_NONE);
    size_t n_device_pages = 0;
    for (size_t i = 0; i < n_ids; i++) {
        if (!r->t.is_filled[ids[i]]) {
            r->contents[r->t.device_page_of[ids[i]]] = ids[i];
        }
        n_device_pages = size_max(n_device_pages, r->t.device_page_of[ids[i]] + 1);
    }
    device_pages_set_filled(&r->t, &list, (ledger_range){0, n_ids}, true);
    for (size_t id = 0; id < N_PAGES; id++) {
        assert_true(!r->t.is_filled[id] || r->contents[r->t.device_page_of[id]] == id);
    }
    return n_device_pages;
}

static size_t use_range(rig *r, size_t begin, size_t end) {
    size_t ids[N_PAGES];
    for (size_t i = begin; i < end; i++) {
        ids[i - begin] = i;
    }
    return use(r, ids, end - begin);
}

TEST(test_a_conversation_that_goes_on_moves_nothing) {
    rig r;
    start(&r);
    use_range(&r, 0, 40);
    use_range(&r, 0, 0);
    assert_int_equal(use_range(&r, 0, 45), 45);
    assert_int_equal(r.n_moved, 0);
    device_pages_free(&r.t);
}

TEST(test_a_side_request_moves_only_its_own_size) {
    rig r;
    start(&r);
    use_range(&r, 0, 64);
    assert_int_equal(use_range(&r, 64, 72), 8);
    assert_int_equal(r.n_moved, 8);
    assert_int_equal(r.n_calls, 1);
    assert_int_equal(use_range(&r, 0, 64), 64);
    assert_int_equal(r.n_moved, 3 * 8);
    assert_int_equal(r.n_calls, 3 * 8 / N_SPARE);
    device_pages_free(&r.t);
}

TEST(test_random_pages_end_up_in_front_with_their_contents) {
    rig r;
    start(&r);
    uint64_t seed = 1;
    for (size_t round = 0; round < 2000; round++) {
        size_t ids[N_PAGES];
        size_t n_ids = 0;
        const uint64_t rarity = 1 + random_next(&seed) % 6;
        for (size_t id = 0; id < N_PAGES; id++) {
            ids[n_ids] = id;
            n_ids += random_next(&seed) % rarity == 0;
            r.t.is_filled[id] &= random_next(&seed) % 8 != 0;
        }
        assert_true(use(&r, ids, n_ids) <= n_ids + n_ids / 16 + 1);
    }
    device_pages_free(&r.t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_conversation_that_goes_on_moves_nothing),
        cmocka_unit_test(test_a_side_request_moves_only_its_own_size),
        cmocka_unit_test(test_random_pages_end_up_in_front_with_their_contents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
