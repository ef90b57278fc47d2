/* weights.c: decides where each tensor lives, and reads it there: a panel at a time on every
 * thread, so that the file's copy is never resident beside ours. */
#include "exec/cpu/weights.h"

#include <stdatomic.h>

#include "base/log.h"
#include "base/mem.h"
#include "exec/numerics/panel.h"
#include "exec/state/region.h"

/* For matrices, also the order in which they get memory. */
typedef enum { USE_VALUES, USE_COLUMNS, USE_DENSE, USE_EXPERTS, USE_LOOKUP } tensor_use;

/* Rows [first_row, first_row + n_rows) of each expert of a tensor. */
typedef struct {
    const tensor_info *tensor;
    tensor_use use;
    size_t first_row, n_rows;
    bool mapped;
    bool borrowed; /* the target's weights hold it */
    os_mapping mapping;
    uint8_t *bytes;
} placement;

struct weights {
    region memory;
    op_weights *ops;
    placement *placements; /* in the order of first use, which is the order in memory */
    size_t n_placements;
    uint8_t *staging; /* for each thread, rows and then their panel */
    size_t staging_bytes;
};

static bool is_matrix(tensor_use use) {
    return use >= USE_DENSE;
}

static size_t row_bytes_of(const placement *p) {
    return weight_row_bytes(p->tensor->type, p->tensor->dims[0]);
}

static size_t panels_per_expert(const placement *p) {
    return size_div_up(p->n_rows, PANEL_WIDTH);
}

/* What is read in one piece: a panel, or a row of values. */
static size_t part_count(const placement *p) {
    return is_matrix(p->use) ? p->tensor->dims[2] * panels_per_expert(p)
                             : tensor_row_count(p->tensor);
}

static size_t part_bytes(const placement *p) {
    return is_matrix(p->use) ? PANEL_WIDTH * row_bytes_of(p) : p->tensor->dims[0] * sizeof(float);
}

static placement *find(const weights *w, const placement *wanted) {
    for (placement *p = w->placements; p < w->placements + w->n_placements; p++) {
        const bool same_use =
            p->use == wanted->use || (is_matrix(p->use) && is_matrix(wanted->use));
        if (p->tensor == wanted->tensor && p->first_row == wanted->first_row && same_use) {
            return p;
        }
    }
    return NULL;
}

static const placement *place(weights *w, placement wanted) {
    placement *p = find(w, &wanted);
    if (p == NULL) {
        p = &w->placements[w->n_placements++];
        *p = wanted;
    }
    p->use = p->use < wanted.use ? p->use : wanted.use;
    return p;
}

static const float *place_values(weights *w, const tensor_info *tensor, tensor_use use) {
    return tensor != NULL
               ? (const float *)place(w, (placement){.tensor = tensor, .use = use})->bytes
               : NULL;
}

/* Part `index` of `n_parts` of each expert's rows. */
static matrix place_part(weights *w, projection from, tensor_use use, size_t index,
                         size_t n_parts) {
    if (from.weight == NULL) {
        return (matrix){0};
    }
    const size_t n_rows = from.weight->dims[1] / n_parts;
    const placement *p = place(
        w, (placement){
               .tensor = from.weight, .use = use, .first_row = index * n_rows, .n_rows = n_rows});
    const float *bias = place_values(w, from.bias, USE_VALUES);
    return (matrix){
        .type = from.weight->type,
        .n_inputs = from.weight->dims[0],
        .n_outputs = n_rows,
        .n_panels = panels_per_expert(p),
        .panel_bytes = part_bytes(p),
        .panels = p->bytes,
        .rows = p->mapping.bytes != NULL ? p->mapping.bytes + p->first_row * row_bytes_of(p) : NULL,
        .expert_rows = from.weight->dims[1],
        .bias = bias != NULL ? bias + p->first_row : NULL,
        .scales = place_values(w, from.scale, USE_VALUES),
    };
}

static void place_op(weights *w, const op *o, op_weights *out) {
    static const tensor_use uses[] = {
        [MATRIX_DENSE] = USE_DENSE, [MATRIX_EXPERTS] = USE_EXPERTS, [MATRIX_LOOKUP] = USE_LOOKUP};
    const op_info info = op_describe(o);
    /* One tensor may hold the first two matrices, gate and up. */
    const bool is_fused = info.matrices[0].weight == info.matrices[1].weight;
    for (size_t i = 0; i < MAX_OP_MATRICES; i++) {
        const size_t n_parts = is_fused && i < 2 ? 2 : 1;
        out->matrices[i] = place_part(w, info.matrices[i], uses[info.use], i % n_parts, n_parts);
    }
    for (size_t i = 0; i < MAX_OP_VECTORS; i++) {
        const bool is_conv =
            (o->kind == OP_CONVOLVE && i == 0) || (o->kind == OP_DELTANET && (i == 0 || i > 2));
        out->vectors[i] = place_values(w, info.vectors[i], is_conv ? USE_COLUMNS : USE_VALUES);
    }
}

