/* The sampler against a chain that copies, sorts and uses the C library's doubles. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/mem.h"
#include "sample/dry.h"
#include "sample/sampler.h"
#include "sample/settings.h"
#include "support/best_of_row.h"
#include "support/unit.h"

enum { MAX_VOCAB = 3000, N_PROMPT = 12, N_DRAWS = 12 };

static const ls_sampling PLAIN = {.repeat_penalty = 1, .top_p = 1, .temperature = 1, .seed = 1};

static int best_first(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit)
                                : (a->token > b->token) - (a->token < b->token);
}

static float adjusted(const sampler_options *o, const ledger *l, uint32_t token, float logit) {
    const ls_sampling *s = &o->settings;
    for (size_t i = 0; i < o->n_biases; i++) {
        logit += o->biases[i].token == token ? o->biases[i].bias : 0;
    }
    size_t count = 0;
    for (size_t back = 1; back <= size_min(ledger_count(l), (size_t)s->repeat_last_n); back++) {
        count += ledger_entries(l)[ledger_count(l) - back] == token;
    }
    const double scaled =
        logit > 0 ? (double)logit / s->repeat_penalty : (double)logit * s->repeat_penalty;
    return count == 0
               ? logit
               : (float)(scaled - (double)count * s->frequency_penalty - s->presence_penalty);
}

static double total_weight(const candidate *sorted, size_t n) {
    double total = 0;
    for (size_t i = 0; i < n; i++) {
        total += exp((double)sorted[i].logit - sorted[0].logit);
    }
    return total;
}

static uint32_t reference_draw(const sampler_options *o, const ledger *l, const float *logits) {
    const ls_sampling *s = &o->settings;
    static candidate all[MAX_VOCAB];
    for (uint32_t i = 0; i < o->n_vocab; i++) {
        all[i] = (candidate){i, adjusted(o, l, i, logits[i]), 0};
    }
    qsort(all, o->n_vocab, sizeof *all, best_first);
    const size_t n = s->top_k > 0 ? size_min((size_t)s->top_k, o->n_vocab) : o->n_vocab;
    const double total = total_weight(all, n);
    uint32_t winner = all[0].token;
    double best = -INFINITY;
    double ahead = 0;
    for (size_t i = 0; i < n && s->temperature > 0; i++) {
        const double weight = exp((double)all[i].logit - all[0].logit);
        if (i > 0 && ((s->top_p < 1 && ahead / total >= s->top_p) || weight < s->min_p)) {
            break;
        }
        ahead += weight;
        const double score =
            all[i].logit / (double)s->temperature +
            sampler_noise(s->seed, o->choice, ledger_count(l) - o->n_prompt, all[i].token);
        winner = score > best ? all[i].token : winner;
        best = fmax(best, score);
    }
    return winner;
}

#define PICK(seed, ...)                                                                            \
    ((float[]){__VA_ARGS__})[unit_random_below(seed, COUNT_OF(((float[]){__VA_ARGS__})))]

static ls_sampling random_settings(uint64_t *seed) {
    ls_sampling s = {.seed = unit_random(seed)};
    s.repeat_last_n = (int32_t)PICK(seed, -1, 0, 1, 5, 64);
    s.repeat_penalty = PICK(seed, 1, 1, 1.5f, 0.7f);
    s.frequency_penalty = PICK(seed, 0, 0, 0.8f, -0.5f);
    s.presence_penalty = PICK(seed, 0, 0, 2, -1);
    s.top_k = (int32_t)PICK(seed, -1, 0, 0, 1, 3, 40, 500);
    s.top_p = PICK(seed, 1, 1, 0, 0.3137f, 0.9513f);
    s.min_p = PICK(seed, 0, 0, 0.05f, 0.6f, 1);
    s.temperature = PICK(seed, 0, 0.01f, 0.8f, 1, 20);
    return s;
}

/* With every step, at times in an order of its own. */
static ls_sampling random_whole_chain(uint64_t *seed) {
    ls_sampling s = random_settings(seed);
    s.dry_multiplier = PICK(seed, 0, 0.8f, 5);
    s.dry_base = PICK(seed, 1, 1.75f, FLT_MAX);
    s.dry_allowed_length = (int32_t)PICK(seed, 0, 1, 2);
    s.dry_penalty_last_n = (int32_t)PICK(seed, -1, 3, 9);
    s.top_n_sigma = PICK(seed, 0, 0, 1.5f);
    s.typical_p = PICK(seed, 1, 1, 0.6f);
    s.xtc_probability = PICK(seed, 0, 0.5f);
    s.xtc_threshold = PICK(seed, 0, 0.1f);
    s.dynatemp_range = PICK(seed, 0, 0, 0.9f);
    s.dynatemp_exponent = PICK(seed, 0, 1, 2);
    s.min_keep = (int32_t)PICK(seed, 0, 0, 3, 1000);
    for (size_t i = unit_random_below(seed, sizeof s.order); i > 0; i--) {
        s.order[i - 1] = "edskypmxt"[unit_random_below(seed, 9)];
    }
    return s;
}

