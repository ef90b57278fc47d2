/* placement_tool.c: `placement_tool MODEL [NAME VALUE]...` places a model on imagined devices, and
 * prints the result as JSON, or the error. The names are `free` (bytes; one more device each time),
 * `c`, `ngl`, `ncmoe`, `cache`, `ts`, `ot`, `fit`, `margin`, `ub`, `np` and `most_np` (an automatic
 * one), `cuda` (as `free`), and `buffers`, which a device then measures in place of the estimate.
 */
#include <stdlib.h>

#include "exec/ggml/placement.h"
#include "model/model.h"

static size_t measured_bytes;

static error_code measure(driver *d, const layout *l, const layout *companion,
                          size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err) {
    (void)companion;
    (void)err;
    for (size_t i = 0; i < d->n_devices; i++) {
        buffer_bytes[i] =
            measured_bytes > 0 ? measured_bytes : layout_measure(l, NULL, i).scratch_bytes;
    }
    return ERROR_NONE;
}

static void add_device(driver *d, device_kind kind, const char *name, size_t free_bytes) {
    gpu_device *device = &d->devices[d->n_devices];
    *device = (gpu_device){.kind = kind, .free_bytes = free_bytes, .total_bytes = free_bytes};
    snprintf(device->name, sizeof device->name, kind == DEVICE_HOST ? "%s" : "%s%zu", name,
             d->n_devices++);
}

static void read_setting(str name, const char *text, driver *d, ls_engine_options *o) {
    const size_t number = strtoull(text, NULL, 10);
    if (str_is(name, "free") || str_is(name, "cuda")) {
        add_device(d, DEVICE_GPU, str_is(name, "cuda") ? "CUDA" : "GPU", number);
    }
    measured_bytes = str_is(name, "buffers") ? number : measured_bytes;
    o->fit_parallel |= str_is(name, "most_np");
    o->max_parallel = str_is(name, "np") || str_is(name, "most_np") ? number : o->max_parallel;
    o->batch_tokens = str_is(name, "ub") ? number : o->batch_tokens;
    o->context_tokens = str_is(name, "c") ? number : o->context_tokens;
    o->gpu_layers = str_is(name, "ngl") ? number : o->gpu_layers;
    o->cpu_expert_layers = str_is(name, "ncmoe") ? number : o->cpu_expert_layers;
    o->expert_cache_bytes = str_is(name, "cache") ? number : o->expert_cache_bytes;
    o->fit_margin_bytes = str_is(name, "margin") ? number : o->fit_margin_bytes;
    o->fit = str_is(name, "fit") ? number != 0 : o->fit;
    o->tensor_split = str_is(name, "ts") ? text : o->tensor_split;
    o->tensor_overrides = str_is(name, "ot") ? text : o->tensor_overrides;
}

static void print(const driver *d, const program *prog, const placement *p) {
    printf("{\"context\": %zu, \"np\": %zu, \"loads\": [", p->context_tokens, p->max_sequences);
    for (size_t i = 0; i + 1 < d->n_devices; i++) {
        const device_load load = p->loads[i];
        printf("%s%zu", i > 0 ? ", " : "",
               load.weights_bytes + load.state_bytes + load.scratch_bytes);
    }
    printf("]");
    for (size_t i = 0; i < prog->n_ops; i++) {
        op_tensor tensors[MAX_OP_TENSORS];
        for (size_t t = op_tensors(&prog->ops[i], tensors); t-- > 0;) {
            printf(", \"%s\": \"%s\"", tensors[t].tensor->name,
                   p->places[i].is_native ? "native" : d->devices[p->places[i].device].name);
        }
    }
    printf("}\n");
}

int main(int argc, char **argv) {
    ASSERT(argc % 2 == 0);
    driver d = {.verbs = &(driver_verbs){.measure = measure}};
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.fit_margin_bytes = 0;
    options.max_parallel = options.batch_tokens = 1;
    for (int i = 2; i < argc; i += 2) {
        read_setting(str_from(argv[i]), argv[i + 1], &d, &options);
    }
    add_device(&d, DEVICE_HOST, "CPU", 0);
    error_info err;
    model *m = NULL;
    device_choice chosen;
    ASSERT(model_open(argv[1], NULL, &m, &err) == ERROR_NONE);
    ASSERT(devices_choose(&d, NULL, &chosen, &err) == ERROR_NONE);
    const placement_request request = {
        model_program(m),
        .limits = {.max_sequences = options.max_parallel,
                   .max_step_rows = options.batch_tokens,
                   .max_step_logits = 1,
                   .context_tokens = options.context_tokens > 0 ? options.context_tokens : 65536},
        .may_shorten = options.context_tokens == 0};
    placement p = {0};
    if (placement_make(&d, &chosen, &options, &request, &p, &err) == ERROR_NONE) {
        print(&d, request.prog, &p);
    } else {
        printf("{\"error\": \"%s\"}\n", err.message);
    }
    placement_free(&p);
    model_close(m);
    return 0;
}
