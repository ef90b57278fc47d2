/* request.c: records a request's events, and checks them. */
#include "sim/request.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "support/env_devices.h"

sim_request *sim_request_create(const machine *m, const ls_token *prompt, size_t n_prompt,
                                size_t max_tokens) {
    static const ls_token TURN_STARTS[] = {SIM_TURN_START};
    /* Only a context shift makes a reply longer than the context, and it needs a limit. */
    const size_t n_reply = max_tokens < SIZE_MAX ? max_tokens : m->options.context_tokens;
    sim_request *c = calloc(1, sizeof *c);
    ASSERT(c != NULL);
    c->tokens = malloc((n_prompt + n_reply) * sizeof *c->tokens);
    c->heard = malloc((n_prompt + n_reply + 1) * sizeof *c->heard);
    ASSERT(c->tokens != NULL && c->heard != NULL);
    memcpy(c->tokens, prompt, n_prompt * sizeof *prompt);
    c->n_tokens = n_prompt;
    ls_request_options *o = &c->options;
    ls_request_options_init(m->engine, o);
    o->prompt = c->tokens;
    o->n_prompt = n_prompt;
    o->max_tokens = max_tokens;
    o->sampling.seed = 7;
    o->ignore_eos = o->logprobs = true;
    o->turn_starts = TURN_STARTS;
    o->n_turn_starts = COUNT_OF(TURN_STARTS);
    if (m->options.kept_images > 0) {
        o->images = m->model->album->images;
        o->n_images = SIM_IMAGES;
    }
    return c;
}

void sim_request_destroy(sim_request *c) {
    if (c != NULL) {
        ls_request_release(c->handle);
        free(c->tokens);
        free(c->heard);
        free(c);
    }
}

ls_status sim_request_submit(sim_request *c, machine *m) {
    return ls_submit(m->engine, &c->options, &c->handle, &c->error);
}

static uint64_t digest_logprob(uint64_t digest, ls_token token, float logprob) {
    uint32_t bits = 0;
    memcpy(&bits, &logprob, sizeof bits);
    return random_mix(digest + ((uint64_t)token << 32 | bits));
}

static heard_event hear(const ls_event *event) {
    heard_event heard = {.kind = event->kind};
    if (event->kind == LS_EVENT_DONE) {
        heard.digest = event->finish * 1000 + event->usage.n_generated * 1000000 +
                       (event->finish == LS_FINISH_STOP ? event->stop_index : 0);
    } else {
        heard.token = event->token;
        heard.logprob = event->logprob;
        heard.best_logprob = event->n_top > 0 ? event->top[0].logprob : 0;
        heard.digest = digest_logprob(event->kind, event->token, event->logprob);
        for (size_t i = 0; i < event->n_top; i++) {
            heard.digest = digest_logprob(heard.digest, event->top[i].token, event->top[i].logprob);
        }
    }
    for (size_t i = 0; i < event->text.n_bytes; i++) {
        heard.digest = random_mix(heard.digest + (uint8_t)event->text.bytes[i]);
    }
    return heard;
}

static void check_usage(const sim_request *c) {
    const ls_usage *usage = &c->usage;
    const ls_request_options *o = &c->options;
    ASSERT(usage->n_prompt == o->n_prompt && usage->n_generated == c->n_tokens - o->n_prompt);
    ASSERT(usage->n_reused + usage->n_computed == o->n_prompt && usage->n_reused < o->n_prompt);
    ASSERT(usage->n_reused <= (o->reuse_cache ? o->max_reused_tokens : 0));
    ASSERT(usage->n_reused <= usage->n_shared && usage->n_shared <= o->n_prompt);
    ASSERT((usage->n_reused == 0) == (usage->tier == LS_TIER_NONE));
    ASSERT((usage->n_reused + 1 == o->n_prompt) == (usage->miss == LS_MISS_NONE));
    ASSERT(usage->n_accepted <= usage->n_drafted);
    ASSERT(!ledger_cuts_run(c->tokens, usage->n_reused));
}

