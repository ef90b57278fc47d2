/* placement.c: tries arrangements in order of speed, and takes the first that fits. */
#include "exec/ggml/placement.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/mem.h"
#include "exec/ggml/expert_memory.h"
#include "exec/ggml/overrides.h"

enum {
    DEFAULT_MARGIN_BYTES = 1024 * MIB,
    CONTEXT_UNIT_TOKENS = 256,
    /* A context is cut to the first to keep a whole model on the devices. If part of it must stay
     * in host memory in any case, the context is worth more than that part's speed. */
    SHORT_CONTEXT_TOKENS = 4096,
    USEFUL_CONTEXT_TOKENS = 32768,
    /* Running requests together is worth this part of a context that is shorter than that. */
    PARALLEL_CONTEXT_SHARE = 8,
};

/* A program's ops by layer. The ops after the last numbered tensor are one more, the head. */
typedef struct {
    const program *prog;
    size_t *layer_of;
    size_t n_layers;
} layering;

typedef struct {
    size_t context_tokens, n_device_layers, n_native_layers, max_sequences;
} arrangement;

typedef struct {
    driver *d;
    const device_choice *chosen;
    const ls_engine_options *options;
    const placement_request *request;
    size_t host;
    layering target, companion;
    uint8_t *overrides;
    double shares[GPU_MAX_DEVICES]; /* from -ts, in the order chosen */
    double *layer_costs;
    bool keeps_margin;
    arrangement tried; /* last, which gave the result */
    placement result;
} search;

static size_t block_number(const op *o) {
    op_tensor tensors[MAX_OP_TENSORS];
    const str prefix = STR("blk.");
    if (op_tensors(o, tensors) == 0 || !str_starts_with(str_from(tensors->tensor->name), prefix)) {
        return SIZE_MAX;
    }
    return strtoul(tensors->tensor->name + prefix.len, NULL, 10);
}

static error_code find_layers(const program *prog, layering *out, error_info *err) {
    *out = (layering){prog, mem_alloc(prog->n_ops, sizeof(size_t)), 0};
    if (out->layer_of == NULL) {
        return error_memory(err);
    }
    size_t first = SIZE_MAX;
    size_t layer = 0;
    size_t n_in_layers = 0;
    for (size_t i = 0; i < prog->n_ops; i++) {
        const size_t number = block_number(&prog->ops[i]);
        if (number != SIZE_MAX) {
            first = size_min(first, number);
            layer = size_min(number - first, prog->n_ops);
            out->n_layers = size_max(out->n_layers, layer + 1);
            n_in_layers = i + 1;
        }
        out->layer_of[i] = layer;
    }
    for (size_t i = n_in_layers; i < prog->n_ops; i++) {
        out->layer_of[i] = out->n_layers;
    }
    out->n_layers++;
    return ERROR_NONE;
}

static error_code read_shares(search *s, error_info *err) {
    const char *list = s->options->tensor_split;
    double total = 0;
    size_t n_shares = 0;
    for (str item; devices_next_item(&list, ",/", &item); n_shares++) {
        char *end = NULL;
        const double share = strtod(item.ptr, &end);
        if (item.len == 0 || end != item.ptr + item.len || !isfinite(share) || share < 0) {
            return error_set(err, ERROR_INPUT, "-ts: '%.*s' is not a share", STR_ARG(item));
        }
        if (share > 0 && n_shares >= s->chosen->count) {
            return error_set(err, ERROR_INPUT, "-ts or -mg needs %zu devices, and there are %zu",
                             n_shares + 1, s->chosen->count);
        }
        s->shares[size_min(n_shares, s->chosen->count - 1)] += share;
        total += share;
    }
    return n_shares > 0 && total == 0 ? error_set(err, ERROR_INPUT, "-ts gives no device a share")
                                      : ERROR_NONE;
}

static size_t budget_of(const search *s, size_t device) {
    const size_t free_bytes = s->d->devices[device].free_bytes;
    const size_t asked_bytes = s->options->fit_margin_bytes;
    const size_t margin_bytes =
        asked_bytes != SIZE_MAX ? asked_bytes : size_min(free_bytes / 8, DEFAULT_MARGIN_BYTES);
    return free_bytes - (s->keeps_margin ? size_min(margin_bytes, free_bytes) : 0);
}

