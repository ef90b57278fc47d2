/* choice.c: the names that llama.cpp, BeeLlama and ik_llama.cpp give their drafters. */
#include "draft/control/choice.h"

#include <stdlib.h>

#include "base/str.h"
#include "draft/suffix/suffix.h"

typedef enum { ROLE_NONE, ROLE_AUTO, ROLE_SUFFIX, ROLE_CONTEXT_ONLY, ROLE_LEARNED } role;

static const struct {
    const char *name;
    role role;
    draft_model_kind kind;
    bool is_listed; /* in the message about an unknown name */
} NAMES[] = {
    {"auto", ROLE_AUTO, .is_listed = true},
    {"none", ROLE_NONE, .is_listed = true},
    {"suffix", ROLE_SUFFIX, .is_listed = true},
    {"ngram-simple", ROLE_CONTEXT_ONLY, .is_listed = true},
    {"ngram-cache", .role = ROLE_SUFFIX},
    {"ngram-map-k", .role = ROLE_SUFFIX},
    {"ngram-map-k4v", .role = ROLE_SUFFIX},
    {"ngram-mod", .role = ROLE_SUFFIX},
    {"copyspec", .role = ROLE_SUFFIX},
    {"recycle", .role = ROLE_SUFFIX},
    {"draft-simple", ROLE_LEARNED, DRAFT_MODEL_STANDALONE, true},
    {"draft", ROLE_LEARNED, DRAFT_MODEL_STANDALONE, false},
    {"draft-mtp", ROLE_LEARNED, DRAFT_MODEL_MTP, true},
    {"draft-mtp-adaptive", ROLE_LEARNED, DRAFT_MODEL_MTP, false},
    {"mtp", ROLE_LEARNED, DRAFT_MODEL_MTP, false},
    {"draft-eagle3", ROLE_LEARNED, DRAFT_MODEL_EAGLE3, true},
    {"eagle3", ROLE_LEARNED, DRAFT_MODEL_EAGLE3, false},
    {"draft-dflash", ROLE_LEARNED, DRAFT_MODEL_DFLASH, true},
    {"dflash", ROLE_LEARNED, DRAFT_MODEL_DFLASH, false},
    {"draft-dflash2", ROLE_LEARNED, DRAFT_MODEL_DFLASH, true},
    {"dflash2", ROLE_LEARNED, DRAFT_MODEL_DFLASH, false},
    {"draft-dspark", ROLE_LEARNED, DRAFT_MODEL_DSPARK, true},
    {"dspark", ROLE_LEARNED, DRAFT_MODEL_DSPARK, false},
};

/* Takes what comes before the first of `separators` off `rest`, and the separator too. */
static str take_until(str *rest, const char *separators) {
    size_t n = 0;
    while (n < rest->len && strchr(separators, rest->ptr[n]) == NULL) {
        n++;
    }
    const str head = {rest->ptr, n};
    n += n < rest->len;
    *rest = (str){rest->ptr + n, rest->len - n};
    return str_trim(head);
}

static int shown_bytes(str text) {
    return (int)size_min(text.len, 100);
}

/* `*settings` is where the keys that follow it go, or NULL. */
static error_code read_name(str name, drafter_choice *c, drafter_settings **settings,
                            error_info *err) {
    if (str_is(name, "draft-lilicorr")) {
        return error_set(err, ERROR_INPUT, "LiliCorr drafters are not supported");
    }
    size_t i = 0;
    while (i < COUNT_OF(NAMES) && !str_equal(name, str_from(NAMES[i].name))) {
        i++;
    }
    if (i == COUNT_OF(NAMES)) {
        error_format(err, "unknown drafter \"%.*s\"; the choices are", shown_bytes(name), name.ptr);
        for (i = 0; i < COUNT_OF(NAMES); i++) {
            if (NAMES[i].is_listed) {
                error_format(err, "%s%s %s", err->message, i > 0 ? "," : "", NAMES[i].name);
            }
        }
        return ERROR_INPUT;
    }
    const role r = NAMES[i].role;
    c->keeps_no_replies |= r == ROLE_CONTEXT_ONLY;
    c->wants_matching |= r != ROLE_NONE && r != ROLE_LEARNED;
    c->wants_learned |= r == ROLE_AUTO || r == ROLE_LEARNED;
    if (r == ROLE_LEARNED) {
        c->learned_name = NAMES[i].name;
        c->kind = NAMES[i].kind;
    }
    *settings = r == ROLE_LEARNED ? &c->learned : r >= ROLE_SUFFIX ? &c->matching : NULL;
    return ERROR_NONE;
}

