/* block_convolve.c: the tasks of OP_BLOCK_CONVOLVE, one for each row. */
#include "exec/cpu/block_convolve.h"

typedef struct {
    const workspace *ws;
    size_t op_index;
} convolution;

static void convolve_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const workspace *ws = ((const convolution *)context)->ws;
    const size_t op_index = ((const convolution *)context)->op_index;
    const op *o = &ws->prog->ops[op_index];
    const size_t width = o->src.width;
    const size_t n_taps = o->block_convolve.kernels->dims[1];
    const size_t n_groups = o->block_convolve.terms.width / n_taps;
    const size_t group_width = width / n_groups;
    const float *kernel = weights_of_op(ws->weights, op_index)->vectors[0] +
                          o->block_convolve.kernel * n_taps * width;
    const float *terms = float_rows_at(workspace_view(ws, o->block_convolve.terms), row);
    float *out = float_rows_at(workspace_view(ws, o->dst), row);

    for (size_t tap = 0; tap < size_min(n_taps, ws->rows[row].index + 1); tap++) {
        const float *in = float_rows_at(workspace_view(ws, o->src), row - tap);
        ws->kernels->scale(in, 1.0f, kernel + tap * width, o->accumulate || tap > 0, width, out);
        for (size_t g = 0; g < n_groups; g++) {
            ws->kernels->scale(in + g * group_width, terms[tap * n_groups + g], NULL, true,
                               group_width, out + g * group_width);
        }
    }
}

void block_convolve_run(const workspace *ws, size_t op_index) {
    pool_run(ws->workers, ws->n_rows, convolve_task, &(convolution){ws, op_index});
}
