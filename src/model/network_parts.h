/* network_parts.h: the kinds of drafter that read their target, and the pieces that they share.
 * As with a family, the builder's first failure sticks. Names are those of llama.cpp's files. */
#pragma once
#include "model/decoder.h"
#include "model/network.h"
#include "model/taps.h"

typedef struct {
    builder *b;
    const model *target;
    const model_facts *target_facts;
    const decoder_outline *outline; /* the target's */
    network net;
    tap_plan taps;
    decoder_style style;
    model_facts facts; /* `n_vocab` counts its logits */
    decoder d;
} network_build;

void mtp_build(network_build *n);
void assistant_build(network_build *n);
void eagle3_build(network_build *n);
void dflash_build(network_build *n);
/* For a block drafter that has a Markov head, after its other passes. */
void dspark_emit_heads(network_build *n, operand logits);

/* Llama's, Qwen3's or Gemma 4's layers, as the tensors of the first show. */
decoder_style network_read_style(builder *b);
/* Reads the sizes and starts the decoder, with `n->style`. */
void network_start(network_build *n, size_t n_layers);
/* `claim` is what the file says that the target has: "a width of". */
void network_check_fit(network_build *n, const char *claim, size_t claimed, size_t actual);

/* Reads `target_layers` and the matrix that fuses them. False, leaving the layers for the caller to
 * choose, if the file lists none. */
bool network_read_taps(network_build *n);

/* A table of a row for each of the target's tokens, or more. */
const tensor_info *network_read_table(network_build *n, const char *name, size_t width);
/* With the target's table and scale. */
void network_emit_target_embedding(network_build *n, operand dst);
/* With the file's own, where it has them. */
void network_emit_embedding(network_build *n, operand dst);
void network_emit_input(const network_build *n, operand dst);
/* Both read `d.normed`, and return the logits. */
operand network_emit_logits(network_build *n, projection head);
/* The file's head, with its map of tokens, scale and cap; without one, the target's. */
operand network_emit_head(network_build *n);
