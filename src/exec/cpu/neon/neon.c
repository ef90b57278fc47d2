/* neon.c: the table of kernels for NEON. */
#if defined(__aarch64__)
#include "exec/cpu/neon/neon.h"

#include "exec/cpu/simd/all_kernels.h"

#define KERNELS_TABLE kernels_neon
#define KERNELS_NAME "neon"
#define KERNELS_PRODUCTS products_neon
#define KERNELS_MAPPED mapped_neon
#include "exec/numerics/kernel_table.h"
#endif
