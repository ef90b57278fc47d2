/* rope.h: a model's rotary frequencies, from its `rope.*` keys and its `rope_freqs` tensor. */
#pragma once
#include "program/builder.h"

typedef struct {
    size_t head_width;
    size_t trained_tokens;
    rope_pairing pairing;
    double usual_base;    /* without a key; 0 makes the key required */
    bool is_local;        /* for windowed layers: the keys end in "_swa", and nothing is scaled */
    bool exact_ramp;      /* unless a key says so, YaRN's ramp is not widened to whole pairs */
    bool is_latent;       /* the caller puts rope_latent_magnitude into the scores' scale */
    const char *base_key; /* in place of "rope.freq_base"; or NULL */
    bool is_unscaled;
    /* With adjacent pairs: the last values of a head turn, and no scaling changes their size. */
    bool turns_end;
    bool turns_back;
} rope_request;

/* Adds the table to the program, and returns its index. */
size_t rope_add_table(builder *b, const rope_request *r);
/* What latent attention multiplies all of its queries and keys by under YaRN; otherwise 1. */
double rope_latent_magnitude(builder *b);
