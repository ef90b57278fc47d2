/* dflash.c: DFlash, which drafts a block of masked tokens in one pass. Each layer projects
 * the keys and values of the context straight from the features, without its own norm. */
#include <math.h>

#include "model/drafters/draft_build.h"

enum { USUAL_BLOCK_ROWS = 16, MAX_BLOCK_ROWS = 128 };

static void refuse_other_drafters(builder *b) {
    const char *other = NULL;
    if (builder_peek(b, NO_LAYER, "lilicorr.out_head") != NULL) {
        other = "LiliCorr";
    } else if (builder_flag(b, "dflash.laguna", false)) {
        other = "Laguna's DFlash";
    } else if (builder_peek(b, NO_LAYER, "joint_proj") != NULL) {
        other = "DSpark with a recurrent head";
    }
    if (other != NULL) {
        builder_fail(b, ERROR_UNSUPPORTED, "this drafter is %s, which is not supported", other);
    }
}

/* z-lab's windows are causal and those of Muse Glimmer's assistant are not. Neither says so. */
static attention_mask read_mask(const draft_build *n, bool is_second) {
    builder *b = n->b;
    if (!value_is_set(builder_key(b, "attention.causal"))) {
        const bool is_muses = strcmp(n->target_facts->architecture, "muse-glimmer") == 0;
        return is_muses && !is_second ? MASK_BLOCK : MASK_BLOCK_WITHOUT_WINDOW;
    }
    return builder_flag(b, "attention.causal", false) ? MASK_CAUSAL : MASK_BLOCK;
}

/* Without a list, the taps are spread evenly from the second layer's output to the third last's. */
static void read_taps(draft_build *n) {
    const size_t n_layers = n->target_facts->n_layers;
    tap_spec *taps = &n->taps;
    if (!draft_build_read_taps(n)) {
        if (n_layers < 4) {
            builder_fail(n->b, ERROR_INPUT,
                         "the file does not say which of the model's %zu layers it reads",
                         n_layers);
            return;
        }
        taps->layers[0] = taps->n_taps == 1 ? n_layers / 2 + 1 : 2;
        for (size_t i = 1; i < taps->n_taps; i++) {
            const double step = (double)(i * (n_layers - 4)) / (double)(taps->n_taps - 1);
            taps->layers[i] = (size_t)rint(1 + step) + 1;
        }
    }
    taps->norm = builder_weight(n->b, NO_LAYER, "enc.output_norm", n->facts.n_embd, 1);
}

size_t dflash_block_rows(builder *b) {
    return builder_count(b, "block_size", NO_LAYER, USUAL_BLOCK_ROWS);
}

static void read_block(draft_build *n) {
    builder *b = n->b;
    draft_model *draft = &n->draft;
    draft->anchor_predicts =
        builder_flag(b, "sample_from_anchor", draft->kind == DRAFT_MODEL_DSPARK);
    draft->block_rows = dflash_block_rows(b);
    const size_t min_rows = draft->anchor_predicts ? 1 : 2;
    if (draft->block_rows < min_rows || draft->block_rows > MAX_BLOCK_ROWS) {
        builder_fail(b, ERROR_INPUT, "a block needs %zu to %d tokens, not %zu", min_rows,
                     MAX_BLOCK_ROWS, draft->block_rows);
    }
    const value mask = value_get(model_file_metadata(draft->file), "tokenizer.ggml.mask_token_id");
    if (mask.kind != VALUE_INT || mask.integer < 0) {
        builder_fail(b, ERROR_INPUT, "the id of its mask token is missing");
    } else if ((size_t)mask.integer >= n->target_facts->n_vocab) {
        builder_fail(b, ERROR_INPUT,
                     "this drafter was trained for another model: its mask is token %zu, and this "
                     "one has %zu tokens",
                     (size_t)mask.integer, n->target_facts->n_vocab);
    } else {
        draft->mask_token = (uint32_t)mask.integer;
    }
}

void dflash_build(draft_build *n) {
    builder *b = n->b;
    decoder *d = &n->d;
    refuse_other_drafters(b);
    n->draft.kind =
        builder_peek(b, NO_LAYER, "markov_w1") != NULL ? DRAFT_MODEL_DSPARK : DRAFT_MODEL_DFLASH;
    n->style = draft_build_read_style(b);
    const bool is_second =
        n->draft.kind == DRAFT_MODEL_DFLASH && builder_peek(b, NO_LAYER, "selector_hidden") != NULL;
    n->style.mask = read_mask(n, is_second);
    draft_build_start(n, builder_count(b, "block_count", NO_LAYER, 0));
    read_taps(n);
    read_block(n);
    if (is_second) {
        d->branch_buffer = builder_add_buffer(b);
    }

    draft_build_emit_embedding(n, d->residual);
    for (size_t layer = 0; layer < n->facts.n_layers && builder_ok(b); layer++) {
        (is_second ? dflash2_emit_layer : decoder_emit_layer)(d, layer);
    }
    decoder_emit_norm(d, NO_LAYER, "output_norm", into(d->normed), d->residual);
    if (is_second) {
        dflash2_emit_selector(n);
    }
    const operand logits = draft_build_emit_head(n);
    if (n->draft.kind == DRAFT_MODEL_DSPARK) {
        builder_set_extra(b, d->normed);
    }

    builder_begin_pass(b, PASS_CONTEXT);
    d->attended = d->residual;
    draft_build_emit_input(n, d->attended);
    for (size_t layer = 0; layer < n->facts.n_layers && builder_ok(b); layer++) {
        attention_emit_caching(d, layer);
    }

    if (n->draft.kind == DRAFT_MODEL_DSPARK) {
        dspark_emit_heads(n, logits);
    } else { /* only DSpark has a pass in which a confidence head could run */
        builder_skip_weight(b, NO_LAYER, "conf_proj");
        builder_optional(b, NO_LAYER, "conf_proj.bias", 1);
    }
}
