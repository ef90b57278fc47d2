/* drafters.c: one engine answers each prompt with no drafter, with each, and with both.
 *
 * The replies are the same, so matching must not see earlier ones. Only generation is timed: a
 * first request caches the prompt, and lets the drafters catch up. */
#include "cli/commands/bench/drafters.h"

#include <stdio.h>

#include "base/os.h"
#include "base/random.h"
#include "cli/commands/bench/report.h"
#include "cli/commands/request.h"
#include "cli/load/load.h"
#include "engine/introspect.h"
#include "server/fields.h"

enum { MAX_CANDIDATES = 4, WARM_UP_TOKENS = 16, FIRST_SEED = 1 };

/* A smaller gain may be noise, and is not worth a drafter's memory. */
static const double MIN_GAIN = 1.05;

typedef struct {
    const char *name;
    uint32_t skipped_drafters;
    size_t n_prompts, n_tokens, n_drafted, n_accepted, n_changed;
    uint64_t generate_ns;
} candidate_tally;

typedef struct {
    arena *mem;
    const flags *f;
    chat_setup chat;
    ls_engine *engine;
    chat_template *tmpl; /* NULL for a model that has none */
    ls_request_options defaults;
    candidate_tally candidates[MAX_CANDIDATES]; /* the first has no drafter */
    size_t n_candidates;
    uint64_t deadline_ns;
} comparison;

/* One reply. */
typedef struct {
    uint64_t deadline_ns;
    size_t max_tokens;
    size_t n_tokens;
    uint64_t digest;
} reading;

/* Takes the next prompt off `rest`. Prompts end at lines of three hyphens. */
static str take_prompt(str *rest) {
    str prompt = {0};
    while (prompt.len == 0 && rest->len > 0) {
        const char *begin = rest->ptr;
        const char *end = begin;
        for (bool is_rule = false; !is_rule && rest->len > 0;) {
            const char *newline = memchr(rest->ptr, '\n', rest->len);
            const size_t n_bytes = newline != NULL ? (size_t)(newline - rest->ptr) + 1 : rest->len;
            is_rule = str_equal(str_trim(str_slice(*rest, 0, n_bytes)), STR("---"));
            *rest = str_slice(*rest, n_bytes, rest->len);
            end = is_rule ? end : rest->ptr;
        }
        prompt = str_trim((str){begin, (size_t)(end - begin)});
    }
    return prompt;
}

static error_code tokenize(const comparison *c, str text, token_list *ids, error_info *err) {
    if (c->tmpl == NULL) {
        const encode_options options = {.add_special = true, .parse_special = true};
        return tokenizer_encode(engine_tokenizer(c->engine), text, &options, ids, err);
    }
    const chat_message message = {.role = STR("user"), .content = text};
    const chat_conversation conversation = {.messages = &message,
                                            .n_messages = 1,
                                            .variables = c->chat.variables,
                                            .add_generation_prompt = true};
    chat_prompt prompt;
    TRY(chat_render(c->tmpl, &conversation, c->mem, &prompt, err));
    return chat_tokenize(c->tmpl, &prompt, ids, err);
}

static bool read_event(void *context, const ls_event *event) {
    reading *r = context;
    if (event != NULL && event->kind == LS_EVENT_TOKEN) {
        r->digest = random_mix(r->digest + event->token + 1);
        r->n_tokens++;
    }
    return r->n_tokens < r->max_tokens &&
           (r->n_tokens < WARM_UP_TOKENS || os_now_ns() < r->deadline_ns);
}

static error_code answer(const comparison *c, ls_request_options options, candidate_tally *tally,
                         reading *r, error_info *err) {
    options.skipped_drafters = tally->skipped_drafters;
    ls_usage usage;
    TRY(request_run(c->engine, &options, read_event, r, &usage, err));
    tally->n_prompts++;
    tally->n_tokens += usage.n_generated - (usage.n_generated > 0); /* the prompt gave the first */
    tally->n_drafted += usage.n_drafted;
    tally->n_accepted += usage.n_accepted;
    tally->generate_ns += usage.generate_ns;
    return ERROR_NONE;
}

/* The plain reply may take its share of the time that is left, and sets the length of the others.
 */
static error_code compare_on(comparison *c, const token_list *ids, error_info *err) {
    ls_request_options options = c->defaults;
    options.prompt = ids->ids;
    options.n_prompt = ids->n_ids;
    reading warm_up = {UINT64_MAX, .max_tokens = WARM_UP_TOKENS};
    TRY(answer(c, options, &(candidate_tally){0}, &warm_up, err));

    const uint64_t now_ns = os_now_ns();
    const uint64_t left_ns = c->deadline_ns > now_ns ? c->deadline_ns - now_ns : 0;
    reading plain = {now_ns + left_ns / c->n_candidates, .max_tokens = SIZE_MAX};
    TRY(answer(c, options, &c->candidates[0], &plain, err));
    options.max_tokens = plain.n_tokens;
    for (size_t i = 1; i < c->n_candidates; i++) {
        const bool is_reversed = c->candidates[0].n_prompts % 2 == 0;
        candidate_tally *tally = &c->candidates[is_reversed ? c->n_candidates - i : i];
        reading drafted = {UINT64_MAX, .max_tokens = SIZE_MAX};
        TRY(answer(c, options, tally, &drafted, err));
        tally->n_changed += drafted.digest != plain.digest;
    }
    return ERROR_NONE;
}

static double speed_of(const candidate_tally *tally) {
    return tally->generate_ns > 0 ? (double)tally->n_tokens * 1e9 / (double)tally->generate_ns : 0;
}