static size_t total_of(device_load load) {
    return load.weights_bytes + load.state_bytes + load.scratch_bytes;
}

/* The fit takes the last layer's first, since a prompt needs those for its last row only. */
static bool has_native_experts(const search *s, arrangement a, size_t layer) {
    const size_t is_spilling = a.n_native_layers > s->options->cpu_expert_layers;
    return layer + is_spilling < a.n_native_layers ||
           (is_spilling && layer + 2 == s->target.n_layers);
}

static op_place place_op(const search *s, arrangement a, size_t index, size_t device) {
    const op *o = &s->target.prog->ops[index];
    const size_t layer = s->target.layer_of[index];
    const bool is_on_device = layer + a.n_device_layers >= s->target.n_layers;
    const uint8_t override = s->overrides[index];
    const bool stays =
        override != NO_OVERRIDE ? override == s->host : has_native_experts(s, a, layer);
    /* Two sets of spinning threads would fight, so a layer on the host keeps its experts. */
    if (o->kind == OP_EXPERTS && is_on_device && stays) {
        return (op_place){(uint8_t)device, true,
                          .may_offload = s->d->devices[device].kind == DEVICE_GPU};
    }
    return (op_place){
        .device = override != NO_OVERRIDE ? override : (uint8_t)(is_on_device ? device : s->host)};
}

static void place_companion(search *s, size_t device) {
    const layering *c = &s->companion;
    const size_t n_on_device = size_min(s->options->draft_gpu_layers, c->n_layers);
    for (size_t i = 0; c->prog != NULL && i < c->prog->n_ops; i++) {
        const bool is_on_device = c->layer_of[i] + n_on_device >= c->n_layers;
        s->result.companion_places[i] =
            (op_place){.device = (uint8_t)(is_on_device ? device : s->host)};
    }
}

/* With -ts each layer counts alike. Otherwise it counts by its bytes. */
static void weigh_layers(search *s, arrangement a, const layout *l) {
    const program *prog = s->target.prog;
    const bool is_given = s->options->tensor_split != NULL;
    for (size_t layer = 0; layer < s->target.n_layers; layer++) {
        s->layer_costs[layer] = layer + a.n_device_layers >= s->target.n_layers;
    }
    for (size_t i = 0; !is_given && i < prog->n_ops; i++) {
        const op *o = &prog->ops[i];
        double *cost = &s->layer_costs[s->target.layer_of[i]];
        if (*cost > 0 && !l->places[i].is_native && s->overrides[i] == NO_OVERRIDE) {
            *cost += (double)op_weights_bytes(o);
        }
        if (*cost > 0 && o->kind == OP_ATTENTION && o->attention.k.width > 0) {
            const plane *keys = &l->planes[layout_cache_plane(o->attention.cache)];
            *cost += (double)((keys[0].row_bytes + keys[1].row_bytes) * l->n_rows[keys->pool]);
        }
    }
}

static void spread_layers(search *s, arrangement a, const double *shares) {
    double total_share = 0;
    double total_cost = 0;
    for (size_t i = 0; i < s->chosen->count; i++) {
        total_share += shares[i];
    }
    for (size_t layer = 0; layer < s->target.n_layers; layer++) {
        total_cost += s->layer_costs[layer];
    }
    size_t which = 0;
    double reach = shares[0];
    double done = 0;
    for (size_t layer = 0; layer < s->target.n_layers; done += s->layer_costs[layer++]) {
        const double middle = (done + s->layer_costs[layer] / 2) * total_share;
        while (middle >= reach * total_cost && which + 1 < s->chosen->count &&
               reach < total_share) {
            reach += shares[++which];
        }
        for (size_t i = 0; i < s->target.prog->n_ops; i++) {
            if (s->target.layer_of[i] == layer) {
                s->result.places[i] = place_op(s, a, i, s->chosen->items[which]);
            }
        }
    }
    place_companion(s, s->chosen->items[which]);
}

