/* checkpoint_places.c: each place cuts a step and takes budget, so they thin out with age.
 *
 * An edit costs any cache all that follows it. Gaps that are a fixed share of their distance from
 * the prompt's end add at most that share, with a number of places that is logarithmic. */
#include "cache/tree/checkpoint_places.h"

#include <string.h>

enum {
    MAX_DENSITY = 12,     /* a gap is its distance from the end, divided by the density */
    ROOM_PER_DENSITY = 8, /* so that one long prompt leaves room for later turns */
    MIN_THINNED_GAP = 32, /* between all but the most recent turn starts */
    MIN_INTERVAL = 256,   /* inside a message */
    AMPLE_ROOM = 16,      /* for a checkpoint that saves one token and one cut */
    MAX_HEADER_TOKENS = 64,
    GUESSED_HEADER_TOKENS = 16, /* of a prompt that has no turn start near its end */
};

/* When the list is full, the oldest of the thinned places are the ones that are lost. */
static void add(checkpoint_places *places, size_t n_entries, place_kind kind) {
    size_t i = 0;
    while (i < places->count && places->items[i].n_entries < n_entries) {
        i++;
    }
    checkpoint_place *at = &places->items[i];
    if (i < places->count && at->n_entries == n_entries) {
        at->kind = kind > at->kind ? kind : at->kind;
    } else if (n_entries > 0 && places->count < MAX_CHECKPOINT_PLACES) {
        memmove(at + 1, at, (places->count++ - i) * sizeof *at);
        *at = (checkpoint_place){n_entries, kind};
    }
}

static bool starts_turn(const place_query *q, size_t index) {
    for (size_t i = 0; i < q->n_turn_starts; i++) {
        if (q->entries[index] == q->turn_starts[i]) {
            return true;
        }
    }
    return false;
}

/* The last turn start in [begin, end), or `begin` if there is none. */
static size_t last_turn_start(const place_query *q, size_t begin, size_t end) {
    while (end > begin && !starts_turn(q, --end)) {
    }
    return end;
}

static size_t first_message_end(const place_query *q) {
    for (size_t i = 0, n_seen = 0; i < q->n_prompt; i++) {
        if (starts_turn(q, i) && ++n_seen == 2) {
            return i;
        }
    }
    return 0;
}

/* Templates keep the reasoning of the replies to the last user message, and drop it at the next. */
static size_t first_answer(const place_query *q) {
    for (size_t later = last_turn_start(q, 0, q->n_prompt); later > 0;) {
        const size_t start = last_turn_start(q, 0, later);
        if (starts_turn(q, start) && q->is_users(q->context, start)) {
            return later;
        }
        later = start;
    }
    return 0;
}

static size_t header_start(const place_query *q) {
    const size_t earliest = q->n_prompt - size_min(q->n_prompt, MAX_HEADER_TOKENS);
    const size_t start = last_turn_start(q, earliest, q->n_prompt);
    if (starts_turn(q, start)) {
        return start;
    }
    return earliest > 0 ? q->n_prompt - GUESSED_HEADER_TOKENS : 0;
}

static void add_thinned(const place_query *q, size_t later, checkpoint_places *places) {
    const size_t density = size_min(size_max(q->n_room / ROOM_PER_DENSITY, 1), MAX_DENSITY);
    for (size_t n_added = 0; later > q->n_resumed; n_added++) {
        const size_t share = (q->n_prompt - later) / density;
        const size_t gap = n_added < density ? 1 : size_max(share, MIN_THINNED_GAP);
        const size_t interval = size_max(share, MIN_INTERVAL);
        const size_t earliest = size_max(later - size_min(later, 2 * interval), q->n_resumed);
        const size_t start = last_turn_start(q, earliest, later - size_min(later, gap - 1));
        if (start <= earliest && earliest == q->n_resumed) {
            return;
        }
        later = start > earliest ? start : later - interval;
        add(places, later, start > earliest ? PLACE_TURN_START : PLACE_INTERVAL);
    }
}

/* 0 if it has none that is still to be computed. */
static size_t last_image_end(const place_query *q) {
    size_t end = q->n_prompt;
    while (end > q->n_resumed && !ledger_is_row(q->entries[end - 1])) {
        end--;
    }
    return end > q->n_resumed ? end : 0;
}

void checkpoint_places_leave_runs(const place_query *query, checkpoint_places *places) {
    const checkpoint_places given = *places;
    places->count = 0;
    for (const checkpoint_place *p = given.items; p < given.items + given.count; p++) {
        add(places, ledger_cut_after(query->entries, p->n_entries, query->n_prompt), p->kind);
    }
}

void checkpoint_places_find(const place_query *query, checkpoint_places *out) {
    out->count = 0;
    add(out, first_message_end(query), PLACE_FIRST_END);
    if (query->goes_on) {
        add_thinned(query, query->n_prompt - 1, out);
        return;
    }
    const size_t header = header_start(query);
    if (query->n_room > 2) { /* the header and the reply's end come first */
        add(out, query->n_prompt - 1, PLACE_LAST_TOKEN);
    }
    if (query->n_room >= AMPLE_ROOM) {
        add(out, query->n_prompt, PLACE_PROMPT_END);
    }
    add(out, header, PLACE_HEADER);
    add(out, first_answer(query), PLACE_FIRST_ANSWER);
    add(out, last_image_end(query), PLACE_BRANCH); /* for another question about it */
    if (query->n_shared > query->n_resumed) {
        add(out, query->n_shared, PLACE_BRANCH);
    }
    add_thinned(query, header > 0 ? header : query->n_prompt - 1, out);
}
