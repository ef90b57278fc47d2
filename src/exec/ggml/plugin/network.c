/* network.c: takes all the memory that a network will need, so that none is taken in use. */
#include "exec/ggml/plugin/network.h"

#include "base/log.h"
#include "exec/ggml/expert_memory.h"
#include "exec/ggml/plugin/graph_cache.h"
#include "exec/ggml/plugin/transfers.h"

enum { MIN_TRANSFER_BYTES = 16 << 20, TENSORS_PER_OP = MAX_OP_TENSORS + 6 };

ggml_context *network_group(network *net, ggml_backend_buffer_type_t memory, bool holds_weights) {
    tensor_group *b = net->groups;
    for (; b < net->groups + net->n_groups; b++) {
        if (b->memory == memory && b->holds_weights == holds_weights) {
            return b->ctx;
        }
    }
    ASSERT(net->n_groups < MAX_GROUPS);
    net->n_groups++;
    const struct ggml_init_params params = {.mem_size = (net->l->prog->n_ops * TENSORS_PER_OP + 1) *
                                                        ggml_tensor_overhead(),
                                            .no_alloc = true};
    *b = (tensor_group){memory, holds_weights, ggml_init(params), NULL};
    return b->ctx;
}

ggml_context *network_device_group(network *net, size_t device, bool holds_weights) {
    return network_group(net, ggml_backend_dev_buffer_type(net->set->handles[device]),
                         holds_weights);
}

bool network_uses(const network *net, size_t device) {
    for (size_t i = 0; i < net->l->prog->n_ops; i++) {
        if (net->l->places[i].device == device) {
            return true;
        }
    }
    return false;
}

static void declare_state(network *net) {
    const layout *l = net->l;
    if (layout_held_logits_device(l) != SIZE_MAX) {
        net->held_logits = ggml_new_tensor_2d(
            network_device_group(net, layout_held_logits_device(l), false), GGML_TYPE_F32,
            (int64_t)l->prog->logits.width, (int64_t)l->limits.max_step_logits);
    }
    for (size_t i = 0; i < l->n_planes; i++) {
        const plane *p = &l->planes[i];
        net->planes[i] =
            ggml_new_tensor_2d(network_device_group(net, p->device, false), (enum ggml_type)p->type,
                               (int64_t)p->width, (int64_t)l->n_rows[p->pool]);
    }
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        const op *o = &l->prog->ops[i];
        const op_info info = op_describe(o); /* a recurrent op has a tape for each input */
        /* A choice is among the blocks of a range. */
        net->lacks_cell_lists |= o->kind == OP_CHOOSE;
        for (size_t t = 0;
             op_is_recurrent(o) && t < COUNT_OF(net->parts[i].tapes) && info.reads[t].width > 0;
             t++) {
            net->parts[i].tapes[t] = ggml_new_tensor_2d(
                network_device_group(net, l->places[i].device, false), GGML_TYPE_F32,
                (int64_t)info.reads[t].width, (int64_t)l->limits.max_step_logits);
        }
    }
}

