/* measure.c: builds the largest graphs of networks that are only declared.
 *
 * ggml's allocator passes over a tensor that has a buffer, and its scheduler tells the device by
 * it. So all that would lie outside the scratch buffer gets an empty one. */
#include "exec/ggml/plugin/measure.h"

#include "exec/ggml/plugin/graph_cache.h"

static void give_empty_buffers(network *net) {
    for (tensor_group *g = net->groups; g < net->groups + net->n_groups; g++) {
        g->buffer = ggml_backend_buft_alloc_buffer(g->memory, 0);
        if (g->holds_weights) {
            ggml_backend_buffer_set_usage(g->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
        for (tensor *t = ggml_get_first_tensor(g->ctx); t != NULL;
             t = ggml_get_next_tensor(g->ctx, t)) {
            t->buffer = g->buffer;
        }
    }
}

static error_code add_buffers(network *net, size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err) {
    const backend_set *set = net->set;
    give_empty_buffers(net);
    TRY(graph_cache_create(net, err));
    for (size_t d = 0; d < set->base.n_devices; d++) {
        net->inputs[d].stand_in = net->handoffs[d].stand_in =
            ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(set->handles[d]), 0);
    }
    size_t scratch_bytes[GPU_MAX_DEVICES] = {0};
    graph_cache_measure(net, scratch_bytes);
    for (size_t d = 0; d < set->base.n_devices; d++) {
        if (network_uses(net, d)) {
            buffer_bytes[d] +=
                scratch_bytes[d] + net->inputs[d].n_bytes + 2 * net->handoffs[d].n_bytes;
        }
        ggml_backend_buffer_free(net->inputs[d].stand_in);
    }
    return ERROR_NONE;
}

error_code measure_buffers(backend_set *set, const layout *l, const layout *companion,
                           size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err) {
    const layout *layouts[] = {l, companion};
    network *nets[] = {NULL, NULL};
    error_code code = ERROR_NONE;
    memset(buffer_bytes, 0, GPU_MAX_DEVICES * sizeof *buffer_bytes);
    for (size_t i = 0; code == ERROR_NONE && i < COUNT_OF(layouts) && layouts[i] != NULL; i++) {
        code = network_declare(set, layouts[i], nets[0], &nets[i], err);
        if (code == ERROR_NONE) {
            code = add_buffers(nets[i], buffer_bytes, err);
        }
    }
    network_destroy(nets[1]);
    network_destroy(nets[0]);
    return code;
}