/* The first time, this lists the placements; after they have memory, it points the ops to them. */
static void place_ops(weights *w, const program *prog) {
    for (size_t i = 0; i < prog->n_ops; i++) {
        place_op(w, &prog->ops[i], &w->ops[i]);
    }
}

/* A table that the target only looks up may be mapped, which is too slow for a product. */
static void borrow(weights *w, const weights *lender) {
    for (placement *p = w->placements; p < w->placements + w->n_placements; p++) {
        const placement *held = find(lender, p);
        if (held != NULL && held->use <= p->use) {
            p->borrowed = true;
            p->bytes = held->bytes;
            p->mapping = held->mapping;
        }
    }
}

static size_t own_bytes(const placement *p) {
    return p->borrowed ? 0 : part_count(p) * part_bytes(p);
}

static bool may_map(const placement *p, const exec_limits *limits) {
    return !p->borrowed && is_matrix(p->use) && !limits->no_mapping &&
           model_file_can_map(p->tensor);
}

static void choose_mapped(weights *w, const exec_limits *limits) {
    placement *end = w->placements + w->n_placements;
    size_t room_bytes = limits->resident_bytes > 0 ? limits->resident_bytes : SIZE_MAX;
    for (placement *p = w->placements; p < end; p++) {
        p->mapped = may_map(p, limits);
        room_bytes -= p->mapped ? 0 : size_min(room_bytes, own_bytes(p));
    }
    for (tensor_use use = USE_DENSE; use < USE_LOOKUP; use++) {
        for (placement *p = w->placements; p < end; p++) {
            if (p->mapped && p->use == use && own_bytes(p) <= room_bytes) {
                p->mapped = false;
                room_bytes -= own_bytes(p);
            }
        }
    }
}

static void carve(weights *w, size_t n_threads) {
    for (placement *p = w->placements; p < w->placements + w->n_placements; p++) {
        if (!p->mapped && !p->borrowed) {
            p->bytes = region_take(&w->memory, part_count(p), part_bytes(p));
        }
        w->staging_bytes = size_max(w->staging_bytes, size_round_up(part_bytes(p), 64));
    }
    w->staging = region_take(&w->memory, 2 * n_threads, w->staging_bytes);
}

static error_code plan(const program *prog, const exec_limits *limits, const weights *lender,
                       weights **out, error_info *err) {
    weights *w = mem_alloc(1, sizeof *w);
    if (w == NULL) {
        return error_memory(err);
    }
    w->ops = mem_alloc(prog->n_ops, sizeof *w->ops);
    w->placements = mem_alloc(prog->n_ops, MAX_OP_TENSORS * sizeof *w->placements);
    if (w->ops == NULL || w->placements == NULL) {
        weights_destroy(w);
        return error_memory(err);
    }
    place_ops(w, prog);
    if (lender != NULL) {
        borrow(w, lender);
    }
    choose_mapped(w, limits);
    carve(w, limits->n_threads);
    *out = w;
    return ERROR_NONE;
}

typedef struct {
    const weights *w;
    const placement *target;
    atomic_int code; /* the first failure's, whose thread then writes `err` */
    error_info *err;
} load_job;

static error_code load_values(const load_job *job, size_t row, uint8_t *staging, error_info *err) {
    const placement *p = job->target;
    const size_t width = p->tensor->dims[0];
    float *all = (float *)p->bytes;
    float *values =
        p->use == USE_COLUMNS ? (float *)(staging + job->w->staging_bytes) : all + row * width;
    TRY(model_file_read_rows(p->tensor, row, row + 1, staging, err));
    weight_format_of(p->tensor->type)->decode(staging, values, width);
    for (size_t i = 0; p->use == USE_COLUMNS && i < width; i++) {
        all[i * part_count(p) + row] = values[i];
    }
    return ERROR_NONE;
}

static error_code load_panel(const load_job *job, size_t part, uint8_t *staging, error_info *err) {
    const placement *p = job->target;
    const size_t first = part % panels_per_expert(p) * PANEL_WIDTH;
    const size_t n_rows = size_min(PANEL_WIDTH, p->n_rows - first);
    const size_t begin = part / panels_per_expert(p) * p->tensor->dims[1] + p->first_row + first;
    memset(staging + n_rows * row_bytes_of(p), 0, (PANEL_WIDTH - n_rows) * row_bytes_of(p));
    TRY(model_file_read_rows(p->tensor, begin, begin + n_rows, staging, err));
    panel_pack(p->tensor->type, staging, p->tensor->dims[0], p->bytes + part * part_bytes(p));
    return ERROR_NONE;
}

