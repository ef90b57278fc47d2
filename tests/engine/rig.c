/* rig.c: the parts of a test engine, and the checks on what it says. */
#include "engine/rig.h"

#include <stdlib.h>

#include "base/random.h"
#include "draft/fake_drafter.h"
#include "draft/suffix/suffix.h"
#include "sample/sampler.h"

value rig_tokenizer_metadata(arena *mem) {
    static const char *const CONTROLS[] = {"<unk>", "<s>", "</s>"};
    const value tokens = value_list_create(mem);
    const value types = value_list_create(mem);
    const value scores = value_list_create(mem);
    for (size_t id = 0; id < FAKE_VOCAB; id++) {
        const char letters[] = {(char)('a' + id % 26), (char)(id < 26 ? 0 : 'a' + id / 26), 0};
        const bool is_control = id < COUNT_OF(CONTROLS);
        value_push(mem, tokens, value_str_copy(mem, str_from(is_control ? CONTROLS[id] : letters)));
        value_push(mem, types, value_int(is_control ? 3 : 1));
        value_push(mem, scores, value_float(0));
    }
    const value metadata = value_dict_create(mem);
    value_set(mem, metadata, "tokenizer.ggml.model", value_text("llama"));
    value_set(mem, metadata, "tokenizer.ggml.tokens", tokens);
    value_set(mem, metadata, "tokenizer.ggml.token_type", types);
    value_set(mem, metadata, "tokenizer.ggml.scores", scores);
    return metadata;
}

static uint64_t fake_clock(void *context) {
    return ((const fake_executor *)context)->now_ns;
}

rig *rig_create(rig_options options) {
    const size_t n_batch = options.batch_tokens > 0 ? options.batch_tokens : 64;
    const size_t n_parallel = options.max_parallel > 0 ? options.max_parallel : 4;
    const exec_limits limits = {
        .max_sequences = n_parallel,
        .max_step_rows = size_max(n_batch, n_parallel),
        .max_step_logits = size_max(size_min(n_batch, 20), n_parallel),
        .context_tokens = options.context_tokens > 0 ? options.context_tokens : 1024,
        .checkpoint_bytes = options.n_checkpoints * FAKE_CHECKPOINT_BYTES,
    };
    rig *r = calloc(1, sizeof *r);
    ASSERT(r != NULL);
    r->mem = arena_create();
    r->fake = fake_executor_create_as(options.kind, &limits);
    const value metadata = rig_tokenizer_metadata(r->mem);
    tokenizer *tok = NULL;
    error_info err;
    ASSERT(tokenizer_create(metadata, &tok, &err) == ERROR_NONE);
    r->parts = (engine_parts){
        .ex = &r->fake->base,
        .tok = tok,
        .drafters = {{options.drafter}, options.drafter != NULL},
        .metadata = metadata,
        .info = {.batch_tokens = n_batch},
        .max_draft_tokens = 8,
        .fixed_draft_depth = options.fixed_draft_depth,
        .now_ns = fake_clock,
        .context = r->fake,
        .max_checkpoints = options.n_checkpoints,
    };
    ASSERT(engine_create(&r->parts, &r->engine, &err) == ERROR_NONE);
    return r;
}

void rig_destroy(rig *r) {
    ls_engine_close(r->engine);
    r->parts.ex->verbs->destroy(r->parts.ex);
    drafter_list_destroy(&r->parts.drafters);
    tokenizer_destroy((tokenizer *)r->parts.tok);
    arena_destroy(r->mem);
    free(r);
}

void rig_run_until_idle(rig *r) {
    while (engine_step(r->engine)) {
    }
}

/* Drafters */

drafter *rig_suffix_drafter(void) {
    drafter *d = NULL;
    error_info err;
    ASSERT(suffix_drafter_create(500, &d, &err) == ERROR_NONE);
    return d;
}

drafter *rig_lying_drafter(void) {
    fake_drafter *f = fake_drafter_create();
    f->is_erratic = true;
    return &f->base;
}

/* Clients */

client *client_create(const rig *r, uint64_t prompt_seed, size_t n_prompt, size_t max_tokens) {
    client *c = calloc(1, sizeof *c);
    ASSERT(c != NULL && n_prompt <= RIG_MAX_TOKENS);
    c->rig = r;
    for (size_t i = 0; i < n_prompt; i++) {
        c->tokens[i] = (ls_token)(3 + (i == 0 ? prompt_seed : random_next(&prompt_seed)) % 60);
    }
    ls_request_options_init(r->engine, &c->options);
    c->options.prompt = c->tokens;
    c->options.n_prompt = n_prompt;
    c->options.max_tokens = max_tokens;
    c->options.sampling.seed = 7;
    c->options.ignore_eos = true;
    c->options.logprobs = true;
    return c;
}

void client_destroy(client *c) {
    if (c != NULL) {
        ls_request_release(c->request);
        free(c);
    }
}

ls_status client_submit(client *c) {
    c->n_tokens = c->options.n_prompt;
    return ls_submit(c->rig->engine, &c->options, &c->request, &c->error);
}

client *client_start(client *c) {
    ASSERT(client_submit(c) == LS_OK);
    return c;
}

