/* placement.h: decides which device runs each op, from the flags and from free memory.
 * docs/guides/gpu.md gives the rules. It takes none of the devices' memory. */
#pragma once
#include "exec/ggml/devices.h"
#include "lockstep.h"

typedef struct {
    const program *prog;
    const program *companion; /* or NULL */
    /* The companion's limits, beside a target with these. */
    exec_limits (*companion_limits)(const void *context, const exec_limits *target);
    const void *context;
    exec_limits limits;
    bool may_shorten;               /* nobody asked for this context */
    const encoder_program *encoder; /* that may run on a device too; or NULL */
} placement_request;

typedef struct {
    op_place *places, *companion_places;
    size_t context_tokens, max_sequences;
    size_t n_layers, n_device_layers; /* the head counts as a layer */
    size_t n_native_layers;           /* whose experts stay in host memory */
    device_load loads[GPU_MAX_DEVICES];
} placement;

/* Reads the fields of `options` that concern devices, `fit` and `fit_parallel`. `chosen` is not
 * empty. ERROR_MEMORY, with the numbers, if what was asked for cannot fit. */
MUST_USE error_code placement_make(driver *d, const device_choice *chosen,
                                   const ls_engine_options *options,
                                   const placement_request *request, placement *out,
                                   error_info *err);
void placement_free(placement *p);
void placement_log(const driver *d, const placement_request *request, const placement *p);
