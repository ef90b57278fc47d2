/* expert_memory.c: groups, their shares of the cache, and the sizes of staging. */
#include "exec/ggml/expert_memory.h"

#include <math.h>

enum { MAX_UPLOAD_BYTES = 256 * MIB };

size_t expert_matrix_bytes(const tensor_info *matrix) {
    return matrix->dims[1] * weight_row_bytes(matrix->type, matrix->dims[0]);
}

size_t expert_bytes(const op *o) {
    op_tensor tensors[MAX_OP_TENSORS];
    size_t n_bytes = 0;
    for (size_t i = op_tensors(o, tensors); i-- > 0;) {
        n_bytes += tensors[i].is_matrix ? expert_matrix_bytes(tensors[i].tensor) : 0;
    }
    return n_bytes;
}

size_t expert_largest_matrix_bytes(const op *o) {
    op_tensor tensors[MAX_OP_TENSORS];
    size_t n_bytes = 0;
    for (size_t i = op_tensors(o, tensors); i-- > 0;) {
        n_bytes = size_max(n_bytes, op_tensor_bytes(tensors[i]));
    }
    return n_bytes;
}

static bool are_alike(const tensor_info *a, const tensor_info *b) {
    return a == NULL || b == NULL
               ? a == b
               : a->type == b->type && memcmp(a->dims, b->dims, sizeof a->dims) == 0;
}

static bool share_group(const program *prog, const op_place *places, size_t i, size_t j) {
    const op *a = &prog->ops[i];
    const op *b = &prog->ops[j];
    return places[i].is_native && places[j].is_native && places[i].device == places[j].device &&
           a->experts.n_used == b->experts.n_used &&
           are_alike(a->experts.gate.weight, b->experts.gate.weight) &&
           are_alike(a->experts.up.weight, b->experts.up.weight) &&
           are_alike(a->experts.down.weight, b->experts.down.weight);
}

size_t expert_group_of(const program *prog, const op_place *places, size_t index) {
    size_t first = 0;
    while (!share_group(prog, places, first, index)) {
        first++;
    }
    return first;
}

static bool may_cache(const driver *d, op_place place) {
    return place.is_native && d->devices[place.device].kind != DEVICE_REMOTE;
}

static size_t cacheable_bytes(const driver *d, const program *prog, const op_place *places) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < prog->n_ops; i++) {
        const op *o = &prog->ops[i];
        n_bytes += may_cache(d, places[i]) ? op_expert_count(o) * expert_bytes(o) : 0;
    }
    return n_bytes;
}

static size_t count_experts(const program *prog, const op_place *places, size_t index) {
    size_t n_experts = 0;
    for (size_t i = 0; i < prog->n_ops; i++) {
        n_experts += share_group(prog, places, i, index) ? op_expert_count(&prog->ops[i]) : 0;
    }
    return n_experts;
}

void expert_cache_share(const driver *d, const program *prog, size_t n_bytes, op_place *places) {
    const double share = (double)n_bytes / (double)size_max(cacheable_bytes(d, prog, places), 1);
    for (size_t i = 0; n_bytes > 0 && i < prog->n_ops; i++) {
        if (may_cache(d, places[i])) {
            const size_t n_used = prog->ops[i].experts.n_used;
            const size_t n_experts = count_experts(prog, places, i);
            const size_t n_slots = (size_t)(fmin(share, 1) * (double)n_experts);
            places[i].n_cache_slots = n_slots > n_used ? (uint32_t)n_slots : 0;
        }
    }
}

size_t expert_cache_bytes(const program *prog, const op_place *places, size_t device) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < prog->n_ops; i++) {
        const op *o = &prog->ops[i];
        if (places[i].n_cache_slots > 0 && places[i].device == device &&
            expert_group_of(prog, places, i) == i) {
            n_bytes += places[i].n_cache_slots * expert_bytes(o);
        }
    }
    return n_bytes;
}

static void log_group(const driver *d, const program *prog, const op_place *places, size_t first) {
    const op *o = &prog->ops[first];
    const size_t n_experts = count_experts(prog, places, first);
    const size_t n_layers = n_experts / op_expert_count(o);
    const size_t n_slots = places[first].n_cache_slots;
    const char *device = d->devices[places[first].device].name;
    if (!may_cache(d, places[first])) {
        log_write(LOG_WARNING, "--moe-cache-mib does not apply to %zu layers on %s, a worker",
                  n_layers, device);
    } else if (n_slots == 0) {
        const size_t least_bytes =
            (o->experts.n_used + 1) * cacheable_bytes(d, prog, places) / n_experts;
        log_write(LOG_WARNING, "--moe-cache-mib is too small for %zu layers: they need %zu or more",
                  n_layers, least_bytes / MIB + 1);
    } else {
        log_write(LOG_INFO, "%s caches %zu of the %zu experts of %zu layers, in %.1f MiB", device,
                  n_slots, n_experts, n_layers, (double)(n_slots * expert_bytes(o)) / MIB);
    }
}

void expert_cache_log(const driver *d, const program *prog, size_t n_bytes,
                      const op_place *places) {
    bool has_any = false;
    for (size_t i = 0; n_bytes > 0 && d != NULL && i < prog->n_ops; i++) {
        if (places[i].is_native && expert_group_of(prog, places, i) == i) {
            log_group(d, prog, places, i);
            has_any = true;
        }
    }
    if (n_bytes > 0 && !has_any) {
        log_write(LOG_WARNING, "--moe-cache-mib has no effect, since %s",
                  d == NULL ? "the CPU runs the model"
                            : "no layer on a device has experts in host memory");
    }
}

size_t expert_hold(const program *prog, size_t n_rows, size_t device, size_t n_bytes,
                   op_place *places) {
    for (size_t i = 0; i < prog->n_ops && prog->ops[i].kind != OP_KEEP_OUTPUTS; i++) {
        const op *o = &prog->ops[i];
        if (places[i].may_offload && places[i].device == device && places[i].n_cache_slots == 0 &&
            layout_offloads_experts(o, n_rows)) {
            places[i].n_held_experts =
                (uint32_t)size_min(n_bytes / expert_bytes(o), op_expert_count(o));
            return places[i].n_held_experts * expert_bytes(o);
        }
    }
    return 0;
}

size_t expert_upload_bytes(const layout *l, size_t device) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        const op *o = &l->prog->ops[i];
        if (l->places[i].may_offload && l->places[i].device == device) {
            /* If the two halves hold a whole layer, the host never waits for either. */
            const size_t half_bytes = size_min(op_weights_bytes(o) / 2, MAX_UPLOAD_BYTES);
            n_bytes = size_max(n_bytes, half_bytes + expert_bytes(o));
        }
    }
    return n_bytes;
}

size_t expert_filler_bytes(const layout *l) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        if (l->places[i].n_cache_slots > 0) {
            n_bytes = size_max(n_bytes, expert_bytes(&l->prog->ops[i]));
        }
    }
    return n_bytes;
}

size_t expert_pinned_bytes(const layout *l) {
    size_t n_bytes = N_CACHE_FILLERS * expert_filler_bytes(l);
    for (size_t device = 0; device < GPU_MAX_DEVICES; device++) {
        n_bytes += 2 * expert_upload_bytes(l, device);
    }
    return n_bytes;
}
