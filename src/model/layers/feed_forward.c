/* feed_forward.c: the ops of a dense feed-forward, of routed experts and of a shared one. */
#include <float.h>

#include "model/layers/decoder.h"

enum { MAX_EXPERTS = 1 << 24 }; /* a route holds their indices as floats */

typedef struct {
    const char *gate, *up, *down;
} matrix_names;

static const matrix_names DENSE = {"ffn_gate", "ffn_up", "ffn_down"};
static const matrix_names SHARED = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"};

/* The key holds one number, or one for each layer. That of the experts is the others' fallback. */
static float read_limit(const decoder *d, size_t layer, bool of_experts) {
    const bool has_own = !of_experts && value_is_set(builder_key(d->b, "swiglu_clamp_shexp"));
    const char *key = has_own ? "swiglu_clamp_shexp" : "swiglu_clamp_exp";
    const value all = builder_key(d->b, key);
    double limit = 0;
    if (d->style->clamped && value_is_set(all) &&
        !(value_to_double(all.kind == VALUE_LIST ? value_at(all, layer) : all, &limit) &&
          limit >= 0 && limit <= FLT_MAX)) {
        builder_fail(d->b, ERROR_INPUT, "%s has no limit of 0 or more for layer %zu", key, layer);
        return 0;
    }
    return (float)limit;
}

static void emit_one(const decoder *d, size_t layer, const matrix_names *names, size_t n_hidden,
                     destination to) {
    const size_t n_embd = d->residual.width;
    op o = {OP_FEED_FORWARD,
            to.dst,
            d->normed,
            to.accumulate,
            d->style->overflows_f16,
            .feed_forward = {.activation = d->style->activation}};
    o.feed_forward.limit = read_limit(d, layer, false);
    if (d->style->gated) {
        o.feed_forward.gate = builder_projection(d->b, layer, names->gate, n_embd, n_hidden);
    }
    o.feed_forward.up = builder_projection(d->b, layer, names->up, n_embd, n_hidden);
    o.feed_forward.down = builder_projection(d->b, layer, names->down, n_hidden, n_embd);
    builder_emit(d->b, o);
}

void feed_forward_emit_dense(const decoder *d, size_t layer, destination to) {
    emit_one(d, layer, &DENSE, builder_count(d->b, "feed_forward_length", layer, 0), to);
}

/* Older files have no key for the width of an expert, so its last matrix stands in. */
static size_t read_hidden_width(builder *b, size_t layer, const char *key, const char *down) {
    const size_t width = builder_count_or_zero(b, key, layer);
    const tensor_info *tensor = builder_peek(b, layer, down);
    return width == 0 && tensor != NULL ? tensor->dims[0] : width;
}

operand feed_forward_emit_router(const decoder *d, size_t layer, operand src) {
    const operand scores = decoder_scratch(d, 0, builder_count(d->b, "expert_count", NO_LAYER, 0));
    decoder_emit_matmul(d, layer, "ffn_gate_inp", into(scores), src);
    return scores;
}

static route_function read_route_function(const decoder *d) {
    static const route_function functions[] = {ROUTE_SOFTMAX, ROUTE_SIGMOID,
                                               ROUTE_SOFTMAX_OF_CHOSEN, ROUTE_SQRT_SOFTPLUS};
    const size_t number = builder_count_or_zero(d->b, "expert_gating_func", NO_LAYER);
    if (number > COUNT_OF(functions)) {
        builder_fail(d->b, ERROR_UNSUPPORTED, "expert_gating_func %zu is not supported", number);
    } else if (number > 0) {
        return functions[number - 1];
    }
    return d->style->sigmoid_routing ? ROUTE_SIGMOID : ROUTE_SOFTMAX;
}

static void read_groups(builder *b, op *route) {
    const size_t n_experts = route->src.width;
    const size_t n_groups = builder_count_or_zero(b, "expert_group_count", NO_LAYER);
    const size_t n_kept =
        n_groups > 1 ? builder_count(b, "expert_group_used_count", NO_LAYER, 0) : n_groups;
    if (n_kept == n_groups) {
        return;
    }
    const size_t width = n_experts / n_groups;
    if (n_kept > n_groups || n_experts % n_groups != 0 || width < 2 ||
        n_kept * width < route->dst.width / 2) {
        builder_fail(b, ERROR_INPUT, "a token cannot use %zu of %zu experts from %zu of %zu groups",
                     route->dst.width / 2, n_experts, n_kept, n_groups);
    }
    route->route.n_groups = n_groups;
    route->route.n_groups_used = n_kept;
}

