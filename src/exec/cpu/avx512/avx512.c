/* avx512.c: the table of kernels for AVX-512. */
#if defined(__x86_64__)
#include <immintrin.h>

#include "exec/cpu/avx512/avx512.h"

#include "exec/cpu/simd/all_kernels.h"

#define KERNELS_TABLE kernels_avx512
#define KERNELS_NAME "avx512"
#define KERNELS_PRODUCTS products_avx512
#define KERNELS_MAPPED mapped_avx2
#include "exec/numerics/kernel_table.h"
#endif
