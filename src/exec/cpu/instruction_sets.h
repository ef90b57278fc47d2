/* instruction_sets.h: the tables of kernels that equal the scalar one, and the choice of one. */
#pragma once
#include "base/error.h"
#include "exec/numerics/kernels.h"

extern const kernels kernels_avx2;
extern const kernels kernels_avx512;
extern const kernels kernels_neon;

/* The set with this name, or with NULL the best one that this CPU runs. */
MUST_USE error_code kernels_select(const char *name, const kernels **out, error_info *err);
