/* instruction_sets.h: the tables of kernels that equal the scalar one, and the choice of one. */
#pragma once
#include "base/error.h"
#include "exec/numerics/kernels.h"

extern const kernels kernels_avx2;
extern const kernels kernels_avx512;
extern const kernels kernels_neon;
extern const product_table products_avx2, products_avx512, products_neon;
extern const mapped_table mapped_avx2, mapped_neon;
/* These sets have only the following of their own, and the other kernels of their parents. */
extern const product_table products_avx_vnni, products_amx, products_i8mm;
void use_avx_vnni_attention(kernels *k);

kernels kernels_derive(const kernels *parent, const char *name, const product_table products);

/* The set with this name, or with NULL the best one that this CPU runs. */
MUST_USE error_code kernels_select(const char *name, const kernels **out, error_info *err);