/* `text` lies in a C string, and ends at a comma or at the end. */
static error_code read_number(str key, str text, double highest, double *out, error_info *err) {
    char *end = NULL;
    *out = strtod(text.ptr, &end);
    if (text.len > 0 && end == text.ptr + text.len && *out >= 0 && *out <= highest) {
        return ERROR_NONE;
    }
    return error_set(err, ERROR_INPUT,
                     "the drafter's %.*s is \"%.*s\", but must be from 0 to %.10g",
                     shown_bytes(key), key.ptr, shown_bytes(text), text.ptr, highest);
}

static error_code read_setting(str pair, drafter_settings *s, error_info *err) {
    const str key = take_until(&pair, "=");
    const str text = str_trim(pair);
    double number = 0;
    if (s == NULL) {
        return error_set(err, ERROR_INPUT, "\"%.*s\" must follow the name of one drafter",
                         shown_bytes(key), key.ptr);
    }
    if (str_equal(key, STR("n_max"))) {
        TRY(read_number(key, text, INT32_MAX, &number, err));
        s->max_tokens = (size_t)number;
    } else if (str_equal(key, STR("n_min"))) {
        TRY(read_number(key, text, DRAFT_MAX_TOKENS, &number, err));
        s->min_tokens = (size_t)number;
    } else if (str_equal(key, STR("p_min"))) {
        TRY(read_number(key, text, 1, &number, err));
        s->min_confidence = (float)number;
    } else if (str_equal(key, STR("cross_ctx"))) {
        TRY(read_number(key, text, INT32_MAX, &number, err));
        s->context_tokens = (size_t)number;
    } else if (!str_starts_with(key, STR("ngram_")) && !str_starts_with(key, STR("suffix_"))) {
        /* Those tune another program's matching, and ours learns what they would set. */
        return error_set(err, ERROR_INPUT,
                         "unknown drafter setting \"%.*s\"; the choices are n_max, n_min, p_min, "
                         "cross_ctx",
                         shown_bytes(key), key.ptr);
    }
    return ERROR_NONE;
}

error_code drafter_choice_read(const char *names, drafter_choice *out, error_info *err) {
    drafter_choice c = {.matching.max_tokens = SIZE_MAX, .learned.max_tokens = SIZE_MAX};
    drafter_settings *settings = NULL;
    str rest = str_from(names != NULL ? names : "none");
    do {
        const str word = take_until(&rest, ",:");
        TRY(memchr(word.ptr, '=', word.len) != NULL ? read_setting(word, settings, err)
                                                    : read_name(word, &c, &settings, err));
    } while (rest.len > 0);
    *out = c;
    return ERROR_NONE;
}

static void add(drafter_list *list, drafter *d, const drafter_settings *settings) {
    if (d != NULL) {
        d->max_tokens = size_min(d->max_tokens, settings->max_tokens);
        d->min_tokens = settings->min_tokens;
        d->min_confidence = settings->min_confidence;
        list->items[list->count++] = d;
    }
}

error_code drafter_list_create(const drafter_choice *choice, drafter *learned, drafter_list *out,
                               error_info *err) {
    drafter *matching = NULL;
    const size_t history_tokens = choice->keeps_no_replies ? 0 : SUFFIX_HISTORY_TOKENS;
    const error_code code =
        choice->wants_matching ? suffix_drafter_create(history_tokens, &matching, err) : ERROR_NONE;
    drafter_list list = {0};
    add(&list, matching, &choice->matching);
    add(&list, learned, &choice->learned);
    if (code != ERROR_NONE) {
        drafter_list_destroy(&list);
        return code;
    }
    *out = list;
    return ERROR_NONE;
}

void drafter_list_destroy(drafter_list *list) {
    while (list->count > 0) {
        drafter *d = list->items[--list->count];
        d->verbs->destroy(d);
    }
}
