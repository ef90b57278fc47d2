/* test_device_pages.c: each sequence's pages lie together, keep their contents as they change
 * device pages, and move only when they must. */
#include "base/random.h"
#include "exec/ggml/device_pages.h"
#include "support/unit.h"

enum { N_PAGES = 96, N_SPARE = 4, MAX_RUNNING = 4 };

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

typedef struct {
    size_t ids[N_PAGES];
    size_t count;
} pages;

static pages with_range(pages p, size_t begin, size_t end) {
    while (begin < end) {
        p.ids[p.count++] = begin++;
    }
    return p;
}

/* Makes these the running sequences, and fills their pages. */
static void run(rig *r, pages *sequences, size_t n_sequences) {
    page_list lists[MAX_RUNNING];
    const page_list *running[MAX_RUNNING];
    for (size_t i = 0; i < n_sequences; i++) {
        lists[i] = (page_list){.end = sequences[i].count, .ids = sequences[i].ids};
        running[i] = &lists[i];
    }
    error_info err;
    r->n_moved = r->n_calls = 0;
    assert_ok(device_pages_arrange(&r->t, &(page_pool){0}, running, n_sequences, &err));
    for (const pages *p = sequences; p < sequences + n_sequences; p++) {
        for (const size_t *id = p->ids; id < p->ids + p->count; id++) {
            if (!r->t.is_filled[*id]) {
                r->contents[r->t.device_page_of[*id]] = *id;
                r->t.is_filled[*id] = true;
            }
        }
    }
    for (size_t id = 0; id < N_PAGES; id++) {
        assert_true(!r->t.is_filled[id] || r->contents[r->t.device_page_of[id]] == id);
    }
}

/* The device pages that attention must read. */
static size_t reach(const rig *r, const pages *p) {
    size_t begin = N_PAGES;
    size_t end = 0;
    for (const size_t *id = p->ids; id < p->ids + p->count; id++) {
        begin = size_min(begin, r->t.device_page_of[*id]);
        end = size_max(end, r->t.device_page_of[*id] + 1);
    }
    return end - size_min(begin, end);
}

static size_t padded(size_t n_pages) {
    return layout_round_cells(n_pages * PAGE_CELLS) / PAGE_CELLS;
}

static size_t use_range(rig *r, size_t begin, size_t end) {
    pages p = with_range((pages){0}, begin, end);
    run(r, &p, 1);
    return reach(r, &p);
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

TEST(test_a_long_prompt_moves_a_cached_conversation_once) {
    rig r;
    start(&r);
    use_range(&r, 0, 16);
    size_t n_moved = 0;
    for (size_t end = 24; end <= 80; end += 8) {
        use_range(&r, 16, end);
        n_moved += r.n_moved;
    }
    assert_int_equal(n_moved, 16);
    device_pages_free(&r.t);
}

TEST(test_sequences_that_grow_in_turn_stay_apart_and_move_little) {
    rig r;
    start(&r);
    pages sequences[3] = {0};
    size_t n_moved = 0;
    for (size_t id = 0; id < 72; id++) {
        sequences[id % 3] = with_range(sequences[id % 3], id, id + 1);
        run(&r, sequences, 3);
        n_moved += r.n_moved;
        for (size_t i = 0; i < 3; i++) {
            assert_true(reach(&r, &sequences[i]) <= padded(sequences[i].count));
        }
    }
    assert_true(n_moved <= 2 * 72);
    device_pages_free(&r.t);
}

TEST(test_two_sequences_have_their_shared_pages_between_them) {
    rig r;
    start(&r);
    const pages shared = with_range((pages){0}, 0, 16);
    pages sequences[3] = {0};
    sequences[0] = with_range(shared, 16, 32);
    sequences[1] = with_range(sequences[1], 32, 56);
    sequences[2] = with_range(shared, 56, 72);
    run(&r, sequences, 1);
    run(&r, sequences, 3);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(reach(&r, &sequences[i]), sequences[i].count);
    }
    device_pages_free(&r.t);
}

/* Deals out some of the pages. A sequence may begin with pages of the one before it. */
static bool deal(pages *sequences, size_t n_sequences, uint64_t *seed) {
    const uint64_t rarity = 1 + random_next(seed) % 3;
    const size_t first = random_next(seed) % N_PAGES;
    bool is_shared = false;
    for (size_t i = 0; i < n_sequences; i++) {
        sequences[i] = (pages){0};
        if (i > 0 && random_next(seed) % 4 == 0) {
            sequences[i] = sequences[i - 1];
            sequences[i].count = random_next(seed) % (sequences[i].count + 1);
            is_shared = true;
        }
        for (size_t n = i; n < N_PAGES; n += n_sequences) {
            if (random_next(seed) % rarity == 0) {
                sequences[i].ids[sequences[i].count++] = (first + n) % N_PAGES;
            }
        }
    }
    return is_shared;
}

TEST(test_random_pages_come_together_with_their_contents_and_then_stay) {
    rig r;
    start(&r);
    uint64_t seed = 1;
    for (size_t round = 0; round < 2000; round++) {
        pages sequences[MAX_RUNNING];
        const size_t n_sequences = 1 + random_next(&seed) % MAX_RUNNING;
        const bool is_shared = deal(sequences, n_sequences, &seed);
        for (size_t id = 0; id < N_PAGES; id++) {
            r.t.is_filled[id] &= random_next(&seed) % 8 != 0;
        }
        run(&r, sequences, n_sequences);
        for (size_t i = 0; !is_shared && i < n_sequences; i++) {
            assert_true(reach(&r, &sequences[i]) <= padded(sequences[i].count));
        }
        run(&r, sequences, n_sequences);
        assert_int_equal(r.n_calls, 0);
    }
    device_pages_free(&r.t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_conversation_that_goes_on_moves_nothing),
        cmocka_unit_test(test_a_side_request_moves_only_its_own_size),
        cmocka_unit_test(test_a_long_prompt_moves_a_cached_conversation_once),
        cmocka_unit_test(test_sequences_that_grow_in_turn_stay_apart_and_move_little),
        cmocka_unit_test(test_two_sequences_have_their_shared_pages_between_them),
        cmocka_unit_test(test_random_pages_come_together_with_their_contents_and_then_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
