/* Which checkpoints stay, judged by the tokens computed for an agent's traffic against the least
 * that any cache needs. The template keeps reasoning only after the last user message. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ledger/ledger.h"
#include "sim/request.h"
#include "support/unit.h"

enum { MAX_MESSAGES = 400, MAX_TOKENS = 60000, MAX_REQUESTS = 400, N_TURNS = 25 };
/* One token a letter, on the fake model. */
enum { USER, ASSISTANT, OTHER, ROLE_TOKENS = 4 };
static const ls_token ROLES[][ROLE_TOKENS] = {{20, 18, 4, 17}, {5, 5, 5, 5}, {6, 6, 6, 6}};

typedef struct {
    int role;
    uint64_t seed;
    size_t n_words, n_reasoning;
    size_t n_edited; /* the last words, which differ from the seed's */
} message;

typedef struct {
    message items[MAX_MESSAGES];
    size_t count;
} history;

typedef struct {
    machine *m;
    uint64_t seed;
    sim_request *calls[MAX_REQUESTS];
    size_t n_calls, n_computed, n_least;
} agent;

static size_t between(agent *a, size_t fewest, size_t most) {
    return fewest + unit_random_below(&a->seed, most - fewest + 1);
}

static void say(agent *a, history *h, int role, size_t fewest, size_t most) {
    ASSERT(h->count < MAX_MESSAGES);
    const uint64_t seed = unit_random(&a->seed);
    const size_t n_words = between(a, fewest, most);
    h->items[h->count++] =
        (message){role, seed, n_words, role == ASSISTANT ? between(a, 20, 120) : 0, 0};
}

static ls_token *add_words(ls_token *out, uint64_t seed, size_t n_words) {
    for (size_t i = 0; i < n_words; i++) {
        *out++ = (ls_token)(3 + unit_random_below(&seed, 60));
    }
    return out;
}

static ls_token *add_header(ls_token *out, int role) {
    *out++ = SIM_TURN_START;
    memcpy(out, ROLES[role], sizeof ROLES[role]);
    return out + ROLE_TOKENS;
}

static size_t render(const history *h, ls_token *tokens) {
    size_t last_question = 0;
    for (size_t i = 0; i < h->count; i++) {
        last_question = h->items[i].role == USER ? i : last_question;
    }
    ls_token *out = tokens;
    for (size_t i = 0; i < h->count; i++) {
        const message *said = &h->items[i];
        out = add_header(out, said->role);
        if (i > last_question && said->n_reasoning > 0) {
            out = add_words(add_words(out, 0, 2), ~said->seed, said->n_reasoning);
        }
        out = add_words(add_words(out, said->seed, said->n_words), said->seed + 1, said->n_edited);
        ASSERT(out - tokens < MAX_TOKENS - 1000);
    }
    return (size_t)(add_words(add_header(out, ASSISTANT), 0, 2) - tokens);
}

static void ask(agent *a, const history *h) {
    static ls_token tokens[MAX_TOKENS];
    const size_t n_prompt = render(h, tokens);
    size_t n_shared = 0;
    for (size_t i = 0; i < a->n_calls; i++) {
        const size_t n_compared = size_min(a->calls[i]->n_tokens, n_prompt) - 1;
        n_shared = size_max(n_shared, ledger_common_count(tokens, a->calls[i]->tokens, n_compared));
    }
    ASSERT(a->n_calls < MAX_REQUESTS);
    sim_request *c = a->calls[a->n_calls++] = sim_request_create(a->m, tokens, n_prompt, 8);
    assert_int_equal(sim_request_submit(c, a->m), LS_OK);
    sim_request_finish(c, a->m);
    a->n_computed += c->usage.n_computed;
    a->n_least += n_prompt - n_shared;
}

static void use_tool(agent *a, history *h) {
    say(a, h, ASSISTANT, 15, 100);
    say(a, h, OTHER, 30, 700);
    ask(a, h);
}

/* A title, a suggestion for the next question, or a subagent. */
static void cut_in(agent *a, const history *main) {
    const size_t kind = between(a, 0, 2);
    history side = *main;
    if (kind != 1) {
        side = (history){{{.role = OTHER, .seed = kind + 1, .n_words = kind ? 1500 : 150}}, 1};
    }
    say(a, &side, USER, 20, 120);
    ask(a, &side);
    for (size_t n_left = kind == 2 ? between(a, 1, 3) : 0; n_left > 0; n_left--) {
        use_tool(a, &side);
    }
}

static void take_turn(agent *a, history *h, bool edits) {
    if (edits) {
        message *old = &h->items[between(a, h->count > 31 ? h->count - 30 : 1, h->count - 1)];
        old->n_words = between(a, 0, 1) * old->n_words / 2;
        old->n_edited = 10;
    }
    say(a, h, USER, 20, 200);
    ask(a, h);
    for (size_t n_left = between(a, 0, 5); n_left > 0; n_left--) {
        if (between(a, 0, 4) == 0) {
            cut_in(a, h);
        }
        use_tool(a, h);
    }
    say(a, h, ASSISTANT, 15, 100);
    if (between(a, 0, 1) == 0) {
        cut_in(a, h);
    }
}

/* Over three conversations, and without a RAM tier. */
static double ratio_with(size_t max_checkpoints, size_t n_affordable) {
    sim_model fake = sim_model_open(NULL, NULL);
    agent a = {0};
    for (uint64_t seed = 1; seed <= 3; seed++) {
        a.seed = seed;
        a.m = machine_start(&fake, (machine_options){.kind = FAKE_RECURRENT,
                                                     .context_tokens = 4 * (size_t)MAX_TOKENS,
                                                     .batch_tokens = 512,
                                                     .max_parallel = 1,
                                                     .max_checkpoints = max_checkpoints,
                                                     .n_affordable = n_affordable});
        history h = {0};
        say(&a, &h, OTHER, 6000, 6000);
        for (size_t i = 0; i < N_TURNS; i++) {
            take_turn(&a, &h, i % 5 == 4);
        }
        while (a.n_calls > 0) {
            sim_request_destroy(a.calls[--a.n_calls]);
        }
        machine_stop(a.m);
    }
    sim_model_close(&fake);
    const double ratio = (double)a.n_computed / (double)a.n_least;
    printf("room for %zu: %.3fx\n", size_min(max_checkpoints, n_affordable), ratio);
    return ratio;
}

TEST(test_the_default_count_comes_within_a_twentieth_of_the_least) {
    assert_true(ratio_with(128, 1000) <= 1.02);
    assert_true(ratio_with(32, 1000) <= 1.05);
}

TEST(test_a_short_count_or_budget_costs_little_more) {
    assert_true(ratio_with(1000, 8) <= 1.2);
    assert_true(ratio_with(4, 1000) <= 1.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_default_count_comes_within_a_twentieth_of_the_least),
        cmocka_unit_test(test_a_short_count_or_budget_costs_little_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
