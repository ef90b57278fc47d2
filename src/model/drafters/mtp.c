/* mtp.c: the head for multi-token prediction of Qwen, GLM, DeepSeek and Nemotron. It is
 * the block after the model's last, in the model's file or alone in one like it.
 *
 *   x = eh_proj . [enorm(embedding); hnorm(feature)], then one layer of attention
 *   extra = norm(x);   logits = head . extra
 *
 * With residual streams, the feature and the extra are the streams before their last mix, and each
 * goes through eh_proj on its own. */
#include "model/drafters/draft_build.h"

static void emit_input(draft_build *n, size_t layer) {
    const decoder *d = &n->d;
    const operand embedding = decoder_scratch(d, 0, d->residual.width);
    const operand feature = decoder_scratch_after(d, embedding, embedding.width);
    draft_build_emit_target_embedding(n, embedding);
    draft_build_emit_input(n, feature);
    decoder_emit_norm(d, layer, "nextn.enorm", into(embedding), embedding);
    decoder_emit_norm(d, layer, "nextn.hnorm", into(feature), feature);
    decoder_emit_matmul(d, layer, "nextn.eh_proj", into(d->residual),
                        decoder_scratch(d, 0, 2 * embedding.width));
    decoder_emit_norm(d, layer, "attn_norm", into(d->normed), d->residual);
}

static void emit_stream_inputs(draft_build *n, size_t layer) {
    const decoder *d = &n->d;
    const size_t width = d->residual.width;
    const operand embedding = decoder_scratch(d, 0, width);
    const operand beside = decoder_scratch_after(d, embedding, width);
    const operand feature = decoder_scratch_after(d, beside, d->streams.width);
    draft_build_emit_target_embedding(n, embedding);
    draft_build_emit_input(n, feature);
    decoder_emit_norm(d, layer, "nextn.enorm", into(embedding), embedding);
    if (n->style.hyper_connections) {
        builder_emit(n->b, decoder_norm_op(d, layer, "nextn.hnorm", into(feature), feature, width));
    } else {
        streams_emit_norm(d, layer, "nextn.hnorm", feature, feature);
    }
    for (size_t offset = 0; offset < feature.width && builder_ok(n->b); offset += width) {
        decoder_emit_gather(d, beside, (operand){feature.buffer, feature.offset + offset, width}, 1,
                            0);
        decoder_emit_matmul(d, layer, "nextn.eh_proj",
                            into((operand){d->streams.buffer, offset, width}),
                            decoder_scratch(d, 0, 2 * width));
    }
}

static void emit_with_streams(draft_build *n, size_t layer) {
    decoder *d = &n->d;
    draft_build_check_fit(n, "streams as wide as", d->streams.width, n->outline->streams.width);
    emit_stream_inputs(n, layer);
    streams_emit_layer(d, layer);
    streams_emit_mix(d, layer, "nextn.hc_head", false);
    draft_build_emit_logits(n, n->outline->head);
    builder_set_extra(n->b, d->streams);

    builder_begin_pass(n->b, PASS_CONTEXT);
    emit_stream_inputs(n, layer);
    streams_emit_caching(d, layer);
}

/* DeepSeek V4's is in a file of its own, whose last mix is the head's. */
static void emit_with_hyper_connections(draft_build *n, size_t layer) {
    decoder *d = &n->d;
    draft_build_check_fit(n, "streams as wide as", d->streams.width, n->outline->streams.width);
    emit_stream_inputs(n, layer);
    hyper_connections_emit_layer(d, layer);
    hyper_connections_emit_output(d);
    decoder_emit_norm(d, layer, "nextn.shared_head_norm", into(d->normed), d->residual);
    draft_build_emit_logits(n, n->outline->head);
    builder_set_extra(n->b, d->streams);

    builder_begin_pass(n->b, PASS_CONTEXT);
    emit_stream_inputs(n, layer);
    hyper_connections_emit_input(d, layer);
    compressed_attention_emit_caching(d, layer);
}

void mtp_build(draft_build *n) {
    builder *b = n->b;
    decoder *d = &n->d;
    const size_t n_blocks = builder_count(b, "block_count", NO_LAYER, 0);
    const size_t n_heads = builder_count(b, "nextn_predict_layers", NO_LAYER, 0);
    const size_t layer = n->target_facts->n_layers;
    draft_build_check_fit(n, "a layer count of", n_blocks - size_min(n_heads, n_blocks), layer);
    n->draft.kind = DRAFT_MODEL_MTP;
    n->style = n->outline->style;
    n->style.recurrent = false;
    draft_build_start(n, layer + 1);
    /* A file of its own repeats the model's embedding and head. */
    builder_skip_rest(b);
    if (n->style.streams) {
        emit_with_streams(n, layer);
        return;
    }
    if (n->style.compressed) {
        emit_with_hyper_connections(n, layer);
        return;
    }

    emit_input(n, layer);
    decoder_emit_branches(d, layer);
    decoder_emit_norm(d, layer, "nextn.shared_head_norm", into(d->normed), d->residual);
    draft_build_emit_logits(n, n->outline->head);
    builder_set_extra(b, d->normed);

    builder_begin_pass(b, PASS_CONTEXT);
    emit_input(n, layer);
    attention_emit_caching(d, layer);
}
