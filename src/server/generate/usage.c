/* usage.c: rates from an ls_usage. The first token comes out of the prompt's pass, so the rate of
 * generation counts only those after it. */
#include "server/generate/usage.h"

#include "server/fields.h"

static double per_second(size_t n_tokens, uint64_t time_ns) {
    return time_ns > 0 ? (double)n_tokens * 1e9 / (double)time_ns : 0;
}

static value ms_each(uint64_t time_ns, size_t n_parts) {
    return value_float(n_parts > 0 ? (double)time_ns / 1e6 / (double)n_parts : 0);
}

static size_t n_timed(const ls_usage *usage) {
    return usage->n_generated - (usage->n_generated > 0);
}

double usage_prompt_rate(const ls_usage *usage) {
    return per_second(usage->n_computed, usage->prompt_ns);
}

double usage_reply_rate(const ls_usage *usage) {
    return per_second(n_timed(usage), usage->generate_ns);
}

value usage_timings(arena *mem, const ls_usage *usage) {
    const bool has_images = usage->n_images > 0;
    const bool drafted = usage->n_drafted > 0;
    return OBJECT(
        mem, {"cache_n", fields_count(usage->n_reused)},
        {"prompt_n", fields_count(usage->n_computed)}, {"prompt_ms", ms_each(usage->prompt_ns, 1)},
        {"prompt_per_token_ms", ms_each(usage->prompt_ns, usage->n_computed)},
        {"prompt_per_second", value_float(usage_prompt_rate(usage))},
        {"predicted_n", fields_count(usage->n_generated)},
        {"predicted_ms", ms_each(usage->generate_ns, 1)},
        {"predicted_per_token_ms", ms_each(usage->generate_ns, n_timed(usage))},
        {"predicted_per_second", value_float(usage_reply_rate(usage))},
        {"cache_tier", value_text(ls_tier_name(usage->tier))},
        {"cache_miss", value_text(ls_miss_name(usage->miss))},
        {"cache_shared_n", fields_count(usage->n_shared)},
        {"truncated", fields_if(usage->n_shifts > 0, value_bool(true))},
        {"context_shifts", fields_if(usage->n_shifts > 0, fields_count(usage->n_shifts))},
        {"images_n", fields_if(has_images, fields_count(usage->n_images))},
        {"images_encoded_n", fields_if(has_images, fields_count(usage->n_images_encoded))},
        {"model_ms", ms_each(usage->model_ns, 1)},
        {"draft_n", fields_if(drafted, fields_count(usage->n_drafted))},
        {"draft_n_accepted", fields_if(drafted, fields_count(usage->n_accepted))});
}

value usage_progress(arena *mem, const ls_usage *usage) {
    return OBJECT(
        mem, {"total", fields_count(usage->n_prompt)}, {"cache", fields_count(usage->n_reused)},
        {"processed", fields_count(usage->n_reused + usage->n_computed)},
        {"image", fields_if(usage->image_progress > 0, value_float(usage->image_progress))},
        {"time_ms", fields_count(usage->prompt_ns / 1000000)});
}

value usage_drafters(arena *mem, const generation_event *event) {
    const value names = value_list_create(mem);
    for (size_t i = 0; i < event->n_tokens; i++) {
        const char *name = event->tokens[i].drafter;
        value_push(mem, names, name != NULL ? value_text(name) : value_null());
    }
    return names;
}

static void summarize_cache(const ls_usage *usage, strbuf *out) {
    static const struct {
        const char *text;
        bool has_place;
    } MISSES[] = {
        [LS_MISS_NONE] = {"the whole prompt was cached", false},
        [LS_MISS_NOTHING_CACHED] = {"nothing cached begins as this prompt does", false},
        [LS_MISS_EXTENDS] = {"the prompt extends the cached one", true},
        [LS_MISS_DIVERGES] = {"the prompt leaves the cached one", true},
        [LS_MISS_NO_CHECKPOINT] = {"no checkpoint where the prompt leaves the cached one", true},
        [LS_MISS_EVICTED] = {"the cached prompt was evicted", true},
        [LS_MISS_REUSE_OFF] = {"the request limits reuse", false},
    };
    if (usage->n_reused == 0 && usage->miss == LS_MISS_NONE) {
        return; /* the request never started, or its prompt is one token */
    }
    strbuf_add(out, STR("; cache: "));
    if (usage->n_reused > 0) {
        strbuf_printf(out, "from %s, ", ls_tier_name(usage->tier));
    }
    strbuf_add(out, str_from(MISSES[usage->miss].text));
    if (MISSES[usage->miss].has_place) {
        strbuf_printf(out, " at token %zu", usage->n_shared);
    }
}

void usage_summarize(const ls_usage *usage, strbuf *out) {
    strbuf_printf(out, "prompt %zu (%zu reused, %zu at %.1f t/s), reply %zu at %.1f t/s",
                  usage->n_prompt, usage->n_reused, usage->n_computed, usage_prompt_rate(usage),
                  usage->n_generated, usage_reply_rate(usage));
    if (usage->n_images > 0) {
        strbuf_printf(out, ", images %zu (%zu encoded)", usage->n_images, usage->n_images_encoded);
    }
    if (usage->n_drafted > 0) {
        strbuf_printf(out, ", %zu of %zu drafts accepted (%.0f%%)", usage->n_accepted,
                      usage->n_drafted,
                      100.0 * (double)usage->n_accepted / (double)usage->n_drafted);
    }
    if (usage->n_drafted > 0 && usage->draft_gain > 0) {
        strbuf_printf(out, ", gain %.2fx", (double)usage->draft_gain);
    }
    if (usage->n_shifts > 0) {
        strbuf_printf(out, ", truncated by %zu context shifts", usage->n_shifts);
    }
    summarize_cache(usage, out);
}
