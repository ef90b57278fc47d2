/* test_state.c: random operations on sequences, spans and checkpoints, beside a model that copies
 * everything. A stamp stands in for each entry's keys, and their sum for the recurrent state. */
#include "support/unit.h"

#include "base/mem.h"
#include "exec/numerics/kernels.h"
#include "exec/state/state.h"

enum { CONTEXT = 400, WINDOW = 70, STEP_ROWS = 50, N_SEQUENCES = 4, N_PATHS = 5, MAX_SPANS = 6 };

static const kv_shape caches[] = {
    {2, 8, .window = 0}, {1, 24, .window = 0}, {1, 8, .window = WINDOW}};
static const recurrent_shape states[] = {{1, 1, 8, 16, .conv_taps = 4}};
static const program dense = {.caches = caches, .n_caches = 2};
static const program hybrid = {.caches = caches, .n_caches = 3, .states = states, .n_states = 1};
static const exec_limits limits = {.max_sequences = N_SEQUENCES,
                                   .max_step_rows = STEP_ROWS,
                                   .context_tokens = CONTEXT,
                                   .checkpoint_bytes = 20000};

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
    exec_checkpoint *checkpoint; /* at its end */
    uint16_t stamps[CONTEXT];
} naive_path;

typedef struct {
    state_store store;
    bool is_hybrid;
    uint64_t seed;
    naive_sequence sequences[N_SEQUENCES];
    naive_path paths[N_PATHS];
    size_t n_full, n_over_budget;
} world;

static exec_memory measure(const world *w) {
    exec_memory memory;
    state_measure(&w->store, &memory);
    return memory;
}

static uint16_t *stamp_of(const world *w, const naive_sequence *s, size_t cache, size_t index) {
    const page_list *list = &s->handle->lists[state_pool_of(&caches[cache])];
    return (uint16_t *)state_tile(&w->store, list, index / TILE_KEYS, cache, 0) + index % TILE_KEYS;
}

static float sum_of(const naive_sequence *s, size_t n_tokens) {
    float sum = 0;
    for (size_t i = 0; i < n_tokens; i++) {
        sum += (float)(s->stamps[i] % 256);
    }
    return sum;
}

static void release_path(world *w, naive_path *path) {
    for (; path->n_spans > 0; path->n_spans--) {
        state_span_release(&w->store, path->spans[path->n_spans - 1]);
    }
    if (path->checkpoint != NULL) {
        const size_t left_bytes =
            measure(w).checkpoint_used_bytes - state_checkpoint_bytes(&w->store, path->checkpoint);
        state_checkpoint_release(&w->store, path->checkpoint);
        assert_int_equal(measure(w).checkpoint_used_bytes, left_bytes);
        path->checkpoint = NULL;
    }
}

static void grow(world *w, naive_sequence *s) {
    error_info err;
    const size_t end = size_min(CONTEXT, s->n_tokens + 1 + unit_random_below(&w->seed, STEP_ROWS));
    const size_t used_bytes = measure(w).state_used_bytes;
    if (end == s->n_tokens) {
        return;
    }
    if (state_sequence_reserve(&w->store, s->handle, end, &err) != ERROR_NONE) {
        assert_int_equal(measure(w).state_used_bytes, used_bytes);
        assert_true(pages_free(&w->store.pools[POOL_GLOBAL]) < 2); /* only that pool runs out */
        w->n_full++;
        return;
    }
    state_sequence_begin_rows(s->handle, (ledger_range){s->n_tokens, end});
    for (size_t i = s->n_tokens; i < end; i++) {
        s->stamps[i] = (uint16_t)unit_random(&w->seed);
        for (size_t cache = 1; cache < w->store.prog->n_caches; cache++) {
            *stamp_of(w, s, cache, i) = s->stamps[i];
        }
    }
    const size_t n_kept = unit_random_below(&w->seed, end - s->n_tokens + 1);
    s->n_tokens += n_kept;
    if (w->is_hybrid) {
        *state_recurrent(&w->store, s->handle, 0, true) = n_kept > 0 ? sum_of(s, s->n_tokens) : -1;
    }
    state_sequence_commit(&w->store, s->handle, n_kept);
}

