/* live_view.c: /live, all that the web page's live view draws. It has counts, and no text or token
 * of any conversation but what names the cause of a failure. An isolated requester gets no figure
 * that another key's requests can change. */
#include "base/os.h"
#include "engine/live.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

enum { MAX_BRANCHES = 1024, SECOND_NS = 1000000000 };

static value describe_work(arena *mem, activity_work work) {
    return OBJECT(mem, {"tokens", fields_count(work.n_tokens)},
                  {"ms", value_float((double)work.time_ns * 1e-6)});
}

static value describe_seconds(arena *mem, const activity_second *ring, uint64_t now_seconds) {
    const value seconds = value_list_create(mem);
    for (uint64_t age = size_min(ACTIVITY_SECONDS, now_seconds); age-- > 0;) {
        const activity_second *s = &ring[(now_seconds - age) % ACTIVITY_SECONDS];
        if (s->second == now_seconds - age) {
            value_push(mem, seconds,
                       OBJECT(mem, {"age_seconds", fields_count(age)},
                              {"prompt", describe_work(mem, s->prompt)},
                              {"reply", describe_work(mem, s->reply)}));
        }
    }
    return seconds;
}

static void add_work(activity_second *ring, uint64_t second, const ls_usage *usage) {
    activity_second *s = &ring[second % ACTIVITY_SECONDS];
    s->second = second;
    s->prompt.n_tokens += usage->n_computed;
    s->prompt.time_ns += usage->prompt_ns;
    s->reply.n_tokens += usage->n_generated - (usage->n_generated > 0);
    s->reply.time_ns += usage->generate_ns;
}

/* Steps mix the keys' tokens, so each of the caller's requests counts in the second of its end. */
static value describe_own_speed(arena *mem, const live_state *live,
                                const request_stats_record *record) {
    activity_second ring[ACTIVITY_SECONDS] = {0};
    const uint64_t now_seconds = os_now_ns() / SECOND_NS;
    for (size_t i = 0; i < size_min(record->n_entries, REQUEST_STATS_RECENT); i++) {
        const uint64_t second = record->recent[i].end_ns / SECOND_NS;
        if (now_seconds - second < ACTIVITY_SECONDS) {
            add_work(ring, second, &record->recent[i].usage);
        }
    }
    for (size_t i = 0; i < size_min(live->n_running, LIVE_MAX_RUNNING); i++) {
        add_work(ring, now_seconds, &live->running[i]);
    }
    return describe_seconds(mem, ring, now_seconds);
}

static value describe_drafters(arena *mem, ls_engine *engine) {
    ls_drafter_info drafters[LS_MAX_DRAFTERS];
    const size_t n_drafters = ls_drafters_describe(engine, drafters);
    const value list = value_list_create(mem);
    for (const ls_drafter_info *d = drafters; d < drafters + n_drafters; d++) {
        value_push(mem, list,
                   OBJECT(mem, {"name", value_text(d->name)},
                          {"health", value_text(ls_health_name(d->health))},
                          {"drafted", fields_count(d->n_drafted)},
                          {"accepted", fields_count(d->n_accepted)},
                          {"depth", value_float(d->depth)}, {"faults", fields_count(d->n_faults)},
                          {"cause", value_str_copy(mem, str_from(d->cause))}));
    }
    return list;
}

static value describe_memory(arena *mem, const live_state *live) {
    const value list = value_list_create(mem);
    for (const live_use *use = live->memory; use < live->memory + LIVE_USES; use++) {
        const bool has_limit = use->max_bytes > 0 && use->max_bytes < INT64_MAX;
        value_push(mem, list,
                   OBJECT(mem, {"use", value_text(use->name)},
                          {"bytes", fields_count(use->used_bytes)},
                          {"max_bytes", fields_if(has_limit, fields_count(use->max_bytes))}));
    }
    return list;
}

