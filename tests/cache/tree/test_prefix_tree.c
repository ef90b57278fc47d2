/* The prefix tree against a plain trie with one node for each token. */
#include <stdlib.h>

#include "base/mem.h"
#include "cache/tree/prefix_tree.h"
#include "engine/fake_executor.h"
#include "support/unit.h"

enum { N_LETTERS = 3, MAX_LENGTH = 40, POOL_TOKENS = 4096 };

typedef struct trie {
    struct trie *children[N_LETTERS];
    size_t used_at;
} trie;

static size_t trie_walk(trie *t, const ledger_entry *entries, size_t n_entries, size_t used_at,
                        bool grows) {
    size_t depth = 0;
    for (; depth < n_entries && (grows || t->children[entries[depth]] != NULL); depth++) {
        if (t->children[entries[depth]] == NULL) {
            t->children[entries[depth]] = calloc(1, sizeof *t);
        }
        t = t->children[entries[depth]];
        t->used_at = size_max(t->used_at, used_at);
    }
    return depth;
}

/* Counts the tokens under `t`, and finds the link to the leaf that was used longest ago. */
static size_t trie_survey(trie *t, trie ***oldest) {
    size_t n_tokens = 0;
    for (trie **link = t->children; link < t->children + N_LETTERS; link++) {
        if (*link != NULL) {
            const size_t n_below = trie_survey(*link, oldest);
            if (n_below == 0 && (*oldest == NULL || (*link)->used_at < (**oldest)->used_at)) {
                *oldest = link;
            }
            n_tokens += 1 + n_below;
        }
    }
    return n_tokens;
}

static void trie_shrink_to(trie *root, size_t n_tokens) {
    for (trie **oldest = NULL; trie_survey(root, &oldest) > n_tokens; oldest = NULL) {
        ASSERT(oldest != NULL);
        free(*oldest);
        *oldest = NULL;
    }
}

typedef struct {
    fake_executor *fake;
    executor *ex;
    prefix_tree *tree;
} cache;

static cache cache_create(void) {
    const exec_limits limits = {.n_threads = 1,
                                .max_sequences = 1,
                                .max_step_rows = POOL_TOKENS,
                                .max_step_logits = 1,
                                .context_tokens = POOL_TOKENS};
    cache c = {.fake = fake_executor_create(&limits)};
    c.ex = &c.fake->base;
    error_info err;
    assert_ok(prefix_tree_create(c.ex, 0, NULL, &c.tree, &err));
    return c;
}

static void cache_destroy(cache *c) {
    prefix_tree_destroy(c->tree);
    c->ex->verbs->destroy(c->ex);
}

/* Does what a request does, with one allocation failing unless `n_successes` is negative. */
static size_t compute(cache *c, const ledger_entry *entries, size_t n_entries, long n_successes) {
    exec_sequence *sequence = NULL;
    error_info err;
    assert_ok(c->ex->verbs->sequence_create(c->ex, &sequence, &err));
    mem_fail_after(n_successes);
    const size_t n_reused =
        prefix_tree_attach(c->tree, sequence, (ledger_key){entries, 0}, n_entries - 1);
    assert_true(fake_holds(sequence, entries, n_reused));
    assert_true(fake_feed(c->fake, sequence, entries, (ledger_range){n_reused, n_entries}));
    prefix_tree_insert(c->tree, sequence, (ledger_key){entries, 0}, n_entries);
    mem_fail_after(-1);
    c->ex->verbs->sequence_destroy(c->ex, sequence);
    return n_reused;
}

static void touch(cache *c, const ledger_entry *entries, size_t n_entries) {
    exec_sequence *sequence = NULL;
    error_info err;
    assert_ok(c->ex->verbs->sequence_create(c->ex, &sequence, &err));
    const ledger_key key = {entries, 0};
    prefix_tree_touch(c->tree, sequence, key,
                      prefix_tree_attach(c->tree, sequence, key, n_entries));
    c->ex->verbs->sequence_destroy(c->ex, sequence);
}

