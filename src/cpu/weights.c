/* weights.c: reads tensors and repacks them, a panel at a time on every thread, so that the file's
 * copy is never resident beside ours. */
#include "cpu/weights.h"

#include <stdatomic.h>

#include "base/mem.h"
#include "cpu/panel.h"
#include "cpu/region.h"

enum { MAX_TENSORS_PER_OP = 6 };

typedef struct {
    const tensor_info *tensor;
    bool as_panels; /* otherwise as floats */
    uint8_t *bytes;
} placement;

struct weights {
    region memory;
    op_weights *ops;
    placement *placements; /* in the order of first use, which is the order in memory */
    size_t n_placements;
};

static size_t panel_bytes_of(const tensor_info *tensor) {
    return PANEL_WIDTH * weight_row_bytes(tensor->type, tensor->dims[0]);
}

static size_t panel_count_of(const tensor_info *tensor) {
    return size_div_up(tensor_row_count(tensor), PANEL_WIDTH);
}

static const void *place(weights *w, const tensor_info *tensor, bool as_panels) {
    if (tensor == NULL) {
        return NULL;
    }
    for (size_t i = 0; i < w->n_placements; i++) {
        if (w->placements[i].tensor == tensor && w->placements[i].as_panels == as_panels) {
            return w->placements[i].bytes;
        }
    }
    uint8_t *bytes = as_panels
                         ? region_take(&w->memory, panel_count_of(tensor), panel_bytes_of(tensor))
                         : region_take(&w->memory, tensor->dims[0], sizeof(float));
    w->placements[w->n_placements++] = (placement){tensor, as_panels, bytes};
    return bytes;
}

static matrix place_matrix(weights *w, projection p) {
    if (p.weight == NULL) {
        return (matrix){0};
    }
    matrix m = {
        .type = p.weight->type,
        .n_inputs = p.weight->dims[0],
        .n_outputs = tensor_row_count(p.weight),
        .n_panels = panel_count_of(p.weight),
        .panel_bytes = panel_bytes_of(p.weight),
        .panels = place(w, p.weight, true),
    };
    m.bias = place(w, p.bias, false);
    return m;
}

static void place_op(weights *w, const op *o, op_weights *out) {
    switch (o->kind) {
    case OP_EMBED:
        out->embed.tokens = place_matrix(w, (projection){.weight = o->embed.tokens});
        out->embed.positions = place_matrix(w, (projection){.weight = o->embed.positions});
        break;
    case OP_NORM:
        out->norm.weight = place(w, o->norm.weight, false);
        out->norm.bias = place(w, o->norm.bias, false);
        break;
    case OP_MATMUL:
        out->matmul = place_matrix(w, o->matmul);
        break;
    case OP_FEED_FORWARD:
        out->feed_forward.gate = place_matrix(w, o->feed_forward.gate);
        out->feed_forward.up = place_matrix(w, o->feed_forward.up);
        out->feed_forward.down = place_matrix(w, o->feed_forward.down);
        break;
    default:
        break;
    }
}

static void place_all(weights *w, const program *prog) {
    w->n_placements = 0;
    for (size_t i = 0; i < prog->n_ops; i++) {
        place_op(w, &prog->ops[i], &w->ops[i]);
    }
}

static error_code measure(const program *prog, weights **out, error_info *err) {
    weights *w = mem_alloc(1, sizeof *w);
    if (w == NULL) {
        return error_memory(err);
    }
    w->ops = mem_alloc(prog->n_ops, sizeof *w->ops);
    w->placements = mem_alloc(prog->n_ops, MAX_TENSORS_PER_OP * sizeof *w->placements);
    if (w->ops == NULL || w->placements == NULL) {
        weights_destroy(w);
        return error_memory(err);
    }
    place_all(w, prog);
    *out = w;
    return ERROR_NONE;
}

typedef struct {
    const model_file *file;
    const placement *target;
    uint8_t *staging; /* [n_threads][staging_bytes] */
    size_t staging_bytes;
    atomic_int code; /* the first failure's, whose thread then writes `err` */
    error_info *err;
} load_job;

static error_code load_part(const load_job *job, size_t panel, uint8_t *rows, error_info *err) {
    const tensor_info *tensor = job->target->tensor;
    if (!job->target->as_panels) {
        TRY(model_file_read_rows(job->file, tensor, 0, 1, rows, err));
        weight_format_of(tensor->type)->decode(rows, (float *)job->target->bytes, tensor->dims[0]);
        return ERROR_NONE;
    }
    const size_t begin = panel * PANEL_WIDTH;
    const size_t end = size_min(begin + PANEL_WIDTH, tensor_row_count(tensor));
    if (end - begin < PANEL_WIDTH) {
        memset(rows, 0, panel_bytes_of(tensor));
    }
    TRY(model_file_read_rows(job->file, tensor, begin, end, rows, err));
    panel_pack(tensor->type, rows, tensor->dims[0],
               job->target->bytes + panel * panel_bytes_of(tensor));
    return ERROR_NONE;
}

static void load_task(void *context, size_t panel, size_t thread) {
    load_job *job = context;
    int none = ERROR_NONE;
    if (atomic_load(&job->code) != none) {
        return;
    }
    error_info err;
    const error_code code = load_part(job, panel, job->staging + thread * job->staging_bytes, &err);
    if (code != ERROR_NONE && atomic_compare_exchange_strong(&job->code, &none, (int)code)) {
        *job->err = err;
    }
}

static error_code load_all(const weights *w, const model_file *file, pool *workers,
                           error_info *err) {
    load_job job = {.file = file, .err = err};
    for (size_t i = 0; i < w->n_placements; i++) {
        job.staging_bytes = size_max(job.staging_bytes, panel_bytes_of(w->placements[i].tensor));
    }
    job.staging = mem_alloc(pool_thread_count(workers), job.staging_bytes);
    if (job.staging == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < w->n_placements; i++) {
        job.target = &w->placements[i];
        pool_run(workers, job.target->as_panels ? panel_count_of(job.target->tensor) : 1, load_task,
                 &job);
    }
    mem_free(job.staging);
    return (error_code)atomic_load(&job.code);
}

error_code weights_plan(const program *prog, size_t *n_bytes, error_info *err) {
    weights *w = NULL;
    TRY(measure(prog, &w, err));
    *n_bytes = weights_bytes(w);
    weights_destroy(w);
    return ERROR_NONE;
}

error_code weights_create(const program *prog, pool *workers, weights **out, error_info *err) {
    weights *w = NULL;
    TRY(measure(prog, &w, err));
    error_code code = region_reserve(&w->memory, "the weights", err);
    if (code == ERROR_NONE) {
        place_all(w, prog);
        code = load_all(w, prog->file, workers, err);
    }
    if (code != ERROR_NONE) {
        weights_destroy(w);
        return code;
    }
    *out = w;
    return ERROR_NONE;
}

void weights_destroy(weights *w) {
    if (w != NULL) {
        region_release(&w->memory);
        mem_free(w->ops);
        mem_free(w->placements);
        mem_free(w);
    }
}

size_t weights_bytes(const weights *w) {
    return w->memory.n_bytes;
}

const op_weights *weights_of_op(const weights *w, size_t op_index) {
    return &w->ops[op_index];
}
