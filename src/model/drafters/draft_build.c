/* draft_build.c: a drafter's sizes, taps, embedding and head, checked against its target. */
#include "model/drafters/draft_build.h"

#include "model/families/gemma.h"

/* Embeddings are padded to round sizes, and converters may drop the padding. */
enum { MAX_PADDING_TOKENS = 1024 };

static void refuse_other_variants(builder *b, const decoder_style *style) {
    static const char *const keys[] = {"attention.value_scale", "attention.rope_pattern",
                                       "attention.kv_lora_rank", "hyper_connection.count",
                                       "dflash.backbone_rotary_base"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (value_is_set(builder_key(b, keys[i])) && !style->has_mtp) {
            builder_fail(b, ERROR_UNSUPPORTED, "a drafter with %s is not supported", keys[i]);
        }
    }
    if (style->mask != MASK_SOURCE &&
        builder_count_or_zero(b, "attention.shared_kv_layers", NO_LAYER) > 0) {
        builder_fail(b, ERROR_UNSUPPORTED, "a drafter whose layers share keys is not supported");
    }
}

static activation_kind read_activation(builder *b, activation_kind usual) {
    const value name = builder_key(b, "hidden_activation");
    if (value_is_text(name, "gelu") || value_is_text(name, "gelu_pytorch_tanh")) {
        return ACTIVATION_GELU;
    }
    if (value_is_text(name, "silu")) {
        return ACTIVATION_SILU;
    }
    if (value_is_set(name)) {
        builder_fail(b, ERROR_UNSUPPORTED, "activation \"%.64s\" is not supported",
                     name.kind == VALUE_STRING ? name.string.ptr : value_kind_name(name));
    }
    return usual;
}

decoder_style draft_build_read_style(builder *b) {
    decoder_style style = {.activation = ACTIVATION_SILU, .gated = true};
    if (builder_peek(b, 0, "post_ffw_norm") != NULL) {
        style = gemma4_style();
        style.local_heads = style.experts = false;
        style.window_period = 0;
    }
    style.head_norms = builder_peek(b, 0, "attn_q_norm") != NULL;
    style.sinks = builder_peek(b, 0, "attn_sinks") != NULL;
    style.activation = read_activation(b, style.activation);
    return style;
}

void draft_build_check_fit(draft_build *n, const char *claim, size_t claimed, size_t actual) {
    if (claimed != actual) {
        builder_fail(n->b, ERROR_INPUT,
                     "this drafter was trained for another model: one with %s %zu, not %zu", claim,
                     claimed, actual);
    }
}

void draft_build_start(draft_build *n, size_t n_layers) {
    builder *b = n->b;
    const model_facts *actual = n->target_facts;
    refuse_other_variants(b, &n->style);
    draft_build_check_fit(n, "a width of",
                          builder_count(b, "target_hidden_size", NO_LAYER, actual->n_embd),
                          actual->n_embd);
    draft_build_check_fit(n, "a layer count of",
                          builder_count(b, "target_block_count", NO_LAYER, actual->n_layers),
                          actual->n_layers);
    const size_t n_vocab = builder_count(b, "vocab_size", NO_LAYER, actual->n_vocab);
    if (size_max(n_vocab, actual->n_vocab) - size_min(n_vocab, actual->n_vocab) >
        MAX_PADDING_TOKENS) {
        draft_build_check_fit(n, "a vocabulary of", n_vocab, actual->n_vocab);
    }
    n->facts.n_layers = n_layers;
    n->facts.n_embd = builder_count(b, "embedding_length", NO_LAYER, 0);
    n->facts.trained_tokens = builder_count(b, "context_length", NO_LAYER, actual->trained_tokens);
    n->d = decoder_start(b, &n->style, &n->facts);
    if (n->style.mask != MASK_SOURCE) {
        attention_prepare(&n->d);
    }
}

static void read_tapped_layers(draft_build *n, value layers) {
    const size_t n_layers = n->target_facts->n_layers;
    for (size_t i = 0; i < n->taps.n_taps; i++) {
        const value layer = value_at(layers, i);
        if (layer.kind != VALUE_INT || layer.integer < 0) {
            builder_fail(n->b, ERROR_INPUT, "tap %zu is not the number of a layer", i);
        } else if ((size_t)layer.integer > n_layers) {
            builder_fail(n->b, ERROR_INPUT,
                         "this drafter was trained for another model: it reads the state after "
                         "%zu layers, and this one has %zu",
                         (size_t)layer.integer, n_layers);
        } else {
            n->taps.layers[i] = (size_t)layer.integer;
        }
    }
}

bool draft_build_read_taps(draft_build *n) {
    builder *b = n->b;
    const size_t width = n->target_facts->n_embd;
    value layers = builder_key(b, "target_layers");
    layers = value_is_set(layers) ? layers : builder_key(b, "extract_layers");
    const tensor_info *fusion = builder_peek(b, NO_LAYER, "fc");
    const size_t n_fused = fusion != NULL ? fusion->dims[0] : width;
    const size_t n_taps = value_is_set(layers) ? value_count(layers) : size_div_up(n_fused, width);
    if (n_taps == 0 || n_taps > MAX_TAPS) {
        builder_fail(b, ERROR_INPUT, "a drafter needs 1 to %d taps, not %zu", MAX_TAPS, n_taps);
        return true;
    }
    if (fusion != NULL && value_is_set(layers) && n_fused % n_taps == 0) {
        draft_build_check_fit(n, "a width of", n_fused / n_taps, width);
    }
    n->taps.n_taps = n_taps;
    n->taps.epsilon = n->d.epsilon;
    n->taps.fusion = builder_projection(b, NO_LAYER, "fc", n_taps * width, n->facts.n_embd);
    if (value_is_set(layers)) {
        read_tapped_layers(n, layers);
    }
    return value_is_set(layers);
}

