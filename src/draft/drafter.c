/* drafter.c: the table of drafters, and the one place where their output is checked. */
#include "draft/drafter.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "draft/ngram.h"

static error_code create_none(drafter **out, error_info *err) {
    (void)err;
    *out = NULL;
    return ERROR_NONE;
}

static const struct {
    const char *name;
    error_code (*create)(drafter **out, error_info *err);
} KINDS[] = {
    {NGRAM_DRAFTER_NAME, ngram_drafter_create},
    {"none", create_none},
};

error_code drafter_create(const char *name, drafter **out, error_info *err) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        if (strcmp(name, KINDS[i].name) == 0) {
            return KINDS[i].create(out, err);
        }
    }
    error_format(err, "unknown drafter \"%.100s\"; the choices are", name);
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        error_format(err, "%s%s %s", err->message, i > 0 ? "," : "", KINDS[i].name);
    }
    return ERROR_INPUT;
}

void drafter_destroy(drafter *d) {
    if (d != NULL) {
        d->verbs->destroy(d);
    }
}

static error_code check(const draft *proposed, size_t max_tokens, size_t n_vocab, error_info *err) {
    if (proposed->n_tokens > max_tokens) {
        return error_set(err, ERROR_INTERNAL, "%zu tokens where %zu were asked for",
                         proposed->n_tokens, max_tokens);
    }
    for (size_t i = 0; i < proposed->n_tokens; i++) {
        if (proposed->tokens[i] >= n_vocab) {
            return error_set(err, ERROR_INTERNAL, "token %" PRIu32 " in a vocabulary of %zu",
                             proposed->tokens[i], n_vocab);
        }
        if (!(proposed->confidences[i] >= 0 && proposed->confidences[i] <= 1)) {
            return error_set(err, ERROR_INTERNAL, "a confidence of %g",
                             (double)proposed->confidences[i]);
        }
    }
    return ERROR_NONE;
}

void drafter_propose(drafter *d, draft_state *state, const ledger *l, size_t max_tokens,
                     size_t n_vocab, draft *out) {
    ASSERT(max_tokens <= DRAFT_MAX_TOKENS);
    out->n_tokens = 0;
    if (max_tokens == 0 || !ledger_follow(l, ledger_count(l), &state->follower)) {
        return;
    }
    error_info err;
    if (d->verbs->propose(d, state, l, max_tokens, out, &err) != ERROR_NONE ||
        check(out, max_tokens, n_vocab, &err) != ERROR_NONE) {
        out->n_tokens = 0;
        if (!state->was_reported) {
            log_write(LOG_WARNING, "dropped a draft from %s: %s", d->name, err.message);
            state->was_reported = true;
        }
    }
}
