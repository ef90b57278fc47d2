/* control_workloads.c: each workload starts on a controller that knows nothing. */
#include "draft/control_workloads.h"

#include "support/unit.h"

#define USELESS 0.01f

typedef struct {
    double plain_ns, spent_ns;
} account;

/* Returns the speed so far. */
static double add_reply(world *w, job j, account *a) {
    world_reply(w, j);
    a->plain_ns += w->plain_ns;
    a->spent_ns += w->spent_ns;
    return a->plain_ns / a->spent_ns;
}

/* A reply on which the drafter has this skill. */
static double add_new_reply(world *w, job j, float skill, account *a) {
    world_set_skill(w, (ledger_range){j.n_prompt, j.n_prompt + j.n_reply}, skill);
    return add_reply(w, j, a);
}

/* One reply of `size` tokens. */
static double one_reply(world *w, const workload *load) {
    return add_new_reply(w, (job){200, .n_reply = load->size}, load->skill, &(account){0});
}

/* The same, from a drafter whose confidence says nothing. */
static double boasting(world *w, const workload *load) {
    return world_reply(w, (job){200, .n_reply = load->size});
}

/* Short replies to unrelated prompts of `size` tokens, with no limit that matters. */
static double chats(world *w, const workload *load) {
    account a = {0};
    for (size_t i = 0; i < 12; i++) {
        add_new_reply(w, (job){load->size, 100, .n_unused = 4000}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* One conversation, which comes from the cache with `size` tokens that the drafter has not seen. */
static double agent(world *w, const workload *load) {
    account a = {0};
    add_new_reply(w, (job){100, .n_reply = 200}, load->skill, &a);
    w->learned->keeps_states = true;
    for (size_t i = 0, n = load->size; i < 12; i++, n += 300 + 120) {
        add_new_reply(w, (job){n + 300, 120, n, .n_unused = 8000}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* The drafter is good and useless by turns, for `size` tokens each. */
static double stretches(world *w, const workload *load) {
    for (size_t i = 0; i * load->size < 2100; i++) {
        world_set_skill(w, (ledger_range){i * load->size, (i + 1) * load->size},
                        i % 2 == 0 ? load->skill : USELESS);
    }
    return world_reply(w, (job){100, .n_reply = 2000});
}

/* After `size` replies on which the drafter is useless, it is good. */
static double recovery(world *w, const workload *load) {
    account a = {0};
    for (size_t i = 0; i < load->size + 6; i++) {
        a = i == load->size ? (account){0} : a;
        add_new_reply(w, (job){300, 250, .n_unused = 4000}, i < load->size ? USELESS : load->skill,
                      &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* After a long reply on which the drafter is good, it is useless for `size` tokens. */
static double decline(world *w, const workload *load) {
    one_reply(w, &(workload){.skill = load->skill, .size = 1000});
    w->learned->confidences = NULL;
    w->learned->truth = w->text;
    w->learned->skill = 0;
    return world_reply(w, (job){20, .n_reply = load->size});
}

/* Replies that copy about `size` tokens of the prompt and write 30 of their own, by turns. */
static double edits(world *w, const workload *load) {
    account a = {0};
    w->learned->keeps_states = true;
    for (size_t turn = 0, n = 1000; turn < 3; turn++, n += 700) {
        for (size_t at = n; at < n + 700; at += 30) {
            const size_t n_copied = 1 + unit_random_below(&w->seed, size_min(2 * load->size, 600));
            memcpy(w->text + at, w->text + unit_random_below(&w->seed, 400),
                   n_copied * sizeof *w->text);
            at += n_copied;
        }
        add_new_reply(w, (job){n, 700, turn > 0 ? n - 1 : 0, .n_unused = 4000}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* One request and `size` requests at once, by turns. */
static double crowds(world *w, const workload *load) {
    account a = {0};
    w->learned->job_ns = w->learned->token_ns / 5;
    for (size_t i = 0; i < 16; i++) {
        add_new_reply(w, (job){10, 50, .n_requests = i % 2 == 0 ? 1 : load->size}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* Contexts of 100 and of `size` tokens by turns, on a machine where the second make steps and rows
 * dear. */
static double contexts(world *w, const workload *load) {
    account a = {0};
    w->machine.row_per_16k = 0.2;
    for (size_t i = 0; i < 10; i++) {
        const size_t n = i % 2 == 0 ? 100 : load->size;
        w->learned->n_kept = n;
        w->load = i % 2 == 0 ? 1 : 3;
        add_new_reply(w, (job){n, 150, n - 10, .n_requests = 1}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* Rows cost a whole step more for `size` tokens, as when another program takes the cores. */
static double relief(world *w, const workload *load) {
    w->machine.row += 1;
    one_reply(w, load);
    w->machine.row -= 1;
    return one_reply(w, load);
}

/* The same, the other way round. */
static double strain(world *w, const workload *load) {
    one_reply(w, load);
    w->machine.row += 1;
    return one_reply(w, load);
}

/* Rows cost 0.6 steps more, which they reach in `size` stages of 20 tokens. */
static double creeping(world *w, const workload *load) {
    one_reply(w, &(workload){.skill = load->skill, .size = 600});
    for (size_t i = 0; i < load->size; i++) {
        w->machine.row += 0.6 / (double)load->size;
        add_new_reply(w, (job){10, .n_reply = 20}, load->skill, &(account){0});
    }
    return add_new_reply(w, (job){10, .n_reply = 600}, load->skill, &(account){0});
}

/* Rows cost a whole step from the start. */
static double dear_rows(world *w, const workload *load) {
    w->machine.row += 1;
    return one_reply(w, load);
}

/* Later tokens of a draft are right less often than the first, which the drafter does not know. */
static double decaying(world *w, const workload *load) {
    w->learned->decay = 0.4f;
    return one_reply(w, load);
}

/* The first request has a prompt of `size` tokens, and a reply of 1,000. */
static double long_prompt(world *w, const workload *load) {
    return add_new_reply(w, (job){load->size, .n_reply = 1000}, load->skill, &(account){0});
}

/* Replies of 20 tokens to unrelated prompts of `size`, with no limit that matters. */
static double brief(world *w, const workload *load) {
    account a = {0};
    for (size_t i = 0; i < 40; i++) {
        a = i == 10 ? (account){0} : a;
        add_new_reply(w, (job){load->size, 20, .n_unused = 4000}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

/* After short replies, one of 3,000 tokens to a prompt of `size`. */
static double long_thought(world *w, const workload *load) {
    for (size_t i = 0; i < 6; i++) {
        add_new_reply(w, (job){10, .n_reply = 50}, load->skill, &(account){0});
    }
    return add_new_reply(w, (job){load->size, .n_reply = 3000}, load->skill, &(account){0});
}

/* In one reply, the drafter is good for `size` tokens and then useless. */
static double fading(world *w, const workload *load) {
    world_set_skill(w, (ledger_range){0, load->size}, load->skill);
    world_set_skill(w, (ledger_range){load->size, 2100}, USELESS);
    return world_reply(w, (job){100, .n_reply = 2000});
}

/* The drafter's first draft takes 30 steps longer, as where a GPU must build a graph for it. */
static double cold_start(world *w, const workload *load) {
    w->cold_ns = 30.0 * STEP_NS;
    return add_new_reply(w, (job){10, .n_reply = load->size}, load->skill, &(account){0});
}

/* The drafter fails from its `size`th reply on. */
static double failing(world *w, const workload *load) {
    account a = {0};
    for (size_t i = 0; i < 5; i++) {
        a = i == load->size ? (account){0} : a;
        w->learned->fault = i < load->size ? FAKE_NO_FAULT : FAKE_MINUS_ONE;
        add_new_reply(w, (job){500, 250, .n_unused = 4000}, load->skill, &a);
    }
    return a.plain_ns / a.spent_ns;
}

const workload WORKLOADS[] = {
    {"good", one_reply, 0.85f, .size = 1500},
    {"fair", one_reply, 0.55f, .size = 1500},
    {"poor", one_reply, 0.25f, .size = 1000},
    {"useless", one_reply, USELESS, .size = 500},
    {"good-busy", one_reply, 0.85f, 1500, .is_busy = true},
    {"fair-busy", one_reply, 0.55f, 1500, .is_busy = true},
    {"useless-busy", one_reply, USELESS, 500, .is_busy = true},
    {"good-first", one_reply, 0.8f, .size = 128},
    {"good-boasting", boasting, 0.8f, .size = 1500},
    {"poor-boasting", boasting, 0.35f, .size = 1000},
    {"good-chats", chats, 0.8f, .size = 300},
    {"fair-chats", chats, 0.5f, .size = 30},
    {"useless-chats", chats, USELESS, .size = 300},
    {"good-agent", agent, 0.8f, .size = 16000},
    {"fair-agent", agent, 0.5f, .size = 4000},
    {"useless-agent", agent, USELESS, .size = 4000},
    {"short-stretches", stretches, 0.85f, .size = 40},
    {"long-stretches", stretches, 0.85f, .size = 350},
    {"recovery", recovery, 0.8f, .size = 3},
    {"decline", decline, 0.85f, .size = 200},
    {"good-long-copies", edits, 0.8f, .size = 200},
    {"good-short-copies", edits, 0.7f, .size = 12},
    {"useless-copies", edits, USELESS, .size = 60},
    {"crowds", crowds, 0.75f, .size = 8},
    {"contexts", contexts, 0.75f, .size = 50000},
    {"relief", relief, 0.8f, .size = 800},
    {"strain", strain, 0.8f, .size = 600},
    {"mild-strain", creeping, 0.55f, .size = 1},
    {"slow-strain", creeping, 0.55f, .size = 40},
    {"dear-rows", dear_rows, 0.85f, .size = 100},
    {"decaying", decaying, 0.8f, .size = 1000},
    {"good-long-prompt", long_prompt, 0.8f, .size = 20000},
    {"useless-long-prompt", long_prompt, USELESS, .size = 20000},
    {"brief", brief, 0.8f, .size = 1000},
    {"long-thought", long_thought, 0.8f, .size = 10000},
    {"fading", fading, 0.85f, .size = 700},
    {"late-recovery", recovery, 0.8f, .size = 20},
    {"cold-start", cold_start, 0.8f, .size = 500},
    {"failing", failing, 0.8f, .size = 1},
    {0},
};

double workload_speed(const workload *load, machine m, drafter_costs costs, uint64_t first_seed,
                      size_t n_seeds) {
    double sum = 0;
    for (uint64_t seed = first_seed; seed < first_seed + n_seeds; seed++) {
        world w;
        world_open(&w, m, costs, load->skill, load->run == edits, seed);
        w.is_drafter_noisy = true;
        w.cold_ns = seed % 2 == 0 ? 0 : 5.0 * STEP_NS;
        w.is_busy = load->is_busy;
        w.jitter = load->is_busy ? 0.4 : 0.1;
        sum += load->run(&w, load);
        world_close(&w);
    }
    return sum / (double)n_seeds;
}
