/* reply_text.c: UTF-8 repair, then a Knuth-Morris-Pratt matcher for each stop string.
 *
 * What is held back is always the start of some stop string, so it is kept as a slice of that
 * string and never copied. Each byte costs O(1) amortised for each stop. */
#include "sample/reply_text.h"

#include "base/arena.h"
#include "base/utf8.h"

enum { REPLACEMENT_BYTES = 3 };

typedef struct {
    str text;
    size_t index;     /* among the caller's */
    size_t *borders;  /* [i]: the longest proper prefix of text[0, i] that is also its suffix */
    size_t n_matched; /* bytes of `text` that the reply ends with */
} stop_matcher;

struct reply_text {
    arena *mem;
    stop_matcher *stops;
    size_t n_stops;
    const stop_matcher *found;
    size_t max_piece_bytes;
    size_t max_bytes;
    str held;
    char *raw; /* the start of a character, then the next piece */
    size_t n_raw_bytes;
    char *repaired;
};

static size_t advance(const stop_matcher *stop, size_t n_matched, char next) {
    while (n_matched > 0 && stop->text.ptr[n_matched] != next) {
        n_matched = stop->borders[n_matched - 1];
    }
    return n_matched + (stop->text.ptr[n_matched] == next);
}

static void add_stop(reply_text *text, str bytes, size_t index) {
    const stop_matcher stop = {
        .text = {arena_copy(text->mem, bytes.ptr, bytes.len), bytes.len},
        .index = index,
        .borders = arena_alloc(text->mem, bytes.len, sizeof *stop.borders),
    };
    if (stop.text.ptr != NULL && stop.borders != NULL) {
        for (size_t i = 1; i < bytes.len; i++) {
            stop.borders[i] = advance(&stop, stop.borders[i - 1], bytes.ptr[i]);
        }
        text->stops[text->n_stops++] = stop;
    }
}

error_code reply_text_create(const ls_text *stops, size_t n_stops, size_t max_piece_bytes,
                             reply_text **out, error_info *err) {
    arena *mem = arena_create();
    reply_text *text = mem != NULL ? arena_alloc(mem, 1, sizeof *text) : NULL;
    if (text == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    const size_t max_raw_bytes = max_piece_bytes + UTF8_MAX_BYTES;
    *text = (reply_text){
        .mem = mem,
        .stops = arena_alloc(mem, n_stops, sizeof *text->stops),
        .max_piece_bytes = max_piece_bytes,
        .held = STR(""),
        .raw = arena_alloc(mem, max_raw_bytes, 1),
        .repaired = arena_alloc(mem, max_raw_bytes, REPLACEMENT_BYTES),
    };
    size_t max_stop_bytes = 0;
    for (size_t i = 0; i < n_stops && !arena_failed(mem); i++) {
        const str bytes = {stops[i].bytes, stops[i].n_bytes};
        if (bytes.len > 0 && utf8_is_valid(bytes)) {
            add_stop(text, bytes, i);
            max_stop_bytes = size_max(max_stop_bytes, bytes.len);
        }
    }
    if (arena_failed(mem)) {
        arena_destroy(mem);
        return error_memory(err);
    }
    text->max_bytes = max_stop_bytes + max_raw_bytes * REPLACEMENT_BYTES;
    *out = text;
    return ERROR_NONE;
}

void reply_text_destroy(reply_text *text) {
    if (text != NULL) {
        arena_destroy(text->mem);
    }
}

size_t reply_text_max_bytes(const reply_text *text) {
    return text->max_bytes;
}

/* Takes all but the last `n_kept` raw bytes as characters. */
static str repair(reply_text *text, size_t n_kept) {
    const str whole = {text->raw, text->n_raw_bytes - n_kept};
    size_t n_bytes = 0;
    for (size_t offset = 0; offset < whole.len;) {
        uint32_t code_point = 0;
        offset += utf8_decode(whole, offset, &code_point);
        n_bytes += utf8_encode(code_point, text->repaired + n_bytes);
    }
    memmove(text->raw, text->raw + whole.len, n_kept);
    text->n_raw_bytes = n_kept;
    return (str){text->repaired, n_bytes};
}

/* Returns how much of `fresh` was read: all of it, or up to the end of a stop string. */
static size_t match(reply_text *text, str fresh) {
    size_t n_read = 0;
    for (; n_read < fresh.len && text->found == NULL; n_read++) {
        for (stop_matcher *stop = text->stops; stop < text->stops + text->n_stops; stop++) {
            stop->n_matched = advance(stop, stop->n_matched, fresh.ptr[n_read]);
            if (stop->n_matched == stop->text.len &&
                (text->found == NULL || stop->text.len > text->found->text.len)) {
                text->found = stop;
            }
        }
    }
    return n_read;
}

/* The end of the reply that is, or may become, a stop string. */
static str unsettled(const reply_text *text, bool is_last) {
    if (text->found != NULL) {
        return text->found->text;
    }
    str longest = STR("");
    for (size_t i = 0; i < text->n_stops && !is_last; i++) {
        if (text->stops[i].n_matched > longest.len) {
            longest = str_slice(text->stops[i].text, 0, text->stops[i].n_matched);
        }
    }
    return longest;
}

static size_t release(reply_text *text, str piece, bool is_last, char *out) {
    ASSERT(piece.len <= text->max_piece_bytes);
    if (text->found != NULL) {
        return 0;
    }
    if (piece.len > 0) {
        memcpy(text->raw + text->n_raw_bytes, piece.ptr, piece.len);
        text->n_raw_bytes += piece.len;
    }
    const str raw = {text->raw, text->n_raw_bytes};
    const str fresh = repair(text, is_last ? 0 : utf8_incomplete_bytes(raw));
    const size_t n_read = match(text, fresh);

    const str was_held = text->held;
    text->held = unsettled(text, is_last);
    const size_t n_final = was_held.len + n_read - text->held.len;
    const size_t n_from_held = size_min(n_final, was_held.len);
    memcpy(out, was_held.ptr, n_from_held);
    memcpy(out + n_from_held, fresh.ptr, n_final - n_from_held);
    return n_final;
}

size_t reply_text_add(reply_text *text, str piece, char *out) {
    return release(text, piece, false, out);
}

size_t reply_text_finish(reply_text *text, char *out) {
    const size_t n_bytes = release(text, STR(""), true, out);
    for (size_t i = 0; i < text->n_stops; i++) {
        text->stops[i].n_matched = 0;
    }
    return n_bytes;
}

bool reply_text_stopped(const reply_text *text, size_t *stop_index) {
    if (text->found != NULL) {
        *stop_index = text->found->index;
    }
    return text->found != NULL;
}
