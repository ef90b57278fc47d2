/* emulated_avx512.c: the AVX-512 kernels, compiled through SIMDe for any CPU. */
#include "exec/cpu/emulated_avx512.h"
#include "exec/cpu/simde_avx512.h"

#include "exec/cpu/avx512/avx512.h"

#include "exec/cpu/simd/all_kernels.h"
#include "exec/cpu/simd/float_product.h"
#include "exec/cpu/simd/quant_product.h"

#define KERNELS_PRODUCTS products_emulated_avx512
#include "exec/numerics/product_table.h"

#define KERNELS_TABLE kernels_emulated_avx512
#define KERNELS_NAME "avx512 through SIMDe"
#include "exec/numerics/kernel_table.h"