/* Half the time, the checkpoint makes a round trip through bytes. */
static bool take_checkpoint(world *w, const naive_sequence *s, naive_path *path) {
    error_info err;
    state_store *store = &w->store;
    error_code code =
        state_checkpoint_create(store, s->handle, s->n_tokens, &path->checkpoint, &err);
    if (code == ERROR_NONE && unit_random_below(&w->seed, 2) == 0) {
        void *bytes = mem_alloc(state_checkpoint_export_bytes(store, s->n_tokens), 1);
        state_checkpoint_export(store, path->checkpoint, bytes);
        release_path(w, path);
        code = state_checkpoint_import(store, bytes, s->n_tokens, &path->checkpoint, &err);
        mem_free(bytes);
    }
    w->n_over_budget += code != ERROR_NONE;
    return code == ERROR_NONE;
}

static void capture(world *w, const naive_sequence *s, naive_path *path) {
    error_info err;
    release_path(w, path);
    const size_t end = s->n_tokens;
    if (end == 0 || (w->is_hybrid && !take_checkpoint(w, s, path))) {
        return;
    }
    memcpy(path->stamps, s->stamps, sizeof path->stamps);
    exec_span **spans = path->spans;
    assert_ok(state_span_capture(&w->store, s->handle, (ledger_range){0, end}, spans, &err));
    size_t last = 0;
    for (size_t begin = 0; last + 1 < MAX_SPANS && end - begin > 1; begin = path->ends[last++]) {
        path->ends[last] = begin + 1 + unit_random_below(&w->seed, end - begin - 1);
        assert_ok(
            state_span_split(&w->store, spans[last], path->ends[last], &spans[last + 1], &err));
    }
    path->ends[last] = end;
    path->n_spans = last + 1;
}

static bool import_span(world *w, naive_sequence *s, const exec_span *span, ledger_range range) {
    error_info err;
    void *bytes = mem_alloc(ledger_range_count(range), w->store.entry_bytes[POOL_GLOBAL]);
    state_span_export(&w->store, span, range, bytes);
    const error_code code =
        state_sequence_import(&w->store, s->handle, bytes, ledger_range_count(range), &err);
    mem_free(bytes);
    return code == ERROR_NONE;
}

static void restart(world *w, naive_sequence *s, const naive_path *path) {
    error_info err;
    state_sequence_destroy(&w->store, s->handle);
    assert_ok(state_sequence_create(&w->store, &s->handle, &err));
    const size_t n_cached = path->n_spans > 0 ? path->ends[path->n_spans - 1] : 0;
    const size_t n_wanted =
        w->is_hybrid ? n_cached : size_min(n_cached, unit_random_below(&w->seed, 2 * n_cached + 1));
    s->n_tokens = 0;
    for (size_t i = 0; s->n_tokens < n_wanted; i++) {
        const ledger_range range = {s->n_tokens, size_min(n_wanted, path->ends[i])};
        if (unit_random_below(&w->seed, 4) > 0 || !import_span(w, s, path->spans[i], range)) {
            state_sequence_attach(&w->store, s->handle, path->spans[i], range.end);
        }
        s->n_tokens = range.end;
    }
    if (path->checkpoint != NULL) {
        state_sequence_restore(&w->store, s->handle, path->checkpoint);
    }
    memcpy(s->stamps, path->stamps, sizeof s->stamps);
}

static void check_sequence(const world *w, const naive_sequence *s) {
    for (size_t i = 0; i < s->n_tokens; i++) {
        assert_int_equal(*stamp_of(w, s, 1, i), s->stamps[i]);
        if (w->is_hybrid && i + WINDOW >= s->n_tokens) {
            assert_int_equal(*stamp_of(w, s, 2, i), s->stamps[i]);
        }
    }
    if (w->is_hybrid && s->n_tokens > 0) {
        assert_true(*state_recurrent(&w->store, s->handle, 0, false) == sum_of(s, s->n_tokens));
    }
}

