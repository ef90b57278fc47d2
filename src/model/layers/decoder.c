/* decoder.c: the outline of a transformer, and the small ops that its pieces share. */
#include "model/layers/decoder.h"

#include <math.h>

op decoder_norm_op(const decoder *d, size_t layer, const char *name, destination to, operand src,
                   size_t group_width) {
    op o = {OP_NORM, to.dst, src, to.accumulate,
            .norm = {.kind = d->style->norm, .group_width = group_width, .epsilon = d->epsilon}};
    if (name != NULL) {
        o.norm.weight = builder_weight(d->b, layer, name, group_width, 1);
        o.norm.bias = builder_bias(d->b, layer, name, group_width);
    }
    return o;
}

void decoder_emit_norm(const decoder *d, size_t layer, const char *name, destination to,
                       operand src) {
    builder_emit(d->b, decoder_norm_op(d, layer, name, to, src, src.width));
}

void decoder_emit_matmul(const decoder *d, size_t layer, const char *name, destination to,
                         operand src) {
    const projection p = builder_projection(d->b, layer, name, src.width, to.dst.width);
    builder_emit(d->b, (op){OP_MATMUL, to.dst, src, to.accumulate,
                            to.accumulate && d->style->overflows_f16, .matmul = p});
}

void decoder_emit_add(const decoder *d, operand dst, operand src) {
    builder_emit(d->b, (op){OP_SCALE, dst, src, true, .scale = {1, NULL}});
}

void decoder_emit_gather(const decoder *d, operand dst, operand src, size_t n_groups,
                         size_t offset) {
    const operand rest = {src.buffer, src.offset + offset, src.width - offset};
    builder_emit(d->b,
                 (op){OP_COPY, dst, rest, .copy = {dst.width / n_groups, src.width / n_groups}});
}

void decoder_emit_midpoint(const decoder *d, size_t layer) {
    if (layer + 1 == d->facts->n_layers) {
        builder_emit(d->b, (op){.kind = OP_KEEP_OUTPUTS, .dst = d->residual, .src = d->carried});
    }
}

static void emit_usual_branches(decoder *d, size_t layer) {
    if (delta_net_has_layer(d, layer)) {
        delta_net_emit(d, layer, added_to(d->residual));
    } else {
        attention_emit(d, layer, added_to(d->residual));
    }
    decoder_emit_midpoint(d, layer);
    const char *norm = d->style->feed_forward_norm;
    decoder_emit_norm(d, layer, norm != NULL ? norm : "ffn_norm", into(d->normed), d->residual);
    feed_forward_emit(d, layer, added_to(d->residual));
}

void decoder_emit_branches(decoder *d, size_t layer) {
    (d->style->emit_branches != NULL ? d->style->emit_branches : emit_usual_branches)(d, layer);
}

void decoder_emit_layer(decoder *d, size_t layer) {
    if (d->style->hyper_connections) {
        hyper_connections_emit_layer(d, layer);
        return;
    }
    if (d->style->streams) {
        streams_emit_layer(d, layer);
        return;
    }
    decoder_emit_norm(d, layer, "attn_norm", into(d->normed), d->residual);
    decoder_emit_branches(d, layer);
}

/* Writes the facts that the embeddings decide. */
static void emit_embedding(const decoder *d, model_facts *facts, decoder_outline *outline) {
    const tensor_info *tokens = builder_peek(d->b, NO_LAYER, "token_embd");
    facts->n_vocab = tokens != NULL ? tokens->dims[1] : 1;
    const float scale = d->style->scaled_embedding ? sqrtf((float)facts->n_embd) : 0;
    op o = {OP_EMBED, d->residual, d->residual, .embed = {.scale = scale, .takes_images = true}};
    o.embed.tokens = builder_weight(d->b, NO_LAYER, "token_embd", facts->n_embd, facts->n_vocab);
    if (d->style->learned_positions) {
        facts->max_tokens = facts->trained_tokens;
        o.embed.positions =
            builder_weight(d->b, NO_LAYER, "position_embd", facts->n_embd, facts->trained_tokens);
    }
    builder_emit(d->b, o);
    outline->embedding = o.embed.tokens;
    outline->embedding_scale = scale;
}

float decoder_read_cap(builder *b) {
    return (float)builder_real_or_zero(b, "final_logit_softcapping");
}

static void emit_head(const decoder *d, decoder_outline *outline) {
    builder *b = d->b;
    const char *name = builder_peek(b, NO_LAYER, "output") != NULL ? "output" : "token_embd";
    const operand logits = builder_operand(b, builder_add_buffer(b), 0, d->facts->n_vocab);
    if (d->style->hyper_connections) {
        hyper_connections_emit_output(d);
    }
    if (d->style->streams) {
        streams_emit_mix(d, NO_LAYER, "output_hc", false);
    } else {
        decoder_emit_norm(d, NO_LAYER, "output_norm", into(d->normed), d->residual);
    }
    outline->head = builder_projection(b, NO_LAYER, name, d->normed.width, logits.width);
    builder_emit(b, (op){OP_MATMUL, logits, d->normed, .matmul = outline->head});
    outline->logit_scale = d->style->scaled_logits ? (float)builder_real(b, "logit_scale", 0) : 1;
    if (outline->logit_scale != 1) {
        builder_emit(b, (op){OP_SCALE, logits, logits, .scale = {outline->logit_scale, NULL}});
    }
    outline->cap = decoder_read_cap(b);
    if (outline->cap != 0) {
        builder_emit(b, (op){OP_SOFTCAP, logits, logits, .cap = outline->cap});
    }
    builder_set_logits(b, logits);
}

