/* avx2.c: the table of kernels for AVX2. */
#if defined(__x86_64__)
#include "exec/cpu/avx2/avx2.h"

#include "exec/cpu/simd/all_kernels.h"

#define KERNELS_TABLE kernels_avx2
#define KERNELS_NAME "avx2"
#define KERNELS_PRODUCTS products_avx2
#define KERNELS_MAPPED mapped_avx2
#include "exec/numerics/kernel_table.h"
#endif
