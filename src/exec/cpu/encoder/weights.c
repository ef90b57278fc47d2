/* weights.c: reads an encoder's tensors. A matrix of any type becomes panels of int16. */
#include <stdatomic.h>

#include "exec/cpu/encoder/parts.h"

static void list_vectors(const op *o, const tensor_info *out[2]) {
    const op_info info = op_describe(o);
    out[0] = o->kind == OP_MATMUL ? o->matmul.bias : info.vectors[0];
    out[1] = info.vectors[1];
}

void encoder_weights_carve(cpu_encoder *c, const op *o, encoder_weights *out) {
    if (o->kind == OP_MATMUL) {
        const size_t n_lanes = size_round_up(o->dst.width, PAIR_LANES);
        out->matrix.pairs =
            region_take(&c->memory, n_lanes, pair_count(o->src.width) * sizeof(value_pair));
        out->matrix.scales =
            region_take(&c->memory, n_lanes, block_count(o->src.width) * sizeof(float));
    }
    const tensor_info *vectors[2];
    list_vectors(o, vectors);
    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        out->vectors[i] =
            vectors[i] != NULL ? region_take(&c->memory, vectors[i]->dims[0], sizeof(float)) : NULL;
    }
}

static error_code read_floats(const tensor_info *tensor, size_t row, void *stored, float *out,
                              error_info *err) {
    TRY(model_file_read_rows(tensor, row, row + 1, stored, err));
    weight_format_of(tensor->type)->decode(stored, out, tensor->dims[0]);
    return ERROR_NONE;
}

typedef struct {
    const cpu_encoder *c;
    const tensor_info *tensor;
    pair_blocks to;
    atomic_int code; /* the first failure's, whose thread then writes `err` */
    error_info *err;
} load_job;

static error_code load_output(const load_job *job, size_t output, const encoder_scratch *scratch,
                              error_info *err) {
    const size_t n_inputs = job->tensor->dims[0];
    const size_t lane = output % PAIR_LANES;
    value_pair *panel = job->to.pairs + (output - lane) * pair_count(n_inputs);
    float *scales = job->to.scales + (output - lane) * block_count(n_inputs);
    TRY(read_floats(job->tensor, output, scratch->stored, scratch->row, err));
    for (size_t begin = 0; begin < n_inputs; begin += PAIR_BLOCK_VALUES, scales += PAIR_LANES) {
        const size_t n = size_min(PAIR_BLOCK_VALUES, n_inputs - begin);
        value_pair pairs[PAIR_BLOCK_VALUES / 2];
        scales[lane] = job->c->pair_kernels->round(scratch->row + begin, n, PAIR_LENGTH, pairs);
        panel_set_lane(panel + begin / 2 * PAIR_LANES, lane, pairs, pair_count(n));
    }
    return ERROR_NONE;
}

static void load_task(void *context, size_t panel, size_t thread) {
    load_job *job = context;
    const size_t end = size_min((panel + 1) * PAIR_LANES, job->tensor->dims[1]);
    for (size_t output = panel * PAIR_LANES; output < end; output++) {
        error_info err;
        int none = ERROR_NONE;
        const error_code code = load_output(job, output, &job->c->threads[thread], &err);
        if (code != ERROR_NONE) {
            if (atomic_compare_exchange_strong(&job->code, &none, (int)code)) {
                *job->err = err;
            }
            return;
        }
    }
}

error_code encoder_weights_load(const cpu_encoder *c, size_t op_index, error_info *err) {
    const op *o = &c->p->prog.ops[op_index];
    const encoder_weights *w = &c->weights[op_index];
    const tensor_info *vectors[2];
    list_vectors(o, vectors);
    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        if (vectors[i] != NULL) {
            TRY(read_floats(vectors[i], 0, c->threads->stored, w->vectors[i], err));
        }
    }
    if (o->kind != OP_MATMUL) {
        return ERROR_NONE;
    }
    load_job job = {c, o->matmul.weight, w->matrix, .err = err};
    pool_run(c->workers, size_div_up(o->dst.width, PAIR_LANES), load_task, &job);
    return (error_code)atomic_load(&job.code);
}
