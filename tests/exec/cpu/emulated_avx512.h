/* emulated_avx512.h: lets a CPU without AVX-512 test those kernels. */
#pragma once
#include "exec/numerics/kernels.h"

extern const kernels kernels_emulated_avx512;
