/* expert_cache.c: a policy for each group, and a queue of fills that threads work off. */
#include "exec/ggml/plugin/expert_cache.h"

#include <inttypes.h>

#include "base/log.h"
#include "exec/ggml/expert_memory.h"

enum {
    /* A miss that would wait behind more than this is stale by its turn, and is not admitted. */
    QUEUE_BYTES = 64 * MIB,
    MAX_QUEUED = 256,
};

static const uint64_t REPORT_INTERVAL_NS = 60000000000;

typedef struct {
    expert_policy *policy; /* or NULL; the first op of a group owns it */
    size_t layer;          /* among the group's */
} cached_op;

typedef struct {
    size_t op_index;
    expert_fill fill;
    bool is_done;
} fill_job;

typedef struct {
    expert_cache *cache;
    os_thread *thread;
    ggml_backend_buffer_t staging;
} filler;

struct expert_cache {
    const network *net;
    cached_op *ops;
    filler fillers[N_CACHE_FILLERS];
    size_t max_queued;
    /* Nothing overlaps on ggml's CPU backend, so there a step waits for fills, and is repeatable.
     */
    bool awaits_fills;
    uint64_t reported_ns;

    os_monitor *monitor; /* guards the rest */
    fill_job jobs[MAX_QUEUED];
    size_t n_collected, n_begun, n_queued;
    bool is_stopping;
};

static tensor *new_slots(network *net, size_t op_index, const tensor_info *matrix) {
    const op_place place = net->l->places[op_index];
    return ggml_new_tensor_3d(network_device_group(net, place.device, false),
                              (enum ggml_type)matrix->type, (int64_t)matrix->dims[0],
                              (int64_t)matrix->dims[1], place.n_cache_slots);
}

static tensor **matrix_part(const network *net, size_t op_index, size_t which) {
    const op *o = &net->l->prog->ops[op_index];
    op_tensor sources[MAX_OP_TENSORS];
    for (size_t i = 0, n = op_tensors(o, sources); i < n; i++) {
        if (sources[i].is_matrix && which-- == 0) {
            return &net->parts[op_index].tensors[i];
        }
    }
    return NULL;
}

error_code expert_cache_declare(network *net, size_t op_index, error_info *err) {
    const layout *l = net->l;
    const size_t first = expert_group_of(l->prog, l->places, op_index);
    const size_t device = l->places[op_index].device;
    const size_t max_bytes =
        ggml_backend_buft_get_max_size(ggml_backend_dev_buffer_type(net->set->handles[device]));
    op_tensor sources[MAX_OP_TENSORS];
    for (size_t i = 0, which = 0, n = op_tensors(&l->prog->ops[op_index], sources); i < n; i++) {
        if (!sources[i].is_matrix) {
            continue;
        }
        tensor *slots = first == op_index ? new_slots(net, op_index, sources[i].tensor)
                                          : *matrix_part(net, first, which++);
        if (ggml_nbytes(slots) > max_bytes) {
            return error_set(
                err, ERROR_MEMORY,
                "%s cannot hold a tensor of %zu MiB, only of %zu: lower --moe-cache-mib",
                net->set->base.devices[device].name, size_div_up(ggml_nbytes(slots), MIB),
                max_bytes / MIB);
        }
        net->parts[op_index].tensors[i] = slots;
    }
    return ERROR_NONE;
}

/* ggml's blocking copy does not use the step's queue, and any thread may call it. */
static void fill_slot(const network *net, const fill_job *job, uint8_t *staging) {
    op_tensor sources[MAX_OP_TENSORS];
    for (size_t i = op_tensors(&net->l->prog->ops[job->op_index], sources); i-- > 0;) {
        if (sources[i].is_matrix) {
            tensor *slots = net->parts[job->op_index].tensors[i];
            const expert_part whole = {job->op_index, sources[i].tensor, job->fill.expert, 0, 1};
            host_experts_unpack(net->experts, whole, staging);
            ggml_backend_tensor_set(slots, staging, job->fill.slot * slots->nb[2], slots->nb[2]);
        }
    }
}

static void run_filler(void *context) {
    const filler *f = context;
    expert_cache *c = f->cache;
    os_monitor_lock(c->monitor);
    while (!c->is_stopping) {
        if (c->n_begun == c->n_queued) {
            os_monitor_wait(c->monitor);
            continue;
        }
        fill_job *job = &c->jobs[c->n_begun++ % MAX_QUEUED];
        os_monitor_unlock(c->monitor);
        fill_slot(c->net, job, ggml_backend_buffer_get_base(f->staging));
        os_monitor_lock(c->monitor);
        job->is_done = true;
        if (c->awaits_fills) {
            os_monitor_wake_all(c->monitor);
        }
    }
    os_monitor_unlock(c->monitor);
}

static error_code create_group(expert_cache *c, size_t first, error_info *err) {
    const layout *l = c->net->l;
    size_t n_layers = 0;
    for (size_t i = first; i < l->prog->n_ops; i++) {
        if (l->places[i].is_native && expert_group_of(l->prog, l->places, i) == first) {
            c->ops[i].layer = n_layers++;
        }
    }
    const op *o = &l->prog->ops[first];
    c->ops[first].policy = expert_policy_create(n_layers, op_expert_count(o),
                                                l->places[first].n_cache_slots, o->experts.n_used);
    return c->ops[first].policy != NULL ? ERROR_NONE : error_memory(err);
}

