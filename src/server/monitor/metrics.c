/* metrics.c: /metrics, in Prometheus's text format. Names that begin with "llamacpp:" mean what
 * they mean in llama-server, so that its dashboards go on working. */
#include "base/json.h"
#include "engine/live.h"
#include "server/routes.h"

typedef struct {
    strbuf text;
    const char *name; /* of the family being written */
} exposition;

static void family(exposition *e, const char *type, const char *name, const char *help) {
    e->name = name;
    strbuf_printf(&e->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void end_sample(exposition *e, double amount) {
    char digits[JSON_DOUBLE_BYTES];
    str number = json_format_double(amount, digits);
    str_strip_suffix(&number, ".0");
    strbuf_printf(&e->text, " %.*s\n", STR_ARG(number));
}

/* Labels are our own words, which need no escapes. */
static void labelled(exposition *e, const char *label, const char *text, double amount) {
    strbuf_printf(&e->text, "%s{%s=\"%s\"}", e->name, label, text);
    end_sample(e, amount);
}

static double ratio(double amount, double whole) {
    return whole > 0 ? amount / whole : 0;
}

typedef struct {
    const char *type, *name, *help;
    double amount;
} row;

static void write_rows(exposition *e, const row *rows, size_t n_rows) {
    for (const row *r = rows; r < rows + n_rows; r++) {
        family(e, r->type, r->name, r->help);
        strbuf_add(&e->text, str_from(r->name));
        end_sample(e, r->amount);
    }
}

static void write_work(exposition *e, const request_stats_record *record, const live_state *live,
                       bool is_of_all) {
    const double prompt_seconds = (double)record->prompt_ns * 1e-9;
    const double reply_seconds = (double)record->generate_ns * 1e-9;
    uint64_t n_reused = 0;
    for (int tier = LS_TIER_MEMORY; tier < REQUEST_STATS_TIERS; tier++) {
        n_reused += record->n_reused_by_tier[tier];
    }
    const row rows[] = {
        {"counter", "llamacpp:prompt_tokens_cached_total", "Prompt tokens from the cache.",
         (double)n_reused},
        {"counter", "llamacpp:prompt_tokens_total", "Prompt tokens that were computed.",
         (double)record->n_computed},
        {"counter", "llamacpp:prompt_seconds_total", "Time spent on prompts.", prompt_seconds},
        {"counter", "llamacpp:tokens_predicted_total", "Tokens that were generated.",
         (double)record->n_generated},
        {"counter", "llamacpp:tokens_predicted_seconds_total", "Time spent generating.",
         reply_seconds},
        {"gauge", "llamacpp:prompt_tokens_seconds", "Mean prompt tokens a second.",
         ratio((double)record->n_computed, prompt_seconds)},
        {"gauge", "llamacpp:predicted_tokens_seconds", "Mean generated tokens a second.",
         ratio((double)(record->n_generated - record->n_first_tokens), reply_seconds)},
        {"gauge", "llamacpp:requests_processing", "Requests that run.",
         (double)(is_of_all ? live->n_all_running : live->n_running)},
        {"gauge", "llamacpp:requests_deferred", "Requests that wait.",
         (double)(is_of_all ? live->n_all_waiting : live->n_waiting)},
        {"gauge", "lockstep:forecasts_pending", "Next prompts that are still to be computed ahead.",
         (double)live->n_forecasts},
        {"counter", "llamacpp:spec_decode_num_draft_tokens_total", "Drafts that were verified.",
         (double)record->n_drafted},
        {"counter", "llamacpp:spec_decode_num_accepted_tokens_total", "Drafts that were right.",
         (double)record->n_accepted},
        {"counter", "lockstep:images_encoded_total", "Images that the encoder ran on.",
         (double)record->n_images_encoded},
        {"counter", "lockstep:images_reused_total", "Images that did not need it.",
         (double)record->n_images_reused},
        {"gauge", "lockstep:cache_tokens", "Tokens in the prefix tree.",
         (double)live->tree.n_tokens},
        {"gauge", "lockstep:cache_checkpoints", "Checkpoints in the prefix tree.",
         (double)live->tree.n_checkpoints},
    };
    write_rows(e, rows, COUNT_OF(rows));
}

/* These cannot be told apart by key. */
static void write_engine(exposition *e, const live_state *live) {
    const activity_record *steps = &live->activity;
    const row rows[] = {
        {"counter", "llamacpp:n_decode_total", "Steps of the model.", (double)steps->n_steps},
        {"counter", "llamacpp:n_tokens_max", "The longest conversation so far.",
         (double)steps->longest_tokens},
        {"gauge", "llamacpp:n_busy_slots_per_decode", "Mean requests in a step.",
         ratio((double)steps->n_items, (double)steps->n_steps)},
        {"counter", "lockstep:failed_steps_total", "Steps of the model that failed.",
         (double)steps->n_failed_steps},
    };
    write_rows(e, rows, COUNT_OF(rows));
    family(e, "gauge", "lockstep:memory_bytes", "Memory and disk in use, by what holds it.");
    for (size_t i = 0; i < LIVE_USES; i++) {
        labelled(e, "use", live->memory[i].name, (double)live->memory[i].used_bytes);
    }
}

static void write_requests(exposition *e, const request_stats_record *record) {
    family(e, "counter", "lockstep:responses_total", "Responses, by HTTP status.");
    for (int status = 1; status < REQUEST_STATS_STATUSES; status++) {
        if (record->n_by_status[status] > 0) {
            strbuf_printf(&e->text, "%s{status=\"%d\"}", e->name, status);
            end_sample(e, (double)record->n_by_status[status]);
        }
    }
    family(e, "counter", "lockstep:cache_reused_tokens_total",
           "Prompt tokens from the cache, by the slowest tier that their request used.");
    for (int tier = LS_TIER_MEMORY; tier < REQUEST_STATS_TIERS; tier++) {
        labelled(e, "tier", ls_tier_name((ls_tier)tier), (double)record->n_reused_by_tier[tier]);
    }
    family(e, "counter", "lockstep:cache_lookups_total",
           "Requests, by why no more of the prompt came from the cache.");
    for (int miss = 0; miss < REQUEST_STATS_MISSES; miss++) {
        labelled(e, "miss", ls_miss_name((ls_miss)miss), (double)record->n_by_miss[miss]);
    }
}

static void write_drafters(exposition *e, ls_engine *engine) {
    static const struct {
        const char *type, *name, *help;
    } FAMILIES[] = {
        {"counter", "lockstep:drafter_drafted_tokens_total", "Drafts that were verified."},
        {"counter", "lockstep:drafter_accepted_tokens_total", "Drafts that were right."},
        {"counter", "lockstep:drafter_faults_total", "Errors and invalid proposals."},
        {"gauge", "lockstep:drafter_depth", "Mean drafts in a request's recent steps."},
    };
    ls_drafter_info drafters[LS_MAX_DRAFTERS];
    const size_t n_drafters = ls_drafters_describe(engine, drafters);
    for (size_t f = 0; f < COUNT_OF(FAMILIES); f++) {
        family(e, FAMILIES[f].type, FAMILIES[f].name, FAMILIES[f].help);
        for (const ls_drafter_info *d = drafters; d < drafters + n_drafters; d++) {
            const double amounts[] = {(double)d->n_drafted, (double)d->n_accepted,
                                      (double)d->n_faults, d->depth};
            labelled(e, "drafter", d->name, amounts[f]);
        }
    }
    family(e, "gauge", "lockstep:drafter_health", "1 for the state that the drafter is in.");
    for (const ls_drafter_info *d = drafters; d < drafters + n_drafters; d++) {
        for (int health = LS_HEALTH_WELL; health <= LS_HEALTH_RESTING; health++) {
            strbuf_printf(&e->text, "%s{drafter=\"%s\",state=\"%s\"}", e->name, d->name,
                          ls_health_name((ls_health)health));
            end_sample(e, (int)d->health == health);
        }
    }
}

error_code metrics_list(api_request *req, error_info *err) {
    const live_state *live = live_read(req->served->engine, req->who.scope, 0, req->mem);
    if (live == NULL) {
        return error_memory(err);
    }
    request_stats_record record;
    const bool is_of_all = req->who.has_all_metrics;
    request_stats_read(req->stats, is_of_all ? REQUEST_STATS_ALL : req->who.owner, &record);
    exposition e = {0};
    write_work(&e, &record, live, is_of_all);
    write_requests(&e, &record);
    if (is_of_all) {
        write_engine(&e, live);
        write_drafters(&e, req->served->engine);
    }
    const bool is_whole = !e.text.failed;
    if (is_whole) {
        req->status = 200;
        http_begin(req->exchange, req->status, "text/plain; version=0.0.4; charset=utf-8", false);
        http_write(req->exchange, strbuf_str(&e.text));
    }
    strbuf_free(&e.text);
    return is_whole ? ERROR_NONE : error_memory(err);
}
