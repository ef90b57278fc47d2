/* select.c: chooses between the two executors, and says once why a card, or devices that were
 * asked for, go unused. */
#include "exec/select.h"

#include "base/log.h"
#include "base/mem.h"
#include "exec/cpu/cpu.h"
#include "exec/ggml/advice.h"
#include "exec/ggml/expert_memory.h"
#include "exec/ggml/gpu_executor.h"
#include "exec/ggml/loader.h"

struct exec_select {
    placement_request request;
    driver *devices; /* NULL for the native executor */
    placement placed;
    size_t encoder_device, encoder_bytes; /* the second is 0 unless it runs on that device */
};

static bool refuses_devices(const ls_engine_options *o) {
    return o->gpu_layers == 0 || (o->devices != NULL && strcmp(o->devices, "none") == 0);
}

static bool asks_for_devices(const ls_engine_options *o) {
    return o->gpu_layers != LS_LAYERS_AUTO || o->devices != NULL || o->ggml_folder != NULL;
}

/* A backend that has not loaded may be why a device is missing, or runs through a slower one. */
static error_code choose_devices(const driver *d, const char *names, device_choice *chosen,
                                 error_info *err) {
    const error_code code = devices_choose(d, names, chosen, err);
    if (code != ERROR_NONE || chosen->count > 0) {
        advice_log_lost_backend(d);
    }
    return code;
}

/* Leaves `chosen` empty if the CPU is to run. */
static error_code find_devices(exec_select *s, const ls_engine_options *options,
                               device_choice *chosen, error_info *err) {
    const device_source source = {options->ggml_folder, options->rpc_servers, options->rpc_key};
    const error_code code = devices_open(&source, &s->devices, err);
    if (options->rpc_servers != NULL || code == ERROR_INPUT) {
        TRY(code);
    }
    if (code == ERROR_NONE) {
        advice_for_no_gpu(s->devices, err);
        TRY(choose_devices(s->devices, options->devices, chosen, err));
    }
    const bool is_broken = code != ERROR_NONE && code != ERROR_NOT_FOUND;
    const bool is_expected = is_broken || asks_for_devices(options);
    if (chosen->count == 0 && (is_expected || !loader_is_off())) {
        advice_log_cpu("the CPU runs the model", err, is_expected);
    }
    return ERROR_NONE;
}

static void drop_devices(exec_select *s) {
    if (s->devices != NULL) {
        s->devices->verbs->close(s->devices);
        s->devices = NULL;
    }
}

/* Places the model again, beside the encoder, which gets no room that a layer would have had. */
static error_code place_encoder(exec_select *s, const ls_engine_options *options,
                                const device_choice *chosen, error_info *err) {
    driver *d = s->devices;
    gpu_device *first = &d->devices[chosen->items[0]];
    size_t n_bytes = 0;
    if (d->verbs->encoder_measure == NULL) {
        return error_set(err, ERROR_UNSUPPORTED, "it is not sent to workers");
    }
    TRY(d->verbs->encoder_measure(d, chosen->items[0], s->request.encoder, &n_bytes, err));
    placement beside = {0};
    const size_t free_bytes = first->free_bytes;
    first->free_bytes -= size_min(n_bytes, free_bytes);
    const bool fits = first->free_bytes > 0 &&
                      placement_make(d, chosen, options, &s->request, &beside, err) == ERROR_NONE &&
                      beside.n_device_layers == s->placed.n_device_layers;
    placement_free(fits ? &s->placed : &beside);
    if (!fits) {
        first->free_bytes = free_bytes;
        return error_set(err, ERROR_MEMORY, "%s has no %zu MiB to spare beside the model",
                         first->name, size_div_up(n_bytes, MIB));
    }
    s->placed = beside;
    s->encoder_device = chosen->items[0];
    s->encoder_bytes = n_bytes;
    log_write(LOG_INFO, "%s keeps %zu MiB for the image encoder", first->name,
              size_div_up(n_bytes, MIB));
    return ERROR_NONE;
}

