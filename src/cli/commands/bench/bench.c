/* bench.c: `lockstep bench`. It times whole requests through the public API, scheduling and
 * sampling included, on random tokens and with no drafter; or else compares drafters. */
#include <math.h>

#include "base/os.h"
#include "base/random.h"
#include "cli/commands/bench/drafters.h"
#include "cli/commands/bench/report.h"
#include "cli/commands/commands.h"
#include "cli/commands/request.h"
#include "cli/load/load.h"
#include "server/fields.h"

enum { DEPTH_CHECKPOINTS = 8 };

/* One of `n_prompt` and `n_gen` is 0. Either test takes that many rows through the model. */
typedef struct {
    size_t n_prompt, n_gen, n_depth;
} test;

typedef struct {
    arena *mem;
    flags f; /* with the engine's settings for the tests in hand */
    ls_engine *engine;
    ls_token *prompt; /* room for the whole context */
    uint64_t seed;
    bench_report report;
} bench;

static size_t size_at(value list, size_t index) {
    return (size_t)value_at(list, index).integer;
}

static size_t largest(value list) {
    size_t most = 0;
    for (size_t i = 0; i < value_count(list); i++) {
        most = size_max(most, size_at(list, i));
    }
    return most;
}

static void randomize(bench *b, size_t begin, size_t end) {
    const size_t n_vocab = ls_engine_describe(b->engine)->n_vocab;
    for (size_t i = begin; i < end; i++) {
        b->prompt[i] = (ls_token)(random_next(&b->seed) % n_vocab);
    }
}

static error_code time_once(bench *b, test t, uint64_t *elapsed_ns, error_info *err) {
    ls_request_options options;
    ls_request_options_init(b->engine, &options);
    options.prompt = b->prompt;
    options.ignore_eos = true;
    options.reuse_cache = t.n_depth > 0;
    options.max_reused_tokens = t.n_depth;
    ls_usage usage;
    if (t.n_depth > 0) { /* after the first time, this finds it cached */
        options.n_prompt = t.n_depth + 1;
        options.max_tokens = 0;
        TRY(request_run(b->engine, &options, NULL, NULL, &usage, err));
    }
    options.n_prompt = t.n_depth + size_max(t.n_prompt, 1);
    options.max_tokens = size_max(t.n_gen, 1);
    randomize(b, t.n_depth, options.n_prompt);

    const uint64_t begin_ns = os_now_ns();
    TRY(request_run(b->engine, &options, NULL, NULL, &usage, err));
    *elapsed_ns = os_now_ns() - begin_ns;
    if (usage.n_reused != t.n_depth || usage.n_generated != options.max_tokens) {
        return error_set(err, ERROR_LIMIT,
                         "a test should reuse %zu tokens and generate %zu, but reused %zu and "
                         "generated %zu in a context of %zu",
                         t.n_depth, options.max_tokens, usage.n_reused, usage.n_generated,
                         ls_engine_describe(b->engine)->context_tokens);
    }
    return ERROR_NONE;
}

/* The mean, and the deviation of a sample. */
static void summarize(value samples, double *mean, double *deviation) {
    const size_t n = value_count(samples);
    double squares = 0;
    *mean = 0;
    for (size_t i = 0; i < n; i++) {
        double sample = 0;
        value_to_double(value_at(samples, i), &sample);
        const double step = sample - *mean;
        *mean += step / (double)(i + 1);
        squares += step * (sample - *mean);
    }
    *deviation = n > 1 ? sqrt(squares / (double)(n - 1)) : 0;
}

static value describe(const bench *b, test t, value times, value rates) {
    arena *mem = b->mem;
    const ls_engine_info *info = ls_engine_describe(b->engine);
    double mean_ns, deviation_ns, mean_rate, deviation_rate;
    summarize(times, &mean_ns, &deviation_ns);
    summarize(rates, &mean_rate, &deviation_rate);
    const char *type = arena_printf(mem, "%s %s", info->architecture, info->weight_type);
    return OBJECT(
        mem, {"build_commit", value_text("lockstep-" LOCKSTEP_VERSION)},
        {"backends", value_text(info->executor)}, {"model_filename", value_text(info->model_path)},
        {"model_type", value_text(type != NULL ? type : "")},
        {"model_size", fields_count(info->weights_bytes)},
        {"model_n_params", fields_count(info->n_parameters)},
        {"n_batch", value_int(b->f.batch_tokens)}, {"n_ubatch", value_int(b->f.ubatch_tokens)},
        {"n_threads", fields_count(info->n_threads)}, {"type_k", value_text(b->f.cache_type_k)},
        {"type_v", value_text(b->f.cache_type_v)}, {"n_prompt", fields_count(t.n_prompt)},
        {"n_gen", fields_count(t.n_gen)}, {"n_depth", fields_count(t.n_depth)},
        {"avg_ns", value_int(llround(mean_ns))}, {"stddev_ns", value_int(llround(deviation_ns))},
        {"avg_ts", value_float(mean_rate)}, {"stddev_ts", value_float(deviation_rate)},
        {"samples_ns", times}, {"samples_ts", rates});
}