static void refuse_other_variants(builder *b, const decoder_style *style) {
    const value causal = builder_key(b, "attention.causal");
    if (causal.kind == VALUE_BOOL && !causal.boolean) {
        builder_fail(b, ERROR_UNSUPPORTED, "attention that is not causal is not supported");
    }
    const size_t n_experts = builder_count_or_zero(b, "expert_count", NO_LAYER);
    if (n_experts > 0 && !style->experts) {
        builder_fail(b, ERROR_UNSUPPORTED, "a mixture of %zu experts is not supported", n_experts);
    }
}

static void read_facts(builder *b, model_facts *facts) {
    facts->n_embd = builder_count(b, "embedding_length", NO_LAYER, 0);
    facts->trained_tokens = builder_count(b, "context_length", NO_LAYER, 0);
    facts->max_tokens = SIZE_MAX;
    /* The last blocks may be a head that drafts tokens, which is no part of a pass. */
    const size_t n_blocks = builder_count(b, "block_count", NO_LAYER, 0);
    const size_t n_drafting = builder_count_or_zero(b, "nextn_predict_layers", NO_LAYER);
    if (n_drafting >= n_blocks) {
        builder_fail(b, ERROR_INPUT, "%zu of %zu blocks draft tokens, which leaves no layer",
                     n_drafting, n_blocks);
    }
    facts->n_layers = n_blocks - size_min(n_drafting, n_blocks);
    builder_skip_layers(b, facts->n_layers, n_blocks);
}

decoder decoder_start(builder *b, const decoder_style *style, const model_facts *facts) {
    const char *epsilon_key = style->norm == NORM_RMS ? "attention.layer_norm_rms_epsilon"
                                                      : "attention.layer_norm_epsilon";
    decoder d = {.b = b, .style = style, .facts = facts};
    d.epsilon = (float)builder_real(b, epsilon_key, style->epsilon);
    d.residual = d.carried = builder_operand(b, builder_add_buffer(b), 0, facts->n_embd);
    d.normed = d.attended = builder_operand(b, builder_add_buffer(b), 0, facts->n_embd);
    d.scratch_buffer = builder_add_buffer(b);
    if (style->shared_expert || style->emit_branches != NULL || style->emit_mixer != NULL) {
        d.branch_buffer = builder_add_buffer(b);
    }
    if (style->streams) {
        streams_prepare(&d);
    } else if (style->hyper_connections) {
        hyper_connections_prepare(&d);
    }
    return d;
}

static void emit_layers(decoder *d, decoder_outline *outline) {
    /* Each layer has tensors, so those bound the count however large the key is. */
    const char *first_norm = d->style->streams ? "hc_attn_norm" : "attn_norm";
    size_t n_present = 0;
    while (n_present < d->facts->n_layers && builder_peek(d->b, n_present, first_norm) != NULL) {
        n_present++;
    }
    size_t *begins = builder_alloc(d->b, n_present + 1, sizeof *begins);
    for (size_t layer = 0; layer <= d->facts->n_layers && builder_ok(d->b); layer++) {
        begins[layer] = builder_op_count(d->b);
        if (layer < d->facts->n_layers) {
            decoder_emit_layer(d, layer);
        }
        if (d->style->deepstack && layer < MAX_IMAGE_PARTS && layer + 1 < d->facts->n_layers) {
            builder_emit(d->b, (op){OP_IMAGE, d->residual, d->residual, .image_part = layer + 1});
        }
    }
    outline->layer_begins = begins;
}

void decoder_build(builder *b, const decoder_style *style, model_facts *facts) {
    refuse_other_variants(b, style);
    read_facts(b, facts);
    decoder d = decoder_start(b, style, facts);
    decoder_outline outline = {*style, .residual = d.residual, .streams = d.streams};
    attention_prepare(&d);

    emit_embedding(&d, facts, &outline);
    if (style->hyper_connections) {
        streams_emit_copies(&d);
    }
    if (style->emit_prelude != NULL) {
        style->emit_prelude(&d);
    }
    emit_layers(&d, &outline);
    emit_head(&d, &outline);

    memcpy(outline.kinds, d.kinds, sizeof outline.kinds);
    decoder_outline *kept = builder_alloc(b, 1, sizeof *kept);
    if (kept != NULL) {
        *kept = outline;
        facts->outline = kept;
    }
}
