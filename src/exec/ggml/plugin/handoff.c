/* handoff.c: the copies and the host's work between a step's segments. */
#include "exec/ggml/plugin/handoff.h"

#include "exec/ggml/expert_memory.h"
#include "exec/ggml/plugin/expert_cache.h"

typedef struct {
    ggml_backend_buffer_t staging; /* pinned, and laid out as a half */
    ggml_backend_event_t arrived;  /* or NULL */
    uploader uploads;
} device_link;

struct handoff {
    device_link links[GPU_MAX_DEVICES];
    float *routes;    /* [rows][2 * n_used] */
    int32_t *scratch; /* for each expert */
};

static error_code open_link(const network *net, size_t device, device_link *link, error_info *err) {
    ggml_backend_buffer_type_t memory = backends_host_memory(net->set, device);
    const size_t n_bytes = net->handoffs[device].n_bytes;
    if ((link->staging = ggml_backend_buft_alloc_buffer(memory, n_bytes)) == NULL) {
        return backends_out_of_memory(ggml_backend_buft_name(memory), n_bytes, "a step", err);
    }
    if (uploader_overlaps(net->set, device)) {
        link->arrived = ggml_backend_event_new(net->set->handles[device]);
    }
    const size_t upload_bytes = net->offloads_experts ? expert_upload_bytes(net->l, device) : 0;
    return upload_bytes > 0 ? uploader_open(net->set, device, upload_bytes, &link->uploads, err)
                            : ERROR_NONE;
}

error_code handoff_start(network *net, error_info *err) {
    const layout *l = net->l;
    bool *is_native = arena_alloc(net->mem, l->prog->n_ops, sizeof *is_native);
    handoff *h = net->handoff = arena_alloc(net->mem, 1, sizeof *h);
    if (arena_failed(net->mem)) {
        return error_memory(err);
    }
    size_t n_experts = 0;
    size_t route_width = 0;
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        device_link *link = &h->links[l->places[i].device];
        is_native[i] = l->places[i].is_native;
        if (is_native[i]) {
            n_experts = size_max(n_experts, op_expert_count(&l->prog->ops[i]));
            route_width = size_max(route_width, l->prog->ops[i].experts.route.width);
            TRY(link->staging == NULL ? open_link(net, l->places[i].device, link, err)
                                      : ERROR_NONE);
        }
    }
    if (n_experts == 0) {
        return ERROR_NONE;
    }
    h->routes = arena_alloc(net->mem, l->limits.max_step_rows, route_width * sizeof *h->routes);
    h->scratch = arena_alloc(net->mem, n_experts, sizeof *h->scratch);
    if (arena_failed(net->mem)) {
        return error_memory(err);
    }
    TRY(host_experts_create(l->prog, is_native, &l->limits, net->set->workers, &net->experts, err));
    return expert_cache_start(net, err);
}

void handoff_stop(network *net) {
    expert_cache_stop(net->cache);
    host_experts_destroy(net->experts);
    for (size_t d = 0; net->handoff != NULL && d < GPU_MAX_DEVICES; d++) {
        device_link *link = &net->handoff->links[d];
        uploader_close(&link->uploads);
        ggml_backend_event_free(link->arrived);
        ggml_backend_buffer_free(link->staging);
    }
}

static handoff_place span_of(handoff_place first, handoff_place last) {
    return (handoff_place){first.offset_bytes,
                           last.offset_bytes + last.n_bytes - first.offset_bytes};
}

static tensor on_device(const network *net, const segment *s, size_t device, handoff_place place) {
    const area *a = &net->handoffs[device];
    uint8_t *base = ggml_backend_buffer_get_base(a->buffer);
    return backends_bytes(a->buffer, base + s->half * a->n_bytes + place.offset_bytes,
                          place.n_bytes);
}

static void *on_host(const network *net, const segment *s, handoff_place place) {
    uint8_t *base = ggml_backend_buffer_get_base(net->handoff->links[s->device].staging);
    return base + place.offset_bytes;
}

static void start_read(const network *net, const segment *s, handoff_place place) {
    const tensor values = on_device(net, s, s->device, place);
    ggml_backend_tensor_get_async(net->set->backends[s->device], &values, on_host(net, s, place), 0,
                                  place.n_bytes);
}

static void start_upload(const network *net, const segment *s, handoff_place place) {
    tensor values = on_device(net, s, s->device, place);
    ggml_backend_tensor_set_async(net->set->backends[s->device], &values, on_host(net, s, place), 0,
                                  place.n_bytes);
}

