/* cpu_encoder.c: the runner's memory, and its walk through a program in chunks and slices. */
#include "exec/cpu/encoder/cpu_encoder.h"

#include "base/mem.h"
#include "exec/cpu/encoder/parts.h"
#include "exec/cpu/instruction_sets.h"

enum { LEAST_CHUNK_ROWS = 2 * TASK_ROWS, MOST_CHUNK_ROWS = 8 * TASK_ROWS, THREAD_ROWS = 48 };

/* A tenth of a second for a slow core. */
static const double THREAD_SLICE_FLOPS = 5e9;

/* An instruction set that only adds products has the other kernels of the one that it extends. */
static const pair_kernels *pair_kernels_beside(const kernels *k) {
    if (k->add == kernels_scalar.add) {
        return &pair_kernels_scalar;
    }
#if defined(__x86_64__)
    return k->add == kernels_avx512.add ? &pair_kernels_avx512 : &pair_kernels_avx2;
#elif defined(__aarch64__)
    return &pair_kernels_neon;
#else
    return &pair_kernels_scalar;
#endif
}

/* Enough rows for each thread to have several tasks, in whole panels of queries where it can. */
static size_t choose_chunk_rows(const encoder_program *p, size_t n_threads, double slice_flops) {
    size_t n_rows = size_min(size_max(n_threads * THREAD_ROWS, LEAST_CHUNK_ROWS), MOST_CHUNK_ROWS);
    size_t unit = p->join_rows;
    if (slice_flops > 0) {
        const size_t end = encoder_next_attention(p, encoder_next_attention(p, 0) + 1);
        const double n_fitting = slice_flops / encoder_row_flops(p, 0, end, p->max_rows);
        n_rows = n_fitting < (double)n_rows ? (size_t)n_fitting + 1 : n_rows;
    }
    while (unit % PAIR_LANES != 0 && unit < n_rows) {
        unit *= 2;
    }
    return size_min(size_round_up(n_rows, unit), size_round_up(p->max_rows, p->join_rows));
}

static size_t carve_buffers(cpu_encoder *c) {
    const program *prog = &c->p->prog;
    size_t widest = 0;
    c->buffers = region_take(&c->memory, prog->n_buffers, sizeof *c->buffers);
    for (size_t i = 0; i < prog->n_buffers; i++) {
        /* An odd number of cache lines, so that a column does not fall into one cache set. */
        encoder_buffer b = {.width = size_round_up(prog->buffer_widths[i], 32) + 16,
                            .is_kept = encoder_buffer_is_kept(c->p, i, 0)};
        const size_t n_rows = b.is_kept ? c->p->max_rows : c->chunk_rows;
        b.values = region_take(&c->memory, n_rows / encoder_buffer_divisor(c->p, i),
                               b.width * sizeof(float));
        widest = size_max(widest, b.width);
        if (c->buffers != NULL) {
            c->buffers[i] = b;
        }
    }
    return widest;
}

static encoder_scratch carve_scratch(region *memory, size_t widest, size_t head_width) {
    const size_t n_sums =
        size_max((size_t)TASK_ROWS * PAIR_LANES, size_round_up(head_width, PAIR_ROWS) * PAIR_KEYS);
    encoder_scratch s;
    s.sums = region_take(memory, n_sums, sizeof(float));
    s.scores = region_take(memory, PAIR_KEYS, PAIR_LANES * sizeof(float));
    s.weights = region_take(memory, PAIR_KEYS / 2, PAIR_LANES * sizeof(value_pair));
    s.queries = region_take(memory, pair_count(head_width), PAIR_LANES * sizeof(value_pair));
    s.row = region_take(memory, widest, sizeof(float));
    s.stored = region_take(memory, widest, sizeof(float));
    return s;
}

static void carve(cpu_encoder *c, size_t n_threads) {
    const program *prog = &c->p->prog;
    size_t head_width = 0;
    c->weights = region_take(&c->memory, prog->n_ops, sizeof *c->weights);
    for (size_t i = 0; i < prog->n_ops; i++) {
        const op *o = &prog->ops[i];
        encoder_weights unused;
        encoder_weights_carve(c, o, c->weights != NULL ? &c->weights[i] : &unused);
        if (o->kind == OP_SELF_ATTENTION) {
            head_width = size_max(head_width, o->src.width / o->self_attention.n_heads);
        }
    }
    const size_t widest = carve_buffers(c);
    c->threads = region_take(&c->memory, n_threads, sizeof *c->threads);
    for (size_t i = 0; i < n_threads; i++) {
        const encoder_scratch s = carve_scratch(&c->memory, widest, head_width);
        if (c->threads != NULL) {
            c->threads[i] = s;
        }
    }
    const size_t n_rows = size_round_up(c->chunk_rows, PAIR_ROWS);
    c->inputs.pairs = region_take(&c->memory, n_rows, pair_count(widest) * sizeof(value_pair));
    c->inputs.scales = region_take(&c->memory, n_rows, block_count(widest) * sizeof(float));
    encoder_attention_carve(c);
}

static error_code load(encoder_runner *r, error_info *err) {
    cpu_encoder *c = (cpu_encoder *)r;
    const program *prog = &c->p->prog;
    if (c->memory.base == NULL) {
        TRY(region_reserve(&c->memory, "the image encoder", err));
        carve(c, pool_thread_count(c->workers));
    }
    for (size_t n_bytes = 0; c->n_loaded_ops < prog->n_ops && n_bytes < ENCODER_LOAD_SLICE_BYTES;) {
        TRY(encoder_weights_load(c, c->n_loaded_ops, err));
        n_bytes += op_weights_bytes(&prog->ops[c->n_loaded_ops++]);
    }
    r->is_loaded = c->n_loaded_ops == prog->n_ops;
    return ERROR_NONE;
}

