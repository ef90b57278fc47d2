/* kinds.h: the little of a program that kernels know. They are slow to compile, so they include
 * only this. */
#pragma once

typedef enum { NORM_RMS, NORM_LAYER } norm_kind;
typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU, /* the tanh form */
    ACTIVATION_SIGMOID,
    ACTIVATION_TANH,
    ACTIVATION_SOFTPLUS,
    ACTIVATION_SQUARED_RELU,
    ACTIVATION_EXP,
    /* With g = min(gate, 7) and u = clamp(up, -7, 7): g * sigmoid(1.702 g) * (u + 1). */
    ACTIVATION_CLAMPED_SWIGLU,
} activation_kind;
typedef enum {
    ROPE_HALVES /* pairs (i, i + n/2) */,
    ROPE_ADJACENT /* (2i, 2i + 1) */
} rope_pairing;

/* The values of a latent key that are not also its value. */
enum { MAX_LATENT_TAIL = 128 };