/* Sharp or flat, and at times full of ties. */
static void random_logits(float *logits, size_t n_vocab, uint64_t *seed) {
    const float spread = PICK(seed, 0, 1, 4, 30);
    const bool has_ties = unit_random_below(seed, 3) == 0;
    for (size_t i = 0; i < n_vocab; i++) {
        logits[i] = spread * (unit_random_float(seed) + unit_random_float(seed));
        logits[i] = has_ties ? roundf(logits[i]) : logits[i];
    }
}

typedef struct {
    sampler *sampler;
    ledger *ledger;
    logit_row *row;
} chain;

static chain chain_create(const sampler_options *o, const ledger_entry *prompt, size_t n_draws) {
    chain c;
    error_info err;
    assert_ok(sampler_create(o, &c.sampler, &err));
    assert_ok(ledger_create(prompt, o->n_prompt, o->n_prompt + n_draws, &c.ledger, &err));
    assert_ok(logit_row_create(o->n_vocab, &c.row, &err));
    return c;
}

static uint32_t chain_draw(chain *c, const float *logits) {
    error_info err;
    mem_forbid(true);
    assert_ok(logit_row_load(c->row, logits, &err));
    const uint32_t token = sampler_draw(c->sampler, c->ledger, c->row);
    mem_forbid(false);
    ledger_append(c->ledger, token);
    return token;
}

static void chain_destroy(chain *c) {
    sampler_destroy(c->sampler);
    ledger_destroy(c->ledger);
    logit_row_destroy(c->row);
}

/* Draws from the best logits and then from all, and returns whether the first gave a token. */
static bool draws_alike(chain *c, const float *logits, size_t n_best, uint64_t *seed) {
    static candidate scratch[MAX_VOCAB];
    const size_t n_vocab = logit_row_count(c->row);
    best_logits best;
    best_of_row(logits, n_vocab, n_best, unit_random_below(seed, n_vocab), scratch, &best);
    logit_row_load_best(c->row, &best);
    const uint32_t early = sampler_draw(c->sampler, c->ledger, c->row);
    const uint32_t token = chain_draw(c, logits);
    assert_true(early == token || early == TOKEN_UNPROVEN);
    return early == token;
}

/* A few tokens lead a long tail, as in a trained model. */
static void peaked_logits(float *logits, size_t n_vocab, uint64_t *seed) {
    for (size_t i = 0; i < n_vocab; i++) {
        logits[i] = 2 * (unit_random_float(seed) + unit_random_float(seed));
    }
    for (size_t rank = 1; rank < 100; rank++) {
        logits[unit_random_below(seed, n_vocab)] = 18 - 2.5f * logf((float)rank);
    }
}

TEST(test_the_best_logits_give_the_same_token_or_none) {
    static float logits[MAX_VOCAB];
    uint64_t seed = 7;
    size_t counts[2] = {0};
    for (size_t round = 0; round < 6000; round++) {
        const size_t n_vocab = (size_t)PICK(&seed, 65, 128, 700);
        const ls_logit_bias biases[] = {{3, -2}, {0, -INFINITY}, {3, -1}, {9, PICK(&seed, 0, 30)}};
        sampler_options o = {round % 2 ? random_settings(&seed) : random_whole_chain(&seed),
                             0,
                             n_vocab,
                             N_PROMPT,
                             biases,
                             .n_biases = round % 5};
        if (round % 4 == 0) {
            strncpy(o.settings.order, round % 8 == 0 ? "edkypmxt" : "kxetp",
                    sizeof o.settings.order - 1);
        }
        const ledger_entry prompt[N_PROMPT] = {1, 2, 3, 1, 2, 4, 5, 6, 7, 8, 1, 2};
        chain c = chain_create(&o, prompt, N_DRAWS);
        for (size_t i = 0; i < N_DRAWS && sampler_takes_best(c.sampler); i++) {
            (i % 3 > 0 ? random_logits : peaked_logits)(logits, n_vocab, &seed);
            counts[draws_alike(&c, logits, (size_t)PICK(&seed, 1, 3, 16, 41, 60), &seed)]++;
        }
        chain_destroy(&c);
    }
    assert_true(counts[false] > 2000 && counts[true] > 8000);
}