const tensor_info *draft_build_read_table(draft_build *n, const char *name, size_t width) {
    const tensor_info *table = builder_peek(n->b, NO_LAYER, name);
    const size_t n_vocab = n->target_facts->n_vocab;
    const size_t n_rows = table != NULL ? table->dims[1] : n_vocab;
    if (n_rows < n_vocab || n_rows > n_vocab + MAX_PADDING_TOKENS) {
        draft_build_check_fit(n, "a vocabulary of", n_rows, n_vocab);
    }
    return builder_weight(n->b, NO_LAYER, name, width, n_rows);
}

static void emit_embedding(draft_build *n, operand dst, const tensor_info *table, float scale) {
    builder_emit(n->b, (op){OP_EMBED, dst, dst, .embed = {table, NULL, scale}});
}

void draft_build_emit_target_embedding(draft_build *n, operand dst) {
    draft_build_check_fit(n, "a width of", dst.width, n->target_facts->n_embd);
    emit_embedding(n, dst, n->outline->embedding, n->outline->embedding_scale);
}

void draft_build_emit_embedding(draft_build *n, operand dst) {
    const tensor_info *table = n->outline->embedding;
    if (builder_peek(n->b, NO_LAYER, "token_embd") != NULL) {
        table = draft_build_read_table(n, "token_embd", dst.width);
    } else {
        draft_build_check_fit(n, "a width of", dst.width, n->target_facts->n_embd);
    }
    const bool has_scale = value_is_set(builder_key(n->b, "embedding_scale"));
    emit_embedding(n, dst, table,
                   has_scale ? (float)builder_real(n->b, "embedding_scale", 1)
                             : n->outline->embedding_scale);
}

void draft_build_emit_input(const draft_build *n, operand dst) {
    builder_emit(n->b, (op){.kind = OP_INPUT, .dst = dst, .src = dst});
}

operand draft_build_emit_logits(draft_build *n, projection head) {
    builder *b = n->b;
    n->facts.n_vocab = head.weight != NULL ? head.weight->dims[1] : 1;
    const operand logits = builder_operand(b, builder_add_buffer(b), 0, n->facts.n_vocab);
    builder_emit(b, (op){OP_MATMUL, logits, n->d.normed, .matmul = head});
    builder_set_logits(b, logits);
    return logits;
}

static void read_token_map(draft_build *n, size_t n_logits) {
    const size_t n_vocab = n->target_facts->n_vocab;
    if (model_file_find(n->draft.file, "d2t") == NULL) {
        if (n_logits + size_min(MAX_PADDING_TOKENS, n_vocab / 16) < n_vocab) {
            builder_fail(n->b, ERROR_INPUT,
                         "its head has %zu of the model's %zu tokens, but tensor d2t is missing",
                         n_logits, n_vocab);
        }
        return;
    }
    const float *ids = builder_read_vector(n->b, NO_LAYER, "d2t", n_logits);
    uint32_t *tokens = builder_alloc(n->b, n_logits, sizeof *tokens);
    for (size_t i = 0; i < n_logits && builder_ok(n->b); i++) {
        if (ids[i] >= 0 && ids[i] < (double)n_vocab) {
            tokens[i] = (uint32_t)ids[i];
        } else {
            builder_fail(n->b, ERROR_INPUT, "d2t gives logit %zu to token %.0f, of the model's %zu",
                         i, (double)ids[i], n_vocab);
        }
    }
    n->draft.tokens_of_logits = tokens;
}

operand draft_build_emit_head(draft_build *n) {
    builder *b = n->b;
    const tensor_info *own = builder_peek(b, NO_LAYER, "output");
    float cap = decoder_read_cap(b);
    projection head = n->outline->head;
    if (own != NULL) {
        head = builder_projection(b, NO_LAYER, "output", n->facts.n_embd, own->dims[1]);
    } else {
        draft_build_check_fit(n, "a width of", n->facts.n_embd, n->target_facts->n_embd);
    }
    /* A selector was trained to add to the logits as its own settings make them. */
    const bool follows_target = own == NULL && n->draft.selector.n_candidates == 0;
    cap = cap == 0 && follows_target ? n->outline->cap : cap;
    const operand logits = draft_build_emit_logits(n, head);
    read_token_map(n, logits.width);
    const float factor =
        (float)builder_real(b, "logit_scale", follows_target ? n->outline->logit_scale : 1);
    if (factor != 1) {
        builder_emit(b, (op){OP_SCALE, logits, logits, .scale = {factor, NULL}});
    }
    if (cap != 0) {
        builder_emit(b, (op){OP_SOFTCAP, logits, logits, .cap = cap});
    }
    return logits;
}
