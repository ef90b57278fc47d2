/* dry.h: finds the tokens that would prolong a repetition, for the DRY penalty.
 *
 * It remembers nothing between rows: each search reads the entries that it is given. */
#pragma once
#include "ledger/ledger.h"
#include "lockstep.h"
#include "tokenizer/tokenizer.h"

enum {
    DRY_MAX_LENGTH = 2048, /* longer repetitions count as this long */
    DRY_MAX_BREAKERS = 256,
    DRY_MAX_BREAKER_BYTES = 256,
};

typedef struct dry dry;

typedef struct {
    size_t n_vocab;
    size_t window;     /* the last entries that are searched */
    size_t min_length; /* of a repetition that counts */
    /* No repetition reaches back past one of these texts. NULL: a newline, ':', '"' and '*'. */
    const ls_text *breakers;
    size_t n_breakers;
    const tokenizer *tok; /* borrowed; NULL: there are no breakers */
} dry_options;

typedef struct {
    uint32_t token;
    uint32_t length; /* of the longest end of the text that this token has followed before */
} dry_repeat;

MUST_USE error_code dry_create(const dry_options *options, dry **out, error_info *err);
void dry_destroy(dry *d);

/* For the ledger's entries and then `drafts`. The next search overwrites the list. It takes time
 * linear in the window, and never allocates. */
size_t dry_search(dry *d, const ledger *l, const ledger_entry *drafts, size_t n_drafts,
                  const dry_repeat **out);