/* Replaces the estimates of buffers, unless weights and state alone are too much. */
static error_code measure_buffers(search *s, const layout *target, const layout *companion,
                                  error_info *err) {
    bool is_worthwhile = false;
    for (size_t d = 0; d < s->host; d++) {
        const device_load load = s->result.loads[d];
        const gpu_device *device = &s->d->devices[d];
        if (device->total_bytes > 0 && load.weights_bytes + load.state_bytes > device->free_bytes) {
            return ERROR_NONE;
        }
        is_worthwhile |= total_of(load) > 0;
    }
    size_t buffer_bytes[GPU_MAX_DEVICES];
    if (is_worthwhile) {
        TRY(s->d->verbs->measure(s->d, target, companion, buffer_bytes, err));
        for (size_t d = 0; d < s->host; d++) {
            s->result.loads[d].scratch_bytes = buffer_bytes[d];
        }
    }
    return ERROR_NONE;
}

/* Sets the result's loads, the costs of the layers, and what the companion takes of devices. */
static error_code measure(search *s, arrangement a, bool is_final, size_t *companion_bytes,
                          error_info *err) {
    const placement_request *r = s->request;
    exec_limits limits = r->limits;
    limits.context_tokens = a.context_tokens;
    limits.max_sequences = a.max_sequences;
    layout *target = NULL;
    layout *companion = NULL;
    expert_cache_share(s->d, r->prog, s->options->expert_cache_bytes, s->result.places);
    error_code code = layout_create(r->prog, &limits, s->result.places, NULL, &target, err);
    if (code == ERROR_NONE && r->companion != NULL) {
        limits = r->companion_limits(r->context, &limits);
        code = layout_create(r->companion, &limits, s->result.companion_places, target, &companion,
                             err);
    }
    *companion_bytes = 0;
    for (size_t d = 0; code == ERROR_NONE && d < s->d->n_devices; d++) {
        device_load *load = &s->result.loads[d];
        *load = layout_measure(target, NULL, d);
        if (companion != NULL) {
            const device_load own = layout_measure(companion, target, d);
            load->weights_bytes += own.weights_bytes;
            load->state_bytes += own.state_bytes;
            load->scratch_bytes += own.scratch_bytes;
            *companion_bytes += d != s->host ? total_of(own) : 0;
        }
    }
    if (code == ERROR_NONE) {
        weigh_layers(s, a, target);
        code = is_final ? measure_buffers(s, target, companion, err) : ERROR_NONE;
    }
    layout_destroy(companion);
    layout_destroy(target);
    return code;
}

/* Everything goes on one device first, which tells what there is to share out. */
static error_code arrange(search *s, arrangement a, error_info *err) {
    const size_t first = s->chosen->items[0];
    size_t companion_bytes = 0;
    for (size_t i = 0; i < s->target.prog->n_ops; i++) {
        s->result.places[i] = place_op(s, a, i, first);
    }
    place_companion(s, first);
    TRY(measure(s, a, s->chosen->count == 1, &companion_bytes, err));
    s->tried = a;
    s->result.max_sequences = a.max_sequences;
    s->result.context_tokens = a.context_tokens;
    s->result.n_device_layers = a.n_device_layers;
    if (s->chosen->count == 1) {
        return ERROR_NONE;
    }
    double shares[GPU_MAX_DEVICES];
    for (size_t i = 0; i < s->chosen->count; i++) {
        const double taken_bytes = (double)(s->result.loads[first].scratch_bytes +
                                            (i + 1 == s->chosen->count ? companion_bytes : 0));
        shares[i] = s->options->tensor_split != NULL
                        ? s->shares[i]
                        : fmax((double)budget_of(s, s->chosen->items[i]) - taken_bytes, 1);
    }
    spread_layers(s, a, shares);
    return measure(s, a, true, &companion_bytes, err);
}

/* The first device that is over its budget, or SIZE_MAX. The host has a memory plan of its own. */
static size_t find_overfull(const search *s) {
    for (size_t d = 0; d < s->host; d++) {
        if (s->d->devices[d].total_bytes > 0 && total_of(s->result.loads[d]) > budget_of(s, d)) {
            return d;
        }
    }
    return SIZE_MAX;
}

