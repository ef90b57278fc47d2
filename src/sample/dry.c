/* dry.c: the Z algorithm on the text read backwards, which gives for each earlier place how far
 * the text before it agrees with the text's end. */
#include "sample/dry.h"

#include "base/arena.h"
#include "sample/text_set.h"

enum { FIRST_SEARCHED_ENTRIES = 32 }; /* a breaker is mostly near */

static const ls_text USUAL_BREAKERS[] = {{"\n", 1}, {":", 1}, {"\"", 1}, {"*", 1}};

struct dry {
    arena *mem;
    dry_options options;
    const text_set *breakers;
    size_t max_breaker_bytes;
    dry_repeat *repeats;
    size_t n_repeats;
    uint32_t *places; /* [n_vocab]: a token's index in `repeats`; anything at all if it is absent */
    uint16_t agreed[DRY_MAX_LENGTH]; /* [k]: how far the text k back agrees with its end */
};

typedef struct {
    const ledger_entry *entries;
    size_t n_entries;
    const ledger_entry *drafts;
    size_t n_drafts;
    size_t count; /* inside the window */
} history;

/* 0 is the last. */
static ledger_entry entry_back(const history *h, size_t back) {
    return back < h->n_drafts ? h->drafts[h->n_drafts - 1 - back]
                              : h->entries[h->n_entries + h->n_drafts - 1 - back];
}

static error_code fill(dry *d, const dry_options *options, error_info *err) {
    const ls_text *texts = options->breakers != NULL ? options->breakers : USUAL_BREAKERS;
    const size_t n_texts =
        options->breakers != NULL ? options->n_breakers : COUNT_OF(USUAL_BREAKERS);
    if (n_texts > DRY_MAX_BREAKERS) {
        return error_set(err, ERROR_INPUT,
                         "there are %zu dry_sequence_breakers, but the most is %d", n_texts,
                         DRY_MAX_BREAKERS);
    }
    d->options = *options;
    d->repeats =
        arena_alloc(d->mem, size_min(options->n_vocab, options->window), sizeof *d->repeats);
    d->places = arena_alloc(d->mem, options->n_vocab, sizeof *d->places);
    for (size_t i = 0; i < n_texts; i++) {
        const size_t n_bytes = texts[i].n_bytes;
        if (n_bytes > DRY_MAX_BREAKER_BYTES) {
            return error_set(err, ERROR_INPUT,
                             "one of dry_sequence_breakers has %zu bytes, but the most is %d",
                             n_bytes, DRY_MAX_BREAKER_BYTES);
        }
        d->max_breaker_bytes = options->tok != NULL ? size_max(d->max_breaker_bytes, n_bytes) : 0;
    }
    d->breakers = text_set_build(d->mem, texts, n_texts);
    return arena_failed(d->mem) ? error_memory(err) : ERROR_NONE;
}

error_code dry_create(const dry_options *options, dry **out, error_info *err) {
    arena *mem = arena_create();
    dry *d = mem != NULL ? arena_alloc(mem, 1, sizeof *d) : NULL;
    if (d != NULL) {
        d->mem = mem;
    }
    const error_code code = d != NULL ? fill(d, options, err) : error_memory(err);
    if (code != ERROR_NONE) {
        arena_destroy(mem);
        return code;
    }
    *out = d;
    return ERROR_NONE;
}

void dry_destroy(dry *d) {
    if (d != NULL) {
        arena_destroy(d->mem);
    }
}

static bool holds_a_breaker(const dry *d, uint32_t token) {
    return d->max_breaker_bytes > 0 &&
           text_set_search(d->breakers, &(uint32_t){0}, tokenizer_piece(d->options.tok, token));
}

/* The entries since the last one in which a breaker ends, up to `most`. */
static size_t count_since_breaker(const dry *d, const history *h, size_t most) {
    size_t back = most;
    for (size_t n_bytes = 1; n_bytes < d->max_breaker_bytes && back < h->count; back++) {
        n_bytes += tokenizer_piece(d->options.tok, entry_back(h, back)).len;
    }
    size_t length = most;
    for (uint32_t state = 0; back-- > 0;) {
        const str piece = tokenizer_piece(d->options.tok, entry_back(h, back));
        length = text_set_search(d->breakers, &state, piece) ? size_min(back, most) : length;
    }
    return length;
}

static size_t longest_possible(const dry *d, const history *h) {
    const size_t most = size_min(h->count, DRY_MAX_LENGTH);
    for (size_t n = FIRST_SEARCHED_ENTRIES; d->max_breaker_bytes > 0; n *= 8) {
        const size_t length = count_since_breaker(d, h, size_min(n, most));
        if (length < n || n >= most) {
            return length;
        }
    }
    return most;
}

static void note(dry *d, uint32_t token, size_t length) {
    uint32_t *place = &d->places[token];
    if (*place >= d->n_repeats || d->repeats[*place].token != token) {
        *place = (uint32_t)d->n_repeats++;
        d->repeats[*place] = (dry_repeat){token, 0};
    }
    d->repeats[*place].length = (uint32_t)size_max(d->repeats[*place].length, length);
}

static void note_repetitions(dry *d, const history *h, size_t limit) {
    ledger_range known = {0}; /* the farthest run, counted backwards, that equals the text's end */
    for (size_t k = 1; k < h->count; k++) {
        size_t length = k < known.end ? size_min(d->agreed[k - known.begin], known.end - k) : 0;
        while (length < limit && k + length < h->count &&
               entry_back(h, length) == entry_back(h, k + length)) {
            length++;
        }
        if (k + length > known.end) {
            known = (ledger_range){k, k + length};
        }
        if (k < limit) {
            d->agreed[k] = (uint16_t)length;
        }
        if (length >= d->options.min_length && !ledger_is_row(entry_back(h, k - 1))) {
            note(d, entry_back(h, k - 1), length);
        }
    }
}

size_t dry_search(dry *d, const ledger *l, const ledger_entry *drafts, size_t n_drafts,
                  const dry_repeat **out) {
    const history h = {ledger_entries(l), ledger_count(l), drafts, n_drafts,
                       size_min(ledger_count(l) + n_drafts, d->options.window)};
    const size_t limit = longest_possible(d, &h);
    d->n_repeats = 0;
    if (limit >= d->options.min_length) {
        note_repetitions(d, &h, limit);
    }
    size_t n_kept = 0;
    for (size_t i = 0; i < d->n_repeats; i++) {
        if (!holds_a_breaker(d, d->repeats[i].token)) {
            d->repeats[n_kept++] = d->repeats[i];
        }
    }
    *out = d->repeats;
    return n_kept;
}
