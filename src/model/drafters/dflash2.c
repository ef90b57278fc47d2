/* dflash2.c: what DFlash2 adds to DFlash. Each half f of a layer lies between two convolutions over
 * the rows of the block, whose weights depend on the row:
 *
 *   n = norm(x);   [before; after] = conv_proj . n;   x += conv(f(conv(n, before)), after)
 *
 * The block's extra is selector_hidden . its final state, for the selector. */
#include "model/drafters/draft_build.h"

enum { MAX_CONVOLUTION_TAPS = 16 };

/* Emits the first convolution, into `d->normed`, and returns the second, which reads that. */
static op emit_before(decoder *d, size_t layer, const char *norm, const char *base,
                      const char *matrix) {
    builder *b = d->b;
    const size_t width = d->residual.width;
    const size_t n_taps = builder_count(b, "conv_kernel_size", NO_LAYER, 0);
    const size_t group_width = builder_count(b, "conv_group_size", NO_LAYER, 0);
    if (n_taps > MAX_CONVOLUTION_TAPS || width % group_width != 0) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "a convolution over %zu rows, with %zu values in groups of %zu, is not "
                     "supported",
                     n_taps, width, group_width);
        return (op){0};
    }
    const size_t n_terms = n_taps * (width / group_width);
    const operand normed = decoder_scratch(d, 0, width);
    decoder_emit_norm(d, layer, norm, into(normed), d->residual);
    decoder_emit_matmul(d, layer, matrix,
                        into(builder_operand(b, d->branch_buffer, 0, 2 * n_terms)), normed);
    op o = {OP_BLOCK_CONVOLVE, d->normed, normed,
            .block_convolve = {builder_stack(b, layer, base, width, n_taps, 2),
                               .terms = {d->branch_buffer, 0, n_terms},
                               .block_rows = dflash_block_rows(b)}};
    builder_emit(b, o);
    o.dst = d->residual;
    o.src = builder_operand(b, d->branch_buffer, size_round_up(2 * n_terms, 16), width);
    o.accumulate = true;
    o.block_convolve.kernel = 1;
    o.block_convolve.terms.offset = n_terms;
    return o;
}

void dflash2_emit_layer(decoder *d, size_t layer) {
    op after = emit_before(d, layer, "attn_norm", "attn_conv_base", "attn_conv_proj");
    attention_emit(d, layer, into(after.src));
    builder_emit(d->b, after);
    after = emit_before(d, layer, "ffn_norm", "ffn_conv_base", "ffn_conv_proj");
    feed_forward_emit(d, layer, into(after.src));
    builder_emit(d->b, after);
    /* Only now, since each row reads those before it. */
    decoder_emit_midpoint(d, layer);
}

void dflash2_emit_selector(draft_build *n) {
    builder *b = n->b;
    const size_t rank = builder_count(b, "selector_rank", NO_LAYER, 0);
    const size_t n_candidates = builder_count(b, "selector_top_k", NO_LAYER, 0);
    if (n_candidates > MAX_CANDIDATES || rank > MAX_SELECTOR_RANK) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "a selector of rank %zu with %zu candidates is not supported, only up to %d "
                     "and %d",
                     rank, n_candidates, MAX_SELECTOR_RANK, MAX_CANDIDATES);
    }
    n->draft.selector.n_candidates = n_candidates;
    n->draft.selector.predecessors = draft_build_read_table(n, "selector_predecessor", rank);
    n->draft.selector.successors = draft_build_read_table(n, "selector_successor", rank);
    const operand extra = decoder_scratch(&n->d, 0, rank);
    decoder_emit_matmul(&n->d, NO_LAYER, "selector_hidden", into(extra), n->d.normed);
    builder_set_extra(b, extra);
}
