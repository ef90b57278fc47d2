/* ngram.c: hash chains over the context, as in an LZ77 compressor.
 *
 * A place is a count of entries. For a few lengths n, each place is filed under the n entries
 * before it, newest first. A lookup tries a bounded number of places, so a token costs O(1)
 * amortised. Confidence is how often a match of the same length has held in this sequence. That is
 * learned from the ledger, so it costs nothing and goes on while drafts are not being verified. */
#include "draft/ngram.h"

#include <string.h>

#include "base/mem.h"
#include "base/random.h"

enum {
    N_ORDERS = 4,
    MAX_TRIES = 8,  /* places tried for each order */
    MAX_MATCH = 64, /* longer matches count as this long */
    FIRST_BUCKETS = 256,
    N_CLASSES = 10,
};

static const size_t ORDERS[N_ORDERS] = {12, 4, 2, 1};

/* Matches are classed by length. The first guesses are cautious, and soon replaced. */
static const struct {
    size_t min_length;
    float first_guess;
} CLASSES[N_CLASSES] = {{1, 0.10f}, {2, 0.25f},  {3, 0.40f},  {4, 0.50f},  {6, 0.65f},
                        {8, 0.75f}, {12, 0.85f}, {16, 0.90f}, {32, 0.94f}, {MAX_MATCH, 0.96f}};
/* A first guess counts as this many trials, and a rate remembers about this many. */
static const float FIRST_TRIALS = 6;
static const float MAX_TRIALS = 48;

typedef struct {
    float rate;
    float n_trials;
} hit_rate;

/* At place `at`, the last `length` entries were also those before `source`. */
typedef struct {
    size_t at, source, length;
} match;

typedef struct {
    draft_state base;
    /* Both are sized for the ledger's capacity, but touched only in proportion to its length. */
    uint32_t (*newest)[N_ORDERS];  /* [n_buckets]: a place, or 0 */
    uint32_t (*earlier)[N_ORDERS]; /* [place]: the one before it in its bucket, or 0 */
    size_t n_buckets;              /* a power of two */
    match last;                    /* its outcome is not yet learned, unless its length is 0 */
    hit_rate rates[N_CLASSES];
} ngram_state;

static size_t buckets_for(size_t n_entries) {
    size_t n_buckets = FIRST_BUCKETS;
    while (n_buckets < n_entries) {
        n_buckets *= 2;
    }
    return n_buckets;
}

static size_t class_of(size_t length) {
    size_t index = N_CLASSES - 1;
    while (CLASSES[index].min_length > length) {
        index--;
    }
    return index;
}

static void file_place(ngram_state *s, const ledger_entry *entries, size_t place) {
    uint64_t hash = 0;
    size_t n_hashed = 0;
    for (size_t k = N_ORDERS; k-- > 0;) {
        for (; n_hashed < size_min(ORDERS[k], place); n_hashed++) {
            hash = hash * 0x9e3779b97f4a7c15u + entries[place - 1 - n_hashed] + 1;
        }
        uint32_t *newest = &s->newest[random_mix(hash) & (s->n_buckets - 1)][k];
        s->earlier[place][k] = *newest;
        *newest = (uint32_t)place;
    }
}

/* Follows the last match through the entries that came after it, up to its first miss. */
static void learn(ngram_state *s, const ledger_entry *entries, size_t n_entries) {
    const match last = s->last;
    bool holds = last.length > 0;
    for (size_t i = 0; holds && last.at + i < n_entries; i++) {
        holds = entries[last.at + i] == entries[last.source + i];
        hit_rate *seen = &s->rates[class_of(last.length + i)];
        seen->n_trials += seen->n_trials < MAX_TRIALS;
        seen->rate += ((float)holds - seen->rate) / seen->n_trials;
    }
    s->last.length = 0;
}

