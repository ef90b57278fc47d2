/* cases.c: the text is a list of made-up facts, which is then repeated. A model can continue it
 * only from what lies far back, so wrong state shows in its predictions. */
#include "cli/commands/check/cases.h"

#include "base/random.h"
#include "cli/commands/request.h"
#include "engine/introspect.h"

enum {
    N_FACTS = 12,
    N_ROWS = 24,
    N_COIN_TOSSES = 96,
    MAX_DRAFT_TOKENS = 4,
    /* For the words that a case adds to the text, at one token a byte. */
    ADDED_TOKENS = 64,
    /* In skipped_drafters. */
    MATCHING_DRAFTER = 1,
    LEARNED_DRAFTER = 2,
};

static const char GO_ON[] = "\nOnce more:\nThe";

typedef struct {
    arena *mem;
    ls_engine *engine;
    token_list text, prompt;
    check_cases *cases;
} runner;

static const char *write_facts(arena *mem) {
    static const char *const THINGS[] = {"pump", "door", "lamp", "valve", "clock", "oven", "fan"};
    static const char *const STATES[] = {"red", "broken", "new", "cold", "missing", "loud"};
    const char *text = "";
    uint64_t seed = 1;
    for (size_t i = 0; i < N_FACTS && text != NULL; i++) {
        const uint64_t draw = random_next(&seed);
        text =
            arena_printf(mem, "%sThe %s in room %d is %s.\n", text, THINGS[draw % COUNT_OF(THINGS)],
                         (int)(draw >> 8 & 0xff), STATES[(draw >> 16) % COUNT_OF(STATES)]);
    }
    return text != NULL ? arena_printf(mem, "Notes:\n%s\nAgain:\n%s", text, text) : NULL;
}

static error_code encode(const runner *r, const char *text, token_list *out, error_info *err) {
    const encode_options options = {.add_special = out->n_ids == 0};
    return tokenizer_encode(engine_tokenizer(r->engine), str_from(text), &options, out, err);
}

static ls_request_options plain_request(const ls_engine *engine, const ls_token *prompt,
                                        size_t n_prompt, size_t max_tokens) {
    ls_request_options options;
    ls_request_options_init(engine, &options);
    options.prompt = prompt;
    options.n_prompt = n_prompt;
    options.max_tokens = max_tokens;
    options.max_draft_tokens = 0;
    options.ignore_eos = true;
    options.logprobs = true;
    options.sampling.seed = 1;
    return options;
}

/* A request that generates after `start` and `more`. It is good until the next. */
static error_code go_on(runner *r, const ls_token *start, size_t n_start, const char *more,
                        ls_request_options *out, error_info *err) {
    r->prompt.n_ids = 0;
    TRY(token_list_append(&r->prompt, start, n_start, err));
    TRY(encode(r, more, &r->prompt, err));
    *out = plain_request(r->engine, r->prompt.ids, r->prompt.n_ids, N_ROWS);
    return ERROR_NONE;
}

/* Another conversation, which leaves the text after `n_shared` tokens and then runs backwards. It
 * is long enough to overwrite what the others have left on the devices. */
static error_code run_aside(runner *r, size_t n_shared, error_info *err) {
    r->prompt.n_ids = 0;
    TRY(token_list_append(&r->prompt, r->text.ids, n_shared, err));
    for (size_t i = n_shared; i < r->text.n_ids + ADDED_TOKENS; i++) {
        const size_t n_back = 1 + (i + r->cases->count) % r->text.n_ids;
        TRY(token_list_append(&r->prompt, r->text.ids + r->text.n_ids - n_back, 1, err));
    }
    const ls_request_options options = plain_request(r->engine, r->prompt.ids, r->prompt.n_ids, 1);
    return request_run(r->engine, &options, NULL, NULL, &(ls_usage){0}, err);
}

static error_code add_case(runner *r, const char *name, const ls_request_options *options,
                           check_case **out, error_info *err) {
    check_case *c = *out = &r->cases->items[r->cases->count++];
    *c = (check_case){.name = name, .detail = "", .took_its_way = true};
    return trace_record(r->mem, r->engine, *options, &c->result, err);
}

static error_code add_resumed(runner *r, const char *name, const ls_token *start, size_t n_start,
                              error_info *err) {
    ls_request_options options;
    check_case *c = NULL;
    TRY(run_aside(r, 0, err));
    TRY(go_on(r, start, n_start, GO_ON, &options, err));
    TRY(add_case(r, name, &options, &c, err));
    c->took_its_way = c->result.usage.n_reused > n_start / 2;
    c->detail = arena_printf(r->mem, "%zu tokens reused", c->result.usage.n_reused);
    return ERROR_NONE;
}

static error_code add_drafted(runner *r, const char *name, ls_request_options *options,
                              check_case **out, error_info *err) {
    options->max_draft_tokens = MAX_DRAFT_TOKENS;
    TRY(add_case(r, name, options, out, err));
    const ls_usage *usage = &(*out)->result.usage;
    (*out)->took_its_way = usage->n_drafted > 0;
    (*out)->detail = arena_printf(r->mem, "%zu of %zu drafts rejected",
                                  usage->n_drafted - usage->n_accepted, usage->n_drafted);
    return ERROR_NONE;
}

