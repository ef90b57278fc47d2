/* dspark.c: the heads that DSpark adds to a DFlash block. With z a row's final state and
 * u = markov_w1[the token before its draft]:
 *
 *   logits = markov_w2 . u, or if gated, markov_w2 . (u * sigmoid(markov_gate . [z; u]))
 *   extra = conf_proj . [z; u], or conf_proj . z */
#include "model/drafters/draft_build.h"

void dspark_emit_heads(draft_build *n, operand logits) {
    builder *b = n->b;
    const decoder *d = &n->d;
    const size_t rank = builder_peek(b, NO_LAYER, "markov_w1")->dims[0];
    const operand z = decoder_scratch(d, 0, d->residual.width);
    const operand u = decoder_scratch_after(d, z, rank);
    const operand both = decoder_scratch(d, 0, z.width + rank);

    builder_begin_pass(b, PASS_STATELESS);
    draft_build_emit_input(n, z);
    builder_emit(b, (op){OP_EMBED, u, u, .embed = {draft_build_read_table(n, "markov_w1", rank)}});
    builder_emit(b, (op){.kind = OP_KEEP_OUTPUTS, .dst = both, .src = both});

    const tensor_info *confidence_head = builder_peek(b, NO_LAYER, "conf_proj");
    if (confidence_head != NULL) {
        const operand confidence = {d->residual.buffer, 0, 1};
        decoder_emit_matmul(d, NO_LAYER, "conf_proj", into(confidence),
                            confidence_head->dims[0] == z.width ? z : both);
        builder_set_extra(b, confidence);
    }
    if (builder_peek(b, NO_LAYER, "markov_gate") != NULL) {
        const operand gate = builder_operand(b, d->normed.buffer, 0, rank);
        decoder_emit_matmul(d, NO_LAYER, "markov_gate", into(gate), both);
        builder_emit(b, (op){OP_GATE, u, gate, .gate = ACTIVATION_SIGMOID});
    }
    decoder_emit_matmul(d, NO_LAYER, "markov_w2", into(logits), u);
}