static size_t absorb(follower *f, const ledger_entry *entries, ledger_range range) {
    ngram_state *s = (ngram_state *)f;
    learn(s, entries, range.end);
    size_t n_filed = range.begin;
    if (range.end > s->n_buckets) {
        s->n_buckets = buckets_for(range.end);
        memset(s->newest, 0, s->n_buckets * sizeof *s->newest);
        n_filed = 0;
    }
    while (n_filed < range.end) {
        file_place(s, entries, ++n_filed);
    }
    return ledger_range_count(range);
}

/* The longest match among those tried, and of equals the most recent. */
static match find_match(const ngram_state *s, const ledger_entry *entries, size_t at) {
    match best = {.at = at};
    for (size_t k = 0; k < N_ORDERS && (k == 0 || best.length < ORDERS[k - 1]); k++) {
        size_t place = s->earlier[at][k];
        for (size_t n_tried = 0; place > 0 && n_tried < MAX_TRIES; n_tried++) {
            size_t length = 0;
            while (length < size_min(place, MAX_MATCH) &&
                   entries[place - 1 - length] == entries[at - 1 - length]) {
                length++;
            }
            if (length > best.length) {
                best = (match){at, place, length};
            }
            place = s->earlier[place][k];
        }
    }
    return best;
}

static void propose_one(draft_state *state, const ledger *l, size_t max_tokens, draft *out) {
    ledger_follow(l, ledger_count(l), &state->follower);
    ngram_state *s = (ngram_state *)state;
    const ledger_entry *entries = ledger_entries(l);
    const match found = ledger_count(l) > 0 ? find_match(s, entries, ledger_count(l)) : (match){0};
    s->last = found;
    out->n_tokens = found.length > 0 ? max_tokens : 0;
    for (size_t i = 0; i < out->n_tokens; i++) {
        /* A copy that reaches the end goes round again, which continues a repetition. */
        out->tokens[i] = entries[found.source + i % (found.at - found.source)];
        out->confidences[i] = s->rates[class_of(found.length + i)].rate;
    }
}

static error_code propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    (void)d, (void)err;
    for (size_t i = 0; i < n_jobs; i++) {
        propose_one(jobs[i].state, jobs[i].ledger, jobs[i].max_tokens, jobs[i].out);
    }
    return ERROR_NONE;
}

static void state_destroy(drafter *d, draft_state *state, const ledger *l) {
    (void)d, (void)l;
    ngram_state *s = (ngram_state *)state;
    mem_free(s->newest);
    mem_free(s->earlier);
    mem_free(s);
}

static error_code state_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    const size_t capacity_tokens = ledger_count(l) + ledger_room(l);
    static const follower_verbs FOLLOWER_VERBS = {.absorb = absorb};
    ASSERT(capacity_tokens < UINT32_MAX);
    ngram_state *s = mem_alloc(1, sizeof *s);
    if (s == NULL) {
        return error_memory(err);
    }
    s->base.follower = (follower){.verbs = &FOLLOWER_VERBS, .window = SIZE_MAX};
    s->newest = mem_resize(NULL, buckets_for(capacity_tokens), sizeof *s->newest);
    s->earlier = mem_resize(NULL, capacity_tokens + 1, sizeof *s->earlier);
    if (s->newest == NULL || s->earlier == NULL) {
        state_destroy(d, &s->base, l);
        return error_memory(err);
    }
    for (size_t i = 0; i < N_CLASSES; i++) {
        s->rates[i] = (hit_rate){CLASSES[i].first_guess, FIRST_TRIALS};
    }
    *out = &s->base;
    return ERROR_NONE;
}

static void destroy(drafter *d) {
    mem_free(d);
}

error_code ngram_drafter_create(drafter **out, error_info *err) {
    static const drafter_verbs VERBS = {destroy, state_create, state_destroy, .propose = propose};
    drafter *d = mem_alloc(1, sizeof *d);
    if (d == NULL) {
        return error_memory(err);
    }
    *d = (drafter){&VERBS, NGRAM_DRAFTER_NAME, .max_tokens = DRAFT_MAX_TOKENS};
    *out = d;
    return ERROR_NONE;
}
