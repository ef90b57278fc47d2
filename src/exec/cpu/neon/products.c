/* products.c: the matrix products for NEON. */
#if defined(__aarch64__)
#include "exec/cpu/neon/entries.h"

#include "exec/cpu/simd/float_product.h"
#include "exec/cpu/simd/quant_product.h"

#define KERNELS_PRODUCTS products_neon
#include "exec/numerics/product_table.h"
#endif
