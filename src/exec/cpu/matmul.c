/* matmul.c: the tasks of a matrix product. One task owns its outputs from the first input to the
 * last, so no sum crosses threads. */
#include "exec/cpu/matmul.h"

#include <math.h>

#include "exec/cpu/wide_codebooks.h"

void matmul_clear_blocks(workspace *ws) {
    ws->n_blocks = 0;
    ws->n_routed_rows = 0;
}

/* Rows go through the panels a block at a time, so that the block's inputs stay in cache. */
size_t matmul_add_blocks(workspace *ws, size_t expert, size_t n_routed_rows) {
    const size_t first = ws->n_routed_rows;
    for (; n_routed_rows > 0; ws->n_blocks++) {
        const size_t n_rows = size_min(n_routed_rows, MAX_PANEL_ROWS);
        ws->blocks[ws->n_blocks] = (row_block){ws->n_routed_rows, n_rows, expert};
        for (size_t i = 0; i < n_rows; i++) {
            ws->routed_row_blocks[ws->n_routed_rows++] = ws->n_blocks;
        }
        n_routed_rows -= n_rows;
    }
    return first;
}

void matmul_use_rows(workspace *ws) {
    matmul_clear_blocks(ws);
    matmul_add_blocks(ws, 0, ws->n_rows);
}

static uint8_t *block_inputs(const workspace *ws, input_form form, const row_block *block,
                             size_t n_values) {
    return ws->inputs[form] +
           block->first * size_div_up(n_values, CHUNK_VALUES) * input_chunk_bytes(form);
}

unsigned matmul_form_bit(const matrix *m) {
    return m->n_outputs > 0 ? 1u << input_form_of(m->type) : 0;
}

/* A routed row's first chunk, and how far apart its chunks lie. */
typedef struct {
    uint8_t *first;
    size_t stride_bytes;
} row_chunks;

static row_chunks chunks_of(const workspace *ws, input_form form, size_t routed_row,
                            size_t n_values) {
    const row_block *block = &ws->blocks[ws->routed_row_blocks[routed_row]];
    return (row_chunks){block_inputs(ws, form, block, n_values) +
                            (routed_row - block->first) * input_chunk_bytes(form),
                        block->n_rows * input_chunk_bytes(form)};
}

static void prepare_form(const workspace *ws, input_form form, row_slice slice, const float *values,
                         size_t n_values) {
    const row_chunks chunks = chunks_of(ws, form, slice.row, n_values);
    for (size_t begin = slice.begin; begin < slice.end; begin += CHUNK_VALUES) {
        const size_t n = size_min(CHUNK_VALUES, n_values - begin);
        void *chunk = chunks.first + begin / CHUNK_VALUES * chunks.stride_bytes;
        if (form == INPUT_SMALL) {
            ws->kernels->quantize_small(values + begin, n, chunk);
        } else if (form == INPUT_LARGE) {
            ws->kernels->quantize_large(values + begin, chunk);
        } else {
            memcpy(chunk, values + begin, n * sizeof *values);
        }
    }
}

void matmul_prepare_slice(const workspace *ws, unsigned form_bits, row_slice slice,
                          const float *values, size_t n_values) {
    for (input_form form = 0; form < INPUT_FORM_COUNT; form++) {
        if (form_bits & 1u << form) {
            prepare_form(ws, form, slice, values, n_values);
        }
    }
}

void matmul_prepare_row(const workspace *ws, unsigned form_bits, size_t routed_row,
                        const float *values, size_t n_values) {
    matmul_prepare_slice(ws, form_bits, (row_slice){routed_row, 0, n_values}, values, n_values);
}

void matmul_copy_row(const workspace *ws, unsigned form_bits, size_t from_row, size_t to_row,
                     size_t n_values) {
    for (input_form form = 0; form < INPUT_FORM_COUNT; form++) {
        if (form_bits & 1u << form) {
            const row_chunks from = chunks_of(ws, form, from_row, n_values);
            const row_chunks to = chunks_of(ws, form, to_row, n_values);
            for (size_t i = 0; i < size_div_up(n_values, CHUNK_VALUES); i++) {
                memcpy(to.first + i * to.stride_bytes, from.first + i * from.stride_bytes,
                       input_chunk_bytes(form));
            }
        }
    }
}

static size_t panel_outputs(const matrix *m, size_t panel) {
    return size_min(PANEL_WIDTH, m->n_outputs - panel * PANEL_WIDTH);
}

/* With more rows, repacking a mapped panel costs less than unpacking it for each. */
static rows_product *mapped_product_for(const kernels *k, const matrix *m, size_t panel,
                                        size_t n_rows) {
    enum { MOST_ROWS = 4 };
    const bool is_worth_it = m->panels == NULL && panel_outputs(m, panel) == PANEL_WIDTH &&
                             n_rows <= (codebook_of(m->type).n_entries > 0 ? 1 : MOST_ROWS);
    return is_worth_it && k->mapped_products != NULL ? k->mapped_products[m->type] : NULL;
}

/* A thread's next task is most often the next panel, or else the first of the next block. */
static const uint8_t *next_mapped_rows(const workspace *ws, const matrix *m, size_t panel,
                                       const row_block *block) {
    if (panel + 1 < m->n_panels) {
        return weights_mapped_rows(m, block->expert, panel + 1);
    }
    const bool is_last = block + 1 == ws->blocks + ws->n_blocks;
    return is_last ? weights_mapped_rows(m, block->expert, panel)
                   : weights_mapped_rows(m, block[1].expert, 0);
}

