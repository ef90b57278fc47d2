/* products.c: the matrix products for AVX2. */
#if defined(__x86_64__)
#include "exec/cpu/avx2/prepared_rows.h"

#include "exec/cpu/avx2/entries.h"

#include "exec/cpu/simd/float_product.h"
#include "exec/cpu/simd/quant_product.h"

#define KERNELS_PRODUCTS products_avx2
#include "exec/numerics/product_table.h"
#endif