static error_code allocate_groups(network *net, error_info *err) {
    for (tensor_group *b = net->groups; b < net->groups + net->n_groups; b++) {
        if (ggml_get_first_tensor(b->ctx) == NULL) {
            continue;
        }
        b->buffer = ggml_backend_alloc_ctx_tensors_from_buft(b->ctx, b->memory);
        if (b->buffer == NULL) {
            return backends_out_of_memory(
                ggml_backend_buft_name(b->memory),
                ggml_backend_alloc_ctx_tensors_from_buft_size(b->ctx, b->memory),
                b->holds_weights                  ? "weights"
                : expert_filler_bytes(net->l) > 0 ? "the context and --moe-cache-mib"
                                                  : "the context",
                err);
        }
        if (b->holds_weights) {
            ggml_backend_buffer_set_usage(b->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        } else {
            /* A masked cell is still multiplied by its zero weight, so it must be finite. */
            ggml_backend_buffer_clear(b->buffer, 0);
        }
    }
    return ERROR_NONE;
}

static error_code allocate(ggml_backend_buffer_type_t memory, size_t n_bytes,
                           ggml_backend_buffer_t *out, error_info *err) {
    if (n_bytes > 0 && (*out = ggml_backend_buft_alloc_buffer(memory, n_bytes)) == NULL) {
        return backends_out_of_memory(ggml_backend_buft_name(memory), n_bytes, "a step", err);
    }
    return ERROR_NONE;
}

static error_code allocate_areas(network *net, error_info *err) {
    const backend_set *set = net->set;
    size_t last = backends_host(set);
    size_t transfer_bytes = MIN_TRANSFER_BYTES;
    for (size_t d = 0; d < set->base.n_devices; d++) {
        if (!network_uses(net, d)) {
            continue;
        }
        ggml_backend_buffer_type_t memory = ggml_backend_dev_buffer_type(set->handles[d]);
        area *inputs = &net->inputs[d];
        TRY(allocate(memory, inputs->n_bytes, &inputs->buffer, err));
        if (d != backends_host(set)) {
            TRY(allocate(backends_host_memory(set, d), driver_staging_bytes(inputs->n_bytes),
                         &inputs->staging, err));
            last = d;
        }
        TRY(allocate(memory, 2 * net->handoffs[d].n_bytes, &net->handoffs[d].buffer, err));
        transfer_bytes = size_max(transfer_bytes, net->handoffs[d].n_bytes);
    }
    TRY(allocate(backends_host_memory(set, last), outputs_bytes(net), &net->outputs, err));
    return allocate(backends_host_memory(set, last), transfer_bytes, &net->transfer_buffer, err);
}

static error_code start_backends(network *net, error_info *err) {
    backend_set *set = net->set;
    const size_t n_threads = net->l->limits.n_threads;
    for (size_t d = 0; d < set->base.n_devices; d++) {
        if (network_uses(net, d) || d == backends_host(set)) {
            TRY(backends_start(set, d, n_threads, err));
            net->offloads_layers |= backends_is_local_gpu(set, d);
        }
    }
    return set->workers == NULL ? pool_create(n_threads, &set->workers, err) : ERROR_NONE;
}

static error_code declare(network *net, error_info *err) {
    const layout *l = net->l;
    net->parts = arena_alloc(net->mem, l->prog->n_ops, sizeof *net->parts);
    net->planes = arena_alloc(net->mem, l->n_planes, sizeof *net->planes);
    if (arena_failed(net->mem)) {
        return error_memory(err);
    }
    TRY(start_backends(net, err));
    TRY(weights_declare(net, err));
    declare_state(net);
    return ERROR_NONE;
}

static error_code fill(network *net, error_info *err) {
    TRY(declare(net, err));
    TRY(allocate_groups(net, err));
    TRY(graph_cache_create(net, err));
    TRY(allocate_areas(net, err));
    TRY(graph_cache_reserve(net, err));
    TRY(transfers_create(net, err));
    queue_create(net);
    return weights_load(net, err);
}

static error_code create(backend_set *set, const layout *l, const network *target,
                         error_code (*set_up)(network *, error_info *), network **out,
                         error_info *err) {
    arena *mem = arena_create();
    network *net = mem != NULL ? arena_alloc(mem, 1, sizeof *net) : NULL;
    if (net == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    *net = (network){.set = set, .l = l, .target = target, .mem = mem};
    const error_code code = set_up(net, err);
    if (code != ERROR_NONE) {
        network_destroy(net);
        return code;
    }
    *out = net;
    return ERROR_NONE;
}

error_code network_create(backend_set *set, const layout *l, const network *target, network **out,
                          error_info *err) {
    return create(set, l, target, fill, out, err);
}

error_code network_declare(backend_set *set, const layout *l, const network *target, network **out,
                           error_info *err) {
    return create(set, l, target, declare, out, err);
}

void network_destroy(network *net) {
    if (net == NULL) {
        return;
    }
    backends_wait(net->set);
    transfers_destroy(net->transfers);
    queue_destroy(net);
    graph_cache_destroy(net->graphs);
    weights_release(net);
    for (tensor_group *b = net->groups; b < net->groups + net->n_groups; b++) {
        ggml_backend_buffer_free(b->buffer);
        ggml_free(b->ctx);
    }
    for (size_t d = 0; d < GPU_MAX_DEVICES; d++) {
        ggml_backend_buffer_free(net->inputs[d].buffer);
        ggml_backend_buffer_free(net->inputs[d].staging);
        ggml_backend_buffer_free(net->handoffs[d].buffer);
    }
    ggml_backend_buffer_free(net->outputs);
    ggml_backend_buffer_free(net->transfer_buffer);
    arena_destroy(net->mem);
}