/* Changes the end of `entries`, so that prefixes are often shared, and returns a length. */
static size_t mutate(ledger_entry *entries, uint64_t *seed) {
    for (size_t i = unit_random_below(seed, MAX_LENGTH); i < MAX_LENGTH; i++) {
        entries[i] = unit_random_below(seed, 5) ? 0 : (ledger_entry)unit_random_below(seed, 3);
    }
    return 1 + unit_random_below(seed, MAX_LENGTH);
}

TEST(test_it_matches_and_evicts_as_a_trie_of_tokens_does) {
    cache c = cache_create();
    trie root = {0};
    ledger_entry entries[MAX_LENGTH] = {0};
    uint64_t seed = 1;
    for (size_t round = 1; round < 20000; round++) {
        const size_t n = mutate(entries, &seed);
        const size_t action = unit_random_below(&seed, 4);
        assert_int_equal(prefix_tree_match(c.tree, (ledger_key){entries, 0}, n).n_shared,
                         trie_walk(&root, entries, n, 0, false));
        if (action == 0) {
            touch(&c, entries, n);
            trie_walk(&root, entries, n, round, false);
        } else if (action == 1) {
            assert_int_equal(compute(&c, entries, n, -1),
                             trie_walk(&root, entries, n - 1, 0, false));
            trie_walk(&root, entries, n, round, true);
        }
        while (c.fake->n_free_pages < 10) {
            const size_t n_before = prefix_tree_token_count(c.tree);
            assert_true(prefix_tree_evict(c.tree, 1 + round % 7, prefix_tree_now(c.tree)));
            assert_in_range(n_before - prefix_tree_token_count(c.tree), 1, 1 + round % 7);
            trie_shrink_to(&root, prefix_tree_token_count(c.tree));
        }
        trie **oldest = NULL;
        assert_int_equal(prefix_tree_token_count(c.tree), trie_survey(&root, &oldest));
    }
    trie_shrink_to(&root, 0);
    cache_destroy(&c);
}

TEST(test_failed_allocations_lose_only_cache) {
    cache c = cache_create();
    ledger_entry entries[MAX_LENGTH] = {0};
    uint64_t seed = 2;
    size_t n_short_hits = 0;
    for (size_t round = 0; round < 5000; round++) {
        const size_t n = mutate(entries, &seed);
        const size_t n_cached = prefix_tree_match(c.tree, (ledger_key){entries, 0}, n - 1).n_shared;
        n_short_hits += compute(&c, entries, n, (long)(round % 23)) < n_cached;
        while (c.fake->n_free_pages < 10) {
            mem_fail_after((long)(round % 3));
            assert_true(prefix_tree_evict(c.tree, 2, prefix_tree_now(c.tree)));
            mem_fail_after(-1);
        }
    }
    assert_true(n_short_hits > 0);
    cache_destroy(&c);
}

TEST(test_eviction_stops_at_what_was_touched_since_the_mark) {
    cache c = cache_create();
    const ledger_entry live[] = {1, 2, 3, 4, 5, 6};
    const ledger_entry other[] = {1, 2, 9, 9};
    compute(&c, live, 6, -1);
    compute(&c, other, 4, -1);
    const prefix_tree_mark mark = prefix_tree_now(c.tree);
    touch(&c, live, 4);
    while (prefix_tree_evict(c.tree, 100, mark)) {
    }
    assert_int_equal(prefix_tree_token_count(c.tree), 4);
    assert_int_equal(prefix_tree_match(c.tree, (ledger_key){live, 0}, 6).n_shared, 4);
    cache_destroy(&c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_matches_and_evicts_as_a_trie_of_tokens_does),
        cmocka_unit_test(test_failed_allocations_lose_only_cache),
        cmocka_unit_test(test_eviction_stops_at_what_was_touched_since_the_mark),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