/* Ops that need no other row's results, and then the rounding of a matrix's inputs. */
typedef struct {
    const cpu_encoder *c;
    size_t op_begin, op_end;
    operand prepared; /* or of no width */
} row_stage;

static void run_rows(const row_stage *stage, size_t op_index, operand o, size_t group) {
    const cpu_encoder *c = stage->c;
    const size_t n_rows = c->p->join_rows / encoder_buffer_divisor(c->p, o.buffer);
    for (size_t row = group * n_rows; o.width > 0 && row < (group + 1) * n_rows; row++) {
        if (op_index < stage->op_end) {
            encoder_run_row_op(c, op_index, row);
        } else {
            encoder_prepare_row(c, o, row);
        }
    }
}

/* A task has the rows that are joined into one. */
static void row_task(void *context, size_t group, size_t thread) {
    (void)thread;
    const row_stage *stage = context;
    for (size_t i = stage->op_begin; i < stage->op_end; i++) {
        run_rows(stage, i, stage->c->p->prog.ops[i].dst, group);
    }
    run_rows(stage, stage->op_end, stage->prepared, group);
}

static void run_chunk(const cpu_encoder *c, size_t begin, size_t end) {
    const op *ops = c->p->prog.ops;
    if (ops[begin].kind == OP_SELF_ATTENTION) {
        encoder_attend(c, &ops[begin++]);
    }
    for (operand prepared = {0}; begin < end;) {
        row_stage stage = {c, begin, begin, {0}};
        while (stage.op_end < end && ops[stage.op_end].kind != OP_MATMUL) {
            stage.op_end++;
        }
        stage.prepared = stage.op_end < end ? ops[stage.op_end].src : stage.prepared;
        if (stage.op_end > begin || memcmp(&prepared, &stage.prepared, sizeof prepared) != 0) {
            pool_run(c->workers, (c->chunk_end - c->chunk_begin) / c->p->join_rows, row_task,
                     &stage);
        }
        if (stage.op_end < end) {
            encoder_multiply(c, stage.op_end);
        }
        prepared = stage.prepared;
        begin = stage.op_end + 1;
    }
}

static void copy_outputs(const cpu_encoder *c, const encoder_pass *run) {
    const operand result = c->p->prog.logits;
    for (size_t row = 0; row < run->n_rows / encoder_buffer_divisor(c->p, result.buffer); row++) {
        memcpy(run->outputs + row * result.width, buffer_row(c, result, row),
               result.width * sizeof(float));
    }
}

static error_code advance(encoder_runner *r, encoder_pass *run, error_info *err) {
    (void)err;
    cpu_encoder *c = (cpu_encoder *)r;
    const program *prog = &c->p->prog;
    ASSERT(run->n_rows <= c->p->max_rows && run->n_rows % c->p->join_rows == 0);
    c->pass = run;
    for (double flops = 0; flops < c->slice_flops && run->next_op < prog->n_ops;) {
        const op *first = &prog->ops[run->next_op];
        const size_t end = encoder_next_attention(c->p, run->next_op + 1);
        if (run->next_row == 0 && first->kind == OP_SELF_ATTENTION) {
            encoder_prepare_keys(c, first);
        }
        c->chunk_begin = run->next_row;
        c->chunk_end = size_min(c->chunk_begin + c->chunk_rows, run->n_rows);
        run_chunk(c, run->next_op, end);
        flops += (double)(c->chunk_end - c->chunk_begin) *
                 encoder_row_flops(c->p, run->next_op, end, run->n_rows);
        run->next_row = c->chunk_end < run->n_rows ? c->chunk_end : 0;
        run->next_op = run->next_row == 0 ? end : run->next_op;
    }
    if (run->next_op == prog->n_ops) {
        copy_outputs(c, run);
    }
    return ERROR_NONE;
}

static void destroy(encoder_runner *r) {
    region_release(&((cpu_encoder *)r)->memory);
    mem_free(r);
}

static cpu_encoder plan(const encoder_program *p, size_t n_threads, double slice_flops) {
    cpu_encoder c = {
        .base = {destroy, load, advance, false},
        .p = p,
        .slice_flops = slice_flops > 0 ? slice_flops : THREAD_SLICE_FLOPS * (double)n_threads,
        .chunk_rows = choose_chunk_rows(p, n_threads, slice_flops),
    };
    carve(&c, n_threads);
    return c;
}

size_t cpu_encoder_plan_bytes(const encoder_program *p, size_t n_threads, double slice_flops) {
    return plan(p, n_threads, slice_flops).memory.n_bytes;
}

error_code cpu_encoder_create(const encoder_program *p, pool *workers, double slice_flops,
                              encoder_runner **out, error_info *err) {
    const kernels *k = NULL;
    TRY(kernels_select(os_env("LOCKSTEP_ISA"), &k, err));
    cpu_encoder *c = mem_alloc(1, sizeof *c);
    if (c == NULL) {
        return error_memory(err);
    }
    *c = plan(p, pool_thread_count(workers), slice_flops);
    c->workers = workers;
    c->kernels = k;
    c->pair_kernels = pair_kernels_beside(k);
    *out = &c->base;
    return ERROR_NONE;
}
