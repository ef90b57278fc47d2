/* wide_codebooks.h: the codebooks with a byte for each value, so that an entry is one or two steps.
 * They are for instruction sets whose registers cannot hold a codebook. */
#pragma once
#include "quant/codebooks.h"
#include "quant/weight_type.h"

/* The columns are a codebook's name and the steps of an entry. */
#define WIDE_CODEBOOKS(X) X(IQ1, 2) X(IQ2_XXS, 2) X(IQ2_XS, 2) X(IQ2_S, 2) X(IQ3_XXS, 1) X(IQ3_S, 1)

/* The values where no flag is set. They are filled in when the program starts. */
#define DECLARE_WIDE(name, n_steps) extern int8_t wide_##name[name##_ENTRY_COUNT * 4 * (n_steps)];
WIDE_CODEBOOKS(DECLARE_WIDE)
#undef DECLARE_WIDE

typedef struct {
    const codebook *book;
    const int8_t *wide;
    size_t n_entries;
    size_t entry_steps;
} codebook_shape;

/* No entries, for a type without a codebook. */
static ALWAYS_INLINE codebook_shape codebook_of(weight_type type) {
#define SHAPE_OF(name)                                                                             \
    (codebook_shape) {                                                                             \
        &CODEBOOK_##name, wide_##name, name##_ENTRY_COUNT,                                         \
            sizeof wide_##name / 4 / name##_ENTRY_COUNT                                            \
    }
    switch (type) {
    case WEIGHT_IQ1_S:
    case WEIGHT_IQ1_M:
        return SHAPE_OF(IQ1);
    case WEIGHT_IQ2_XXS:
        return SHAPE_OF(IQ2_XXS);
    case WEIGHT_IQ2_XS:
        return SHAPE_OF(IQ2_XS);
    case WEIGHT_IQ2_S:
        return SHAPE_OF(IQ2_S);
    case WEIGHT_IQ3_XXS:
        return SHAPE_OF(IQ3_XXS);
    case WEIGHT_IQ3_S:
        return SHAPE_OF(IQ3_S);
    default:
        return (codebook_shape){0};
    }
#undef SHAPE_OF
}
