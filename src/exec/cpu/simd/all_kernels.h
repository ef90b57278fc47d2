/* all_kernels.h: every template but those of the matrix products, which are compiled apart. */
#pragma once
#include "exec/cpu/simd/attend.h"
#include "exec/cpu/simd/attend_latent.h"
#include "exec/cpu/simd/attend_list.h"
#include "exec/cpu/simd/delta_rule.h"
#include "exec/cpu/simd/row_kernels.h"
