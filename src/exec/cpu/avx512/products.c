/* products.c: the matrix products for AVX-512. */
#if defined(__x86_64__)
#include <immintrin.h>

#include "exec/cpu/avx512/avx512.h"

#include "exec/cpu/simd/float_product.h"
#include "exec/cpu/simd/quant_product.h"

#define KERNELS_PRODUCTS products_avx512
#include "exec/numerics/product_table.h"
#endif