static operand emit_route(const decoder *d, size_t layer, operand scores,
                          const tensor_info *scales) {
    builder *b = d->b;
    const size_t n_used = builder_count(b, "expert_used_count", layer, 0);
    if (n_used > scores.width || scores.width > MAX_EXPERTS) {
        builder_fail(b, ERROR_INPUT, "a token cannot use %zu of %zu experts", n_used, scores.width);
    }
    op o = {OP_ROUTE, decoder_scratch(d, scores.offset + scores.width + 1, 2 * n_used), scores,
            .route = {.function = read_route_function(d)}};
    o.route.bias = builder_bias(b, layer, "exp_probs_b", scores.width);
    read_groups(b, &o);
    o.route.normalised = builder_flag(b, "expert_weights_norm", !d->style->raw_routing);
    o.route.scale = (float)builder_real(b, "expert_weights_scale", 1);
    o.route.scales = scales;
    expert_table_emit(d, layer, &o);
    const bool is_plain = o.route.bias == NULL && o.route.n_groups == 0 && !o.route.is_given;
    if (o.route.function == ROUTE_SOFTMAX_OF_CHOSEN && !is_plain) {
        builder_fail(
            b, ERROR_UNSUPPORTED,
            "a softmax of the chosen experts with a bias, groups or a table is not supported");
    } else if (o.route.function == ROUTE_SOFTMAX && o.route.normalised && is_plain) {
        o.route.function = ROUTE_SOFTMAX_OF_CHOSEN; /* the same, for less work */
    }
    builder_emit(b, o);
    return o.dst;
}

void feed_forward_emit_experts(const decoder *d, size_t layer, operand scores, destination to) {
    builder *b = d->b;
    const size_t n_embd = d->residual.width;
    const size_t n_experts = scores.width;
    const size_t n_hidden =
        read_hidden_width(b, layer, "expert_feed_forward_length", "ffn_down_exps");
    projection down = builder_experts(b, layer, "ffn_down_exps", n_hidden, n_embd, n_experts);
    /* Without a bias after them, these scales cost less as a part of the route's weights. */
    const operand route = emit_route(d, layer, scores, down.bias == NULL ? down.scale : NULL);
    down.scale = down.bias == NULL ? NULL : down.scale;
    op o = {
        OP_EXPERTS,
        to.dst,
        d->normed,
        to.accumulate,
        d->style->experts_overflow_f16,
        .experts = {.activation = d->style->activation, .route = route, .n_used = route.width / 2}};
    o.experts.down = down;
    o.experts.limit = read_limit(d, layer, true);
    if (!d->style->gated) {
        o.experts.up = builder_experts(b, layer, "ffn_up_exps", n_embd, n_hidden, n_experts);
    } else if (builder_peek(b, layer, "ffn_gate_up_exps") != NULL) {
        o.experts.gate = o.experts.up =
            builder_experts(b, layer, "ffn_gate_up_exps", n_embd, 2 * n_hidden, n_experts);
    } else {
        o.experts.gate = builder_experts(b, layer, "ffn_gate_exps", n_embd, n_hidden, n_experts);
        o.experts.up = builder_experts(b, layer, "ffn_up_exps", n_embd, n_hidden, n_experts);
    }
    builder_emit(b, o);
}

void feed_forward_emit_shared(const decoder *d, size_t layer, destination to) {
    emit_one(d, layer, &SHARED,
             read_hidden_width(d->b, layer, "expert_shared_feed_forward_length", SHARED.down), to);
}

/* The ops are in the order that takes the fewest stages: the gate is made beside the scores, and
 * applied beside the next norm. */
static void emit_shared_and_routed(const decoder *d, size_t layer, operand scores, destination to) {
    const operand gate = decoder_scratch_after(d, scores, 1);
    decoder_emit_matmul(d, layer, "ffn_gate_inp_shexp", into(gate), d->normed);
    const operand result = decoder_branch(d, 0);
    feed_forward_emit_shared(d, layer, into(result));
    feed_forward_emit_experts(d, layer, scores, to);
    builder_emit(d->b, (op){OP_GATE, result, gate, .gate = ACTIVATION_SIGMOID});
    decoder_emit_add(d, to.dst, result);
}

void feed_forward_emit(const decoder *d, size_t layer, destination to) {
    if (!d->style->experts ||
        layer < builder_count_or_zero(d->b, "leading_dense_block_count", NO_LAYER)) {
        feed_forward_emit_dense(d, layer, to);
        return;
    }
    const operand scores = feed_forward_emit_router(d, layer, d->normed);
    if (d->style->shared_expert) {
        emit_shared_and_routed(d, layer, scores, to);
        return;
    }
    feed_forward_emit_experts(d, layer, scores, to);
    if (builder_peek(d->b, layer, SHARED.down) != NULL) {
        feed_forward_emit_shared(d, layer, added_to(to.dst));
    }
}