/* A branch's idle turns count every key's requests, so an isolated caller does not get them. */
static value describe_tree(arena *mem, const prefix_outline *tree, bool is_isolated) {
    uint64_t least_turns = UINT64_MAX;
    for (const prefix_branch *b = tree->branches; b < tree->branches + tree->n_branches; b++) {
        least_turns = b->idle_turns < least_turns ? b->idle_turns : least_turns;
    }
    const value branches = value_list_create(mem);
    for (const prefix_branch *b = tree->branches; b < tree->branches + tree->n_branches; b++) {
        value_push(
            mem, branches,
            OBJECT(mem, {"parent", b->parent != SIZE_MAX ? fields_count(b->parent) : value_null()},
                   {"begin", fields_count(b->range.begin)}, {"end", fields_count(b->range.end)},
                   {"checkpoint", value_bool(b->has_checkpoint)},
                   {"latest", value_bool(b->idle_turns == least_turns)},
                   {"idle_requests", fields_if(!is_isolated, fields_count(b->idle_turns))}));
    }
    return OBJECT(mem, {"tokens", fields_count(tree->n_tokens)},
                  {"checkpoints", fields_count(tree->n_checkpoints)},
                  {"omitted", fields_count(tree->n_all_branches - tree->n_branches)},
                  {"branches", branches});
}

static value describe_running(arena *mem, const live_state *live) {
    const value list = value_list_create(mem);
    for (size_t i = 0; i < size_min(live->n_running, LIVE_MAX_RUNNING); i++) {
        value_push(mem, list,
                   OBJECT(mem, {"prompt_tokens", fields_count(live->running[i].n_prompt)},
                          {"timings", usage_timings(mem, &live->running[i])}));
    }
    return list;
}

static value describe_text(arena *mem, const char *text) {
    return text[0] != '\0' ? value_str_copy(mem, str_from(text)) : value_null();
}

static value describe_recent(arena *mem, const request_stats_record *record) {
    const value list = value_list_create(mem);
    const uint64_t now_ns = os_now_ns();
    for (size_t i = 1; i <= size_min(record->n_entries, REQUEST_STATS_RECENT); i++) {
        const request_stats_entry *e =
            &record->recent[(record->n_entries - i) % REQUEST_STATS_RECENT];
        value_push(mem, list,
                   OBJECT(mem, {"route", describe_text(mem, e->route)},
                          {"status", value_int(e->status)},
                          {"ending", describe_text(mem, e->ending)},
                          {"cause", describe_text(mem, e->cause)},
                          {"age_seconds", fields_count((now_ns - e->end_ns) / SECOND_NS)},
                          {"ms", value_float((double)e->duration_ns * 1e-6)},
                          {"prompt_tokens", fields_count(e->usage.n_prompt)},
                          {"timings", usage_timings(mem, &e->usage)}));
    }
    return list;
}

error_code live_view(api_request *req, error_info *err) {
    arena *mem = req->mem;
    ls_engine *engine = req->served->engine;
    const live_state *live = live_read(engine, req->who.scope, MAX_BRANCHES, mem);
    if (live == NULL) {
        return error_memory(err);
    }
    request_stats_record record;
    request_stats_read(req->stats, req->who.owner, &record);
    uint64_t n_reused = 0;
    for (size_t tier = 0; tier < REQUEST_STATS_TIERS; tier++) {
        n_reused += record.n_reused_by_tier[tier];
    }
    const ls_engine_info *info = ls_engine_describe(engine);
    error_info trouble;
    const bool is_well = health_check(req, &trouble) == ERROR_NONE;
    const value totals =
        OBJECT(mem, {"requests", fields_count(record.n_requests)},
               {"reused", fields_count(n_reused)}, {"computed", fields_count(record.n_computed)},
               {"generated", fields_count(record.n_generated)});
    const bool is_isolated = req->who.is_isolated;
    const value speed =
        is_isolated ? describe_own_speed(mem, live, &record)
                    : describe_seconds(mem, live->activity.seconds, live->now_ns / SECOND_NS);
    const value drafters = is_isolated ? value_list_create(mem) : describe_drafters(mem, engine);
    const value memory = is_isolated ? value_list_create(mem) : describe_memory(mem, live);
    const value body =
        OBJECT(mem, {"own_key_only", value_bool(is_isolated)},
               {"model", value_text(req->served->name)}, {"executor", value_text(info->executor)},
               {"context_tokens", fields_count(info->context_tokens)},
               {"trouble", is_well ? value_null() : value_text(trouble.message)},
               {"totals", totals}, {"speed", speed}, {"drafters", drafters}, {"memory", memory},
               {"tree", describe_tree(mem, &live->tree, is_isolated)},
               {"waiting", fields_count(live->n_waiting)}, {"running", describe_running(mem, live)},
               {"recent", describe_recent(mem, &record)});
    return api_request_send_json(req, body, err);
}