static error_code attempt(search *s, arrangement a, bool *fits, error_info *err) {
    TRY(arrange(s, a, err));
    *fits = find_overfull(s) == SIZE_MAX;
    return ERROR_NONE;
}

/* From an arrangement that fits, to the longest context that does. */
static error_code grow_context(search *s, arrangement a, error_info *err) {
    const size_t n_wanted = s->request->limits.context_tokens;
    size_t n_fitting = a.context_tokens;
    size_t n_too_many = n_wanted;
    while (n_too_many > n_fitting + 2 * CONTEXT_UNIT_TOKENS - 1) {
        bool fits = false;
        a.context_tokens = (n_fitting + n_too_many) / 2 / CONTEXT_UNIT_TOKENS * CONTEXT_UNIT_TOKENS;
        TRY(attempt(s, a, &fits, err));
        *(fits ? &n_fitting : &n_too_many) = a.context_tokens;
    }
    a.context_tokens = n_fitting;
    return arrange(s, a, err);
}

static size_t cache_bytes_on(const search *s, size_t device) {
    return expert_cache_bytes(s->target.prog, s->result.places, device);
}

/* Gives the host the experts of more and more layers, and then whole layers. */
static error_code spill(search *s, arrangement a, error_info *err) {
    bool fits = false;
    TRY(attempt(s, a, &fits, err));
    while (!fits && a.n_device_layers > 0) {
        if (a.n_native_layers < s->target.n_layers) {
            a.n_native_layers++;
        } else if (cache_bytes_on(s, find_overfull(s)) > 0) {
            break; /* a whole layer is worth more than any cache, so the user must choose */
        } else {
            a.n_device_layers--;
        }
        TRY(attempt(s, a, &fits, err));
    }
    return ERROR_NONE;
}

static error_code refuse(const search *s, size_t device, error_info *err) {
    const device_load load = s->result.loads[device];
    const size_t cache_bytes = cache_bytes_on(s, device);
    if (cache_bytes > 0) {
        const size_t rest_bytes = total_of(load) - cache_bytes;
        return error_set(err, ERROR_MEMORY,
                         "%s has no room for an expert cache of %zu MiB: the model needs %zu MiB "
                         "there, and %zu MiB are free; lower --moe-cache-mib or -c",
                         s->d->devices[device].name, size_div_up(cache_bytes, MIB),
                         rest_bytes / MIB, s->d->devices[device].free_bytes / MIB);
    }
    return error_set(err, ERROR_MEMORY,
                     "%s is too small: a context of %zu tokens needs %zu MiB there (weights %zu, "
                     "state %zu, buffers %zu), and %zu MiB are free; lower -c or -ngl, use "
                     "--cpu-moe or -ngl auto, or turn the check off with --fit off",
                     s->d->devices[device].name, s->result.context_tokens, total_of(load) / MIB,
                     load.weights_bytes / MIB, load.state_bytes / MIB, load.scratch_bytes / MIB,
                     s->d->devices[device].free_bytes / MIB);
}

/* Ends on the best arrangement for so many sequences, or on the last that did not fit. */
static error_code fit_sequences(search *s, size_t max_sequences, error_info *err) {
    const size_t n_wanted = s->request->limits.context_tokens;
    arrangement a = {n_wanted, size_min(s->options->gpu_layers, s->target.n_layers),
                     s->options->cpu_expert_layers, max_sequences};
    bool fits = false;
    TRY(attempt(s, a, &fits, err));
    if (fits || !s->options->fit) {
        return ERROR_NONE;
    }
    if (s->request->may_shorten) {
        a.context_tokens = size_min(n_wanted, SHORT_CONTEXT_TOKENS);
        TRY(attempt(s, a, &fits, err));
        if (fits) {
            return grow_context(s, a, err);
        }
    }
    if (s->options->gpu_layers == LS_LAYERS_AUTO) {
        a.context_tokens =
            s->request->may_shorten ? size_min(n_wanted, USEFUL_CONTEXT_TOKENS) : n_wanted;
        TRY(spill(s, a, err));
    }
    return ERROR_NONE;
}

/* What counts of an arrangement, when its sequences are weighed against others'. Experts that stay
 * in host memory in any case cost too little for each layer to count. */
