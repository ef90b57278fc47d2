/* draft_build.h: the kinds of drafter that read their target, and the pieces that they share.
 * As with a family, the builder's first failure sticks. Names are those of llama.cpp's files. */
#pragma once
#include "model/drafters/draft_model.h"
#include "model/drafters/taps.h"
#include "model/layers/decoder.h"

typedef struct {
    builder *b;
    const model *target;
    const model_facts *target_facts;
    const decoder_outline *outline; /* the target's */
    draft_model draft;
    tap_spec taps;
    decoder_style style;
    model_facts facts; /* `n_vocab` counts its logits */
    decoder d;
} draft_build;

void mtp_build(draft_build *n);
void assistant_build(draft_build *n);
void eagle3_build(draft_build *n);
void dflash_build(draft_build *n);
size_t dflash_block_rows(builder *b);
/* The decoder needs a branch buffer. The selector reads `d.normed`, and comes before the head. */
void dflash2_emit_layer(decoder *d, size_t layer);
void dflash2_emit_selector(draft_build *n);
/* For a block drafter that has a Markov head, after its other passes. */
void dspark_emit_heads(draft_build *n, operand logits);

/* Llama's, Qwen3's or Gemma 4's layers, as the tensors of the first show. */
decoder_style draft_build_read_style(builder *b);
/* Reads the sizes and starts the decoder, with `n->style`. */
void draft_build_start(draft_build *n, size_t n_layers);
/* `claim` is what the file says that the target has: "a width of". */
void draft_build_check_fit(draft_build *n, const char *claim, size_t claimed, size_t actual);

/* Reads `target_layers` and the matrix that fuses them. False, leaving the layers for the caller to
 * choose, if the file lists none. */
bool draft_build_read_taps(draft_build *n);

/* A table of a row for each of the target's tokens, or more. */
const tensor_info *draft_build_read_table(draft_build *n, const char *name, size_t width);
/* With the target's table and scale. */
void draft_build_emit_target_embedding(draft_build *n, operand dst);
/* With the file's own, where it has them. */
void draft_build_emit_embedding(draft_build *n, operand dst);
void draft_build_emit_input(const draft_build *n, operand dst);
/* Both read `d.normed`, and return the logits. */
operand draft_build_emit_logits(draft_build *n, projection head);
/* The file's head, with its map of tokens, scale and cap; without one, the target's. */
operand draft_build_emit_head(draft_build *n);