/* The sampler is made to toss a coin between two tokens. Whatever the model, earlier tosses then
 * match the latest ones, and what followed them is wrong half the time. */
static error_code add_rejected_drafts(runner *r, error_info *err) {
    ls_request_options options;
    TRY(go_on(r, r->text.ids, r->text.n_ids, "\nCoin tosses: 0\n1", &options, err));
    const ls_token *end = options.prompt + options.n_prompt;
    const ls_logit_bias sides[] = {{end[-1], 1000}, {end[-2], 1000}};
    options.biases = sides;
    options.n_biases = COUNT_OF(sides);
    options.sampling =
        (ls_sampling){.repeat_penalty = 1, .top_k = 2, .top_p = 1, .temperature = 1000};
    options.max_tokens = N_COIN_TOSSES;
    options.skipped_drafters = LEARNED_DRAFTER;
    check_case *c = NULL;
    TRY(add_drafted(r, "Rejected drafts", &options, &c, err));
    c->took_its_way = c->result.usage.n_drafted > c->result.usage.n_accepted;
    return ERROR_NONE;
}

/* Without log-probabilities, the devices send only the best logits of rows with drafts. The second
 * reply is drafted from the first. */
static error_code add_best_logits(runner *r, error_info *err) {
    ls_request_options options;
    TRY(go_on(r, r->text.ids, r->text.n_ids, GO_ON, &options, err));
    options.sampling = (ls_sampling){.repeat_penalty = 1, .top_p = 1};
    options.logprobs = options.ignore_eos = false;
    options.max_draft_tokens = MAX_DRAFT_TOKENS;
    TRY(request_run(r->engine, &options, NULL, NULL, &(ls_usage){0}, err));
    check_case *c = NULL;
    return add_drafted(r, "Best logits only", &options, &c, err);
}

static error_code add_learned_drafts(runner *r, error_info *err) {
    ls_request_options options;
    TRY(go_on(r, r->text.ids, r->text.n_ids, "\nIn short,", &options, err));
    options.skipped_drafters = MATCHING_DRAFTER;
    check_case *c = NULL;
    return add_drafted(r, "The drafter", &options, &c, err);
}

static error_code run_all(runner *r, error_info *err) {
    check_case *c = NULL;
    ls_request_options options = plain_request(r->engine, r->text.ids, r->text.n_ids, 0);
    options.n_scored = N_ROWS;
    TRY(add_case(r, "Prompt", &options, &c, err));
    c->detail = arena_printf(r->mem, "%zu tokens", r->text.n_ids);

    TRY(go_on(r, r->text.ids, r->text.n_ids, GO_ON, &options, err));
    TRY(add_case(r, "Decoding", &options, &c, err));
    TRY(add_resumed(r, "Cache hit", c->result.tokens, c->result.n_tokens, err));

    /* The first prompt that leaves the text here puts a checkpoint there, for the second. */
    const size_t n_shared = r->text.n_ids * 3 / 4;
    TRY(run_aside(r, n_shared, err));
    TRY(add_resumed(r, "Checkpoint", r->text.ids, n_shared, err));

    TRY(add_rejected_drafts(r, err));
    TRY(add_best_logits(r, err));
    ls_drafter_info drafters[LS_MAX_DRAFTERS];
    return ls_drafters_describe(r->engine, drafters) > 1 ? add_learned_drafts(r, err) : ERROR_NONE;
}

static error_code prepare(runner *r, error_info *err) {
    const char *facts = write_facts(r->mem);
    if (facts == NULL) {
        return error_memory(err);
    }
    TRY(encode(r, facts, &r->text, err));
    const size_t n_needed = r->text.n_ids + ADDED_TOKENS + N_COIN_TOSSES;
    const size_t context_tokens = ls_engine_describe(r->engine)->context_tokens;
    if (context_tokens < n_needed) {
        return error_set(err, ERROR_INPUT, "the check needs a context of %zu tokens, not %zu",
                         n_needed, context_tokens);
    }
    return ERROR_NONE;
}

error_code check_cases_run(arena *mem, ls_engine *engine, check_cases *out, error_info *err) {
    check_cases cases = {0};
    runner r = {.mem = mem, .engine = engine, .cases = &cases};
    error_code code = prepare(&r, err);
    if (code == ERROR_NONE) {
        code = run_all(&r, err);
    }
    token_list_free(&r.text);
    token_list_free(&r.prompt);
    TRY(code);
    *out = cases;
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code check_cases_time(ls_engine *engine, const check_cases *cases, size_t n_decoded,
                            check_speeds *out, error_info *err) {
    const trace *text = &cases->items[0].result;
    ls_request_options options = plain_request(engine, text->tokens, text->n_tokens, 1 + n_decoded);
    options.reuse_cache = options.logprobs = false;
    ls_usage usage;
    TRY(request_run(engine, &options, NULL, NULL, &usage, err));
    *out = (check_speeds){1e9 * (double)usage.n_computed / (double)usage.prompt_ns,
                          1e9 * (double)(usage.n_generated - 1) / (double)usage.generate_ns};
    return ERROR_NONE;
}
