/* matmul.c: the tasks of a matrix product. One task owns its outputs from the first input to the
 * last, so no sum crosses threads. */
#include "cpu/matmul.h"

/* Rows go through the panels a block at a time, so that the block's inputs stay in cache. */
static ledger_range block_rows(const workspace *ws, size_t block) {
    const size_t begin = block * MAX_PANEL_ROWS;
    return (ledger_range){begin, size_min(begin + MAX_PANEL_ROWS, ws->n_rows)};
}

static size_t block_count(const workspace *ws) {
    return size_div_up(ws->n_rows, MAX_PANEL_ROWS);
}

static uint8_t *block_inputs(const workspace *ws, input_form form, ledger_range rows,
                             size_t n_values) {
    return ws->inputs[form] +
           rows.begin * size_div_up(n_values, CHUNK_VALUES) * input_chunk_bytes(form);
}

unsigned matmul_form_bit(const matrix *m) {
    return m->n_outputs > 0 ? 1u << input_form_of(m->type) : 0;
}

static void prepare_form(const workspace *ws, input_form form, size_t row, const float *values,
                         size_t n_values) {
    const ledger_range rows = block_rows(ws, row / MAX_PANEL_ROWS);
    uint8_t *chunks = block_inputs(ws, form, rows, n_values);
    for (size_t begin = 0; begin < n_values; begin += CHUNK_VALUES) {
        const size_t n = size_min(CHUNK_VALUES, n_values - begin);
        const size_t index = begin / CHUNK_VALUES * ledger_range_count(rows) + row - rows.begin;
        void *chunk = chunks + index * input_chunk_bytes(form);
        if (form == INPUT_SMALL) {
            ws->kernels->quantize_small(values + begin, n, chunk);
        } else if (form == INPUT_LARGE) {
            ws->kernels->quantize_large(values + begin, chunk);
        } else {
            memcpy(chunk, values + begin, n * sizeof *values);
        }
    }
}

void matmul_prepare_row(const workspace *ws, unsigned form_bits, size_t row, const float *values,
                        size_t n_values) {
    for (input_form form = 0; form < INPUT_FORM_COUNT; form++) {
        if (form_bits & 1u << form) {
            prepare_form(ws, form, row, values, n_values);
        }
    }
}

static size_t panel_outputs(const matrix *m, size_t panel) {
    return size_min(PANEL_WIDTH, m->n_outputs - panel * PANEL_WIDTH);
}

static void multiply(const workspace *ws, const matrix *m, size_t panel, ledger_range rows,
                     float *sums) {
    const panel_inputs inputs = {
        .chunks = block_inputs(ws, input_form_of(m->type), rows, m->n_inputs),
        .n_rows = ledger_range_count(rows),
        .n_values = m->n_inputs,
    };
    ws->kernels->products[m->type](m->panels + panel * m->panel_bytes, &inputs, sums);
    for (size_t row = 0; m->bias != NULL && row < inputs.n_rows; row++) {
        ws->kernels->add(m->bias + panel * PANEL_WIDTH, panel_outputs(m, panel),
                         sums + row * PANEL_WIDTH);
    }
}

static void store(const workspace *ws, const matmul_target *target, size_t panel, ledger_range rows,
                  const float *sums) {
    const size_t n_outputs = panel_outputs(target->weights, panel);
    for (size_t row = rows.begin; row < rows.end; row++, sums += PANEL_WIDTH) {
        float *out = float_rows_at(target->dst, row) + panel * PANEL_WIDTH;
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
    const ledger_range rows = block_rows(job->ws, task / job->n_panels);
    const matmul_target *target = job->targets;
    size_t panel = task % job->n_panels;
    for (; panel >= target->weights->n_panels; target++) {
        panel -= target->weights->n_panels;
    }
    float *sums = job->ws->threads[thread].sums[0];
    multiply(job->ws, target->weights, panel, rows, sums);
    store(job->ws, target, panel, rows, sums);
}

void matmul_run(const workspace *ws, const matmul_target *targets, size_t n_targets) {
    matmul_job job = {.ws = ws, .targets = targets};
    for (size_t i = 0; i < n_targets; i++) {
        job.n_panels += targets[i].weights->n_panels;
    }
    pool_run(ws->workers, block_count(ws) * job.n_panels, matmul_task, &job);
}

typedef struct {
    const workspace *ws;
    const matrix *gate, *up;
    activation_kind activation;
} gated_job;

static void gated_task(void *context, size_t task, size_t thread) {
    const gated_job *job = context;
    const workspace *ws = job->ws;
    const ledger_range rows = block_rows(ws, task / job->up->n_panels);
    const size_t panel = task % job->up->n_panels;
    const bool gated = job->gate->n_outputs > 0;
    float *values = ws->threads[thread].sums[0];
    float *factors = gated ? ws->threads[thread].sums[1] : NULL;

    multiply(ws, gated ? job->gate : job->up, panel, rows, values);
    if (gated) {
        multiply(ws, job->up, panel, rows, factors);
    }
    ws->kernels->activate(job->activation, values, factors, ledger_range_count(rows) * PANEL_WIDTH);
    store(ws, &(matmul_target){.weights = job->up, .dst = ws->hidden}, panel, rows, values);
}

void matmul_run_gated(const workspace *ws, const matrix *gate, const matrix *up,
                      activation_kind activation) {
    gated_job job = {ws, gate, up, activation};
    pool_run(ws->workers, block_count(ws) * up->n_panels, gated_task, &job);
}
