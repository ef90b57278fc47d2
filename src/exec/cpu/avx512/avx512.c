/* avx512.c: the kernels for AVX-512 with VNNI. */
#if defined(__x86_64__)
#include <immintrin.h>

#include "exec/cpu/avx512/avx512.h"

#define KERNELS_TABLE kernels_avx512
#define KERNELS_NAME "avx512"
#include "exec/numerics/kernel_table.h"
#endif
