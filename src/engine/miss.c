/* miss.c: a miss's reason, and the text on both sides of it. */
#include "engine/miss.h"

#include <stdio.h>

#include "base/log.h"

enum { SHOWN_TOKENS = 12, SHOWN_BYTES = 160, ESCAPE_BYTES = 4 };

typedef struct {
    char text[SHOWN_BYTES * ESCAPE_BYTES + 1];
} quotation;

const char *ls_miss_name(ls_miss miss) {
    static const char *const NAMES[] = {
        [LS_MISS_NONE] = "none",
        [LS_MISS_NOTHING_CACHED] = "nothing_cached",
        [LS_MISS_EXTENDS] = "extends",
        [LS_MISS_DIVERGES] = "diverges",
        [LS_MISS_NO_CHECKPOINT] = "no_checkpoint",
        [LS_MISS_EVICTED] = "evicted",
        [LS_MISS_REUSE_OFF] = "reuse_off",
    };
    return (size_t)miss < COUNT_OF(NAMES) ? NAMES[miss] : "unknown";
}

cache_hit miss_survey(const scheduler *s, const ls_request *r) {
    const ledger_key key = ledger_key_of(r->ledger);
    const size_t n_entries = ledger_count(r->ledger);
    const prefix_match match = prefix_tree_match(s->tree, key, n_entries);
    cache_hit hit = {.limit = request_reuse_limit(r),
                     .parting = {.n_shared = match.n_shared},
                     .sequel = match.sequel};
    if (log_enabled(LOG_DEBUG)) {
        hit.parting.n_sequel = prefix_tree_peek(s->tree, key, n_entries, hit.parting.sequel,
                                                COUNT_OF(hit.parting.sequel));
    }
    const tiers_parting stored =
        s->tiers != NULL ? tiers_find_parting(s->tiers, key, n_entries) : (tiers_parting){0};
    if (stored.n_shared > match.n_shared ||
        (stored.n_shared == match.n_shared && match.sequel == PREFIX_ENDS)) {
        hit.parting = stored;
        hit.sequel = stored.n_sequel > 0 ? PREFIX_GOES_ON : PREFIX_ENDS;
    }
    return hit;
}

static ls_miss reason_for(const cache_hit *hit, size_t n_prompt, bool needs_checkpoints) {
    if (hit->n_reused == hit->limit) {
        return hit->limit == n_prompt - 1 ? LS_MISS_NONE : LS_MISS_REUSE_OFF;
    }
    if (hit->n_reused < hit->n_promised) {
        return LS_MISS_EVICTED;
    }
    if (hit->n_reused < hit->parting.n_shared) {
        return needs_checkpoints ? LS_MISS_NO_CHECKPOINT : LS_MISS_EVICTED;
    }
    if (hit->sequel == PREFIX_WAS_EVICTED) {
        return LS_MISS_EVICTED;
    }
    if (hit->n_reused == 0) {
        return LS_MISS_NOTHING_CACHED;
    }
    return hit->sequel == PREFIX_ENDS ? LS_MISS_EXTENDS : LS_MISS_DIVERGES;
}

/* On one line, and in ASCII: a run of tokens may begin or end inside a character. */
static const char *quote(const tokenizer *tok, const ledger_entry *entries, size_t n_entries,
                         quotation *out) {
    char buffer[SHOWN_BYTES];
    const str text =
        turns_spell(tok, entries, size_min(n_entries, SHOWN_TOKENS), buffer, sizeof buffer);
    char *next = out->text;
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.ptr[i];
        if (c == '\n' || c == '"' || c == '\\') {
            next += snprintf(next, ESCAPE_BYTES + 1, "\\%c", c == '\n' ? 'n' : c);
        } else {
            next += snprintf(next, ESCAPE_BYTES + 1, c < ' ' || c > '~' ? "\\x%02x" : "%c", c);
        }
    }
    *next = '\0';
    return out->text;
}

static void log_miss(const ls_request *r, const tiers_parting *cached) {
    const tokenizer *tok = r->rules->tok;
    const ls_usage *usage = &r->usage;
    const ledger_entry *rest = ledger_entries(r->ledger) + usage->n_shared;
    const size_t n_before = size_min(usage->n_shared, SHOWN_TOKENS);
    quotation sides[3];
    log_write(LOG_DEBUG,
              "reused %zu of %zu tokens (%s); the prompt leaves the cache at %zu, after \"%s\": "
              "cached \"%s\", prompt \"%s\"",
              usage->n_reused, usage->n_prompt, ls_miss_name(usage->miss), usage->n_shared,
              quote(tok, rest - n_before, n_before, &sides[0]),
              quote(tok, cached->sequel, cached->n_sequel, &sides[1]),
              quote(tok, rest, usage->n_prompt - usage->n_shared, &sides[2]));
}

void miss_explain(const scheduler *s, ls_request *r, const cache_hit *hit) {
    r->usage.miss = reason_for(hit, r->usage.n_prompt, s->ex->needs_checkpoints);
    r->usage.n_shared = size_max(hit->parting.n_shared, hit->n_reused);
    r->usage.n_reused = hit->n_reused;
    r->usage.tier = hit->tier;
    if (r->usage.miss != LS_MISS_NONE && log_enabled(LOG_DEBUG)) {
        log_miss(r, &hit->parting);
    }
}