static void print_verdict(const comparison *c) {
    const double plain = speed_of(&c->candidates[0]);
    const double matching = speed_of(&c->candidates[1]);
    const candidate_tally *all = &c->candidates[c->n_candidates - 1];
    if (c->n_candidates == 2) {
        printf("\nSuffix matching, which is on by default, gives %.2fx. To try a drafter too, add "
               "-md PATH.\n",
               matching / plain);
    } else if (speed_of(all) >= MIN_GAIN * matching) {
        printf("\n%s pays here: %.2fx, where suffix matching alone gives %.2fx.\n",
               c->candidates[2].name, speed_of(all) / plain, matching / plain);
    } else {
        printf("\n%s does not pay here: %.2fx, where suffix matching alone gives %.2fx. "
               "--spec-type suffix saves its memory.\n",
               c->candidates[2].name, speed_of(all) / plain, matching / plain);
    }
}

static error_code report(const comparison *c, error_info *err) {
    const double plain = speed_of(&c->candidates[0]);
    if (plain == 0) {
        return error_set(err, ERROR_INPUT, "there is nothing to time: no reply had a second token");
    }
    bench_report out = bench_report_begin(c->f->output);
    error_code code = ERROR_NONE;
    for (const candidate_tally *t = c->candidates;
         code == ERROR_NONE && t < c->candidates + c->n_candidates; t++) {
        const value row = OBJECT(
            c->mem, {"drafter", value_text(t->name)}, {"n_prompts", fields_count(t->n_prompts)},
            {"n_gen", fields_count(t->n_tokens)}, {"n_drafted", fields_count(t->n_drafted)},
            {"n_accepted", fields_count(t->n_accepted)}, {"n_changed", fields_count(t->n_changed)},
            {"avg_ts", value_float(speed_of(t))}, {"gain", value_float(speed_of(t) / plain)});
        code = arena_failed(c->mem) ? error_memory(err) : bench_report_add(&out, row, err);
    }
    bench_report_end(&out);
    if (code == ERROR_NONE && strcmp(c->f->output, "md") == 0) {
        print_verdict(c);
    }
    return code;
}

static error_code open_engine(comparison *c, size_t max_tokens, error_info *err) {
    flags f = *c->f;
    f.drafter = "auto";
    f.max_draft_tokens = FLAG_AUTO;
    f.max_parallel = 1;
    ls_engine_options options;
    TRY(load_chat(c->mem, &f, &c->chat, err));
    TRY(load_options(c->mem, &f, &options, err));
    ls_engine_options defaults;
    ls_engine_options_init(&defaults);
    options.drafter = "ngram-simple,auto";
    options.max_checkpoints = defaults.max_checkpoints;
    options.fit = defaults.fit;
    options.fit_margin_bytes = defaults.fit_margin_bytes;
    TRY(load_open(&options, &c->engine, err));
    if (value_is_set(value_get(engine_metadata(c->engine), "tokenizer.chat_template"))) {
        TRY(load_template(&c->chat, c->engine, &c->tmpl, err));
    }
    TRY(load_defaults(c->mem, &f, c->engine, &c->defaults, err));
    c->defaults.max_tokens = max_tokens;
    if (c->defaults.sampling.seed == LS_SEED_RANDOM) {
        c->defaults.sampling.seed = FIRST_SEED;
    }
    return ERROR_NONE;
}

static error_code list_candidates(comparison *c, error_info *err) {
    ls_drafter_info drafters[LS_MAX_DRAFTERS];
    const size_t n_drafters = ls_drafters_describe(c->engine, drafters);
    c->candidates[c->n_candidates++] = (candidate_tally){"none", .skipped_drafters = UINT32_MAX};
    c->candidates[c->n_candidates++] = (candidate_tally){"suffix", .skipped_drafters = ~1u};
    if (n_drafters > 1) {
        const char *both = arena_printf(c->mem, "suffix,%s", drafters[1].name);
        c->candidates[c->n_candidates++] =
            (candidate_tally){drafters[1].name, .skipped_drafters = 1};
        c->candidates[c->n_candidates++] = (candidate_tally){.name = both};
    }
    return arena_failed(c->mem) ? error_memory(err) : ERROR_NONE;
}

static error_code compare(comparison *c, size_t max_tokens, error_info *err) {
    str rest;
    TRY(os_read_whole(c->mem, c->f->prompt_file, &rest, err));
    str_strip_prefix(&rest, "\xef\xbb\xbf");
    str prompt = take_prompt(&rest);
    if (prompt.len == 0) {
        return error_set(err, ERROR_INPUT, "%s has no prompt", c->f->prompt_file);
    }
    TRY(open_engine(c, max_tokens, err));
    TRY(list_candidates(c, err));
    c->deadline_ns = os_now_ns() + (uint64_t)(c->f->bench_seconds * 1e9);
    size_t n_prompts = 0;
    do {
        token_list ids = {0};
        error_code code = tokenize(c, prompt, &ids, err);
        if (code == ERROR_NONE) {
            code = compare_on(c, &ids, err);
        }
        token_list_free(&ids);
        n_prompts++;
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "%s, prompt %zu", c->f->prompt_file, n_prompts);
        }
        prompt = take_prompt(&rest);
    } while (prompt.len > 0 && os_now_ns() < c->deadline_ns);
    if (prompt.len > 0) {
        fprintf(stderr, "Time was up after prompt %zu; --seconds allows more.\n", n_prompts);
    }
    return report(c, err);
}

error_code bench_drafters(arena *mem, const flags *f, size_t max_tokens, error_info *err) {
    comparison c = {.mem = mem, .f = f};
    const error_code code = compare(&c, max_tokens, err);
    chat_template_destroy(c.tmpl);
    ls_engine_close(c.engine);
    return code;
}
