/* draft_model.h: a learned drafter's model, read from its file into a program, and how to drive it.
 *
 * Below, t[i] is a ledger's entry, f[i] the feature that the target keeps for it, and t[n] the
 * anchor: sampled, but not yet run. Positions only ever count relative to each other. */
#pragma once
#include "model/model.h"

typedef enum {
    /* A model of its own. */
    DRAFT_MODEL_STANDALONE,
    /* Row i takes t[i] and f[i - 1], for i from 1, and predicts t[i + 1]. A row past the anchor
     * takes the `extra` of the row before it in place of a feature. */
    DRAFT_MODEL_MTP,
    DRAFT_MODEL_EAGLE3,
    /* As those, but it has no state: every row is at position n, and reads the target's cache. */
    DRAFT_MODEL_ASSISTANT,
    /* PASS_CONTEXT takes f[i] for i < n. PASS_FULL takes one block: t[n], then masks. */
    DRAFT_MODEL_DFLASH,
    /* As DFlash. Then, for each draft in turn, PASS_STATELESS takes the token before it and its
     * row's `extra`. Those logits are added to the row's, and that pass's own `extra`, if it has
     * one, is the logit of the draft's confidence. */
    DRAFT_MODEL_DSPARK,
} draft_model_kind;

enum { MAX_SELECTOR_RANK = 2048, MAX_CANDIDATES = 256 };

/* DFlash2's. A draft is one of the tokens with its row's highest logits, whose scores are
 *
 *   logit + the sum of predecessors[the token before] * the row's extra * successors[token] */
typedef struct {
    size_t n_candidates; /* 0 without a selector */
    const tensor_info *predecessors, *successors;
} draft_selector;

typedef struct {
    draft_model_kind kind;
    const program *prog;
    const model_file *file;
    size_t max_tokens; /* that a model was trained for; SIZE_MAX for the other kinds */
    /* The target's token for each logit. If NULL they are the same, as far as both go. */
    const uint32_t *tokens_of_logits;
    /* Blocks. */
    size_t block_rows;
    uint32_t mask_token;
    bool anchor_predicts; /* row j predicts t[n + j + 1]; otherwise t[n + j], from j = 1 */
    draft_selector selector;
} draft_model;

/* Whether the file has the tensors of an MTP head, usable or not. */
bool draft_model_has_mtp_head(const model_file *file);
/* Whether the model's own file holds a head that drafts. One that cannot be used is logged. */
bool draft_model_is_built_in(const model *m);

/* Opens the drafter at `path`, of whatever kind, or with NULL the built-in one, and checks that it
 * fits the target `m`. `quant` is for a file of floats only. The target's program is replaced by
 * one that keeps the features which the drafter needs and gives the same logits, so call this at
 * most once, before anything else takes that program. The result lives as long as the target. */
MUST_USE error_code draft_model_open(model *m, const char *path, const char *quant,
                                     const draft_model **out, error_info *err);
