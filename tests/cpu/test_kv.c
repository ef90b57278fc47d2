/* test_kv.c: random operations on sequences and spans, beside a model that copies everything.
 * A stamp stands in for each entry's keys and values. */
#include "support/unit.h"

#include "cpu/kernels.h"
#include "cpu/kv.h"

enum { CONTEXT = 400, N_SEQUENCES = 4, N_PATHS = 5, MAX_SPANS = 6 };

static const kv_shape shapes[] = {{2, 8}, {1, 24}};
static const program prog = {.caches = shapes, .n_caches = COUNT_OF(shapes)};
static const exec_limits limits = {.max_sequences = N_SEQUENCES, .context_tokens = CONTEXT};

typedef struct {
    exec_sequence *handle;
    size_t n_tokens;
    uint16_t stamps[CONTEXT];
} naive_sequence;

/* Spans that follow one another from entry 0, as a path of the prefix tree does. */
typedef struct {
    exec_span *spans[MAX_SPANS];
    size_t ends[MAX_SPANS];
    size_t n_spans;
    uint16_t stamps[CONTEXT];
} naive_path;

typedef struct {
    kv_pool *kv;
    uint64_t seed;
    naive_sequence sequences[N_SEQUENCES];
    naive_path paths[N_PATHS];
    size_t n_refusals;
} world;

static uint16_t *stamp_of(const world *w, const naive_sequence *s, size_t index) {
    return kv_tile(w->kv, s->handle, index / TILE_KEYS, 1, 0) + index % TILE_KEYS;
}

static void release_path(world *w, naive_path *path) {
    for (; path->n_spans > 0; path->n_spans--) {
        kv_span_release(w->kv, path->spans[path->n_spans - 1]);
    }
}

static void grow(world *w, naive_sequence *s) {
    error_info err;
    const size_t end = size_min(CONTEXT, s->n_tokens + 1 + unit_random_below(&w->seed, 50));
    const size_t used_bytes = kv_used_bytes(w->kv);
    if (end == s->n_tokens) {
        return;
    }
    if (kv_reserve(w->kv, s->handle, end, &err) != ERROR_NONE) {
        assert_int_equal(kv_used_bytes(w->kv), used_bytes);
        w->n_refusals++;
        return;
    }
    kv_begin_rows(s->handle, (ledger_range){s->n_tokens, end});
    for (size_t i = s->n_tokens; i < end; i++) {
        *stamp_of(w, s, i) = s->stamps[i] = (uint16_t)unit_random(&w->seed);
    }
    const size_t n_kept = unit_random_below(&w->seed, end - s->n_tokens + 1);
    kv_commit(w->kv, s->handle, n_kept);
    s->n_tokens += n_kept;
}

static void capture(world *w, const naive_sequence *s, naive_path *path) {
    error_info err;
    release_path(w, path);
    const size_t end = s->n_tokens - unit_random_below(&w->seed, 2) * (s->n_tokens / 4);
    if (end == 0) {
        return;
    }
    memcpy(path->stamps, s->stamps, sizeof path->stamps);
    assert_ok(kv_span_capture(w->kv, s->handle, (ledger_range){0, end}, &path->spans[0], &err));
    size_t last = 0;
    for (size_t begin = 0; last + 1 < MAX_SPANS && end - begin > 1; begin = path->ends[last++]) {
        path->ends[last] = begin + 1 + unit_random_below(&w->seed, end - begin - 1);
        assert_ok(kv_span_split(w->kv, path->spans[last], path->ends[last], &path->spans[last + 1],
                                &err));
    }
    path->ends[last] = end;
    path->n_spans = last + 1;
}

static void restart(world *w, naive_sequence *s, const naive_path *path) {
    error_info err;
    kv_sequence_destroy(w->kv, s->handle);
    assert_ok(kv_sequence_create(w->kv, &s->handle, &err));
    const size_t n_cached = path->n_spans > 0 ? path->ends[path->n_spans - 1] : 0;
    const size_t n_wanted = size_min(n_cached, unit_random_below(&w->seed, 2 * n_cached + 1));
    s->n_tokens = 0;
    for (size_t i = 0; s->n_tokens < n_wanted; i++) {
        s->n_tokens = size_min(n_wanted, path->ends[i]);
        kv_attach(w->kv, s->handle, path->spans[i], s->n_tokens);
    }
    memcpy(s->stamps, path->stamps, sizeof s->stamps);
}

TEST(test_no_holder_ever_sees_another_holders_entries) {
    static world w = {.seed = 1};
    error_info err;
    assert_ok(kv_create(&prog, &limits, &w.kv, &err));
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        restart(&w, &w.sequences[i], &w.paths[0]);
    }
    for (size_t turn = 0; turn < 20000; turn++) {
        naive_sequence *s = &w.sequences[unit_random_below(&w.seed, N_SEQUENCES)];
        naive_path *path = &w.paths[unit_random_below(&w.seed, N_PATHS)];
        const size_t choice = unit_random_below(&w.seed, 10);
        if (choice < 5) {
            grow(&w, s);
        } else if (choice < 7) {
            capture(&w, s, path);
        } else if (choice < 9) {
            restart(&w, s, path);
        } else {
            release_path(&w, path);
        }
        for (s = w.sequences; s < w.sequences + N_SEQUENCES; s++) {
            for (size_t i = 0; i < s->n_tokens; i++) {
                assert_int_equal(*stamp_of(&w, s, i), s->stamps[i]);
            }
        }
    }
    assert_true(w.n_refusals > 0);
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        kv_sequence_destroy(w.kv, w.sequences[i].handle);
    }
    for (size_t i = 0; i < N_PATHS; i++) {
        release_path(&w, &w.paths[i]);
    }
    assert_int_equal(kv_used_bytes(w.kv), 0);
    kv_destroy(w.kv);
}

static void append(kv_pool *kv, exec_sequence *sequence, ledger_range rows) {
    error_info err;
    assert_ok(kv_reserve(kv, sequence, rows.end, &err));
    kv_begin_rows(sequence, rows);
    kv_commit(kv, sequence, ledger_range_count(rows));
}

TEST(test_a_continuation_shares_the_last_page_and_a_branch_copies_it) {
    error_info err;
    kv_pool *kv = NULL;
    exec_sequence *sequence = NULL;
    exec_span *span = NULL;
    assert_ok(kv_create(&prog, &limits, &kv, &err));
    assert_ok(kv_sequence_create(kv, &sequence, &err));
    append(kv, sequence, (ledger_range){0, 10});
    assert_ok(kv_span_capture(kv, sequence, (ledger_range){0, 10}, &span, &err));
    const size_t page_bytes = kv_span_bytes(kv, span);

    for (size_t n_shared = 10; n_shared >= 9; n_shared--) {
        kv_sequence_destroy(kv, sequence);
        assert_ok(kv_sequence_create(kv, &sequence, &err));
        kv_attach(kv, sequence, span, n_shared);
        append(kv, sequence, (ledger_range){n_shared, 20});
        assert_int_equal(kv_used_bytes(kv), n_shared == 10 ? page_bytes : 2 * page_bytes);
    }
    kv_sequence_destroy(kv, sequence);
    kv_span_release(kv, span);
    kv_destroy(kv);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_holder_ever_sees_another_holders_entries),
        cmocka_unit_test(test_a_continuation_shares_the_last_page_and_a_branch_copies_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