/* With an event, the segment is launched while the one before it still runs. */
static ggml_backend_event_t event_of(const network *net, const segment *s) {
    return s->experts.mode == EXPERTS_ON_HOST && ggml_graph_n_nodes(s->graph) > 0
               ? net->handoff->links[s->device].arrived
               : NULL;
}

static void route(const network *net, const segment *s) {
    const experts_call *call = &s->experts;
    host_experts_route(net->experts, call->op_index, call->n_rows, on_host(net, s, call->scores),
                       net->handoff->routes);
}

/* Gives the device its share of one row's route, and takes that out of the host's. */
static void split_route(const network *net, const segment *s, size_t row) {
    const experts_call *call = &s->experts;
    const size_t n_used = net->l->prog->ops[call->op_index].experts.n_used;
    float *own = net->handoff->routes + row * 2 * n_used;
    int32_t *slots = (int32_t *)on_host(net, s, call->slots) + row * n_used;
    int32_t *ids = (int32_t *)on_host(net, s, call->ids) + row * n_used;
    float *shares = (float *)on_host(net, s, call->shares) + row * n_used;
    float *hits = (float *)on_host(net, s, call->hits) + row * n_used;
    for (size_t i = 0; i < n_used; i++) {
        ids[i] = (int32_t)own[i];
        const int32_t slot = call->mode == EXPERTS_SENT
                                 ? ids[i]
                                 : expert_cache_slot(net->cache, call->op_index, (size_t)ids[i]);
        slots[i] = slot;
        hits[i] = slot != NO_SLOT;
        shares[i] = slot != NO_SLOT ? own[n_used + i] : 0;
        own[i] = slot != NO_SLOT ? EXPERT_ELSEWHERE : own[i];
    }
    if (call->mode == EXPERTS_CACHED) {
        expert_cache_stand_in(net->cache, call->op_index, slots);
    }
}

static void send_matrix(const network *net, const segment *s) {
    experts_upload(net, s, on_host(net, s, s->experts.ids), &net->handoff->links[s->device].uploads,
                   net->handoff->scratch);
}

static void send_choices(const network *net, const segment *s) {
    const experts_call *call = &s->experts;
    route(net, s);
    if (net->cache != NULL) {
        expert_cache_collect(net->cache);
    }
    for (size_t row = 0; row < call->n_rows; row++) {
        split_route(net, s, row);
    }
    start_upload(net, s,
                 span_of(call->mode == EXPERTS_SENT ? call->ids : call->hits, call->shares));
    if (call->mode == EXPERTS_SENT) {
        uploader_rewind(&net->handoff->links[s->device].uploads);
        send_matrix(net, s);
    }
}

void handoff_before(const network *net, const segment *s) {
    const experts_call *call = &s->experts;
    if (call->mode == EXPERTS_ABSENT) {
        return;
    }
    if (call->is_routed) {
        send_matrix(net, s);
        return;
    }
    start_read(net, s,
               span_of(call->mode == EXPERTS_SENT ? call->scores : call->src, call->scores));
    if (event_of(net, s) != NULL) {
        ggml_backend_event_record(event_of(net, s), net->set->backends[s->device]);
    } else {
        ggml_backend_synchronize(net->set->backends[s->device]);
    }
    if (call->mode != EXPERTS_ON_HOST) {
        send_choices(net, s);
    }
}

static void run_host_experts(const network *net, const segment *s) {
    const experts_call *call = &s->experts;
    if (event_of(net, s) != NULL) {
        ggml_backend_event_synchronize(event_of(net, s));
    }
    if (call->mode == EXPERTS_CACHED) {
        expert_cache_visit(net->cache, call->op_index, on_host(net, s, call->ids),
                           call->ids.n_bytes / sizeof(int32_t));
    } else {
        route(net, s);
    }
    host_experts_run(net->experts, call->op_index, call->n_rows, on_host(net, s, call->src),
                     net->handoff->routes, on_host(net, s, call->result));
    start_upload(net, s, call->result);
}

void handoff_after(const network *net, const segment *s, const segment *next) {
    if (s->experts.mode == EXPERTS_ON_HOST || s->experts.mode == EXPERTS_CACHED) {
        run_host_experts(net, s);
    } else if (next != NULL && next->device != s->device && s->handoff_bytes > 0) {
        const handoff_place all = {0, s->handoff_bytes};
        tensor from = on_device(net, s, s->device, all);
        tensor to = on_device(net, s, next->device, all);
        ggml_backend_tensor_copy_async(net->set->backends[s->device],
                                       net->set->backends[next->device], &from, &to);
    }
}