TEST(test_the_best_logits_settle_nearly_all_draws_of_usual_settings) {
    static float logits[MAX_VOCAB];
    const ls_sampling usual[] = {
        {.top_k = 40, .top_p = 0.95f, .min_p = 0.05f, .temperature = 0.8f},
        {.top_k = 20, .top_p = 0.8f, .temperature = 0.7f, .presence_penalty = 1.5f},
        {.top_k = 64, .top_p = 1, .temperature = 1, .xtc_probability = 0.5f, .xtc_threshold = 0.1f},
        {.top_p = 1, .temperature = 0},
        {.top_p = 1, .min_p = 0.05f, .temperature = 1},
        {.top_p = 0.95f, .temperature = 1},
        {.top_p = 1, .temperature = 1},
    };
    enum { N_ROWS = 100 };
    uint64_t seed = 8;
    for (const ls_sampling *settings = usual; settings < usual + COUNT_OF(usual); settings++) {
        sampler_options o = {*settings, 0, MAX_VOCAB, .n_prompt = 1};
        o.settings.repeat_penalty = 1.05f;
        o.settings.repeat_last_n = 64;
        chain c = chain_create(&o, (ledger_entry[]){0}, N_ROWS);
        size_t n_settled = 0;
        for (size_t i = 0; i < N_ROWS; i++) {
            peaked_logits(logits, MAX_VOCAB, &seed);
            n_settled += draws_alike(&c, logits, MAX_BEST_LOGITS, &seed);
        }
        assert_in_range(n_settled, N_ROWS - 3, N_ROWS);
        chain_destroy(&c);
    }
}

TEST(test_draws_equal_those_of_a_plain_chain) {
    static float logits[MAX_VOCAB];
    uint64_t seed = 1;
    for (size_t round = 0; round < 1500; round++) {
        const size_t n_vocab = (size_t)PICK(&seed, 5, 63, 64, 65, 128, 700, 700, MAX_VOCAB);
        const uint32_t twice = (uint32_t)unit_random_below(&seed, n_vocab);
        const ls_logit_bias biases[] = {
            {twice, 3}, {0, -INFINITY}, {twice, 1.5f}, {(uint32_t)n_vocab - 1, 2}};
        sampler_options o = {random_settings(&seed), round % 3, n_vocab, N_PROMPT, biases,
                             .n_biases = round % 5};
        ledger_entry prompt[N_PROMPT];
        for (size_t i = 0; i < N_PROMPT; i++) {
            prompt[i] = (ledger_entry)unit_random_below(&seed, n_vocab);
        }
        /* A step at the end that changes nothing makes the chain run step by step. */
        if (round % 2 == 1) {
            o.settings.top_n_sigma = FLT_MAX;
            memcpy(o.settings.order, "ekpmts", sizeof "ekpmts");
        }
        chain c = chain_create(&o, prompt, N_DRAWS);
        for (size_t i = 0; i < N_DRAWS; i++) {
            if (i % 4 == 0) { /* the same logits again let the penalties show */
                random_logits(logits, n_vocab, &seed);
            }
            const uint32_t wanted = reference_draw(&o, c.ledger, logits);
            assert_int_equal(chain_draw(&c, logits), wanted);
        }
        chain_destroy(&c);
    }
}

TEST(test_guesses_equal_the_draws_that_follow) {
    enum { N_VOCAB = 70, N_DRAFTS = 8 };
    float logits[N_VOCAB];
    uint64_t seed = 4;
    for (size_t round = 0; round < 1000; round++) {
        const bool is_plain = round % 2 == 0;
        const sampler_options o = {.settings = is_plain ? random_settings(&seed)
                                                        : random_whole_chain(&seed),
                                   .n_vocab = N_VOCAB,
                                   .n_prompt = 3};
        chain c = chain_create(&o, (ledger_entry[]){1, 2, 1}, (size_t)2 * N_DRAFTS);
        random_logits(logits, N_VOCAB, &seed);
        for (size_t step = 0; step < 2; step++) {
            ledger_entry drafts[N_DRAFTS];
            for (size_t i = 0; i < N_DRAFTS; i++) {
                error_info err;
                float confidence = -1;
                mem_forbid(true);
                assert_ok(logit_row_load_draft(c.row, logits, &err));
                drafts[i] = sampler_guess(c.sampler, c.ledger, drafts, i, c.row, &confidence);
                mem_forbid(false);
                assert_true(confidence > 0 && confidence <= 1);
            }
            for (size_t i = 0; i < N_DRAFTS; i++) {
                assert_true(!is_plain || drafts[i] == reference_draw(&o, c.ledger, logits));
                assert_int_equal(drafts[i], chain_draw(&c, logits));
            }
        }
        chain_destroy(&c);
    }
}

