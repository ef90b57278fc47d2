/* image_checks.h: which images have been found sound or damaged, so that a conversation's next turn
 * decodes none of them. Any thread. */
#pragma once
#include "engine/image_file.h"

typedef struct image_checks image_checks;

image_checks *image_checks_create(const image_encoder *e) MUST_USE; /* NULL on failure */
void image_checks_destroy(image_checks *c);
/* The latest check keeps the input of the first image that it decoded. NULL if this is another. */
encoder_input *image_checks_take_input(image_checks *c, image_name name);
