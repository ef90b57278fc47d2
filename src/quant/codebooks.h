/* codebooks.h: the grids of the IQ1, IQ2 and IQ3 types, at 16 bits an entry, so that the
 * small ones fit in vector registers.
 *
 * An entry has a nibble for each of four values, the first in its lowest bits, then the third, the
 * second and the fourth: a shift by 12 spreads them over four bytes. In IQ3 a nibble is the value's
 * *level*. IQ1 and IQ2 have eight values, and the levels of i and i + 4 share a nibble. A block
 * gives each value a *flag*, which is its sign, or in IQ1 the sign of an eighth that is added. */
#pragma once
#include "quant/integers.h"

enum {
    CODEBOOK_FLAG = 8,
    IQ1_ENTRY_COUNT = 2048,
    IQ2_XXS_ENTRY_COUNT = 256,
    IQ2_XS_ENTRY_COUNT = 512,
    IQ2_S_ENTRY_COUNT = 1024,
    IQ3_XXS_ENTRY_COUNT = 256,
    IQ3_S_ENTRY_COUNT = 512,
};

typedef struct {
    const uint16_t *entries;
    int8_t values[TABLE_VALUES]; /* by level, plus CODEBOOK_FLAG; IQ1's are in eighths */
} codebook;

extern const codebook CODEBOOK_IQ1, CODEBOOK_IQ2_XXS, CODEBOOK_IQ2_XS, CODEBOOK_IQ2_S,
    CODEBOOK_IQ3_XXS, CODEBOOK_IQ3_S;

/* An entry's four or eight values. Bit i of `flags` belongs to value i. */
void codebook_read_entry(const codebook *book, uint32_t index, uint32_t flags, size_t n_values,
                         int8_t *values);