static error_code start_fillers(expert_cache *c, size_t device, error_info *err) {
    ggml_backend_buffer_type_t memory = backends_host_memory(c->net->set, device);
    const size_t n_bytes = expert_filler_bytes(c->net->l);
    c->max_queued = size_min(size_max(QUEUE_BYTES / n_bytes, 2 * N_CACHE_FILLERS), MAX_QUEUED);
    c->awaits_fills = device == backends_host(c->net->set);
    for (filler *f = c->fillers; f < c->fillers + N_CACHE_FILLERS; f++) {
        *f = (filler){c, .staging = ggml_backend_buft_alloc_buffer(memory, n_bytes)};
        if (f->staging == NULL) {
            return error_memory(err);
        }
        TRY(os_thread_start(run_filler, f, &f->thread, err));
    }
    return ERROR_NONE;
}

error_code expert_cache_start(network *net, error_info *err) {
    const layout *l = net->l;
    if (expert_filler_bytes(l) == 0) {
        return ERROR_NONE;
    }
    expert_cache *c = arena_alloc(net->mem, 1, sizeof *c);
    cached_op *ops = arena_alloc(net->mem, l->prog->n_ops, sizeof *ops);
    os_monitor *monitor = arena_failed(net->mem) ? NULL : os_monitor_create();
    if (monitor == NULL) {
        return error_memory(err);
    }
    *c = (expert_cache){net, ops, .reported_ns = os_now_ns(), .monitor = monitor};
    net->cache = c;
    size_t device = 0;
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        if (l->places[i].n_cache_slots > 0) {
            const size_t first = expert_group_of(l->prog, l->places, i);
            TRY(first == i ? create_group(c, i, err) : ERROR_NONE);
            ops[i].policy = ops[first].policy;
            device = l->places[i].device;
        }
    }
    return start_fillers(c, device, err);
}

static bool owns_policy(const cached_op *o) {
    return o->policy != NULL && o->layer == 0;
}

static void report(expert_cache *c) {
    expert_tally all = {0};
    for (const cached_op *o = c->ops; o < c->ops + c->net->l->prog->n_ops; o++) {
        const expert_tally t = owns_policy(o) ? expert_policy_tally(o->policy) : (expert_tally){0};
        all = (expert_tally){all.n_hits + t.n_hits, all.n_misses + t.n_misses,
                             all.n_fills + t.n_fills, all.n_evictions + t.n_evictions};
    }
    if (all.n_misses > 0) {
        log_write(LOG_INFO,
                  "expert cache: %" PRIu64 " hits (%.1f%%), %" PRIu64 " misses, %" PRIu64
                  " fills, %" PRIu64 " evictions",
                  all.n_hits, 100.0 * (double)all.n_hits / (double)(all.n_hits + all.n_misses),
                  all.n_misses, all.n_fills, all.n_evictions);
    }
    c->reported_ns = os_now_ns();
}

void expert_cache_stop(expert_cache *c) {
    if (c == NULL) {
        return;
    }
    os_monitor_lock(c->monitor);
    c->is_stopping = true;
    os_monitor_wake_all(c->monitor);
    os_monitor_unlock(c->monitor);
    for (filler *f = c->fillers; f < c->fillers + N_CACHE_FILLERS; f++) {
        os_thread_join(f->thread);
        ggml_backend_buffer_free(f->staging);
    }
    os_monitor_destroy(c->monitor);
    report(c);
    for (const cached_op *o = c->ops; o < c->ops + c->net->l->prog->n_ops; o++) {
        expert_policy_destroy(owns_policy(o) ? o->policy : NULL);
    }
}

void expert_cache_collect(expert_cache *c) {
    os_monitor_lock(c->monitor);
    while (c->n_collected < c->n_queued) {
        const fill_job *job = &c->jobs[c->n_collected % MAX_QUEUED];
        if (job->is_done) {
            expert_policy_filled(c->ops[job->op_index].policy, job->fill);
            c->n_collected++;
        } else if (c->awaits_fills) {
            os_monitor_wait(c->monitor);
        } else {
            break;
        }
    }
    os_monitor_unlock(c->monitor);
}

int32_t expert_cache_slot(const expert_cache *c, size_t op_index, size_t expert) {
    return c != NULL && c->ops[op_index].policy != NULL
               ? expert_policy_slot(c->ops[op_index].policy, c->ops[op_index].layer, expert)
               : NO_SLOT;
}

static bool has_slot(const int32_t *slots, size_t n_slots, int32_t slot) {
    for (size_t i = 0; i < n_slots; i++) {
        if (slots[i] == slot) {
            return true;
        }
    }
    return false;
}

/* Backends want a row's slots to differ. */
void expert_cache_stand_in(const expert_cache *c, size_t op_index, int32_t *slots) {
    const size_t n_used = c->net->l->prog->ops[op_index].experts.n_used;
    const int32_t *next = expert_policy_stand_ins(c->ops[op_index].policy);
    for (size_t i = 0; i < n_used; i++) {
        for (; slots[i] == NO_SLOT; next++) {
            slots[i] = has_slot(slots, n_used, *next) ? NO_SLOT : *next;
        }
    }
}

void expert_cache_visit(expert_cache *c, size_t op_index, const int32_t *experts,
                        size_t n_experts) {
    expert_policy *policy = c->ops[op_index].policy;
    expert_policy_visit(policy, c->ops[op_index].layer, experts, n_experts);
    /* Only this thread changes these counts, and no filler reads past them. */
    size_t n_queued = c->n_queued;
    expert_fill fill;
    while (n_queued - c->n_collected < c->max_queued && expert_policy_admit(policy, &fill)) {
        c->jobs[n_queued++ % MAX_QUEUED] = (fill_job){op_index, fill, false};
    }
    if (n_queued > c->n_queued) {
        os_monitor_lock(c->monitor);
        c->n_queued = n_queued;
        os_monitor_wake_all(c->monitor);
        os_monitor_unlock(c->monitor);
    }
    if (os_now_ns() - c->reported_ns >= REPORT_INTERVAL_NS) {
        report(c);
    }
}
