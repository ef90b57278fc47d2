/* specials.c: a sorted array of spellings, walked as a trie: each byte of text narrows a range. */
#include "tokenizer/specials.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"

typedef struct {
    str spelling;
    uint32_t id;
    uint8_t max_origin;
    bool is_control;
} special;

struct specials {
    const vocab_token *tokens;
    special *sorted;
    size_t first[257]; /* those that start with byte b are [first[b], first[b + 1]) */
};

static int compare_specials(const void *left, const void *right) {
    const special *a = left;
    const special *b = right;
    const int order =
        memcmp(a->spelling.ptr, b->spelling.ptr, size_min(a->spelling.len, b->spelling.len));
    if (order != 0) {
        return order;
    }
    if (a->spelling.len != b->spelling.len) {
        return a->spelling.len < b->spelling.len ? -1 : 1;
    }
    return (a->id > b->id) - (a->id < b->id);
}

/* The first of [begin, end) whose byte at `depth` is at least `byte`. All are longer than that. */
static size_t lower_bound(const special *sorted, size_t begin, size_t end, size_t depth,
                          unsigned byte) {
    while (begin < end) {
        const size_t middle = begin + (end - begin) / 2;
        if ((uint8_t)sorted[middle].spelling.ptr[depth] < byte) {
            begin = middle + 1;
        } else {
            end = middle;
        }
    }
    return begin;
}

static bool is_special(const vocab *v, uint32_t id) {
    return v->tokens[id].n_bytes > 0 &&
           (vocab_is_control(v, id) || v->tokens[id].type == TOKEN_USER_DEFINED);
}

const specials *specials_build(arena *mem, const vocab *v) {
    size_t n_specials = 0;
    for (uint32_t id = 0; id < v->n_tokens; id++) {
        n_specials += is_special(v, id);
    }
    specials *set = arena_alloc(mem, 1, sizeof *set);
    special *sorted = arena_alloc(mem, n_specials + 1, sizeof *sorted);
    if (set == NULL || sorted == NULL) {
        return NULL;
    }
    special *next = sorted;
    for (uint32_t id = 0; id < v->n_tokens; id++) {
        if (is_special(v, id)) {
            *next++ = (special){vocab_piece(v, id), id, v->tokens[id].max_origin,
                                vocab_is_control(v, id)};
        }
    }
    qsort(sorted, n_specials, sizeof *sorted, compare_specials);
    set->tokens = v->tokens;
    set->sorted = sorted;
    for (unsigned byte = 0; byte < COUNT_OF(set->first); byte++) {
        set->first[byte] = lower_bound(sorted, 0, n_specials, 0, byte);
    }
    return set;
}

static special_match longest_at(const specials *set, str text, size_t at,
                                const encode_options *options) {
    special_match best = {at, at, TOKEN_NONE};
    size_t begin = set->first[(uint8_t)text.ptr[at]];
    size_t end = set->first[(uint8_t)text.ptr[at] + 1];
    size_t origin = ORIGIN_TEMPLATE;
    /* [begin, end) share their first `depth` bytes with the text, and the shortest sort first. */
    for (size_t depth = 1; begin < end; depth++) {
        if (options->origins != NULL) {
            origin = size_max(origin, options->origins[at + depth - 1]);
        }
        for (; begin < end && set->sorted[begin].spelling.len == depth; begin++) {
            const special *s = &set->sorted[begin];
            if (origin <= s->max_origin && (options->parse_special || !s->is_control)) {
                best = (special_match){at, at + depth, s->id};
            }
        }
        if (at + depth == text.len) {
            break;
        }
        const unsigned byte = (uint8_t)text.ptr[at + depth];
        begin = lower_bound(set->sorted, begin, end, depth, byte);
        end = lower_bound(set->sorted, begin, end, depth, byte + 1);
    }
    return best;
}

/* The length of the character at `offset` if it has Unicode's White_Space, or else 0. */
static size_t white_space_bytes(str text, size_t offset) {
    uint32_t c = 0;
    const size_t n_bytes = utf8_decode(text, offset, &c);
    const utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)c);
    const bool is_space = (c >= '\t' && c <= '\r') || c == 0x85 ||
                          category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
                          category == UTF8PROC_CATEGORY_ZP;
    return is_space ? n_bytes : 0;
}

static special_match with_white_space(const vocab_token *token, str text, size_t from,
                                      special_match match) {
    if (token->lstrip) {
        const str before = str_slice(text, 0, match.begin);
        match.begin = from;
        for (size_t at = from; at < before.len;) {
            const size_t n_bytes = white_space_bytes(before, at);
            at += size_max(n_bytes, 1);
            match.begin = n_bytes > 0 ? match.begin : at;
        }
    }
    while (token->rstrip && match.end < text.len && white_space_bytes(text, match.end) > 0) {
        match.end += white_space_bytes(text, match.end);
    }
    return match;
}

special_match specials_next(const specials *set, str text, size_t from,
                            const encode_options *options) {
    for (size_t at = from; at < text.len; at++) {
        const uint8_t byte = (uint8_t)text.ptr[at];
        if (set->first[byte] < set->first[byte + 1]) {
            const special_match match = longest_at(set, text, at, options);
            if (match.id != TOKEN_NONE) {
                return with_white_space(&set->tokens[match.id], text, from, match);
            }
        }
    }
    return (special_match){text.len, text.len, TOKEN_NONE};
}
