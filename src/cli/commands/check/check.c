/* check.c: `lockstep check`. It runs the cases on the devices, then has the exact CPU executor
 * score the same tokens, and prints a report in Markdown. Only one of the two is loaded at a time.
 * The report holds no path and none of the user's text. */
#include <math.h>
#include <stdio.h>

#include "cli/commands/check/cases.h"
#include "cli/commands/commands.h"
#include "cli/load/load.h"
#include "draft/control/choice.h"
#include "engine/introspect.h"
#include "exec/select.h"

enum { DEVICE_DECODED_TOKENS = 64, CPU_DECODED_TOKENS = 8, CPU_CONTEXT_TOKENS = 2048 };

typedef struct {
    check_cases cases;
    trace_difference differences[CHECK_MAX_CASES];
    check_speeds device_speeds, cpu_speeds;
    const char *cpu_name;
    fallback_list fallbacks;
} report;

static error_code device_options(arena *mem, const flags *f, ls_engine_options *out,
                                 error_info *err) {
    TRY(load_options(mem, f, out, err));
    out->cache_dir = NULL;
    out->fixed_draft_depth = true;
    drafter_choice choice;
    TRY(drafter_choice_read(out->drafter, &choice, err));
    if (!choice.wants_matching) {
        out->drafter =
            choice.wants_learned ? arena_printf(mem, "suffix,%s", out->drafter) : "suffix";
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

static ls_engine_options cpu_options(const ls_engine_options *device) {
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.model_path = device->model_path;
    options.quant = device->quant;
    options.overrides = device->overrides;
    options.cache_type_k = device->cache_type_k;
    options.cache_type_v = device->cache_type_v;
    options.n_threads = device->n_threads;
    options.context_tokens = CPU_CONTEXT_TOKENS;
    options.max_parallel = 1;
    options.cache_ram_bytes = 0;
    options.drafter = "none";
    options.gpu_layers = 0;
    return options;
}

static void print_setup(const ls_engine *engine, const ls_engine_options *options) {
    const ls_engine_info *info = ls_engine_describe(engine);
    printf("\n| Setting | Value |\n|---|---|\n");
    printf("| Model | %s, %s, %.2f billion parameters |\n", info->architecture, info->weight_type,
           (double)info->n_parameters / 1e9);
    const exec_select *where = engine_exec_select(engine);
    const placement *placed = exec_select_placement(where);
    printf("| Executor | %s, on ggml %s |\n", info->executor,
           exec_select_driver(where)->ggml.version);
    printf("| Layers on devices | %zu of %zu |\n", placed->n_device_layers, placed->n_layers);
    printf("| Experts in RAM | %zu layers, with a cache of %zu MiB |\n", placed->n_native_layers,
           options->expert_cache_bytes / MIB);
    printf("| Context | %zu tokens, keys in %s, values in %s |\n", info->context_tokens,
           options->cache_type_k, options->cache_type_v);
    printf("| Batch | %zu tokens, %zu requests |\n", info->batch_tokens, info->max_parallel);
    printf("| Drafters | %s |\n", info->drafter);
    fflush(stdout);
}

static error_code run_on_devices(arena *mem, ls_engine *engine, const ls_engine_options *options,
                                 report *r, error_info *err) {
    const driver *devices = exec_select_driver(engine_exec_select(engine));
    if (devices == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "there is nothing to check: no GPU runs the model");
    }
    print_setup(engine, options);
    TRY(check_cases_run(mem, engine, &r->cases, err));
    TRY(check_cases_time(engine, &r->cases, DEVICE_DECODED_TOKENS, &r->device_speeds, err));
    r->fallbacks = devices->fallbacks;
    return ERROR_NONE;
}

static error_code run_on_cpu(arena *mem, ls_engine *engine, report *r, error_info *err) {
    const ls_engine_info *info = ls_engine_describe(engine);
    r->cpu_name = arena_printf(mem, "%s, %zu threads", info->executor, info->n_threads);
    TRY(check_cases_time(engine, &r->cases, CPU_DECODED_TOKENS, &r->cpu_speeds, err));
    for (size_t i = 0; i < r->cases.count; i++) {
        trace exact;
        TRY(trace_repeat(mem, engine, &r->cases.items[i].result, &exact, err));
        r->differences[i] = trace_compare(&exact, &r->cases.items[i].result);
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

/* The first case uses no earlier state, so it shows what rounding alone does to this model. */
static double max_difference(const report *r) {
    return fmin(0.2 + 3 * r->differences[0].mean, 0.75);
}

/* Returns how many disagree. */
static size_t print_cases(const report *r) {
    size_t n_wrong = 0;
    printf("\n| Case | What ran | Same best token | Difference, mean | Worst row | Result |\n"
           "|---|---|---|---|---|---|\n");
    for (size_t i = 0; i < r->cases.count; i++) {
        const check_case *c = &r->cases.items[i];
        const trace_difference *d = &r->differences[i];
        const bool is_wrong = d->mean > max_difference(r);
        printf("| %s | %s | %zu of %zu | %.3f | %.3f | %s |\n", c->name, c->detail, d->n_same_best,
               c->result.n_rows, d->mean, d->worst,
               is_wrong          ? "DISAGREES"
               : c->took_its_way ? "agrees"
                                 : "not tested");
        n_wrong += is_wrong;
    }
    printf("\nDifferences are in log-probability. A mean up to %.2f counts as rounding.\n",
           max_difference(r));
    return n_wrong;
}

static void print_speeds(const report *r) {
    printf("\n| Tokens a second | Prefill | Decode |\n|---|---|---|\n");
    printf("| Devices | %.1f | %.1f |\n", r->device_speeds.prefill, r->device_speeds.decode);
    printf("| %s | %.1f | %.1f |\n", r->cpu_name, r->cpu_speeds.prefill, r->cpu_speeds.decode);
}

static void print_fallbacks(const fallback_list *fallbacks) {
    printf("\nFallbacks: %s\n", fallbacks->count > 0 ? "" : "none");
    for (size_t i = 0; i < fallbacks->count; i++) {
        printf("- %s\n", fallbacks->lines[i]);
    }
}

error_code check_main(arena *mem, const flags *f, error_info *err) {
    ls_engine_options options;
    TRY(device_options(mem, f, &options, err));
    printf("lockstep %s\n\n", ls_version());
    TRY(devices_main(mem, f, err));
    fflush(stdout);

    report r = {0};
    ls_engine *engine = NULL;
    TRY(load_open(&options, &engine, err));
    error_code code = run_on_devices(mem, engine, &options, &r, err);
    ls_engine_close(engine);
    TRY(code);

    options = cpu_options(&options);
    TRY(load_open(&options, &engine, err));
    code = run_on_cpu(mem, engine, &r, err);
    ls_engine_close(engine);
    TRY(code);

    const size_t n_wrong = print_cases(&r);
    print_speeds(&r);
    print_fallbacks(&r.fallbacks);
    fflush(stdout);
    return n_wrong == 0 ? ERROR_NONE
                        : error_set(err, ERROR_INTERNAL,
                                    "the devices disagree with the CPU in %zu of %zu cases",
                                    n_wrong, r.cases.count);
}
