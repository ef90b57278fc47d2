/* layout.h: where a program's ops run, and the shape of its state on the devices.
 *
 * State lies in *planes*, matrices that each belong to one pool and one device. A row of the global
 * or the window pool is a *cell*, which holds one entry; a row of the recurrent pool holds one copy
 * of a sequence's recurrent state. Immutable. */
#pragma once
#include "exec/state/state.h"
#include "program/op_table.h"

enum {
    GPU_MAX_DEVICES = 16,
    PAGE_CELLS = 64,
    /* Flash attention is fastest over a multiple of this many cells. */
    CELL_UNIT = 256,
    CACHE_BLOCK_VALUES = 32,
    /* Each item of a step attends apart. With more items than this, neighbours attend together. */
    MAX_ATTENTION_GROUPS = 8,
    /* Weights in host memory go to a GPU for a step with this many rows... */
    OFFLOAD_ROWS = 32,
    /* ...and experts, once each has this many to work on. */
    OFFLOAD_ROWS_PER_EXPERT = 8,
};

typedef struct {
    uint8_t device;
    bool is_native;          /* experts that stay in host memory, on the native kernels */
    bool may_offload;        /* a large step may send them to `device` instead */
    uint32_t n_cache_slots;  /* on `device`, for the experts of this op and of those like it */
    uint32_t n_held_experts; /* the first so many are on `device` too, and need not be sent */
} op_place;

typedef struct {
    pool_kind pool;
    size_t device;
    weight_type type;
    size_t width, row_bytes;
    size_t offset_bytes; /* in a row of the whole pool, as the host keeps it */
} plane;

typedef struct {
    const program *prog;
    exec_limits limits;
    op_place *places; /* for each op */
    /* Keys and values for each cache, matrices and recent inputs for each state, then features.
     * The values of a latent cache or an index, and the matrices of a state without heads, have no
     * width. */
    plane *planes;
    size_t n_planes;
    size_t n_rows[POOL_COUNT];
    size_t row_bytes[POOL_COUNT];
    size_t n_pages, n_spare_pages; /* of the global pool; spare ones come last */
    size_t first_staging_cell; /* after those, for the whole entries of compressed caches; or 0 */
    size_t ring_cells;         /* of the window pool, for each sequence */
    size_t n_copies;           /* of recurrent state, for each sequence */
    bool has_headroom;         /* keys and values are kept scaled down, as they may overflow f16 */
} layout;

/* Ops that use state get the device of the first op that does, whatever `places` says. `target` is
 * NULL, or the layout that this one is a companion of. */
MUST_USE error_code layout_create(const program *prog, const exec_limits *limits,
                                  const op_place *places, const layout *target, layout **out,
                                  error_info *err);
void layout_destroy(layout *l);
/* The sizes of the host's pools. Global pages are only counted there: they lie on the devices. */
state_store layout_plan_store(const layout *l);

static inline size_t layout_cache_plane(size_t cache) {
    return 2 * cache;
}

static inline size_t layout_state_plane(const layout *l, size_t state) {
    return 2 * (l->prog->n_caches + state);
}

static inline size_t layout_feature_plane(const layout *l) {
    return layout_state_plane(l, l->prog->n_states);
}

/* The most that one transfer to or from the host holds: a checkpoint, or CELL_UNIT global cells. */
size_t layout_transfer_bytes(const layout *l);

static inline size_t layout_max_runs(const layout *l) {
    return l->ring_cells / PAGE_CELLS + 2;
}

/* The device that holds a block's logits for a stateless pass to add to; or SIZE_MAX. */
static inline size_t layout_held_logits_device(const layout *l) {
    const pass *adding = &l->prog->passes[PASS_STATELESS];
    const size_t device = l->places[l->prog->passes[PASS_FULL].op_end - 1].device;
    return adding->op_begin < adding->op_end && l->places[adding->op_end - 1].device == device
               ? device
               : SIZE_MAX;
}

/* So many cells with their padding, which lets a graph last for many steps. */
size_t layout_round_cells(size_t n_cells);
/* The most cells of the window pool that one group of a step with so many items attends over. */
size_t layout_window_reach(const layout *l, size_t n_items);

static inline bool layout_offloads_experts(const op *o, size_t n_rows) {
    return n_rows >= OFFLOAD_ROWS &&
           n_rows * o->experts.n_used >= OFFLOAD_ROWS_PER_EXPERT * op_expert_count(o);
}

/* Whether a backend may copy a layer's keys and values as f16, to attend over them. */
static inline bool layout_expands_cache(const layout *l) {
    return l->limits.key_type != CACHE_F16 || l->limits.value_type != CACHE_F16;
}

/* The width at which a head is kept: one that CUDA attends over, in whole blocks if quantised. */
size_t layout_head_width(const layout *l, size_t cache);

typedef struct {
    size_t weights_bytes, state_bytes;
    size_t scratch_bytes; /* an estimate, where the driver has not measured it */
} device_load;

/* What the layout takes of a device, beyond the weights that `target` has there. */
device_load layout_measure(const layout *l, const layout *target, size_t device);
