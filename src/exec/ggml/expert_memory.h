/* expert_memory.h: what experts in host memory take besides: a cache or a few copies on their
 * devices, and pinned memory on the host.
 *
 * The ops of one device whose experts have the same shapes and types are a *group*, and share the
 * slots of one cache. */
#pragma once
#include "exec/ggml/driver.h"

enum {
    /* Larger steps use most experts, and would only push out those that decoding needs. */
    MAX_CACHED_ROWS = 32,
    N_CACHE_FILLERS = 2,
};

/* The bytes of one expert's part of a tensor, and of all of one expert's matrices. */
size_t expert_matrix_bytes(const tensor_info *matrix);
size_t expert_bytes(const op *o);
size_t expert_largest_matrix_bytes(const op *o); /* with all its experts */

/* The first op in the group of the native op `index`. */
size_t expert_group_of(const program *prog, const op_place *places, size_t index);
/* Sets `n_cache_slots`, so that each group can hold the same share of its experts. */
void expert_cache_share(const driver *d, const program *prog, size_t n_bytes, op_place *places);
size_t expert_cache_bytes(const program *prog, const op_place *places, size_t device);
/* Says what became of a cache of `n_bytes`. `d` is NULL if the CPU runs the model. */
void expert_cache_log(const driver *d, const program *prog, size_t n_bytes, const op_place *places);

/* Sets `n_held_experts` for the first experts that a step of `n_rows` sends to the device, unless
 * they are cached. Returns how much of `n_bytes` that takes. */
size_t expert_hold(const program *prog, size_t n_rows, size_t device, size_t n_bytes,
                   op_place *places);

/* Each half of the memory through which a large step sends experts to the device; or 0. */
size_t expert_upload_bytes(const layout *l, size_t device);
/* What one filler of the cache needs; or 0. */
size_t expert_filler_bytes(const layout *l);
size_t expert_pinned_bytes(const layout *l);
