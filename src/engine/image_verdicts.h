/* image_verdicts.h: which images have been found sound or damaged, so that a conversation's next
 * turn decodes none of them. Any thread. */
#pragma once
#include "engine/image_file.h"

typedef struct image_verdicts image_verdicts;

typedef struct {
    image_name name;
    char damage[168]; /* empty if it is sound */
} image_verdict;

image_verdicts *image_verdicts_create(const image_encoder *e) MUST_USE; /* NULL on failure */
void image_verdicts_destroy(image_verdicts *c);
/* Fills in the verdict that has its name, if there is one. */
bool image_verdicts_recall(image_verdicts *c, image_verdict *v);
/* Takes over `input`, which may be NULL, and keeps it in place of any earlier one. */
void image_verdicts_add(image_verdicts *c, const image_verdict *v, encoder_input *input);
/* NULL unless the input that is kept is that image's. */
encoder_input *image_verdicts_take_input(image_verdicts *c, image_name name);
