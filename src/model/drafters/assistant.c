/* assistant.c: Gemma 4's assistant. Its layers make only queries, and each reads the keys
 * and values of the target's last layer of its own kind.
 *
 *   x = pre_projection . [the target's embedding; feature], then the layers
 *   z = norm(x);   logits = its own embedding . z;   extra = post_projection . z
 *
 * Some have centroids, with which their authors score only a part of the vocabulary. All of it is
 * scored here, which gives the same logits for that part. */
#include "model/drafters/draft_build.h"
#include "model/families/gemma.h"

/* Queries must rotate as the cached keys did, so the tables are the target's. */
static void share_attention(draft_build *n) {
    static const char *const width_keys[] = {"attention.key_length", "attention.key_length_swa"};
    const program *source = model_program(n->target);
    for (size_t i = 0; i < COUNT_OF(width_keys); i++) {
        attention_kind kind = n->outline->kinds[i];
        draft_build_check_fit(n, "heads as wide as",
                              builder_count(n->b, width_keys[i], NO_LAYER, kind.head_width),
                              kind.head_width);
        kind.rope = builder_add_rope(n->b, source->ropes[kind.rope]);
        n->d.kinds[i] = kind;
    }
}

void assistant_build(draft_build *n) {
    builder *b = n->b;
    decoder *d = &n->d;
    const size_t target_width = n->target_facts->n_embd;
    if (strcmp(n->target_facts->architecture, FAMILY_GEMMA4.architecture) != 0) {
        builder_fail(b, ERROR_INPUT, "this is an assistant of Gemma 4, but the model is %s",
                     n->target_facts->architecture);
        return;
    }
    draft_build_check_fit(n, "a width of", builder_count(b, "embedding_length_out", NO_LAYER, 0),
                          target_width);
    n->draft.kind = DRAFT_MODEL_ASSISTANT;
    n->style = gemma4_style();
    n->style.mask = MASK_SOURCE;
    draft_build_start(n, builder_count(b, "block_count", NO_LAYER, 0));
    share_attention(n);
    builder_skip_weight(b, NO_LAYER, "rope_freqs");

    const operand embedding = decoder_scratch(d, 0, target_width);
    draft_build_emit_target_embedding(n, embedding);
    draft_build_emit_input(n, decoder_scratch_after(d, embedding, target_width));
    decoder_emit_matmul(d, NO_LAYER, "nextn.pre_projection", into(d->residual),
                        decoder_scratch(d, 0, 2 * target_width));
    for (size_t layer = 0; layer < n->facts.n_layers && builder_ok(b); layer++) {
        decoder_emit_layer(d, layer);
    }
    decoder_emit_norm(d, NO_LAYER, "output_norm", into(d->normed), d->residual);
    const tensor_info *tied = draft_build_read_table(n, "token_embd", d->normed.width);
    const bool is_tied = builder_peek(b, NO_LAYER, "output") == NULL;
    draft_build_emit_logits(
        n, (projection){.weight =
                            is_tied ? tied : draft_build_read_table(n, "output", d->normed.width)});
    const operand next = decoder_scratch(d, 0, target_width);
    decoder_emit_matmul(d, NO_LAYER, "nextn.post_projection", into(next), d->normed);
    builder_set_extra(b, next);
}