static error_code settle(exec_select *s, const ls_engine_options *options, error_info *err) {
    device_choice chosen = {0};
    if (!refuses_devices(options)) {
        TRY(find_devices(s, options, &chosen, err));
    }
    if (chosen.count > 0) {
        TRY(placement_make(s->devices, &chosen, options, &s->request, &s->placed, err));
        if (s->placed.n_device_layers > 0) {
            log_write(LOG_INFO, "ggml %s, from %s", s->devices->ggml.version,
                      s->devices->ggml.folder);
            if (s->request.encoder != NULL &&
                place_encoder(s, options, &chosen, err) != ERROR_NONE) {
                log_write(LOG_WARNING, "the CPU runs the image encoder: %s", err->message);
            }
            placement_log(s->devices, &s->request, &s->placed);
            s->request.limits.context_tokens = s->placed.context_tokens;
            s->request.limits.max_sequences = s->placed.max_sequences;
            return ERROR_NONE;
        }
        const gpu_device *first = &s->devices->devices[chosen.items[0]];
        log_write(LOG_WARNING,
                  "the CPU runs the model, since no layer fits on a device: %s has %zu MiB free. "
                  "Close what else uses it, or lower -c, -ub or -fitt",
                  first->name, first->free_bytes / MIB);
    }
    drop_devices(s);
    return ERROR_NONE;
}

error_code exec_select_open(const ls_engine_options *options, placement_request *request,
                            exec_select **out, error_info *err) {
    exec_select *s = mem_alloc(1, sizeof *s);
    if (s == NULL) {
        return error_memory(err);
    }
    s->request = *request;
    const error_code code = settle(s, options, err);
    if (code != ERROR_NONE) {
        exec_select_close(s);
        return code;
    }
    expert_cache_log(s->devices, request->prog, options->expert_cache_bytes, s->placed.places);
    *request = s->request;
    *out = s;
    return ERROR_NONE;
}

void exec_select_close(exec_select *s) {
    if (s != NULL) {
        drop_devices(s);
        placement_free(&s->placed);
        mem_free(s);
    }
}

const driver *exec_select_driver(const exec_select *s) {
    return s->devices;
}

bool exec_select_has_encoder(const exec_select *s) {
    return s->encoder_bytes > 0;
}

const placement *exec_select_placement(const exec_select *s) {
    return &s->placed;
}

error_code exec_select_plan(const exec_select *s, const program *prog, const exec_limits *limits,
                            exec_memory *out, error_info *err) {
    if (s->devices == NULL) {
        return cpu_executor_plan(prog, limits, out, err);
    }
    const bool is_target = prog == s->request.prog;
    layout *target = NULL;
    layout *companion = NULL;
    error_code code = layout_create(s->request.prog, is_target ? limits : &s->request.limits,
                                    s->placed.places, NULL, &target, err);
    if (code == ERROR_NONE && !is_target) {
        code = layout_create(prog, limits, s->placed.companion_places, target, &companion, err);
    }
    if (code == ERROR_NONE) {
        code = gpu_executor_plan(is_target ? target : companion, is_target ? NULL : target,
                                 s->devices->n_devices - 1, out, err);
    }
    layout_destroy(companion);
    layout_destroy(target);
    return code;
}

error_code exec_select_create(exec_select *s, const exec_limits *limits, executor **out,
                              error_info *err) {
    if (s->devices == NULL) {
        return cpu_executor_create(s->request.prog, limits, out, err);
    }
    TRY(gpu_executor_create(s->devices, s->request.prog, limits, s->placed.places,
                            s->placed.companion_places, out, err));
    (*out)->encoder_driver = exec_select_has_encoder(s) ? s->devices : NULL;
    (*out)->encoder_device = s->encoder_device;
    return ERROR_NONE;
}
