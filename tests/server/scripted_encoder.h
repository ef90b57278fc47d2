/* scripted_encoder.h: an image encoder whose rows a test can read. An image is decoded as ever, and
 * shrunk to two by two pixels. Each is a row of one number: its colour, as 0xRRGGBB. */
#pragma once
#include "engine/image_encoder.h"

typedef struct {
    image_encoder base;
    const encoder_input *input;
    float *rows;
} scripted_encoder;

scripted_encoder scripted_encoder_make(void);