static size_t longest_repetition(const ledger_entry *text, size_t count, ledger_entry token) {
    size_t longest = 0;
    for (size_t at = 0; at < count; at++) {
        size_t n = 0;
        while (text[at] == token && n < at && text[at - 1 - n] == text[count - 1 - n]) {
            n++;
        }
        longest = size_max(longest, size_min(n, DRY_MAX_LENGTH));
    }
    return longest;
}

TEST(test_dry_finds_what_a_plain_search_does) {
    static ledger_entry text[DRY_MAX_LENGTH + 100];
    uint64_t seed = 5;
    for (size_t round = 0; round < 2000; round++) {
        const size_t count = round == 0 ? COUNT_OF(text) : unit_random_below(&seed, 60);
        const size_t period = 1 + unit_random_below(&seed, 7);
        for (size_t i = 0; i < count; i++) {
            const bool is_new = i < period || (round > 0 && unit_random_below(&seed, 9) == 0);
            text[i] = is_new ? (ledger_entry)unit_random_below(&seed, 4) : text[i - period];
        }
        const size_t n_entries = count - size_min(count, unit_random_below(&seed, 6));
        const dry_options o = {4, round % 2 == 0 ? SIZE_MAX : 20, .min_length = 1 + round % 3};
        dry *d = NULL;
        ledger *l = NULL;
        error_info err;
        assert_ok(dry_create(&o, &d, &err));
        assert_ok(ledger_create(text, n_entries, n_entries, &l, &err));
        const dry_repeat *repeats = NULL;
        size_t found[4] = {0};
        for (size_t i = dry_search(d, l, text + n_entries, count - n_entries, &repeats); i > 0;
             i--) {
            found[repeats[i - 1].token] = repeats[i - 1].length;
        }
        const size_t n_seen = size_min(count, o.window);
        for (ledger_entry token = 0; token < 4; token++) {
            const size_t wanted = longest_repetition(text + count - n_seen, n_seen, token);
            assert_int_equal(found[token], wanted >= o.min_length ? wanted : 0);
        }
        ledger_destroy(l);
        dry_destroy(d);
    }
}

TEST(test_xtc_strikes_as_often_as_it_is_asked_to) {
    sampler_options o = {.settings = PLAIN, .n_vocab = 3};
    o.settings.temperature = 0;
    o.settings.xtc_probability = 0.3f;
    o.settings.xtc_threshold = 0.1f;
    chain c = chain_create(&o, NULL, 10000);
    size_t counts[3] = {0};
    for (size_t i = 0; i < 10000; i++) {
        counts[chain_draw(&c, (float[]){1, 2, -5})]++;
    }
    assert_in_range(counts[0], 2850, 3150);
    assert_int_equal(counts[2], 0);
    chain_destroy(&c);
}

TEST(test_a_drafter_may_leave_tokens_out) {
    float logits[150];
    for (size_t i = 0; i < COUNT_OF(logits); i++) {
        logits[i] = -INFINITY;
    }
    sampler_options o = {PLAIN, 0, COUNT_OF(logits), .bans = (uint32_t[]){9}, .n_bans = 1};
    o.settings.temperature = 0;
    chain c = chain_create(&o, NULL, 1);
    error_info err;
    assert_fails(logit_row_load_draft(c.row, logits, &err), ERROR_INTERNAL, "every token");
    float confidence = -1;
    logits[9] = 5;
    assert_ok(logit_row_load_draft(c.row, logits, &err));
    sampler_guess(c.sampler, c.ledger, NULL, 0, c.row, &confidence);
    assert_true(confidence == 0);
    logits[70] = logf(3);
    logits[149] = 0;
    assert_ok(logit_row_load_draft(c.row, logits, &err));
    assert_int_equal(sampler_guess(c.sampler, c.ledger, NULL, 0, c.row, &confidence), 70);
    assert_true(fabsf(confidence - 0.75f) < 1e-6f);
    for (size_t i = 0; i < 2 * COUNT_OF(logits); i++) {
        const float kept = logits[i / 2];
        logits[i / 2] = i % 2 == 0 ? NAN : INFINITY;
        assert_fails(logit_row_load_draft(c.row, logits, &err), ERROR_INTERNAL, "gave token");
        logits[i / 2] = kept;
    }
    chain_destroy(&c);
}

