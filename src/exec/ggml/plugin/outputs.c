/* outputs.c: what a step sends back: whole rows of logits, or only the best of each.
 *
 * The whole rows then stay in the scratch buffer, from which one can be fetched until the
 * network's next graph runs. */
#include "exec/ggml/plugin/graph_cache.h"

enum { MIN_VOCAB_PER_BEST = 4, N_PROBE_TENSORS = 8 };

size_t outputs_bytes(const network *net) {
    const program *prog = net->l->prog;
    size_t extra_width = 0;
    for (pass_kind kind = 0; kind < PASS_COUNT; kind++) {
        extra_width = size_max(extra_width, prog->passes[kind].extra.width);
    }
    const size_t width = prog->logits.width + extra_width + 2 * (size_t)MAX_BEST_LOGITS + 1;
    return net->l->limits.max_step_logits * width * sizeof(float);
}

static size_t output_device(const network *net, pass_kind kind) {
    return net->l->places[net->l->prog->passes[kind].op_end - 1].device;
}

/* A row's sum is finite only if all its logits are. */
static void pick_best(step_graphs *p) {
    tensor *logits = p->logits;
    tensor *columns = ggml_reshape_3d(p->ctx, logits, 1, logits->ne[0], logits->ne[1]);
    p->best_tokens = ggml_top_k(p->ctx, logits, (int)p->shape.n_best);
    p->best_values = ggml_get_rows(p->ctx, columns, p->best_tokens);
    p->sums = ggml_sum_rows(p->ctx, logits);
}

void outputs_build_best(step_graphs *p, struct ggml_cgraph *graph) {
    pick_best(p);
    tensor *const nodes[] = {p->best_tokens, p->best_values, p->sums};
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        ggml_set_output(nodes[i]);
        ggml_build_forward_expand(graph, nodes[i]);
    }
}

size_t outputs_count_best(const network *net) {
    const size_t n_vocab = net->l->prog->logits.width;
    step_graphs probe = {.shape.n_best = size_min(n_vocab / MIN_VOCAB_PER_BEST, MAX_BEST_LOGITS)};
    if (probe.shape.n_best == 0) {
        return 0;
    }
    probe.ctx = ggml_init((struct ggml_init_params){
        .mem_size = N_PROBE_TENSORS * ggml_tensor_overhead(), .no_alloc = true});
    probe.logits = ggml_new_tensor_2d(probe.ctx, GGML_TYPE_F32, (int64_t)n_vocab,
                                      (int64_t)net->l->limits.max_step_logits);
    pick_best(&probe);
    ggml_backend_t backend = net->set->backends[output_device(net, PASS_FULL)];
    const bool is_able = ggml_backend_supports_op(backend, probe.best_tokens) &&
                         ggml_backend_supports_op(backend, probe.best_values) &&
                         ggml_backend_supports_op(backend, probe.sums);
    ggml_free(probe.ctx);
    return is_able ? probe.shape.n_best : 0;
}

bool outputs_want_best(const network *net, const batch_item *items, size_t n_items) {
    if (items->item.holds_logits && items->item.pass == PASS_FULL) {
        return false;
    }
    size_t n_rows = 0;
    for (const batch_item *b = items; b < items + n_items; b++) {
        if (b->item.n_logits > 0 && !b->item.wants_best) {
            return false;
        }
        n_rows += b->item.n_logits;
    }
    /* The target's lone row crosses a bus in about the time of top-k's dozen launches. So plain
     * decoding goes without. */
    const bool is_far = net->set->base.devices[output_device(net, PASS_FULL)].kind == DEVICE_REMOTE;
    return n_rows > (net->target == NULL && net->n_drafting_steps == 0 && !is_far ? 1 : 0);
}

static void read_values(const network *net, const step_graphs *p, const tensor *output,
                        ledger_range values, float *to) {
    ggml_backend_t backend = net->set->backends[p->segments[p->n_segments - 1].device];
    const size_t offset_bytes = values.begin * sizeof(float);
    const size_t n_bytes = ledger_range_count(values) * sizeof(float);
    if (ggml_backend_supports_buft(backend, ggml_backend_buffer_get_type(output->buffer))) {
        ggml_backend_tensor_get_async(backend, output, to + values.begin, offset_bytes, n_bytes);
    } else {
        ggml_backend_tensor_get(output, to + values.begin, offset_bytes, n_bytes);
    }
}

static const void *read_next(const network *net, const step_graphs *p, const tensor *output,
                             float **next) {
    float *to = *next;
    if (output != NULL) {
        read_values(net, p, output, (ledger_range){0, (size_t)ggml_nelements(output)}, to);
        *next += ggml_nelements(output);
    }
    return to;
}

batch_result outputs_read(network *net, const step_graphs *p) {
    float *next = ggml_backend_buffer_get_base(net->outputs);
    batch_result result = {.logits = next, .n_best = p->shape.n_best};
    if (result.n_best > 0) {
        next += ggml_nelements(p->logits);
        result.best_tokens = read_next(net, p, p->best_tokens, &next);
        result.best_values = read_next(net, p, p->best_values, &next);
        result.sums = read_next(net, p, p->sums, &next);
    } else {
        read_next(net, p, p->logits, &next);
    }
    result.extra = read_next(net, p, p->extra, &next);
    queue_wait(net->set);
    return result;
}

void outputs_read_row(network *net, const step_graphs *p, size_t row) {
    const size_t width = net->l->prog->logits.width;
    read_values(net, p, p->logits, (ledger_range){row * width, (row + 1) * width},
                ggml_backend_buffer_get_base(net->outputs));
    queue_wait(net->set);
}
