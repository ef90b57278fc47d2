/* products.c: the matrix products for Intel's AMX. */
#if defined(__x86_64__)
#include <immintrin.h>

/* Not the intrinsics, since those of gcc 12 hide from the compiler what memory they read. */
#define TILE_CONFIGURE(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#define TILE_RELEASE() __asm__ volatile("tilerelease")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_LOAD(tile, from, stride_bytes)                                                        \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile                                              \
                     :                                                                             \
                     : "r"(from), "r"((size_t)(stride_bytes))                                      \
                     : "memory")
#define TILE_STORE(tile, to, stride_bytes)                                                         \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)"                                          \
                     :                                                                             \
                     : "r"(to), "r"((size_t)(stride_bytes))                                        \
                     : "memory")
#define TILE_DOT(instruction, sums, inputs, weights)                                               \
    __asm__ volatile(#instruction " %%tmm" #weights ", %%tmm" #inputs ", %%tmm" #sums : :)

#define PARENT_PRODUCTS products_avx512
#include "exec/cpu/amx/amx.h"

#define KERNELS_PRODUCTS products_amx
#include "exec/numerics/product_table.h"
#endif