/* Pearson's statistic for draws that vary in their index, their seed or their choice. */
static double chi_square(int varied) {
    enum { N_TOKENS = 20, N_SAMPLES = 40000 };
    float logits[N_TOKENS];
    double total = 0;
    for (size_t i = 0; i < N_TOKENS; i++) {
        logits[i] = (float)i * 0.2f;
        total += exp(logits[i] / 0.7);
    }
    sampler_options o = {.settings = PLAIN, .n_vocab = N_TOKENS};
    o.settings.temperature = 0.7f;
    chain c = chain_create(&o, NULL, N_SAMPLES);
    double counts[N_TOKENS] = {0};
    for (size_t i = 0; i < N_SAMPLES; i++) {
        if (varied > 0) {
            o.settings.seed += varied == 1;
            o.choice += varied == 2;
            chain_destroy(&c);
            c = chain_create(&o, NULL, 1);
        }
        counts[chain_draw(&c, logits)]++;
    }
    chain_destroy(&c);
    double statistic = 0;
    for (size_t i = 0; i < N_TOKENS; i++) {
        const double expected = N_SAMPLES * exp(logits[i] / 0.7) / total;
        statistic += (counts[i] - expected) * (counts[i] - expected) / expected;
    }
    return statistic;
}

TEST(test_draws_are_distributed_as_the_softmax) {
    for (int varied = 0; varied < 3; varied++) {
        const double statistic = chi_square(varied);
        assert_true(statistic > 5.4 && statistic < 43.8); /* 19 degrees of freedom, 0.1% a side */
    }
}

TEST(test_logprobs_are_the_softmax_of_the_raw_logits) {
    static float logits[MAX_VOCAB];
    static candidate sorted[MAX_VOCAB];
    static ls_logprob top[MAX_VOCAB];
    uint64_t seed = 2;
    for (size_t round = 0; round < 200; round++) {
        const size_t n_vocab = 1 + unit_random_below(&seed, MAX_VOCAB);
        const size_t n_top = size_min((size_t)PICK(&seed, 1, 5, 20, 100, MAX_VOCAB), n_vocab);
        random_logits(logits, n_vocab, &seed);
        for (uint32_t i = 0; i < n_vocab; i++) {
            sorted[i] = (candidate){i, logits[i], 0};
        }
        qsort(sorted, n_vocab, sizeof *sorted, best_first);
        const double normaliser = sorted[0].logit + log(total_weight(sorted, n_vocab));

        logit_row *row = NULL;
        error_info err;
        assert_ok(logit_row_create(n_vocab, &row, &err));
        assert_ok(logit_row_load(row, logits, &err));
        const double log_total = logit_row_softmax(row, top, n_top);
        *logit_row_edit(row, top[0].token) = 1000;
        logit_row_settle(row);
        for (size_t i = 0; i < n_top; i++) {
            const double wanted = sorted[i].logit - normaliser;
            assert_int_equal(top[i].token, sorted[i].token);
            assert_true(fabs(top[i].logprob - wanted) < 5e-7 * (1 - wanted));
            assert_true(logit_row_logprob(row, log_total, top[i].token) == top[i].logprob);
        }
        logit_row_destroy(row);
    }
}

TEST(test_a_logit_that_is_not_finite_is_found_anywhere) {
    float logits[150] = {0};
    const float bad[] = {NAN, INFINITY, -INFINITY};
    logit_row *row = NULL;
    error_info err;
    assert_ok(logit_row_create(COUNT_OF(logits), &row, &err));
    for (size_t i = 0; i < COUNT_OF(logits) * COUNT_OF(bad); i++) {
        logits[i / COUNT_OF(bad)] = bad[i % COUNT_OF(bad)];
        assert_fails(logit_row_load(row, logits, &err), ERROR_INTERNAL, "the model gave token");
        logits[i / COUNT_OF(bad)] = FLT_MAX; /* their sum overflows, but they are finite */
        assert_ok(logit_row_load(row, logits, &err));
    }
    logit_row_destroy(row);
}

