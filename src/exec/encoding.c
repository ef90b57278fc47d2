/* encoding.c: takes each run of an image's rows through a runner: a device's, or the CPU's. */
#include "exec/encoding.h"

#include "base/mem.h"
#include "exec/cpu/encoder/cpu_encoder.h"
#include "exec/ggml/driver.h"

struct encoding {
    const encoder *e;
    encoder_runner *runner;
    pool *own_workers; /* where the executor has none to share */
    const encoder_input *input;
    float *rows; /* of the run */
    size_t run;
    encoder_pass pass;
};

size_t encoding_plan_bytes(const encoder *e, const encoding_options *options) {
    return cpu_encoder_plan_bytes(encoder_program_of(e), options->n_threads, options->slice_flops);
}

static error_code create_runner(encoding *job, executor *ex, const encoding_options *options,
                                error_info *err) {
    const encoder_program *p = encoder_program_of(job->e);
    driver *d = ex->encoder_driver;
    if (d != NULL && !options->stays_on_host) {
        return d->verbs->encoder_create(d, ex->encoder_device, p, options->n_threads, &job->runner,
                                        err);
    }
    if (ex->workers == NULL) {
        TRY(pool_create(options->n_threads, &job->own_workers, err));
    }
    return cpu_encoder_create(p, ex->workers != NULL ? ex->workers : job->own_workers,
                              options->slice_flops, &job->runner, err);
}

error_code encoding_create(executor *ex, const encoder *e, const encoding_options *options,
                           encoding **out, error_info *err) {
    encoding *job = mem_alloc(1, sizeof *job);
    if (job == NULL) {
        return error_memory(err);
    }
    job->e = e;
    const error_code code = create_runner(job, ex, options, err);
    if (code != ERROR_NONE) {
        encoding_destroy(job);
        return code;
    }
    *out = job;
    return ERROR_NONE;
}

void encoding_destroy(encoding *job) {
    if (job == NULL) {
        return;
    }
    if (job->runner != NULL) {
        job->runner->destroy(job->runner);
    }
    pool_destroy(job->own_workers);
    mem_free(job);
}

static void fill(const void *context, size_t row, float *values) {
    const encoding *job = context;
    encoder_input_fill(job->input, job->run, row, values);
}

static size_t run_rows(const encoding *job) {
    const image_run *run = &encoder_input_layout(job->input)->runs[job->run];
    return run->grid_height * run->grid_width;
}

static void begin_run(encoding *job) {
    job->pass = (encoder_pass){.n_rows = run_rows(job) * encoder_program_of(job->e)->join_rows,
                               .fill = fill,
                               .context = job,
                               .outputs = job->rows};
}

void encoding_begin(encoding *job, const encoder_input *input, float *rows) {
    job->input = input;
    job->rows = rows;
    job->run = 0;
    begin_run(job);
}

static double share_of_run(const encoder_program *p, const encoder_pass *run) {
    const size_t end = encoder_next_attention(p, run->next_op + 1);
    const double passed = (double)run->next_row / (double)run->n_rows;
    return (encoder_row_flops(p, 0, run->next_op, run->n_rows) +
            encoder_row_flops(p, run->next_op, end, run->n_rows) * passed) /
           encoder_row_flops(p, 0, p->prog.n_ops, run->n_rows);
}

static error_code load_slice(encoding *job, error_info *err) {
    TRY(job->runner->load(job->runner, err));
    const error_code code = encoder_check_source(job->e, err);
    job->runner->is_loaded &= code == ERROR_NONE;
    return code;
}

error_code encoding_advance(encoding *job, encoding_progress *progress, error_info *err) {
    const encoder_program *p = encoder_program_of(job->e);
    const size_t n_runs = encoder_input_layout(job->input)->n_runs;
    ASSERT(job->run < n_runs);
    *progress = (encoding_progress){0};
    if (!job->runner->is_loaded) {
        return load_slice(job, err);
    }
    TRY(job->runner->advance(job->runner, &job->pass, err));
    progress->share = ((double)job->run + share_of_run(p, &job->pass)) / (double)n_runs;
    if (job->pass.next_op < p->prog.n_ops) {
        return ERROR_NONE;
    }
    const size_t n_values = run_rows(job) * p->prog.logits.width;
    if (!weight_is_finite(WEIGHT_F32, job->rows, n_values)) {
        return error_set(err, ERROR_INTERNAL, "the image encoder gave NaN or infinity");
    }
    job->rows += n_values;
    progress->is_done = ++job->run == n_runs;
    if (!progress->is_done) {
        begin_run(job);
    }
    return ERROR_NONE;
}
