/* taps.h: makes a target's program keep, for each token, the feature that its drafter reads.
 *
 *   feature = norm(fusion . input_norm([the residual at each tap]))
 *
 * Without taps, the feature is the state after the final norm. Where a model has residual streams,
 * a tap is their mean, and without taps the feature is all of them. */
#pragma once
#include "model/model.h"

enum { MAX_TAPS = 64 };

typedef struct {
    size_t n_taps;
    size_t layers[MAX_TAPS]; /* whose inputs are taken; the count of layers is the last's output */
    projection fusion;
    const tensor_info *input_norm, *norm; /* either may be NULL, which leaves that norm out */
    float epsilon;
} tap_spec;

/* The new ops live in `mem`, and write only buffers of their own, so the logits keep their bits. */
MUST_USE error_code taps_insert(arena *mem, const model_facts *facts, const tap_spec *spec,
                                program *prog, error_info *err);
