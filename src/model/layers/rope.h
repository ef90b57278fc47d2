/* rope.h: a model's rotary frequencies, from its `rope.*` keys and its `rope_freqs` tensor. */
#pragma once
#include "program/builder.h"

typedef struct {
    size_t head_width;
    size_t trained_tokens;
    rope_pairing pairing;
    double usual_base; /* without a key; 0 makes the key required */
    bool is_local;     /* for windowed layers: the keys end in "_swa", and nothing is scaled */
    bool exact_ramp;   /* unless a key says so, YaRN's ramp is not widened to whole pairs */
} rope_request;

/* Adds the table to the program, and returns its index. */
size_t rope_add_table(builder *b, const rope_request *r);
