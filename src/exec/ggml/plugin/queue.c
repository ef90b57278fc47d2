/* queue.c: lets the host prepare a step while the devices run the one before.
 *
 * A step's inputs are written to a free part of the staging memory. They are uploaded only behind
 * the network's last step, since both steps' inputs lie at one place on the device, and some
 * backends upload in a queue of their own. The target waits for that step, so it is never more
 * than one ahead. */
#include "exec/ggml/plugin/graph_cache.h"

enum { STAGING_ALIGNMENT_BYTES = 256 };

static size_t first_device(const network *net) {
    return net->l->places[0].device;
}

void queue_create(network *net) {
    const size_t device = first_device(net);
    bool is_on_one = net->target != NULL && backends_is_local_gpu(net->set, device);
    for (size_t i = 0; i < net->l->prog->n_ops; i++) {
        is_on_one &= net->l->places[i].device == device && !net->l->places[i].is_native;
    }
    net->queue.end = is_on_one ? ggml_backend_event_new(net->set->handles[device]) : NULL;
}

void queue_destroy(network *net) {
    ggml_backend_event_free(net->queue.end);
}

void queue_wait(backend_set *set) {
    backends_wait(set);
    for (size_t i = 0; i < DRIVER_MAX_NETWORKS; i++) {
        if (set->networks[i] != NULL) {
            set->networks[i]->queue = (step_queue){.end = set->networks[i]->queue.end};
        }
    }
}

void queue_drain(backend_set *set) {
    for (size_t i = 0; i < DRIVER_MAX_NETWORKS; i++) {
        if (set->networks[i] != NULL && set->networks[i]->queue.has_step) {
            queue_wait(set);
        }
    }
}

/* Steps that grow take turns in the two halves. SIZE_MAX if there is no room. */
static size_t free_offset(ggml_backend_buffer_t staging, ledger_range busy, size_t n_bytes) {
    if (busy.end == 0 || n_bytes <= busy.begin) {
        return 0;
    }
    const size_t all_bytes = ggml_backend_buffer_get_size(staging);
    const size_t offset = size_round_up(size_max(busy.end, all_bytes / 2), STAGING_ALIGNMENT_BYTES);
    return offset + n_bytes <= all_bytes ? offset : SIZE_MAX;
}

static bool is_staged(const network *net, const step_graphs *p, size_t device) {
    return net->inputs[device].staging != NULL && p->input_bytes[device] > 0;
}

static void find_room(network *net, const step_graphs *p, size_t *offsets) {
    for (size_t d = 0; d < net->set->base.n_devices; d++) {
        if (is_staged(net, p, d)) {
            offsets[d] =
                free_offset(net->inputs[d].staging, net->queue.staged[d], p->input_bytes[d]);
        }
        if (offsets[d] == SIZE_MAX) {
            queue_wait(net->set);
            offsets[d] = 0;
        }
    }
}

static void upload(network *net, size_t device, ledger_range staged) {
    const area *a = &net->inputs[device];
    const size_t n_bytes = ledger_range_count(staged);
    const uint8_t *base = ggml_backend_buffer_get_base(a->staging);
    tensor all = backends_bytes(a->buffer, ggml_backend_buffer_get_base(a->buffer), n_bytes);
    ggml_backend_tensor_set_async(net->set->backends[device], &all, base + staged.begin, 0,
                                  n_bytes);
    ledger_range *busy = &net->queue.staged[device];
    busy->begin = busy->end > 0 ? size_min(busy->begin, staged.begin) : staged.begin;
    busy->end = size_max(busy->end, staged.end);
}

error_code queue_inputs(network *net, const step_graphs *p, const batch_item *items, size_t n_items,
                        error_info *err) {
    size_t offsets[GPU_MAX_DEVICES] = {0};
    uint8_t *bases[GPU_MAX_DEVICES] = {NULL};
    find_room(net, p, offsets);
    for (size_t d = 0; d < net->set->base.n_devices; d++) {
        const area *a = &net->inputs[d];
        if (p->input_bytes[d] > 0) {
            bases[d] = ggml_backend_buffer_get_base(a->staging != NULL ? a->staging : a->buffer);
            bases[d] += offsets[d];
        }
    }
    TRY(inputs_fill(net, p, items, n_items, bases, err));
    if (net->queue.is_end_marked) {
        ggml_backend_event_wait(net->set->backends[first_device(net)], net->queue.end);
    } else if (net->queue.has_step) {
        queue_wait(net->set);
    }
    for (size_t d = 0; d < net->set->base.n_devices; d++) {
        if (is_staged(net, p, d)) {
            upload(net, d, (ledger_range){offsets[d], offsets[d] + p->input_bytes[d]});
        }
    }
    return ERROR_NONE;
}

void queue_leave_running(network *net, const step_graphs *p) {
    step_queue *q = &net->queue;
    q->n_runs++;
    if (p->shape.is_replay) {
        return;
    }
    q->has_step = true;
    if (q->end != NULL) {
        ggml_backend_event_record(q->end, net->set->backends[first_device(net)]);
        q->is_end_marked = true;
    }
}