typedef struct {
    bool keeps_margin, fits, has_all_experts;
    size_t n_device_layers, context_tokens;
} merits;

static merits merits_of(const search *s) {
    search without_margin = *s;
    without_margin.keeps_margin = false;
    return (merits){find_overfull(s) == SIZE_MAX, find_overfull(&without_margin) == SIZE_MAX,
                    s->tried.n_native_layers == s->options->cpu_expert_layers,
                    s->tried.n_device_layers, s->tried.context_tokens};
}

static bool is_as_good(merits m, merits best) {
    const size_t n_enough = size_min(
        best.context_tokens - best.context_tokens / PARALLEL_CONTEXT_SHARE, USEFUL_CONTEXT_TOKENS);
    return m.keeps_margin >= best.keeps_margin && m.fits >= best.fits &&
           m.has_all_experts >= best.has_all_experts && m.n_device_layers >= best.n_device_layers &&
           m.context_tokens >= n_enough;
}

/* Takes as many sequences as do as well as one would. */
static error_code lower_sequences(search *s, error_info *err) {
    const arrangement first = s->tried;
    const merits ideal = {true, true, true, size_min(s->options->gpu_layers, s->target.n_layers),
                          s->request->limits.context_tokens};
    const merits first_merits = merits_of(s);
    if (is_as_good(first_merits, ideal)) {
        return ERROR_NONE;
    }
    TRY(fit_sequences(s, 1, err));
    const arrangement alone = s->tried;
    const merits best = merits_of(s);
    if (is_as_good(first_merits, best)) {
        return arrange(s, first, err);
    }
    for (size_t n = first.max_sequences - 1; n > 1; n--) {
        TRY(fit_sequences(s, n, err));
        if (is_as_good(merits_of(s), best)) {
            return ERROR_NONE;
        }
    }
    return arrange(s, alone, err);
}

/* A fit that moves whole layers' experts leaves room for part of one. */
static void hold_experts(search *s) {
    for (size_t d = 0; s->tried.n_native_layers > s->options->cpu_expert_layers && d < s->host;
         d++) {
        device_load *load = &s->result.loads[d];
        const size_t spare_bytes = budget_of(s, d) - size_min(total_of(*load), budget_of(s, d));
        load->weights_bytes += expert_hold(s->target.prog, s->request->limits.max_step_rows, d,
                                           spare_bytes, s->result.places);
    }
}

static error_code fit(search *s, error_info *err) {
    s->keeps_margin = s->options->fit;
    TRY(fit_sequences(s, s->request->limits.max_sequences, err));
    if (!s->options->fit) {
        return ERROR_NONE;
    }
    if (s->options->fit_parallel) {
        TRY(lower_sequences(s, err));
    }
    size_t device = find_overfull(s);
    if (device == SIZE_MAX) {
        hold_experts(s);
        return ERROR_NONE;
    }
    /* What was asked for by name may take from the margin. */
    const char *tight = s->d->devices[device].name;
    s->keeps_margin = false;
    if ((device = find_overfull(s)) != SIZE_MAX) {
        return refuse(s, device, err);
    }
    log_write(LOG_WARNING, "less of %s stays free than -fitt asks for", tight);
    return ERROR_NONE;
}

/* CUDA's backend, which ROCm and MUSA share, says that it runs any DeltaNet layer, and aborts on
 * those that it has no kernel for. It also takes over the host's layers in a large step. */
static error_code check_recurrences(const search *s, const program *prog, error_info *err) {
    static const uint32_t KERNEL_TAPS =
        1 << 2 | 1 << 3 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 9 | 1 << 15;
    for (size_t i = 0; i < s->chosen->count; i++) {
        const gpu_device *device = &s->d->devices[s->chosen->items[i]];
        const str name = str_from(device->name);
        const bool is_cuda = str_starts_with(name, STR("CUDA")) ||
                             str_starts_with(name, STR("ROCm")) ||
                             str_starts_with(name, STR("MUSA"));
        for (size_t n = 0; is_cuda && n < prog->n_states; n++) {
            const size_t width = prog->states[n].value_width;
            const size_t n_taps = prog->states[n].conv_taps;
            const bool has_kernel = (width == 16 || width == 32 || width == 64 || width == 128) &&
                                    n_taps <= 15 && (KERNEL_TAPS >> n_taps & 1) != 0;
            if (recurrent_is_deltanet(&prog->states[n]) && !has_kernel) {
                return error_set(err, ERROR_UNSUPPORTED,
                                 "%s cannot run DeltaNet heads of %zu values with %zu taps; use "
                                 "-ngl 0",
                                 device->name, width, n_taps);
            }
        }
    }
    return ERROR_NONE;
}