static void run_world(const program *prog) {
    world w = {.store = state_plan(prog, &limits), .is_hybrid = prog == &hybrid, .seed = 1};
    error_info err;
    assert_ok(state_reserve(&w.store, &err));
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        restart(&w, &w.sequences[i], &w.paths[0]);
    }
    for (size_t turn = 0; turn < 10000; turn++) {
        naive_sequence *s = &w.sequences[unit_random_below(&w.seed, N_SEQUENCES)];
        naive_path *path = &w.paths[unit_random_below(&w.seed, N_PATHS)];
        const size_t choice = unit_random_below(&w.seed, 12);
        if (choice < 6) {
            grow(&w, s);
        } else if (choice < 9) {
            capture(&w, s, path);
        } else if (choice < 11) {
            restart(&w, s, path);
        } else {
            release_path(&w, path);
        }
        for (size_t i = 0; i < N_SEQUENCES; i++) {
            check_sequence(&w, &w.sequences[i]);
        }
        assert_true(measure(&w).checkpoint_used_bytes <= limits.checkpoint_bytes);
    }
    assert_true(w.n_full > 0 && (w.n_over_budget > 0) == w.is_hybrid);
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        state_sequence_destroy(&w.store, w.sequences[i].handle);
    }
    for (size_t i = 0; i < N_PATHS; i++) {
        release_path(&w, &w.paths[i]);
    }
    assert_int_equal(measure(&w).state_used_bytes + measure(&w).checkpoint_used_bytes, 0);
    state_release(&w.store);
}

TEST(test_no_holder_ever_sees_another_holders_entries) {
    run_world(&dense);
}

TEST(test_checkpoints_keep_windows_and_recurrent_state_within_their_budget) {
    run_world(&hybrid);
}

static void append(state_store *store, exec_sequence *sequence, ledger_range rows) {
    error_info err;
    assert_ok(state_sequence_reserve(store, sequence, rows.end, &err));
    state_sequence_begin_rows(sequence, rows);
    state_sequence_commit(store, sequence, ledger_range_count(rows));
}

TEST(test_a_continuation_shares_the_last_page_and_a_branch_copies_it) {
    error_info err;
    state_store store = state_plan(&dense, &limits);
    exec_sequence *sequence = NULL;
    exec_span *span = NULL;
    assert_ok(state_reserve(&store, &err));
    assert_ok(state_sequence_create(&store, &sequence, &err));
    append(&store, sequence, (ledger_range){0, 10});
    assert_ok(state_span_capture(&store, sequence, (ledger_range){0, 10}, &span, &err));

    for (size_t n_shared = 10; n_shared >= 9; n_shared--) {
        state_sequence_destroy(&store, sequence);
        assert_ok(state_sequence_create(&store, &sequence, &err));
        state_sequence_attach(&store, sequence, span, n_shared);
        append(&store, sequence, (ledger_range){n_shared, 20});
        assert_int_equal(pages_used(&store.pools[POOL_GLOBAL]), n_shared == 10 ? 1 : 2);
    }
    state_sequence_destroy(&store, sequence);
    state_span_release(&store, span);
    state_release(&store);
}

/* Each window and its new rows straddle as many pages as they can, and one sequence has most rows.
 */
TEST(test_windows_have_room_for_one_steps_rows_among_them) {
    enum { N_ROWS = 640, LENGTH = 3 * TILE_KEYS };
    error_info err;
    const exec_limits wide = {.max_sequences = N_SEQUENCES,
                              .max_step_rows = N_ROWS + N_SEQUENCES,
                              .context_tokens = 4096};
    state_store store = state_plan(&hybrid, &wide);
    assert_true(store.pools[POOL_WINDOW].n_pages < 3 * N_ROWS / TILE_KEYS);
    assert_ok(state_reserve(&store, &err));
    exec_sequence *sequences[N_SEQUENCES];
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        assert_ok(state_sequence_create(&store, &sequences[i], &err));
        append(&store, sequences[i], (ledger_range){0, LENGTH});
    }
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        assert_ok(
            state_sequence_reserve(&store, sequences[i], LENGTH + 1 + (i == 0 ? N_ROWS : 0), &err));
    }
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        state_sequence_destroy(&store, sequences[i]);
    }
    state_release(&store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_holder_ever_sees_another_holders_entries),
        cmocka_unit_test(test_windows_have_room_for_one_steps_rows_among_them),
        cmocka_unit_test(test_checkpoints_keep_windows_and_recurrent_state_within_their_budget),
        cmocka_unit_test(test_a_continuation_shares_the_last_page_and_a_branch_copies_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
