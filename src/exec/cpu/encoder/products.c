/* products.c: a matrix times the chunk's rows. A task owns a panel of outputs for some rows. */
#include "exec/cpu/encoder/parts.h"

/* The kernel's last rows may lie past the chunk's. Their sums are dropped. */
static size_t padded_rows(const cpu_encoder *c, operand src) {
    return size_round_up(chunk_row_count(c, src), PAIR_ROWS);
}

/* Where a row's block lies among the inputs. */
static pair_blocks inputs_at(const cpu_encoder *c, operand src, size_t begin, size_t row) {
    const size_t n_pairs = pair_count(size_min(PAIR_BLOCK_VALUES, src.width - begin));
    const size_t n_rows = padded_rows(c, src);
    return (pair_blocks){c->inputs.pairs + begin / 2 * n_rows + row * n_pairs,
                         c->inputs.scales + begin / PAIR_BLOCK_VALUES * n_rows + row};
}

void encoder_prepare_row(const cpu_encoder *c, operand src, size_t row) {
    const float *values = chunk_row(c, src, row);
    for (size_t begin = 0; begin < src.width; begin += PAIR_BLOCK_VALUES) {
        const pair_blocks to = inputs_at(c, src, begin, row);
        const size_t n = size_min(PAIR_BLOCK_VALUES, src.width - begin);
        *to.scales = c->pair_kernels->round(values + begin, n, PAIR_LENGTH, to.pairs);
    }
}

typedef struct {
    const cpu_encoder *c;
    const op *o;
    const encoder_weights *w;
    size_t n_panels, task_rows;
} product_job;

static void store_sums(const product_job *job, size_t first_row, size_t n_rows, size_t first_output,
                       float *sums) {
    const cpu_encoder *c = job->c;
    const size_t n = size_min(PAIR_LANES, job->o->dst.width - first_output);
    const size_t stride = c->buffers[job->o->dst.buffer].width;
    const float *bias = job->w->vectors[0];
    float *out = chunk_row(c, job->o->dst, first_row) + first_output;
    for (size_t row = 0; row < n_rows; row++, sums += PAIR_LANES, out += stride) {
        if (bias != NULL) {
            c->kernels->add(bias + first_output, n, sums);
        }
        if (job->o->accumulate) {
            c->kernels->add(sums, n, out);
        } else {
            memcpy(out, sums, n * sizeof *out);
        }
    }
}

static void product_task(void *context, size_t task, size_t thread) {
    const product_job *job = context;
    const cpu_encoder *c = job->c;
    const operand src = job->o->src;
    const size_t first_row = task / job->n_panels * job->task_rows;
    const size_t n_rows = size_min(job->task_rows, chunk_row_count(c, src) - first_row);
    const size_t first_output = task % job->n_panels * PAIR_LANES;
    pair_product product = {
        .n_rows = size_round_up(n_rows, PAIR_ROWS),
        .panel = (const value_pair *)job->w->matrix.pairs + first_output * pair_count(src.width),
        .lane_scales = job->w->matrix.scales + first_output * block_count(src.width),
        .mode = SUMS_START,
        .sums = c->threads[thread].sums,
    };
    for (size_t begin = 0; begin < src.width; begin += PAIR_BLOCK_VALUES) {
        const pair_blocks inputs = inputs_at(c, src, begin, first_row);
        product.rows = (const value_pair *)inputs.pairs;
        product.row_scales = inputs.scales;
        product.n_pairs = pair_count(size_min(PAIR_BLOCK_VALUES, src.width - begin));
        product.ahead = product.panel + product.n_pairs * PAIR_LANES;
        c->pair_kernels->multiply(&product);
        product.panel = product.ahead;
        product.lane_scales += PAIR_LANES;
        product.mode = SUMS_ADD;
    }
    store_sums(job, first_row, n_rows, first_output, product.sums);
}

void encoder_multiply(const cpu_encoder *c, size_t op_index) {
    const op *o = &c->p->prog.ops[op_index];
    const size_t n_rows = chunk_row_count(c, o->src);
    const size_t even_rows = size_div_up(n_rows, size_div_up(n_rows, TASK_ROWS));
    product_job job = {c, o, &c->weights[op_index], size_div_up(o->dst.width, PAIR_LANES),
                       size_round_up(even_rows, PAIR_ROWS)};
    pool_run(c->workers, size_div_up(n_rows, job.task_rows) * job.n_panels, product_task, &job);
}
