/* eagle3.c: EAGLE-3, one layer whose attention reads both a token and a feature.
 *
 *   x = feature + attention([norm(embedding); norm(feature)]);   x += feed_forward(norm(x))
 *   extra = x;   logits = head . norm(x) */
#include "model/drafters/draft_build.h"

enum { N_USUAL_TAPS = 3 };

static void read_taps(draft_build *n) {
    const size_t n_layers = n->target_facts->n_layers;
    tap_spec *taps = &n->taps;
    if (!draft_build_read_taps(n)) {
        if (taps->n_taps != N_USUAL_TAPS || n_layers < 3) {
            builder_fail(n->b, ERROR_INPUT,
                         "the file does not say which %zu of the model's %zu layers it reads",
                         taps->n_taps, n_layers);
            return;
        }
        taps->layers[0] = 2;
        taps->layers[1] = n_layers / 2;
        taps->layers[2] = n_layers - 3;
    }
    if (builder_flag(n->b, "norm_before_fc", false)) {
        taps->input_norm = builder_weight(n->b, NO_LAYER, "enc.output_norm",
                                          taps->n_taps * n->target_facts->n_embd, 1);
    }
}

static void emit_input(draft_build *n) {
    const decoder *d = &n->d;
    const size_t width = d->residual.width;
    const operand embedding = {d->attended.buffer, 0, width};
    const operand normed = {d->attended.buffer, width, width};
    draft_build_emit_embedding(n, embedding);
    draft_build_emit_input(n, d->residual);
    decoder_emit_norm(d, 0, "attn_norm", into(embedding), embedding);
    decoder_emit_norm(d, 0, "attn_norm_2", into(normed), d->residual);
    if (builder_flag(n->b, "norm_before_residual", false)) {
        decoder_emit_gather(d, d->residual, normed, 1, 0);
    }
}

void eagle3_build(draft_build *n) {
    builder *b = n->b;
    decoder *d = &n->d;
    const size_t n_layers = builder_count(b, "block_count", NO_LAYER, 0);
    if (n_layers != 1) {
        builder_fail(b, ERROR_UNSUPPORTED, "EAGLE-3 with %zu layers is not supported", n_layers);
    }
    n->draft.kind = DRAFT_MODEL_EAGLE3;
    n->style = draft_build_read_style(b);
    /* A GGUF orders Q and K as it does Llama's; a folder's are left as they are. */
    n->style.pairing = builder_flag(b, "rope.pairs_halves", false) ? ROPE_HALVES : ROPE_ADJACENT;
    draft_build_start(n, 1);
    read_taps(n);
    d->attended = builder_operand(b, builder_add_buffer(b), 0, 2 * d->residual.width);

    emit_input(n);
    decoder_emit_branches(d, 0);
    decoder_emit_norm(d, NO_LAYER, "output_norm", into(d->normed), d->residual);
    draft_build_emit_head(n);
    builder_set_extra(b, d->residual);

    builder_begin_pass(b, PASS_CONTEXT);
    emit_input(n);
    attention_emit_caching(d, 0);
}