static error_code run_test(bench *b, test t, error_info *err) {
    const size_t n_rows = t.n_prompt + t.n_gen;
    if (n_rows == 0) {
        return ERROR_NONE;
    }
    uint64_t elapsed_ns = 0;
    const test warm_up = {t.n_prompt, size_min(t.n_gen, 2), t.n_depth};
    TRY(time_once(b, warm_up, &elapsed_ns, err));
    const value times = value_list_create(b->mem);
    const value rates = value_list_create(b->mem);
    for (int64_t i = 0; i < b->f.n_repetitions; i++) {
        TRY(time_once(b, t, &elapsed_ns, err));
        value_push(b->mem, times, fields_count(elapsed_ns));
        value_push(b->mem, rates, value_float((double)n_rows * 1e9 / (double)elapsed_ns));
    }
    const value row = describe(b, t, times, rates);
    return arena_failed(b->mem) ? error_memory(err) : bench_report_add(&b->report, row, err);
}

static error_code run_tests(bench *b, error_info *err) {
    const flags *f = &b->f;
    randomize(b, 0, (size_t)f->context_tokens);
    for (size_t d = 0; d < value_count(f->sweep.n_depth); d++) {
        const size_t n_depth = size_at(f->sweep.n_depth, d);
        for (size_t i = 0; i < value_count(f->sweep.n_prompt); i++) {
            TRY(run_test(b, (test){size_at(f->sweep.n_prompt, i), 0, n_depth}, err));
        }
        for (size_t i = 0; i < value_count(f->sweep.n_gen); i++) {
            TRY(run_test(b, (test){0, size_at(f->sweep.n_gen, i), n_depth}, err));
        }
    }
    return ERROR_NONE;
}

/* Takes one digit off a combination's number, with the list's length as the base. */
static value pick(value list, size_t *combination) {
    const size_t n_items = size_max(value_count(list), 1);
    const value item = value_at(list, *combination % n_items);
    *combination /= n_items;
    return item;
}

/* Sets the engine's flags to one combination of the lists. False if there is no such. */
static bool pick_engine(flags *f, size_t combination) {
    f->n_threads = pick(f->sweep.n_threads, &combination).integer;
    f->cache_type_v = pick(f->sweep.cache_types_v, &combination).string.ptr;
    f->cache_type_k = pick(f->sweep.cache_types_k, &combination).string.ptr;
    f->ubatch_tokens = pick(f->sweep.ubatch_tokens, &combination).integer;
    f->batch_tokens = pick(f->sweep.batch_tokens, &combination).integer;
    const value path = pick(f->sweep.models, &combination);
    f->model = value_is_set(path) ? path.string.ptr : NULL;
    return combination == 0;
}

static error_code sweep_engines(bench *b, error_info *err) {
    flags *f = &b->f;
    for (size_t index = 0; pick_engine(f, index); index++) {
        flags picked = *f;
        TRY(flags_resolve_urls(b->mem, &picked, err));
        TRY(load_engine(b->mem, &picked, &b->engine, err));
        const error_code code = run_tests(b, err);
        ls_engine_close(b->engine);
        TRY(code);
    }
    return ERROR_NONE;
}

static error_code compare_drafters(arena *mem, flags f, error_info *err) {
    if (pick_engine(&f, 1) || value_count(f.sweep.n_gen) > 1 || largest(f.sweep.n_gen) < 2) {
        return error_set(err, ERROR_INPUT,
                         "with -f, give each flag one value, and -n one of at least 2");
    }
    pick_engine(&f, 0);
    TRY(flags_resolve_urls(mem, &f, err));
    return bench_drafters(mem, &f, largest(f.sweep.n_gen), err);
}

static bool names_a_type(value types) {
    return value_count(types) > 1 || !value_is_text(value_at(types, 0), "f16");
}

error_code bench_main(arena *mem, const flags *f, error_info *err) {
    if (f->prompt_file != NULL) {
        return compare_drafters(mem, *f, err);
    }
    if (f->draft_model != NULL || f->draft_hf_repo != NULL) {
        return error_set(err, ERROR_INPUT, "a drafter needs real text: add -f FILE, of prompts");
    }
    const size_t n_rows = size_max(largest(f->sweep.n_prompt), largest(f->sweep.n_gen));
    if (n_rows == 0) {
        return error_set(err, ERROR_INPUT, "there is nothing to time: -p and -n are both 0");
    }
    const size_t context_tokens = largest(f->sweep.n_depth) + n_rows + 1;
    bench b = {.mem = mem, .f = *f, .report = bench_report_begin(f->output)};
    b.report.shows_types =
        names_a_type(f->sweep.cache_types_k) || names_a_type(f->sweep.cache_types_v);
    b.f.context_tokens = (int64_t)context_tokens;
    b.f.max_parallel = 1;
    b.f.max_checkpoints = largest(f->sweep.n_depth) > 0 ? DEPTH_CHECKPOINTS : 0;
    b.prompt = arena_alloc(mem, context_tokens, sizeof *b.prompt);
    if (b.prompt == NULL) {
        return error_memory(err);
    }
    const error_code code = sweep_engines(&b, err);
    bench_report_end(&b.report);
    return code;
}