static ls_token draw_cold(const client *c, logit_row *row) {
    static const uint32_t ENDS[] = {RIG_EOS};
    const ls_request_options *o = &c->options;
    sampler_options options = {o->sampling, o->choice,   FAKE_VOCAB, o->n_prompt,
                               o->biases,   o->n_biases, ENDS,       .n_bans = o->ignore_eos};
    options.settings.seed = c->usage.seed;
    sampler *s = NULL;
    ledger *l = NULL;
    error_info err;
    ASSERT(sampler_create(&options, &s, &err) == ERROR_NONE);
    ASSERT(ledger_create(c->tokens, c->n_tokens, c->n_tokens, &l, &err) == ERROR_NONE);
    const ls_token token = sampler_draw(s, l, row);
    ledger_destroy(l);
    sampler_destroy(s);
    return token;
}

/* The event is about the token after the first `n_before`. */
static void check_token(const client *c, const ls_event *event, size_t n_before) {
    float logits[FAKE_VOCAB];
    fake_logits(c->tokens, n_before, logits);
    logit_row *row = NULL;
    error_info err;
    ASSERT(logit_row_create(FAKE_VOCAB, &row, &err) == ERROR_NONE);
    ASSERT(logit_row_load(row, logits, &err) == ERROR_NONE);

    ls_logprob top[FAKE_VOCAB];
    const size_t n_top = c->options.logprobs ? size_min(c->options.n_top_logprobs, FAKE_VOCAB) : 0;
    const double log_total = logit_row_softmax(row, top, n_top);
    ASSERT(event->n_top == n_top);
    for (size_t i = 0; i < n_top; i++) {
        ASSERT(event->top[i].token == top[i].token && event->top[i].logprob == top[i].logprob);
    }
    const bool is_score = event->kind == LS_EVENT_SCORE;
    ASSERT(event->token == (is_score ? c->tokens[n_before] : draw_cold(c, row)));
    if (is_score || c->options.logprobs) {
        ASSERT(event->logprob == logit_row_logprob(row, log_total, event->token));
    }
    logit_row_destroy(row);
}

/* How a reply of these tokens ends, and its text, found by searching all of it after each byte. */
static ls_finish finish_of(const client *c, strbuf *text, size_t *stop_index) {
    const ls_request_options *o = &c->options;
    for (size_t i = o->n_prompt; i < c->n_tokens; i++) {
        const bool is_shown = c->tokens[i] > RIG_EOS || o->show_control;
        const str piece = is_shown ? tokenizer_piece(c->rig->parts.tok, c->tokens[i]) : STR("");
        for (size_t b = 0; b < piece.len; b++) {
            strbuf_add_char(text, piece.ptr[b]);
            for (*stop_index = 0; *stop_index < o->n_stops; ++*stop_index) {
                const ls_text stop = o->stops[*stop_index];
                if (str_ends_with(strbuf_str(text), (str){stop.bytes, stop.n_bytes})) {
                    ASSERT(i + 1 == c->n_tokens);
                    strbuf_truncate(text, text->len - stop.n_bytes);
                    return LS_FINISH_STOP;
                }
            }
        }
        if (c->tokens[i] == RIG_EOS) {
            ASSERT(i + 1 == c->n_tokens);
            return LS_FINISH_EOS;
        }
    }
    if (c->n_tokens - o->n_prompt == o->max_tokens) {
        return LS_FINISH_LENGTH;
    }
    return c->n_tokens == c->rig->parts.ex->limits.context_tokens ? LS_FINISH_CONTEXT
                                                                  : LS_FINISH_NONE;
}

static size_t scores_wanted(const client *c) {
    return size_min(c->options.n_scored, c->options.n_prompt - 1);
}

static void check_last_event(const client *c, const ls_event *event) {
    strbuf text = {0};
    size_t stop_index = 0;
    const ls_finish finish = finish_of(c, &text, &stop_index);
    ASSERT(str_equal(strbuf_str(&text), (str){c->text, c->n_text_bytes}));
    strbuf_free(&text);
    ASSERT(c->usage.n_generated == c->n_tokens - c->options.n_prompt);
    ASSERT(c->usage.n_accepted <= c->usage.n_drafted);
    if (event->finish != LS_FINISH_CANCELLED && event->finish != LS_FINISH_ERROR) {
        ASSERT(event->finish == finish);
        ASSERT(finish != LS_FINISH_STOP || event->stop_index == stop_index);
        ASSERT(c->usage.n_reused + c->usage.n_computed == c->options.n_prompt);
        ASSERT(c->n_scores == scores_wanted(c));
    }
}

static void take_event(client *c, const ls_event *event) {
    c->usage = event->usage;
    ASSERT(c->usage.n_reused < c->options.n_prompt);
    memcpy(c->text + c->n_text_bytes, event->text.bytes, event->text.n_bytes);
    c->n_text_bytes += event->text.n_bytes;
    if (event->kind == LS_EVENT_SCORE) {
        check_token(c, event, c->options.n_prompt - scores_wanted(c) + c->n_scores++);
    } else if (event->kind == LS_EVENT_TOKEN) {
        check_token(c, event, c->n_tokens);
        c->tokens[c->n_tokens++] = event->token;
    } else if (event->kind == LS_EVENT_DONE) {
        check_last_event(c, event);
        c->finish = event->finish;
        memcpy(c->error.message, event->message, strlen(event->message) + 1);
    }
}

bool client_read(client *c, size_t max_events, int timeout_ms) {
    const ls_event *event = NULL;
    for (size_t i = 0; i < max_events && (event = ls_request_next(c->request, timeout_ms)); i++) {
        ASSERT(c->finish == LS_FINISH_NONE);
        take_event(c, event);
    }
    return c->finish != LS_FINISH_NONE;
}

void client_finish(client *c) {
    bool has_worked = true;
    while (!client_read(c, SIZE_MAX, 0)) {
        ASSERT(has_worked);
        has_worked = engine_step(c->rig->engine);
    }
}
