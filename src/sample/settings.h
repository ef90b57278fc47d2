/* settings.h: the sampler's settings: their defaults, and the values that they may take. */
#pragma once
#include "base/error.h"
#include "base/value.h"
#include "lockstep.h"

/* The letters of ls_sampling.order. */
enum {
    SAMPLING_PENALTIES = 'e',
    SAMPLING_DRY = 'd',
    SAMPLING_TOP_N_SIGMA = 's',
    SAMPLING_TOP_K = 'k',
    SAMPLING_TYPICAL = 'y',
    SAMPLING_TOP_P = 'p',
    SAMPLING_MIN_P = 'm',
    SAMPLING_XTC = 'x',
    SAMPLING_TEMPERATURE = 't',
    SAMPLING_NOTHING = '-',
};

/* llama-server's defaults, under what a model's metadata recommends, where that is valid. */
ls_sampling sampling_defaults(value metadata);
MUST_USE error_code sampling_check(const ls_sampling *settings, error_info *err);

/* Sets the order from a list of the steps' names, or from a string of their letters. */
MUST_USE error_code sampling_set_order(ls_sampling *settings, value steps, error_info *err);
value sampling_order_names(arena *mem, const ls_sampling *settings);
/* The same chain, with an order that lists just the steps that do something, and with the plain
 * steps that it does not list turned off. Here an empty order means none. */
ls_sampling sampling_reduce(const ls_sampling *settings);
