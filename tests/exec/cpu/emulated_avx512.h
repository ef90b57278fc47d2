/* emulated_avx512.h: lets a CPU without AVX-512 or AMX test those kernels. */
#pragma once
#include "exec/numerics/kernels.h"

extern const kernels kernels_emulated_avx512;
extern const product_table products_emulated_avx512, products_emulated_amx;