TEST(test_extreme_settings_still_give_a_token_that_is_allowed) {
    const float logits[] = {FLT_MAX, -FLT_MAX, FLT_MAX, 0, -1};
    const ls_logit_bias biases[] = {{2, FLT_MAX}, {1, -FLT_MAX}, {0, -INFINITY}, {0, FLT_MAX}};
    const ledger_entry prompt[] = {0, 0, 1, 2, 2, 4};
    uint64_t seed = 3;
    for (size_t round = 0; round < 2000; round++) {
        sampler_options o = {random_whole_chain(&seed), 0, 5, 6, biases, .n_biases = 4};
        o.settings.repeat_penalty = PICK(&seed, FLT_MIN, FLT_MAX);
        o.settings.frequency_penalty = PICK(&seed, -FLT_MAX, 0, FLT_MAX);
        o.settings.temperature = PICK(&seed, -FLT_MAX, FLT_TRUE_MIN, 1, FLT_MAX);
        chain c = chain_create(&o, prompt, 1);
        assert_in_range(chain_draw(&c, logits), 1, 4);
        chain_destroy(&c);
    }
}

TEST(test_bad_settings_are_refused_by_name) {
    sampler *s = NULL;
    error_info err;
    sampler_options o = {.settings = PLAIN, .n_vocab = 2, .n_biases = 1};
    o.biases = &(ls_logit_bias){2, 0};
    assert_fails(sampler_create(&o, &s, &err), ERROR_INPUT, "names token 2");
    o.biases = &(ls_logit_bias){1, INFINITY};
    assert_fails(sampler_create(&o, &s, &err), ERROR_INPUT, "token 1 is inf");
    o.biases = &(ls_logit_bias){1, -INFINITY};
    o.bans = (uint32_t[]){1, 0};
    o.n_bans = 2;
    assert_fails(sampler_create(&o, &s, &err), ERROR_INPUT, "bans all 2 tokens");
    o.settings.top_p = 1.5f;
    assert_fails(sampler_create(&o, &s, &err), ERROR_INPUT, "top_p is 1.5, but must be from 0");
    o.settings.repeat_penalty = 0;
    assert_fails(sampler_create(&o, &s, &err), ERROR_INPUT, "repeat_penalty is 0");
    o.settings.repeat_last_n = -2;
    assert_fails(sampler_create(&o, &s, &err), ERROR_INPUT, "repeat_last_n is -2");
    assert_null(s);
}

TEST(test_valid_metadata_overrides_the_defaults) {
    arena *mem = arena_create();
    const value metadata = value_dict_create(mem);
    value_set(mem, metadata, "general.sampling.top_k", value_int(20));
    value_set(mem, metadata, "general.sampling.temp", value_float(0.6));
    value_set(mem, metadata, "general.sampling.top_p", value_float(7));
    value_set(mem, metadata, "general.sampling.min_p", value_text("low"));
    value_set(mem, metadata, "general.sampling.sequence", value_text("Top-K;infill;temp"));
    const ls_sampling s = sampling_defaults(metadata);
    assert_string_equal(s.order, "kt");
    assert_true(s.top_k == 20 && s.temperature == 0.6f && s.top_p == 0.95f && s.min_p == 0.05f);
    const ls_sampling d = sampling_defaults(value_null());
    assert_true(d.top_k == 40 && d.temperature == 0.8f && d.repeat_last_n == 64);
    assert_true(d.repeat_penalty == 1 && d.presence_penalty == 0 && d.seed == LS_SEED_RANDOM);
    arena_destroy(mem);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_draws_equal_those_of_a_plain_chain),
        cmocka_unit_test(test_the_best_logits_give_the_same_token_or_none),
        cmocka_unit_test(test_the_best_logits_settle_nearly_all_draws_of_usual_settings),
        cmocka_unit_test(test_guesses_equal_the_draws_that_follow),
        cmocka_unit_test(test_dry_finds_what_a_plain_search_does),
        cmocka_unit_test(test_xtc_strikes_as_often_as_it_is_asked_to),
        cmocka_unit_test(test_a_drafter_may_leave_tokens_out),
        cmocka_unit_test(test_draws_are_distributed_as_the_softmax),
        cmocka_unit_test(test_logprobs_are_the_softmax_of_the_raw_logits),
        cmocka_unit_test(test_a_logit_that_is_not_finite_is_found_anywhere),
        cmocka_unit_test(test_extreme_settings_still_give_a_token_that_is_allowed),
        cmocka_unit_test(test_bad_settings_are_refused_by_name),
        cmocka_unit_test(test_valid_metadata_overrides_the_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
