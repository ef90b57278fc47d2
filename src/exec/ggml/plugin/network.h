/* network.h: one program, loaded on ggml's devices: its weights, its planes, and the memory through
 * which a step's values come and go. */
#pragma once
#include "exec/cpu/host_experts.h"
#include "exec/ggml/plugin/backends.h"

enum { MAX_GROUPS = 3 * GPU_MAX_DEVICES, MAX_ROTATION_ORDER_LOG = 9 };

/* Tensors that share one allocation. */
typedef struct {
    ggml_backend_buffer_type_t memory;
    bool holds_weights;
    ggml_context *ctx;
    ggml_backend_buffer_t buffer;
} tensor_group;

typedef struct {
    op_tensor source;
    size_t device;
    tensor *loaded;
} weight;

/* A table that the host looks rows up in. */
typedef struct {
    const tensor_info *source;
    os_mapping mapping; /* or memory of our own */
    bool is_mapped;
} lookup_table;

typedef struct {
    tensor *tensors[MAX_OP_TENSORS]; /* in the order of op_tensors */
    /* The rope's frequencies, the rotation of quantised heads, or a scan's index. */
    tensor *constant;
    const lookup_table *tokens, *positions;
    tensor *tapes[3]; /* a recurrence's raw inputs, and DeltaNet's decays and strengths */
} op_parts;

/* Bytes on a device, and room in host memory if they come from there. */
typedef struct {
    ggml_backend_buffer_t buffer, staging;
    ggml_backend_buffer_t stand_in; /* an empty one, in a network that is only measured */
    size_t n_bytes;
} area;

/* What a network has launched since the devices were last waited for. */
typedef struct {
    size_t n_runs;
    bool has_step;                        /* and not only replays, which have no inputs */
    ledger_range staged[GPU_MAX_DEVICES]; /* bytes of staging that uploads may still read */
    /* A companion on one GPU marks the end of such a step, and needs no wait before its next. */
    ggml_backend_event_t end;
    bool is_end_marked;
} step_queue;

typedef struct graph_cache graph_cache;
typedef struct transfers transfers;
typedef struct handoff handoff;
typedef struct expert_cache expert_cache;

struct network {
    backend_set *set;
    const layout *l;
    const network *target; /* or NULL */
    arena *mem;

    tensor_group groups[MAX_GROUPS];
    size_t n_groups;
    weight *weights;
    size_t n_weights;
    lookup_table *tables;
    size_t n_tables;
    op_parts *parts; /* for each op */
    tensor **planes;
    tensor *held_logits;     /* or NULL */
    host_experts *experts;   /* or NULL */
    size_t n_drafting_steps; /* for which more drafts are expected, after a step that had some */
    bool lacks_cell_lists;   /* some device attends over ranges only */
    expert_cache *cache;     /* of those; or NULL */
    handoff *handoff;
    bool offloads_experts;
    bool offloads_layers; /* a GPU may take over the host's large products */

    area inputs[GPU_MAX_DEVICES];
    /* What one segment of a step leaves for the next. Segments use its two halves in turn. */
    area handoffs[GPU_MAX_DEVICES];
    ggml_backend_buffer_t outputs, transfer_buffer; /* in host memory */
    graph_cache *graphs;
    transfers *transfers;
    step_queue queue;
};

/* weights.c */
MUST_USE error_code weights_declare(network *net, error_info *err);
MUST_USE error_code weights_load(network *net, error_info *err);
void weights_release(network *net);
void weights_look_up(const lookup_table *table, size_t row, float *out);

/* network.c */
MUST_USE error_code network_create(backend_set *set, const layout *l, const network *target,
                                   network **out, error_info *err);
/* Likewise, but its tensors get no memory, so it cannot run. */
MUST_USE error_code network_declare(backend_set *set, const layout *l, const network *target,
                                    network **out, error_info *err);
void network_destroy(network *net);
ggml_context *network_group(network *net, ggml_backend_buffer_type_t memory, bool holds_weights);
ggml_context *network_device_group(network *net, size_t device, bool holds_weights);
bool network_uses(const network *net, size_t device);

/* cells.c: the driver's `move`. */
void cells_move(const network *net, ledger_range from, size_t to);
