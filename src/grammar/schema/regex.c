/* regex.c: the two matchers, and what their work costs. */
#include "grammar/schema/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/utf8.h"
#include "grammar/schema/derivative.h"

enum {
    STEPS_PER_SOURCE_BYTE = 32,
    STEPS_PER_CASELESS_RANGE = 500000, /* past ASCII: PCRE2 visits each of its characters */
    MAX_HEAP_KIB = 16 << 10,
    MAX_SHOWN_BYTES = 200,
};

typedef struct {
    pattern *tree;    /* or NULL */
    pcre2_code *code; /* once it is needed */
} regex;

typedef struct {
    regex_context *context;
    size_t offset;
} progress;

static error_code refuse_cost(str source, error_info *err) {
    return error_set(err, ERROR_LIMIT, "the pattern '%.*s' takes more steps than the limit",
                     (int)size_min(source.len, MAX_SHOWN_BYTES), source.ptr);
}

static error_code spend(regex_context *context, size_t n_steps, str source, error_info *err) {
    context->n_steps += n_steps;
    return context->n_steps <= context->max_steps ? ERROR_NONE : refuse_cost(source, err);
}

static void *take_memory(size_t n_bytes, void *mem) {
    return arena_alloc(mem, n_bytes, 1);
}

static void keep_memory(void *bytes, void *mem) {
    (void)bytes;
    (void)mem;
}

static size_t count_caseless_ranges(str source) {
    size_t n_ranges = 0;
    bool has_flags = false;
    for (size_t i = 2; i < source.len; i++) {
        has_flags |= source.ptr[i - 2] == '(' && source.ptr[i - 1] == '?' &&
                     strchr(":=!<P", source.ptr[i]) == NULL;
        n_ranges += has_flags && source.ptr[i - 1] == '-' &&
                    (source.ptr[i] == '\\' || (uint8_t)source.ptr[i] > 0x7F);
    }
    return n_ranges;
}

static error_code compile_with_pcre2(regex_context *context, str source, regex *r,
                                     error_info *err) {
    TRY(spend(context, count_caseless_ranges(source) * STEPS_PER_CASELESS_RANGE, source, err));
    pcre2_general_context *heap =
        pcre2_general_context_create(take_memory, keep_memory, context->mem);
    pcre2_compile_context *settings = heap != NULL ? pcre2_compile_context_create(heap) : NULL;
    if (settings == NULL) {
        return error_memory(err);
    }
    pcre2_set_compile_extra_options(settings, PCRE2_EXTRA_ALT_BSUX);
    pcre2_set_max_pattern_length(settings, PATTERN_MAX_BYTES);
    /* ECMA-262's ways, and a callout before each item, which counts the steps. */
    const uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                             PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C |
                             PCRE2_AUTO_CALLOUT | PCRE2_NO_START_OPTIMIZE;
    int fault = 0;
    size_t offset = 0;
    r->code = pcre2_compile((PCRE2_SPTR)source.ptr, source.len, options, &fault, &offset, settings);
    if (r->code != NULL || arena_failed(context->mem)) {
        TRY(r->code != NULL ? ERROR_NONE : error_memory(err));
        size_t n_bytes = 0;
        pcre2_pattern_info(r->code, PCRE2_INFO_SIZE, &n_bytes);
        return spend(context, n_bytes, source, err);
    }
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(fault, cause, sizeof cause);
    return error_set(err, ERROR_INPUT, "the pattern '%.*s': %s",
                     (int)size_min(source.len, MAX_SHOWN_BYTES), source.ptr, (const char *)cause);
}

static error_code find(regex_context *context, str source, regex **out, error_info *err) {
    arena *mem = context->mem;
    TRY(spend(context, 1 + source.len / 64, source, err));
    const value known = value_get_str(context->compiled, source);
    if (value_is_set(known)) {
        *out = known.object;
        return ERROR_NONE;
    }
    TRY(spend(context,
              size_min(source.len, PATTERN_MAX_BYTES) * STEPS_PER_SOURCE_BYTE +
                  pattern_read_steps(source),
              source, err));
    regex *r = *out = arena_alloc(mem, 1, sizeof *r);
    if (r == NULL) {
        return error_memory(err);
    }
    if (pattern_read(mem, source, &r->tree, err) != ERROR_NONE) {
        r->tree = NULL;
        TRY(compile_with_pcre2(context, source, r, err));
    }
    if (!value_is_set(context->compiled)) {
        context->compiled = value_dict_create(mem);
    }
    value_set_str(mem, context->compiled, source, (value){.kind = VALUE_OBJECT, .object = r});
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code regex_compile(regex_context *context, str source, error_info *err) {
    return find(context, source, &(regex *){NULL}, err);
}

/* One item may run over many characters, so the distance counts too. */
static int count_step(pcre2_callout_block *block, void *data) {
    progress *p = data;
    const size_t now = block->current_position;
    p->context->n_steps += 1 + (size_max(now, p->offset) - size_min(now, p->offset)) / 16;
    p->offset = now;
    return p->context->n_steps <= p->context->max_steps ? 0 : PCRE2_ERROR_CALLOUT;
}

static error_code search_with_pcre2(regex_context *context, const regex *r, str source, str text,
                                    bool *is_found, error_info *err) {
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int result = PCRE2_ERROR_NOMEMORY;
    progress p = {context, 0};
    if (limits != NULL && match != NULL) {
        pcre2_set_callout(limits, count_step, &p);
        pcre2_set_heap_limit(limits, MAX_HEAP_KIB);
        result = pcre2_match(r->code, (PCRE2_SPTR)text.ptr, text.len, 0, 0, match, limits);
    }
    pcre2_match_data_free(match);
    pcre2_match_context_free(limits);
    *is_found = result >= 0;
    return result >= PCRE2_ERROR_NOMATCH    ? ERROR_NONE
           : result == PCRE2_ERROR_NOMEMORY ? error_memory(err)
                                            : refuse_cost(source, err);
}

error_code regex_search(regex_context *context, str source, str text, bool *is_found,
                        error_info *err) {
    regex *r = NULL;
    TRY(find(context, source, &r, err));
    TRY(spend(context, 16 + text.len / 16, source, err));
    if (r->tree != NULL) {
        /* Half is left for PCRE2, which is better at long counted repeats. */
        term_store store = {.max_steps = (context->max_steps - context->n_steps) / 2};
        term rest = term_require(&store, TERM_TRUE, r->tree, false);
        pattern_context before = PATTERN_AT_START;
        for (size_t at = 0, n_bytes = 0; at < text.len && rest > TERM_TRUE; at += n_bytes) {
            uint32_t point = 0;
            n_bytes = utf8_decode(text, at, &point);
            rest = term_derive(&store, rest, point, before);
            before = pattern_after(point);
        }
        *is_found = term_may_end(&store, rest, before);
        context->n_steps += store.n_steps;
        term_store_free(&store);
        if (!store.is_exhausted) {
            return ERROR_NONE;
        }
    }
    if (r->code == NULL && compile_with_pcre2(context, source, r, err) != ERROR_NONE) {
        return arena_failed(context->mem) ? error_memory(err) : refuse_cost(source, err);
    }
    return search_with_pcre2(context, r, source, text, is_found, err);
}