static error_code prepare(search *s, error_info *err) {
    const placement_request *r = s->request;
    TRY(check_recurrences(s, r->prog, err));
    TRY(find_layers(r->prog, &s->target, err));
    if (r->companion != NULL) {
        TRY(check_recurrences(s, r->companion, err));
        TRY(find_layers(r->companion, &s->companion, err));
    }
    s->overrides = mem_alloc(r->prog->n_ops, sizeof *s->overrides);
    s->layer_costs = mem_alloc(s->target.n_layers, sizeof *s->layer_costs);
    s->result.places = mem_alloc(r->prog->n_ops, sizeof(op_place));
    s->result.companion_places =
        mem_alloc(r->companion != NULL ? r->companion->n_ops : 0, sizeof(op_place));
    if (s->overrides == NULL || s->layer_costs == NULL || s->result.places == NULL ||
        s->result.companion_places == NULL) {
        return error_memory(err);
    }
    TRY(read_shares(s, err));
    return overrides_apply(s->d, s->options->tensor_overrides, r->prog, s->overrides, err);
}

error_code placement_make(driver *d, const device_choice *chosen, const ls_engine_options *options,
                          const placement_request *request, placement *out, error_info *err) {
    search s = {d, chosen, options, request, .host = d->n_devices - 1};
    error_code code = prepare(&s, err);
    if (code == ERROR_NONE) {
        code = fit(&s, err);
    }
    mem_free(s.target.layer_of);
    mem_free(s.companion.layer_of);
    mem_free(s.overrides);
    mem_free(s.layer_costs);
    if (code != ERROR_NONE) {
        placement_free(&s.result);
        return code;
    }
    s.result.n_layers = s.target.n_layers;
    for (size_t i = 0; i < request->prog->n_ops; i++) {
        s.result.n_native_layers += s.result.places[i].is_native;
    }
    *out = s.result;
    return ERROR_NONE;
}

void placement_free(placement *p) {
    mem_free(p->places);
    mem_free(p->companion_places);
    *p = (placement){0};
}

void placement_log(const driver *d, const placement_request *request, const placement *p) {
    log_write(LOG_INFO, "%zu of %zu layers are on devices, the head included", p->n_device_layers,
              p->n_layers);
    if (p->n_native_layers > 0) {
        log_write(LOG_INFO, "the experts of %zu layers stay in host memory", p->n_native_layers);
    }
    for (const op_place *at = p->places; at < p->places + request->prog->n_ops; at++) {
        if (at->n_held_experts > 0) {
            log_write(LOG_INFO, "%s has room for copies of %u of those experts, for prompts",
                      d->devices[at->device].name, at->n_held_experts);
        }
    }
    for (size_t i = 0; i + 1 < d->n_devices; i++) {
        const device_load load = p->loads[i];
        if (total_of(load) > 0) {
            log_write(LOG_INFO, "%s (%s): weights %.1f, state %.1f, buffers %.1f of %zu free MiB",
                      d->devices[i].name, d->devices[i].description,
                      (double)load.weights_bytes / MIB, (double)load.state_bytes / MIB,
                      (double)load.scratch_bytes / MIB, d->devices[i].free_bytes / MIB);
        }
    }
    if (p->max_sequences < request->limits.max_sequences) {
        log_write(LOG_INFO, "-np is lowered from %zu to %zu, to fit on the devices",
                  request->limits.max_sequences, p->max_sequences);
    }
    if (p->context_tokens < request->limits.context_tokens) {
        log_write(LOG_INFO, "the context is lowered from %zu to %zu tokens, to fit on the devices",
                  request->limits.context_tokens, p->context_tokens);
    }
}