static void multiply(const workspace *ws, const matrix *m, size_t panel, const row_block *block,
                     size_t thread, float *sums) {
    const panel_inputs inputs = {
        .chunks = block_inputs(ws, input_form_of(m->type), block, m->n_inputs),
        .n_rows = block->n_rows,
        .n_values = m->n_inputs,
    };
    rows_product *mapped = mapped_product_for(ws->kernels, m, panel, block->n_rows);
    if (mapped != NULL) {
        mapped(weights_mapped_rows(m, block->expert, panel), next_mapped_rows(ws, m, panel, block),
               &inputs, sums);
    } else {
        ws->kernels->products[m->type](weights_panel(ws->weights, m, block->expert, panel, thread),
                                       &inputs, sums);
    }
    if (m->scales != NULL) {
        ws->kernels->scale(sums, m->scales[block->expert], NULL, false, inputs.n_rows * PANEL_WIDTH,
                           sums);
    }
    for (size_t row = 0; m->bias != NULL && row < inputs.n_rows; row++) {
        ws->kernels->add(m->bias + block->expert * m->expert_rows + panel * PANEL_WIDTH,
                         panel_outputs(m, panel), sums + row * PANEL_WIDTH);
    }
}

static void store(const workspace *ws, const matmul_target *target, size_t panel,
                  const row_block *block, const float *sums) {
    const size_t n_outputs = panel_outputs(target->weights, panel);
    const size_t first = block->first - (target->head_width > 0 ? block->expert * ws->n_rows : 0);
    const size_t column = block->expert * target->head_width + panel * PANEL_WIDTH;
    for (size_t row = 0; row < block->n_rows; row++, sums += PANEL_WIDTH) {
        float *out = float_rows_at(target->dst, first + row) + column;
        if (target->accumulate) {
            ws->kernels->add(sums, n_outputs, out);
        } else if (n_outputs == PANEL_WIDTH) {
            memcpy(out, sums, PANEL_WIDTH * sizeof *out); /* a constant size is inlined */
        } else {
            memcpy(out, sums, n_outputs * sizeof *out);
        }
    }
}

typedef struct {
    const workspace *ws;
    const matmul_target *targets;
    size_t n_panels; /* of all targets */
} matmul_job;

static void matmul_task(void *context, size_t task, size_t thread) {
    const matmul_job *job = context;
    const row_block *block = &job->ws->blocks[task / job->n_panels];
    const matmul_target *target = job->targets;
    size_t panel = task % job->n_panels;
    for (; panel >= target->weights->n_panels; target++) {
        panel -= target->weights->n_panels;
    }
    float *sums = job->ws->threads[thread].sums[0];
    multiply(job->ws, target->weights, panel, block, thread, sums);
    store(job->ws, target, panel, block, sums);
}

void matmul_run(const workspace *ws, const matmul_target *targets, size_t n_targets) {
    matmul_job job = {.ws = ws, .targets = targets};
    for (size_t i = 0; i < n_targets; i++) {
        job.n_panels += targets[i].weights->n_panels;
    }
    pool_run(ws->workers, ws->n_blocks * job.n_panels, matmul_task, &job);
}

typedef struct {
    const workspace *ws;
    const feed_forward_weights *w;
    activation_kind activation;
    float limit;
    float_rows hidden;
    row_slices slices; /* of those */
} feed_forward_job;

static void clamp(float *sums, size_t n_rows, float lowest, float highest) {
    for (size_t row = 0; row < n_rows; row++, sums += PANEL_WIDTH) {
        for (size_t i = 0; i < PANEL_WIDTH; i++) { /* a fixed count, which compilers vectorise */
            const float raised = lowest > sums[i] ? lowest : sums[i];
            sums[i] = highest < raised ? highest : raised;
        }
    }
}

static void hidden_task(void *context, size_t task, size_t thread) {
    const feed_forward_job *job = context;
    const workspace *ws = job->ws;
    const matrix *up = &job->w->up;
    const row_block *block = &ws->blocks[task / up->n_panels];
    const size_t panel = task % up->n_panels;
    const bool gated = job->w->gate.n_outputs > 0;
    float *values = ws->threads[thread].sums[0];
    float *factors = gated ? ws->threads[thread].sums[1] : NULL;

    multiply(ws, gated ? &job->w->gate : up, panel, block, thread, values);
    if (gated) {
        multiply(ws, up, panel, block, thread, factors);
    }
    if (gated && job->limit > 0) {
        clamp(values, block->n_rows, -INFINITY, job->limit);
        clamp(factors, block->n_rows, -job->limit, job->limit);
    }
    ws->kernels->activate(job->activation, values, factors, block->n_rows * PANEL_WIDTH, values);
    store(ws, &(matmul_target){.weights = up, .dst = job->hidden}, panel, block, values);
}

static void prepare_hidden_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const feed_forward_job *job = context;
    const row_slice slice = slices_at(job->slices, task);
    matmul_prepare_slice(job->ws, matmul_form_bit(&job->w->down), slice,
                         float_rows_at(job->hidden, slice.row), job->w->down.n_inputs);
}

void matmul_feed_forward(const workspace *ws, const feed_forward_weights *w,
                         activation_kind activation, float limit, float_rows dst, bool accumulate) {
    feed_forward_job job = {
        ws,
        w,
        activation,
        limit,
        float_rows_over(ws->hidden, w->down.n_inputs),
        slices_cut(ws, ws->n_routed_rows, w->down.n_inputs, LEAST_ROUNDED_SLICE)};
    pool_run(ws->workers, ws->n_blocks * w->up.n_panels, hidden_task, &job);
    pool_run(ws->workers, slices_count(job.slices), prepare_hidden_task, &job);
    matmul_run(ws, &(matmul_target){&w->down, dst, .accumulate = accumulate}, 1);
}
