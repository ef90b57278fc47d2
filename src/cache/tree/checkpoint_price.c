/* checkpoint_price.c: what checkpoints cost to copy, and which of a prompt's repay that least. */
#include "cache/tree/checkpoint_price.h"

enum {
    /* That checkpoints may copy for each token computed. PCIe 3 carries it in about 3 us, under a
     * hundredth of what a token of a large model's prompt takes. */
    BYTES_PER_TOKEN = 32 << 10,
    MIN_BUDGET_CHECKPOINTS = 2, /* whole ones, for a short prompt */
    /* However little is new, a checkpoint takes a copy for each layer and cuts a step. That counts
     * as this part of a whole one. */
    FIXED_SHARE = 6,
    TURN_START_ODDS = 4, /* of an edit, against a place inside a message */
    NEAR_TOKENS = 256,   /* from the end, within which edits are equally likely */
};

static size_t whole_bytes(const executor *ex) {
    return ex->verbs->checkpoint_export_bytes(ex, ex->limits.context_tokens);
}

/* A checkpoint copies recurrent state, and the window's entries since the one before it. */
static size_t price_of(const executor *ex, size_t n_new) {
    const size_t recurrent_bytes = ex->verbs->checkpoint_export_bytes(ex, 0);
    return ex->verbs->checkpoint_export_bytes(ex, n_new) - recurrent_bytes +
           size_max(recurrent_bytes, whole_bytes(ex) / FIXED_SHARE);
}

/* Edits are taken to be as likely between one and two thousand tokens from the end as between two
 * and four. A place serves those up to the next, and saves each the tokens since the last. */
static double worth_per_byte(const executor *ex, const place_query *q, size_t before,
                             checkpoint_place place, size_t after) {
    const size_t at = place.n_entries;
    const double chance = (double)(after - at) / (double)(q->n_prompt - at + NEAR_TOKENS) *
                          (place.kind == PLACE_TURN_START ? TURN_START_ODDS : 1);
    const size_t added_bytes =
        price_of(ex, at - before) + price_of(ex, after - at) - price_of(ex, after - before);
    return chance * (double)(at - before) / (double)(added_bytes + 1);
}

/* The start of the last question is not: agents send side requests that differ from the next real
 * one only there. */
static bool is_optional(const place_query *q, const checkpoint_places *places, size_t index) {
    const checkpoint_place *place = &places->items[index];
    if (place->kind != PLACE_TURN_START) {
        return place->kind == PLACE_INTERVAL;
    }
    for (const checkpoint_place *p = place + 1; p < places->items + places->count; p++) {
        if (p->kind == PLACE_TURN_START || p->kind == PLACE_FIRST_ANSWER) {
            return true;
        }
    }
    return !q->is_users(q->context, place->n_entries);
}

static void drop(checkpoint_places *places, size_t index) {
    checkpoint_place *dropped = &places->items[index];
    memmove(dropped, dropped + 1, (--places->count - index) * sizeof *dropped);
}

/* Returns the price of all places. `*least` is the one to drop first, or their count. */
static size_t survey(const executor *ex, const place_query *q, const checkpoint_places *places,
                     size_t *least) {
    size_t total_bytes = 0;
    double least_worth = 0;
    *least = places->count;
    for (size_t i = 0, before = q->n_resumed; i < places->count; i++) {
        const checkpoint_place place = places->items[i];
        if (place.n_entries <= q->n_resumed) {
            continue;
        }
        if (is_optional(q, places, i)) {
            const size_t after =
                i + 1 < places->count ? places->items[i + 1].n_entries : q->n_prompt;
            const double worth = worth_per_byte(ex, q, before, place, after);
            if (*least == places->count || worth < least_worth) {
                *least = i;
                least_worth = worth;
            }
        }
        total_bytes += price_of(ex, place.n_entries - before);
        before = place.n_entries;
    }
    return total_bytes;
}

static void fit_budget(const executor *ex, const place_query *q, checkpoint_places *places) {
    const size_t n_new = q->n_prompt - size_min(q->n_prompt, q->n_resumed);
    const size_t budget_bytes = size_max(
        n_new * BYTES_PER_TOKEN, MIN_BUDGET_CHECKPOINTS * price_of(ex, ex->limits.context_tokens));
    size_t least = 0;
    while (survey(ex, q, places, &least) > budget_bytes && least < places->count) {
        drop(places, least);
    }
}

/* Optional places move back to where a step ends anyway. Those after the header go, since the rest
 * of the prompt takes one step from there, as its last token would. */
static void spare_steps(const executor *ex, const place_query *q, checkpoint_places *places) {
    bool has_header = false;
    for (size_t i = 0, before = q->n_resumed; i < places->count;) {
        checkpoint_place *p = &places->items[i];
        const bool is_new = p->n_entries > q->n_resumed;
        if (is_new && is_optional(q, places, i)) {
            p->n_entries -= (p->n_entries - before) % ex->limits.max_step_rows;
        }
        const bool is_near_end = p->kind == PLACE_LAST_TOKEN || p->kind == PLACE_PROMPT_END;
        has_header |= p->kind == PLACE_HEADER;
        if (is_new && (p->n_entries == before || (has_header && is_near_end))) {
            drop(places, i);
        } else {
            before = size_max(before, p->n_entries);
            i++;
        }
    }
}

void checkpoint_price_thin(const executor *ex, const place_query *query,
                           checkpoint_places *places) {
    if (ex->has_cheap_rows) {
        spare_steps(ex, query, places);
    }
    if (ex->copies_checkpoints) {
        fit_budget(ex, query, places);
    }
}

size_t checkpoint_price_interval(const executor *ex, size_t n_least) {
    return size_max(ex->copies_checkpoints ? whole_bytes(ex) / BYTES_PER_TOKEN : 0, n_least);
}