static void take(sim_request *c, const ls_event *event) {
    ASSERT(c->finish == LS_FINISH_NONE);
    c->usage = event->usage;
    if (event->kind == LS_EVENT_PROGRESS) {
        return;
    }
    if (event->kind == LS_EVENT_TOKEN) {
        ASSERT(c->n_tokens - c->options.n_prompt < c->options.max_tokens);
        c->tokens[c->n_tokens++] = event->token;
    } else if (event->kind == LS_EVENT_DONE) {
        c->finish = event->finish;
        snprintf(c->error.message, sizeof c->error.message, "%s", event->message);
        if (c->finish == LS_FINISH_CANCELLED || c->finish == LS_FINISH_ERROR) {
            return; /* what came before must still be the start of the cold run */
        }
        check_usage(c);
    }
    c->heard[c->n_heard++] = hear(event);
}

bool sim_request_read(sim_request *c, size_t max_events) {
    const ls_event *event = NULL;
    for (size_t i = 0; i < max_events && (event = ls_request_next(c->handle, 0)) != NULL; i++) {
        take(c, event);
    }
    return c->finish != LS_FINISH_NONE;
}

static void run_until(sim_request *c, machine *m, size_t n_events) {
    bool has_worked = true;
    for (size_t n_silent = 0, n_before = 0;
         !sim_request_read(c, SIZE_MAX) && c->n_heard < n_events;) {
        n_silent = c->n_heard == n_before ? n_silent + 1 : 0;
        n_before = c->n_heard;
        ASSERT(has_worked && n_silent < MAX_BUSY_STEPS);
        has_worked = machine_step(m);
    }
}

void sim_request_finish(sim_request *c, machine *m) {
    run_until(c, m, SIZE_MAX);
}

static void report_mismatch(const sim_request *c, size_t index, const heard_event *cold) {
    const heard_event *got = &c->heard[index];
    fprintf(
        stderr,
        "mismatch at event %zu of a request with %zu prompt tokens, %zu of them reused from %s, "
        "and %zu drafts: kind %d, token %" PRIu32 ", logprob %a; but cold: %d, %" PRIu32 ", %a\n",
        index, c->options.n_prompt, c->usage.n_reused, ls_tier_name(c->usage.tier),
        c->usage.n_drafted, got->kind, got->token, (double)got->logprob, cold->kind, cold->token,
        (double)cold->logprob);
}

static bool agree(const heard_event *a, const heard_event *b) {
    if (!env_devices_are_set()) {
        return a->digest == b->digest;
    }
    const float tolerance = 0.05f;
    return fabsf(a->best_logprob - b->best_logprob) < tolerance &&
           (a->token != b->token ||
            (a->kind == b->kind && fabsf(a->logprob - b->logprob) < tolerance));
}

void sim_request_compare(const sim_request *c, const machine *like) {
    if (c->n_heard == 0) {
        return;
    }
    const machine_options bare = {.context_tokens = like->options.context_tokens,
                                  .batch_tokens = 256,
                                  .max_parallel = 1,
                                  .kept_images = like->options.kept_images > 0 ? SIM_IMAGES : 0,
                                  .is_native = true};
    machine *m = machine_start(like->model, bare);
    sim_request *cold =
        sim_request_create(m, c->tokens, c->options.n_prompt, c->options.max_tokens);
    cold->options = c->options;
    cold->options.slot = LS_SLOT_ANY;
    ASSERT(sim_request_submit(cold, m) == LS_OK);
    run_until(cold, m, c->n_heard);
    for (size_t i = 0; i < c->n_heard; i++) {
        ASSERT(i < cold->n_heard);
        if (!agree(&c->heard[i], &cold->heard[i])) {
            report_mismatch(c, i, &cold->heard[i]);
            abort();
        }
        if (c->heard[i].token != cold->heard[i].token) {
            break;
        }
    }
    sim_request_destroy(cold);
    machine_stop(m);
}