static uint8_t *staging_of(const weights *w, size_t thread) {
    return w->staging + 2 * thread * w->staging_bytes;
}

static void load_task(void *context, size_t part, size_t thread) {
    load_job *job = context;
    int none = ERROR_NONE;
    if (atomic_load(&job->code) != none) {
        return;
    }
    error_info err;
    uint8_t *staging = staging_of(job->w, thread);
    const error_code code = is_matrix(job->target->use) ? load_panel(job, part, staging, &err)
                                                        : load_values(job, part, staging, &err);
    if (code != ERROR_NONE && atomic_compare_exchange_strong(&job->code, &none, (int)code)) {
        *job->err = err;
    }
}

static error_code load(weights *w, const program *prog, pool *workers, error_info *err) {
    TRY(region_reserve(&w->memory, "the weights", err));
    carve(w, pool_thread_count(workers));
    for (placement *p = w->placements; p < w->placements + w->n_placements; p++) {
        if (p->mapped) {
            TRY(model_file_map(p->tensor, &p->mapping, err));
        } else if (!p->borrowed) {
            load_job job = {.w = w, .target = p, .err = err};
            pool_run(workers, part_count(p), load_task, &job);
            TRY((error_code)atomic_load(&job.code));
        }
    }
    place_ops(w, prog);
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_NGRAMS) {
            model_file_keep_on_disk(o->ngrams.table);
        }
    }
    return ERROR_NONE;
}

error_code weights_plan(const program *prog, const exec_limits *limits, exec_memory *memory,
                        error_info *err) {
    weights *lender = NULL;
    weights *w = NULL;
    if (prog->target != NULL) {
        TRY(plan(prog->target, limits, NULL, &lender, err));
    }
    const error_code code = plan(prog, limits, lender, &w, err);
    if (code == ERROR_NONE) {
        weights_measure(w, memory);
    }
    weights_destroy(w);
    weights_destroy(lender);
    return code;
}

void weights_measure(const weights *w, exec_memory *memory) {
    memory->weights_bytes = w->memory.n_bytes;
    memory->mapped_bytes = 0;
    for (const placement *p = w->placements; p < w->placements + w->n_placements; p++) {
        memory->mapped_bytes += p->mapped ? own_bytes(p) : 0;
    }
}

error_code weights_create(const program *prog, const exec_limits *limits, const weights *lender,
                          pool *workers, weights **out, error_info *err) {
    weights *w = NULL;
    TRY(plan(prog, limits, lender, &w, err));
    const error_code code = load(w, prog, workers, err);
    if (code != ERROR_NONE) {
        weights_destroy(w);
        return code;
    }
    error_info refusal;
    if (limits->lock_weights &&
        os_pages_lock(w->memory.base, w->memory.n_bytes, &refusal) != ERROR_NONE) {
        log_write(LOG_WARNING, "%s", refusal.message);
    }
    *out = w;
    return ERROR_NONE;
}

void weights_destroy(weights *w) {
    if (w == NULL) {
        return;
    }
    for (size_t i = 0; i < w->n_placements; i++) {
        if (!w->placements[i].borrowed) {
            os_unmap(w->placements[i].mapping);
        }
    }
    region_release(&w->memory);
    mem_free(w->ops);
    mem_free(w->placements);
    mem_free(w);
}

const op_weights *weights_of_op(const weights *w, size_t op_index) {
    return &w->ops[op_index];
}

const uint8_t *weights_mapped_rows(const matrix *m, size_t expert, size_t panel) {
    return m->rows +
           (expert * m->expert_rows + panel * PANEL_WIDTH) * (m->panel_bytes / PANEL_WIDTH);
}

const uint8_t *weights_panel(const weights *w, const matrix *m, size_t expert, size_t panel,
                             size_t thread) {
    if (m->panels != NULL) {
        return m->panels + (expert * m->n_panels + panel) * m->panel_bytes;
    }
    const size_t row_bytes = m->panel_bytes / PANEL_WIDTH;
    const size_t n_bytes = size_min(PANEL_WIDTH, m->n_outputs - panel * PANEL_WIDTH) * row_bytes;
    const uint8_t *rows = weights_mapped_rows(m, expert, panel);
    uint8_t *staging = staging_of(w, thread);
    if (n_bytes < m->panel_bytes) {
        memset(staging + n_bytes, 0, m->panel_bytes - n_bytes);
        rows = memcpy(staging, rows, n_bytes);
    }
    panel_pack(m->type, rows, m->n_inputs, staging + w->staging_bytes);
    return staging + w->staging_bytes;
}
